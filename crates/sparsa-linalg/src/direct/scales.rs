//! Equilibration: scaling a matrix to `R A C`, where the diagonal `R` and `C` bring its entries
//! near 1.
//!
//! The scales are powers of two, so scaling causes no rounding.

use sparsa_base::error::Result;
use sparsa_base::memory;
use sparsa_core::field::Field;

use crate::matrix::scaling::{scale_for, spread};
use crate::matrix::square::entries;
use crate::matrix::vectors::copy;
use crate::matrix::view::Matrix;

/// The diagonals of `R` and `C`.
pub(super) struct Scales(pub [Vec<f64>; 2]);

impl Scales {
    /// The scales of a positive definite matrix, from the square roots of its diagonal.
    pub fn symmetric(mut roots: Vec<f64>) -> Result<Self> {
        roots.iter_mut().for_each(|root| *root = scale_for(*root));
        Ok(Self([memory::collected(roots.iter().copied())?, roots]))
    }

    /// The scales of the Hermitian matrix with this `upper` triangle, by a few rounds of Ruiz's
    /// iteration.
    pub fn balanced<T: Field>(matrix: Matrix<T>, upper: &[T]) -> Result<Self> {
        let mirror = matrix.square.mirror()?;
        let mut scales = memory::collected(std::iter::repeat_n(1.0, matrix.square.order()))?;
        for _ in 0..12 {
            let mut sizes = memory::zeroed::<f64>(scales.len())?;
            mirror.upper.positions().enumerate().for_each(|(entry, (row, column))| {
                let size = upper[entry].size() * scales[row] * scales[column];
                (sizes[row], sizes[column]) = (sizes[row].max(size), sizes[column].max(size));
            });
            if let Some(row) = sizes.iter().position(|&size| size == 0.0) {
                return Err(matrix.singular(format!("row {row} is zero")));
            }
            if sizes.iter().all(|size| (0.25..4.0).contains(size)) {
                break;
            }
            scales.iter_mut().zip(sizes).for_each(|(scale, size)| *scale *= scale_for(size.sqrt()));
        }
        Ok(Self([memory::collected(scales.iter().copied())?, scales]))
    }

    /// The scales that divide each row by its largest entry, and then each column by its largest.
    pub fn general<T: Field>(matrix: Matrix<T>) -> Result<Self> {
        let mut scales = [Vec::new(), Vec::new()];
        for (side, name) in ["row", "column"].into_iter().enumerate() {
            let lanes = matrix.square.rows(side == 1)?;
            let mut own = memory::reserved(lanes.count())?;
            for lane in 0..lanes.count() {
                let size = entries(lanes, lane).fold(0.0, |most, (row, slot)| {
                    let scale = if side == 0 { 1.0 } else { scales[0][row] };
                    f64::max(matrix.values[slot].size() * scale, most)
                });
                if size == 0.0 {
                    return Err(matrix.singular(format!("{name} {lane} is zero")));
                }
                own.push(scale_for(size));
            }
            scales[side] = own;
        }
        Ok(Self(scales))
    }

    /// The scales with these binary exponents. `None` if one would be near the limits of `f64`.
    pub fn of_exponents(exponents: &[Vec<i64>; 2]) -> Result<Option<Self>> {
        if exponents.iter().flatten().any(|exponent| exponent.abs() > 1000) {
            return Ok(None);
        }
        let [rows, columns] = exponents
            .each_ref()
            .map(|side| memory::collected(side.iter().map(|&exponent| (exponent as f64).exp2())));
        Ok(Some(Self([rows?, columns?])))
    }

    /// A copy in which the scale of each dense row, given as `(row, length)`, is divided by that
    /// length and by `2^bits`. If `sides` is 2, the column with the same index is scaled down too.
    pub fn shrunk(
        &self,
        dense_rows: impl Iterator<Item = (usize, usize)>,
        bits: i32,
        sides: usize,
    ) -> Result<Self> {
        let mut scales = [copy(&self.0[0])?, copy(&self.0[1])?];
        for (dense_row, len) in dense_rows {
            let factor = scale_for(len as f64) * 0.5f64.powi(bits);
            scales[..sides].iter_mut().for_each(|side| side[dense_row] *= factor);
        }
        Ok(Self(scales))
    }

    /// The largest ratio between the scales of two entries.
    pub fn spread(&self) -> f64 {
        self.0.iter().map(|side| spread(side)).product()
    }

    /// Scales the entry at a position.
    #[inline(always)]
    pub fn apply<T: Field>(&self, value: T, row: usize, column: usize) -> T {
        T::from_complex(value.to_complex() * self.0[0][row] * self.0[1][column])
    }
}
