//! The sorted index arrays of a pattern without blocks, in the form that indexing filters axis by
//! axis.

use std::ops::Range;

use super::sort::canonical;
use super::{Entries, Format, Lanes, Layout, Pattern, Storage};
use crate::cache::{Scale, Weigh};
use crate::error::Result;
use crate::executor::Context;
use crate::indices::{Bits, Indices, Positions, offsets};
use crate::remap::Remap;

/// The cost of a binary search for one lane of COO, in entries of a linear pass.
const BISECTION: usize = 512;

/// Entries in the order of their slots. The *axes* are the dimensions in the order by which those
/// are sorted: rows first, except that CSC has its columns first.
#[derive(Debug, Clone)]
pub struct Ordered {
    /// The size of each axis. There is at least one.
    pub sizes: Vec<usize>,
    /// The coordinates along each axis, except that the first has offsets if `is_compressed`.
    arrays: Vec<Indices>,
    is_compressed: bool,
    by_column: bool,
}

impl Weigh for Ordered {
    fn weigh(&self, scale: &mut Scale) {
        self.arrays.weigh(scale);
    }
}

impl Pattern {
    /// This pattern's sorted index arrays, or `None` if it has blocks or no dimension.
    pub fn ordered(&self) -> Option<Ordered> {
        let (mut sizes, by_column) = (self.shape().to_vec(), self.layout().is_by_column());
        if by_column {
            sizes.reverse();
        }
        let arrays = self.arrays().into_iter().cloned().collect();
        let is_compressed = matches!(self.0.storage, Storage::Compressed(_));
        (self.format().block_len() == 1 && !sizes.is_empty()).then_some(Ordered {
            sizes,
            arrays,
            is_compressed,
            by_column,
        })
    }
}

impl Ordered {
    /// The number of entries.
    #[inline]
    pub fn len(&self) -> usize {
        if self.is_compressed { offsets::total(&self.arrays[0]) } else { self.arrays[0].len() }
    }

    /// The dimension that `axis` is, and the other way round.
    #[inline]
    pub fn dim(&self, axis: usize) -> usize {
        if self.by_column { 1 - axis } else { axis }
    }

    /// The offsets of the first axis, if it is compressed.
    #[inline]
    pub fn offsets(&self) -> Option<&Indices> {
        self.is_compressed.then(|| &self.arrays[0])
    }

    /// Whether the first axis is compressed, and enough of its lanes hold entries to visit each.
    pub fn has_full_lanes(&self) -> bool {
        self.is_compressed && !offsets::are_hollow(self.sizes[0], self.len())
    }

    /// The coordinates along `axis`, which is not a compressed one.
    #[inline]
    pub fn along(&self, axis: usize) -> &Indices {
        debug_assert!(axis > 0 || !self.is_compressed);
        &self.arrays[axis]
    }

    /// Prepares for looking up `count` lanes of `pattern`. If that is many, COO first computes all
    /// offsets.
    pub fn for_lanes(mut self, ctx: &Context, pattern: &Pattern, count: usize) -> Result<Self> {
        if count.saturating_mul(BISECTION) > self.len()
            && self.sizes.len() > 1
            && let Some(offsets) = pattern.offsets(ctx)?
        {
            (self.arrays[0], self.is_compressed) = (offsets, true);
        }
        Ok(self)
    }

    /// Those of the entries `among`, which agree in the axes before `axis`, that lie `within` it.
    #[inline]
    pub fn narrow(&self, among: Range<usize>, axis: usize, within: Range<usize>) -> Range<usize> {
        if axis == 0 && self.is_compressed {
            return offsets::span(&self.arrays[0], &within);
        }
        let start = self.arrays[axis].lower_bound(among.clone(), within.start);
        // The end is usually near, and so already in the cache.
        let near = among.end.min(start + 64);
        match self.arrays[axis].lower_bound(start..near, within.end) {
            end if end < near => start..end,
            _ => start..self.arrays[axis].lower_bound(near..among.end, within.end),
        }
    }

    /// The entries `run`, which are all in `lanes` of the first axis, as a tensor of those lanes.
    pub fn slice(&self, ctx: &Context, lanes: Range<usize>, run: Range<usize>) -> Result<Self> {
        let first = match self.offsets() {
            Some(offsets) => Indices::tabulate(ctx, lanes.len() + 1, run.len(), |lane| {
                offsets.at(lanes.start + lane).clamp(run.start, run.end) - run.start
            })?,
            None => {
                let part = (&self.arrays[0], run.clone(), lanes.start.wrapping_neg());
                Indices::concat(ctx, &[part], lanes.len())?
            }
        };
        let mut slice = self.taken(ctx, first, &Positions::Range(run))?;
        slice.sizes[0] = lanes.len();
        Ok(slice)
    }

