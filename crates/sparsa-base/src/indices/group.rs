//! The stable counting sort that groups entries into lanes, and so transposes a matrix.
#![allow(unsafe_code)]

use super::{Index, Indices, are_scattered, offsets};
use crate::error::Result;
use crate::executor::{Context, Disjoint};
use crate::{memory, with_indices, with_width};

/// How many entries ahead the destination of an entry is prefetched.
const AHEAD: usize = 16;
/// With at most this many lanes, the write positions of all lanes stay in the L1 and L2 caches.
const FEW_LANES: usize = 1 << 12;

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
    let is_wide = matches!(carried, Some(Indices::Wide(_)));
    with_width!(if is_wide { usize::MAX } else { lane_of.len() }, I => {
        let carried = carried.map(I::view);
        with_indices!(lane_of, lane_of => distribute(ctx, count, lane_of, carried.as_deref()))
    })
}

/// Each thread counts its own share of the entries, and so gets its own part of every lane.
fn distribute<K: Index, I: Index>(
    ctx: &Context,
    count: usize,
    lane_of: &[K],
    carried: Option<&[I]>,
) -> Result<Grouped> {
    let len = lane_of.len();
    // The counters of all threads take no more memory than the entries.
    let tasks = ctx.task_count(2 * len).min(ctx.executor.threads()).min((len / count).max(1));
    let shares = ctx.split(len, tasks * ctx.grain.max(1));
    let mut places = ctx.map(shares.clone(), |share| {
        let mut sizes = memory::zeroed::<I>(count)?;
        for lane in &lane_of[share] {
            sizes[lane.get()] = sizes[lane.get()] + I::new(1);
        }
        Ok(sizes)
    })?;
    let (mut starts, mut total) = (memory::reserved(count + 1)?, I::new(0));
    starts.extend((0..count).map(|lane| {
        let start = total;
        for places in &mut places {
            total = total + std::mem::replace(&mut places[lane], total);
        }
        start
    }));
    starts.push(total);

    let is_far = count > FEW_LANES && are_scattered(lane_of);
    let mut order = memory::cleared::<I>(ctx, len)?;
    let mut moved = memory::cleared::<I>(ctx, carried.map_or(0, <[I]>::len))?;
    let (to_order, to_moved) = (Disjoint::new(&mut order), Disjoint::new(&mut moved));
    assert!(carried.is_none_or(|carried| carried.len() == len));
    ctx.map(shares.into_iter().zip(places), |(share, mut next)| {
        let (to_order, to_moved) = (to_order.start(), to_moved.start());
        let (next, own) = (&mut next[..], &lane_of[share.clone()]);
        for (nth, (entry, lane)) in share.zip(own).enumerate() {
            if let Some(later) = own.get(nth + AHEAD).filter(|_| is_far) {
                crate::simd::prefetch::prefetch(to_order.wrapping_add(next[later.get()].get()));
                if carried.is_some() {
                    crate::simd::prefetch::prefetch(to_moved.wrapping_add(next[later.get()].get()));
                }
            }
            let place = next[lane.get()];
            next[lane.get()] = place + I::new(1);
            // SAFETY: the counts give each entry a place of its own below `len`.
            unsafe {
                to_order.wrapping_add(place.get()).write(I::new(entry));
                if let Some(carried) = carried {
                    to_moved.wrapping_add(place.get()).write(carried[entry]);
                }
            }
        }
        Ok(())
    })?;
    let carried = carried.map(|_| I::share(moved));
    Ok(Grouped { offsets: I::share(starts), order: Some(I::share(order)), carried })
}
