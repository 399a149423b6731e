//! The null space of a Neumann problem: vectors that are constant on a connected part of the matrix.

use super::super::csr::Csr;
use super::super::field::Field;
use crate::error::Result;
use crate::executor::Context;
use crate::memory;
use crate::sparsity::Relation;

/// The parts in which every row sums to zero, each as its rows.
#[derive(Default, Clone)]
pub(super) struct Constants(Vec<Vec<usize>>);

impl Constants {
    /// For values that were rounded to the `precision` of their type. A shift of the diagonal shows in
    /// the sum of all rows even where it is lost in the rounding of one.
    pub fn of<W: Field>(ctx: &Context, matrix: &Csr<W>, precision: f64) -> Result<Self> {
        let (order, sizes) = (matrix.shape()[0], matrix.row_sizes()?);
        let sum = |row: usize| {
            matrix.values[matrix.lanes().range(row)].iter().fold(W::ZERO, |sum, &value| sum + value)
        };
        let sums = memory::collected((0..order).map(sum))?;
        // Adding up a long row rounds, here and where its diagonal was made.
        let slack =
            |row: usize| matrix.lanes().range(row).len() as f64 * f64::EPSILON / 8.0 * sizes[row];
        let is_level = |row: usize| sums[row].size() <= 4.0 * precision * sizes[row] + slack(row);
        // Whatever reaches a row that is not level is no such part. Mostly that settles it at once.
        let mut spoilt: Vec<_> = (0..order).map(|row| !is_level(row)).collect();
        for row in 0..order {
            spoilt[row] = spoilt[row]
                || matrix.row(row).any(|(column, value)| spoilt[column] && value != W::ZERO);
        }
        if !spoilt.contains(&false) {
            return Ok(Self::default());
        }
        let links = (0..order).flat_map(|row| {
            matrix.row(row).filter(|entry| entry.1 != W::ZERO).map(move |entry| (row, entry.0))
        });
        let components = Relation::of_components(ctx, order, links)?;
        let is_null = |rows: &Vec<usize>| {
            let total = rows.iter().fold(W::ZERO, |total, &row| total + sums[row]);
            let allowed = |&row: &usize| {
                0.5 * precision * sizes[row] + slack(row).max(f64::EPSILON * sizes[row])
            };
            !rows.is_empty()
                && rows.iter().all(|&row| !spoilt[row])
                && total.size() <= rows.iter().map(allowed).sum()
        };
        Ok(Self(
            (0..order).map(|root| components.sources(root).collect()).filter(is_null).collect(),
        ))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Subtracts the mean of each part, and gives the norm of what it has taken.
    pub fn remove<W: Field>(&self, vector: &mut [W]) -> f64 {
        let taken = self.0.iter().map(|rows| {
            let mean = rows
                .iter()
                .fold(W::ZERO, |sum, &row| sum + vector[row])
                .scaled(1.0 / rows.len() as f64);
            rows.iter().for_each(|&row| vector[row] -= mean);
            mean.modulus().powi(2) * rows.len() as f64
        });
        taken.sum::<f64>().sqrt()
    }
}
