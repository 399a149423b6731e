//! One sweep over a matrix without blocks: cuts it into tasks and runs, and chooses their traversal.
#![allow(unsafe_code)]

use std::ops::Range;

use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, Disjoint};
use sparsa_base::indices::Index;
use sparsa_base::pattern::{Lanes, WINDOW};
use sparsa_base::simd::{Vectorised, half};
use sparsa_base::{memory, with_indices};

use super::cost;
use super::operands::{Products, Sddmm, Spmm};
use super::run::{Run, Traversal};
use crate::primitive::lanes::optional_parts;

/// Entries in one run of lanes: its values and indices stay in the first-level cache while every
/// tile of features passes over them.
pub const RUN: usize = 2048;
/// About the size of a core's L2 cache, in bytes.
pub const L2_CACHE: usize = 1 << 20;
/// A row of `x` of up to this many bytes costs less than mispredicting the end of a lane.
const NARROW: usize = 128;
/// How many bytes of `x` are prefetched ahead of their use.
const IN_FLIGHT: usize = 16 << 10;

/// How many entries ahead to prefetch rows of `x`, or 0 for no prefetching.
pub fn prefetch_distance<T>(lanes: &Lanes, width: usize) -> usize {
    let row = width * size_of::<T>();
    let size = lanes.extent() * row;
    // A prefetch costs as much for a row that is cached, so it pays only where misses are common.
    // Wide rows also miss in a regular pattern, if each is read only a few times or needs several
    // tiles.
    let far = match row {
        _ if width == 1 || size <= L2_CACHE / 2 => false,
        ..=NARROW => size > 2 * L2_CACHE && lanes.is_scattered(),
        _ if lanes.is_scattered() => true,
        _ => size > 2 * L2_CACHE && (lanes.len() < 6 * lanes.extent() || row > 4 * NARROW),
    };
    if far { (IN_FLIGHT / row).clamp(4, 32) } else { 0 }
}

/// Chooses the order of the lanes and the use of the caches from the pattern's profile.
fn traversal<T, P: Products<T>>(lanes: &Lanes, width: usize) -> Traversal<'_> {
    let (is_reused, row) = (lanes.is_reused(), width * size_of::<T>());
    let (size, ahead) = (lanes.extent() * row, prefetch_distance::<T>(lanes, width));
    let far = ahead != 0;
    let streams = sparsa_base::simd::prefetch::outgrows_caches(size + lanes.count() * row);
    // Above width 1, supernodes change the order of sums. So they are used from a pattern's first
    // product on, or its results would change when it is reused.
    match (!P::SDDMM && (is_reused || width > 1)).then(|| lanes.supernodes()).flatten() {
        Some([supernodes, others]) => Traversal {
            order: Some(others),
            supernodes: Some(supernodes),
            ahead,
            streams,
            pads: false,
        },
        None => {
            // Sorting by length hides the locality of a mesh from the hardware's prefetcher, which
            // only lanes of a few cache lines can afford.
            let is_light = lanes.len().saturating_mul(row) <= 160 * lanes.count();
            let sorts = is_reused && !far && row <= NARROW && (is_light || lanes.is_scattered());
            let order = sorts.then(|| lanes.by_length()).flatten();
            let pads = order.is_none() && lanes.is_irregular();
            Traversal { order, supernodes: None, ahead, streams, pads }
        }
    }
}

