//! One square matrix, and the checks on its values.

use std::sync::Arc;

use sparsa_base::error::{Error, Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::{memory, with_indices};
use sparsa_core::field::{Field, all_finite};
use sparsa_core::primitive::spmm::kernel as spmm;

use super::mirror::{Mirror, UNSTORED};
use super::square::{RowOrder, SquarePattern, entries};

/// How far `A[i, j]` and `conj(A[j, i])` may differ in a Hermitian matrix, in units of ε times
/// their own magnitude or that of the diagonal. Assembly leaves such differences, and the rounding
/// errors of Cholesky are as large.
pub(crate) const ASYMMETRY: f64 = 16.0;

/// A borrowed square sparse matrix.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    /// The sparsity pattern.
    pub(crate) square: &'a SquarePattern,
    /// The value in each slot.
    pub values: &'a [T],
    /// The index of the matrix in its batch, for error messages.
    pub member: Option<usize>,
}

impl<'a, T: Field> Matrix<'a, T> {
    /// The number of rows, which is also the number of columns.
    pub fn order(&self) -> usize {
        self.square.order()
    }

    /// The error that says this matrix is singular, and why.
    pub fn singular(&self, reason: impl Into<String>) -> Error {
        SolverError::Singular { member: self.member, reason: reason.into() }.into()
    }

    /// The error that says this matrix is not positive definite.
    pub fn not_positive_definite(&self) -> Error {
        SolverError::NotPositiveDefinite { member: self.member }.into()
    }

    /// A row order with a full diagonal. Fails if the pattern is structurally singular.
    pub(crate) fn matched(&self, ctx: &Context) -> Result<&'a Arc<RowOrder>> {
        self.square
            .matched(ctx)?
            .ok_or_else(|| self.singular("so is every matrix with its pattern"))
    }

    /// Fails, naming the position, if a value is infinite or NaN.
    pub fn check_finite(&self) -> Result<()> {
        self.check_finite_as(|row, column| [row, column])
    }

    /// [`Self::check_finite`] for an augmented matrix `[· B; Bᴴ ·]`, where `B` has this many
    /// `rows`. The error gives the position in the user's matrix, which is `B`, or `Bᴴ` if
    /// `adjoint` is set.
    pub(crate) fn check_finite_augmented(&self, rows: usize, adjoint: bool) -> Result<()> {
        self.check_finite_as(|row, column| {
            let [row, column] = [row, column].map(|at| at.checked_sub(rows).unwrap_or(at));
            if adjoint { [column, row] } else { [row, column] }
        })
    }

    /// `position` maps a row and a column to those that the error reports.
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

    /// Reports an overflow if `result` is not finite although all the operands in `given` are.
    /// Infinities and NaN in an operand propagate without an error.
    pub fn check_result(&self, given: &[&[T]], result: &[T]) -> Result<()> {
        if all_finite(result) || !given.iter().all(|given| all_finite(given)) {
            return Ok(());
        }
        Err(SolverError::Overflow { member: self.member }.into())
    }

    /// The value in a slot of [`SquarePattern::mirror`], which is zero for an entry that is not
    /// stored.
    #[inline]
    pub(crate) fn at(&self, slot: u32) -> T {
        self.values.get(slot as usize).copied().unwrap_or(T::ZERO)
    }

    /// `out = A x`, or `out = Aᵀ x`, for a row-major `x`.
    pub fn apply(&self, ctx: &Context, transposed: bool, x: &[T], out: &mut [T]) -> Result<()> {
        let plan = &self.square.plan;
        let view = if transposed { plan.by_column(ctx)? } else { plan.by_row(ctx)? };
        spmm::spmm(ctx, view, x.len() / self.square.order(), self.values, x, out)
    }

    /// The upper triangle of `(A + Aᴴ) / 2`, in the order of [`SquarePattern::mirror`]. Fails
    /// unless the matrix is Hermitian to within rounding.
    pub(crate) fn hermitian<U: Field>(&self, ctx: &Context) -> Result<Vec<U>> {
        self.upper_triangle(ctx, true)
    }

    /// [`Self::hermitian`], or unless it `conjugates` the same for `(A + Aᵀ) / 2`.
    pub(crate) fn upper_triangle<U: Field>(
        &self,
        ctx: &Context,
        conjugates: bool,
    ) -> Result<Vec<U>> {
        let mirror = self.square.mirror()?;
        let roots = memory::collected(mirror.diagonal().map(|slot| self.at(slot).size().sqrt()))?;
        let mut upper = memory::zeroed::<U>(mirror.slots.len())?;
        mirror.for_each_column(ctx, &mut upper, &|column, entries, means| {
            let pairs = mirror.upper.rows[entries.clone()].iter().zip(&mirror.slots[entries]);
            for (mean, (&row, slots)) in means.iter_mut().zip(pairs) {
                let (row, [own, image]) = (row as usize, slots.map(|slot| self.at(slot)));
                let gap = if conjugates { image.conjugate() } else { image } - own;
                if gap != T::ZERO
                    && gap.size()
                        > ASYMMETRY * T::EPSILON * own.size().max(roots[row] * roots[column])
                {
                    let (member, advice) =
                        (self.member, ", or to solve use the method lu, gmres or bicgstab");
                    return Err(SolverError::NotHermitian { member, row, column, advice }.into());
                }
                *mean = own.cast::<U>() + gap.cast::<U>().scaled(0.5);
            }
            Ok(())
        })?;
        Ok(upper)
    }

    /// For each row, the largest magnitude of an entry times the scale of its column, if there are `scales`.
    pub(crate) fn row_maxima(&self, ctx: &Context, scales: Option<&[f64]>) -> Result<Vec<f64>> {
        let rows = self.square.rows(false)?;
        memory::filled(ctx, rows.split(ctx, 1), &|_, share, out| {
            with_indices!(rows.indices(), columns => for (row, out) in share.zip(out) {
                *out = rows.range(row).fold(0.0, |most, entry| {
                    let size = self.values[rows.slot(entry)].size() * scales.map_or(1.0, |own| own[columns[entry].get()]);
                    if size > most { size } else { most }
                });
            });
        })
    }

    /// Whether the asymmetry of each mirrored pair is too small to show in either its row or its
    /// column of the inverse. [`Self::upper_triangle`] allows more asymmetry where the diagonal varies
    /// in magnitude.
    pub(crate) fn has_symmetric_inverse(&self, conjugates: bool) -> Result<bool> {
        let Mirror { upper, slots } = self.square.mirror()?;
        let diagonal = |row: usize| self.at(slots[upper.starts[row + 1] - 1][0]).size();
        Ok(upper.positions().zip(slots).all(|((row, column), pair)| {
            let [own, image] = pair.map(|slot| self.at(slot));
            let gap = (if conjugates { image.conjugate() } else { image } - own).size()
                / (ASYMMETRY * T::EPSILON);
            gap <= own.size() || gap <= diagonal(row).min(diagonal(column))
        }))
    }

    /// The values of `(A + Aᴴ) / 2` in this matrix's own slots. Fails as [`Self::hermitian`] does.
    pub(crate) fn symmetrized<U: Field>(&self, ctx: &Context) -> Result<Vec<U>> {
        let mut values = memory::zeroed::<U>(self.values.len())?;
        for (mean, &[own, image]) in
            self.hermitian::<U>(ctx)?.into_iter().zip(&self.square.mirror()?.slots)
        {
            if own.max(image) != UNSTORED {
                (values[image as usize], values[own as usize]) = (mean.conjugate(), mean);
            }
        }
        Ok(values)
    }
}
