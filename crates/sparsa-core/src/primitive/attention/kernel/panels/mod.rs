//! Attention on the dense regions of a mask: one head of a panel of rows at a time, by matrix products
//! with all the keys that those rows see.
//!
//! The backward pass also goes by rows, and adds each panel's terms to the gradients of its keys and
//! values. A task does so for one head and one *strip* of panels, in memory of its own. The strips depend
//! on the shapes alone, and their sums are added in order.
#![allow(unsafe_code)]

mod panel;
mod softmax;

use std::ops::Range;

use pulp::Simd;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::{Index, offsets};
use sparsa_base::memory::Buffer;
use sparsa_base::pattern::{PANEL, Panels};
use sparsa_base::simd::real::Real;
use sparsa_base::simd::{lanes, with_simd};

use self::panel::{Panel, copy_scaled};
use super::{Attention, Gradients, Operand, Target};

/// The backward pass cuts the panels into strips until it has this many tasks.
const TASKS: usize = 16;
/// The fewest panels in a strip, on average.
const SHORTEST_STRIP: usize = 4;

/// The cost of one head of an entry, in the units of [`Context::grain`].
fn cost<T: Real>(attention: &Attention<T>) -> usize {
    (attention.widths().iter().sum::<usize>() + 16).div_ceil(64)
}

/// The panels of runs of rows, without the empty runs.
fn panels_of(runs: Vec<Range<usize>>) -> Vec<Range<usize>> {
    let each = runs.into_iter().map(|run| run.start.div_ceil(PANEL)..run.end.div_ceil(PANEL));
    each.filter(|run| !run.is_empty()).collect()
}

/// Computes the result, and returns whether it is finite.
pub fn forward<T: Real>(
    ctx: &Context,
    attention: &Attention<T>,
    panels: &Panels,
    out: &Target<T>,
) -> Result<bool> {
    let Attention { members, heads, rows, .. } = *attention;
    let cost = heads * cost(attention);
    let (across, inside) = ctx.nest(members, rows.len().saturating_mul(cost));
    let cut = if members < 4 * ctx.executor.threads() { ctx } else { &inside };
    let runs = panels_of(rows.split(cut, cost));
    // A few panels, as in a chunk of a prompt, are too few tasks unless the heads are divided too.
    let work = rows.len().saturating_mul(cost) / runs.len().pow(2);
    let groups =
        if runs.len() * members < 4 * ctx.executor.threads() { cut } else { &ctx.serial() };
    let groups = groups.split(heads, work);
    let threads = if runs.len() * groups.len() > 1 { ctx } else { &across };
    let each = |member| groups.iter().map(move |heads| (member, heads));
    let tasks = (0..members).flat_map(each).flat_map(|own| runs.iter().map(move |run| (own, run)));
    let finite = threads.map(tasks, |((member, heads), run)| {
        ctx.check_interrupt()?;
        with_simd!(ctx.isa, simd => {
            let mut panel = Panel::new(simd, attention, panels, member);
            for index in run.clone() {
                panel.move_to(index)?;
                for head in heads.clone() {
                    // SAFETY: no other task has this head of this panel.
                    unsafe { panel.attend(head, out) };
                }
            }
            Ok(panel.is_finite())
        })
    })?;
    Ok(!finite.contains(&false))
}

/// One strip's sums for the gradients of the keys and of the values of one head.
pub struct StripSums {
    /// The keys that the strip sees lie in this range.
    keys: Range<usize>,
    /// The distances between rows.
    steps: [usize; 2],
    /// Each has a row for each of `keys`, and one more that takes the padding of a product.
    arrays: [Buffer; 2],
}

impl StripSums {
    fn new<T: Real>(panels: &Panels, strip: Range<usize>, steps: [usize; 2]) -> Result<Self> {
        let seen = strip.map(|panel| panels.indices(panel));
        let first = seen.clone().filter_map(<[u32]>::first).min().map_or(0, |first| first.get());
        let keys = first..seen.filter_map(<[u32]>::last).max().map_or(0, |last| last.get() + 1);
        let zeros = |step: usize| -> Result<_> {
            let mut array = Buffer::new(keys.len() + 1, step * size_of::<T>())?;
            array.as_mut_slice::<u8>().fill(0);
            Ok(array)
        };
        Ok(Self { arrays: [zeros(steps[0])?, zeros(steps[1])?], keys, steps })
    }
}

