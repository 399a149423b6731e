//! Offset arrays, like `indptr` of CSR: lane `i` holds the entries `offsets[i]..offsets[i + 1]`.

use std::ops::Range;

use super::{Index, Indices};
use crate::error::Result;
use crate::executor::Context;
use crate::{memory, shape, with_indices, with_width};

/// The entries of `lanes`.
#[inline(always)]
pub fn span(offsets: &Indices, lanes: &Range<usize>) -> Range<usize> {
    with_indices!(offsets, offsets => offsets[lanes.start].get()..offsets[lanes.end].get())
}

/// The number of entries.
#[inline]
pub fn total(offsets: &Indices) -> usize {
    offsets.at(offsets.len() - 1)
}

/// Cuts lanes into runs of equal work, where an entry costs `cost` and a lane as much as two.
pub fn split(ctx: &Context, offsets: &Indices, cost: usize) -> Vec<Range<usize>> {
    split_by(ctx, offsets, |units| units.saturating_mul(cost))
}

/// Cuts lanes into runs of equal work, where `work` gives the cost of a number of entries.
pub fn split_by(
    ctx: &Context,
    offsets: &Indices,
    work: impl Fn(usize) -> usize,
) -> Vec<Range<usize>> {
    let units = total(offsets) + 2 * (offsets.len() - 1);
    into(offsets, ctx.task_count(work(units)))
}

/// Cuts lanes into at most `runs` runs of equal work.
pub fn into(offsets: &Indices, runs: usize) -> Vec<Range<usize>> {
    let count = offsets.len() - 1;
    let before = |lane: usize| offsets.at(lane) + 2 * lane;
    let mut start = 0;
    let runs = (1..=runs).map(|run| {
        let end = (before(count) as u128 * run as u128 / runs as u128) as usize;
        let (mut low, mut high) = (if run == runs { count } else { start }, count);
        while low < high {
            let middle = low.midpoint(high);
            if before(middle) < end { low = middle + 1 } else { high = middle }
        }
        std::mem::replace(&mut start, low)..low
    });
    runs.filter(|run| !run.is_empty()).collect()
}

/// The offsets of `count` lanes with these lengths.
pub fn of_lengths(count: usize, length: impl Fn(usize) -> usize) -> Result<Indices> {
    let (len, mut sum) = (count.saturating_add(1), 0u128);
    let mut after = |lane: usize| {
        sum += lane.checked_sub(1).map_or(0, &length) as u128;
        sum as usize
    };
    let narrow = Indices::from_fn(len, 0, &mut after)?;
    if u32::try_from(sum).is_ok() {
        return Ok(narrow);
    }
    memory::check(sum as f64, 16)?;
    let (most, mut sum) = (shape::size(sum)?, 0);
    Indices::from_fn(len, most, |lane| {
        sum += lane.checked_sub(1).map_or(0, &length);
        sum
    })
}

/// Gives each entry of `lanes` the value of its lane. `out` starts with those entries, and any items
/// after them may be overwritten.
#[inline(always)]
pub fn repeat<T: Copy>(
    offsets: &Indices,
    lanes: Range<usize>,
    out: &mut [T],
    value: impl Fn(usize) -> T,
) {
    /// A lane of at most `BURST` entries also writes over the next ones, which avoids a
    /// mispredicted branch.
    #[inline(always)]
    fn by_bursts<T: Copy, I: Index, const BURST: usize>(
        offsets: &[I],
        out: &mut [T],
        value: impl Fn(usize) -> T,
    ) {
        let mut start = 0;
        for (nth, end) in offsets[1..].iter().map(|end| end.get() - offsets[0].get()).enumerate() {
            match out.get_mut(start..start + BURST) {
                Some(burst) if end <= start + BURST => burst.fill(value(nth)),
                _ => out[start..end].fill(value(nth)),
            }
            start = end;
        }
    }
    let (mean, value) =
        (span(offsets, &lanes).len() / lanes.len().max(1), |nth| value(lanes.start + nth));
    with_indices!(offsets, offsets => match (&offsets[lanes.start..=lanes.end], mean) {
        (offsets, ..5) => by_bursts::<_, _, 8>(offsets, out, value),
        (offsets, ..11) => by_bursts::<_, _, 16>(offsets, out, value),
        (offsets, _) => by_bursts::<_, _, 32>(offsets, out, value),
    });
}

/// The lane of each entry.
pub fn expand(ctx: &Context, offsets: &Indices) -> Result<Indices> {
    let tasks = split_by(ctx, offsets, |units| units / 4);
    let shares = tasks.iter().map(|lanes| span(offsets, lanes)).collect();
    with_width!(offsets.len() - 1, I => memory::filled(ctx, shares, &|task, _, out| {
        repeat(offsets, tasks[task].clone(), out, I::new);
    }).map(I::share))
}

/// The offsets of `count` lanes, given the lane of each entry in rising order.
pub fn compress(ctx: &Context, count: usize, lane_of: &Indices) -> Result<Indices> {
    let len = lane_of.len();
    let shares = ctx.split(count.saturating_add(1), len / 2 + count / 2);
    with_width!(len, I => memory::filled(ctx, shares, &|_, lanes, out: &mut [I]| {
        let [start, end] = [lanes.start, lanes.end - 1].map(|lane| lane_of.lower_bound(0..len, lane));
        // Each entry records an end of its lane, so that no store depends on the one before.
        with_indices!(lane_of, lane_of => for (entry, lane) in (start..end).zip(&lane_of[start..end]) {
            out[lane.get() + 1 - lanes.start] = I::new(entry + 1);
        });
        out.iter_mut().fold(I::new(start), |before, offset| {
            *offset = before.max(*offset);
            *offset
        });
    }).map(I::share))
}

/// Whether the `indices` of every lane strictly increase. It counts the descents in the whole array,
/// a loop that vectorises, and compares that with the descents at the starts of lanes.
pub fn are_increasing(ctx: &Context, offsets: &Indices, indices: &Indices) -> bool {
    ctx.all(offsets.len() - 1, indices.len() / 4 + offsets.len(), &|lanes| {
        let entries = span(offsets, &lanes);
        with_indices!(indices, indices => {
            let Some((_, later)) = indices[entries.clone()].split_first() else { return true };
            let pairs = indices[entries.start..].chunks(1 << 16).zip(later.chunks(1 << 16));
            let falls = pairs.map(|(a, b)| a.iter().zip(b).map(|(a, b)| u32::from(a >= b)).sum::<u32>() as usize);
            let at_starts = lanes.map(|lane| {
                let Range { start, end } = span(offsets, &(lane..lane + 1));
                let at = start.clamp(entries.start, entries.end - 1);
                let falls = indices[at.saturating_sub(1)] >= indices[at];
                usize::from(falls & (start > entries.start) & (start < end))
            });
            falls.sum::<usize>() == at_starts.sum::<usize>()
        })
    })
}
