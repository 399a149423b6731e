//! Random patterns.

use super::{Entries, Layout, Pattern};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::indices::{Bits, Positions};
use crate::{memory, shape};

/// The `nth` number below `bound` of the SplitMix64 stream `seed`.
fn draw(seed: u64, nth: usize, bound: usize) -> usize {
    let mut word = seed.wrapping_add((nth as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((u128::from(word ^ word >> 31) * bound as u128) >> 64) as usize
}

impl Pattern {
    /// COO with the nearest number to `density` of all positions, with each such set equally likely. It depends
    /// on `seed` alone, and takes time and memory for the entries only.
    pub fn random(ctx: &Context, shape: &[usize], density: f64, seed: u64) -> Result<Self> {
        shape::check(shape)?;
        if !(0.0..=1.0).contains(&density) {
            return Err(Error::value("density", density, "it must be from 0 to 1"));
        }
        let count =
            if density == 0.0 { 0.0 } else { (density * shape::volume(shape)).round_ties_even() };
        memory::check(count, 4 * shape.len() + 16)?;
        match Entries::is_crowded(shape, count as usize) {
            true => among_all(ctx, shape, count as usize, seed).map(Self::from_sorted),
            false => until_distinct(ctx, shape, count as usize, seed),
        }
    }
}

/// Selection sampling: visits every position, and takes it with the probability that the remaining
/// count needs.
fn among_all(ctx: &Context, shape: &[usize], mut missing: usize, seed: u64) -> Result<Entries> {
    let total = shape::count(shape)?;
    let taken = (0..total).filter(|&place| {
        let is_taken = draw(seed, place, total - place) < missing;
        missing -= usize::from(is_taken);
        is_taken
    });
    Entries::from_numbers(
        ctx,
        shape,
        &Positions::Flagged(Bits::at(total, taken)?).listed(ctx, total)?,
    )
}

/// Rejection sampling: draws again as many positions as were duplicates, which is at most a quarter
/// of them.
fn until_distinct(ctx: &Context, shape: &[usize], count: usize, seed: u64) -> Result<Pattern> {
    let drawn = |first: usize, len: usize| {
        let coordinate =
            |dim: usize, k: usize| draw(seed, (first + k) * shape.len() + dim, shape[dim]);
        let entries = Entries::from_fn(ctx, shape, len, coordinate)?;
        Pattern::from_entries(ctx, &entries, Layout::Coo.into()).map(|made| made.0)
    };
    let (mut pattern, mut used) = (drawn(0, count)?, count);
    while let missing @ 1.. = count - pattern.nnz() {
        (pattern, used) = (pattern.union(ctx, &drawn(used, missing)?)?.0, used + missing);
    }
    Ok(pattern)
}
