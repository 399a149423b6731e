//! The state of an iteration on one right-hand side, and the trait of the methods that drive it.

use sparsa_base::error::{Error, Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::Field;

use super::equilibration::{Equilibration, weighted_norm};
use super::null_space::ConstantNullSpace;
use super::preconditioner::ApproximateInverse;
use crate::matrix::csr::Csr;
use crate::matrix::vectors::{combine, inner};
use crate::solver::interface::DynEq;
use crate::solver::options::SolveOptions;

/// The class of matrices that a Krylov method accepts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MatrixClass {
    General,
    Hermitian,
    PositiveDefinite,
}

/// A Krylov method. Scaling, null spaces, restarts and the convergence test are not its concern.
pub(crate) trait KrylovMethod: DynEq {
    /// The name in error messages.
    const NAME: &'static str;
    const ACCEPTS: MatrixClass;

    /// Improves `x`, which starts as zeros, while [`Iteration::proceeds`] and until a breakdown.
    /// `residual` is that of `x`, has the norm `left`, and may be overwritten.
    fn iterate<W: Field>(
        it: &mut Iteration<W>,
        x: &mut [W],
        residual: &mut [W],
        left: f64,
    ) -> Result<()>;
}

type Iterate<W> = fn(&mut Iteration<W>, &mut [W], &mut [W], f64) -> Result<()>;

/// A [`KrylovMethod`] for one element type.
#[derive(Clone, Copy)]
pub(super) struct MethodTable<W: Field> {
    pub name: &'static str,
    pub is_hermitian: bool,
    pub iterate: Iterate<W>,
}

/// A matrix, or its adjoint, with all that an iteration needs to know about it.
pub(super) struct PreconditionedMatrix<W: Field> {
    pub matrix: Csr<W>,
    pub preconditioner: Box<dyn ApproximateInverse<W>>,
    /// The known part of the null space. Solutions have no component in it.
    pub null_space: ConstantNullSpace,
    /// The known part of the adjoint's null space. Residuals have no component in it.
    pub left_null_space: ConstantNullSpace,
    pub equilibration: Equilibration,
    /// The machine epsilon of the user's dtype.
    pub precision: f64,
    /// The index of the matrix in its batch, for error messages.
    pub member: Option<usize>,
}

/// An iteration on one right-hand side.
pub(crate) struct Iteration<'a, W: Field> {
    pub ctx: &'a Context<'a>,
    pub(super) method: MethodTable<W>,
    pub(super) system: &'a PreconditionedMatrix<W>,
    pub(super) options: SolveOptions,
    workspace: Vec<Vec<W>>,
    /// The row weights that a method for general matrices iterates with, and a scratch vector.
    weights: Option<(&'a [f64], Vec<W>)>,
    /// The row weights of the norm that a Hermitian method monitors.
    norm_weights: Option<&'a [f64]>,
    pub(super) maxiter: usize,
    pub(super) iterations: usize,
    /// The norm that the residual has to reach.
    pub target: f64,
}

impl<'a, W: Field> Iteration<'a, W> {
    pub(super) fn new(
        ctx: &'a Context,
        method: MethodTable<W>,
        system: &'a PreconditionedMatrix<W>,
        options: SolveOptions,
    ) -> Result<Self> {
        let order = system.matrix.shape()[0];
        let (weights, norm_weights) = match system.equilibration.for_iterating() {
            Some(weights) if !method.is_hermitian => {
                (Some((weights, memory::zeroed(order)?)), None)
            }
            weights => (None, weights),
        };
        Ok(Self {
            ctx,
            method,
            system,
            options,
            workspace: system.preconditioner.workspace()?,
            weights,
            norm_weights,
            maxiter: options.stopping.maxiter_for(order),
            iterations: 0,
            target: 0.0,
        })
    }

    pub fn order(&self) -> usize {
        self.system.matrix.shape()[0]
    }

    /// Allocates `N` zero vectors.
    pub fn vectors<const N: usize>(&self) -> Result<[Vec<W>; N]> {
        let mut vectors = [const { Vec::new() }; N];
        vectors
            .iter_mut()
            .try_for_each(|own| memory::zeroed(self.order()).map(|zeros| *own = zeros))?;
        Ok(vectors)
    }

    /// Multiplies each row of `vector` by the weight that the method iterates with.
    pub fn apply_weights(&self, vector: &mut [W]) {
        let weights = self.weights.iter().flat_map(|weights| weights.0);
        vector.iter_mut().zip(weights).for_each(|(value, &weight)| *value = value.scaled(weight));
    }

    /// The weighted norm that a Hermitian method monitors, or `None` if it monitors the plain norm.
    /// Weighting the rows of the matrix itself would make it non-Hermitian.
    pub fn weighted_norm(&self, residual: &[W]) -> Option<f64> {
        self.norm_weights.map(|weights| weighted_norm(residual, weights))
    }

    /// `out = A vector`, with the left null space removed and the row weights applied.
    pub fn apply(&self, vector: &[W], out: &mut [W]) -> Result<()> {
        self.system.matrix.apply(self.ctx, vector, out)?;
        self.system.left_null_space.remove(out);
        self.apply_weights(out);
        Ok(())
    }

    /// Does [`Self::apply`], and returns the inner product of `vector` with `out`.
    pub fn quadratic_form(&self, vector: &[W], out: &mut [W]) -> Result<f64> {
        if self.system.left_null_space.is_empty() {
            return Ok(self.system.matrix.quadratic_form(self.ctx, vector, out)?.real());
        }
        self.apply(vector, out)?;
        Ok(inner(self.ctx, vector, out)?.real())
    }

    /// The diagonal that [`Self::precondition`] multiplies by, if that is all it does.
    pub fn diagonal(&self) -> Option<&'a [W]> {
        self.system.preconditioner.as_diagonal().filter(|_| self.system.null_space.is_empty())
    }

    /// Applies the preconditioner, as an approximate inverse of [`Self::apply`].
    pub fn precondition(&mut self, vector: &[W], out: &mut [W]) -> Result<()> {
        let vector = self.weights.as_mut().map_or(vector, |(weights, plain)| {
            for ((plain, value), &weight) in plain.iter_mut().zip(vector).zip(*weights) {
                *plain = value.scaled(if weight > 0.0 { weight.recip() } else { 0.0 });
            }
            plain
        });
        let PreconditionedMatrix { matrix, preconditioner, null_space, .. } = self.system;
        preconditioner.apply(self.ctx, matrix, &mut self.workspace, vector, out)?;
        null_space.remove(out);
        Ok(())
    }

    /// Counts one more iteration and returns true, unless the norm `residual` has reached the
    /// target or `maxiter` is used up.
    pub fn proceeds(&mut self, residual: f64) -> Result<bool> {
        self.ctx.check_interrupt()?;
        let proceeds = self.iterations < self.maxiter && residual > self.target;
        self.iterations += usize::from(proceeds);
        Ok(proceeds)
    }

    pub fn not_definite(&self) -> Error {
        SolverError::NotPositiveDefinite { member: self.system.member }.into()
    }

    /// Overwrites `product` with `b − product`, and returns the norm of that.
    pub fn subtract_from(&self, b: &[W], product: &mut [W]) -> Result<f64> {
        let one = 1.0.cast::<W>();
        combine(self.ctx, product, -one, &[(one, b)])
    }
}
