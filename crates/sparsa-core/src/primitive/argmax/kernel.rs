//! SpMM with a maximum or minimum in place of the sum, `out(i, f) = maxⱼ A(i, j) · x(j, f)`, and
//! its derivatives.
//!
//! For each `(i, f)`, the terms that attain the extreme, its argmax, *win*. A NaN beats every number,
//! and ties with another. With a weight `w` of `1 / ties` for winners and 0 for the rest, the form
//! `Σ w(i, j, f) · a(i, j) · x(j, f) · y(i, f)` is linear in each operand, and leaving one out gives
//! the result or a derivative.
//!
//! The argmax is recomputed whenever it is needed, since a list of it, ties included, could be as
//! long as the list of all terms. The vector loops find a minimum as the maximum of negated terms.
#![allow(unsafe_code)]

use std::ops::Range;

use pulp::Simd;
use sparsa_base::element::Scalar;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::{Index, offsets};
use sparsa_base::memory::Buffer;
use sparsa_base::pattern::Lanes;
use sparsa_base::simd::real::Real;
use sparsa_base::simd::tile::{Tile, for_each_tile};
use sparsa_base::simd::{lanes, with_simd};
use sparsa_base::with_indices;

use crate::primitive::lanes::in_lane_order;
use crate::primitive::product::{ArgmaxPlan, Extreme};
use crate::primitive::spmm::kernel::cost;

/// How many entries ahead the rows of a large operand are prefetched.
const AHEAD: usize = 8;
const LARGE: usize = 1 << 19;

/// The operands `A` and `x` of the forward product, which decide the argmax.
pub struct Selectors<'a, T> {
    pub plan: &'a ArgmaxPlan,
    pub width: usize,
    pub values: &'a [T],
    pub x: &'a [T],
}

impl<T: Scalar + PartialOrd> Selectors<'_, T> {
    /// The extreme term of each row and feature, counting the plan's unstored zeros, without vectors.
    pub fn extremes_one_by_one(&self, ctx: &Context, out: &mut [T]) -> Result<()> {
        let rows = self.plan.plan.by_row(ctx)?.lanes;
        let (values, width) = (in_lane_order(ctx, rows, self.values)?, self.width);
        let (values, is_max) = (&*values, self.plan.extreme == Extreme::Max);
        ctx.map(parts(out, rows.split(ctx, 2 * width), width), |(run, out)| {
            with_indices!(rows.indices(), indices => for (row, out) in run.zip(out.chunks_exact_mut(width)) {
                for (feature, out) in out.iter_mut().enumerate() {
                    let pairs = values[rows.range(row)].iter().zip(&indices[rows.range(row)]);
                    let mut terms = pairs.map(|(value, col)| value.times(self.x[col.get() * width + feature]));
                    let first = (self.plan.zeros(row) == 0.0).then(|| terms.next()).flatten();
                    let (mut best, mut nan) = (first.unwrap_or(T::ZERO), None);
                    for term in terms {
                        best = if (is_max && term > best) || (!is_max && term < best) { term } else { best };
                        nan = if term.partial_cmp(&term).is_none() { Some(term) } else { nan };
                    }
                    *out = nan.unwrap_or(best);
                }
            });
            Ok(())
        })
        .map(drop)
    }
}

