//! The primitive of `solve_ex`: a solve that may run out of steps, with its report.

use std::sync::Arc;

use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite, largest};
use sparsa_core::program::{Inputs, Primitive, Residuals};

use super::bound::{BoundSolver, MatrixKernel};
use super::interface::{Prepared, SolveTask};
use super::options::SolveOptions;
use crate::matrix::stack::Extent;
use crate::matrix::view::Matrix;

/// The number of arrays that an [`Attempt`] gives.
pub(super) const PARTS: usize = 4;

/// Solves without derivatives. The operands, `b` and optionally a guess, come [`PARTS`] times side by side.
/// In their place it gives `x`, and in every row 1 if the column has failed, the steps, and `‖b − A x‖ / ‖b‖`.
#[derive(Debug, Clone)]
pub(super) struct Attempt {
    pub solver: Arc<BoundSolver>,
    pub options: SolveOptions,
}

impl MatrixKernel for Attempt {
    const OPERANDS: Extent = Extent::PerRow;
    const OUTPUT: Extent = Extent::PerRow;

    fn solver(&self) -> &Arc<BoundSolver> {
        &self.solver
    }

    fn compute<T: Field>(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        prepared: Result<&dyn Prepared<T>>,
        operands: &[&[T]],
        out: &mut [T],
    ) -> Result<()> {
        let width = out.len() / matrix.order() / PARTS;
        let first = |all: &[T]| {
            memory::collected(
                (0..out.len() / PARTS).map(|at| all[at / width * PARTS * width + at % width]),
            )
        };
        let (b, guess) = (first(operands[0])?, operands.get(1).map(|own| first(own)).transpose()?);
        let (mut x, mut product) = (memory::zeroed(b.len())?, memory::zeroed(b.len())?);
        let options = SolveOptions { may_fall_short: true, ..self.options };
        let report = prepared?.solve(
            ctx,
            SolveTask { matrix, b: &b, guess: guess.as_deref(), options },
            &mut x,
        )?;
        if report.failed_columns == 0 && report.iterations.iter().all(|own| own.1) {
            matrix.check_result(operands, &x)?;
        }
        matrix.apply(ctx, options.transposed, &x, &mut product)?;
        for k in 0..width {
            let column = |all: &[T]| memory::collected(all[k..].iter().step_by(width).copied());
            let (b, x, product) = (column(&b)?, column(&x)?, column(&product)?);
            let unit = largest(&b).max(f64::MIN_POSITIVE);
            let square = |value: T| (value.modulus() / unit).powi(2);
            let left: f64 = b.iter().zip(product).map(|(&b, product)| square(b - product)).sum();
            let residual = (left / b.iter().map(|&b| square(b)).sum::<f64>().max(1.0)).sqrt();
            let (steps, has_converged) =
                report.iterations.get(k).copied().unwrap_or((0, all_finite(&x)));
            for (row, x) in out.chunks_exact_mut(PARTS * width).zip(x) {
                let parts =
                    [x, f64::from(!has_converged).cast(), (steps as f64).cast(), residual.cast()];
                row[k..].iter_mut().step_by(width).zip(parts).for_each(|(out, part)| *out = part);
            }
        }
        Ok(())
    }
}

impl Primitive for Attempt {
    fn name(&self) -> &'static str {
        "solve_ex"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        self.run_batch(ctx, inputs, outputs)
    }

    fn is_constant(&self) -> bool {
        true
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.solver.weigh(scale);
    }
}
