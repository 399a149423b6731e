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

use super::ArgmaxPlan;
use crate::primitive::lanes::{in_lane_order, optional_parts};
use crate::primitive::product::{BothGradients, Extreme, Wanted};
use crate::primitive::spmm::kernel::cost;

/// How many entries ahead the rows of an operand are prefetched, if it has over [`LARGE`] bytes.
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

/// What a pass over the rows computes, and where it writes. Entries are in lane order.
enum RowPass<'a, T> {
    /// The extreme of each row and feature.
    Extremes { out: &'a mut [T] },
    /// The mean of `a · x` over the winners of each row and feature.
    Means { a: &'a [T], x: &'a [T], out: &'a mut [T] },
    /// The first pass of the gradients, for the cotangent `y`.
    Gradients {
        y: &'a [T],
        /// The gradient of `a`, if it is wanted.
        of_a: Option<Gradient<'a, T>>,
        /// For the pass over the columns, if the gradient of `x` is wanted. Each row gets two rows
        /// here: its signed extremes, and `y / ties`.
        summaries: Option<&'a mut [T]>,
    },
}

/// The gradient of `a` or of `x`.
struct Gradient<'a, T> {
    /// The other one of those two operands.
    other: &'a [T],
    out: &'a mut [T],
}

impl<T> RowPass<'_, T> {
    /// The share of each task, which is a range of `rows`.
    fn split(
        self,
        rows: &Lanes,
        tasks: Vec<Range<usize>>,
        width: usize,
    ) -> Vec<(Range<usize>, Self)> {
        match self {
            Self::Extremes { out } => {
                parts(out, tasks, width).map(|(task, out)| (task, Self::Extremes { out })).collect()
            }
            Self::Means { a, x, out } => parts(out, tasks, width)
                .map(|(task, out)| (task, Self::Means { a, x, out }))
                .collect(),
            Self::Gradients { y, of_a, summaries } => {
                let entries =
                    tasks.iter().map(|task| offsets::span(rows.offsets(), task)).collect();
                let (x, da) = of_a.map(|Gradient { other, out }| (other, out)).unzip();
                let shares = optional_parts(summaries, tasks, 2 * width);
                let shares = shares.zip(optional_parts(da, entries, 1)).map(
                    |((task, summaries), (_, da))| {
                        let of_a = x.zip(da).map(|(other, out)| Gradient { other, out });
                        (task, Self::Gradients { y, of_a, summaries })
                    },
                );
                shares.collect()
            }
        }
    }
}

/// The lanes `range` of a pass, which one thread computes.
struct ArgmaxTask<'a, T> {
    selectors: &'a Selectors<'a, T>,
    lanes: &'a Lanes,
    range: Range<usize>,
    /// The values of the selector `a`, in lane order.
    values: &'a [T],
    /// 1 for a maximum, and −1 for a minimum.
    sign: T,
}

