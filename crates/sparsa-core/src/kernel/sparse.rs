//! Products of two sparse matrices onto a known pattern, a lane at a time through a dense
//! workspace. Individual multiplications are never listed.

use super::{fill_by_lanes, in_lane_order};
use crate::element::Scalar;
use crate::error::Result;
use crate::executor::Context;
use crate::indices::Index;
use crate::pattern::Lanes;
use crate::{memory, with_indices};

/// A matrix, walked one way, with its values in slot order.
pub type Matrix<'a, T> = (&'a Lanes, &'a [T]);

/// `out(i, j) = Σ left(i, k) · right(k, j)` on the entries of `target`, with `terms` in all.
pub fn expand<T: Scalar>(
    ctx: &Context,
    terms: usize,
    (left, left_values): Matrix<T>,
    (right, right_values): Matrix<T>,
    target: &Lanes,
    out: &mut [T],
) -> Result<()> {
    let right_values = in_lane_order(ctx, right, right_values)?;
    fill_by_lanes(ctx, target, [1, 1 + terms / target.len().max(1)], out, |run, out| {
        let mut sums = memory::zeroed::<T>(target.extent())?;
        let first = target.offsets().at(run.start);
        for lane in run {
            let wanted = target.range(lane);
            // Sums at other positions are never read, so they are never cleared.
            with_indices!(target.indices(), at => at[wanted.clone()].iter().for_each(|j| sums[j.get()] = T::ZERO));
            for entry in left.range(lane) {
                let (scale, row) =
                    (left_values[left.slot(entry)], right.range(left.indices().at(entry)));
                with_indices!(right.indices(), at => for (j, &value) in at[row.clone()].iter().zip(&right_values[row]) {
                    sums[j.get()] = sums[j.get()].plus(scale.times(value));
                });
            }
            let out = &mut out[wanted.start - first..wanted.end - first];
            with_indices!(target.indices(), at => for (out, j) in out.iter_mut().zip(&at[wanted]) {
                *out = sums[j.get()];
            });
        }
        Ok(())
    })
}

/// `out(i, k) = Σ left(i, j) · right(k, j)` on the entries of `target`, with `terms` in all.
/// Unless `MASKED`, `left` stores every `(i, j)` that is reached.
pub fn contract<T: Scalar, const MASKED: bool>(
    ctx: &Context,
    terms: usize,
    (left, left_values): Matrix<T>,
    (right, right_values): Matrix<T>,
    target: &Lanes,
    out: &mut [T],
) -> Result<()> {
    let right_values = in_lane_order(ctx, right, right_values)?;
    fill_by_lanes(ctx, target, [1, 1 + terms / target.len().max(1)], out, |run, out| {
        let mut spread = memory::zeroed::<T>(left.extent())?;
        let mut stored_by = memory::zeroed::<usize>(if MASKED { left.extent() } else { 0 })?;
        let first = target.offsets().at(run.start);
        for lane in run {
            for entry in left.range(lane) {
                let j = left.indices().at(entry);
                spread[j] = left_values[left.slot(entry)];
                if MASKED {
                    stored_by[j] = lane + 1;
                }
            }
            for entry in target.range(lane) {
                let row = right.range(target.indices().at(entry));
                out[entry - first] = with_indices!(right.indices(), at => {
                    let terms = at[row.clone()].iter().zip(&right_values[row]);
                    let stored = terms.filter(|(j, _)| !MASKED || stored_by[j.get()] == lane + 1);
                    stored.fold(T::ZERO, |sum, (j, &value)| sum.plus(spread[j.get()].times(value)))
                });
            }
        }
        Ok(())
    })
}
