//! The stable counting sort that groups entries into lanes, and so transposes a matrix.
#![allow(unsafe_code)]

use std::ops::Range;

use super::{Index, Indices, are_scattered, offsets, sort_lanes};
use crate::error::Result;
use crate::executor::{Context, Disjoint, parts};
use crate::memory::Buffer;
use crate::simd::prefetch::prefetch;
use crate::{memory, with_indices, with_width};

/// How many entries ahead the destination of an entry is prefetched.
const AHEAD: usize = 16;
/// With at most this many lanes, the write positions of all lanes stay in the L1 and L2 caches.
const FEW_LANES: usize = 1 << 12;
/// With at most this many entries, the results stay in the last cache.
const FEW_ENTRIES: usize = 1 << 19;

/// Entries in the order of their lanes.
pub struct Grouped {
    /// Where each lane starts, and where the last one ends.
    pub offsets: Indices,
    /// The original number of each entry, or `None` if no entry has moved.
    pub order: Option<Indices>,
    /// The array that was carried along, in the new order.
    pub carried: Option<Indices>,
}

/// Groups entries into `count` lanes, given the lane of each. Their order within a lane stays.
pub fn group(
    ctx: &Context,
    count: usize,
    lane_of: &Indices,
    carried: Option<&Indices>,
) -> Result<Grouped> {
    if lane_of.is_sorted(ctx) {
        assert!(lane_of.iter().next_back().is_none_or(|last| last < count));
        let offsets = offsets::compress(ctx, count, lane_of)?;
        return Ok(Grouped { offsets, order: None, carried: carried.cloned() });
    }
    if offsets::are_hollow(count, lane_of.len()) {
        // A counter for each lane would cost more than a sort.
        let whole = Indices::from_slice(&[0, lane_of.len()], lane_of.len())?;
        let [sorted, order] = sort_lanes(ctx, &whole, lane_of.clone(), None)?;
        let carried = carried.map(|carried| carried.take(ctx, &order)).transpose()?;
        return Ok(Grouped { order: Some(order), carried, ..group(ctx, count, &sorted, None)? });
    }
    let is_wide = matches!(carried, Some(Indices::Wide(_)));
    with_width!(if is_wide { usize::MAX } else { lane_of.len() }, I => {
        let carried = carried.map(I::view);
        with_indices!(lane_of, lane_of => Counted::new(ctx, count, lane_of)?.distribute(ctx, carried.as_deref()))
    })
}

/// [`group`] by the `indices` of lanes with these offsets, carrying each entry's lane. The transpose
/// of a symmetric pattern shares its arrays.
pub fn transpose(
    ctx: &Context,
    [starts, indices]: [&Indices; 2],
    extent: usize,
) -> Result<Grouped> {
    let (count, len) = (starts.len() - 1, indices.len());
    let needs_no_counts = offsets::are_hollow(extent, len) || indices.is_sorted(ctx);
    let (Indices::Narrow(narrow_starts), Indices::Narrow(narrow), Ok(_), false) =
        (starts, indices, u32::try_from(count), needs_no_counts)
    else {
        return group(ctx, extent, indices, Some(&offsets::expand(ctx, starts)?));
    };
    let mut lanes = Buffer::new(len, size_of::<u32>())?;
    let tasks = offsets::split_by(ctx, starts, |units| units / 4);
    let shares = tasks.iter().map(|lanes| offsets::span(starts, lanes)).collect();
    ctx.map(tasks.into_iter().zip(parts(lanes.as_mut_slice(), shares, 1)), |(task, (_, out))| {
        ctx.isa.run(
            #[inline(always)]
            || offsets::repeat(starts, task, out, u32::new),
        );
        Ok(())
    })?;
    let counted = Counted::<u32, u32>::new(ctx, extent, narrow)?;
    if counted.starts == **narrow_starts
        && let Some(mirrors) = counted.mirrors(ctx, lanes.as_slice())?
    {
        let (offsets, carried) = (starts.clone(), Some(indices.clone()));
        return Ok(Grouped { offsets, order: Some(u32::share(mirrors)), carried });
    }
    counted.distribute(ctx, Some(lanes.as_slice()))
}

/// Entries after the first pass of a counting sort. Each thread has counted its own share of them,
/// and so has its own part of every lane.
///
/// The loops read several entries before they write any. A processor that does not speculate past
/// stores, as in many virtual machines, would otherwise finish one entry before it starts the next.
struct Counted<'a, K, I> {
    lane_of: &'a [K],
    starts: Vec<I>,
    /// Each share, and the place of its first entry in each lane.
    shares: Vec<(Range<usize>, Vec<I>)>,
}

