//! Scaling a matrix to `R A C`, where the diagonal `R` and `C` bring its entries near 1.
//!
//! They hold powers of two, so scaling rounds nothing.

use super::field::Field;
use super::matrix::Matrix;
use super::square::entries;
use crate::error::Result;
use crate::memory;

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

    /// Brings the geometric mean of each row and column near 1 (Curtis and Reid), and then the largest entry of
    /// each row. That is slower, but nearly undoes any scaling that the matrix came with.
    pub fn geometric<T: Field>(matrix: Matrix<T>) -> Result<Self> {
        let order = matrix.square.order();
        let mut logarithms = [memory::zeroed::<f64>(order)?, memory::zeroed(order)?];
        let exponents = memory::collected(
            matrix
                .values
                .iter()
                .map(|value| (*value != T::ZERO).then(|| exponent(value.size()) as f64)),
        )?;
        for (side, is_last) in (0..=64).map(|round| (round % 2, round == 64)) {
            let lanes = matrix.square.rows(side == 1)?;
            for lane in 0..order {
                let terms = entries(lanes, lane).filter_map(|(other, slot)| {
                    Some(exponents[slot]? + logarithms[1 - side][other])
                });
                let (sum, count, most) = terms
                    .fold((0.0, 0.0, f64::MIN), |(sum, count, most), term| {
                        (sum + term, count + 1.0, term.max(most))
                    });
                logarithms[side][lane] = if is_last { -most } else { -sum / f64::max(count, 1.0) };
            }
        }
        logarithms
            .iter_mut()
            .flatten()
            .for_each(|own| *own = own.round().clamp(-1022.0, 1022.0).exp2());
        Ok(Self(logarithms))
    }

    /// Scales the entry at a position.
    #[inline(always)]
    pub fn apply<T: Field>(&self, value: T, row: usize, column: usize) -> T {
        T::from_complex(value.to_complex() * self.0[0][row] * self.0[1][column])
    }
}
