//! Scaling a matrix to `R A C`, where the diagonal `R` and `C` bring its entries near 1.
//!
//! They hold powers of two, so scaling rounds nothing.

use sparsa_base::error::Result;
use sparsa_base::memory;
use sparsa_core::field::{Field, largest};

use crate::matrix::Matrix;
use crate::square::entries;
use crate::vectors::copy;

/// The diagonals of `R` and `C`.
pub(super) struct Scales(pub [Vec<f64>; 2]);

/// The binary exponent of a positive number, kept inside the range that can be negated.
pub(super) fn exponent(number: f64) -> i64 {
    ((number.to_bits() >> 52) as i64 - 1023).clamp(-1022, 1022)
}

/// The power of two that brings a positive `size` near 1.
pub(super) fn scale_for(size: f64) -> f64 {
    f64::from_bits(((1023 - exponent(size)) as u64) << 52)
}

/// The greatest of `scales` over the least that is not zero.
pub(super) fn spread(scales: &[f64]) -> f64 {
    let used = scales.iter().copied().filter(|&scale| scale > 0.0);
    largest(scales) / used.fold(f64::INFINITY, f64::min)
}

impl Scales {
    /// Scales a positive definite matrix, given the square roots of its diagonal.
    pub fn symmetric(mut roots: Vec<f64>) -> Result<Self> {
        roots.iter_mut().for_each(|root| *root = scale_for(*root));
        Ok(Self([memory::collected(roots.iter().copied())?, roots]))
    }

    /// Scales a Hermitian matrix with this `upper` triangle, by a few rounds of Ruiz's iteration.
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

    /// Scales each row by its largest entry, and then each column.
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

    /// The scales with these binary exponents, unless one is too large for the type of the scales.
    pub fn of_exponents(exponents: &[Vec<i64>; 2]) -> Result<Option<Self>> {
        if exponents.iter().flatten().any(|exponent| exponent.abs() > 1000) {
            return Ok(None);
        }
        let [rows, columns] = exponents
            .each_ref()
            .map(|side| memory::collected(side.iter().map(|&exponent| (exponent as f64).exp2())));
        Ok(Some(Self([rows?, columns?])))
    }

    /// A copy in which each of the `hubs`, given with its length, is divided by that and by `2^bits`. Of the two
    /// `sides`, the first is the rows.
    pub fn shrunk(
        &self,
        hubs: impl Iterator<Item = (usize, usize)>,
        bits: i32,
        sides: usize,
    ) -> Result<Self> {
        let mut scales = [copy(&self.0[0])?, copy(&self.0[1])?];
        for (hub, len) in hubs {
            let factor = scale_for(len as f64) * 0.5f64.powi(bits);
            scales[..sides].iter_mut().for_each(|side| side[hub] *= factor);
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
