//! The numeric phase of SpGEMM: values on a pattern that is already known, a row at a time through
//! a dense accumulator. [`gustavson`] computes `A · B`, and [`inner_products`] computes `A · Bᵀ`,
//! which is the form of both gradients. The terms are never listed.
#![allow(unsafe_code)]

use sparsa_base::element::Scalar;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::pattern::Lanes;
use sparsa_base::{memory, with_width};

use super::{CsrArrays, greatest, is_worth_searching, shared};
use crate::primitive::lanes::{fill_by_lanes, in_lane_order};

/// A matrix by rows or by columns.
pub struct SparseMatrix<'a, T> {
    pub lanes: &'a Lanes,
    /// In slot order.
    pub values: &'a [T],
}

/// The operands of a product whose values are wanted at the entries of `target`.
pub struct Numeric<'a, T> {
    pub left: SparseMatrix<'a, T>,
    pub right: SparseMatrix<'a, T>,
    pub target: &'a Lanes,
    /// Whether the product that is being computed or differentiated has a mask, so that some terms
    /// may fall outside its pattern.
    pub masked: bool,
    /// The number of multiplications, as an estimate of the work.
    pub terms: usize,
}

/// `out(i, j) = Σₖ left(i, k) · right(k, j)` on the entries of `target`, by Gustavson's algorithm:
/// scaled rows of `right` are added into the accumulator. Unless
/// `masked`, `target` stores the whole pattern of the product.
pub fn gustavson<T: Scalar>(ctx: &Context, operands: Numeric<T>, out: &mut [T]) -> Result<()> {
    let Numeric { left, right, target, masked, terms } = operands;
    let (scales, values, left, right) = (left.values, right.values, left.lanes, right.lanes);
    let (scales, values) = (in_lane_order(ctx, left, scales)?, in_lane_order(ctx, right, values)?);
    assert_eq!(right.extent(), target.extent());
    with_width!(greatest(&[left, right, target]), I => {
        let [left, right, wanted] = [left, right, target].map(CsrArrays::<I>::new);
        fill_by_lanes(ctx, target, 1, 1 + terms / target.len().max(1), out, |run, out| {
            let mut sums = memory::zeroed::<T>(target.extent())?;
            let (first, scales, values) = (target.offsets().at(run.start), &*scales, &*values);
            for row in run {
                let ((entries, columns), (in_left, inner)) = (wanted.row(row), left.row(row));
                if masked {
                    columns.iter().for_each(|j| sums[j.get()] = T::ZERO);
                }
                for (k, &scale) in inner.iter().zip(&scales[in_left]) {
                    let (in_right, right_columns) = right.row(k.get());
                    if masked && is_worth_searching(columns.len(), right_columns.len()) {
                        for (j, at) in shared(columns, right_columns) {
                            sums[j] = sums[j].plus(scale.times(values[in_right.start + at]));
                        }
                        continue;
                    }
                    for (j, &value) in right_columns.iter().zip(&values[in_right]) {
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

/// `out(i, k) = Σⱼ left(i, j) · right(k, j)` on the entries of `target`: row `i` of `left` is
/// scattered into a dense vector, and multiplied with rows of `right`.
/// Unless `masked`, `left` stores `(i, j)` wherever `target` stores `(i, k)` and `right` `(k, j)`.
pub fn inner_products<T: Scalar>(ctx: &Context, operands: Numeric<T>, out: &mut [T]) -> Result<()> {
    let Numeric { left, right, target, masked, terms } = operands;
    let (given, values, left, right) = (left.values, right.values, left.lanes, right.lanes);
    let (given, values) = (in_lane_order(ctx, left, given)?, in_lane_order(ctx, right, values)?);
    let extent = left.extent();
    assert_eq!(right.extent(), extent);
    with_width!(greatest(&[left, right, target]), I => {
        let [left, right, wanted] = [left, right, target].map(CsrArrays::<I>::new);
        fill_by_lanes(ctx, target, 1, 1 + terms / target.len().max(1), out, |run, out| {
            let mut scattered = memory::zeroed::<T>(extent)?;
            let mut stored_by = memory::zeroed::<usize>(if masked { extent } else { 0 })?;
            let (first, given, values) = (target.offsets().at(run.start), &*given, &*values);
            for row in run {
                let ((entries, inner), (in_left, columns)) = (wanted.row(row), left.row(row));
                columns.iter().zip(&given[in_left]).for_each(|(j, &value)| scattered[j.get()] = value);
                if masked {
                    columns.iter().for_each(|j| stored_by[j.get()] = row + 1);
                }
                for (out, k) in out[entries.start - first..].iter_mut().zip(inner) {
                    let (in_right, right_columns) = right.row(k.get());
                    if masked && is_worth_searching(columns.len(), right_columns.len()) {
                        *out = shared(columns, right_columns).fold(T::ZERO, |sum, (j, at)| {
                            sum.plus(scattered[j].times(values[in_right.start + at]))
                        });
                        continue;
                    }
                    let terms = right_columns.iter().zip(&values[in_right]);
                    let stored = terms.filter(|(j, _)| !masked || stored_by[j.get()] == row + 1);
                    *out = stored.fold(T::ZERO, |sum, (j, &value)| {
                        // SAFETY: indices are below the extent, which is the workspace's length.
                        sum.plus(unsafe { *scattered.get_unchecked(j.get()) }.times(value))
                    });
                }
            }
            Ok(())
        })
    })
}
