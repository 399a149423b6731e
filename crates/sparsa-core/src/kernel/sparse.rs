//! Products of two sparse matrices, a lane at a time through a dense workspace. Individual
//! multiplications are never listed.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ops::Range;

use super::{fill_by_lanes, in_lane_order};
use crate::element::Scalar;
use crate::error::Result;
use crate::executor::Context;
use crate::indices::{Index, Indices};
use crate::pattern::Lanes;
use crate::{memory, with_width};

/// A matrix, walked one way, with its values in slot order.
pub type Matrix<'a, T> = (&'a Lanes, &'a [T]);

/// Lanes at one width, so that the loops need not ask for it.
struct Rows<'a, I: Clone> {
    offsets: Cow<'a, [I]>,
    indices: Cow<'a, [I]>,
}

impl<'a, I: Index> Rows<'a, I> {
    fn new(lanes: &'a Lanes) -> Self {
        Self { offsets: I::view(lanes.offsets()), indices: I::view(lanes.indices()) }
    }

    /// The entries of a row, and their indices.
    #[inline(always)]
    fn row(&self, row: usize) -> (Range<usize>, &[I]) {
        let range = self.offsets[row].get()..self.offsets[row + 1].get();
        (range.clone(), &self.indices[range])
    }
}

/// The greatest number in the offsets and indices of all.
fn greatest(all: &[&Lanes]) -> usize {
    all.iter().map(|lanes| lanes.len().max(lanes.extent())).max().unwrap_or(0)
}

/// `out(i, j) = Σ left(i, k) · right(k, j)` on the entries of `target`, with `terms` in all.
/// Unless `masked`, `target` stores every `(i, j)` that is reached.
pub fn expand<T: Scalar>(
    ctx: &Context,
    (terms, masked): (usize, bool),
    [(left, scales), (right, values)]: [Matrix<T>; 2],
    target: &Lanes,
    out: &mut [T],
) -> Result<()> {
    let (scales, values) = (in_lane_order(ctx, left, scales)?, in_lane_order(ctx, right, values)?);
    assert_eq!(right.extent(), target.extent());
    with_width!(greatest(&[left, right, target]), I => {
        let [left, right, wanted] = [left, right, target].map(Rows::<I>::new);
        fill_by_lanes(ctx, target, [1, 1 + terms / target.len().max(1)], out, |run, out| {
            let mut sums = memory::zeroed::<T>(target.extent())?;
            let (first, scales, values) = (target.offsets().at(run.start), &*scales, &*values);
            for row in run {
                let ((entries, columns), (own, middles)) = (wanted.row(row), left.row(row));
                if masked {
                    columns.iter().for_each(|j| sums[j.get()] = T::ZERO);
                }
                for (k, &scale) in middles.iter().zip(&scales[own]) {
                    let (others, reached) = right.row(k.get());
                    for (j, &value) in reached.iter().zip(&values[others]) {
                        // SAFETY: indices are below the extent, which is the workspace's length.
                        let sum = unsafe { sums.get_unchecked_mut(j.get()) };
                        *sum = sum.plus(scale.times(value));
                    }
                }
                for (out, j) in out[entries.start - first..].iter_mut().zip(columns) {
                    *out = std::mem::replace(&mut sums[j.get()], T::ZERO);
                }
            }
            Ok(())
        })
    })
}

/// `out(i, k) = Σ left(i, j) · right(k, j)` on the entries of `target`, with `terms` in all.
/// Unless `masked`, `left` stores every `(i, j)` that is reached.
pub fn contract<T: Scalar>(
    ctx: &Context,
    (terms, masked): (usize, bool),
    [(left, given), (right, values)]: [Matrix<T>; 2],
    target: &Lanes,
    out: &mut [T],
) -> Result<()> {
    let (given, values) = (in_lane_order(ctx, left, given)?, in_lane_order(ctx, right, values)?);
    let extent = left.extent();
    assert_eq!(right.extent(), extent);
    with_width!(greatest(&[left, right, target]), I => {
        let [left, right, wanted] = [left, right, target].map(Rows::<I>::new);
        fill_by_lanes(ctx, target, [1, 1 + terms / target.len().max(1)], out, |run, out| {
            let mut spread = memory::zeroed::<T>(extent)?;
            let mut stored_by = memory::zeroed::<usize>(if masked { extent } else { 0 })?;
            let (first, given, values) = (target.offsets().at(run.start), &*given, &*values);
            for row in run {
                let ((entries, middles), (own, columns)) = (wanted.row(row), left.row(row));
                columns.iter().zip(&given[own]).for_each(|(j, &value)| spread[j.get()] = value);
                if masked {
                    columns.iter().for_each(|j| stored_by[j.get()] = row + 1);
                }
                for (out, k) in out[entries.start - first..].iter_mut().zip(middles) {
                    let (others, reached) = right.row(k.get());
                    let terms = reached.iter().zip(&values[others]);
                    let stored = terms.filter(|(j, _)| !masked || stored_by[j.get()] == row + 1);
                    *out = stored.fold(T::ZERO, |sum, (j, &value)| {
                        // SAFETY: indices are below the extent, which is the workspace's length.
                        sum.plus(unsafe { *spread.get_unchecked(j.get()) }.times(value))
                    });
                }
            }
            Ok(())
        })
    })
}

