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

/// Whether `count` lanes with `len` entries are *hollow*: so few hold an entry that it pays to search
/// for those, and to skip the rest.
#[inline]
pub fn are_hollow(count: usize, len: usize) -> bool {
    len < count / 16
}

/// Those of `lanes` that hold an entry, each with its entries. The others cost almost nothing.
pub fn occupied(
    offsets: &Indices,
    Range { mut start, end }: Range<usize>,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    const STRIDE: usize = 64;
    std::iter::from_fn(move || {
        let first = offsets.at(start);
        while start + STRIDE <= end && offsets.at(start + STRIDE) == first {
            start += STRIDE;
        }
        let after = offsets.lower_bound(start..end.min(start + STRIDE) + 1, first + 1);
        start = after.min(end);
        (after <= end).then(|| (after - 1, first..offsets.at(after)))
    })
}

/// The offsets after `f` has renumbered the entries, where `f(0)` is 0. No result may exceed `most`.
pub fn renumbered(
    ctx: &Context,
    offsets: &Indices,
    most: usize,
    f: impl Fn(usize) -> usize + Sync,
) -> Result<Indices> {
    let count = offsets.len() - 1;
    if !are_hollow(count, total(offsets)) {
        return offsets.map(ctx, most, f);
    }
    let ends = occupied(offsets, 0..count).map(|(lane, entries)| (lane, f(entries.end)));
    from_ends(count, most, ends)
}

/// The offsets of `count` hollow lanes. `ends` gives rising lanes, each with the end of its entries; a
/// lane that it leaves out is empty. No end may exceed `most`.
fn from_ends(
    count: usize,
    most: usize,
    ends: impl Iterator<Item = (usize, usize)>,
) -> Result<Indices> {
    with_width!(most, I => {
        let (mut offsets, mut before) = (memory::reserved(count.saturating_add(1))?, 0);
        for (lane, end) in ends.chain([(count, 0)]) {
            offsets.resize(lane + 1, I::new(std::mem::replace(&mut before, end)));
        }
        Ok(I::share(offsets))
    })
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
    let all = span(offsets, &lanes);
    if are_hollow(lanes.len(), all.len()) {
        for (lane, entries) in occupied(offsets, lanes) {
            out[entries.start - all.start..entries.end - all.start].fill(value(lane));
        }
        return;
    }
    let (mean, value) = (all.len() / lanes.len().max(1), |nth| value(lanes.start + nth));
    with_indices!(offsets, offsets => match (&offsets[lanes.start..=lanes.end], mean) {
        (offsets, ..5) => by_bursts::<_, _, 8>(offsets, out, value),
        (offsets, ..11) => by_bursts::<_, _, 16>(offsets, out, value),
        (offsets, _) => by_bursts::<_, _, 32>(offsets, out, value),
    });
}

/// The lane of each entry.
pub fn expand(ctx: &Context, offsets: &Indices) -> Result<Indices> {
    let tasks = match are_hollow(offsets.len() - 1, total(offsets)) {
        true => into(offsets, ctx.task_count(4 * total(offsets))),
        false => split_by(ctx, offsets, |units| units / 4),
    };
    let shares = tasks.iter().map(|lanes| span(offsets, lanes)).collect();
    with_width!(offsets.len() - 1, I => memory::filled(ctx, shares, &|task, _, out| {
        repeat(offsets, tasks[task].clone(), out, I::new);
    }).map(I::share))
}

/// The offsets of `count` lanes, given the lane of each entry in rising order.
pub fn compress(ctx: &Context, count: usize, lane_of: &Indices) -> Result<Indices> {
    let len = lane_of.len();
    if are_hollow(count, len) {
        return from_ends(count, len, lane_of.iter().zip(1..));
    }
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
    if are_hollow(offsets.len() - 1, indices.len()) {
        return with_indices!(indices, indices => {
            occupied(offsets, 0..offsets.len() - 1).all(|(_, entries)| indices[entries].is_sorted_by(|a, b| a < b))
        });
    }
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
