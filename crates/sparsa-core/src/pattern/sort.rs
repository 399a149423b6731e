//! Sorting positions into row-major order and merging duplicates.

use super::Entries;
use crate::error::Result;
use crate::indices::{Index, Indices};
use crate::memory::{self, Buffer};
use crate::{with_indices, with_width};

/// The widest digit of a radix pass: its counters and write positions stay in the nearest cache.
const DIGIT: u32 = 11;
/// Up to this many keys are sorted together; more are first dealt into buckets.
const BUCKET_BITS: u32 = 16;

/// The distinct positions in row-major order, and which of them each entry is.
pub(super) fn distinct(entries: &Entries) -> Result<(Entries, Indices)> {
    let bits: Vec<u32> = entries.shape().iter().map(|&size| bits_below(size)).collect();
    let (position_bits, entry_bits) = (bits.iter().sum::<u32>(), bits_below(entries.len()));
    // A bucket's keys leave out the leading bits that they share.
    let shared = entry_bits.saturating_sub(BUCKET_BITS).min(position_bits).min(DIGIT);
    if position_bits < u64::BITS && position_bits - shared + entry_bits < u64::BITS {
        with_width!(entries.len(), I => by_keys::<I>(entries, &bits, position_bits - shared))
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
fn by_keys<I: Index>(entries: &Entries, bits: &[u32], key_bits: u32) -> Result<(Entries, Indices)> {
    let (len, entry_bits) = (entries.len(), bits_below(entries.len()));
    let mut memory = [Buffer::new(len, 8)?, Buffer::new(len, 8)?];
    let [positions, keys] = memory.each_mut().map(Buffer::as_mut_slice::<u64>);
    positions.fill(0);
    for (coords, &bits) in entries.coords().iter().zip(bits) {
        with_indices!(coords, coords => for (position, at) in positions.iter_mut().zip(coords) {
            *position = *position << bits | at.get() as u64;
        });
    }

    let mut ends = vec![0; 1 << (bits.iter().sum::<u32>() - key_bits)];
    let key = |entry: usize, position: u64| low(position, key_bits) << entry_bits | entry as u64;
    if let [end] = &mut ends[..] {
        keys.iter_mut()
            .zip(&*positions)
            .enumerate()
            .for_each(|(entry, (to, &at))| *to = key(entry, at));
        *end = len;
    } else {
        positions.iter().for_each(|position| ends[(position >> key_bits) as usize] += 1);
        ends.iter_mut().fold(0, |total, end| total + std::mem::replace(end, total));
        for (entry, &position) in positions.iter().enumerate() {
            let end = &mut ends[(position >> key_bits) as usize];
            keys[*end] = key(entry, position);
            *end += 1;
        }
    }

    // From here `positions` holds the distinct ones, and is scratch space after those.
    let mut rank = memory::zeroed::<I>(len)?;
    let (mut start, mut count, mut previous) = (0, 0, u64::MAX);
    for (bucket, &end) in ends.iter().enumerate() {
        let keys = &mut keys[std::mem::replace(&mut start, end)..end];
        radix_sort(keys, &mut positions[count..][..keys.len()], entry_bits, key_bits);
        for &key in &*keys {
            let position = (bucket as u64) << key_bits | key >> entry_bits;
            count += usize::from(position != previous);
            (positions[count - 1], previous) = (position, position);
            rank[low(key, entry_bits) as usize] = I::new(count - 1);
        }
    }
    let coords = entries.shape().iter().enumerate().map(|(dim, &size)| {
        let (shift, bits) = (bits[dim + 1..].iter().sum::<u32>(), bits[dim]);
        Indices::from_fn(count, size, |k| low(positions[k] >> shift, bits) as usize)
    });
    Ok((
        Entries::new(entries.shape().to_vec(), coords.collect::<Result<_>>()?, count),
        I::share(rank),
    ))
}

/// Sorts by `bits` bits from the bit `first` on, least significant digit first.
fn radix_sort<'a>(mut keys: &'a mut [u64], mut spare: &'a mut [u64], first: u32, bits: u32) {
    if keys.len() < 1 << 10 || keys.len() > u32::MAX as usize || bits == 0 || keys.is_sorted() {
        return keys.sort_unstable();
    }
    let passes = bits.div_ceil(DIGIT);
    let width = bits.div_ceil(passes);
    for shift in (first..first + bits).step_by(width as usize) {
        let digit = |key: u64| low(key >> shift, width) as usize % (1 << DIGIT);
        let mut next = [0u32; 1 << DIGIT];
        keys.iter().for_each(|&key| next[digit(key)] += 1);
        next[..1 << width]
            .iter_mut()
            .fold(0, |total, place| total + std::mem::replace(place, total));
        for &key in &*keys {
            let place = &mut next[digit(key)];
            spare[*place as usize] = key;
            *place += 1;
        }
        std::mem::swap(&mut keys, &mut spare);
    }
    if bits.div_ceil(width) % 2 == 1 {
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
