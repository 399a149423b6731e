//! Gathering and scattering items by [`Positions`], bit for bit. Arrays are bytes here, and `item`
//! is the number of bytes at one position.

use std::ops::Range;

use bytemuck::Pod;

use super::bits::{WORD, ones};
use super::{Bits, Index, Indices, Positions, offsets};
use crate::error::Result;
use crate::executor::{Context, parts};
use crate::{memory, with_indices, with_width};

/// Evaluates `$body` with `$T` as a byte array such that an item of `$item` bytes is `$inner` of
/// them. `$inner` is 1 for the sizes of single numbers.
macro_rules! with_item {
    ($item:expr, $T:ident, $inner:ident => $body:expr) => {
        with_item!($item, $T, $inner => $body, [1 2 4 8 16])
    };
    ($item:expr, $T:ident, $inner:ident => $body:expr, [$($size:literal)+]) => {
        match $item {
            $($size => {
                type $T = [u8; $size];
                let $inner = 1;
                $body
            })+
            $inner => {
                type $T = u8;
                $body
            }
        }
    };
}

/// The item size in bytes from which prefetching pays.
const WIDE: usize = 64;

/// The work of eight items, for [`Positions::split`].
fn cost(item: usize) -> usize {
    item.div_ceil(4)
}

impl Positions {
    /// `out[k] = input[self[k]]`.
    pub fn gather(&self, ctx: &Context, input: &[u8], item: usize, out: &mut [u8]) -> Result<()> {
        let [tasks, shares] = self.split(ctx, cost(item));
        ctx.map(tasks.into_iter().zip(parts(out, shares, item)), |(task, (_, out))| {
            self.gather_part(ctx, task, input, item, out);
            Ok(())
        })
        .map(drop)
    }

    pub(super) fn gather_part(
        &self,
        ctx: &Context,
        task: Range<usize>,
        input: &[u8],
        item: usize,
        out: &mut [u8],
    ) {
        match self {
            Self::Range(range) => {
                out.copy_from_slice(&input[(range.start + task.start) * item..][..out.len()]);
            }
            Self::Runs { starts, offsets } => copy_runs(starts, offsets, task, input, item, out),
            Self::Listed(list) => with_item!(item, T, inner => {
                let (input, out) = cast::<T>(input, out);
                if inner == 1 {
                    return with_indices!(list, list => pick(input, &list[task], out));
                }
                with_indices!(list, list => for (k, (out, at)) in out.chunks_exact_mut(inner).zip(&list[task.clone()]).enumerate() {
                    if inner >= WIDE && let Some(later) = list.get(task.start + k + crate::simd::prefetch::AHEAD) {
                        crate::simd::prefetch::prefetch_row(&input[later.get() * inner..][..inner]);
                    }
                    out.copy_from_slice(&input[at.get() * inner..][..inner]);
                });
            }),
            Self::Repeats(offsets) => with_item!(item, T, inner => {
                let (input, out) = cast::<T>(input, out);
                if inner == 1 {
                    return offsets::repeat(offsets, task, out, |lane| input[lane]);
                }
                let lanes = task.flat_map(|lane| offsets::span(offsets, &(lane..lane + 1)).map(move |_| lane));
                for (out, lane) in out.chunks_exact_mut(inner).zip(lanes) {
                    out.copy_from_slice(&input[lane * inner..][..inner]);
                }
            }),
            Self::Flagged(bits) => {
                let (words, input) =
                    (&bits.words()[task.clone()], &input[task.start * WORD * item..]);
                if !ctx.isa.compress(words, input, item, out) {
                    with_item!(item, T, inner => compress(words, cast::<T>(input, out), inner));
                }
            }
        }
    }

    /// Whether the positions are known to increase strictly, as [`Self::scatter`] needs.
    pub fn are_increasing(&self) -> bool {
        match self {
            Self::Range(_) | Self::Flagged(_) => true,
            Self::Listed(_) | Self::Repeats(_) => false,
            Self::Runs { starts, offsets } => (1..starts.len()).all(|run| {
                starts.at(run - 1) + offsets::span(offsets, &(run - 1..run)).len() <= starts.at(run)
            }),
        }
    }

