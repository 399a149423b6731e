//! SpMM with a maximum or minimum in place of the sum, `out(i, f) = maxⱼ A(i, j) · x(j, f)`, and
//! its derivatives.
//!
//! For each `(i, f)`, the terms that attain the extreme, its argmax, *win*. With a weight `w` of
//! `1 / ties` for winners and 0 for the rest, the form `Σ w(i, j, f) · a(i, j) · x(j, f) · y(i, f)`
//! is linear in each operand, and leaving one out gives the result or a derivative.
//!
//! The argmax is recomputed whenever it is needed, since a list of it, ties included, could be as
//! long as the list of all terms.

use super::fill_by_lanes;
use super::spmm::cost;
use crate::element::Scalar;
use crate::error::Result;
use crate::executor::{Context, parts};
use crate::indices::Index;
use crate::pattern::Lanes;
use crate::plan::{ArgmaxPlan, Extreme, Role};
use crate::{memory, with_indices};

/// A real number type.
pub trait Ordered: Scalar + PartialOrd {
    fn from_f64(value: f64) -> Self;
}

macro_rules! ordered {
    ($($type:ty)+) => {$(
        impl Ordered for $type {
            fn from_f64(value: f64) -> Self {
                value as Self
            }
        }
    )+};
}

ordered!(i64 f32 f64);

#[inline(always)]
fn is_nan<T: PartialOrd>(value: T) -> bool {
    value.partial_cmp(&value).is_none()
}

/// Whether `term` attains the extreme `best`. A NaN beats every number, and ties with another.
#[inline(always)]
fn wins<T: Ordered>(term: T, best: T) -> bool {
    term == best || is_nan(term)
}

/// The operands `A` and `x` of the forward product, which decide the argmax.
pub struct Selectors<'a, T> {
    pub plan: &'a ArgmaxPlan,
    pub width: usize,
    pub values: &'a [T],
    pub x: &'a [T],
}

