//! Indexing a pattern, at a cost in proportion to the indices, the lanes that are chosen and the
//! result.
//!
//! Subscripts that act on each dimension separately filter the pattern axis by axis, and arrays
//! that list whole positions are looked up. Anything else takes the general
//! [search](super::search).

use std::ops::Range;
use std::sync::Arc;

use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::{Bits, Index, Indices, Positions, group, offsets};
use sparsa_base::pattern::{Derived, Entries, Format, Ordered, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::{shape, with_indices};

use super::search::search;
use super::subscript::{Origin, Pick, Selection, step_of};
use crate::ops::regroup::renumbered;

/// The remaps that take the values to a result, one after another.
pub(crate) type Moves = Arc<[Remap]>;

/// A cached selection. Its key holds only a hash of the index arrays, so it keeps the picks for
/// comparison.
#[derive(Clone)]
struct Selected(Moves, Arc<[Pick]>);

impl Weigh for Selected {
    fn weigh(&self, scale: &mut Scale) {
        self.0.weigh(scale);
        self.1.iter().filter_map(Pick::points).for_each(|points| points.weigh(scale));
    }
}

/// The pattern of `pattern[selection]`, where the pattern holds the dimensions `dims`.
pub(crate) fn select(
    ctx: &Context,
    pattern: &Pattern,
    selection: &Selection,
    dims: Range<usize>,
    origins: &[Origin],
) -> Result<Derived<Moves>> {
    let picks = &selection.picks[dims.clone()];
    let local = |origin: &Origin| {
        if let Origin::Range(dim) = origin { Some(dim - dims.start) } else { None }
    };
    let joint = if origins.contains(&Origin::Joint) { &selection.joint[..] } else { &[] };
    let (shape, origins) =
        (selection.sizes(origins), origins.iter().map(local).collect::<Vec<_>>());
    let format = pattern.format().inherited(shape.len());
    let request =
        SparseSubscripts { ctx, pattern, picks, joint, origins: &origins, shape: &shape, format };
    let make = || {
        let (pattern, moves) = request.run()?;
        Ok((pattern, Selected(moves.into(), picks.into())))
    };
    let Derived { pattern, plan } = pattern.derive("index", &request.key(), &[], make)?;
    let (pattern, plan) = if *plan.1 == *picks { (pattern, plan) } else { make()? };
    Ok(Derived { pattern, plan: plan.0 })
}

/// The subscripts that apply to the sparse dimensions of one pattern.
pub(crate) struct SparseSubscripts<'a> {
    pub ctx: &'a Context<'a>,
    pub pattern: &'a Pattern,
    pub picks: &'a [Pick],
    /// The broadcast shape of the index arrays.
    pub joint: &'a [usize],
    /// The source of the result's dimensions: a dimension for each range, and none for the joint ones.
    pub origins: &'a [Option<usize>],
    pub shape: &'a [usize],
    pub format: Format,
}

/// Entries that are being filtered, with the remaps that have been applied so far.
struct Narrowing<'a> {
    ctx: &'a Context<'a>,
    entries: Ordered,
    moves: Vec<Remap>,
    in_order: bool,
}