/// Computes `products` of a matrix without blocks, for rows of `width` features.
///
/// If slots are not in lane order, each run gathers its values first and scatters its SDDMM results
/// afterwards. If `X` is a 16-bit float, each run converts both.
pub fn sweep<X: Element<Accumulator = T>, T: Vectorised, P: Products<X>>(
    ctx: &Context,
    lanes: &Lanes,
    width: usize,
    x: &[X],
    mut products: P,
) -> Result<()> {
    let (spmm, sddmm) = products.operands();
    let (values, spmm_out) = spmm.map(|Spmm { values, out }| (values, out)).unzip();
    let (y, sddmm_out) = sddmm.map(|Sddmm { y, out }| (y, out)).unzip();
    if width == 0 {
        sddmm_out.into_iter().for_each(|out| out.fill(X::zeroed()));
        return Ok(());
    }
    assert!(values.into_iter().chain(sddmm_out.as_deref()).all(|own| own.len() == lanes.len()));
    let sddmm_out = sddmm_out.map(Disjoint::new);
    let traversal = traversal::<X, P>(lanes, width);
    let unit = if traversal.order.is_some() { WINDOW } else { 1 };
    let rounded = |lane: usize| lane.next_multiple_of(unit).min(lanes.count());
    let tasks = lanes.split(ctx, cost(width) * (usize::from(P::SPMM) + usize::from(P::SDDMM)));
    let tasks = tasks.into_iter().map(|task| rounded(task.start)..rounded(task.end)).collect();
    // Narrow rows take one pass, so a run need not stay in the cache and can be longer, unless its
    // values have to be gathered.
    let one_pass =
        width * size_of::<T>() <= NARROW && lanes.slots().is_none() && !half::is_half::<X>();
    let mean = lanes.len() / lanes.count().max(1) + 1;
    let step = (if one_pass { 32 * RUN } else { RUN }).div_ceil(mean).next_multiple_of(unit);
    ctx.map(optional_parts(spmm_out, tasks, width), |(task, spmm_out)| {
        // The constants let the compiler drop the code of a product that is not computed.
        let values = values.filter(|_| P::SPMM);
        let sddmm_out = sddmm_out.as_ref().filter(|_| P::SDDMM).map(Disjoint::start);
        let (mut gathered, mut unplaced) = (Vec::new(), Vec::new());
        let (mut widened, mut dots) = (Vec::new(), Vec::new());
        for (range, spmm_out) in optional_parts(spmm_out, runs(task, step).collect(), width) {
            let entries = lanes.offsets().at(range.start)..lanes.offsets().at(range.end);
            let y = y.map(|y| &y[range.start * width..range.end * width]);
            let values = match (values, lanes.slots()) {
                (None, _) => None,
                (Some(values), None) => Some(&values[entries.clone()]),
                (Some(values), Some(slots)) => {
                    gathered.clear();
                    memory::reserve(&mut gathered, entries.len())?;
                    with_indices!(slots, slots => gathered.extend(slots[entries.clone()].iter().map(|slot| {
                        // SAFETY: slots are below the number of entries, the length of `values`.
                        unsafe { *values.get_unchecked(slot.get()) }
                    })));
                    Some(&gathered[..])
                }
            };
            let in_order = match (sddmm_out, lanes.slots()) {
                (None, _) => None,
                // SAFETY: these entries are in bounds, and belong to this task alone.
                (Some(out), None) => unsafe {
                    Some(std::slice::from_raw_parts_mut(out.add(entries.start), entries.len()))
                },
                (Some(_), Some(_)) => {
                    memory::resize(&mut unplaced, entries.len(), X::zeroed())?;
                    Some(&mut unplaced[..])
                }
            };
            let compute = |values: Option<&[T]>, dots: Option<&mut [T]>| {
                let spmm = values.zip(spmm_out).map(|(values, out)| Spmm { values, out });
                let sddmm = y.zip(dots).map(|(y, out)| Sddmm { y, out });
                Run { lanes, range, width, traversal, x, spmm, sddmm }.compute::<P>(ctx.isa);
            };
            if const { half::is_half::<X>() } {
                if let Some(values) = values {
                    memory::resize(&mut widened, values.len(), T::ZERO)?;
                    half::convert(ctx.isa, values, &mut widened);
                }
                if P::SDDMM {
                    memory::resize(&mut dots, entries.len(), T::ZERO)?;
                }
                compute(P::SPMM.then_some(&widened), P::SDDMM.then_some(&mut dots));
                if let Some(in_order) = in_order {
                    half::convert(ctx.isa, &dots, in_order);
                }
            } else {
                compute(values.map(bytemuck::cast_slice), in_order.map(bytemuck::cast_slice_mut));
            }
            if let (Some(out), Some(slots)) = (sddmm_out, lanes.slots()) {
                with_indices!(slots, slots => for (slot, &dot) in slots[entries].iter().zip(&unplaced) {
                    // SAFETY: slots are a permutation, so it is in bounds and this task's alone.
                    unsafe { out.add(slot.get()).write(dot) };
                });
            }
        }
        Ok(())
    })
    .map(drop)
}

/// Cuts a task into runs of `step` lanes.
pub fn runs(task: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    task.clone().step_by(step).map(move |start| start..task.end.min(start + step))
}
