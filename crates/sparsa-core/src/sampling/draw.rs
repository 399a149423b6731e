//! Choosing entries of a row at random, in time that follows the number chosen.
//!
//! Each row has a random stream of its own, so the threads change no choice.

use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::{Indices, offsets};
use sparsa_base::memory;

/// The cost of choosing an entry and reading it, in the units of [`Context::grain`].
const COST: usize = 8;

/// The weights of all entries, which are positive.
pub(crate) struct Weights {
    pub each: Vec<f64>,
    /// The running sums within each row, on a scale of that row's own.
    pub sums: Vec<f64>,
}

/// How entries are chosen from each row.
#[derive(Clone, Copy)]
pub(crate) struct Rule<'a> {
    /// How many to choose; `None` takes each entry once.
    pub count: Option<usize>,
    /// Whether an entry may be chosen again.
    pub replace: bool,
    /// Without weights all entries are equally likely. With them, each range must start its row.
    pub weights: Option<&'a Weights>,
}

/// The seed of the `nth` independent stream that derives from `seed`.
pub(crate) fn substream(seed: u64, nth: usize) -> u64 {
    Xoshiro256PlusPlus::seed_from_u64(seed).random::<u64>().wrapping_add(nth as u64)
}

/// Chooses entries from each of `rows`. Gives the offsets of each row's choices, and the choices.
/// Without replacement they rise within a row.
pub(crate) fn choose(
    ctx: &Context,
    rows: &[Range<usize>],
    rule: Rule,
    seed: u64,
) -> Result<(Indices, Vec<usize>)> {
    let offsets = offsets::of_lengths(rows.len(), |row| match (rule.count, rows[row].len()) {
        (Some(count), 1..) if rule.replace => count,
        (count, len) => count.map_or(len, |count| count.min(len)),
    })?;
    let mut chosen = memory::zeroed(offsets::total(&offsets))?;
    let shares = offsets::split(ctx, &offsets, COST);
    let spans = shares.iter().map(|share| offsets::span(&offsets, share)).collect();
    let first_stream = substream(seed, 0);
    ctx.map(shares.iter().zip(parts(&mut chosen, spans, 1)), |(share, (_, mut rest))| {
        let mut scratch = Scratch::default();
        for row in share.clone() {
            let len = offsets::span(&offsets, &(row..row + 1)).len();
            let (out, among) = (rest.split_off_mut(..len).unwrap_or_default(), rows[row].clone());
            if len == 0 || rule.count.is_none() || (len == among.len() && !rule.replace) {
                out.iter_mut().zip(among).for_each(|(out, entry)| *out = entry);
                continue;
            }
            let rng = &mut Xoshiro256PlusPlus::seed_from_u64(first_stream.wrapping_add(row as u64));
            match (rule.weights, rule.replace) {
                (None, true) => out.fill_with(|| rng.random_range(among.clone())),
                (None, false) => scratch.evenly(rng, among, out)?,
                (Some(weights), true) => out.fill_with(|| weights.draw(rng, &among)),
                (Some(weights), false) => scratch.by_weight(rng, weights, among, out)?,
            }
        }
        Ok(())
    })?;
    Ok((offsets, chosen))
}

impl Weights {
    fn draw(&self, rng: &mut Xoshiro256PlusPlus, among: &Range<usize>) -> usize {
        let point = rng.random::<f64>() * self.sums[among.end - 1];
        among.start + self.sums[among.start..among.end - 1].partition_point(|&sum| sum <= point)
    }
}

/// Draws into `out` after its first `distinct` items, and moves the distinct ones to the front in
/// rising order. Returns their number.
fn refill(out: &mut [usize], distinct: usize, draw: impl FnMut() -> usize) -> usize {
    out[distinct..].fill_with(draw);
    out.sort_unstable();
    let mut kept = 1;
    for next in 1..out.len() {
        out[kept] = out[next];
        kept += usize::from(out[kept] != out[kept - 1]);
    }
    kept
}

/// Memory that a task reuses from row to row.
#[derive(Default)]
struct Scratch {
    taken: Vec<u64>,
    arrivals: Vec<(f64, usize)>,
}

impl Scratch {
    /// Fills `out` with distinct entries, so that each such set is equally likely.
    fn evenly(
        &mut self,
        rng: &mut Xoshiro256PlusPlus,
        among: Range<usize>,
        out: &mut [usize],
    ) -> Result<()> {
        let (len, words) = (among.len(), among.len().div_ceil(64));
        if words > out.len() {
            // Fewer than one draw in 64 repeats an entry.
            let mut distinct = 0;
            while distinct < out.len() {
                distinct = refill(out, distinct, || rng.random_range(among.clone()));
            }
            return Ok(());
        }
        // Floyd's algorithm, on a bit for each entry. The bits are left clear.
        if self.taken.len() < words {
            memory::resize(&mut self.taken, words, 0)?;
        }
        for last in len - out.len()..len {
            let drawn = rng.random_range(0..last + 1);
            let new = if self.taken[drawn / 64] >> (drawn % 64) & 1 == 0 { drawn } else { last };
            self.taken[new / 64] |= 1 << (new % 64);
        }
        let mut word = 0;
        out.fill_with(|| {
            while self.taken[word] == 0 {
                word += 1;
            }
            let bits = self.taken[word];
            self.taken[word] = bits & (bits - 1);
            among.start + 64 * word + bits.trailing_zeros() as usize
        });
        Ok(())
    }

    /// Fills `out` with distinct entries, as if each in turn were drawn by weight from those left.
    fn by_weight(
        &mut self,
        rng: &mut Xoshiro256PlusPlus,
        weights: &Weights,
        among: Range<usize>,
        out: &mut [usize],
    ) -> Result<()> {
        // Repeats are drawn again, until that has cost as much as a pass over the row.
        let mut distinct = 0;
        for _ in 0..among.len() / (2 * out.len()) {
            distinct = refill(out, distinct, || weights.draw(rng, &among));
            if distinct == out.len() {
                return Ok(());
            }
        }
        // The other entries arrive after exponential times, at the rates of their weights.
        let (taken, missing) = out.split_at_mut(distinct);
        self.arrivals.clear();
        memory::reserve(&mut self.arrivals, among.len())?;
        let others = among.filter(|entry| taken.binary_search(entry).is_err());
        self.arrivals.extend(
            others
                .map(|entry| (-libm::log(1.0 - rng.random::<f64>()) / weights.each[entry], entry)),
        );
        self.arrivals.select_nth_unstable_by(missing.len() - 1, |a, b| a.0.total_cmp(&b.0));
        missing.iter_mut().zip(&self.arrivals).for_each(|(out, arrival)| *out = arrival.1);
        out.sort_unstable();
        Ok(())
    }
}
