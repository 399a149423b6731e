//! The dense product: cutting it into tasks, and bringing values into the order of a walk.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::block;
use super::run::{Pace, Run};
use super::simd::{Isa, Vectorised};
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
/// Rows of up to this many bytes cost less than the branch that ends a short lane.
const NARROW: usize = 128;
/// How many bytes of rows are fetched ahead of their use.
const IN_FLIGHT: usize = 16 << 10;

/// Whether [`both`] beats [`sums`] and [`dots`] apart, for rows of `row` bytes. It reads each row
/// once, but must scatter the dots and has half the registers. That pays only for rows that come
/// from main memory, or that come by surprise and still take one pass.
pub fn fusing_pays(isa: Isa, walk: Walk, row: usize) -> bool {
    let size = walk.lanes.extent().saturating_mul(row);
    let one_pass = row <= isa.register_bytes() / 4;
    let far = size > 48 * NEAR || (size > NEAR && one_pass && walk.lanes.profile().scattered);
    walk.block.len() == 1 && row >= 64 && far
}

fn pace<T>(lanes: &Lanes, width: usize, sums_only: bool) -> Pace<'_> {
    let (profile, row) = (lanes.profile(), width * size_of::<T>());
    let size = lanes.extent() * row;
    // A fetch costs the same whether or not the row was near, so it must often be far. Wide rows
    // are also met by surprise if each is read only a few times, or a tile at a time.
    let far = match row {
        _ if width == 1 => false,
        ..=NARROW => profile.scattered && size > 2 * NEAR,
        _ if profile.scattered => size > NEAR / 2,
        _ => size > 2 * NEAR && (lanes.len() < 6 * lanes.extent() || row > 4 * NARROW),
    };
    let ahead = if far { (IN_FLIGHT / row).clamp(4, 32) } else { 0 };
    match &profile.trios {
        Some([trios, others]) if sums_only => {
            Pace { order: Some(others), trios: Some(trios), ahead }
        }
        _ => {
            let order = profile.by_length.as_ref().filter(|_| !far && row <= NARROW);
            Pace { order, trios: None, ahead }
        }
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
    let pace = pace::<T>(lanes, width, !DOT);
    let unit = if pace.order.is_some() { WINDOW } else { 1 };
    let rounded = |lane: usize| lane.next_multiple_of(unit).min(lanes.count());
    let tasks = lanes.split(ctx, cost(width) * (usize::from(SUM) + usize::from(DOT)));
    let tasks = tasks.into_iter().map(|task| rounded(task.start)..rounded(task.end)).collect();
    // Narrow rows take one pass, so they need runs only to bound the values that are gathered.
    let one_pass = width * size_of::<T>() <= NARROW && lanes.slots().is_none();
    let mean = lanes.len() / lanes.count().max(1) + 1;
    let step = (if one_pass { 32 * RUN } else { RUN }).div_ceil(mean).next_multiple_of(unit);
    ctx.map(parts(sums, tasks, sum_width), |(task, sums)| {
        let (mut gathered, mut unplaced) = (Vec::new(), Vec::new());
        for (range, sums) in parts(sums, runs(task, step), sum_width) {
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

/// Cuts a task into runs of `step` lanes.
fn runs(task: Range<usize>, step: usize) -> Vec<Range<usize>> {
    task.clone().step_by(step).map(|start| start..task.end.min(start + step)).collect()
}