/// How many multiplications the product of `left` and `right` has.
pub fn count_terms(left: &Lanes, right: &Lanes) -> usize {
    crate::with_indices!(left.indices(), middles => {
        middles.iter().fold(0usize, |terms, k| terms.saturating_add(right.range(k.get()).len()))
    })
}

/// The sorted rows of the pattern of `left @ right`.
pub fn reach(ctx: &Context, left: &Lanes, right: &Lanes) -> Result<Lanes> {
    let terms = count_terms(left, right);
    if memory::check(terms as f64, 8).is_err() {
        // Each row of the result holds the longest row that it reaches, so this much is certain.
        let longest = |row| left.range(row).map(|e| right.range(left.indices().at(e)).len()).max();
        memory::check((0..left.count()).filter_map(longest).map(|len| len as f64).sum(), 8)?;
    }
    let (runs, extent) = (left.split(ctx, 1 + terms / left.len().max(1)), right.extent());
    with_width!(greatest(&[left, right]), I => {
        let (rows, share) = ([left, right].map(Rows::<I>::new), runs.len().min(4));
        let parts = ctx.map(runs, |run| reach_rows(&rows, extent, run, share))?;
        let total = parts.iter().map(|part| part.1.len()).sum();
        let (mut lengths, mut end) = ([0].iter().chain(parts.iter().flat_map(|part| &part.0)), 0);
        let offsets = Indices::from_fn(left.count() + 1, total, |_| {
            end += lengths.next().unwrap_or(&0);
            end
        })?;
        let mut indices = memory::reserved(total)?;
        parts.into_iter().for_each(|part| indices.extend(part.1));
        Ok(Lanes::new(offsets, I::share(indices), extent))
    })
}

/// The length of each row in `run`, and their sorted indices. About `share` runs grow at once.
fn reach_rows<I: Index>(
    [left, right]: &[Rows<I>; 2],
    extent: usize,
    run: Range<usize>,
    share: usize,
) -> Result<(Vec<usize>, Vec<I>)> {
    // A bit for each column, and the list of words that are in use: only that list needs sorting.
    let mut seen = memory::zeroed::<u64>(extent.div_ceil(64))?;
    let mut words = memory::zeroed::<I>(seen.len() + 1)?;
    let (mut lengths, mut indices) = (memory::reserved(run.len())?, Vec::new());
    for row in run {
        let mut used = 0;
        for k in left.row(row).1 {
            for j in right.row(k.get()).1 {
                let word = &mut seen[j.get() / 64];
                words[used] = I::new(j.get() / 64);
                used += usize::from(*word == 0);
                *word |= 1 << (j.get() % 64);
            }
        }
        if 12 * used < seen.len() {
            words[..used].sort_unstable();
        } else {
            used = 0;
            for (place, &word) in seen.iter().enumerate() {
                words[used] = I::new(place);
                used += usize::from(word != 0);
            }
        }
        let before = indices.len();
        if indices.capacity() - before < 64 * used {
            memory::check((before + 64 * used) as f64, share * size_of::<I>())?;
            memory::reserve(&mut indices, 64 * used)?;
        }
        for place in &words[..used] {
            let mut word = std::mem::take(&mut seen[place.get()]);
            while word != 0 {
                indices.push(I::new(place.get() * 64 + word.trailing_zeros() as usize));
                word &= word - 1;
            }
        }
        lengths.push(indices.len() - before);
    }
    Ok((lengths, indices))
}
