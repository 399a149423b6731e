//! One square matrix, and the checks on its values.

use std::sync::Arc;

use sparsa_base::error::{Error, Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite};
use sparsa_core::primitive::spmm::kernel as spmm;

use crate::square::{Matched, Mirror, Square, entries};

/// How far mirrored entries may differ, in units of rounding of their own size or of the diagonal.
/// Assembling a symmetric matrix leaves such differences, and Cholesky's own errors are as large.
const ASYMMETRY: f64 = 16.0;

/// A pattern with values.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a, T> {
    pub square: &'a Square,
    pub values: &'a [T],
    /// Its number in a batch, for errors.
    pub member: Option<usize>,
}

impl<'a, T: Field> Matrix<'a, T> {
    pub fn singular(&self, reason: impl Into<String>) -> Error {
        SolverError::Singular { member: self.member, reason: reason.into() }.into()
    }

    pub fn not_positive_definite(&self) -> Error {
        SolverError::NotPositiveDefinite { member: self.member }.into()
    }

    pub fn matched(&self, ctx: &Context) -> Result<&'a Arc<Matched>> {
        self.square
            .matched(ctx)?
            .ok_or_else(|| self.singular("so is every matrix with its pattern"))
    }

    pub fn check_finite(&self) -> Result<()> {
        self.check_finite_as(|row, column| [row, column])
    }

    /// The same for `[· B; Bᴴ ·]`, where `B` has this many `rows` and is the user's matrix or its `adjoint`.
    pub fn check_finite_augmented(&self, rows: usize, adjoint: bool) -> Result<()> {
        self.check_finite_as(|row, column| {
            let [row, column] = [row, column].map(|at| at.checked_sub(rows).unwrap_or(at));
            if adjoint { [column, row] } else { [row, column] }
        })
    }

    /// An error names the `position` that the user knows.
    fn check_finite_as(&self, position: impl Fn(usize, usize) -> [usize; 2]) -> Result<()> {
        if all_finite(self.values) {
            return Ok(());
        }
        let (rows, member) = (self.square.rows(false)?, self.member);
        (0..rows.count()).try_for_each(|row| {
            let found = entries(rows, row).find(|entry| !all_finite(&[self.values[entry.1]]));
            match found.map(|(column, _)| position(row, column)) {
                Some([row, column]) => Err(SolverError::NotFinite { member, row, column }.into()),
                None => Ok(()),
            }
        })
    }

    /// Refuses a `result` that is not finite although the other input, `given`, is. What comes from
    /// an input that is not finite passes, as in any arithmetic.
    pub fn check_result(&self, given: &[&[T]], result: &[T]) -> Result<()> {
        if all_finite(result) || !given.iter().all(|given| all_finite(given)) {
            return Ok(());
        }
        Err(SolverError::Overflow { member: self.member }.into())
    }

    /// The value in a slot of [`Square::mirror`].
    #[inline]
    pub fn at(&self, slot: usize) -> T {
        self.values.get(slot).copied().unwrap_or(T::ZERO)
    }

    /// `out = A x`, or the same with the transpose, for a row-major `x`.
    pub fn apply(&self, ctx: &Context, transposed: bool, x: &[T], out: &mut [T]) -> Result<()> {
        let plan = &self.square.plan;
        let view = if transposed { plan.by_column(ctx)? } else { plan.by_row(ctx)? };
        spmm::spmm(ctx, view, x.len() / self.square.order(), self.values, x, out)
    }

    /// The values of [`Square::mirror`], each the mean of an entry and its conjugated image. Fails unless
    /// the matrix is Hermitian to within rounding.
    pub fn hermitian<U: Field>(&self, ctx: &Context) -> Result<Vec<U>> {
        let mirror = self.square.mirror()?;
        let (starts, rows) = (&mirror.upper.starts, &mirror.upper.rows);
        let root = |end: &usize| self.at(mirror.slots[end - 1][0]).size().sqrt();
        let (roots, mut upper) =
            (memory::collected(starts[1..].iter().map(root))?, memory::zeroed::<U>(rows.len())?);
        let mut rest = &mut upper[..];
        let tasks = ctx.split(roots.len(), rows.len()).into_iter().map(|columns| {
            (
                rest.split_off_mut(..starts[columns.end] - starts[columns.start])
                    .unwrap_or_default(),
                columns,
            )
        });
        ctx.map(tasks, |(means, columns)| {
            let first = starts[columns.start];
            for column in columns {
                for entry in starts[column]..starts[column + 1] {
                    let (row, [own, image]) =
                        (rows[entry], mirror.slots[entry].map(|slot| self.at(slot)));
                    let gap = image.conjugate() - own;
                    if gap.size()
                        > ASYMMETRY * T::EPSILON * own.size().max(roots[row] * roots[column])
                    {
                        let (member, advice) =
                            (self.member, ", or to solve use the method lu, gmres or bicgstab");
                        return Err(
                            SolverError::NotHermitian { member, row, column, advice }.into()
                        );
                    }
                    means[entry - first] = own.cast::<U>() + gap.cast::<U>().scaled(0.5);
                }
            }
            Ok(())
        })?;
        Ok(upper)
    }

    /// Whether mirrored entries differ by so little that it shows neither in their row of the inverse nor in
    /// their column. [`Self::hermitian`] allows more where the diagonal varies in size.
    pub fn has_hermitian_inverse(&self) -> Result<bool> {
        let Mirror { upper, slots } = self.square.mirror()?;
        let diagonal = |row: usize| self.at(slots[upper.starts[row + 1] - 1][0]).size();
        Ok(upper.positions().zip(slots).all(|((row, column), pair)| {
            let [own, image] = pair.map(|slot| self.at(slot));
            let gap = (image.conjugate() - own).size() / (ASYMMETRY * T::EPSILON);
            gap <= own.size() || gap <= diagonal(row).min(diagonal(column))
        }))
    }

    /// The means of [`Self::hermitian`] in the matrix's own slots.
    pub fn symmetrized<U: Field>(&self, ctx: &Context) -> Result<Vec<U>> {
        let mut values = memory::zeroed::<U>(self.values.len())?;
        for (mean, &[own, image]) in
            self.hermitian::<U>(ctx)?.into_iter().zip(&self.square.mirror()?.slots)
        {
            if own.max(image) < values.len() {
                (values[image], values[own]) = (mean.conjugate(), mean);
            }
        }
        Ok(values)
    }
}