/// What a pass over the rows computes. Arrays that are not needed are empty.
#[derive(Clone, Copy)]
enum Job<'a, T> {
    /// The extremes.
    Extremes,
    /// The mean of the winners' terms, with these values, in lane order, and this `x`.
    Means([&'a [T]; 2]),
    /// With this `x` and `y`: the form without `a`, and for each row the signed extremes and then
    /// `y / ties`.
    Gradients([&'a [T]; 2]),
}

/// A task's share of a pass over some lanes.
struct Run<'a, T> {
    selectors: &'a Selectors<'a, T>,
    lanes: &'a Lanes,
    range: Range<usize>,
    /// Those of the selectors, in lane order.
    values: &'a [T],
    sign: T,
}

impl<T: Real> Selectors<'_, T> {
    fn run<'a>(&'a self, lanes: &'a Lanes, range: Range<usize>, values: &'a [T]) -> Run<'a, T> {
        let sign = T::from_real(if self.plan.extreme == Extreme::Max { 1.0 } else { -1.0 });
        Run { selectors: self, lanes, range, values, sign }
    }

    /// Fills `each` rows of `by_row` for each row, and `by_entry` in lane order unless it is empty.
    fn over_rows(
        &self,
        ctx: &Context,
        job: Job<T>,
        by_row: &mut [T],
        by_entry: &mut [T],
    ) -> Result<()> {
        let rows = self.plan.plan.by_row(ctx)?.lanes;
        let (values, tasks) =
            (in_lane_order(ctx, rows, self.values)?, rows.split(ctx, 2 * cost(self.width)));
        let entries = tasks.iter().map(|run| offsets::span(rows.offsets(), run)).collect();
        let [each, per_entry] =
            [by_row.len() / rows.count().max(1), usize::from(!by_entry.is_empty())];
        ctx.map(
            parts(by_row, tasks, each).zip(parts(by_entry, entries, per_entry)),
            |((range, by_row), (_, by_entry))| {
                let run = self.run(rows, range, &values);
                with_simd!(ctx.isa, simd => run.rows(simd, job, by_row, by_entry));
                Ok(())
            },
        )
        .map(drop)
    }

    /// The form without `y`.
    pub fn product(&self, ctx: &Context, [a, x]: [&[T]; 2], out: &mut [T]) -> Result<()> {
        let same = |a: &[T], b: &[T]| {
            std::ptr::eq(a, b)
                || bytemuck::cast_slice::<_, u8>(a) == bytemuck::cast_slice::<_, u8>(b)
        };
        // The mean of the selectors' own winners is their common value, which this way is not rounded.
        match same(a, self.values) && same(x, self.x) {
            true if self.width == 1 => self.extremes_one_by_one(ctx, out),
            true => self.over_rows(ctx, Job::Extremes, out, &mut []),
            false => {
                let a = in_lane_order(ctx, self.plan.plan.by_row(ctx)?.lanes, a)?;
                self.over_rows(ctx, Job::Means([&a, x]), out, &mut [])
            }
        }
    }

    /// The forms without `a` and without `x`. One whose output is empty does not read the other operand.
    pub fn gradients(
        &self,
        ctx: &Context,
        [a, x, y]: [&[T]; 3],
        [da, dx]: [&mut [T]; 2],
    ) -> Result<()> {
        let (rows, width) = (self.plan.plan.by_row(ctx)?.lanes, self.width);
        let mut summaries =
            Buffer::new(if dx.is_empty() { 0 } else { 2 * y.len() }, size_of::<T>())?;
        let job = Job::Gradients([x, y]);
        match rows.scatter_to_slots().filter(|_| !da.is_empty()) {
            None => self.over_rows(ctx, job, summaries.as_mut_slice(), da)?,
            Some(to_slots) => {
                let mut ordered = Buffer::new(da.len(), size_of::<T>())?;
                self.over_rows(ctx, job, summaries.as_mut_slice(), ordered.as_mut_slice())?;
                to_slots.run(ctx, 1, ordered.as_slice(), da)?;
            }
        }
        if dx.is_empty() {
            return Ok(());
        }
        let columns = self.plan.plan.by_column(ctx)?.lanes;
        let values = in_lane_order(ctx, columns, self.values)?;
        let others =
            (!std::ptr::eq(a, self.values)).then(|| in_lane_order(ctx, columns, a)).transpose()?;
        let given = [others.as_deref().unwrap_or(&values), summaries.as_slice()];
        ctx.map(parts(dx, columns.split(ctx, 2 * cost(width)), width), |(range, out)| {
            let run = self.run(columns, range, &values);
            with_simd!(ctx.isa, simd => run.columns(simd, given, out));
            Ok(())
        })
        .map(drop)
    }
}

