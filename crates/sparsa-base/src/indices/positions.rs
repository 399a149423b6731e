//! Lists of positions in compressed forms, which take little memory and let a gather copy whole
//! runs.

use std::ops::Range;

use super::bits::{WORD, ones};
use super::{Bits, Index, Indices, offsets};
use crate::cache::{Scale, Weigh};
use crate::error::Result;
use crate::executor::Context;
use crate::{memory, with_indices, with_width};

/// A list of positions, indexed by `k`.
#[derive(Debug, Clone)]
pub enum Positions {
    /// Consecutive positions.
    Range(Range<usize>),
    /// An explicit list.
    Listed(Indices),
    /// Runs of consecutive positions, such as the entries of chosen rows. Run `r` starts at
    /// `starts[r]`, and covers the `k` in `offsets[r]..offsets[r + 1]`.
    #[expect(missing_docs)]
    Runs { starts: Indices, offsets: Indices },
    /// Each position `p` in turn, for the `k` in `offsets[p]..offsets[p + 1]`: the row of each entry.
    Repeats(Indices),
    /// The positions whose flags are set, in order.
    Flagged(Bits),
}

impl Positions {
    /// The positions in `list`, or `0..size` without one.
    pub fn listed_or_all(list: Option<Indices>, size: usize) -> Self {
        list.map_or(Self::Range(0..size), Self::Listed)
    }

    /// The length of the list.
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Listed(list) => list.len(),
            Self::Runs { offsets, .. } | Self::Repeats(offsets) => offsets::total(offsets),
            Self::Flagged(bits) => bits.count(),
        }
    }

    /// Whether the positions are known to be exactly `0..size`.
    pub fn are_all(&self, size: usize) -> bool {
        match self {
            Self::Range(range) => *range == (0..size),
            Self::Flagged(bits) => bits.is_full(),
            _ => false,
        }
    }

    /// Divides a gather or scatter into tasks, where eight positions cost `cost`. For each task it
    /// gives a range of this form's own units (positions, runs or words), and the matching range of
    /// `k`.
    pub(super) fn split(&self, ctx: &Context, cost: usize) -> [Vec<Range<usize>>; 2] {
        let work = |units: usize| units.saturating_mul(cost) / 8;
        match self {
            Self::Range(_) | Self::Listed(_) => {
                let each = if matches!(self, Self::Listed(_)) { 4 } else { 1 };
                let shares = ctx.split(self.len(), work(each * self.len()));
                [shares.clone(), shares]
            }
            Self::Runs { offsets, .. } | Self::Repeats(offsets) => {
                let tasks = offsets::split_by(ctx, offsets, |units| work(3 * units));
                let shares = tasks.iter().map(|runs| offsets::span(offsets, runs)).collect();
                [tasks, shares]
            }
            Self::Flagged(bits) => {
                let tasks = ctx.split(bits.words().len(), work(bits.len() + 3 * bits.count()));
                let shares = tasks.iter().map(|words| bits.ranks_in(words)).collect();
                [tasks, shares]
            }
        }
    }

    /// The positions as an explicit list. All are below `size`.
    pub fn listed(&self, ctx: &Context, size: usize) -> Result<Indices> {
        let [tasks, shares] = self.split(ctx, 2);
        match self {
            Self::Range(range) => Indices::tabulate(ctx, range.len(), size, |k| range.start + k),
            Self::Listed(list) => Ok(list.clone()),
            Self::Repeats(offsets) => offsets::expand(ctx, offsets),
            Self::Runs { starts, offsets } => {
                with_width!(size, I => memory::filled(ctx, shares, &|task, share, out: &mut [I]| {
                    for run in tasks[task].clone() {
                        let Range { start, end } = offsets::span(offsets, &(run..run + 1));
                        let (rest, first) = (&mut out[start - share.start..], starts.at(run));
                        // A short run also writes over the next ones, which avoids a mispredicted
                        // branch.
                        match rest.first_chunk_mut::<8>() {
                            Some(out) if end - start <= 8 => *out = std::array::from_fn(|k| I::new(first + k)),
                            _ => rest.iter_mut().zip(first..first + end - start).for_each(|(out, at)| *out = I::new(at)),
                        }
                    }
                }).map(I::share))
            }
            Self::Flagged(bits) => {
                with_width!(size, I => memory::filled(ctx, shares, &|task, _, out: &mut [I]| {
                    let mut out = out.iter_mut();
                    for word in tasks[task].clone() {
                        for (bit, out) in ones(bits.words()[word]).zip(&mut out) {
                            *out = I::new(word * WORD + bit);
                        }
                    }
                }).map(I::share))
            }
        }
    }

    /// The `values` at these positions.
    pub fn take(&self, ctx: &Context, values: &Indices) -> Result<Indices> {
        if self.are_all(values.len()) {
            return Ok(values.clone());
        }
        with_indices!(values, values => self.taken(ctx, values))
    }

    fn taken<I: Index>(&self, ctx: &Context, values: &[I]) -> Result<Indices> {
        let ([tasks, shares], input) = (self.split(ctx, 1), bytemuck::cast_slice(values));
        let taken = memory::filled(ctx, shares, &|task, _, out: &mut [I]| {
            let out = bytemuck::cast_slice_mut(out);
            self.gather_part(ctx, tasks[task].clone(), input, size_of::<I>(), out);
        });
        taken.map(I::share)
    }
}

impl From<Indices> for Positions {
    fn from(list: Indices) -> Self {
        Self::Listed(list)
    }
}

impl Weigh for Positions {
    fn weigh(&self, scale: &mut Scale) {
        match self {
            Self::Range(_) => {}
            Self::Listed(list) | Self::Repeats(list) => list.weigh(scale),
            Self::Runs { starts, offsets } => {
                starts.weigh(scale);
                offsets.weigh(scale);
            }
            Self::Flagged(bits) => bits.weigh(scale),
        }
    }
}