    /// `out[self[k]] = input[k]`, with zeros elsewhere, for positions that
    /// [increase](Self::are_increasing).
    pub fn scatter(&self, ctx: &Context, input: &[u8], item: usize, out: &mut [u8]) -> Result<()> {
        let one_run;
        let (starts, offsets) = match self {
            Self::Flagged(bits) => return interleave(ctx, &[(bits, input)], item, out),
            Self::Runs { starts, offsets } => (starts, offsets),
            Self::Range(range) => {
                let list = |values: &[usize]| Indices::from_slice(values, range.end);
                one_run = [list(&[range.start])?, list(&[0, range.len()])?];
                (&one_run[0], &one_run[1])
            }
            Self::Listed(_) | Self::Repeats(_) => unreachable!("these are not known to increase"),
        };
        let shares = ctx.split(out.len() / item, out.len() / 32 + 8 * starts.len());
        ctx.map(parts(out, shares, item), |(share, out)| {
            out.fill(0);
            let first = starts.lower_bound(0..starts.len(), share.start).saturating_sub(1);
            for run in (first..starts.len()).take_while(|&run| starts.at(run) < share.end) {
                let (start, source) = (starts.at(run), offsets::span(offsets, &(run..run + 1)));
                let to = start.max(share.start)..share.end.min(start + source.len());
                if !to.is_empty() {
                    let from =
                        &input[(source.start + to.start - start) * item..][..to.len() * item];
                    out[(to.start - share.start) * item..][..from.len()].copy_from_slice(from);
                }
            }
            Ok(())
        })
        .map(drop)
    }
}

fn cast<'a, T: Pod>(input: &'a [u8], out: &'a mut [u8]) -> (&'a [T], &'a mut [T]) {
    (bytemuck::cast_slice(input), bytemuck::cast_slice_mut(out))
}

/// `out[k] = input[list[k]]`.
fn pick<T: Copy, I: Index>(input: &[T], list: &[I], out: &mut [T]) {
    let (list, mut k) = (&list[..out.len()], 0);
    while let (Some(&[a, b, c, d]), Some(four)) =
        (list[k..].first_chunk(), out[k..].first_chunk_mut())
    {
        *four = [input[a.get()], input[b.get()], input[c.get()], input[d.get()]];
        k += 4;
    }
    out[k..].iter_mut().zip(&list[k..]).for_each(|(out, at)| *out = input[at.get()]);
}

fn copy_runs(
    starts: &Indices,
    offsets: &Indices,
    runs: Range<usize>,
    input: &[u8],
    item: usize,
    mut out: &mut [u8],
) {
    /// A short run copies this many bytes, and the next run overwrites the excess. That avoids a
    /// mispredicted branch.
    const BURST: usize = 128;
    const AHEAD: usize = 8;
    for run in runs.clone() {
        let later = input.as_ptr().wrapping_add(starts.at((run + AHEAD).min(runs.end - 1)) * item);
        crate::simd::prefetch::prefetch(later);
        crate::simd::prefetch::prefetch(later.wrapping_add(64));
        let from = &input[starts.at(run) * item..];
        let len = offsets::span(offsets, &(run..run + 1)).len() * item;
        match (from.first_chunk::<BURST>(), out.first_chunk_mut()) {
            (Some(from), Some(to)) if len <= BURST => *to = *from,
            _ => out[..len].copy_from_slice(&from[..len]),
        }
        out = &mut out[len..];
    }
}

/// Copies the items whose flags are set in `words`.
#[inline(always)]
fn compress<T: Copy>(words: &[u64], (input, out): (&[T], &mut [T]), inner: usize) {
    let mut done = 0;
    for (&word, input) in words.iter().zip(input.chunks(WORD * inner)) {
        if word == u64::MAX {
            out[done..][..WORD * inner].copy_from_slice(input);
            done += WORD * inner;
            continue;
        }
        for bit in ones(word) {
            out[done..][..inner].copy_from_slice(&input[bit * inner..][..inner]);
            done += inner;
        }
    }
}