/// `won` where `term` attains the extreme `best`, and otherwise 0.
#[inline(always)]
fn if_wins<T: Real, S: Simd>(
    simd: S,
    [term, best]: [T::Vector<S>; 2],
    won: T::Vector<S>,
) -> T::Vector<S> {
    T::if_equal(
        simd,
        [term, best],
        [won, T::if_equal(simd, [term, term], [T::splat(simd, T::ZERO), won])],
    )
}

impl<T: Real> Run<'_, T> {
    /// The tile at `start` of a row of `array`.
    #[inline(always)]
    fn load<S: Simd, const W: usize>(
        &self,
        tile: &Tile<T, S, W>,
        array: &[T],
        row: usize,
        start: usize,
    ) -> [T::Vector<S>; W] {
        let width = self.selectors.width;
        // SAFETY: the slice is a row, and a tile lies inside one.
        unsafe { tile.load(array[row * width..(row + 1) * width].as_ptr().add(start)) }
    }

    #[inline(always)]
    fn store<S: Simd, const W: usize>(
        &self,
        tile: &Tile<T, S, W>,
        array: &mut [T],
        [row, start]: [usize; 2],
        vectors: [T::Vector<S>; W],
    ) {
        let width = self.selectors.width;
        // SAFETY: as in `load`.
        unsafe {
            tile.store(array[row * width..(row + 1) * width].as_mut_ptr().add(start), vectors)
        };
    }

    /// The signed terms of an entry, given its row of `x`.
    #[inline(always)]
    fn terms<S: Simd, const W: usize>(
        &self,
        simd: S,
        entry: usize,
        mut x: [T::Vector<S>; W],
    ) -> [T::Vector<S>; W] {
        let value = T::splat(simd, self.values[entry].times(self.sign));
        for x in &mut x {
            *x = T::mul(simd, value, *x);
        }
        x
    }

    /// The index of the entry that will come `AHEAD` after this one.
    #[inline(always)]
    fn later(&self, entry: usize) -> usize {
        self.lanes.indices().at((entry + AHEAD).min(self.lanes.len() - 1))
    }

    #[inline(always)]
    fn rows<S: Simd>(&self, simd: S, job: Job<T>, by_row: &mut [T], by_entry: &mut [T]) {
        for row in self.range.clone() {
            for_each_tile!(simd, self.selectors.width, among [4 2 1], at most S::REGISTER_COUNT / 8, |W, features| {
                self.row(&Tile::<T, S, W>::new(simd, features.len()), job, [row, features.start], [&mut *by_row, &mut *by_entry])
            });
        }
    }

    #[inline(always)]
    fn row<S: Simd, const W: usize>(
        &self,
        tile: &Tile<T, S, W>,
        job: Job<T>,
        [row, start]: [usize; 2],
        [by_row, by_entry]: [&mut [T]; 2],
    ) {
        let (simd, Selectors { plan, width, x, .. }) = (tile.simd, self.selectors);
        let (entries, zeros, nth) =
            (self.lanes.range(row), plan.zeros(row), row - self.range.start);
        let (indices, zero, one) =
            (self.lanes.indices(), T::splat(simd, T::ZERO), T::splat(simd, T::from_real(1.0)));
        let first = if zeros > 0.0 || entries.is_empty() {
            T::ZERO.times(self.sign)
        } else {
            T::NEG_INFINITY
        };
        let (mut best, mut nans) = ([T::splat(simd, first); W], [zero; W]);
        for entry in entries.clone() {
            if size_of_val(*x) > LARGE {
                tile.prefetch(x.as_ptr().wrapping_add(self.later(entry) * width + start));
            }
            let terms = self.terms(simd, entry, self.load(tile, x, indices.at(entry), start));
            for v in 0..W {
                best[v] = T::if_greater(simd, [terms[v], best[v]], [terms[v], best[v]]);
                nans[v] = T::if_equal(simd, [terms[v]; 2], [nans[v], terms[v]]);
            }
        }
        for v in 0..W {
            best[v] = T::if_equal(simd, [nans[v]; 2], [best[v], nans[v]]);
        }
        if let Job::Extremes = job {
            for best in &mut best {
                *best = T::mul(simd, *best, T::splat(simd, self.sign));
            }
            return self.store(tile, by_row, [nth, start], best);
        }

        let mut shares = tile.zeros();
        for v in 0..W {
            shares[v] =
                T::if_equal(simd, [best[v], zero], [T::splat(simd, T::from_real(zeros)), zero]);
        }
        for entry in entries.clone() {
            let terms = self.terms(simd, entry, self.load(tile, x, indices.at(entry), start));
            for v in 0..W {
                shares[v] =
                    T::add(simd, shares[v], if_wins::<T, S>(simd, [terms[v], best[v]], one));
            }
        }
        let given = if let Job::Gradients([_, y]) = job {
            self.load(tile, y, row, start)
        } else {
            [one; W]
        };
        for v in 0..W {
            shares[v] =
                T::div(simd, given[v], T::if_greater(simd, [shares[v], one], [shares[v], one]));
        }

        // A loser gives zero, even times infinity.
        let (mut sums, first) = (tile.zeros(), self.lanes.offsets().at(self.range.start));
        let (other, a) = match job {
            Job::Means([a, other]) => (other, a),
            Job::Gradients([other, _]) if !by_entry.is_empty() => (other, &[][..]),
            _ => (&[][..], &[][..]),
        };
        for entry in entries.filter(|_| !other.is_empty()) {
            let terms = self.terms(simd, entry, self.load(tile, x, indices.at(entry), start));
            let mut won = self.load(tile, other, indices.at(entry), start);
            for v in 0..W {
                won[v] =
                    if_wins::<T, S>(simd, [terms[v], best[v]], T::mul(simd, won[v], shares[v]));
            }
            if let Some(&value) = a.get(entry) {
                for v in 0..W {
                    let term = T::mul(simd, T::splat(simd, value), won[v]);
                    sums[v] =
                        T::add(simd, sums[v], if_wins::<T, S>(simd, [terms[v], best[v]], term));
                }
            } else {
                let (total, out) =
                    (T::sum(simd, tile.products(&won, &[one; W])), &mut by_entry[entry - first]);
                *out = if start == 0 { total } else { total.plus(*out) };
            }
        }
        match job {
            Job::Means(_) => self.store(tile, by_row, [nth, start], sums),
            _ if by_row.is_empty() => {}
            _ => {
                self.store(tile, by_row, [2 * nth, start], best);
                self.store(tile, by_row, [2 * nth + 1, start], shares);
            }
        }
    }

    /// The form without `x`, from `a` in lane order and the summaries of the rows.
    #[inline(always)]
    fn columns<S: Simd>(&self, simd: S, [a, summaries]: [&[T]; 2], out: &mut [T]) {
        let width = self.selectors.width;
        for column in self.range.clone() {
            for_each_tile!(simd, width, among [4 2 1], at most S::REGISTER_COUNT / 8, |W, features| {
                let (tile, start) = (&Tile::<T, S, W>::new(simd, features.len()), features.start);
                let (x, mut sums) = (self.load(tile, self.selectors.x, column, start), tile.zeros());
                for entry in self.lanes.range(column) {
                    if size_of_val(summaries) > LARGE {
                        let later = summaries.as_ptr().wrapping_add(2 * self.later(entry) * width + start);
                        tile.prefetch(later);
                        tile.prefetch(later.wrapping_add(width));
                    }
                    let (row, terms) = (2 * self.lanes.indices().at(entry), self.terms(simd, entry, x));
                    let (best, shares) = (self.load(tile, summaries, row, start), self.load(tile, summaries, row + 1, start));
                    for v in 0..W {
                        let term = T::mul(simd, T::splat(simd, a[entry]), shares[v]);
                        sums[v] = T::add(simd, sums[v], if_wins::<T, S>(simd, [terms[v], best[v]], term));
                    }
                }
                self.store(tile, out, [column - self.range.start, start], sums)
            });
        }
    }
}