impl SparseSubscripts<'_> {
    fn key(&self) -> Vec<usize> {
        let mut key = [&[self.shape.len(), self.origins.len()], self.shape].concat();
        key.extend(self.origins.iter().map(|origin| origin.unwrap_or(usize::MAX)));
        for pick in self.picks {
            match pick {
                &Pick::One(at) => key.extend([0, at]),
                &Pick::Range { start, step, len } => key.extend([1, start, step as usize, len]),
                Pick::Points { shape, points } => {
                    key.extend([2, points.digest(), shape.len()].iter().chain(shape));
                }
            }
        }
        key
    }

    fn run(&self) -> Result<(Pattern, Vec<Remap>)> {
        let entries = self.pattern.ordered().filter(|_| !self.shape.contains(&0));
        let found = match entries {
            Some(entries) if self.is_separable() => self.narrowed(entries)?,
            Some(entries) if self.lists_positions() => Some(self.looked_up(entries)?),
            _ => None,
        };
        found.map_or_else(|| search(self).map(|(pattern, remap)| (pattern, vec![remap])), Ok)
    }

    /// Whether the result is that of each pick in turn, in another shape at most: the arrays vary along
    /// joint axes of their own, in order, and the joint dimensions stand where the arrays did.
    fn is_separable(&self) -> bool {
        let place = |dim: usize| {
            let wanted = self.picks[dim].points().is_none().then_some(dim);
            self.origins.iter().position(|&origin| origin == wanted)
        };
        let varying = self.picks.iter().flat_map(|pick| match pick {
            Pick::Points { shape, .. } => {
                (0..shape.len()).filter(|&axis| shape[axis] > 1).collect()
            }
            _ => Vec::new(),
        });
        (0..self.picks.len()).filter_map(place).is_sorted() && varying.is_sorted_by(|a, b| a < b)
    }

    fn lists_positions(&self) -> bool {
        self.picks.iter().all(|pick| match pick {
            Pick::One(_) => true,
            Pick::Range { .. } => false,
            Pick::Points { shape, points } => shape == self.joint || points.len() == 1,
        })
    }

    fn looked_up(&self, entries: Ordered) -> Result<(Pattern, Vec<Remap>)> {
        let count = shape::count(self.joint)?;
        let entries = entries.for_lanes(self.ctx, self.pattern, count)?;
        let listed =
            |axis: usize| self.picks[entries.dim(axis)].listed(self.ctx, entries.sizes[axis]);
        let points = (0..self.picks.len()).map(listed).collect::<Result<Vec<_>>>()?;
        let at = |axis: usize, k: usize| points[axis].at(k.min(points[axis].len() - 1));
        let (found, slots) = entries.find_all(self.ctx, count, at)?;
        let numbers = Positions::Flagged(found).listed(self.ctx, count)?;
        let found = Entries::from_numbers(self.ctx, self.shape, &numbers)?;
        let (pattern, remap) = Pattern::from_entries(self.ctx, &found, self.format)?;
        Ok((pattern, vec![Remap::gather(entries.len(), slots), remap]))
    }

    /// Filters the entries axis by axis. Gives `None` if a dimension is too long for the lookup
    /// tables.
    fn narrowed(&self, entries: Ordered) -> Result<Option<(Pattern, Vec<Remap>)>> {
        let (ctx, len) = (self.ctx, entries.len());
        let picks: Vec<_> =
            (0..self.picks.len()).map(|axis| &self.picks[entries.dim(axis)]).collect();
        let is_feasible = |(axis, pick): (usize, &&Pick)| match pick {
            Pick::Points { points, .. } if axis > 0 => {
                Entries::is_crowded(&[entries.sizes[axis] / 64], len + points.len())
            }
            Pick::Range { step, len: count, .. } if axis == 0 && *step != 1 => {
                entries.offsets().is_some() || Entries::is_crowded(&[*count], len)
            }
            _ => true,
        };
        if !picks.iter().enumerate().all(is_feasible) {
            return Ok(None);
        }
        let mut state = Narrowing { ctx, entries, moves: Vec::new(), in_order: true };
        if picks[0].as_range().is_some() {
            state.slice(&picks)?;
        } else {
            let entries = state.entries.for_lanes(ctx, self.pattern, picks[0].len())?;
            let (entries, runs) = entries.choose(ctx, &picks[0].listed(ctx, entries.sizes[0])?)?;
            (state.entries, state.moves) = (entries, vec![Remap::gather(len, runs)]);
        }
        for (axis, pick) in picks.iter().enumerate().skip(1) {
            match **pick {
                Pick::One(at) => state.keep_range(axis, at..at + 1)?,
                Pick::Range { start, step: 1, len } => {
                    state.keep_range(axis, start..start + len)?
                }
                Pick::Range { start, step, len } => state.keep_steps(axis, start, step, len)?,
                Pick::Points { ref points, .. } => state.keep_points(axis, points)?,
            }
        }
        let Narrowing { entries, mut moves, in_order, .. } = state;
        let (pattern, remap) = if self.picks.iter().map(Pick::len).eq(self.shape.iter().copied()) {
            entries.finish(ctx, self.format, in_order)?
        } else {
            Pattern::from_entries(
                ctx,
                &renumbered(ctx, &entries.entries(ctx)?, self.shape)?,
                self.format,
            )?
        };
        moves.push(remap);
        Ok(Some((pattern, moves)))
    }
}

