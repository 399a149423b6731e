//! The planners of all operations. They work on the last two dimensions of a tensor.
//!
//! Those defined here only turn [`Settings`] into a solver, and call the planner of their subject.

use std::sync::Arc;

use sparsa_base::error::{Error, Result, named};
use sparsa_base::executor::Context;
use sparsa_base::structure::{Operand, Structure};
use sparsa_core::ops::Planned;

use crate::direct::{determinant, selected_inverse as inverse};
use crate::krylov::preconditioner::operand::{Multiplier, OperandInverse};
use crate::settings::{Method, Settings};
use crate::solver;
use crate::solver::bound::SolverConfig;
use crate::solver::options::OnFailure;

pub use crate::direct::sample::sample;
pub use crate::direct::triangular::solve_triangular;
pub use crate::eigen::plan::{eigsh, svds};
pub use crate::expm::plan::expm_multiply;
pub use crate::lstsq::plan::lstsq;
pub use crate::planning::solution_shape;
pub use crate::solver::plan::{SolveInputs, solve_with};

/// The optional arguments of [`solve`]. Their operands follow `a` and `rhs`, in this order.
#[derive(Debug, Clone, Copy, Default)]
pub struct Extras<'a> {
    /// Whether to solve with the conjugate transpose.
    pub adjoint: bool,
    /// The initial guess of an iterative method.
    pub guess: Option<&'a Operand>,
    /// A matrix that preconditions an iterative method: by its factors from this direct method, or without
    /// one as an approximate inverse.
    pub preconditioner: Option<(&'a Structure, Option<Method>)>,
}

/// Solves `a x = rhs`, with the shapes of [`solve_with`].
pub fn solve(
    ctx: &Context,
    a: &Structure,
    rhs: &Operand,
    settings: Settings,
    Extras { adjoint, guess, preconditioner }: Extras,
) -> Result<Planned> {
    named("solve", || {
        if guess.is_some() || preconditioner.is_some() {
            settings.method.check_iterative("x0 and preconditioners")?;
        }
        let inputs = SolveInputs { adjoint, guess, operands: &[] };
        let Some((matrix, method)) = preconditioner else {
            return solve_with(ctx, a, rhs, settings.solver()?, inputs);
        };
        if method.is_some_and(Method::is_iterative) {
            let expected = "a Factorization needs a direct method";
            return Err(Error::value("preconditioner", "an iteration", expected));
        }
        let (shape, given) = (a.shape(), matrix.shape());
        if given != shape && !(given.len() == 2 && shape.ends_with(&given)) {
            let rule = "a preconditioner needs the shape of A, or that of one matrix";
            return Err(Error::mismatch(&shape, &given, rule));
        }
        let config = settings.solver_with(Arc::new(OperandInverse { operand: 0 }))?;
        let multiplier = Ok(SolverConfig::new(Multiplier, OnFailure::Raise));
        let operands = &[(matrix, method.map_or(multiplier, |own| Settings::from(own).solver())?)];
        solve_with(ctx, a, rhs, config, SolveInputs { operands, ..inputs })
    })
}

/// Factorises `a`, or sets up an iterative method, or fails. The result is empty: the residuals
/// of the run hold the factors, for later runs of [`solve`].
pub fn factorize(ctx: &Context, a: &Structure, settings: Settings) -> Result<Planned> {
    solver::plan::factorize(ctx, a, named("factorize", || settings.solver())?)
}

/// The logarithm of the determinant of each matrix. It is an error if there is none.
pub fn logdet(ctx: &Context, a: &Structure, settings: Settings) -> Result<Planned> {
    determinant::logdet(ctx, a, named("logdet", || settings.pivoting_solver())?)
}

/// The [`DeterminantSign`](crate::DeterminantSign) and the [`LogDet`](crate::LogDet) of each
/// matrix, stacked along a new first dimension.
///
/// For a complex dtype the front end moves the angle into the sign: its results are
/// `sign · exp(i · Im log)` and `Re log`.
pub fn slogdet(ctx: &Context, a: &Structure, settings: Settings) -> Result<Planned> {
    determinant::slogdet(ctx, a, named("slogdet", || settings.pivoting_solver())?)
}

/// The entries of the inverse at the stored positions of `a`.
pub fn selected_inverse(ctx: &Context, a: &Structure, settings: Settings) -> Result<Planned> {
    inverse::selected_inverse(ctx, a, named("selected_inverse", || settings.pivoting_solver())?)
}
