//! The dense product: cutting it into tasks, and bringing values into the order of a walk.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::block;
use super::rows::{Pace, Run};
use super::simd::Vectorised;
use crate::error::Result;
use crate::executor::{Context, parts};
use crate::indices::Index;
use crate::pattern::{Lanes, WINDOW};
use crate::plan::Walk;
use crate::with_indices;

/// Entries in one run of lanes: its values and indices stay in the first-level cache while every
/// tile of features passes over them.
const RUN: usize = 2048;
/// About the size of a core's own cache.
const NEAR: usize = 1 << 20;
/// How many bytes of rows are fetched ahead of their use.
const IN_FLIGHT: usize = 16 << 10;

/// Whether [`both`] beats [`sums`] and [`dots`] apart, for rows of `row` bytes. It
/// reads each row once, but must scatter the
/// dots, which costs more than reading a short row or one that is near.
pub fn fusing_pays(walk: Walk, row: usize) -> bool {
    walk.block.len() == 1 && row >= 64 && walk.lanes.extent() * row > NEAR
}

fn pace<T>(lanes: &Lanes, width: usize) -> Pace<'_> {
    let (profile, row) = (lanes.profile(), width * size_of::<T>());
    let far = profile.scattered && lanes.extent() * row > 2 * NEAR && width > 1;
    Pace {
        order: profile.order.as_deref().filter(|_| !far && row <= 128),
        ahead: if far { (IN_FLIGHT / row).clamp(4, 32) } else { 0 },
    }
}

/// `out[lane] = Σ value · cross[index]`, for rows of `width` features.
pub fn sums<T: Vectorised>(
    ctx: &Context,
    walk: Walk,
    width: usize,
    values: &[T],
    cross: &[T],
    out: &mut [T],
) -> Result<()> {
    if walk.block.len() > 1 {
        return block::sums(ctx, walk, width, values, cross, out);
    }
    drive::<T, true, false>(ctx, walk.lanes, width, [values, cross, &[]], out, &mut [])
}

/// `out[slot] = own[lane] · cross[index]`.
pub fn dots<T: Vectorised>(
    ctx: &Context,
    walk: Walk,
    width: usize,
    own: &[T],
    cross: &[T],
    out: &mut [T],
) -> Result<()> {
    if walk.block.len() > 1 {
        return block::dots(ctx, walk, width, own, cross, out);
    }
    drive::<T, false, true>(ctx, walk.lanes, width, [&[], cross, own], &mut [], out)
}

/// [`sums`] and [`dots`] together, without blocks, reading each row of `cross` once for both.
pub fn both<T: Vectorised>(
    ctx: &Context,
    walk: Walk,
    width: usize,
    [values, cross, own]: [&[T]; 3],
    sums_out: &mut [T],
    dots_out: &mut [T],
) -> Result<()> {
    assert_eq!(walk.block.len(), 1);
    drive::<T, true, true>(ctx, walk.lanes, width, [values, cross, own], sums_out, dots_out)
}

/// What one entry of a product of this width costs, for [`Context::task_count`].
pub fn cost(width: usize) -> usize {
    width.div_ceil(16)
}

/// A slice of which each task writes its own slots.
struct Shared<'a, T>(*mut T, PhantomData<&'a mut [T]>);

// SAFETY: tasks hold disjoint lanes, and the slots of `Lanes` are a permutation, so no two threads
// touch one element.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

fn drive<T: Vectorised, const SUM: bool, const DOT: bool>(
    ctx: &Context,
    lanes: &Lanes,
    width: usize,
    [values, cross, own]: [&[T]; 3],
    sums: &mut [T],
    dots: &mut [T],
) -> Result<()> {
    if width == 0 {
        dots.fill(T::ZERO);
        return Ok(());
    }
    assert!((!DOT || dots.len() == lanes.len()) && (!SUM || values.len() == lanes.len()));
    let dots = &Shared(dots.as_mut_ptr(), PhantomData);
    let sum_width = if SUM { width } else { 0 };
    let pace = pace::<T>(lanes, width);
    let unit = if pace.order.is_some() { WINDOW } else { 1 };
    let rounded = |lane: usize| lane.next_multiple_of(unit).min(lanes.count());
    let tasks = lanes.split(ctx, cost(width) * (usize::from(SUM) + usize::from(DOT)));
    let tasks = tasks.into_iter().map(|task| rounded(task.start)..rounded(task.end)).collect();
    ctx.map(parts(sums, tasks, sum_width), |(task, sums)| {
        let (mut gathered, mut unplaced) = (Vec::new(), Vec::new());
        for (range, sums) in parts(sums, runs(lanes, task, rounded), sum_width) {
            let entries = lanes.offsets().at(range.start)..lanes.offsets().at(range.end);
            let own = if DOT { &own[range.start * width..range.end * width] } else { own };
            let Some(slots) = lanes.slots() else {
                let values = if SUM { &values[entries.clone()] } else { values };
                let dots = match DOT {
                    // SAFETY: these entries are in bounds, and belong to this task alone.
                    true => unsafe { std::slice::from_raw_parts_mut(dots.0.add(entries.start), entries.len()) },
                    false => &mut [],
                };
                Run { lanes, range, width, pace, cross, values, sums, own, dots }.compute::<SUM, DOT>(ctx.isa);
                continue;
            };
            with_indices!(slots, slots => {
                let slots = &slots[entries];
                if SUM {
                    gathered.clear();
                    // SAFETY: slots are below the number of entries, the length of `values`.
                    gathered.extend(slots.iter().map(|slot| unsafe { *values.get_unchecked(slot.get()) }));
                }
                unplaced.resize(if DOT { slots.len() } else { 0 }, T::ZERO);
                let run = Run { lanes, range, width, pace, cross, values: &gathered, sums, own, dots: &mut unplaced };
                run.compute::<SUM, DOT>(ctx.isa);
                for (slot, &dot) in slots.iter().zip(&unplaced) {
                    // SAFETY: the slot is in bounds, and belongs to this task alone.
                    unsafe { dots.0.add(slot.get()).write(dot) };
                }
            });
        }
        Ok(())
    })
    .map(drop)
}

/// Cuts a task into runs of whole lanes, with about [`RUN`] entries each.
fn runs(lanes: &Lanes, task: Range<usize>, rounded: impl Fn(usize) -> usize) -> Vec<Range<usize>> {
    let (mut runs, mut start) = (Vec::new(), task.start);
    while start < task.end {
        let end = rounded(
            lanes.offsets().lower_bound(start + 1..task.end, lanes.offsets().at(start) + RUN),
        );
        runs.push(start..end);
        start = end;
    }
    runs
}
