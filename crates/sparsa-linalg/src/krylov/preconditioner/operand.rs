//! Preconditioning with other matrices, which are prepared by their own solvers, as a block diagonal.

use std::sync::Arc;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, largest};

use super::{ApproximateInverse, Precondition, Setup};
use crate::matrix::csr::Csr;
use crate::matrix::view::Matrix;
use crate::solver::interface::{
    ApproximateSolve, LinearSolver, OnDevice, Prepared, Report, SolveTask,
};

/// Applies the approximate inverse of each of the solve's auxiliary matrices to its own rows.
#[derive(Debug, PartialEq)]
pub(crate) struct OperandInverse {
    /// The order of each of those matrices.
    pub orders: Vec<usize>,
}

/// The operands' inverses, which work in the user's dtype, adapted to the scaled matrix.
struct ScaledInverse<T> {
    blocks: Vec<(usize, Arc<dyn ApproximateSolve<T>>)>,
    scale: f64,
    is_adjoint: bool,
}

impl<T: Field> Precondition<T> for OperandInverse {
    fn set_up(&self, setup: Setup<T>) -> Result<Box<dyn ApproximateInverse<T::Double>>> {
        // Unusable factors should fail here, and not in the middle of an iteration.
        setup.operands.iter().try_for_each(|inverse| inverse.verify(setup.ctx))?;
        let blocks = self.orders.iter().copied().zip(setup.operands.iter().cloned()).collect();
        Ok(Box::new(ScaledInverse { blocks, scale: setup.scale, is_adjoint: false }))
    }
}

impl<T: Field> ApproximateInverse<T::Double> for ScaledInverse<T> {
    fn apply(
        &self,
        ctx: &Context,
        _: &Csr<T::Double>,
        _: &mut [Vec<T::Double>],
        b: &[T::Double],
        x: &mut [T::Double],
    ) -> Result<()> {
        let conjugated = |value: T| if self.is_adjoint { value.conjugate() } else { value };
        // Normalise first, since a very small residual would underflow in single precision.
        let size = largest(b).max(f64::MIN_POSITIVE);
        let b = memory::collected(b.iter().map(|b| conjugated(b.scaled(1.0 / size).cast())))?;
        let mut found = memory::zeroed(b.len())?;
        let mut start = 0;
        for (order, inverse) in &self.blocks {
            inverse.apply(
                ctx,
                self.is_adjoint,
                &b[start..][..*order],
                &mut found[start..][..*order],
            )?;
            start += order;
        }
        for (x, value) in x.iter_mut().zip(found) {
            *x = conjugated(value.scaled(self.scale)).cast::<T::Double>().scaled(size);
        }
        Ok(())
    }

    fn adjoint(&self, _: &Context) -> Result<Box<dyn ApproximateInverse<T::Double>>> {
        Ok(Box::new(Self { blocks: self.blocks.clone(), is_adjoint: !self.is_adjoint, ..*self }))
    }

    /// The operand's own state is weighed separately.
    fn stored_values(&self) -> usize {
        0
    }
}

/// The solver of an auxiliary matrix that already approximates an inverse. It multiplies by that matrix.
#[derive(Debug, PartialEq)]
pub(crate) struct Multiplier;

impl<T: Field> LinearSolver<T> for Multiplier {
    fn prepare(
        &self,
        _: &Context,
        _: Matrix<T>,
        _: &[Arc<dyn ApproximateSolve<T>>],
    ) -> Result<Box<dyn Prepared<T>>> {
        Ok(Box::new(Self))
    }

    fn on_device(&self) -> Option<OnDevice> {
        Some(OnDevice::Product)
    }
}

impl<T: Field> Prepared<T> for Multiplier {
    fn solve(&self, ctx: &Context, task: SolveTask<T>, x: &mut [T]) -> Result<Report> {
        task.matrix.apply(ctx, task.options.transposed, task.b, x).map(|()| Report::default())
    }

    fn bytes(&self, _: usize) -> usize {
        0
    }
}
