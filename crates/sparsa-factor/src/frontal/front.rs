//! Eliminates the fully summed columns of a dense front, by recursive halving down to narrow
//! panels.

use std::ops::Range;

use faer::Par;
use sparsa_base::simd::Isa;

use super::Label;
use crate::control::{Control, Result};
use crate::factors::Pivoting;
use crate::kernels::subtract_product;
use crate::number::Number;

/// A panel of at most this many columns is eliminated column by column, without matrix products.
const NARROW: usize = 8;
/// A product goes to faer from `SMALL_PRODUCT` multiplications on, and to its threads from
/// `PARALLEL_PRODUCT` on.
pub(super) const SMALL_PRODUCT: usize = 1 << 10;
const PARALLEL_PRODUCT: usize = 1 << 22;

/// A dense, column-major frontal matrix. If it is symmetric, only the lower triangle is valid.
pub(super) struct Front<'a, T> {
    /// The fully summed columns.
    pub values: &'a mut [T],
    /// The other columns. If the matrix is symmetric they hold only their own rows, and are overwritten.
    pub rest: &'a mut [T],
    pub size: usize,
    /// A label for each fully summed row and column. Those come first in the front.
    pub labels: &'a mut [Label],
    /// The number of columns eliminated so far.
    pub done: usize,
    pub pivoting: Pivoting,
    /// The diagonal and the subdiagonal of `D`, for a symmetric matrix.
    pub blocks: &'a mut Vec<[T; 2]>,
    pub inverses: &'a mut Vec<[T; 2]>,
    pub pivots: &'a mut Vec<T>,
    pub scratch: &'a mut Vec<T>,
    pub par: Par,
    pub control: Control<'a>,
    pub isa: Isa,
}

/// The largest magnitude among `values`.
#[inline(always)]
pub(super) fn largest<T: Number>(values: &[T]) -> f64 {
    let greater = |most: f64, size: f64| if size > most { size } else { most };
    let ((chunks, rest), mut most) = (values.as_chunks::<8>(), [0.0; 8]);
    chunks
        .iter()
        .for_each(|chunk| (0..8).for_each(|k| most[k] = greater(most[k], chunk[k].size())));
    most.into_iter().chain(rest.iter().map(|value| value.size())).fold(0.0, greater)
}

impl<T: Number> Front<'_, T> {
    #[inline(always)]
    pub fn at(&self, row: usize, column: usize) -> T {
        self.values[column * self.size + row]
    }

    #[inline(always)]
    pub fn column(&self, column: usize) -> &[T] {
        &self.values[column * self.size..][..self.size]
    }

    /// Subtracts `factor` times the column `source` from the later column `target`, from the row `top` on.
    #[inline(always)]
    pub fn subtract(&mut self, [source, target]: [usize; 2], top: usize, factor: T) {
        let (before, rest) = self.values.split_at_mut(target * self.size);
        let (own, target) = (&before[source * self.size + top..], &mut rest[top..self.size]);
        subtract_product(self.isa, target, (own, 0), &[factor]);
    }

    pub fn parallelism(&self, multiplications: usize) -> Par {
        if multiplications >= PARALLEL_PRODUCT { self.par } else { Par::Seq }
    }

    /// Eliminates every column that has a stable pivot, and updates all other columns.
    pub fn eliminate(&mut self) -> Result<()> {
        let summed = self.labels.len();
        self.halves(0..summed)?;
        self.update(0..self.done, summed..self.size)
    }

    /// Tries to eliminate the columns `fresh`, and the earlier columns that have had no stable
    /// pivot so far. All of them must be up to date.
    fn halves(&mut self, fresh: Range<usize>) -> Result<()> {
        if fresh.len() <= NARROW {
            return self.isa.run(
                #[inline(always)]
                || self.window(fresh),
            );
        }
        let (first, middle) = (self.done, fresh.start + fresh.len().div_ceil(2 * NARROW) * NARROW);
        self.halves(fresh.start..middle)?;
        self.control.check()?;
        self.update(first..self.done, middle..fresh.end)?;
        self.halves(middle..fresh.end)
    }

    /// Cycles through the remaining columns up to the end of `fresh`, until none of them has a
    /// stable pivot.
    #[inline(always)]
    fn window(&mut self, fresh: Range<usize>) -> Result<()> {
        let (mut column, mut failures) = (fresh.start, 0);
        while failures < fresh.end - self.done {
            if !(self.done..fresh.end).contains(&column) {
                column = self.done;
            }
            let found = match self.pivoting {
                Pivoting::Lu(threshold) => self.pivot_of_rows(column, fresh.end, threshold)?,
                _ => self.pivot_on_diagonal(column, fresh.end)?,
            };
            (column, failures) = (column + 1, if found { 0 } else { failures + 1 });
        }
        Ok(())
    }

    /// Subtracts the contribution of these `pivots` from the later `columns`.
    fn update(&mut self, pivots: Range<usize>, columns: Range<usize>) -> Result<()> {
        if pivots.is_empty() || columns.is_empty() {
            return Ok(());
        }
        self.isa.run(
            #[inline(always)]
            || match self.pivoting {
                Pivoting::Lu(_) => {
                    self.update_all(pivots, columns);
                    Ok(())
                }
                _ => self.update_lower(pivots, columns),
            },
        )
    }
}
