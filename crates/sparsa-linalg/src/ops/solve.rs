//! Operations that apply a function of a square matrix to a right-hand side.

use std::sync::Arc;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::shape;
use sparsa_base::structure::{Operand, Structure};
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::{Planner, Sparse, Value, plan};
use sparsa_core::program::Var;

use super::{applied, as_columns, matrices, square_matrices};
use crate::primitive::linalg::{factorize_step, linalg_step};
use crate::{Algorithm, Exponential, Linalg, Method, OnFailure, Quantity, Settings, Solver};

/// What a solve may have beside its matrix and its right-hand side. The operands follow those, in this order.
#[derive(Debug, Clone, Copy, Default)]
pub struct Extras<'a> {
    /// Whether it solves with the conjugate transpose.
    pub adjoint: bool,
    /// Where an iteration starts.
    pub guess: Option<&'a Operand>,
    /// A matrix whose factors, by this method, precondition an iteration.
    pub older: Option<(&'a Structure, Method)>,
}

/// Solves `a x = rhs`. The result is dense.
///
/// `rhs` holds vectors if it has one dimension, or the shape of `a` without its last; otherwise it
/// holds matrices. Batch dimensions broadcast.
pub fn solve(
    ctx: &Context,
    a: &Structure,
    rhs: &Operand,
    settings: Settings,
    extras: Extras,
) -> Result<Planned> {
    plan(ctx, "solve", |b| {
        let (a, rhs) = (b.sparse(a), b.operand(rhs));
        let (guess, older) = (
            extras.guess.map(|guess| b.operand(guess)),
            extras.older.map(|(older, method)| (b.sparse(older), method)),
        );
        if guess.is_some() || older.is_some() {
            settings.method.check_iterative("x0 and preconditioners")?;
        }
        let a = square_matrices(b, a)?;
        let mut solver = solver_for(b, "solve", &a, settings)?;
        let older =
            older.map(|(older, method)| preconditioner_for(b, &a, older, method)).transpose()?;
        if let Some(older) = &older {
            solver = solver.preconditioned(older.0.clone());
        }
        let columns = as_columns(b, &a, rhs)?;
        let mut arrays = vec![columns.array.clone()];
        if let Some(guess) = guess {
            let (guess, result) = (b.densified(guess)?, columns.result(&columns.array).shape);
            if shape::broadcast(&guess.shape, &result).as_ref() != Ok(&result)
                || guess.shape.len() < 2 - usize::from(columns.is_vector)
            {
                return Err(Error::shape(
                    "x0",
                    &guess.shape,
                    format!("the solution has the shape {result:?}"),
                ));
            }
            arrays.push(b.expand(&guess, &result).reshaped(&columns.array.shape[..]));
        }
        let turned = |b: &mut Planner, array: &Var| {
            if extras.adjoint { b.conj(array) } else { array.clone() }
        };
        let arrays: Vec<_> = arrays.iter().map(|array| turned(b, array)).collect();
        let linalg = Linalg::new(&solver, Quantity::Solve, false);
        let x = applied(b, &a, &arrays, |b, values, arrays| {
            let older = older
                .map(|(_, older)| older.reshaped(shape::padded(&older.shape, values.shape.len())));
            let factors = factorize_step(
                b,
                &solver,
                &[values.clone()].into_iter().chain(older).collect::<Vec<_>>(),
            );
            linalg_step(
                b,
                if extras.adjoint { linalg.transposed() } else { linalg },
                &[&[factors, values], arrays].concat(),
            )
        })?;
        Ok(columns.result(&turned(b, &x)))
    })
}

/// Factorises `a`, or prepares an iteration, or says why it cannot. The result is empty.
///
/// The residuals of its run are the factors, for the runs of [`solve`].
pub fn factorize(ctx: &Context, a: &Structure, settings: Settings) -> Result<Planned> {
    plan(ctx, "factorize", |b| {
        let (sparse, (batch, order)) = (b.sparse(a), matrices(a)?);
        let a = square_matrices(b, sparse)?;
        let solver = solver_for(b, "factorize", &a, settings)?;
        let nothing = b.constant(Arc::default(), [&vec![1; batch.len()][..], &[order, 0]].concat());
        plan_quantity(b, &solver, Quantity::Solve, &a, nothing.into())
    })
}

