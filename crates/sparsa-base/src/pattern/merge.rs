//! The union and the intersection of two patterns of one shape and format, without blocks.

use super::{Entries, Lanes, Pattern};
use crate::error::Result;
use crate::executor::Context;
use crate::indices::{Bits, Indices, intersect, unite};
use crate::shape;

/// How many entries of the longer COO pattern make a lane for merging.
const LANE: usize = 1 << 12;

impl Pattern {
    /// The union, and for each operand the flags of the union's entries that it stores.
    pub fn union(&self, ctx: &Context, other: &Self) -> Result<(Self, [Bits; 2])> {
        let keyed = keyed(ctx, [self, other])?;
        let (offsets, flags) = unite(ctx, keyed.each_ref().map(|[offsets, keys]| (offsets, keys)))?;
        for (own, flags_of_own) in [self, other].into_iter().zip(&flags) {
            if flags_of_own.is_full() {
                return Ok((own.renewed(), flags));
            }
        }
        let united = |[left, right]: [&Indices; 2], size| {
            Indices::united(ctx, [(&flags[0], left), (&flags[1], right)], size)
        };
        let pattern = if let (Some(left), Some(right)) = (self.lanes(), other.lanes()) {
            let indices = united([left.indices(), right.indices()], left.extent())?;
            let lanes = Lanes::new(ctx, [offsets, indices], left.extent())?;
            Self::from_lanes(self.shape(), self.format(), lanes)?
        } else {
            let sides = self.arrays().into_iter().zip(other.arrays()).zip(self.shape());
            let coords = sides.map(|((left, right), &size)| united([left, right], size));
            let coords = coords.collect::<Result<_>>()?;
            Self::from_sorted(Entries::new(self.shape().to_vec(), coords, flags[0].len()))
        };
        Ok((pattern, flags))
    }

    /// For each operand, the flags of its entries that the other stores too.
    pub fn shared_entries(&self, ctx: &Context, other: &Self) -> Result<[Bits; 2]> {
        let keyed = keyed(ctx, [self, other])?;
        intersect(ctx, keyed.each_ref().map(|[offsets, keys]| (offsets, keys)))
    }
}

/// Each pattern as the offsets and the keys of the same lanes. The keys of COO number its positions,
/// and its lanes are ranges of those numbers.
fn keyed(ctx: &Context, patterns: [&Pattern; 2]) -> Result<[[Indices; 2]; 2]> {
    let [left, right] = patterns;
    assert!((left.format(), left.shape()) == (right.format(), right.shape()));
    if let (Some(left), Some(right)) = (left.lanes(), right.lanes()) {
        return Ok([left.arrays(), right.arrays()]);
    }
    let entries = [left.entries(ctx)?, right.entries(ctx)?];
    let keys = match shape::count(left.shape()) {
        Ok(_) => {
            entries.iter().map(|own| own.offsets_in(ctx, left.shape())).collect::<Result<_>>()?
        }
        Err(_) => Entries::number_jointly(ctx, &entries)?.1,
    };
    let longer = &keys[usize::from(keys[0].len() < keys[1].len())];
    let count = longer.len().div_ceil(LANE).max(1);
    let lanes = |keys: &Indices| -> Result<_> {
        let offsets = Indices::from_fn(count + 1, keys.len(), |lane| match lane {
            0 => 0,
            _ if lane == count => keys.len(),
            _ => keys.lower_bound(0..keys.len(), longer.at(lane * LANE)),
        });
        Ok([offsets?, keys.clone()])
    };
    Ok([lanes(&keys[0])?, lanes(&keys[1])?])
}
