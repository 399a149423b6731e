//! The traits that a linear solver implements.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use sparsa_base::element::{Complex32, Complex64};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_core::field::Field;

use super::options::SolveOptions;
use crate::matrix::view::Matrix;

/// Equality between trait objects. Every type with `PartialEq` has it.
pub trait DynEq: Any + Debug + Send + Sync {
    /// Whether `other` has the same type and is equal.
    fn dyn_eq(&self, other: &dyn Any) -> bool;
}

impl<S: Any + Debug + Send + Sync + PartialEq> DynEq for S {
    fn dyn_eq(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

/// A method for linear systems with elements of type `T`. Implement it for every [`Field`].
///
/// Equal solvers must prepare a matrix in the same way, since they share what they have prepared.
pub trait LinearSolver<T: Field>: DynEq {
    /// Does the work that does not depend on a right-hand side, such as a factorisation.
    ///
    /// `operands` are the solve's auxiliary matrices, each already prepared by its own solver.
    fn prepare(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        operands: &[Arc<dyn ApproximateSolve<T>>],
    ) -> Result<Box<dyn Prepared<T>>>;

    /// [`Self::prepare`] for an auxiliary matrix that comes with dense `vectors`, as the columns of a
    /// row-major array. By default they are ignored.
    fn prepare_with(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        vectors: &[T],
    ) -> Result<Box<dyn Prepared<T>>> {
        let _ = vectors;
        self.prepare(ctx, matrix, &[])
    }

    /// Checks and prepares a few small matrices with one pattern, where that is faster than one by one.
    /// Those that get no result, as by default, go to [`Self::prepare`].
    fn prepare_together(
        &self,
        ctx: &Context,
        matrices: &[Matrix<T>],
    ) -> Result<Vec<Option<Box<dyn Prepared<T>>>>> {
        let _ = (ctx, matrices);
        Ok(Vec::new())
    }

    /// Validates a matrix before [`Self::prepare`]. By default all its values must be finite.
    fn check(&self, matrix: Matrix<T>) -> Result<()> {
        matrix.check_finite()
    }

    /// Whether the result of [`Self::prepare`] is kept for derivatives and later solves. Keeping it
    /// costs a copy of the values. With or as an auxiliary matrix, it is always kept.
    fn is_worth_keeping(&self) -> bool {
        true
    }

    /// Whether `prepared`, which the different solver `origin` made from the same matrix, is
    /// exactly what this solver would make.
    fn can_reuse(&self, prepared: &dyn Prepared<T>, origin: &dyn Any) -> bool {
        let _ = (prepared, origin);
        false
    }

    /// How a device can do this solver's work. By default the host does it.
    fn on_device(&self) -> Option<OnDevice> {
        None
    }
}

/// The work of a solver that a device can do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnDevice {
    /// The Krylov method of this name. Its preconditioner is the auxiliary matrix, or else the diagonal.
    Iteration(&'static str),
    /// The product with the matrix itself.
    Product,
}

/// A [`LinearSolver`] for all four element types, as a planner holds it.
pub trait AnySolver:
    LinearSolver<f32> + LinearSolver<f64> + LinearSolver<Complex32> + LinearSolver<Complex64>
{
}

impl<S> AnySolver for S where
    S: LinearSolver<f32> + LinearSolver<f64> + LinearSolver<Complex32> + LinearSolver<Complex64>
{
}

/// One matrix, ready to solve: its factors, or the set-up of an iterative method.
pub trait Prepared<T: Field>: Any + Send + Sync {
    /// Writes the solution to the row-major `x`, or fails. It must check its own accuracy. With no
    /// right-hand sides, it reports any failure that it can detect from the matrix alone.
    fn solve(&self, ctx: &Context, task: SolveTask<T>, x: &mut [T]) -> Result<Report>;

    /// Applies an approximate inverse, for use as a preconditioner. By default it is a full solve.
    fn approximate(&self, ctx: &Context, task: SolveTask<T>, x: &mut [T]) -> Result<()> {
        self.solve(ctx, task, x).map(drop)
    }

    /// The approximate size in bytes, for the cache budget. The matrix has this many `entries`.
    fn bytes(&self, entries: usize) -> usize;
}

/// The system `A x = b` for one matrix.
#[derive(Clone, Copy)]
pub struct SolveTask<'a, T> {
    /// The matrix that was prepared.
    pub matrix: Matrix<'a, T>,
    /// The right-hand sides, as the columns of a row-major array.
    pub b: &'a [T],
    /// An initial guess in the shape of `b`.
    pub guess: Option<&'a [T]>,
    /// The options of this solve.
    pub options: SolveOptions,
}

impl<'a, T> SolveTask<'a, T> {
    /// The system with no guess and the default options.
    pub fn new(matrix: Matrix<'a, T>, b: &'a [T]) -> Self {
        Self { matrix, b, guess: None, options: SolveOptions::default() }
    }
}

/// What a solver reports along with its solution.
#[derive(Debug, Clone, Default)]
pub struct Report {
    /// How many columns the solver filled with NaN on purpose. If there are none, a solution that
    /// is not finite counts as an overflow.
    pub failed_columns: usize,
    /// For each column of an iteration, its steps and whether it has converged.
    pub iterations: Vec<(usize, bool)>,
}

/// An auxiliary matrix of a solve, together with what its own solver has prepared.
pub trait ApproximateSolve<T>: Send + Sync {
    /// Fails if the solver cannot work with this matrix.
    fn verify(&self, ctx: &Context) -> Result<()>;

    /// Applies [`Prepared::approximate`] to `b`, with the matrix or its transpose.
    fn apply(&self, ctx: &Context, transposed: bool, b: &[T], x: &mut [T]) -> Result<()>;
}
