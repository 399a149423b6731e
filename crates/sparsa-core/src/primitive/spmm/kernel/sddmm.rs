//! SDDMM, the product of two dense matrices sampled at the entries of a sparse one:
//! `out(i, j) = y[i] · x[j]` for each stored `(i, j)`.
//!
//! SDDMM reads the same rows of `x` as SpMM does, so the two share their loops.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Positions;
use sparsa_base::memory::Buffer;
use sparsa_base::simd::Vectorised;

use super::{Sddmm, block, flat, sweep};
use crate::primitive::spmm::CsrView;

/// Writes `y[i] · x[j]` to the slot of each entry `(i, j)`, for rows of `width` features.
pub fn sddmm<T: Vectorised>(
    ctx: &Context,
    view: CsrView,
    width: usize,
    y: &[T],
    x: &[T],
    out: &mut [T],
) -> Result<()> {
    if view.block.len() > 1 {
        return block::sddmm(ctx, view, width, x, Sddmm { y, out });
    }
    let mut whole = |lanes, y: &[T]| {
        if const { T::WIDEST_TILE > 4 } && flat::takes_sddmm::<T>(ctx.isa, lanes, width) {
            return flat::sddmm(ctx, lanes, width, x, Sddmm { y, out });
        }
        sweep(ctx, lanes, width, x, Sddmm { y, out })
    };
    let Some((pieces, of_lane)) = view.lanes.pieces()? else { return whole(view.lanes, y) };
    let row = width * size_of::<T>();
    let mut repeated = Buffer::new(pieces.count(), row)?;
    Positions::Repeats(of_lane.clone()).gather(
        ctx,
        bytemuck::cast_slice(y),
        row,
        repeated.as_mut_slice(),
    )?;
    whole(pieces, repeated.as_slice())
}
