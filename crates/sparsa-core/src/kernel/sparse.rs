//! Products of two sparse matrices, a lane at a time through a dense workspace. Individual
//! multiplications are never listed.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ops::Range;

use super::{fill_by_lanes, in_lane_order};
use crate::element::Scalar;
use crate::error::Result;
use crate::executor::Context;
use crate::indices::Index;
use crate::pattern::Lanes;
use crate::{memory, with_width};

/// A matrix, walked one way, with its values in slot order.
pub type Matrix<'a, T> = (&'a Lanes, &'a [T]);

/// Lanes at one width, so that the loops need not ask for it.
pub(super) struct Rows<'a, I: Clone> {
    offsets: Cow<'a, [I]>,
    indices: Cow<'a, [I]>,
}

impl<'a, I: Index> Rows<'a, I> {
    pub fn new(lanes: &'a Lanes) -> Self {
        Self { offsets: I::view(lanes.offsets()), indices: I::view(lanes.indices()) }
    }

    /// The entries of a row, and their indices.
    #[inline(always)]
    pub fn row(&self, row: usize) -> (Range<usize>, &[I]) {
        let range = self.offsets[row].get()..self.offsets[row + 1].get();
        (range.clone(), &self.indices[range])
    }
}

/// The greatest number in the offsets and indices of all.
pub(super) fn greatest(all: &[&Lanes]) -> usize {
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