/// Copies items to where flags are set in `words`, and leaves the rest of `out`.
#[inline(always)]
fn expand<T: Copy>(words: &[u64], (input, out): (&[T], &mut [T]), inner: usize) {
    let mut done = 0;
    for (&word, out) in words.iter().zip(out.chunks_mut(WORD * inner)) {
        if word == u64::MAX {
            out.copy_from_slice(&input[done..][..WORD * inner]);
            done += WORD * inner;
            continue;
        }
        for bit in ones(word) {
            out[bit * inner..][..inner].copy_from_slice(&input[done..][..inner]);
            done += inner;
        }
    }
}

impl Bits {
    /// Copies the items of `input` that belong to `words` to their positions in `out`, which starts
    /// with the first of those words. The rest of `out` stays.
    pub fn expand(
        &self,
        ctx: &Context,
        words: Range<usize>,
        input: &[u8],
        item: usize,
        out: &mut [u8],
    ) {
        let (input, words) = (&input[self.ranks_in(&words).start * item..], &self.words()[words]);
        if !ctx.isa.expand(words, input, item, out) {
            with_item!(item, T, inner => expand(words, cast::<T>(input, out), inner));
        }
    }

    /// Tasks for writing an item to each position: ranges of words, and their positions.
    pub fn split(&self, ctx: &Context, item: usize) -> [Vec<Range<usize>>; 2] {
        let tasks = ctx.split(self.words().len(), self.len().saturating_mul(cost(item)) / 2);
        let shares = tasks.iter().map(|words| self.positions_in(words)).collect();
        [tasks, shares]
    }
}

/// Fills `out` with each side's items where its flags are set, and with zeros elsewhere.
fn interleave(ctx: &Context, sides: &[(&Bits, &[u8])], item: usize, out: &mut [u8]) -> Result<()> {
    let [tasks, shares] = sides[0].0.split(ctx, item);
    ctx.map(tasks.into_iter().zip(parts(out, shares, item)), |(words, (_, out))| {
        out.fill(0);
        sides.iter().for_each(|(bits, input)| bits.expand(ctx, words.clone(), input, item, out));
        Ok(())
    })
    .map(drop)
}

impl Indices {
    /// `out[k] = table[self[k]]`, for rows of as many bytes as `out` has for each.
    pub fn read_rows(&self, ctx: &Context, table: &[u8], out: &mut [u8]) -> Result<()> {
        match out.len() {
            0 => Ok(()),
            bytes => Positions::Listed(self.clone()).gather(ctx, table, bytes / self.len(), out),
        }
    }

    /// `table[self[k]] = rows[k]`. The other rows stay.
    pub fn write_rows(&self, table: &mut [u8], rows: &[u8]) {
        let item = rows.len() / self.len().max(1);
        for (position, row) in self.iter().zip(rows.chunks(item.max(1))) {
            table[position * item..][..item].copy_from_slice(row);
        }
    }

    /// An index array of a union, from that of each side and the side's flags. No value exceeds
    /// `most`.
    pub fn united(ctx: &Context, sides: [(&Bits, &Self); 2], most: usize) -> Result<Self> {
        with_width!(most, I => {
            let (values, item) = (sides.map(|side| I::view(side.1)), size_of::<I>());
            let [tasks, shares] = sides[0].0.split(ctx, 2 * item);
            memory::filled(ctx, shares, &|task, _, out: &mut [I]| {
                for ((bits, _), values) in sides.iter().zip(&values) {
                    let (input, out) = (bytemuck::cast_slice(values), bytemuck::cast_slice_mut(out));
                    bits.expand(ctx, tasks[task].clone(), input, item, out);
                }
            }).map(I::share)
        })
    }
}
