//! `P A Pᵀ = L Uᵀ` with pivots on the diagonal, for a nearly symmetric pattern.
//!
//! Where these pivots are stable the fill is known beforehand, and far smaller than what partial
//! pivoting must allow for. Both factors are lower triangular, with the pattern of Cholesky's.

use std::sync::Arc;

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, Par};

use crate::panels::{Panel, SymmetricAnalysis};
use crate::{Control, Factors, Failure, Number, Result, filled, selected};

/// Columns that are eliminated one by one, without products of blocks.
const NARROW: usize = 4;

pub(crate) struct DiagonalLu<T> {
    analysis: Arc<SymmetricAnalysis>,
    /// `L`, whose diagonal is ones, and `U`.
    factors: [Vec<T>; 2],
    growth: f64,
}

impl<T: Number> DiagonalLu<T> {
    pub fn new(
        analysis: &Arc<SymmetricAnalysis>,
        pairs: &[[T; 2]],
        control: Control,
    ) -> Result<Self> {
        let zeros = |len| filled(len, T::zero_impl());
        let (mut l, mut u) = (zeros(analysis.factor_len())?, zeros(analysis.factor_len())?);
        for (&(place, above), pair) in analysis.places()?.iter().zip(pairs) {
            (l[place], u[place]) = (pair[usize::from(above)], pair[usize::from(!above)]);
        }
        let (mut update, mut places) =
            (zeros(analysis.depth().pow(2))?, analysis.room_for_places()?);
        // Up to this, three quarters of the digits survive, and refinement recovers the rest.
        let (mut growth, limit) = (1.0f64, T::epsilon().powf(-0.25));
        let par = control.parallelism();
        analysis.prepare(par)?;
        for panel in analysis.panels() {
            control.check()?;
            let (width, depth, par) = (panel.width(), panel.below.len(), panel.parallelism(par));
            let block = panel.block();
            growth =
                growth.max(eliminate(&mut l[block.clone()], &mut u[block], panel.height(), 0, par));
            if growth > limit {
                return Err(Failure::Pivot);
            }
            if width == 1 {
                let [(own_l, l), (own_u, u)] =
                    [&mut l, &mut u].map(|all| all.split_at_mut(panel.block().end));
                let (own_l, own_u) = (&own_l[panel.offset + 1..], &own_u[panel.offset + 1..]);
                analysis.visit(panel.below, &mut places, |k, start, places| {
                    let start = start - panel.block().end;
                    for ((&place, &left), &up) in places.iter().zip(&own_l[k..]).zip(&own_u[k..]) {
                        l[start + place] -= left * own_u[k];
                        u[start + place] -= up * own_l[k];
                    }
                });
                continue;
            }
            matmul(
                MatMut::from_column_major_slice_mut(&mut update[..depth * depth], depth, depth),
                Accum::Replace,
                panel.view(&l).subrows(width, depth),
                panel.view(&u).subrows(width, depth).transpose(),
                T::one_impl(),
                par,
            );
            analysis.visit(panel.below, &mut places, |k, start, places| {
                for (row, &place) in (k..).zip(places) {
                    l[start + place] -= update[k * depth + row];
                    u[start + place] -= update[row * depth + k];
                }
            });
        }
        Ok(Self { analysis: analysis.clone(), factors: [l, u], growth })
    }
}

/// Factorises columns of `height` numbers, the first of which has its pivot in the row `top`.
/// Returns the largest product of entries of a column of each factor, infinite for a zero pivot.
fn eliminate<T: Number>(l: &mut [T], u: &mut [T], height: usize, top: usize, par: Par) -> f64 {
    let width = l.len() / height;
    if width == 1 {
        let (l, u) = (&mut l[top..], &u[top..]);
        let scale = T::recip_impl(&u[0]);
        l.iter_mut().for_each(|value| *value *= scale);
        let largest = |column: &[T]| column.iter().fold(0.0, |most, value| value.size().max(most));
        let growth = largest(l) * largest(u);
        l[0] = T::one_impl();
        return if T::is_finite_impl(&scale) { growth } else { f64::INFINITY };
    }
    let done = if width <= NARROW { 1 } else { width / 2 };
    let ((left_l, right_l), (left_u, right_u)) =
        (l.split_at_mut(done * height), u.split_at_mut(done * height));
    let growth = eliminate(left_l, left_u, height, top, par);
    let (next, rest) = (top + done, width - done);
    for (right, own, other) in
        [(&mut *right_l, &*left_l, &*left_u), (&mut *right_u, left_u, left_l)]
    {
        if done == 1 {
            for (column, &factor) in right.chunks_exact_mut(height).zip(&other[next..]) {
                column[next..].iter_mut().zip(&own[next..]).for_each(|(x, &y)| *x -= y * factor);
            }
            continue;
        }
        let view = |values| faer::MatRef::from_column_major_slice(values, height, done);
        matmul(
            MatMut::from_column_major_slice_mut(right, height, rest)
                .subrows_mut(next, height - next),
            Accum::Add,
            view(own).subrows(next, height - next),
            view(other).subrows(next, rest).transpose(),
            -T::one_impl(),
            if done > 64 { par } else { Par::Seq },
        );
    }
    growth.max(eliminate(right_l, right_u, height, next, par))
}

