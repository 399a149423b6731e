//! Concatenating patterns.

use super::{Entries, Format, Lanes, Layout, Pattern};
use crate::error::Result;
use crate::executor::Context;
use crate::indices::{Indices, Positions, offsets};
use crate::remap::Remap;
use crate::shape;

impl Pattern {
    /// The pattern of `shape` in which each of the `parts` follows the last in all of `dims`, and the
    /// remap onto it of their values end to end. Parts in `format` are joined without sorting.
    pub fn join(
        ctx: &Context,
        parts: &[&Self],
        dims: &[usize],
        (shape, format): (&[usize], Format),
    ) -> Result<(Self, Remap)> {
        let ndim = shape.len();
        let mut corners = vec![0; ndim * (parts.len() + 1)];
        for (nth, part) in parts.iter().enumerate() {
            for &dim in dims {
                corners[(nth + 1) * ndim + dim] = corners[nth * ndim + dim] + part.shape()[dim];
            }
        }
        let joint = Joint { parts, shape, format, corner: &|nth, dim| corners[nth * ndim + dim] };
        if parts.iter().all(|part| part.format() == format) {
            let (major, len) = (format.layout().major(), parts.iter().map(|part| part.nnz()).sum());
            let lanes = if dims.contains(&major) {
                return joint.appended(ctx);
            } else if ndim == 2
                && !offsets::are_hollow(shape[major].saturating_mul(parts.len()), len)
            {
                parts.iter().map(|part| part.offsets(ctx)).collect::<Result<Option<Vec<_>>>>()?
            } else {
                None
            };
            if let Some(offsets) = lanes {
                return joint.interleaved(ctx, &offsets);
            }
        }
        Self::from_entries(ctx, &joint.entries(ctx)?, format)
    }
}

struct Joint<'a> {
    parts: &'a [&'a Pattern],
    shape: &'a [usize],
    format: Format,
    /// Where a part starts along a dimension.
    corner: &'a dyn Fn(usize, usize) -> usize,
}

impl Joint<'_> {
    fn entries(&self, ctx: &Context) -> Result<Entries> {
        let entries =
            self.parts.iter().map(|part| part.entries(ctx)).collect::<Result<Vec<_>>>()?;
        Entries::concat(ctx, self.shape, &entries, self.corner)
    }

    /// The indices of all the parts, which are matrices, along their lanes.
    fn indices(&self, ctx: &Context) -> Result<Indices> {
        let minor = 1 - self.format.layout().major();
        let pieces = self.parts.iter().enumerate();
        let pieces =
            pieces.map(|(nth, part)| (part.arrays()[1], 0..part.nnz(), (self.corner)(nth, minor)));
        Indices::concat(ctx, &pieces.collect::<Vec<_>>(), self.shape[minor])
    }

    /// Where the entries of each part start, and where the last end.
    fn firsts(&self) -> Result<Indices> {
        offsets::of_lengths(self.parts.len(), |nth| self.parts[nth].nnz())
    }

    fn matrix(&self, ctx: &Context, [offsets, indices]: [Indices; 2]) -> Result<Pattern> {
        if self.format.layout() == Layout::Coo {
            let (len, coords) = (indices.len(), vec![offsets::expand(ctx, &offsets)?, indices]);
            return Ok(Pattern::from_sorted(Entries::new(self.shape.to_vec(), coords, len)));
        }
        let lanes = Lanes::new(ctx, [offsets, indices], self.format.grid(self.shape)?[1])?;
        Pattern::from_lanes(self.shape, self.format, lanes)
    }

    /// Concatenates parts that each have their own lanes, so the values stay in their order.
    fn appended(&self, ctx: &Context) -> Result<(Pattern, Remap)> {
        let pattern = if self.format.layout() == Layout::Coo {
            Pattern::from_sorted(self.entries(ctx)?)
        } else {
            let firsts = self.firsts()?;
            let pieces = self.parts.iter().enumerate().map(|(nth, part)| {
                let offsets = part.arrays()[0];
                (offsets, usize::from(nth > 0)..offsets.len(), firsts.at(nth))
            });
            let offsets =
                Indices::concat(ctx, &pieces.collect::<Vec<_>>(), offsets::total(&firsts))?;
            self.matrix(ctx, [offsets, self.indices(ctx)?])?
        };
        let remap = Remap::identity(pattern.nnz());
        Ok((pattern, remap))
    }

    /// Concatenates parts that share their lanes. Each part, with its `offsets`, adds one run to
    /// every lane.
    fn interleaved(&self, ctx: &Context, offsets: &[Indices]) -> Result<(Pattern, Remap)> {
        let (firsts, each, count) = (self.firsts()?, offsets.len(), offsets[0].len() - 1);
        let (len, runs) = (offsets::total(&firsts), shape::count(&[count, each])?);
        let [starts, ends] = Indices::tabulate_ranges(ctx, [runs, 4], len, |run| {
            let (lane, first) = (run / each, firsts.at(run % each));
            let own = offsets::span(&offsets[run % each], &(lane..lane + 1));
            first + own.start..first + own.end
        })?;
        let offsets = offsets::of_lengths(runs, |run| ends.at(run) - starts.at(run))?;
        let lanes = Indices::tabulate(ctx, count + 1, len, |lane| offsets.at(lane * each))?;
        let runs = Positions::Runs { starts, offsets };
        let indices = runs.take(ctx, &self.indices(ctx)?)?;
        Ok((self.matrix(ctx, [lanes, indices])?, Remap::gather(len, runs)))
    }
}
