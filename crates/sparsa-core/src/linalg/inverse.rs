//! Products of inverses on a pattern, each from one more selected inversion.
//!
//! `A⁻¹ V A⁻¹` is how the inverse falls along `V`, which for a real matrix a tiny imaginary step gives
//! without any cancellation. A longer product is the corner of the inverse of the matrix that has `A` along
//! its diagonal and the `−Vᵢ` above that.

use super::factored::Factored;
use super::field::{Field, all_finite};
use super::matrix::Matrix;
use super::scales::{Scales, scale_for};
use super::square::Square;
use crate::element::Complex64;
use crate::error::Result;
use crate::executor::Context;
use crate::memory;

fn inverted<W: Field>(ctx: &Context, matrix: Matrix<W>) -> Result<Vec<W>> {
    let mut inverse = memory::zeroed(matrix.values.len())?;
    Factored::lu(ctx, matrix, true)?.selected_inverse(ctx, matrix, &mut inverse).map(|()| inverse)
}

/// Writes `(A⁻¹ V₁ A⁻¹ ⋯ Vₘ A⁻¹)ᵀ` on the pattern of `A`, which the `directions` share.
pub(super) fn sample<T: Field>(
    ctx: &Context,
    matrix: Matrix<T>,
    factored: &Factored<T>,
    directions: &[&[T]],
    out: &mut [T],
) -> Result<()> {
    if directions.is_empty() {
        return factored.selected_inverse(ctx, matrix, out);
    }
    if !directions.iter().all(|direction| all_finite(direction)) {
        out.fill(T::nan());
        return Ok(());
    }
    let (Matrix { square, member, .. }, count, len) = (matrix, directions.len(), out.len());
    let (scales, [rows, columns]) = (Scales::general(matrix)?, square.plan.coordinates()?);
    let scaled = |values: &[T], slot: usize| {
        scales.apply(values[slot].cast::<T::Double>(), rows[slot] as usize, columns[slot] as usize)
    };
    // Far below the matrix, a direction has no say in the choice of pivots.
    let tiny = 0.5f64.powi(100.min(600 / count as i32));
    let sizes = directions.iter().map(|values| {
        scale_for((0..len).fold(0.0, |most, slot| scaled(values, slot).size().max(most)))
    });
    let sizes: Vec<_> = sizes.collect();
    let step = |k: usize, slot: usize| -scaled(directions[k], slot).scaled(sizes[k]).scaled(tiny);
    let corner: Vec<T::Double> = if count == 1 && !T::DTYPE.is_complex() {
        let values =
            memory::collected((0..len).map(|slot| {
                Complex64::new(scaled(matrix.values, slot).real(), step(0, slot).real())
            }))?;
        memory::collected(
            inverted(ctx, Matrix { square, values: &values, member })?
                .iter()
                .map(|value| value.im.cast()),
        )?
    } else {
        // The first block holds zeros, and asks for the corner.
        let (order, blocks) = (square.order(), 2 * count + 2);
        let place =
            |block: usize| if block == 0 { [count, 0] } else { [(block - 1) / 2, block / 2] };
        let square = Square::of(ctx, order * (count + 1), blocks * len, |slot| {
            let [top, left] = place(slot / len);
            [top * order + rows[slot % len] as usize, left * order + columns[slot % len] as usize]
        })?;
        let values = memory::collected((0..blocks * len).map(|slot| match slot / len {
            0 => 0.0.cast(),
            block if block % 2 == 1 => scaled(matrix.values, slot % len),
            block => step(block / 2 - 1, slot % len),
        }))?;
        inverted(ctx, Matrix { square: &square, values: &values, member })?
    };
    for (slot, (out, value)) in out.iter_mut().zip(corner).enumerate() {
        let value =
            sizes.iter().fold(value, |value, size| value.scaled(1.0 / tiny).scaled(1.0 / size));
        *out = scales.apply(value, rows[slot] as usize, columns[slot] as usize).cast();
    }
    Ok(())
}
