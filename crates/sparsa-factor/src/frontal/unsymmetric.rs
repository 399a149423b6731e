//! Threshold pivoting for LU: the diagonal entry if it passes, and otherwise another fully summed
//! row.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_unit_lower_triangular_in_place;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, MatRef};

use super::front::{Front, SMALL_PRODUCT, largest, subtract};
use crate::control::{Failure, Result};
use crate::number::Number;

impl<T: Number> Front<'_, T> {
    /// Exchanges two rows, or for `side` 1 two columns.
    #[inline(always)]
    fn exchange_lanes(&mut self, side: usize, first: usize, second: usize) {
        if first == second {
            return;
        }
        let [across, along] = if side == 0 { [1, self.size] } else { [self.size, 1] };
        (0..self.size).for_each(|k| {
            self.values.swap(first * across + k * along, second * across + k * along)
        });
        let [one, other] = [self.labels[first], self.labels[second]];
        for (place, label) in [(first, other), (second, one)] {
            (self.labels[place].places[side], self.labels[place].origins[side]) =
                (label.places[side], label.origins[side]);
        }
    }

    /// Eliminates `column`, updating the columns before `end`, if a fully summed entry is at least
    /// `threshold` times its largest entry. Returns whether one was.
    #[inline(always)]
    pub(super) fn pivot_of_rows(
        &mut self,
        column: usize,
        end: usize,
        threshold: f64,
    ) -> Result<bool> {
        let (k, own) = (self.done, self.column(column));
        let (most, size) = (largest(&own[k..]), |row: usize| own[row].size());
        if most == 0.0 {
            return Err(Failure::Pivot);
        }
        let row = match size(column) >= threshold * most {
            true => column,
            false => (k..self.labels.len())
                .fold(column, |best, row| if size(row) > size(best) { row } else { best }),
        };
        if size(row) < threshold * most || !T::is_finite_impl(&own[row]) {
            return Ok(false);
        }
        self.exchange_lanes(0, k, row);
        self.exchange_lanes(1, k, column);
        let pivot = self.at(k, k);
        let scale = T::recip_impl(&pivot);
        self.values[k * self.size + k + 1..(k + 1) * self.size]
            .iter_mut()
            .for_each(|value| *value *= scale);
        for later in k + 1..end {
            let (own, target) = self.pair(k, later);
            let factor = target[k];
            subtract(&mut target[k + 1..], factor, &own[k + 1..]);
        }
        self.inverses.push([scale, T::zero_impl()]);
        self.pivots.push(pivot);
        self.done += 1;
        Ok(true)
    }

    #[inline(always)]
    pub(super) fn update_all(&mut self, pivots: Range<usize>, columns: Range<usize>) {
        let (size, width, height) = (self.size, pivots.len(), self.size - pivots.start);
        if width * columns.len() * height < SMALL_PRODUCT || width == 1 {
            for (later, k) in columns.flat_map(|later| pivots.clone().map(move |k| (later, k))) {
                let (own, target) = self.pair(k, later);
                let factor = target[k];
                subtract(&mut target[k + 1..], factor, &own[k + 1..]);
            }
            return;
        }
        let par = self.parallelism(width * columns.len() * height);
        let (before, rest) = self.values.split_at_mut(columns.start * size);
        let left = MatRef::from_column_major_slice(before, size, columns.start).submatrix(
            pivots.start,
            pivots.start,
            height,
            width,
        );
        let target = MatMut::from_column_major_slice_mut(
            &mut rest[..columns.len() * size],
            size,
            columns.len(),
        )
        .subrows_mut(pivots.start, height);
        let ((mut top, bottom), (triangle, below)) =
            (target.split_at_row_mut(width), left.split_at_row(width));
        solve_unit_lower_triangular_in_place(triangle, top.rb_mut(), par);
        matmul(bottom, Accum::Add, below, top.rb(), -T::one_impl(), par);
    }
}
