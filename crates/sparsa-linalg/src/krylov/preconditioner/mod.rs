//! Preconditioners, and the traits that they implement.

pub(crate) mod incomplete;
pub(crate) mod jacobi;
pub(crate) mod multigrid;
pub(crate) mod operand;

use std::sync::Arc;

use sparsa_base::element::{Complex32, Complex64};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_core::field::Field;

use crate::matrix::csr::Csr;
use crate::solver::interface::{ApproximateSolve, DynEq};

/// A preconditioner for matrices with elements of type `T`. Implement it for every [`Field`].
///
/// Equal preconditioners must have the same set-up, since they share it.
pub trait Precondition<T: Field>: DynEq {
    /// Builds the approximate inverse of one matrix.
    fn set_up(&self, setup: Setup<T>) -> Result<Box<dyn ApproximateInverse<T::Double>>>;

    /// Whether the matrix must be Hermitian positive definite. `is_hermitian` is as in [`Setup`].
    fn needs_definite(&self, is_hermitian: bool) -> bool {
        let _ = is_hermitian;
        false
    }

    /// If the matrix may be renumbered for speed, the number of consecutive rows that must stay together.
    fn renumbers(&self) -> Option<usize> {
        None
    }
}

/// A preconditioner for all four element types, as a solver holds it.
pub trait AnyPreconditioner:
    Precondition<f32> + Precondition<f64> + Precondition<Complex32> + Precondition<Complex64>
{
}

impl<P> AnyPreconditioner for P where
    P: Precondition<f32> + Precondition<f64> + Precondition<Complex32> + Precondition<Complex64>
{
}

/// What a preconditioner is built from.
#[derive(Clone, Copy)]
pub struct Setup<'a, T: Field> {
    /// The threads.
    pub ctx: &'a Context<'a>,
    /// The user's matrix in double precision, divided by `scale`.
    pub matrix: &'a Csr<T::Double>,
    /// The largest magnitude in the user's matrix.
    pub scale: f64,
    /// Whether the method is one for Hermitian matrices. The approximate inverse must then be
    /// Hermitian positive definite.
    pub is_hermitian: bool,
    /// The auxiliary matrices of the solve, which are not scaled.
    pub operands: &'a [Arc<dyn ApproximateSolve<T>>],
    /// Makes the error for a matrix that turns out not to be positive definite.
    pub not_definite: &'a dyn Fn() -> Error,
}

/// A fixed linear map that approximates the inverse of one matrix.
pub trait ApproximateInverse<W: Field>: Send + Sync {
    /// Writes `x ≈ matrix⁻¹ b` for one vector. `workspace` comes from [`Self::workspace`].
    fn apply(
        &self,
        ctx: &Context,
        matrix: &Csr<W>,
        workspace: &mut [Vec<W>],
        b: &[W],
        x: &mut [W],
    ) -> Result<()>;

    /// The conjugate transpose of this map, for the solves of reverse-mode derivatives.
    fn adjoint(&self, ctx: &Context) -> Result<Box<dyn ApproximateInverse<W>>>;

    /// The approximate number of stored values, for the cache budget.
    fn stored_values(&self) -> usize;

    /// Allocates the scratch vectors that one iteration passes to every [`Self::apply`].
    fn workspace(&self) -> Result<Vec<Vec<W>>> {
        Ok(Vec::new())
    }

    /// The diagonal, if this map is a diagonal matrix. CG then fuses it with another pass.
    fn as_diagonal(&self) -> Option<&[W]> {
        None
    }
}
