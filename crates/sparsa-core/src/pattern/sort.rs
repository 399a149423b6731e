//! Sorting coordinates into row-major order and merging duplicates.
//!
//! An entry's coordinates are packed into the bits of one integer, its *position*. The leading bits
//! choose a bucket; the others, followed by the entry's number, make a 64-bit *key*, and each
//! bucket is radix sorted by one task. Shapes too large for that are sorted by comparison. The
//! *rank* of an entry is the number of its position among the distinct ones.

use std::ops::Range;

use super::Entries;
use crate::error::Result;
use crate::executor::{Context, parts};
use crate::indices::{Index, Indices};
use crate::memory::{self, Buffer};
use crate::{with_indices, with_width};

/// The widest digit of a radix pass: its counters and write positions stay in the nearest cache.
const DIGIT: u32 = 12;
/// Buckets aim at `2^BUCKET_BITS` keys, so that each is sorted in the cache.
const BUCKET_BITS: u32 = 13;
/// How many positions are packed at a time, so that they stay in the L1 cache meanwhile.
const PIECE: usize = 2048;

/// The distinct positions in row-major order, and which of them each entry is.
pub(super) fn distinct(ctx: &Context, entries: &Entries) -> Result<(Entries, Indices)> {
    let bits: Vec<u32> = entries.shape().iter().map(|&size| bits_below(size)).collect();
    let (position_bits, entry_bits) = (bits.iter().sum::<u32>(), bits_below(entries.len()));
    // A bucket's keys leave out the leading bits that they share.
    let shared = entry_bits.saturating_sub(BUCKET_BITS).min(position_bits).min(DIGIT - 1);
    if position_bits < u64::BITS && position_bits - shared + entry_bits < u64::BITS {
        with_width!(entries.len(), I => by_keys::<I>(ctx, entries, &bits, position_bits - shared))
    } else {
        with_width!(entries.len(), I => by_comparison::<I>(entries))
    }
}

fn bits_below(size: usize) -> u32 {
    usize::BITS - size.saturating_sub(1).leading_zeros()
}

fn low(word: u64, bits: u32) -> u64 {
    word & ((1 << bits) - 1)
}

/// Packs the last `key_bits` of each position and its entry's number into a word, and sorts those.
fn by_keys<I: Index>(
    ctx: &Context,
    entries: &Entries,
    bits: &[u32],
    key_bits: u32,
) -> Result<(Entries, Indices)> {
    let (len, entry_bits) = (entries.len(), bits_below(entries.len()));
    let mut memory = [Buffer::new(len, 8)?, Buffer::new(len, 8)?];
    let [positions, keys] = memory.each_mut().map(Buffer::as_mut_slice::<u64>);
    let sorters = if ctx.task_count(len) > 1 { *ctx } else { ctx.serial() };
    let buckets = deal(&sorters, entries, bits, [key_bits, entry_bits], positions, keys)?;
    let tasks = parts(keys, buckets.clone(), 1).zip(parts(positions, buckets.clone(), 1));
    sorters.map(tasks, |((_, keys), (_, spare))| {
        radix_sort(keys, spare, entry_bits, key_bits);
        Ok(())
    })?;

    let sorted = Sorted { keys, buckets: &buckets, key_bits, entry_bits };
    // The coordinates and the ranks do not need each other, so each is a task.
    let mut found = sorters.map([Some(positions), None], |spare| match spare {
        Some(spare) => sorted.coordinates(entries.shape(), bits, spare),
        None => sorted.ranks::<I>().map(|ranks| vec![ranks]),
    })?;
    let (ranks, coords) = (found.remove(1).remove(0), found.remove(0));
    let count = coords.first().map_or(len.min(1), Indices::len);
    Ok((Entries::new(entries.shape().to_vec(), coords, count), ranks))
}

/// Partitions the keys into buckets, stably and in parallel, and returns the range of each bucket.
/// `positions` is scratch space.
fn deal(
    ctx: &Context,
    entries: &Entries,
    bits: &[u32],
    [key_bits, entry_bits]: [u32; 2],
    positions: &mut [u64],
    mut keys: &mut [u64],
) -> Result<Vec<Range<usize>>> {
    let count = 1 << (bits.iter().sum::<u32>() - key_bits);
    let shares = ctx.split(entries.len(), ctx.executor.threads() * ctx.grain);
    let sizes = ctx.map(parts(positions, shares.clone(), 1), |(share, positions)| {
        let mut sizes = vec![0; count];
        for (start, positions) in share.step_by(PIECE).zip(positions.chunks_mut(PIECE)) {
            positions.fill(0);
            for (coords, &bits) in entries.coords().iter().zip(bits) {
                with_indices!(coords, coords => for (position, at) in positions.iter_mut().zip(&coords[start..]) {
                    *position = *position << bits | at.get() as u64;
                });
            }
            positions.iter().for_each(|position| sizes[(position >> key_bits) as usize] += 1);
        }
        Ok(sizes)
    })?;
    // Each share of the entries gets its own part of every bucket.
    let mut places: Vec<_> = shares.iter().map(|_| Vec::with_capacity(count)).collect();
    let mut buckets = Vec::with_capacity(count);
    for bucket in 0..count {
        let start = entries.len() - keys.len();
        for (places, sizes) in places.iter_mut().zip(&sizes) {
            places.push(keys.split_off_mut(..sizes[bucket]).unwrap_or_default().iter_mut());
        }
        buckets.push(start..entries.len() - keys.len());
    }
    ctx.map(shares.into_iter().zip(places), |(share, mut places)| {
        for (entry, &position) in share.clone().zip(&positions[share]) {
            let place = places[(position >> key_bits) as usize].next();
            *place.expect("it was counted") = low(position, key_bits) << entry_bits | entry as u64;
        }
        Ok(())
    })?;
    Ok(buckets)
}