/// Like [`solve`], reading only one triangle of `a`, and not its diagonal if that is `unit`.
pub fn solve_triangular(
    ctx: &Context,
    a: &Structure,
    rhs: &Operand,
    [upper, unit]: [bool; 2],
    on_failure: OnFailure,
) -> Result<Planned> {
    const NAME: &str = "solve_triangular";
    plan(ctx, NAME, |b| {
        let (sparse, rhs) = (b.sparse(a), b.operand(rhs));
        let (sparse, gap) = (square_matrices(b, sparse)?, i64::from(unit));
        let band = if upper { [gap, i64::MAX] } else { [i64::MIN, -gap] };
        let triangle = b.band(sparse, band)?;
        let solver = Solver::new(
            ctx,
            NAME,
            triangle.pattern(),
            Algorithm::triangular(upper, unit),
            on_failure,
        )?;
        plan_quantity(b, &solver, Quantity::Solve, &triangle, rhs)
    })
}

/// Turns standard normal `z`, which is like a right-hand side, into draws whose covariance is the inverse of
/// the positive definite `a`.
pub fn sample(ctx: &Context, a: &Structure, z: &Operand, on_failure: OnFailure) -> Result<Planned> {
    plan(ctx, "sample", |b| {
        let (a, z) = (b.sparse(a), b.operand(z));
        let a = square_matrices(b, a)?;
        let solver =
            solver_for(b, "sample", &a, Settings { on_failure, ..Method::Cholesky.into() })?;
        plan_quantity(b, &solver, Quantity::Sample, &a, z)
    })
}

/// `exp(a) rhs`, with the shapes of [`solve`].
pub fn expm_multiply(ctx: &Context, a: &Structure, rhs: &Operand) -> Result<Planned> {
    plan(ctx, "expm_multiply", |b| {
        let (a, rhs) = (b.sparse(a), b.operand(rhs));
        let a = square_matrices(b, a)?;
        let (columns, solver) =
            (as_columns(b, &a, rhs)?, solver_for(b, "expm_multiply", &a, Method::Auto.into())?);
        let x = applied(b, &a, std::slice::from_ref(&columns.array), |b, values, arrays| {
            Ok(b.step(
                Exponential { solver, directions: 0, omit: 0 },
                &[&values, &arrays[0]],
                arrays[0].shape.clone(),
            ))
        })?;
        Ok(columns.result(&x))
    })
}

fn solver_for(
    b: &Planner,
    name: &'static str,
    a: &Sparse,
    settings: Settings,
) -> Result<Arc<Solver>> {
    let Settings { method, preconditioner, on_failure } = settings.checked()?;
    Solver::new(b.ctx, name, a.pattern(), Algorithm::Solve(method, preconditioner), on_failure)
}

/// The plan of the factors of `older`, and its values.
fn preconditioner_for(
    b: &mut Planner,
    a: &Sparse,
    older: Sparse,
    method: Method,
) -> Result<(Arc<Solver>, Var)> {
    if method.is_iterative() {
        return Err(Error::value(
            "preconditioner",
            "an iteration",
            "a Factorization needs a direct method",
        ));
    }
    let (shape, given) = (a.shape(), older.shape());
    if given != shape && given != shape[shape.len() - 2..] {
        return Err(Error::mismatch(
            &shape,
            &given,
            "a preconditioner needs the shape of A, or that of one matrix",
        ));
    }
    let older = square_matrices(b, older)?;
    let older = if given == shape { b.absorb(older, a.structure.sparse_dims())? } else { older };
    if given == shape && older.structure.batch != a.structure.batch {
        return Err(Error::mismatch(
            &shape,
            &given,
            "a preconditioner needs the batch dimensions of A",
        ));
    }
    let members = older.structure.batch.iter().copied().filter(|&size| size != 1);
    let values = older.flat().reshaped(members.chain([older.pattern().nnz()]).collect::<Vec<_>>());
    Ok((solver_for(b, "solve", &older, method.into())?, values))
}

/// A quantity of `a` and one right-hand side.
fn plan_quantity(
    b: &mut Planner,
    solver: &Arc<Solver>,
    quantity: Quantity,
    a: &Sparse,
    rhs: Value,
) -> Result<Var> {
    let columns = as_columns(b, a, rhs)?;
    Ok(columns.result(&on_columns(b, solver, quantity, a, &columns.array)?))
}

pub(super) fn on_columns(
    b: &mut Planner,
    solver: &Arc<Solver>,
    quantity: Quantity,
    a: &Sparse,
    columns: &Var,
) -> Result<Var> {
    applied(b, a, std::slice::from_ref(columns), |b, values, arrays| {
        let inputs =
            [factorize_step(b, solver, std::slice::from_ref(&values)), values, arrays[0].clone()];
        linalg_step(b, Linalg::new(solver, quantity, false), &inputs)
    })
}