/// Writes the totals of all `strips` for one head, and returns whether they are finite.
///
/// # Safety
/// No other task may write that head of the keys' and the values' gradients.
#[inline(always)]
unsafe fn add_strips<T: Real, S: Simd>(
    simd: S,
    attention: &Attention<T>,
    [member, head]: [usize; 2],
    strips: &[StripSums],
    out: &Gradients<T>,
) -> Result<bool> {
    let mut witness = T::splat(simd, T::ZERO);
    for (side, out) in [&out.keys, &out.values].into_iter().enumerate() {
        let (width, step) = (attention.widths()[side], strips[0].steps[side]);
        let mut total = Buffer::new(step, size_of::<T>())?;
        let total = total.as_mut_slice::<T>();
        for key in 0..attention.rows.extent() {
            let mut rows = strips.iter().filter(|strip| strip.keys.contains(&key)).map(|strip| {
                &strip.arrays[side].as_slice::<T>()[(key - strip.keys.start) * step..][..step]
            });
            let row = match (rows.next(), rows.next()) {
                (Some(only), None) => only,
                (first, second) => {
                    total.fill(T::ZERO);
                    for row in first.into_iter().chain(second).chain(rows) {
                        total.iter_mut().zip(row).for_each(|(sum, &term)| *sum = sum.plus(term));
                    }
                    &*total
                }
            };
            // SAFETY: the row is inside the array, and the caller vouches that it is this task's.
            let to = unsafe { std::slice::from_raw_parts_mut(out.at(member, key, head), width) };
            copy_scaled(simd, row, T::from_real(1.0), to, &mut witness);
        }
    }
    Ok(T::sum(simd, witness) == T::ZERO)
}

/// Computes the gradients, and returns whether they are finite.
pub fn gradients<T: Real>(
    ctx: &Context,
    attention: &Attention<T>,
    panels: &Panels,
    cotangent: &Operand<T>,
    out: &Gradients<T>,
) -> Result<bool> {
    let Attention { members, heads, rows, .. } = *attention;
    let most = rows.count().div_ceil(PANEL * SHORTEST_STRIP);
    let strips =
        panels_of(offsets::into(rows.offsets(), (TASKS / (members * heads)).clamp(1, most)));
    let work = rows.len().saturating_mul(members * heads).saturating_mul(2 * cost(attention));
    let threads = if ctx.task_count(work) > 1 { *ctx } else { ctx.serial() };
    let finish = |nth: usize, strips: &[StripSums]| {
        // SAFETY: this is called once for each member and head.
        with_simd!(ctx.isa, simd => unsafe { add_strips(simd, attention, [nth / heads, nth % heads], strips, out) })
    };
    let tasks = (0..members * heads).flat_map(|nth| strips.iter().map(move |strip| (nth, strip)));
    let found = threads.map(tasks, |(nth, strip)| {
        let (is_finite, sums) = with_simd!(ctx.isa, simd => {
            let steps = padded_widths(simd, attention);
            let mut sums = StripSums::new::<T>(panels, strip.clone(), steps)?;
            let mut panel = Panel::new(simd, attention, panels, nth / heads);
            for index in strip.clone() {
                ctx.check_interrupt()?;
                panel.move_to(index)?;
                // SAFETY: no other task has this head of this panel.
                unsafe { panel.differentiate(nth % heads, cotangent, &mut sums, out) };
            }
            Result::<_>::Ok((panel.is_finite(), sums))
        })?;
        Ok(match strips.len() {
            1 => (is_finite && finish(nth, &[sums])?, None),
            _ => (is_finite, Some(sums)),
        })
    })?;
    let (mut finite, sums): (Vec<_>, Vec<_>) = found.into_iter().unzip();
    let sums: Vec<_> = sums.into_iter().flatten().collect();
    finite
        .extend(threads.map(sums.chunks(strips.len()).enumerate(), |(nth, all)| finish(nth, all))?);
    Ok(!finite.contains(&false))
}

/// The two widths, rounded up to whole vectors.
#[inline(always)]
fn padded_widths<T: Real, S: Simd>(_: S, attention: &Attention<T>) -> [usize; 2] {
    attention.widths().map(|width| width.next_multiple_of(lanes::<T, S>()))
}
