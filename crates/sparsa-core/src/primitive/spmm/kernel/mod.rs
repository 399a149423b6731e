//! SpMM, a sparse matrix times a dense one: `out[i] = Σⱼ A(i, j) · x[j]`, where `x[j]` is a row.
//!
//! SDDMM, `y[i] · x[j]` for each stored `(i, j)`, reads the same rows of `x`, so one set of loops
//! computes either or both, as the type of its operands says (`operands`). The work is cut three times:
//!
//! - into *tasks*, ranges of lanes with about equally many entries, for the threads;
//! - each task into *runs* of lanes, whose indices and values fit the L1 cache ([`run`]);
//! - the features into *tiles* that fit the registers ([`tile`](sparsa_base::simd::tile)), with a pass over the run for
//!   each.
//!
//! The inner loops are in [`rows`], [`narrow`] and [`supernodes`]. Other kernels have loops of their
//! own: [`flat`] for short lanes, [`cells`] for fairly dense matrices, [`block`] for BSR and BSC, and
//! those among which [`vector`] chooses.

pub(crate) mod block;
pub(super) mod cells;
#[cfg(target_arch = "x86_64")]
mod expanded;
mod flat;
mod narrow;
mod operands;
mod rows;
mod run;
pub mod sddmm;
mod supernodes;
mod sweep;
mod transposed;
mod vector;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory::Buffer;
use sparsa_base::remap::scatter::Scatter;
use sparsa_base::simd::{Isa, Vectorised};

pub(super) use self::operands::{Fused, Sddmm, Spmm};
use self::sweep::L2_CACHE;
pub(super) use self::sweep::sweep;
pub(super) use self::vector::Spmv;
use super::CsrView;

/// Whether a `Fused` sweep beats separate SpMM and SDDMM, for rows of `x` of `row` bytes. It reads
/// each row once, but must scatter the SDDMM's results, and has half the registers for each
/// product. That pays only if `x` comes from main memory, or if it is read at random beyond the L2
/// cache and a row still fits one tile.
pub fn fusing_pays(isa: Isa, view: CsrView, row: usize) -> bool {
    let size = view.lanes.extent().saturating_mul(row);
    let one_pass = row <= isa.register_bytes() / 4;
    let far = size > 48 * L2_CACHE || (size > L2_CACHE && one_pass && view.lanes.is_scattered());
    view.block.len() == 1
        && row >= 64
        && far
        && view.lanes.pieces().is_ok_and(|pieces| pieces.is_none())
}

/// `out[i] = Σⱼ A(i, j) · x[j]`, for rows of `width` features. `values` are in slot order.
pub fn spmm<T: Vectorised>(
    ctx: &Context,
    view: CsrView,
    width: usize,
    values: &[T],
    x: &[T],
    out: &mut [T],
) -> Result<()> {
    if view.block.len() > 1 {
        return block::spmm(ctx, view, width, x, Spmm { values, out });
    }
    let whole = |lanes, out: &mut [T]| {
        if width == 1
            && let Some(spmv) = Spmv::choose::<T>(ctx.isa, lanes, false)
        {
            return spmv.run(ctx, values, x, out);
        }
        sweep(ctx, lanes, width, x, Spmm { values, out })
    };
    let Some((pieces, of_lane)) = view.lanes.pieces()? else { return whole(view.lanes, out) };
    let mut sums = Buffer::new(pieces.count(), width * size_of::<T>())?;
    whole(pieces, sums.as_mut_slice())?;
    Scatter::Segments(of_lane.clone()).run(ctx, width, sums.as_slice(), out)
}

/// What one entry of a product of this width costs, for [`Context::task_count`].
pub fn cost(width: usize) -> usize {
    width.div_ceil(16)
}
