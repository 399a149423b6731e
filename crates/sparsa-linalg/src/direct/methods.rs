//! The direct methods as [`LinearSolver`]s.

use std::any::Any;
use std::sync::Arc;

use sparsa_base::error::{ErrorKind, Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_core::field::Field;

use super::checked::CheckedFactors;
use super::scaled::{FactorKind, ScaledFactors};
use crate::matrix::view::Matrix;
use crate::solver::interface::{ApproximateSolve, DynEq, LinearSolver, Prepared};

/// Cholesky factorisation.
#[derive(Debug, PartialEq)]
pub(crate) struct Cholesky;

/// LDLᴴ factorisation.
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

    fn agrees_with(&self, _: &dyn Any, kind: FactorKind) -> bool {
        kind == FactorKind::Ldl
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

    fn agrees_with(&self, _: &dyn Any, kind: FactorKind) -> bool {
        // The other kinds of LU depend on `needs_pivots`.
        kind == FactorKind::Lu
    }
}

impl DirectMethod for Auto {
    fn first_factors<T: Field>(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
    ) -> Result<Option<ScaledFactors<T>>> {
        Cholesky.first_factors(ctx, matrix).or_else(|error| match error.kind() {
            ErrorKind::Solver(SolverError::NotPositiveDefinite { .. }) => {
                Ldl.first_factors(ctx, matrix)
            }
            ErrorKind::Solver(_) => ScaledFactors::lu(ctx, matrix, self.needs_pivots),
            _ => Err(error),
        })
    }

    fn agrees_with(&self, origin: &dyn Any, kind: FactorKind) -> bool {
        kind == FactorKind::Cholesky
            || (origin.is::<Self>() && matches!(kind, FactorKind::Ldl | FactorKind::Lu))
    }
}
