//! SpMM, a sparse matrix times a dense one: `out[i] = Σⱼ A(i, j) · x[j]`, where `x[j]` is a row.
//!
//! SDDMM, `y[i] · x[j]` for each stored `(i, j)`, reads the same rows of `x`, so one set of loops
//! computes either or both, as the constants `SPMM` and `SDDMM` say. The work is cut three times:
//!
//! - into *tasks*, ranges of lanes with about equally many entries, for the threads;
//! - each task into *runs* of lanes, whose indices and values fit the L1 cache ([`run`]);
//! - the features into *tiles* that fit the registers ([`tile`](sparsa_base::simd::tile)), with a pass over the run for
//!   each.
//!
//! The inner loops are in [`rows`], [`supernodes`] and, for BSR and BSC, [`block`].
#![allow(unsafe_code)]

pub(crate) mod block;
mod rows;
mod run;
pub mod sddmm;
mod supernodes;
pub mod transposed;

use std::ops::Range;

use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, Disjoint, parts};
use sparsa_base::indices::Index;
use sparsa_base::memory::Buffer;
use sparsa_base::pattern::{Lanes, WINDOW};
use sparsa_base::remap::scatter::Scatter;
use sparsa_base::simd::{Isa, Vectorised, half};
use sparsa_base::{memory, with_indices};

use self::run::{Run, Traversal};
use super::CsrView;

/// Entries in one run of lanes: its values and indices stay in the first-level cache while every
/// tile of features passes over them.
const RUN: usize = 2048;
/// About the size of a core's L2 cache, in bytes.
const NEAR: usize = 1 << 20;
/// A row of `x` of up to this many bytes costs less than mispredicting the end of a lane.
const NARROW: usize = 128;
/// How many bytes of `x` are prefetched ahead of their use.
const IN_FLIGHT: usize = 16 << 10;

/// Whether [`spmm_sddmm`] beats separate SpMM and SDDMM, for rows of `x` of `row` bytes. It reads
/// each row once, but must scatter the SDDMM's results, and has half the registers for each
/// product. That pays only if `x` comes from main memory, or if it is read at random beyond the L2
/// cache and a row still fits one tile.
pub fn fusing_pays(isa: Isa, view: CsrView, row: usize) -> bool {
    let size = view.lanes.extent().saturating_mul(row);
    let one_pass = row <= isa.register_bytes() / 4;
    let far = size > 48 * NEAR || (size > NEAR && one_pass && view.lanes.is_scattered());
    view.block.len() == 1
        && row >= 64
        && far
        && view.lanes.pieces().is_ok_and(|pieces| pieces.is_none())
}

/// Chooses the order of the lanes and the use of the caches from the pattern's profile.
fn traversal<T>(lanes: &Lanes, width: usize, spmm_only: bool) -> Traversal<'_> {
    let (is_reused, row) = (lanes.is_reused(), width * size_of::<T>());
    let size = lanes.extent() * row;
    // A prefetch costs as much for a row that is cached, so it pays only where misses are common.
    // Wide rows also miss in a regular pattern, if each is read only a few times or needs several
    // tiles.
    let far = match row {
        _ if width == 1 || size <= NEAR / 2 => false,
        ..=NARROW => size > 2 * NEAR && lanes.is_scattered(),
        _ if lanes.is_scattered() => true,
        _ => size > 2 * NEAR && (lanes.len() < 6 * lanes.extent() || row > 4 * NARROW),
    };
    let ahead = if far { (IN_FLIGHT / row).clamp(4, 32) } else { 0 };
    let streams = sparsa_base::simd::prefetch::outgrows_caches(size + lanes.count() * row);
    // Above width 1, supernodes add their terms in another order, so they cannot wait for a reuse.
    match (spmm_only && (is_reused || width > 1)).then(|| lanes.supernodes()).flatten() {
        Some([supernodes, others]) => {
            Traversal { order: Some(others), supernodes: Some(supernodes), ahead, streams }
        }
        None => {
            let order = (is_reused && !far && row <= NARROW).then(|| lanes.by_length()).flatten();
            Traversal { order, supernodes: None, ahead, streams }
        }
    }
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
        return block::spmm(ctx, view, width, values, x, out);
    }
    let Some((pieces, of_lane)) = view.lanes.pieces()? else {
        return drive::<T, T, true, false>(ctx, view.lanes, width, [values, x, &[]], out, &mut []);
    };
    let mut sums = Buffer::new(pieces.count(), width * size_of::<T>())?;
    drive::<T, T, true, false>(ctx, pieces, width, [values, x, &[]], sums.as_mut_slice(), &mut [])?;
    Scatter::Segments(of_lane.clone()).run(ctx, width, sums.as_slice(), out)
}