/// Keys in order, bucket by bucket.
struct Sorted<'a> {
    keys: &'a [u64],
    buckets: &'a [Range<usize>],
    key_bits: u32,
    entry_bits: u32,
}

impl Sorted<'_> {
    /// Visits each entry with its position and that position's rank, and counts the positions.
    #[inline(always)]
    fn visit(&self, mut visit: impl FnMut(usize, u64, usize)) -> usize {
        let (mut count, mut previous) = (0, u64::MAX);
        for (bucket, range) in self.buckets.iter().enumerate() {
            for &key in &self.keys[range.clone()] {
                let position = (bucket as u64) << self.key_bits | key >> self.entry_bits;
                count += usize::from(std::mem::replace(&mut previous, position) != position);
                visit(low(key, self.entry_bits) as usize, position, count - 1);
            }
        }
        count
    }

    fn ranks<I: Index>(&self) -> Result<Indices> {
        let mut ranks = memory::zeroed::<I>(self.keys.len())?;
        self.visit(|entry, _, rank| ranks[entry] = I::new(rank));
        Ok(I::share(ranks))
    }

    /// The coordinates of the distinct positions, in which dimension `dim` takes `bits[dim]` bits.
    fn coordinates(
        &self,
        shape: &[usize],
        bits: &[u32],
        spare: &mut [u64],
    ) -> Result<Vec<Indices>> {
        let count = self.visit(|_, position, rank| spare[rank] = position);
        let along = |(dim, &size): (usize, &usize)| {
            let (shift, bits) = (bits[dim + 1..].iter().sum::<u32>(), bits[dim]);
            with_width!(size, I => {
                let mut coords = memory::reserved(count)?;
                coords.extend(spare[..count].iter().map(|at| I::new(low(at >> shift, bits) as usize)));
                Ok(I::share(coords))
            })
        };
        shape.iter().enumerate().map(along).collect()
    }
}

/// Sorts by `bits` bits from the bit `first` on, least significant digit first.
fn radix_sort<'a>(mut keys: &'a mut [u64], mut spare: &'a mut [u64], first: u32, bits: u32) {
    if keys.len() < 1 << 8 || keys.len() > u32::MAX as usize || bits == 0 || keys.is_sorted() {
        return keys.sort_unstable();
    }
    let passes = bits.div_ceil(DIGIT.min(keys.len().ilog2() + 1));
    let width = bits.div_ceil(passes);
    let digit = |key: u64, pass: u32| {
        low(key.unbounded_shr(first + pass * width), width) as usize % (1 << DIGIT)
    };
    let mut counters = [[0u32; 1 << DIGIT]; 2];
    let [mut next, mut counts] = counters.each_mut();
    keys.iter().for_each(|&key| next[digit(key, 0)] += 1);
    for pass in 0..passes {
        next[..1 << width]
            .iter_mut()
            .fold(0, |total, place| total + std::mem::replace(place, total));
        counts[..1 << width].fill(0);
        for &key in &*keys {
            let place = &mut next[digit(key, pass)];
            spare[*place as usize] = key;
            *place += 1;
            if pass + 1 < passes {
                counts[digit(key, pass + 1)] += 1;
            }
        }
        std::mem::swap(&mut keys, &mut spare);
        std::mem::swap(&mut next, &mut counts);
    }
    if passes % 2 == 1 {
        spare.copy_from_slice(keys);
    }
}

fn by_comparison<I: Index>(entries: &Entries) -> Result<(Entries, Indices)> {
    let mut order = memory::reserved(entries.len())?;
    order.extend((0..entries.len()).map(I::new));
    order.sort_unstable_by(|left, right| entries.compare(left.get(), right.get()));
    let mut rank = memory::zeroed::<I>(entries.len())?;
    let mut count = 0;
    for place in 0..order.len() {
        let entry = order[place];
        if count == 0 || entries.compare(order[count - 1].get(), entry.get()).is_ne() {
            order[count] = entry;
            count += 1;
        }
        rank[entry.get()] = I::new(count - 1);
    }
    order.truncate(count);
    Ok((entries.take(&I::share(order))?, I::share(rank)))
}