impl<'a, K: Index, I: Index> Counted<'a, K, I> {
    fn new(ctx: &Context, count: usize, lane_of: &'a [K]) -> Result<Self> {
        let len = lane_of.len();
        // The counters of all threads take no more memory than the entries.
        let tasks = ctx.task_count(len / 2).min(ctx.executor.threads()).min((len / count).max(1));
        let mut shares = ctx.map(ctx.split(len, tasks * ctx.grain.max(1)), |share| {
            let (mut sizes, (eights, rest)) =
                (memory::zeroed::<I>(count)?, lane_of[share.clone()].as_chunks::<8>());
            let counters = &mut sizes[..];
            let mut add = |lane: K| counters[lane.get()] = counters[lane.get()] + I::new(1);
            eights.iter().for_each(|&eight| eight.into_iter().for_each(&mut add));
            rest.iter().copied().for_each(add);
            Ok((share, sizes))
        })?;
        // Each share's sizes become the sum of those before it, and then move to the lane's start.
        let mut starts = memory::zeroed::<I>(count + 1)?;
        for (_, sizes) in &mut shares {
            for (total, size) in starts[1..].iter_mut().zip(sizes) {
                *total = *total + std::mem::replace(size, *total);
            }
        }
        starts.iter_mut().fold(I::new(0), |before, start| {
            *start = before + *start;
            *start
        });
        for (_, places) in &mut shares {
            places.iter_mut().zip(&starts).for_each(|(place, &start)| *place = *place + start);
        }
        Ok(Self { lane_of, starts, shares })
    }

    /// The place of each entry, if the entry that is there now has it for its lane and `across` for
    /// its own. Then the pattern is symmetric, and the two entries trade places.
    fn mirrors(&self, ctx: &Context, across: &[K]) -> Result<Option<Vec<I>>> {
        let mut mirrors = memory::cleared::<I>(ctx, self.lane_of.len())?;
        let shares = self.shares.iter().map(|(share, _)| share.clone()).collect();
        let fits = ctx.map(
            parts(&mut mirrors, shares, 1).zip(&self.shares),
            |((share, out), (_, first))| {
                let mut next = memory::collected(first.iter().copied())?;
                let (next, all) = (&mut next[..], self.lane_of);
                let pieces = all[share.clone()].chunks(1024).zip(across[share].chunks(1024));
                Ok(pieces.zip(out.chunks_mut(1024)).all(|((lanes, across), out)| {
                    let ((eights, rest), (out_eights, out_rest)) =
                        (lanes.as_chunks::<8>(), out.as_chunks_mut());
                    for (out, &eight) in out_eights.iter_mut().zip(eights) {
                        *out = take_places(next, eight);
                    }
                    for (out, &lane) in out_rest.iter_mut().zip(rest) {
                        [*out] = take_places(next, [lane]);
                    }
                    out.iter().zip(across).all(|(place, &own)| all[place.get()] == own)
                }))
            },
        )?;
        Ok((!fits.contains(&false)).then_some(mirrors))
    }

    fn distribute(self, ctx: &Context, carried: Option<&[I]>) -> Result<Grouped> {
        let (len, Self { lane_of, starts, shares }) = (self.lane_of.len(), self);
        let is_far = starts.len() > FEW_LANES && len > FEW_ENTRIES && are_scattered(lane_of);
        let mut order = memory::cleared::<I>(ctx, len)?;
        let mut moved = memory::cleared::<I>(ctx, carried.map_or(0, <[I]>::len))?;
        let (to_order, to_moved) = (Disjoint::new(&mut order), Disjoint::new(&mut moved));
        assert!(carried.is_none_or(|carried| carried.len() == len));
        ctx.map(shares, |(share, mut next)| {
            let (to_order, to_moved, next) = (to_order.start(), to_moved.start(), &mut next[..]);
            // Copies stay in registers, where captured references would be read after each store.
            let (carried, is_far) = (carried, is_far);
            macro_rules! place {
                ($first:expr, $lanes:expr, $count:literal) => {{
                    let places: [I; $count] = take_places(next, $lanes);
                    let carried =
                        carried.and_then(|all| all[$first..].first_chunk::<$count>().copied());
                    for (k, place) in places.into_iter().map(I::get).enumerate() {
                        // SAFETY: the counts give each entry a place of its own below `len`.
                        unsafe {
                            to_order.add(place).write(I::new($first + k));
                            if let Some(carried) = carried {
                                to_moved.add(place).write(carried[k]);
                            }
                        }
                    }
                }};
            }
            let (fours, rest) = lane_of[share.clone()].as_chunks::<4>();
            for (nth, &four) in fours.iter().enumerate() {
                if is_far && let Some(later) = fours.get(nth + AHEAD / 4) {
                    for place in later.map(|lane| next[lane.get()].get()) {
                        prefetch(to_order.wrapping_add(place));
                        prefetch(
                            if carried.is_some() { to_moved } else { to_order }.wrapping_add(place),
                        );
                    }
                }
                place!(share.start + 4 * nth, four, 4);
            }
            for (entry, &lane) in (share.end - rest.len()..).zip(rest) {
                place!(entry, [lane], 1);
            }
            Ok(())
        })?;
        let carried = carried.map(|_| I::share(moved));
        Ok(Grouped { offsets: I::share(starts), order: Some(I::share(order)), carried })
    }
}

/// Takes the `next` place of each of `lanes`.
#[inline(always)]
fn take_places<K: Index, I: Index, const N: usize>(next: &mut [I], lanes: [K; N]) -> [I; N] {
    let mut places = [I::new(0); N];
    for (place, lane) in places.iter_mut().zip(lanes) {
        *place = next[lane.get()];
        next[lane.get()] = *place + I::new(1);
    }
    places
}