/// Fused SpMM and SDDMM, without blocks, reading each row of `x` once for both. On the transpose of
/// a matrix, these are the two gradients of a product with it.
pub fn spmm_sddmm<T: Vectorised>(
    ctx: &Context,
    view: CsrView,
    width: usize,
    [values, x, y]: [&[T]; 3],
    spmm_out: &mut [T],
    sddmm_out: &mut [T],
) -> Result<()> {
    assert_eq!(view.block.len(), 1);
    drive::<T, T, true, true>(ctx, view.lanes, width, [values, x, y], spmm_out, sddmm_out)
}

/// What one entry of a product of this width costs, for [`Context::task_count`].
pub fn cost(width: usize) -> usize {
    width.div_ceil(16)
}

/// Cuts a product without blocks into tasks and runs. If slots are not in lane order, each run
/// gathers its values first and scatters its SDDMM results afterwards. It converts both if they are
/// 16-bit floats. Unused operands are empty.
pub fn drive<X: Element<Accumulator = T>, T: Vectorised, const SPMM: bool, const SDDMM: bool>(
    ctx: &Context,
    lanes: &Lanes,
    width: usize,
    [values, x, y]: [&[X]; 3],
    spmm_out: &mut [X],
    sddmm_out: &mut [X],
) -> Result<()> {
    if width == 0 {
        sddmm_out.fill(X::zeroed());
        return Ok(());
    }
    assert!((!SDDMM || sddmm_out.len() == lanes.len()) && (!SPMM || values.len() == lanes.len()));
    let sddmm_out = &Disjoint::new(sddmm_out);
    let spmm_width = if SPMM { width } else { 0 };
    let traversal = traversal::<X>(lanes, width, !SDDMM);
    let unit = if traversal.order.is_some() { WINDOW } else { 1 };
    let rounded = |lane: usize| lane.next_multiple_of(unit).min(lanes.count());
    let tasks = lanes.split(ctx, cost(width) * (usize::from(SPMM) + usize::from(SDDMM)));
    let tasks = tasks.into_iter().map(|task| rounded(task.start)..rounded(task.end)).collect();
    // Narrow rows take one pass, so a run need not stay in the cache and can be longer, unless its
    // values have to be gathered.
    let one_pass =
        width * size_of::<T>() <= NARROW && lanes.slots().is_none() && !half::is_half::<X>();
    let mean = lanes.len() / lanes.count().max(1) + 1;
    let step = (if one_pass { 32 * RUN } else { RUN }).div_ceil(mean).next_multiple_of(unit);
    ctx.map(parts(spmm_out, tasks, spmm_width), |(task, spmm_out)| {
        let (mut gathered, mut unplaced, sddmm_out) = (Vec::new(), Vec::new(), sddmm_out.start());
        let (mut widened, mut dots) = (Vec::new(), Vec::new());
        for (range, spmm_out) in parts(spmm_out, runs(task, step), spmm_width) {
            let entries = lanes.offsets().at(range.start)..lanes.offsets().at(range.end);
            let y = if SDDMM { &y[range.start * width..range.end * width] } else { y };
            let values = match lanes.slots() {
                _ if !SPMM => values,
                None => &values[entries.clone()],
                Some(slots) => {
                    gathered.clear();
                    memory::reserve(&mut gathered, entries.len())?;
                    with_indices!(slots, slots => gathered.extend(slots[entries.clone()].iter().map(|slot| {
                        // SAFETY: slots are below the number of entries, the length of `values`.
                        unsafe { *values.get_unchecked(slot.get()) }
                    })));
                    &gathered
                }
            };
            let in_order = match lanes.slots() {
                _ if !SDDMM => &mut [],
                // SAFETY: these entries are in bounds, and belong to this task alone.
                None => unsafe { std::slice::from_raw_parts_mut(sddmm_out.add(entries.start), entries.len()) },
                Some(_) => {
                    memory::resize(&mut unplaced, entries.len(), X::zeroed())?;
                    &mut unplaced[..]
                }
            };
            let compute = |values: &[T], sddmm_out: &mut [T]| {
                let run = Run { lanes, range, width, traversal, x, values, spmm_out, y, sddmm_out };
                run.compute::<SPMM, SDDMM>(ctx.isa);
            };
            if const { half::is_half::<X>() } {
                memory::resize(&mut widened, values.len(), T::ZERO)?;
                memory::resize(&mut dots, in_order.len(), T::ZERO)?;
                half::widen(ctx.isa, values, &mut widened);
                compute(&widened, &mut dots);
                half::narrow(ctx.isa, &dots, in_order);
            } else {
                compute(bytemuck::cast_slice(values), bytemuck::cast_slice_mut(in_order));
            }
            if let Some(slots) = lanes.slots() {
                with_indices!(slots, slots => for (slot, &dot) in slots[entries].iter().zip(&unplaced) {
                    // SAFETY: slots are a permutation, so it is in bounds and this task's alone.
                    unsafe { sddmm_out.add(slot.get()).write(dot) };
                });
            }
        }
        Ok(())
    })
    .map(drop)
}

/// Cuts a task into runs of `step` lanes.
fn runs(task: Range<usize>, step: usize) -> Vec<Range<usize>> {
    task.clone().step_by(step).map(|start| start..task.end.min(start + step)).collect()
}
