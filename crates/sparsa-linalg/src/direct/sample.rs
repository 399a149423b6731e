//! The primitive and the planner that draw samples from a Gaussian with a given precision matrix.

use std::sync::Arc;

use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::structure::{Operand, Structure};
use sparsa_core::field::Field;
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::plan;
use sparsa_core::program::{
    Builder, Inputs, Mode, Primitive, Residuals, Site, Var, per_input, sum_of_terms,
};

use super::checked::CheckedFactors;
use super::eliminate::sample_by_elimination;
use super::fill::Fill;
use super::methods::Cholesky;
use crate::matrix::stack::Extent;
use crate::matrix::view::Matrix;
use crate::planning::square_matrices;
use crate::solver::bound::{BoundSolver, MatrixKernel, SolverConfig};
use crate::solver::interface::Prepared;
use crate::solver::options::OnFailure;
use crate::solver::plan::apply_kernel;

/// `L⁻ᴴ z` for the operand `z`, where `L` is the Cholesky factor in the fill-reducing order.
#[derive(Debug, Clone)]
struct Sample(Arc<BoundSolver>);

impl Sample {
    /// A derivative in `mode` of the same sample by explicit elimination, which is differentiable.
    fn through_elimination(
        &self,
        b: &mut Builder,
        site: Site,
        mode: &Mode,
        seed: &Var,
    ) -> Result<Var> {
        let fill = Fill::of(&Context::alone(), &self.0)?;
        let explicit =
            |b: &mut Builder, own: &[Var]| sample_by_elimination(b, &fill, &own[0], &own[1]);
        Ok(b.derivative_of(explicit, &site.inputs[1..], mode, [seed])?.remove(0))
    }
}

impl MatrixKernel for Sample {
    const OPERANDS: Extent = Extent::PerRow;
    const OUTPUT: Extent = Extent::PerRow;

    fn solver(&self) -> &Arc<BoundSolver> {
        &self.0
    }

    fn compute<T: Field>(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        prepared: Result<&dyn Prepared<T>>,
        operands: &[&[T]],
        out: &mut [T],
    ) -> Result<()> {
        CheckedFactors::of(prepared?)?.sample(ctx, matrix, operands[0], out)?;
        matrix.check_result(operands, out)
    }
}

impl Primitive for Sample {
    fn name(&self) -> &'static str {
        "sample"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        self.run_batch(ctx, inputs, outputs)
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let sum = sum_of_terms(b, &tangents[1..], |b, input, tangent| match input {
            0 => {
                self.through_elimination(b, site, &Mode::Jvp { moving: vec![true, false] }, tangent)
            }
            _ => self.step(b, site.inputs, std::slice::from_ref(tangent)),
        });
        Ok(vec![sum?])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        per_input(given, wanted, |input, given| {
            let mode = Mode::Vjp { wanted: vec![input == 1, input == 2], given: vec![true] };
            self.through_elimination(b, site, &mode, given)
        })
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.0.weigh(scale);
    }
}

/// Turns standard normal `z`, which is shaped like a right-hand side, into draws whose covariance
/// is the inverse of the positive definite `a`.
pub fn sample(ctx: &Context, a: &Structure, z: &Operand, on_failure: OnFailure) -> Result<Planned> {
    plan(ctx, "sample", |b| {
        let (a, z) = (b.sparse(a), b.operand(z));
        let a = square_matrices(b, a)?;
        let config = SolverConfig::new(Cholesky, on_failure);
        let solver = BoundSolver::new(ctx, "sample", a.pattern(), config)?;
        apply_kernel(b, &Sample(Arc::new(solver)), &a, z)
    })
}
