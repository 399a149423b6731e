//! Threshold pivoting for LU: the diagonal entry if it passes, and otherwise another fully summed
//! row.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_unit_lower_triangular_in_place;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, MatRef};

use super::front::{Front, SMALL_PRODUCT, largest};
use crate::control::{Failure, Result};
use crate::kernels::subtract_product;
use crate::number::Number;

impl<T: Number> Front<'_, T> {
    /// Exchanges two rows, or for `side` 1 two columns.
    #[inline(always)]
    fn exchange_lanes(&mut self, side: usize, first: usize, second: usize) {
        if first == second {
            return;
        }
        let size = self.size;
        if side == 0 {
            let columns =
                self.values.chunks_exact_mut(size).chain(self.rest.chunks_exact_mut(size));
            columns.for_each(|column| column.swap(first, second));
        } else {
            (0..size).for_each(|row| self.values.swap(first * size + row, second * size + row));
        }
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
            self.subtract([k, later], k + 1, self.at(k, later));
        }
        self.inverses.push([scale, T::zero_impl()]);
        self.pivots.push(pivot);
        self.done += 1;
        Ok(true)
    }

    #[inline(always)]
    pub(super) fn update_all(&mut self, pivots: Range<usize>, columns: Range<usize>) {
        let (size, width, height) = (self.size, pivots.len(), self.size - pivots.start);
        let par = self.parallelism(width * columns.len() * height);
        let (before, later) = self.values.split_at_mut(columns.start * size);
        let rest = if later.is_empty() { &mut *self.rest } else { later };
        let is_small = width * columns.len() * height < SMALL_PRODUCT;
        if is_small || width <= 8 {
            let own = &before[pivots.start * size + pivots.start..];
            for target in rest.chunks_exact_mut(size).take(columns.len()) {
                let (top, below) = target[pivots.start..].split_at_mut(width);
                for k in 1..width {
                    top[k] = (0..k).fold(top[k], |left, j| left - own[j * size + k] * top[j]);
                }
                if is_small {
                    subtract_product(self.isa, below, (&own[width..], size), top);
                }
            }
        }
        if is_small {
            return;
        }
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
        if width > 8 {
            solve_unit_lower_triangular_in_place(triangle, top.rb_mut(), par);
        }
        matmul(bottom, Accum::Add, below, top.rb(), -T::one_impl(), par);
    }
}