impl<T: Real> Selectors<'_, T> {
    fn task<'a>(
        &'a self,
        lanes: &'a Lanes,
        range: Range<usize>,
        values: &'a [T],
    ) -> ArgmaxTask<'a, T> {
        let sign = T::from_real(if self.plan.extreme == Extreme::Max { 1.0 } else { -1.0 });
        ArgmaxTask { selectors: self, lanes, range, values, sign }
    }

    fn over_rows(&self, ctx: &Context, pass: RowPass<T>) -> Result<()> {
        let rows = self.plan.plan.by_row(ctx)?.lanes;
        let values = in_lane_order(ctx, rows, self.values)?;
        let tasks = pass.split(rows, rows.split(ctx, 2 * cost(self.width)), self.width);
        ctx.map(tasks, |(range, mut pass)| {
            let task = self.task(rows, range, &values);
            with_simd!(ctx.isa, simd => task.rows(simd, &mut pass));
            Ok(())
        })
        .map(drop)
    }

    /// Computes one operand of `Σ w · a · x · y`, with the weights `w` that the selectors give.
    pub fn compute(&self, ctx: &Context, wanted: Wanted<T>, out: &mut [T]) -> Result<()> {
        let same = |a: &[T], b: &[T]| {
            std::ptr::eq(a, b)
                || bytemuck::cast_slice::<_, u8>(a) == bytemuck::cast_slice::<_, u8>(b)
        };
        match wanted {
            // If the operands are the selectors, the mean of the winners is the extreme, without rounding.
            Wanted::Y { a, x } if same(a, self.values) && same(x, self.x) => match self.width {
                1 => self.extremes_one_by_one(ctx, out),
                _ => self.over_rows(ctx, RowPass::Extremes { out }),
            },
            Wanted::Y { a, x } => {
                let a = in_lane_order(ctx, self.plan.plan.by_row(ctx)?.lanes, a)?;
                self.over_rows(ctx, RowPass::Means { a: &a, x, out })
            }
            Wanted::A { x, y } => self.gradient_of_a(ctx, y, Gradient { other: x, out }, None),
            Wanted::X { a, y } => {
                let mut buffer = Buffer::new(2 * y.len(), size_of::<T>())?;
                let summaries = Some(buffer.as_mut_slice());
                self.over_rows(ctx, RowPass::Gradients { y, of_a: None, summaries })?;
                self.gradient_of_x(ctx, buffer.as_slice(), Gradient { other: a, out })
            }
        }
    }

    /// Both gradients, with one search for the winners of each row.
    pub fn gradients(
        &self,
        ctx: &Context,
        BothGradients { a, x, dy, da, dx }: BothGradients<&[T], &mut [T]>,
    ) -> Result<()> {
        let mut summaries = Buffer::new(2 * dy.len(), size_of::<T>())?;
        self.gradient_of_a(
            ctx,
            dy,
            Gradient { other: x, out: da },
            Some(summaries.as_mut_slice()),
        )?;
        self.gradient_of_x(ctx, summaries.as_slice(), Gradient { other: a, out: dx })
    }

    /// The pass over the rows, with its result in slot order.
    fn gradient_of_a(
        &self,
        ctx: &Context,
        y: &[T],
        Gradient { other, out }: Gradient<T>,
        summaries: Option<&mut [T]>,
    ) -> Result<()> {
        let fill = |out: &mut [T]| {
            self.over_rows(
                ctx,
                RowPass::Gradients { y, of_a: Some(Gradient { other, out }), summaries },
            )
        };
        let Some(to_slots) = self.plan.plan.by_row(ctx)?.lanes.scatter_to_slots() else {
            return fill(out);
        };
        let mut ordered = Buffer::new(out.len(), size_of::<T>())?;
        fill(ordered.as_mut_slice())?;
        to_slots.run(ctx, 1, ordered.as_slice(), out)
    }

    /// The pass over the columns, from the `summaries` that the pass over the rows has left.
    fn gradient_of_x(
        &self,
        ctx: &Context,
        summaries: &[T],
        Gradient { other: a, out }: Gradient<T>,
    ) -> Result<()> {
        let (columns, width) = (self.plan.plan.by_column(ctx)?.lanes, self.width);
        let values = in_lane_order(ctx, columns, self.values)?;
        let others =
            (!std::ptr::eq(a, self.values)).then(|| in_lane_order(ctx, columns, a)).transpose()?;
        let a = others.as_deref().unwrap_or(&values);
        ctx.map(parts(out, columns.split(ctx, 2 * cost(width)), width), |(range, out)| {
            let task = self.task(columns, range, &values);
            with_simd!(ctx.isa, simd => task.columns(simd, a, summaries, out));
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

impl<T: Real> ArgmaxTask<'_, T> {
    /// Loads the tile that begins at the feature `start` of a row of `array`.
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
        row: usize,
        start: usize,
        vectors: [T::Vector<S>; W],
    ) {
        let width = self.selectors.width;
        // SAFETY: as in `load`.
        unsafe {
            tile.store(array[row * width..(row + 1) * width].as_mut_ptr().add(start), vectors)
        };
    }

    /// The terms of an entry, given its row of `x`. They are negated for a minimum.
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
    fn rows<S: Simd>(&self, simd: S, pass: &mut RowPass<T>) {
        for row in self.range.clone() {
            for_each_tile!(simd, self.selectors.width, among [4 2 1], at most S::REGISTER_COUNT / 8, |W, features| {
                self.row(&Tile::<T, S, W>::new(simd, features.len()), row, features.start, pass)
            });
        }
    }

    #[inline(always)]
    fn row<S: Simd, const W: usize>(
        &self,
        tile: &Tile<T, S, W>,
        row: usize,
        start: usize,
        pass: &mut RowPass<T>,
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
        if let RowPass::Extremes { out } = pass {
            for best in &mut best {
                *best = T::mul(simd, *best, T::splat(simd, self.sign));
            }
            return self.store(tile, out, nth, start, best);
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
        let given = if let RowPass::Gradients { y, .. } = pass {
            self.load(tile, y, row, start)
        } else {
            [one; W]
        };
        for v in 0..W {
            shares[v] =
                T::div(simd, given[v], T::if_greater(simd, [shares[v], one], [shares[v], one]));
        }

        // An entry's signed terms, and its row of `$other` times the shares where those terms win.
        // A loser gives zero, even times infinity.
        macro_rules! weighted {
            ($entry:ident, $other:expr) => {{
                let column = indices.at($entry);
                let terms = self.terms(simd, $entry, self.load(tile, x, column, start));
                let mut won = self.load(tile, $other, column, start);
                for v in 0..W {
                    won[v] =
                        if_wins::<T, S>(simd, [terms[v], best[v]], T::mul(simd, won[v], shares[v]));
                }
                (terms, won)
            }};
        }
        if let RowPass::Means { a, x: other, out } = pass {
            let mut sums = tile.zeros();
            for entry in entries {
                let (terms, won) = weighted!(entry, other);
                for v in 0..W {
                    let term = T::mul(simd, T::splat(simd, a[entry]), won[v]);
                    sums[v] =
                        T::add(simd, sums[v], if_wins::<T, S>(simd, [terms[v], best[v]], term));
                }
            }
            self.store(tile, out, nth, start, sums);
        } else if let RowPass::Gradients { of_a, summaries, .. } = pass {
            if let Some(Gradient { other, out }) = of_a {
                let (other, out) = (*other, &mut **out);
                let first = self.lanes.offsets().at(self.range.start);
                for entry in entries {
                    let total = T::sum(simd, tile.products(&weighted!(entry, other).1, &[one; W]));
                    let out = &mut out[entry - first];
                    *out = if start == 0 { total } else { total.plus(*out) };
                }
            }
            if let Some(summaries) = summaries {
                self.store(tile, summaries, 2 * nth, start, best);
                self.store(tile, summaries, 2 * nth + 1, start, shares);
            }
        }
    }

    /// The gradient of `x`, from `a` in lane order and the summaries of the rows.
    #[inline(always)]
    fn columns<S: Simd>(&self, simd: S, a: &[T], summaries: &[T], out: &mut [T]) {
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
                self.store(tile, out, column - self.range.start, start, sums)
            });
        }
    }
}