impl<T: Ordered> Selectors<'_, T> {
    fn row<'a>(&self, array: &'a [T], row: usize) -> &'a [T] {
        &array[row * self.width..][..self.width]
    }

    /// The terms of the entry in `slot`, which lies in column `col`.
    fn terms(&self, slot: usize, col: usize) -> impl Iterator<Item = T> + '_ {
        let value = self.values[slot];
        self.row(self.x, col).iter().map(move |&other| value.times(other))
    }

    /// Fills `out` with `body(lane, row)` for every lane.
    fn each_lane(
        &self,
        ctx: &Context,
        lanes: &Lanes,
        out: &mut [T],
        body: impl Fn(usize, &mut [T]) + Sync,
    ) -> Result<()> {
        ctx.map(parts(out, lanes.split(ctx, 2 * cost(self.width)), self.width), |(run, out)| {
            run.zip(out.chunks_exact_mut(self.width)).for_each(|(lane, row)| body(lane, row));
            Ok(())
        })
        .map(drop)
    }

    /// The extreme term of each row and feature, counting the plan's unstored zeros.
    fn best(&self, ctx: &Context, rows: &Lanes, out: &mut [T]) -> Result<()> {
        let greatest = self.plan.extreme == Extreme::Max;
        if self.width == 1 && rows.slots().is_none() {
            return self.each_lane(ctx, rows, out, |row, best| {
                let entries = rows.range(row);
                with_indices!(rows.indices(), indices => {
                    let pairs = self.values[entries.clone()].iter().zip(&indices[entries]);
                    let mut terms = pairs.map(|(value, col)| value.times(self.x[col.get()]));
                    let first = (self.plan.zeros(row) == 0.0).then(|| terms.next()).flatten();
                    best[0] = terms.fold(first.unwrap_or(T::ZERO), |best, term| {
                        let better = if greatest { term > best } else { term < best };
                        let best = if better { term } else { best };
                        if is_nan(term) { term } else { best }
                    });
                });
            });
        }
        self.each_lane(ctx, rows, out, |row, best| {
            best.fill(T::ZERO);
            let mut open = self.plan.zeros(row) == 0.0;
            for entry in rows.range(row) {
                for (best, term) in
                    best.iter_mut().zip(self.terms(rows.slot(entry), rows.indices().at(entry)))
                {
                    let better = if greatest { term > *best } else { term < *best };
                    *best = if open | better | is_nan(term) { term } else { *best };
                }
                open = false;
            }
        })
    }

    /// Each winner's share: one over the number of ties, unstored zeros included.
    fn shares(&self, ctx: &Context, rows: &Lanes, best: &[T], out: &mut [T]) -> Result<()> {
        ctx.map(parts(out, rows.split(ctx, 2 * cost(self.width)), self.width), |(run, out)| {
            let mut ties = vec![0.0; self.width];
            for (row, shares) in run.zip(out.chunks_exact_mut(self.width)) {
                let (best, zeros) = (self.row(best, row), self.plan.zeros(row));
                for (ties, &best) in ties.iter_mut().zip(best) {
                    *ties = if best == T::ZERO { zeros } else { 0.0 };
                }
                for entry in rows.range(row) {
                    let terms = self.terms(rows.slot(entry), rows.indices().at(entry));
                    for ((ties, &best), term) in ties.iter_mut().zip(best).zip(terms) {
                        *ties += f64::from(u8::from(wins(term, best)));
                    }
                }
                for (share, ties) in shares.iter_mut().zip(&ties) {
                    *share = T::from_f64(1.0 / ties.max(1.0));
                }
            }
            Ok(())
        })
        .map(drop)
    }

    /// Computes the operand `omit` from the other two, in the order of their roles.
    pub fn product(
        &self,
        ctx: &Context,
        omit: Role,
        [first, second]: [&[T]; 2],
        out: &mut [T],
    ) -> Result<()> {
        if self.width == 0 {
            out.fill(T::ZERO);
            return Ok(());
        }
        let rows = self.plan.plan.by_row(ctx)?.lanes;
        let same = |a: &[T], b: &[T]| {
            std::ptr::eq(a, b)
                || bytemuck::cast_slice::<_, u8>(a) == bytemuck::cast_slice::<_, u8>(b)
        };
        if omit == Role::Y && same(first, self.values) && same(second, self.x) {
            // The mean of the winners is their common value, which this way is not rounded.
            return self.best(ctx, rows, out);
        }
        let mut best = memory::zeroed(rows.count() * self.width)?;
        let mut shares = memory::zeroed(best.len())?;
        self.best(ctx, rows, &mut best)?;
        self.shares(ctx, rows, &best, &mut shares)?;
        // The weighted terms `scale · other[k]` of one entry; zero for losers, even times infinity.
        let add = |[slot, row, col]: [usize; 3], scale: T, other: &[T], sums: &mut [T]| {
            let candidates =
                self.terms(slot, col).zip(self.row(&best, row)).zip(self.row(&shares, row));
            for ((sum, &other), ((term, &best), &share)) in
                sums.iter_mut().zip(other).zip(candidates)
            {
                *sum = sum.plus(if wins(term, best) {
                    scale.times(other).times(share)
                } else {
                    T::ZERO
                });
            }
        };
        match omit {
            Role::Y | Role::X => {
                let lanes =
                    if omit == Role::Y { rows } else { self.plan.plan.by_column(ctx)?.lanes };
                self.each_lane(ctx, lanes, out, |lane, sums| {
                    sums.fill(T::ZERO);
                    for entry in lanes.range(lane) {
                        let (slot, index) = (lanes.slot(entry), lanes.indices().at(entry));
                        let place =
                            if omit == Role::Y { [slot, lane, index] } else { [slot, index, lane] };
                        add(place, first[slot], self.row(second, index), sums);
                    }
                })
            }
            Role::A => fill_by_lanes(ctx, rows, [1, 2 * cost(self.width)], out, |run, out| {
                let entries = run.flat_map(|row| rows.range(row).map(move |entry| (row, entry)));
                for (out, (row, entry)) in out.iter_mut().zip(entries) {
                    let col = rows.indices().at(entry);
                    let won =
                        self.terms(rows.slot(entry), col).zip(self.row(&best, row)).enumerate();
                    let (x, y, shares) =
                        (self.row(first, col), self.row(second, row), self.row(&shares, row));
                    *out = won
                        .filter(|&(_, (term, &best))| wins(term, best))
                        .fold(T::ZERO, |sum, (k, _)| sum.plus(x[k].times(y[k]).times(shares[k])));
                }
                Ok(())
            }),
        }
    }
}
