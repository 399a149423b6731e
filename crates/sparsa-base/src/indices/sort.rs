//! Stable sorting within lanes: a vectorised rank sort for short lanes, and a radix sort for long
//! ones.

use std::sync::Arc;

use pulp::Simd;

use super::window::Window;
use super::{Index, Indices, offsets};
use crate::error::Result;
use crate::executor::{Context, parts};
use crate::memory;
use crate::simd::with_simd;

/// The widest digit of a radix pass: its counters and write positions stay in the nearest cache.
const DIGIT: u32 = 11;

/// Sorts the `keys` of each lane in increasing order, and permutes `order` (by default
/// `0, 1, 2, …`) with them.
pub fn sort_lanes(
    ctx: &Context,
    offsets: &Indices,
    keys: Indices,
    order: Option<Indices>,
) -> Result<[Indices; 2]> {
    let len = keys.len();
    let order = order.map_or_else(|| Indices::tabulate(ctx, len, len, |k| k), Ok)?;
    match (keys, order) {
        (Indices::Narrow(keys), Indices::Narrow(order)) => {
            sorted(ctx, offsets, owned(keys)?, owned(order)?)
        }
        (keys, order) => {
            let wide = |array: &Indices| memory::collected(array.iter().map(u64::new));
            let [sorted_keys, order] = sorted(ctx, offsets, wide(&keys)?, wide(&order)?)?;
            let most = if matches!(keys, Indices::Wide(_)) { usize::MAX } else { 0 };
            Ok([sorted_keys.map(ctx, most, |key| key)?, order.map(ctx, len, |entry| entry)?])
        }
    }
}

fn owned<I: Index>(shared: Arc<Vec<I>>) -> Result<Vec<I>> {
    Arc::try_unwrap(shared).or_else(|shared| memory::collected(shared.iter().copied()))
}

fn sorted<I: Index>(
    ctx: &Context,
    offsets: &Indices,
    mut keys: Vec<I>,
    mut order: Vec<I>,
) -> Result<[Indices; 2]> {
    let tasks = offsets::split(ctx, offsets, 4);
    let shares: Vec<_> = tasks.iter().map(|lanes| offsets::span(offsets, lanes)).collect();
    let arrays = parts(&mut keys, shares.clone(), 1).zip(parts(&mut order, shares, 1));
    ctx.map(tasks.into_iter().zip(arrays), |(mut lanes, ((share, keys), (_, order)))| {
        let mut radix = Radix { spare: [Vec::new(), Vec::new()], counts: Vec::new() };
        let mut occupied = offsets::are_hollow(lanes.len(), share.len())
            .then(|| offsets::occupied(offsets, lanes.clone()).map(|(lane, _)| lane));
        with_simd!(ctx.isa, simd => {
            while let Some(lane) = occupied.as_mut().map_or_else(|| lanes.next(), Iterator::next) {
                let entries = offsets::span(offsets, &(lane..lane + 1));
                let (start, len) = (entries.start - share.start, entries.len());
                let (keys, order) = (&mut keys[start..], &mut order[start..]);
                match len {
                    0..=16 => by_counting::<_, I, 16>(simd, keys, order, len),
                    17..=32 => by_counting::<_, I, 32>(simd, keys, order, len),
                    33..=64 => by_counting::<_, I, 64>(simd, keys, order, len),
                    _ => radix.sort(&mut keys[..len], &mut order[..len])?,
                }
            }
            Ok(())
        })
    })?;
    Ok([I::share(keys), I::share(order)])
}

/// Sorts the first `len` items, at most `N`, by counting for each how many precede it.
#[inline(always)]
fn by_counting<S: Simd, I: Index, const N: usize>(
    simd: S,
    keys: &mut [I],
    order: &mut [I],
    len: usize,
) {
    let (old_keys, old_order) = (Window::<I, N>::new(keys, len), Window::<I, N>::new(order, len));
    for nth in 0..len {
        let [below, equal] = old_keys.compare(simd, old_keys.key(nth));
        let rank = (below | equal & ((1 << nth) - 1)).count_ones() as usize;
        (keys[rank], order[rank]) = (old_keys.key(nth), old_order.key(nth));
    }
}

/// The scratch space of a radix sort, which takes the least significant digit first.
struct Radix<I> {
    spare: [Vec<I>; 2],
    counts: Vec<usize>,
}

impl<I: Index> Radix<I> {
    #[inline(never)]
    fn sort(&mut self, keys: &mut [I], order: &mut [I]) -> Result<()> {
        if keys.is_sorted() {
            return Ok(());
        }
        let len = keys.len();
        for spare in self.spare.iter_mut().filter(|spare| spare.len() < len) {
            *spare = memory::zeroed(len)?;
        }
        let differing = keys.iter().fold(0, |bits, key| bits | (key.get() ^ keys[0].get()));
        let bits = usize::BITS - differing.leading_zeros();
        let passes = bits.div_ceil(DIGIT.min(len.ilog2() + 2));
        let width = bits.div_ceil(passes);
        let [spare_keys, spare_order] = self.spare.each_mut().map(|spare| &mut spare[..len]);
        let (mut from, mut to) = ((keys, order), (spare_keys, spare_order));
        for pass in 0..passes {
            let digit = |key: I| key.get() >> (pass * width) & ((1 << width) - 1);
            self.counts.clear();
            self.counts.resize(1 << width, 0);
            let next = &mut self.counts[..];
            from.0.iter().for_each(|&key| next[digit(key)] += 1);
            next.iter_mut().fold(0, |total, place| total + std::mem::replace(place, total));
            for (&key, &entry) in from.0.iter().zip(&*from.1) {
                let place = &mut next[digit(key)];
                (to.0[*place], to.1[*place]) = (key, entry);
                *place += 1;
            }
            std::mem::swap(&mut from, &mut to);
        }
        if passes % 2 == 1 {
            to.0.copy_from_slice(from.0);
            to.1.copy_from_slice(from.1);
        }
        Ok(())
    }
}
