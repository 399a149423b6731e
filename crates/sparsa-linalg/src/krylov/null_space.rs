//! The null space of a pure Neumann problem: vectors that are constant on a connected component of
//! the matrix.

use std::sync::Arc;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::dependence::Relation;
use sparsa_core::field::Field;

use crate::matrix::csr::Csr;

/// The rows of each connected component in which every row sums to zero.
#[derive(Default, Clone)]
pub(super) struct ConstantNullSpace(Arc<Vec<Vec<usize>>>);

fn sum<W: Field>(rows: &[usize], vector: &[W]) -> W {
    rows.iter().fold(W::ZERO, |sum, &row| sum + vector[row])
}

impl ConstantNullSpace {
    /// Finds those components. `sizes` has the 1-norm of each row, and `precision` is the machine
    /// epsilon of the user's dtype. A shift of the diagonal shows in the sum over all rows even
    /// where it is lost in the rounding of a single row.
    pub fn of<W: Field>(
        ctx: &Context,
        matrix: &Csr<W>,
        sizes: &[f64],
        precision: f64,
    ) -> Result<Self> {
        let order = matrix.shape()[0];
        let row_sum = |row: usize| {
            matrix.values[matrix.lanes().range(row)].iter().fold(W::ZERO, |sum, &value| sum + value)
        };
        let sums = matrix.per_row(ctx, row_sum)?;
        // Allow for the rounding of a long row's sum, both here and where its diagonal was
        // computed.
        let slack =
            |row: usize| matrix.lanes().range(row).len() as f64 * f64::EPSILON / 8.0 * sizes[row];
        let is_level = |row: usize| sums[row].size() <= 4.0 * precision * sizes[row] + slack(row);
        // A row that links to one with a nonzero sum is in no such component. A few sweeps usually
        // rule out every row.
        let mut spoilt = memory::collected((0..order).map(|row| !is_level(row)))?;
        for row in (0..order).chain((0..order).rev()).chain(0..order) {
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
            let total = sum(rows, &sums);
            let allowed = |&row: &usize| {
                0.5 * precision * sizes[row] + slack(row).max(f64::EPSILON * sizes[row])
            };
            !rows.is_empty()
                && rows.iter().all(|&row| !spoilt[row])
                && total.size() <= rows.iter().map(allowed).sum()
        };
        let mut parts = Vec::new();
        for root in 0..order {
            let mut rows = memory::reserved(components.sources(root).count())?;
            rows.extend(components.sources(root));
            if is_null(&rows) {
                memory::reserve(&mut parts, 1)?;
                parts.push(rows);
            }
        }
        Ok(Self(Arc::new(parts)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Subtracts the mean on each component.
    pub fn remove<W: Field>(&self, vector: &mut [W]) {
        for rows in self.0.iter() {
            let mean = sum(rows, vector).scaled(1.0 / rows.len() as f64);
            rows.iter().for_each(|&row| vector[row] -= mean);
        }
    }

    /// Brings the sum on each component to zero, changing most the rows with the smallest
    /// `weights`.
    pub fn remove_unevenly<W: Field>(&self, vector: &mut [W], weights: &[f64]) {
        let size = |row: usize| if weights[row] > 0.0 { weights[row].recip() } else { 1.0 };
        for rows in self.0.iter() {
            let (excess, whole) =
                (sum(rows, vector), rows.iter().map(|&row| size(row)).sum::<f64>());
            rows.iter().for_each(|&row| vector[row] -= excess.scaled(size(row) / whole));
        }
    }

    /// The mean of `vector` on each component where it exceeds `negligible` times the root mean
    /// square, and zero elsewhere.
    pub fn means<W: Field>(&self, vector: &[W], negligible: f64) -> Result<Vec<W>> {
        let mut means = memory::zeroed(vector.len())?;
        for rows in self.0.iter() {
            let (len, most) = (
                rows.len() as f64,
                rows.iter().fold(0.0, |most, &row| vector[row].size().max(most)),
            );
            let squares =
                rows.iter().map(|&row| (vector[row].modulus() / most).powi(2)).sum::<f64>();
            let mean = sum(rows, vector).scaled(1.0 / len);
            if mean.modulus() > negligible * most * (squares / len).sqrt() {
                rows.iter().for_each(|&row| means[row] = mean);
            }
        }
        Ok(means)
    }
}
