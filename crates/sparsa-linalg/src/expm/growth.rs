//! Decides whether the exponential can magnify the rounding errors of its steps beyond the size of
//! its result.

use sparsa_base::error::Result;
use sparsa_base::memory;
use sparsa_core::field::Field;

use crate::matrix::square::entries;
use crate::matrix::view::Matrix;

/// The logarithm of a growth factor that is harmless for rounding errors.
const HARMLESS: f64 = 7.0;

/// Whether rounding errors may be magnified for these `columns`, the slowest of which has grown by
/// `exp(growth)`.
///
/// They are not if the exponential grows little faster than the columns do. Nor are they for a
/// Hermitian matrix, which magnifies them no more than the rounding of the columns themselves, or
/// where the columns and the off-diagonal entries are nonnegative, so that nothing cancels.
pub(super) fn may_magnify<T: Field>(matrix: Matrix<T>, columns: &[T], growth: f64) -> Result<bool> {
    let (square, allowed) = (matrix.square, HARMLESS + growth.max(0.0));
    // Gershgorin's bounds on the logarithmic norm: by rows, by columns, and by the Hermitian part.
    for transposed in [false, true] {
        let lanes = square.rows(transposed)?;
        let bound = |line: usize| {
            let terms = entries(lanes, line).map(|(at, slot)| (at == line, matrix.values[slot]));
            terms
                .map(|(is_own, value)| if is_own { value.real() } else { value.modulus() })
                .sum::<f64>()
        };
        if (0..square.order()).all(|line| bound(line) <= allowed) {
            return Ok(false);
        }
    }
    let (mirror, mut bounds) = (square.mirror()?, memory::zeroed::<f64>(square.order())?);
    let is_positive = |value: &T| value.to_complex().im == 0.0 && value.real() >= 0.0;
    let (mut is_hermitian, mut cancels) = (true, !columns.iter().all(is_positive));
    for ((row, column), slots) in mirror.upper.positions().zip(&mirror.slots) {
        let pair = slots.map(|slot| matrix.at(slot));
        let mean = (pair[0].to_complex() + pair[1].to_complex().conj()) / 2.0;
        is_hermitian &= pair[0] == pair[1].conjugate();
        if row == column {
            bounds[row] += mean.re;
            cancels |= pair[0].to_complex().im != 0.0;
        } else {
            [row, column].into_iter().for_each(|line| bounds[line] += mean.l1_norm());
            cancels |= !pair.iter().all(is_positive);
        }
    }
    Ok(cancels && !is_hermitian && bounds.iter().any(|&bound| bound > allowed))
}
