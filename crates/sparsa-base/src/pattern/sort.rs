//! Sorting entries into row-major order and merging duplicates.
//!
//! Entries are grouped into lanes, and each lane is sorted on its own, unless it is in order already.
//! A matrix has its rows for lanes. Other coordinates are packed into the bits of one integer, whose
//! leading bits choose a lane. Shapes too large for that are sorted by comparison.

use super::Entries;
use crate::error::Result;
use crate::executor::Context;
use crate::indices::{Bits, Grouped, Index, Indices, Positions, group, offsets, sort_lanes};
use crate::remap::Remap;
use crate::{memory, with_indices, with_width};

/// Lanes of packed positions aim at `2^LANE_BITS` entries.
const LANE_BITS: u32 = 4;

/// The map from a list of entries to its sorted, distinct positions.
pub struct Arrangement {
    len: usize,
    /// The entries in sorted order, unless none moves.
    order: Option<Indices>,
    /// The offsets of each position's duplicates in that order, or `None` without duplicates.
    copies: Option<Indices>,
}

impl Arrangement {
    /// The arrangement of `len` entries that are sorted and distinct already.
    pub fn identity(len: usize) -> Self {
        Self { len, order: None, copies: None }
    }

    fn count(&self) -> usize {
        self.copies.as_ref().map_or(self.len, |copies| copies.len() - 1)
    }

    /// The remap that sums a value for each entry into its position.
    pub fn remap(&self) -> Remap {
        let src = Positions::listed_or_all(self.order.clone(), self.len);
        let dst = self.copies.clone().map_or(Positions::Range(0..self.len), Positions::Repeats);
        Remap::between(self.len, src, self.count(), dst)
    }

    /// The number of each entry's position, unless that is the entry's own number.
    pub fn ranks(&self, ctx: &Context) -> Result<Option<Indices>> {
        let remap = self.remap();
        (!remap.is_identity()).then(|| remap.target_of_each(ctx)).transpose()
    }

    /// One entry for each position, unless those are all the entries in their order.
    fn representatives(&self, ctx: &Context) -> Result<Option<Indices>> {
        let (Some(order), Some(copies)) = (&self.order, &self.copies) else {
            return Ok(self.order.clone());
        };
        Indices::tabulate(ctx, self.count(), self.len, |k| order.at(copies.at(k))).map(Some)
    }
}

/// The offsets and indices of `count` canonical lanes, given the lane and the index of each entry.
pub(super) fn into_lanes(
    ctx: &Context,
    count: usize,
    [lane_of, indices]: [&Indices; 2],
) -> Result<([Indices; 2], Arrangement)> {
    let Grouped { offsets, order, carried } = group(ctx, count, lane_of, Some(indices))?;
    canonical(ctx, [offsets, carried.unwrap_or_else(|| indices.clone())], order)
}

/// Sorts each lane and merges its duplicates. `order` is the permutation that was applied to the
/// entries so far.
pub(super) fn canonical(
    ctx: &Context,
    [offsets, indices]: [Indices; 2],
    order: Option<Indices>,
) -> Result<([Indices; 2], Arrangement)> {
    let len = indices.len();
    if offsets::are_increasing(ctx, &offsets, &indices) {
        return Ok(([offsets, indices], Arrangement { len, order, copies: None }));
    }
    let [indices, order] = sort_lanes(ctx, &offsets, indices, order)?;
    if offsets::are_increasing(ctx, &offsets, &indices) {
        return Ok(([offsets, indices], Arrangement { len, order: Some(order), copies: None }));
    }
    // The end is flagged too, since a lane starts or ends there.
    let firsts = Bits::from_fn(ctx, len + 1, 4, &|range, flags| {
        let start = range.start.max(1);
        with_indices!(&indices, indices => {
            let pairs = indices[start - 1..].iter().zip(&indices[start..]);
            flags[start - range.start..].iter_mut().zip(pairs).for_each(|(flag, (a, b))| *flag = (a != b).into());
        });
        let lanes = offsets.lower_bound(0..offsets.len(), range.start)..offsets.len();
        let starts = lanes.map(|lane| offsets.at(lane)).take_while(|&start| start < range.end);
        starts.for_each(|start| flags[start - range.start] = 1);
    })?;
    let (count, offsets) =
        (firsts.count() - 1, offsets::renumbered(ctx, &offsets, len, firsts.rank())?);
    let copies = Positions::Flagged(firsts).listed(ctx, len)?;
    let indices = indices.take(ctx, &Positions::Range(0..count).take(ctx, &copies)?)?;
    Ok(([offsets, indices], Arrangement { len, order: Some(order), copies: Some(copies) }))
}

