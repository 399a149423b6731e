//! Products of inverses on a pattern, by blocks of solves.

use super::direct::{BLOCK, Factored};
use super::field::Field;
use super::matrix::Matrix;
use crate::error::Result;
use crate::executor::Context;
use crate::kernel::{fill_by_lanes, spmm};
use crate::memory;

/// Writes `(A⁻¹ V₁ A⁻¹ ⋯ Vₘ A⁻¹)ᵀ` on the pattern of `A`, which the `directions` share.
///
/// Without selected inversion this takes `m + 1` solves for each row, and memory for a few blocks
/// of right-hand sides on each thread.
pub(super) fn sample<T: Field>(
    ctx: &Context,
    matrix: Matrix<T>,
    factored: &Factored<T>,
    directions: &[&[T]],
    out: &mut [T],
) -> Result<()> {
    if directions.is_empty() && factored.selected_inverse(ctx, matrix, out)? {
        return Ok(());
    }
    let (view, order, serial) =
        (matrix.square.plan.by_row(ctx)?, matrix.square.order(), ctx.serial());
    let rows = view.lanes;
    fill_by_lanes(ctx, rows, [1, order], out, |run, out| {
        let len = order * BLOCK.min(run.len());
        let (mut b, mut x) = (memory::zeroed::<T>(len)?, memory::zeroed::<T>(len)?);
        let start = rows.offsets().at(run.start);
        for first in run.clone().step_by(BLOCK) {
            let width = BLOCK.min(run.end - first);
            let (b, x) = (&mut b[..order * width], &mut x[..order * width]);
            b.fill(T::ZERO);
            (0..width).for_each(|k| b[(first + k) * width + k] = T::one());
            factored.solve(&serial, (matrix, false), b, x)?;
            for direction in directions.iter().rev() {
                spmm::spmm(&serial, view, width, direction, x, b)?;
                factored.solve(&serial, (matrix, false), b, x)?;
            }
            for k in 0..width {
                for entry in rows.range(first + k) {
                    out[entry - start] = x[rows.indices().at(entry) * width + k];
                }
            }
        }
        Ok(())
    })
}
