//! Multigrid that is set up once, and then preconditions other solves.

use std::sync::{Arc, OnceLock};

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_core::field::{Field, all_finite};

use super::packed::{Packing, Workspaces, check_hermitian};
use super::preconditioner::ApproximateInverse;
use super::preconditioner::multigrid::{Modes, Multigrid};
use crate::matrix::csr::Csr;
use crate::matrix::error::keep_numerical;
use crate::matrix::square::get_or_try_init;
use crate::matrix::view::Matrix;
use crate::solver::interface::{ApproximateSolve, LinearSolver, Prepared, Report, SolveTask};

/// The solver of an auxiliary matrix whose approximate inverse is one cycle of multigrid.
#[derive(Debug, PartialEq)]
pub(crate) struct Cycle {
    /// The number of unknowns at a node.
    pub blocksize: usize,
}

type Inverted<W> = (Csr<W>, Box<dyn ApproximateInverse<W>>);

struct PreparedCycle<W: Field> {
    packing: Packing,
    own: Inverted<W>,
    /// Built for the first transposed use. `None` if the matrix is Hermitian.
    adjoint: Option<OnceLock<Inverted<W>>>,
    workspaces: Workspaces<W>,
}

impl<T: Field> LinearSolver<T> for Cycle {
    fn prepare(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        _: &[Arc<dyn ApproximateSolve<T>>],
    ) -> Result<Box<dyn Prepared<T>>> {
        self.prepare_with(ctx, matrix, &[])
    }

    /// `vectors` are the near-null vectors.
    fn prepare_with(
        &self,
        ctx: &Context,
        given: Matrix<T>,
        vectors: &[T],
    ) -> Result<Box<dyn Prepared<T>>> {
        if !all_finite(vectors) {
            return Err(Error::value("B", "not finite", "near-null vectors must be finite"));
        }
        let (packing, matrix) = Packing::of(ctx, given, Some(self.blocksize))?;
        let is_hermitian =
            keep_numerical(check_hermitian(ctx, given, &matrix, &matrix.diagonal()?))?.is_ok();
        let vectors = packing.rows(vectors, vectors.len() / given.order())?;
        let modes = Modes::new(given.order(), self.blocksize, vectors)?;
        let inverse = Multigrid::new(ctx, &matrix, modes, T::EPSILON, is_hermitian)?;
        let (adjoint, workspaces) =
            ((!is_hermitian).then(OnceLock::new), Workspaces(Default::default()));
        Ok(Box::new(PreparedCycle {
            packing,
            own: (matrix, Box::new(inverse)),
            adjoint,
            workspaces,
        }))
    }
}

impl<T: Field> Prepared<T> for PreparedCycle<T::Double> {
    fn solve(&self, ctx: &Context, task: SolveTask<T>, x: &mut [T]) -> Result<Report> {
        let (matrix, inverse) = match self.adjoint.as_ref().filter(|_| task.options.transposed) {
            Some(cell) => {
                get_or_try_init(cell, || Ok((self.own.0.adjoint(ctx)?, self.own.1.adjoint(ctx)?)))?
            }
            None => &self.own,
        };
        if !x.is_empty() {
            self.workspaces.apply(
                ctx,
                (&self.packing, matrix, &**inverse),
                task.options.transposed,
                task.b,
                x,
            )?;
        }
        Ok(Report::default())
    }

    fn bytes(&self, _: usize) -> usize {
        2 * (self.own.0.stored_values() + self.own.1.stored_values()) * size_of::<T::Double>()
    }
}
