//! Sorting positions into row-major order and merging duplicates.

use super::Entries;
use crate::error::Result;
use crate::indices::{Index, Indices};
use crate::{memory, with_indices, with_width};

/// The distinct positions in row-major order, and which of them each entry is.
pub(super) fn distinct(entries: &Entries) -> Result<(Entries, Indices)> {
    let bits: Vec<u32> = entries.shape().iter().map(|&size| bits_below(size)).collect();
    if bits.iter().sum::<u32>() + bits_below(entries.len()) < u64::BITS {
        with_width!(entries.len(), I => by_keys::<I>(entries, &bits))
    } else {
        with_width!(entries.len(), I => by_comparison::<I>(entries))
    }
}

fn bits_below(size: usize) -> u32 {
    usize::BITS - size.saturating_sub(1).leading_zeros()
}

/// Packs each position and its entry's number into one word, and sorts the words.
fn by_keys<I: Index>(entries: &Entries, bits: &[u32]) -> Result<(Entries, Indices)> {
    let entry_bits = bits_below(entries.len());
    let mut keys = memory::reserved(entries.len())?;
    keys.extend(0..entries.len() as u64);
    let mut shifts = vec![0; bits.len()];
    let mut used = entry_bits;
    for dim in (0..bits.len()).rev() {
        with_indices!(&entries.coords()[dim], coords => for (key, at) in keys.iter_mut().zip(coords) {
            *key |= (at.get() as u64) << used;
        });
        shifts[dim] = used;
        used += bits[dim];
    }
    let mut keys = radix_sort(keys, entry_bits, used)?;

    let mut rank = memory::zeroed::<I>(entries.len())?;
    let (mut count, mut previous) = (0, u64::MAX);
    for place in 0..keys.len() {
        let key = keys[place];
        count += usize::from(key >> entry_bits != previous);
        previous = key >> entry_bits;
        keys[count - 1] = key;
        rank[(key & ((1 << entry_bits) - 1)) as usize] = I::new(count - 1);
    }
    let coordinate =
        |dim: usize, k: usize| (keys[k] >> shifts[dim] & ((1 << bits[dim]) - 1)) as usize;
    Ok((Entries::from_fn(entries.shape(), count, coordinate)?, I::share(rank)))
}

/// Sorts by the bits from `low` up to `high`, least significant digit first.
fn radix_sort(mut keys: Vec<u64>, low: u32, high: u32) -> Result<Vec<u64>> {
    const WIDEST_DIGIT: u32 = 11;
    if keys.len() < 1 << WIDEST_DIGIT || keys.is_sorted() {
        keys.sort_unstable();
        return Ok(keys);
    }
    let digit_bits = (high - low).div_ceil((high - low).div_ceil(WIDEST_DIGIT));
    let mut spare = memory::zeroed::<u64>(keys.len())?;
    for shift in (low..high).step_by(digit_bits as usize) {
        let digit =
            |key: u64| (key >> shift & ((1 << digit_bits) - 1)) as usize % (1 << WIDEST_DIGIT);
        let mut next = [0usize; 1 << WIDEST_DIGIT];
        keys.iter().for_each(|&key| next[digit(key)] += 1);
        let mut total = 0;
        for place in &mut next {
            total += std::mem::replace(place, total);
        }
        for &key in &keys {
            let place = &mut next[digit(key)];
            spare[*place] = key;
            *place += 1;
        }
        std::mem::swap(&mut keys, &mut spare);
    }
    Ok(keys)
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
