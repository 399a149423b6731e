//! The pattern of a product of two sparse terms that sums nothing: their natural join.

use std::ops::Range;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::{Indices, at_or_identity, group};
use sparsa_base::pattern::{Derived, Entries};
use sparsa_base::remap::Remap;
use sparsa_base::{memory, shape};

use super::arrays::pattern_of;
use super::equation::{Labels, among, places_of, set};
use super::term::Term;
use crate::ops::elementwise::arithmetic::{matches, paired};

/// The pairs of entries that agree in the shared dimensions of each term, and that all `masks` store, with the
/// other dimensions of the right term last. The plans take each term's values there.
pub(super) fn joined(
    ctx: &Context,
    [left, right]: [&Term; 2],
    [own, theirs, rest]: [&[usize]; 3],
    masks: &[&Term],
) -> Result<Derived<[Remap; 2]>> {
    let patterns: Vec<_> =
        [left, right].into_iter().chain(masks.iter().copied()).map(pattern_of).collect();
    let labels = [&left.dims[..], &shape::select(&right.dims, rest)].concat();
    let mut key = [own, theirs].concat();
    for mask in masks {
        key.push(usize::MAX);
        key.extend(places_of(&mask.dims, &labels));
    }
    patterns[0].derive("natural join", &key, &patterns[1..], || {
        let entries = [patterns[0].entries(ctx)?, patterns[1].entries(ctx)?];
        let src = match masks {
            [] => matches(ctx, &entries[0].project(own), &entries[1].project(theirs))?,
            _ => matches_under(ctx, left, &[&[right], masks].concat())?,
        };
        let (first, shape) = (
            left.dims.len(),
            [patterns[0].shape(), &shape::select(patterns[1].shape(), rest)].concat(),
        );
        let joint = Entries::from_fn(ctx, &shape, src[0].len(), |dim, pair| {
            match dim.checked_sub(first) {
                None => entries[0].at(dim, src[0].at(pair)),
                Some(dim) => entries[1].at(rest[dim], src[1].at(pair)),
            }
        })?;
        paired(ctx, [patterns[0], patterns[1]], src, &joint)
    })
}

/// How many positions there are in the dimensions that all `terms` have among `labels`, and the number of each
/// entry's position.
fn numbered(ctx: &Context, terms: &[&Term], labels: Labels) -> Result<(usize, Vec<Indices>)> {
    let shared =
        among(&terms[0].dims, terms.iter().fold(labels, |all, term| all & set(&term.dims)));
    let parts = terms
        .iter()
        .map(|term| Ok(pattern_of(term).entries(ctx)?.project(&places_of(&shared, &term.dims))));
    let (numbering, numbers) = Entries::number_jointly(ctx, &parts.collect::<Result<Vec<_>>>()?)?;
    Ok((numbering.count, numbers))
}

/// Entries in lanes, each of which is sorted by a key.
struct Sorted {
    offsets: Indices,
    keys: Indices,
    entries: Indices,
}

impl Sorted {
    /// From the lane and the key of each entry, with how many there are of either.
    fn new(ctx: &Context, lanes: (usize, &Indices), keys: (usize, &Indices)) -> Result<Self> {
        let (len, by_key) = (keys.1.len(), group(ctx, keys.0, keys.1, Some(lanes.1))?);
        let by_lane = group(ctx, lanes.0, by_key.carried.as_ref().unwrap_or(lanes.1), None)?;
        let entries = Indices::from_fn(len, len, |place| {
            at_or_identity(by_key.order.as_ref(), at_or_identity(by_lane.order.as_ref(), place))
        })?;
        Ok(Self { offsets: by_lane.offsets, keys: keys.1.take(ctx, &entries)?, entries })
    }

    fn lane(&self, lane: usize) -> Range<usize> {
        self.offsets.at(lane)..self.offsets.at(lane + 1)
    }

    /// The places in `range` that have `key`. They and all places before them are removed from
    /// `range`.
    fn take(&self, range: &mut Range<usize>, key: usize) -> Range<usize> {
        let start = self.keys.lower_bound(range.clone(), key);
        range.start = (start..range.end).find(|&at| self.keys.at(at) != key).unwrap_or(range.end);
        start..range.start
    }
}

/// The pairs of entries of `left` and of the first of the `others` that agree, at positions that the rest store.
///
/// A left entry leads to a lane of each of the others. The shortest is looked up in the rest, so a hub is not
/// walked once for each of its neighbours.
fn matches_under(ctx: &Context, left: &Term, others: &[&Term]) -> Result<[Indices; 2]> {
    let (count, keys) = numbered(ctx, others, !set(&left.dims))?;
    let sides = others.iter().zip(&keys).map(|(&other, keys)| {
        let (lanes, mut numbers) = numbered(ctx, &[left, other], !0)?;
        Ok((Sorted::new(ctx, (lanes, &numbers[1]), (count, keys))?, numbers.swap_remove(0)))
    });
    let (sorted, lanes): (Vec<_>, Vec<_>) = sides.collect::<Result<_>>()?;
    let lens = [left, others[0]].map(|term| pattern_of(term).nnz());
    let shares = ctx.map(ctx.split(lens[0], lens[0].saturating_mul(16)), |share| {
        let (mut found, mut rest) = (Vec::new(), Vec::new());
        for entry in share {
            ctx.check_interrupt()?;
            rest.clear();
            rest.extend(
                sorted.iter().zip(&lanes).map(|(own, lanes)| (own, own.lane(lanes.at(entry)))),
            );
            while let Some((shortest, range)) = rest.iter().min_by_key(|side| side.1.len())
                && !range.is_empty()
            {
                let key = shortest.keys.at(range.start);
                let mut taken = rest.iter_mut().map(|(own, range)| own.take(range, key));
                let places = taken.next().unwrap_or_default();
                // Every lane must advance past the key, whether or not the others have it.
                if taken.filter(Range::is_empty).count() == 0 {
                    memory::reserve(&mut found, places.len())?;
                    found.extend(places.map(|place| [entry, sorted[0].entries.at(place)]));
                }
            }
        }
        Ok(found)
    })?;
    let [firsts, seconds] = [0, 1].map(|side| {
        let mut pairs = shares.iter().flatten();
        let len = shares.iter().map(Vec::len).sum();
        Indices::from_fn(len, lens[side], |_| pairs.next().map_or(0, |pair| pair[side]))
    });
    Ok([firsts?, seconds?])
}
