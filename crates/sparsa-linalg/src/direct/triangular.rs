//! Forward and backward substitution.

use std::sync::Arc;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::structure::{Operand, Structure};
use sparsa_core::field::Field;
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::plan;

use crate::matrix::square::entries;
use crate::matrix::view::Matrix;
use crate::planning::square_matrices;
use crate::solver::bound::{BoundSolver, SolverConfig};
use crate::solver::interface::{ApproximateSolve, LinearSolver, Prepared, Report, SolveTask};
use crate::solver::options::OnFailure;
use crate::solver::plan::apply_kernel;
use crate::solver::solve::Solve;

/// The solver for a triangular matrix, which must store nothing in its other triangle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Triangular {
    /// Whether the matrix is upper triangular.
    pub upper: bool,
    /// Whether the diagonal is all ones. It is then not stored.
    pub unit: bool,
}

impl<T: Field> LinearSolver<T> for Triangular {
    fn prepare(
        &self,
        _: &Context,
        _: Matrix<T>,
        _: &[Arc<dyn ApproximateSolve<T>>],
    ) -> Result<Box<dyn Prepared<T>>> {
        Ok(Box::new(*self))
    }

    fn is_worth_keeping(&self) -> bool {
        false
    }
}

impl<T: Field> Prepared<T> for Triangular {
    fn solve(&self, ctx: &Context, task: SolveTask<T>, x: &mut [T]) -> Result<Report> {
        let (matrix, b, transposed) = (task.matrix, task.b, task.options.transposed);
        let (rows, order) = (matrix.square.rows(transposed)?, matrix.order());
        let (width, backward) = (b.len() / order, self.upper != transposed);
        x.copy_from_slice(b);
        for step in 0..order {
            if step % (1 << 16) == 0 {
                ctx.check_interrupt()?;
            }
            let row = if backward { order - 1 - step } else { step };
            let (before, rest) = x.split_at_mut(row * width);
            let (own, after) = rest.split_at_mut(width);
            let (solved, first) = if backward { (&*after, row + 1) } else { (&*before, 0) };
            let mut pivot = if self.unit { T::one() } else { T::ZERO };
            for (column, slot) in entries(rows, row) {
                let value = matrix.values[slot];
                if column == row {
                    pivot = value;
                } else {
                    let solved = &solved[(column - first) * width..][..width];
                    own.iter_mut().zip(solved).for_each(|(own, &solved)| *own -= value * solved);
                }
            }
            if pivot == T::ZERO {
                return Err(matrix.singular(format!("its diagonal is zero in row {row}")));
            }
            own.iter_mut().for_each(|own| *own = own.over(pivot));
        }
        Ok(Report::default())
    }

    fn bytes(&self, _: usize) -> usize {
        0
    }
}

/// Like [`solve`](crate::ops::solve), but it reads only one triangle of `a`.
pub fn solve_triangular(
    ctx: &Context,
    a: &Structure,
    rhs: &Operand,
    triangle: Triangular,
    on_failure: OnFailure,
) -> Result<Planned> {
    const NAME: &str = "solve_triangular";
    plan(ctx, NAME, |b| {
        let (a, rhs) = (b.sparse(a), b.operand(rhs));
        let (a, gap) = (square_matrices(b, a)?, i64::from(triangle.unit));
        let a = b.band(a, if triangle.upper { [gap, i64::MAX] } else { [i64::MIN, -gap] })?;
        let solver =
            BoundSolver::new(ctx, NAME, a.pattern(), SolverConfig::new(triangle, on_failure))?;
        apply_kernel(b, &Solve::new(Arc::new(solver)), &a, rhs)
    })
}
