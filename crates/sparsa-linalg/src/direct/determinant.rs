//! The primitives and planners of `logdet` and `slogdet`.

use std::sync::Arc;

use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::element::Complex64;
use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::structure::Structure;
use sparsa_core::dense::Arithmetic;
use sparsa_core::field::Field;
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::plan;
use sparsa_core::program::{Builder, Inputs, Primitive, Residuals, Site, Var};

use super::checked::CheckedFactors;
use super::selected_inverse::SelectedInverse;
use crate::matrix::error::is_singular;
use crate::matrix::stack::Extent;
use crate::matrix::view::Matrix;
use crate::planning::{batch_and_order, remap_last_axis, square_matrices};
use crate::solver::bound::{BoundSolver, MatrixKernel, SolverConfig};
use crate::solver::interface::Prepared;

/// The logarithm of the determinant of each matrix. For a real dtype, that of its absolute value.
#[derive(Debug, Clone)]
pub struct LogDet {
    solver: Arc<BoundSolver>,
    /// Whether a zero determinant, or a negative one of a real matrix, is an error.
    requires_logarithm: bool,
}

/// The determinant divided by `exp` of its [`LogDet`]: 0 for a singular matrix, −1 for a real one
/// with a negative determinant, and otherwise 1.
#[derive(Debug, Clone)]
pub struct DeterminantSign(Arc<BoundSolver>);

/// The sign and the complex logarithm of the determinant of one matrix.
fn sign_and_log<T: Field>(
    ctx: &Context,
    matrix: Matrix<T>,
    prepared: Result<&dyn Prepared<T>>,
    requires_logarithm: bool,
) -> Result<(f64, Complex64)> {
    // An error may rest on less evidence than a silent determinant of zero. For the latter, a pivot
    // must be at rounding level, with a margin for growth.
    let suspect =
        if requires_logarithm { T::EPSILON.powf(0.25) } else { (64.0 * T::EPSILON).max(1e-11) };
    let factors = prepared.and_then(CheckedFactors::of);
    let (phase, log) = match factors.and_then(|own| own.determinant(ctx, matrix, suspect)) {
        Err(error) if !requires_logarithm && is_singular(&error) => {
            (Complex64::ZERO, f64::NEG_INFINITY)
        }
        found => found.map(|found| (found.phase, found.log))?,
    };
    let sign = if T::DTYPE.is_complex() { phase.norm().round() } else { phase.re };
    if requires_logarithm && sign < 0.0 {
        return Err(SolverError::NegativeDeterminant { member: matrix.member }.into());
    }
    // Adding zero turns −0 into +0, so that a negative determinant has the angle +π.
    Ok((sign, Complex64::new(log, (phase.im + 0.0).atan2(phase.re))))
}

impl LogDet {
    /// Adds the step for the gradient, which is `A⁻ᵀ` on the pattern.
    fn gradient(&self, b: &mut Builder, site: Site) -> Result<Var> {
        let mut inverse = SelectedInverse::new(self.solver.clone());
        inverse.requires_logarithm = self.requires_logarithm;
        inverse.step(b, site.inputs, &[])
    }
}

impl MatrixKernel for LogDet {
    const OPERANDS: Extent = Extent::PerMatrix;
    const OUTPUT: Extent = Extent::PerMatrix;

    fn solver(&self) -> &Arc<BoundSolver> {
        &self.solver
    }

    fn compute<T: Field>(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        prepared: Result<&dyn Prepared<T>>,
        _: &[&[T]],
        out: &mut [T],
    ) -> Result<()> {
        sign_and_log(ctx, matrix, prepared, self.requires_logarithm)
            .map(|(_, log)| out.fill(log.cast()))
    }
}

impl Primitive for LogDet {
    fn name(&self) -> &'static str {
        "logdet"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        self.run_batch(ctx, inputs, outputs)
    }

    /// `d log det A = tr(A⁻¹ dA)`.
    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let Some(tangent) = &tangents[1] else { return Ok(vec![None]) };
        let gradient = self.gradient(b, site)?;
        let terms = b.arithmetic(Arithmetic::Mul, &gradient, tangent)?;
        Ok(vec![Some(remap_last_axis(b, &self.solver.stack.owners.transposed(), &terms))])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        let Some(given) = &given[0] else { return Ok(Vec::new()) };
        let gradient = self.gradient(b, site)?;
        let weights = remap_last_axis(b, &self.solver.stack.owners, given);
        Ok(vec![None, Some(b.arithmetic(Arithmetic::Mul, &gradient, &weights)?)])
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.solver.weigh(scale);
    }
}

impl MatrixKernel for DeterminantSign {
    const OPERANDS: Extent = Extent::PerMatrix;
    const OUTPUT: Extent = Extent::PerMatrix;
    const OF_EMPTY: f64 = 1.0;

    fn solver(&self) -> &Arc<BoundSolver> {
        &self.0
    }

    fn compute<T: Field>(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        prepared: Result<&dyn Prepared<T>>,
        _: &[&[T]],
        out: &mut [T],
    ) -> Result<()> {
        sign_and_log(ctx, matrix, prepared, false).map(|(sign, _)| out.fill(sign.cast()))
    }
}

impl Primitive for DeterminantSign {
    fn name(&self) -> &'static str {
        "sign"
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
        self.0.weigh(scale);
    }
}

/// Plans [`ops::logdet`](crate::ops::logdet) with a direct solver.
pub(crate) fn logdet(ctx: &Context, a: &Structure, config: SolverConfig) -> Result<Planned> {
    plan(ctx, "logdet", |b| {
        let sparse = b.sparse(a);
        let sparse = square_matrices(b, sparse)?;
        let solver = Arc::new(BoundSolver::new(ctx, "logdet", sparse.pattern(), config)?);
        let log =
            LogDet { solver, requires_logarithm: true }.prepared_step(b, sparse.flat(), &[])?;
        Ok(log.reshaped(batch_and_order(a)?.0))
    })
}

/// Plans [`ops::slogdet`](crate::ops::slogdet) with a direct solver.
pub(crate) fn slogdet(ctx: &Context, a: &Structure, config: SolverConfig) -> Result<Planned> {
    plan(ctx, "slogdet", |b| {
        let sparse = b.sparse(a);
        let sparse = square_matrices(b, sparse)?;
        let solver = Arc::new(BoundSolver::new(ctx, "slogdet", sparse.pattern(), config)?);
        let matrix = [solver.prepare_step(b, &sparse.flat(), &[]), sparse.flat()];
        let sign = DeterminantSign(solver.clone()).step(b, &matrix, &[])?;
        let log = LogDet { solver, requires_logarithm: false }.step(b, &matrix, &[])?;
        let row = [&[1][..], &batch_and_order(a)?.0].concat();
        b.concat(&[sign, log].map(|part| part.reshaped(&row[..])), 0)
    })
}