fn bits_below(size: usize) -> u32 {
    usize::BITS - size.saturating_sub(1).leading_zeros()
}

impl Entries {
    /// Sorts the entries and merges duplicates. Gives the distinct positions in row-major order,
    /// and the map to them.
    pub fn distinct(&self, ctx: &Context) -> Result<(Self, Arrangement)> {
        let (shape, len) = (self.shape(), self.len());
        if self.is_increasing(ctx) {
            return Ok((self.clone(), Arrangement::identity(len)));
        }
        if let [rows, cols] = self.coords()
            && Self::is_crowded(&shape[..1], len)
        {
            let ([offsets, cols], arrangement) = into_lanes(ctx, shape[0], [rows, cols])?;
            let coords = vec![offsets::expand(ctx, &offsets)?, cols];
            return Ok((Self::new(shape.to_vec(), coords, arrangement.count()), arrangement));
        }
        let bits: Vec<_> = shape.iter().map(|&size| bits_below(size)).collect();
        let arrangement = match bits.iter().sum() {
            all @ ..usize::BITS => self.by_packed_positions(ctx, &bits, all)?,
            _ => self.by_comparison()?,
        };
        let chosen = arrangement.representatives(ctx)?;
        Ok((chosen.map_or_else(|| Ok(self.clone()), |at| self.take(ctx, &at.into()))?, arrangement))
    }

    /// Sorts by packing each position into one integer. The dimensions take `bits` each, and `all`
    /// bits together.
    fn by_packed_positions(&self, ctx: &Context, bits: &[u32], all: u32) -> Result<Arrangement> {
        let strides: Vec<_> =
            (1..=bits.len()).map(|dim| 1 << bits[dim..].iter().sum::<u32>()).collect();
        let positions = self.dot(ctx, &strides, (1 << all) - 1)?;
        let low = all.saturating_sub(bits_below(self.len()).saturating_sub(LANE_BITS));
        let (count, mask) = (1 << (all - low), (1 << low) - 1);
        let lane_of = positions.map(ctx, count, |position| position >> low)?;
        let indices = positions.map(ctx, mask + 1, |position| position & mask)?;
        drop(positions);
        Ok(into_lanes(ctx, count, [&lane_of, &indices])?.1)
    }

    fn by_comparison(&self) -> Result<Arrangement> {
        let len = self.len();
        let order = with_width!(len, I => {
            let mut order = memory::collected((0..len).map(I::new))?;
            order.sort_unstable_by(|a, b| self.compare(a.get(), b.get()).then(a.cmp(b)));
            I::share(order)
        });
        let is_first =
            |&k: &usize| k % len == 0 || self.compare(order.at(k - 1), order.at(k)).is_ne();
        let (count, mut firsts) = ((0..=len).filter(is_first).count(), (0..=len).filter(is_first));
        let copies =
            (count <= len).then(|| Indices::from_fn(count, len, |_| firsts.next().unwrap_or(len)));
        Ok(Arrangement { len, copies: copies.transpose()?, order: Some(order) })
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use crate::executor::{Context, Pool};
    use crate::pattern::{Entries, IndexSlice, Layout, Pattern};

    #[test]
    fn sorting_by_rows_by_packed_positions_and_by_comparison() {
        let mut rng = StdRng::seed_from_u64(4);
        for (len, size) in
            [(3000, 40), (3000, 5000), (140_000, 300), (140_000, 1 << 23), (500, 1 << 40)]
        {
            let coords = [(); 2]
                .map(|()| (0..len).map(|_| rng.random_range(0..size)).collect::<Vec<usize>>());
            let entries = Entries::validate(
                &Context::alone(),
                &[size; 2],
                &coords.each_ref().map(|at| IndexSlice::Usize(at)),
                len,
            )
            .unwrap();
            let threads = Pool::new(3);
            let (pattern, remap) =
                Pattern::from_entries(&Context::new(&threads), &entries, Layout::Coo.into())
                    .unwrap();
            let (sorted, position) =
                (pattern.entries(&Context::alone()).unwrap(), |of: &Entries, k| {
                    [of.at(0, k), of.at(1, k)]
                });
            assert!((1..sorted.len()).all(|k| position(&sorted, k - 1) < position(&sorted, k)));
            assert!(remap.pairs(&Context::alone()).unwrap().all(|(src, dst)| position(
                &entries, src
            ) == position(
                &sorted, dst
            )));
        }
    }
}
