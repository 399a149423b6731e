//! The pattern of a product of two sparse terms that sums nothing: their natural join.

use std::ops::Range;

use super::super::elementwise::{matches, paired};
use super::arrays::pattern_of;
use super::equation::{Labels, among, places_of, set};
use super::term::Term;
use crate::error::Result;
use crate::executor::Context;
use crate::indices::{Indices, at_or_identity, group};
use crate::pattern::{Derived, Entries};
use crate::plan::Remap;
use crate::{memory, shape};

/// The pairs of entries that agree in the shared dimensions of each term, and that a `mask` stores, with the
/// other dimensions of the right term last. The plans take each term's values there.
pub(super) fn joined(
    ctx: &Context,
    [left, right]: [&Term; 2],
    [own, theirs, rest]: [&[usize]; 3],
    mask: Option<&Term>,
) -> Result<Derived<[Remap; 2]>> {
    let patterns: Vec<_> = [left, right].into_iter().chain(mask).map(pattern_of).collect();
    let labels = [&left.dims[..], &shape::select(&right.dims, rest)].concat();
    let key = [
        own,
        theirs,
        &[usize::MAX],
        &mask.map(|mask| places_of(&mask.dims, &labels)).unwrap_or_default(),
    ]
    .concat();
    patterns[0].derive("natural join", &key, &patterns[1..], || {
        let entries = [patterns[0].entries(ctx)?, patterns[1].entries(ctx)?];
        let src = match mask {
            None => matches(ctx, &entries[0].project(own), &entries[1].project(theirs))?,
            Some(mask) => matches_under(ctx, [left, right], mask)?,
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

/// How many positions there are in the dimensions that two terms share within `labels`, and the number of each
/// entry's position.
fn numbered(ctx: &Context, pair: [&Term; 2], labels: Labels) -> Result<(usize, Vec<Indices>)> {
    let shared = among(&pair[0].dims, set(&pair[1].dims) & labels);
    let [first, second] = pair.map(|term| {
        Result::<_>::Ok(pattern_of(term).entries(ctx)?.project(&places_of(&shared, &term.dims)))
    });
    let (numbering, numbers) = Entries::number_jointly(ctx, &[first?, second?])?;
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

    /// The places that have `key`, which then leave `range` with all before them.
    fn take(&self, range: &mut Range<usize>, key: usize) -> Range<usize> {
        let start = self.keys.lower_bound(range.clone(), key);
        range.start = (start..range.end).find(|&at| self.keys.at(at) != key).unwrap_or(range.end);
        start..range.start
    }
}

/// The pairs of entries that agree, at positions that `mask` stores.
///
/// A left entry leads to a lane of the right term and to one of the mask. The shorter is looked up in the
/// longer, so a hub is not walked once for each of its neighbours.
fn matches_under(ctx: &Context, [left, right]: [&Term; 2], mask: &Term) -> Result<[Indices; 2]> {
    let (with_right, with_mask) =
        (numbered(ctx, [left, right], !0)?, numbered(ctx, [left, mask], !0)?);
    let (count, keys) = numbered(ctx, [right, mask], !set(&left.dims))?;
    let partners = Sorted::new(ctx, (with_right.0, &with_right.1[1]), (count, &keys[0]))?;
    let wanted = Sorted::new(ctx, (with_mask.0, &with_mask.1[1]), (count, &keys[1]))?;
    let lens = [left, right].map(|term| pattern_of(term).nnz());
    let shares = ctx.map(ctx.split(lens[0], lens[0].saturating_mul(16)), |share| {
        let mut found = Vec::new();
        for entry in share {
            ctx.check_interrupt()?;
            let mut own = partners.lane(with_right.1[0].at(entry));
            let mut stored = wanted.lane(with_mask.1[0].at(entry));
            while !(own.is_empty() || stored.is_empty()) {
                let key = match own.len() < stored.len() {
                    true => partners.keys.at(own.start),
                    false => wanted.keys.at(stored.start),
                };
                let places = partners.take(&mut own, key);
                if !wanted.take(&mut stored, key).is_empty() {
                    memory::reserve(&mut found, places.len())?;
                    found.extend(places.map(|place| [entry, partners.entries.at(place)]));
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
