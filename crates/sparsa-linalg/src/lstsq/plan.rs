//! The planner of `lstsq`.

use std::sync::Arc;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::remap::Remap;
use sparsa_base::structure::{Operand, Structure};
use sparsa_base::{memory, shape};
use sparsa_core::dense::Arithmetic;
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::plan;

use super::solver::LeastSquares;
use crate::planning::{apply_to_columns, as_columns, augmented, sparse_matrices};
use crate::solver::bound::{BoundSolver, MatrixKernel, SolverConfig};
use crate::solver::options::OnFailure;
use crate::solver::solve::Solve;

/// The minimum-norm `x` that minimises `‖a x − rhs‖² + damp² ‖x‖²`, with the shapes of
/// [`solve`](crate::ops::solve). If `damp` is `None`, it is a third, scalar operand.
pub fn lstsq(
    ctx: &Context,
    a: &Structure,
    rhs: &Operand,
    damp: Option<f64>,
    on_failure: OnFailure,
) -> Result<Planned> {
    plan(ctx, "lstsq", |b| {
        let (a, rhs) = (b.sparse(a), b.operand(rhs));
        let damp = match damp {
            Some(damp) if damp >= 0.0 && damp.is_finite() => b.full(damp, &[]),
            Some(damp) => {
                return Err(Error::value("damp", damp, "it must be finite, and not negative"));
            }
            None => b.dense(&[]),
        };
        let a = sparse_matrices(b, a)?;
        let (columns, (lead, own)) =
            (as_columns(b, &a, rhs)?, a.pattern().shape().split_at(a.pattern().ndim() - 2));
        // `B` is the matrix or its adjoint, whichever is tall.
        let (is_wide, tall, short, count) =
            (own[0] < own[1], own[0].max(own[1]), own[0].min(own[1]), shape::count(lead)?);
        memory::check(count as f64 * (tall + short) as f64, 64)?;
        // Any `[unit · I, B; Bᴴ, −damp² / unit]` has the same solution. `unit` is `damp` if its
        // square would lose digits to underflow, and otherwise 1.
        let (square, one) = (b.arithmetic(Arithmetic::Mul, &damp, &damp)?, b.full(1.0, &[]));
        let normal = b.scaled(&square, f64::from(f32::EPSILON))?;
        let tiny = b.gate(false, &normal, &damp)?;
        let usual = b.gate(false, &tiny, &one)?;
        let unit = b.arithmetic(Arithmetic::Add, &tiny, &usual)?;
        let ratio = b.arithmetic(Arithmetic::Div, &damp, &unit)?;
        let lower = b.arithmetic(Arithmetic::Mul, &damp, &ratio)?;
        let lower = b.negate(&lower);
        let parts = [(unit, tall), (lower, short)]
            .map(|(value, len)| b.expand(&value.reshaped([1, 1]), &[count, len]));
        let diagonal = b.concat(&parts, 1)?;
        let whole = augmented(b, &a, is_wide, &diagonal)?;

        let (axis, mut rest) = (columns.array.shape.len() - 2, columns.array.shape.clone());
        rest[axis] = own[1];
        let mut parts = [columns.array.clone(), b.full(0.0, &rest)];
        parts.rotate_left(usize::from(is_wide));
        let rhs = b.concat(&parts, axis)?;
        let config = SolverConfig::new(LeastSquares { rows: tall, is_wide }, on_failure);
        let solve = Solve::new(Arc::new(BoundSolver::new(ctx, "lstsq", whole.pattern(), config)?));
        let both = apply_to_columns(b, &whole, &[rhs], |b, values, rhs| {
            solve.prepared_step(b, values, rhs)
        })?;
        let first = if is_wide { 0 } else { tall };
        let unknowns =
            Remap::gather(tall + short, Indices::from_fn(own[1], tall + short, |k| first + k)?);
        Ok(columns.result(&b.remapped(&unknowns, &both)))
    })
}