    /// The listed `lanes` of the first axis, which may repeat, and where their entries come from.
    pub fn choose(&self, ctx: &Context, lanes: &Indices) -> Result<(Self, Positions)> {
        let len = self.len();
        let cost = if self.is_compressed { 2 } else { BISECTION / 4 };
        let [starts, ends] = Indices::tabulate_ranges(ctx, [lanes.len(), cost], len, |nth| {
            self.narrow(0..len, 0, lanes.at(nth)..lanes.at(nth) + 1)
        })?;
        let offsets = offsets::of_lengths(lanes.len(), |nth| ends.at(nth) - starts.at(nth))?;
        let runs = Positions::Runs { starts, offsets: offsets.clone() };
        let mut chosen = self.taken(ctx, offsets, &runs)?;
        (chosen.sizes[0], chosen.is_compressed) = (lanes.len(), true);
        Ok((chosen, runs))
    }

    /// The part `part(lane)` of each lane of a compressed first axis, and where it comes from.
    pub fn trim(
        &self,
        ctx: &Context,
        part: impl Fn(usize) -> Range<usize> + Sync,
    ) -> Result<(Self, Positions)> {
        let (count, len) = (self.sizes[0], self.len());
        let ends = Indices::tabulate_ranges(ctx, [count, 8], len, part)?;
        let offsets = offsets::of_lengths(count, |lane| ends[1].at(lane) - ends[0].at(lane))?;
        let runs = Positions::Runs { starts: ends[0].clone(), offsets: offsets.clone() };
        Ok((self.taken(ctx, offsets, &runs)?, runs))
    }

    /// The entries whose flags are set.
    pub fn filter(&self, ctx: &Context, flags: &Bits) -> Result<Self> {
        if flags.is_full() {
            return Ok(self.clone());
        }
        let kept = Positions::Flagged(flags.clone());
        let first = match self.offsets() {
            Some(offsets) => offsets::renumbered(ctx, offsets, flags.count(), flags.rank())?,
            None => kept.take(ctx, &self.arrays[0])?,
        };
        self.taken(ctx, first, &kept)
    }

    /// Repeats each entry. `copies` holds the offsets of each entry's copies.
    pub fn repeat(&self, ctx: &Context, copies: &Indices) -> Result<Self> {
        let repeats = Positions::Repeats(copies.clone());
        let first = match self.offsets() {
            Some(offsets) => {
                offsets::renumbered(ctx, offsets, repeats.len(), |entry| copies.at(entry))?
            }
            None => repeats.take(ctx, &self.arrays[0])?,
        };
        self.taken(ctx, first, &repeats)
    }

    fn taken(&self, ctx: &Context, first: Indices, positions: &Positions) -> Result<Self> {
        let others = self.arrays[1..].iter().map(|array| positions.take(ctx, array));
        let arrays = std::iter::once(Ok(first)).chain(others).collect::<Result<_>>()?;
        Ok(Self { sizes: self.sizes.clone(), arrays, ..*self })
    }

    /// Replaces the coordinates along an axis other than the first, whose size becomes `size`.
    #[must_use]
    pub fn relabel(mut self, axis: usize, size: usize, coords: Indices) -> Self {
        (self.sizes[axis], self.arrays[axis]) = (size, coords);
        self
    }

    /// The coordinates along each dimension.
    pub fn entries(&self, ctx: &Context) -> Result<Entries> {
        let (mut shape, mut coords) = (self.sizes.clone(), self.arrays.clone());
        if let Some(offsets) = self.offsets() {
            coords[0] = offsets::expand(ctx, offsets)?;
        }
        if self.by_column {
            shape.reverse();
            coords.reverse();
        }
        Ok(Entries::new(shape, coords, self.len()))
    }

    /// The pattern in `format`, and the remap onto it. Unless `in_order` promises that the entries
    /// are still sorted, they are checked and sorted where needed.
    pub fn finish(self, ctx: &Context, format: Format, in_order: bool) -> Result<(Pattern, Remap)> {
        let (layout, kept) = (format.layout(), Remap::identity(self.len()));
        let is_own = layout != Layout::Coo && layout.is_by_column() == self.by_column;
        match <[Indices; 2]>::try_from(self.arrays.clone()) {
            Ok(arrays) if self.is_compressed && is_own && format.block_len() == 1 => {
                let (arrays, remap) = match in_order {
                    true => (arrays, kept),
                    false => {
                        canonical(ctx, arrays, None).map(|(arrays, way)| (arrays, way.remap()))?
                    }
                };
                let shape = [0, 1].map(|dim| self.sizes[self.dim(dim)]);
                let lanes = Lanes::new(ctx, arrays, self.sizes[1])?;
                Ok((Pattern::from_lanes(&shape, format, lanes)?, remap))
            }
            _ if layout == Layout::Coo && in_order && !self.by_column => {
                Ok((Pattern::from_sorted(self.entries(ctx)?), kept))
            }
            _ => Pattern::from_entries(ctx, &self.entries(ctx)?, format),
        }
    }
}
