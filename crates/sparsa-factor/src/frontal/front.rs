//! Eliminating the fully summed columns of a dense front, by halves down to narrow windows.

use std::ops::Range;

use faer::Par;

use super::Label;
use crate::{Control, Number, Pivoting, Result};

/// Columns that are eliminated one by one, without products of blocks.
const NARROW: usize = 8;
/// The least multiplications for which a product goes to faer, and to its threads.
pub(super) const SMALL_PRODUCT: usize = 1 << 10;
const PARALLEL_PRODUCT: usize = 1 << 22;

/// A square matrix by columns. If it is Hermitian, only the lower triangle means anything.
pub(super) struct Front<'a, T> {
    pub values: &'a mut [T],
    pub size: usize,
    /// One for each fully summed row and column, which come first.
    pub labels: &'a mut [Label],
    /// How many have been eliminated.
    pub done: usize,
    pub pivoting: Pivoting,
    /// The diagonal of `D` and what lies below it, for a Hermitian matrix.
    pub blocks: &'a mut Vec<[T; 2]>,
    pub inverses: &'a mut Vec<[T; 2]>,
    pub pivots: &'a mut Vec<T>,
    pub scratch: &'a mut Vec<T>,
    pub par: Par,
    pub control: Control<'a>,
}

/// The largest size.
#[inline(always)]
pub(super) fn largest<T: Number>(values: &[T]) -> f64 {
    let greater = |most: f64, size: f64| if size > most { size } else { most };
    let ((chunks, rest), mut most) = (values.as_chunks::<8>(), [0.0; 8]);
    chunks
        .iter()
        .for_each(|chunk| (0..8).for_each(|k| most[k] = greater(most[k], chunk[k].size())));
    most.into_iter().chain(rest.iter().map(|value| value.size())).fold(0.0, greater)
}

/// `target −= factor · source`.
#[inline(always)]
pub(super) fn subtract<T: Number>(target: &mut [T], factor: T, source: &[T]) {
    target.iter_mut().zip(source).for_each(|(target, &value)| *target -= factor * value);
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

    /// A column, and a later one to change.
    #[inline(always)]
    pub fn pair(&mut self, source: usize, target: usize) -> (&[T], &mut [T]) {
        let (before, rest) = self.values.split_at_mut(target * self.size);
        (&before[source * self.size..][..self.size], &mut rest[..self.size])
    }

    pub fn parallelism(&self, multiplications: usize) -> Par {
        if multiplications >= PARALLEL_PRODUCT { self.par } else { Par::Seq }
    }

    /// Eliminates what it can, and brings all other columns up to date.
    pub fn eliminate(&mut self) -> Result<()> {
        let summed = self.labels.len();
        self.halves(0..summed)?;
        self.update(0..self.done, summed..self.size)
    }

    /// Tries the columns `fresh`, with those before them that have failed so far. All are up to date.
    fn halves(&mut self, fresh: Range<usize>) -> Result<()> {
        if fresh.len() <= NARROW {
            return pulp::Arch::new().dispatch(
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

    /// Goes round the columns up to the end of `fresh`, until none of them has a pivot.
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

    /// Subtracts from later `columns` what these `pivots` contribute.
    fn update(&mut self, pivots: Range<usize>, columns: Range<usize>) -> Result<()> {
        if pivots.is_empty() || columns.is_empty() {
            return Ok(());
        }
        pulp::Arch::new().dispatch(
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