/// Column-major right-hand sides in the order of the factors, with room for the rows below a panel.
struct Substitution<T> {
    x: Vec<T>,
    below: Vec<T>,
    order: usize,
    count: usize,
}

impl<T: Number> Substitution<T> {
    /// Whether products of blocks would cost more to set up than they save.
    fn is_small(&self, panel: &Panel) -> bool {
        panel.width() == 1 || panel.width() * self.count <= 2 * NARROW
    }

    /// The panel's own rows of `x`, and the room for those below.
    fn views(&mut self, panel: &Panel) -> (MatMut<'_, T>, MatMut<'_, T>) {
        let (depth, count) = (panel.below.len(), self.count);
        let x = MatMut::from_column_major_slice_mut(&mut self.x, self.order, count);
        let below =
            MatMut::from_column_major_slice_mut(&mut self.below[..depth * count], depth, count);
        (x.subrows_mut(panel.columns.start, panel.width()), below)
    }

    /// One panel's part of a solve with `factor`.
    fn forward(&mut self, panel: &Panel, factor: &[T]) {
        let (width, depth) = (panel.width(), panel.below.len());
        if self.is_small(panel) {
            for (k, column) in factor[panel.block()].chunks_exact(panel.height()).enumerate() {
                let (own, scale) = (panel.columns.start + k, T::recip_impl(&column[k]));
                for x in self.x.chunks_exact_mut(self.order) {
                    let solved = x[own] * scale;
                    x[own] = solved;
                    (own + 1..).zip(&column[k + 1..width]).for_each(|(i, &a)| x[i] -= a * solved);
                    panel
                        .below
                        .iter()
                        .zip(&column[width..])
                        .for_each(|(&i, &a)| x[i] -= a * solved);
                }
            }
            return;
        }
        let ((top, bottom), (mut own, below)) =
            (panel.view(factor).split_at_row(width), self.views(panel));
        solve_lower_triangular_in_place(top, own.rb_mut(), Par::Seq);
        matmul(below, Accum::Replace, bottom, own.rb(), T::one_impl(), Par::Seq);
        for (k, x) in self.x.chunks_exact_mut(self.order).enumerate() {
            panel.below.iter().zip(&self.below[k * depth..]).for_each(|(&i, &sum)| x[i] -= sum);
        }
    }

    /// One panel's part of a solve with the transpose of `factor`.
    fn backward(&mut self, panel: &Panel, factor: &[T]) {
        let (width, depth) = (panel.width(), panel.below.len());
        if self.is_small(panel) {
            for (k, column) in factor[panel.block()].chunks_exact(panel.height()).enumerate().rev()
            {
                let (own, scale) = (panel.columns.start + k, T::recip_impl(&column[k]));
                for x in self.x.chunks_exact_mut(self.order) {
                    let mut rest = x[own];
                    (own + 1..).zip(&column[k + 1..width]).for_each(|(i, &a)| rest -= a * x[i]);
                    panel.below.iter().zip(&column[width..]).for_each(|(&i, &a)| rest -= a * x[i]);
                    x[own] = rest * scale;
                }
            }
            return;
        }
        for (k, x) in self.x.chunks_exact(self.order).enumerate() {
            panel
                .below
                .iter()
                .zip(&mut self.below[k * depth..])
                .for_each(|(&i, copy)| *copy = x[i]);
        }
        let ((top, bottom), (mut own, below)) =
            (panel.view(factor).split_at_row(width), self.views(panel));
        matmul(own.rb_mut(), Accum::Add, bottom.transpose(), below.rb(), -T::one_impl(), Par::Seq);
        solve_upper_triangular_in_place(top.transpose(), own, Par::Seq);
    }
}

impl<T: Number> Factors<T> for DiagonalLu<T> {
    fn solve(&self, transposed: bool, columns: &mut [T]) -> Result<()> {
        let (analysis, order) = (&*self.analysis, self.analysis.upper.order());
        let (count, zeros) = (columns.len() / order, |len| filled(len, T::zero_impl()));
        let (x, below) = (zeros(columns.len())?, zeros(analysis.depth() * count)?);
        analysis.prepare(Par::Seq)?;
        let mut state = Substitution { x, below, order, count };
        for (x, column) in state.x.chunks_exact_mut(order).zip(columns.chunks_exact(order)) {
            column.iter().enumerate().for_each(|(row, &value)| x[analysis.moved(row)] = value);
        }
        let [first, second] =
            [transposed, !transposed].map(|side| &self.factors[usize::from(side)]);
        analysis.panels().for_each(|panel| state.forward(&panel, first));
        analysis.panels().rev().for_each(|panel| state.backward(&panel, second));
        for (x, column) in state.x.chunks_exact(order).zip(columns.chunks_exact_mut(order)) {
            column.iter_mut().enumerate().for_each(|(row, value)| *value = x[analysis.moved(row)]);
        }
        Ok(())
    }

    fn growth(&self) -> f64 {
        self.growth
    }

    fn determinant(&self, factor: &mut dyn FnMut(T)) -> bool {
        self.analysis.diagonal(&self.factors[1]).for_each(factor);
        true
    }

    fn selected_inverse(&self, control: Control) -> Result<Option<Vec<[T; 2]>>> {
        let factors = self.factors.each_ref().map(Vec::as_slice);
        selected::inverse(&self.analysis, factors, control).map(Some)
    }
}