impl Narrowing<'_> {
    fn step(&mut self, entries: Ordered, from: Positions) {
        self.moves.push(Remap::gather(self.entries.len(), from));
        self.entries = entries;
    }

    /// Takes a range of the first axis. Where that is one lane, it bisects on the next axis too.
    fn slice(&mut self, picks: &[&Pick]) -> Result<()> {
        let (mut run, mut ranges) =
            (0..self.entries.len(), picks.iter().map_while(|pick| pick.as_range()));
        for (axis, range) in ranges.clone().enumerate() {
            run = self.entries.narrow(run, axis, range.clone());
            if range.len() > 1 {
                break;
            }
        }
        let lanes = ranges.next().unwrap_or_default();
        if (lanes.len(), run.len()) != (self.entries.sizes[0], self.entries.len()) {
            self.step(self.entries.slice(self.ctx, lanes, run.clone())?, Positions::Range(run));
        }
        Ok(())
    }

    fn keep(&mut self, flags: Bits) -> Result<()> {
        self.step(self.entries.filter(self.ctx, &flags)?, Positions::Flagged(flags));
        Ok(())
    }

    fn relabel(&mut self, axis: usize, size: usize, coords: Indices) {
        self.entries = self.entries.clone().relabel(axis, size, coords);
    }

    fn keep_range(&mut self, axis: usize, Range { start, end }: Range<usize>) -> Result<()> {
        if end - start == self.entries.sizes[axis] {
            return Ok(());
        }
        let flags = with_indices!(self.entries.along(axis), coords => inside(self.ctx, coords, start..end))?;
        self.keep(flags)?;
        let coords = self.entries.along(axis).map(self.ctx, end - start, |at| at - start)?;
        self.relabel(axis, end - start, coords);
        Ok(())
    }

    fn keep_steps(&mut self, axis: usize, start: usize, step: i64, len: usize) -> Result<()> {
        let (ctx, steps) = (self.ctx, |at| step_of(at, start, step, len));
        let coords = self.entries.along(axis);
        self.keep(with_indices!(coords, coords => Bits::passing(ctx, coords, |at| steps(at.get()).is_some()))?)?;
        let coords = self.entries.along(axis).map(ctx, len, |at| steps(at).unwrap_or(0))?;
        self.relabel(axis, len, coords);
        self.in_order &= step > 0;
        Ok(())
    }

    /// Keeps the entries at `points`, and gives each a copy at every place that lists its point.
    fn keep_points(&mut self, axis: usize, points: &Indices) -> Result<()> {
        let (ctx, size) = (self.ctx, points.len());
        let wanted = Bits::at(self.entries.sizes[axis], points.iter())?;
        let (is_wanted, rank) = (wanted.test(), wanted.rank());
        if !wanted.is_full() {
            let coords = self.entries.along(axis);
            self.keep(with_indices!(coords, coords => Bits::passing(ctx, coords, |at| is_wanted(at.get())))?)?;
        }
        let ranked = |coords: &Indices| match wanted.is_full() {
            true => Ok(coords.clone()),
            false => coords.map(ctx, size, rank),
        };
        let (ranks, places) = (
            ranked(self.entries.along(axis))?,
            group(ctx, wanted.count(), &ranked(points)?, None)?,
        );
        let mut coords = ranks.clone();
        if wanted.count() < size {
            let length = |entry| {
                offsets::span(&places.offsets, &(ranks.at(entry)..ranks.at(entry) + 1)).len()
            };
            let copies = offsets::of_lengths(ranks.len(), length)?;
            let starts = places.offsets.take(ctx, &ranks)?;
            self.step(self.entries.repeat(ctx, &copies)?, Positions::Repeats(copies.clone()));
            coords = Positions::Runs { starts, offsets: copies }.listed(ctx, size)?;
            // The copies of an entry come before the next entry, which breaks the order unless this
            // is the last axis.
            self.in_order &= axis + 1 == self.entries.sizes.len();
        }
        if let Some(order) = places.order {
            (coords, self.in_order) = (order.take(ctx, &coords)?, false);
        }
        self.relabel(axis, size, coords);
        Ok(())
    }
}

fn inside<I: Index>(ctx: &Context, coords: &[I], range: Range<usize>) -> Result<Bits> {
    let (first, last) = (I::new(range.start), I::new(range.end - 1));
    Bits::passing(ctx, coords, |at| (first <= at) & (at <= last))
}
