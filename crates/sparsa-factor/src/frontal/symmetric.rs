//! Pivoting for `L D Lᴴ` and `L D Lᵀ`: none for Cholesky, and otherwise 1×1 and 2×2 pivots that pass Duff and
//! Reid's threshold test.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, MatMut, MatRef};

use super::front::{Front, SMALL_PRODUCT, largest};
use crate::control::{Failure, Result};
use crate::factors::Pivoting;
use crate::kernels::subtract_product;
use crate::memory::grow;
use crate::number::Number;

/// The most pivots of a product that is too small for faer.
const FEW: usize = 8;

impl<T: Number> Front<'_, T> {
    /// The largest off-diagonal magnitude in the uneliminated part of row and column `index`,
    /// ignoring `skipped`.
    #[inline(always)]
    fn off_diagonal(&self, index: usize, skipped: usize) -> f64 {
        let row = (self.done..index).filter(|&j| j != skipped).map(|j| self.at(index, j).size());
        let (column, skipped) = (self.column(index), skipped.max(index));
        row.fold(largest(&column[index + 1..skipped.max(index + 1)]), f64::max)
            .max(largest(&column[skipped + 1..]))
    }

    #[inline(always)]
    fn exchange(&mut self, low: usize, high: usize) {
        if low == high {
            return;
        }
        let kind = self.pivoting;
        let (size, values) = (self.size, &mut *self.values);
        (0..low).for_each(|column| values.swap(column * size + low, column * size + high));
        values.swap(low * size + low, high * size + high);
        for between in low + 1..high {
            let [first, second] = [low * size + between, between * size + high];
            (values[first], values[second]) =
                (kind.image(values[second]), kind.image(values[first]));
        }
        values[low * size + high] = kind.image(values[low * size + high]);
        (high + 1..size).for_each(|row| values.swap(low * size + row, high * size + row));
        self.labels.swap(low, high);
    }

    /// Eliminates `column` as a 1×1 pivot, or as a 2×2 pivot with a column before `end`. Returns
    /// false if neither is stable.
    #[inline(always)]
    pub(super) fn pivot_on_diagonal(&mut self, column: usize, end: usize) -> Result<bool> {
        let kind = self.pivoting;
        let own = kind.diagonal(self.at(column, column));
        if self.pivoting == Pivoting::Cholesky {
            if own.real_part() <= 0.0 || !T::is_finite_impl(&own) {
                return Err(Failure::Pivot);
            }
            self.eliminate_one(end);
            return Ok(true);
        }
        let others = self.off_diagonal(column, column);
        if own.size() == 0.0 && others == 0.0 {
            return Err(Failure::Pivot);
        }
        let may_wait = !own.size().ge(&(kind.threshold() * others));
        let least = if may_wait { kind.threshold() } else { own.size() / others };
        if own.size() < kind.preferred() * others && self.pivot_on_pair(column, end, least) {
            return Ok(true);
        }
        if !may_wait {
            self.exchange(self.done, column);
            self.eliminate_one(end);
        }
        Ok(!may_wait)
    }

    /// Eliminates `column` with its best partner before `end`, if no multiplier then exceeds `1 / threshold`.
    #[inline(always)]
    fn pivot_on_pair(&mut self, column: usize, end: usize, threshold: f64) -> bool {
        let kind = self.pivoting;
        let link = |other: usize| self.at(other.max(column), other.min(column)).size();
        let partners = (self.done..end).filter(|&other| other != column);
        let Some(partner) = partners.max_by(|&a, &b| link(a).total_cmp(&link(b))) else {
            return false;
        };
        let (low, high) = (column.min(partner), column.max(partner));
        let [a, b, c] = [
            kind.diagonal(self.at(low, low)),
            self.at(high, low),
            kind.diagonal(self.at(high, high)),
        ];
        let (determinant, [first, second]) = (
            (a * c - b * kind.image(b)).size(),
            [self.off_diagonal(low, high), self.off_diagonal(high, low)],
        );
        let multipliers =
            (c.size() * first + b.size() * second).max(b.size() * first + a.size() * second);
        // Without a margin, a determinant that has cancelled could pass.
        if !(determinant > 0.25 * b.size() * b.size() && threshold * multipliers <= determinant) {
            return false;
        }
        self.exchange(self.done, low);
        self.exchange(self.done + 1, high);
        self.eliminate_two(end);
        true
    }

    #[inline(always)]
    fn eliminate_one(&mut self, end: usize) {
        let kind = self.pivoting;
        let (k, size) = (self.done, self.size);
        let pivot = kind.diagonal(self.at(k, k));
        let scale = T::recip_impl(&pivot);
        for later in k + 1..end {
            self.subtract([k, later], later, kind.image(self.at(later, k)) * scale);
        }
        self.values[k * size + k + 1..(k + 1) * size].iter_mut().for_each(|value| *value *= scale);
        self.blocks.push([pivot, T::zero_impl()]);
        self.inverses.push([scale, T::zero_impl()]);
        self.pivots.push(pivot);
        self.done += 1;
    }

    #[inline(always)]
    fn eliminate_two(&mut self, end: usize) {
        let kind = self.pivoting;
        let (k, size, zero) = (self.done, self.size, T::zero_impl());
        let [a, b, c] =
            [kind.diagonal(self.at(k, k)), self.at(k + 1, k), kind.diagonal(self.at(k + 1, k + 1))];
        let determinant = kind.diagonal(a * c - b * kind.image(b));
        let [p, q, r] = [c, -b, a].map(|value| value * T::recip_impl(&determinant));
        let multipliers = |x: T, y: T| [x * p + y * q, x * kind.image(q) + y * r];
        for later in k + 2..end {
            for (side, factor) in
                multipliers(self.at(later, k), self.at(later, k + 1)).into_iter().enumerate()
            {
                self.subtract([k + side, later], later, kind.image(factor));
            }
        }
        let (first, second) = self.values[k * size..(k + 2) * size].split_at_mut(size);
        first[k + 1] = zero;
        first[k + 2..]
            .iter_mut()
            .zip(&mut second[k + 2..])
            .for_each(|(x, y)| [*x, *y] = multipliers(*x, *y));
        self.blocks.extend([[a, b], [c, zero]]);
        self.inverses.extend([[p, q], [r, zero]]);
        let modulus = T::from_real_impl(&T::abs_impl(&b));
        self.pivots.extend([modulus, determinant * T::recip_impl(&modulus)]);
        self.done += 2;
    }

    #[inline(always)]
    pub(super) fn update_lower(
        &mut self,
        pivots: Range<usize>,
        columns: Range<usize>,
    ) -> Result<()> {
        let kind = self.pivoting;
        let (size, width, count) = (self.size, pivots.len(), columns.len());
        grow(self.scratch, width * count, T::zero_impl())?;
        let (height, par) =
            (size - columns.start, self.parallelism(width * count * (size - columns.start)));
        let (before, later) = self.values.split_at_mut(columns.start * size);
        let (target, stride, mode) = match later.get_mut(columns.start..) {
            Some(later) => (later, size, Accum::Add),
            None => (&mut *self.rest, height, Accum::Replace),
        };
        // The mirror image of `L D` in the rows of these columns.
        let own = |k: usize| &before[k * size..][columns.clone()];
        for (k, out) in pivots.clone().zip(self.scratch.chunks_exact_mut(count)) {
            let [diagonal, next] = self.blocks[k];
            out.iter_mut()
                .zip(own(k))
                .for_each(|(out, &value)| *out = kind.image(value) * diagonal);
            if next != T::zero_impl() {
                out.iter_mut()
                    .zip(own(k + 1))
                    .for_each(|(out, &value)| *out += kind.image(value * next));
            } else if k > pivots.start && self.blocks[k - 1][1] != T::zero_impl() {
                out.iter_mut()
                    .zip(own(k - 1))
                    .for_each(|(out, &value)| *out += kind.image(value) * self.blocks[k - 1][1]);
            }
        }
        if width <= FEW && width * count * height < SMALL_PRODUCT {
            if mode == Accum::Replace {
                target.fill(T::zero_impl());
            }
            for (j, target) in target.chunks_mut(stride).take(count).enumerate() {
                let factors: [T; FEW] =
                    std::array::from_fn(|k| self.scratch[k.min(width - 1) * count + j]);
                let sources = &before[pivots.start * size + columns.start + j..];
                subtract_product(
                    self.isa,
                    &mut target[j..height],
                    (sources, size),
                    &factors[..width],
                );
            }
            return Ok(());
        }
        let left = MatRef::from_column_major_slice(before, size, columns.start).submatrix(
            columns.start,
            pivots.start,
            height,
            width,
        );
        let right = MatRef::from_column_major_slice(&self.scratch[..width * count], count, width)
            .transpose();
        let target = MatMut::from_column_major_slice_with_stride_mut(target, height, count, stride);
        let (full, minus) = (BlockStructure::Rectangular, -T::one_impl());
        if count <= 2 * 8 {
            // The upper triangle is never read, and one full product is cheaper than two smaller
            // ones.
            matmul(target, mode, left, right, minus, par);
            return Ok(());
        }
        let ((top, bottom), (above, below)) =
            (target.split_at_row_mut(count), left.split_at_row(count));
        triangular::matmul(
            top,
            BlockStructure::TriangularLower,
            mode,
            above,
            full,
            right,
            full,
            minus,
            par,
        );
        if height > count {
            matmul(bottom, mode, below, right, minus, par);
        }
        Ok(())
    }
}
