//! The direct methods as [`LinearSolver`]s.

use std::any::Any;
use std::sync::Arc;

use sparsa_base::error::{Error, ErrorKind, Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_core::field::Field;

use super::checked::CheckedFactors;
use super::pivoting::Recipe;
use super::scaled::{FactorKind, ScaledFactors};
use crate::matrix::error::{is_numerical, keep_numerical};
use crate::matrix::view::Matrix;
use crate::solver::interface::{ApproximateSolve, DynEq, LinearSolver, Prepared};

/// Cholesky factorisation.
#[derive(Debug, PartialEq)]
pub(crate) struct Cholesky;

/// LDLᴴ factorisation, or LDLᵀ of a complex symmetric matrix.
#[derive(Debug, PartialEq)]
pub(crate) struct Ldl;

/// LU factorisation.
#[derive(Debug, PartialEq)]
pub(crate) struct Lu {
    /// Whether the factors must expose their pivots, as a determinant or a selected inverse needs.
    pub needs_pivots: bool,
}

/// The first of [`Cholesky`], [`Ldl`] and [`Lu`] that suits the matrix.
#[derive(Debug, PartialEq)]
pub(crate) struct Auto {
    /// See [`Lu::needs_pivots`].
    pub needs_pivots: bool,
}

/// A factorisation method. Each is a [`LinearSolver`] that prepares [`CheckedFactors`], and so
/// gets their checks, refinement and fallbacks.
pub(crate) trait DirectMethod: DynEq {
    /// The first factors of `matrix`, or `None` if the method meets a zero pivot.
    fn first_factors<T: Field>(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
    ) -> Result<Option<ScaledFactors<T>>>;

    /// The first multifrontal factorisation that [`Self::first_factors`] tries.
    fn recipe<T: Field>(&self, ctx: &Context, matrix: Matrix<T>) -> Result<Option<Recipe<T>>>;

    /// Whether this method would compute the same factors as `origin`, given that their kind is
    /// `kind`.
    fn agrees_with(&self, origin: &dyn Any, kind: FactorKind) -> bool;

    fn factorize<T: Field>(&self, ctx: &Context, matrix: Matrix<T>) -> Result<CheckedFactors<T>> {
        self.first_factors(ctx, matrix).map(CheckedFactors::new)
    }
}

impl<T: Field, M: DirectMethod> LinearSolver<T> for M {
    fn prepare(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        _: &[Arc<dyn ApproximateSolve<T>>],
    ) -> Result<Box<dyn Prepared<T>>> {
        Ok(Box::new(self.factorize(ctx, matrix)?))
    }

    fn prepare_together(
        &self,
        ctx: &Context,
        matrices: &[Matrix<T>],
    ) -> Result<Vec<Option<Box<dyn Prepared<T>>>>> {
        let recipe =
            |&matrix: &Matrix<T>| matrix.check_finite().and_then(|()| self.recipe(ctx, matrix));
        let recipes =
            matrices.iter().map(|matrix| Ok(keep_numerical(recipe(matrix))?.ok().flatten()));
        let all =
            ScaledFactors::together(ctx, matrices, recipes.collect::<Result<_>>()?)?.into_iter();
        Ok(all.map(|own| own.map(|own| Box::new(CheckedFactors::new(Some(own))) as _)).collect())
    }

    fn can_reuse(&self, prepared: &dyn Prepared<T>, origin: &dyn Any) -> bool {
        let kind = CheckedFactors::of(prepared).ok().and_then(CheckedFactors::kind);
        kind.is_some_and(|kind| self.agrees_with(origin, kind))
    }
}

impl DirectMethod for Cholesky {
    fn first_factors<T: Field>(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
    ) -> Result<Option<ScaledFactors<T>>> {
        ScaledFactors::cholesky(ctx, matrix).map(Some)
    }

    fn recipe<T: Field>(&self, ctx: &Context, matrix: Matrix<T>) -> Result<Option<Recipe<T>>> {
        Recipe::cholesky(ctx, matrix).map(Some)
    }

    fn agrees_with(&self, _: &dyn Any, kind: FactorKind) -> bool {
        kind == FactorKind::Cholesky
    }
}

impl DirectMethod for Ldl {
    fn first_factors<T: Field>(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
    ) -> Result<Option<ScaledFactors<T>>> {
        ScaledFactors::ldl(ctx, matrix)
    }

    fn recipe<T: Field>(&self, ctx: &Context, matrix: Matrix<T>) -> Result<Option<Recipe<T>>> {
        Recipe::ldl(ctx, matrix).map(Some)
    }

    fn agrees_with(&self, _: &dyn Any, kind: FactorKind) -> bool {
        matches!(kind, FactorKind::Ldl | FactorKind::Symmetric)
    }
}

impl DirectMethod for Lu {
    fn first_factors<T: Field>(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
    ) -> Result<Option<ScaledFactors<T>>> {
        ScaledFactors::lu(ctx, matrix, self.needs_pivots)
    }

    fn recipe<T: Field>(&self, ctx: &Context, matrix: Matrix<T>) -> Result<Option<Recipe<T>>> {
        Recipe::lu(ctx, matrix, self.needs_pivots)
    }

    fn agrees_with(&self, _: &dyn Any, kind: FactorKind) -> bool {
        // The other kinds of LU depend on `needs_pivots`.
        kind == FactorKind::Lu
    }
}

/// The choice of [`Auto`], from the way in which each method refuses a matrix.
fn first_that_suits<T: Field, R>(
    cholesky: impl FnOnce() -> Result<R>,
    ldl: impl FnOnce() -> Result<R>,
    lu: impl FnOnce() -> Result<R>,
) -> Result<R> {
    let is_unsymmetric =
        |error: &Error| matches!(error.kind(), ErrorKind::Solver(SolverError::NotHermitian { .. }));
    let found = cholesky().or_else(|error| {
        let is_hopeless =
            !is_numerical(&error) || (is_unsymmetric(&error) && !T::DTYPE.is_complex());
        if is_hopeless { Err(error) } else { ldl() }
    });
    found.or_else(|error| if is_unsymmetric(&error) { lu() } else { Err(error) })
}

impl DirectMethod for Auto {
    fn first_factors<T: Field>(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
    ) -> Result<Option<ScaledFactors<T>>> {
        first_that_suits::<T, _>(
            || Cholesky.first_factors(ctx, matrix),
            || Ldl.first_factors(ctx, matrix),
            || ScaledFactors::lu(ctx, matrix, self.needs_pivots),
        )
    }

    fn recipe<T: Field>(&self, ctx: &Context, matrix: Matrix<T>) -> Result<Option<Recipe<T>>> {
        first_that_suits::<T, _>(
            || Cholesky.recipe(ctx, matrix),
            || Ldl.recipe(ctx, matrix),
            || Recipe::lu(ctx, matrix, self.needs_pivots),
        )
    }

    fn agrees_with(&self, origin: &dyn Any, kind: FactorKind) -> bool {
        kind == FactorKind::Cholesky
            || (origin.is::<Self>()
                && matches!(kind, FactorKind::Ldl | FactorKind::Symmetric | FactorKind::Lu))
    }
}
