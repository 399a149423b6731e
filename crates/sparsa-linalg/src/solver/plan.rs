//! The planners of `solve` and `factorize`, for any solver.

use std::sync::Arc;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::shape;
use sparsa_base::structure::{Operand, Structure};
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::{Planner, Sparse, Value, plan};
use sparsa_core::program::Var;

use super::attempt::PARTS;
use super::bound::{BoundSolver, MatrixKernel, SolverConfig};
use super::solve::Solve;
use crate::planning::{
    RightHandSide, apply_to_columns, as_columns, batch_and_order, square_matrices,
};

/// The optional arguments of [`solve_with`]. Their operands follow `a` and `rhs`, in this order.
#[derive(Debug, Clone, Copy, Default)]
pub struct SolveInputs<'a> {
    /// Whether to solve with the conjugate transpose.
    pub adjoint: bool,
    /// Whether an iteration may run out of steps. The result then has a new first dimension: the solution,
    /// and in each of its rows whether the column has failed, the steps, and the relative residual.
    pub reports: bool,
    /// The initial guess of an iterative method.
    pub guess: Option<&'a Operand>,
    /// Auxiliary square matrices. Each is a single matrix or has the batch dimensions of `a`. They get no gradient.
    pub operands: &'a [Auxiliary<'a>],
}

/// An auxiliary square matrix of a solve.
#[derive(Debug, Clone)]
pub struct Auxiliary<'a> {
    /// The matrix.
    pub matrix: &'a Structure,
    /// The solver that prepares it.
    pub config: SolverConfig,
    /// Vectors for [`prepare_with`](crate::LinearSolver::prepare_with), whose operand follows the matrix.
    pub vectors: Option<&'a Operand>,
}

/// Adds the operands of an auxiliary matrix.
pub(crate) fn operands_of(b: &mut Planner, own: &Auxiliary) -> Declared {
    (b.sparse(own.matrix), own.vectors.map(|vectors| b.operand(vectors)), own.config.clone())
}

/// An auxiliary matrix, its vectors and its solver.
type Declared = (Sparse, Option<Value>, SolverConfig);

/// The solver of the square `a`, and the arrays that follow its values when it is prepared.
pub(crate) fn with_operands(
    b: &mut Planner,
    name: &'static str,
    a: &Sparse,
    config: SolverConfig,
    operands: Vec<Declared>,
) -> Result<(BoundSolver, Vec<Var>)> {
    let (mut solver, mut arrays) =
        (BoundSolver::new(b.ctx, name, a.pattern(), config)?, Vec::new());
    for (operand, vectors, config) in operands {
        let operand = batched_like(b, a, operand)?;
        let (own, vectors) = bound(b.ctx, b, name, &operand, &config, vectors)?;
        solver.operands.push(own);
        let members = operand.structure.batch.iter().copied().filter(|&size| size != 1);
        arrays.push(
            operand.flat().reshaped(Vec::from_iter(members.chain([operand.pattern().nnz()]))),
        );
        arrays.extend(vectors);
    }
    Ok((solver, arrays))
}

/// The solver of a square `matrix`, and the elements of its `vectors` as a flat array.
fn bound(
    ctx: &Context,
    b: &mut Planner,
    name: &'static str,
    matrix: &Sparse,
    config: &SolverConfig,
    vectors: Option<Value>,
) -> Result<(BoundSolver, Option<Var>)> {
    let mut solver = BoundSolver::new(ctx, name, matrix.pattern(), config.clone())?;
    let Some(vectors) = vectors.map(|own| b.densified(own)).transpose()? else {
        return Ok((solver, None));
    };
    let order = solver.stack.order;
    if !matches!(vectors.shape[..], [rows] | [rows, (1..)] if rows == order && order > 0) {
        return Err(Error::shape(
            "B",
            &vectors.shape,
            format!("it needs {order} rows, and a column for each vector"),
        ));
    }
    solver.vectors = vectors.shape.iter().product();
    let flat = vectors.reshaped([solver.vectors]);
    Ok((solver, Some(flat)))
}

/// Solves `a x = rhs` with any solver. The result is dense.
///
/// `rhs` holds vectors if it has one dimension, or the shape of `a` without its last; otherwise it
/// holds matrices. Batch dimensions broadcast.
pub fn solve_with(
    ctx: &Context,
    a: &Structure,
    rhs: &Operand,
    config: SolverConfig,
    inputs: SolveInputs,
) -> Result<Planned> {
    const NAME: &str = "solve";
    plan(ctx, NAME, |b| {
        let (a, rhs) = (b.sparse(a), b.operand(rhs));
        let guess = inputs.guess.map(|guess| b.operand(guess));
        let operands: Vec<_> = inputs.operands.iter().map(|own| operands_of(b, own)).collect();
        let a = square_matrices(b, a)?;
        let (solver, auxiliary) = with_operands(b, NAME, &a, config, operands)?;
        let columns = as_columns(b, &a, rhs)?;
        let mut arrays = vec![columns.array.clone()];
        arrays.extend(guess.map(|guess| guess_like(b, &columns, guess)).transpose()?);
        // `Aᴴ x = b` is `Aᵀ conj(x) = conj(b)`.
        let conjugated = |b: &mut Planner, array: &Var| {
            if inputs.adjoint { b.conj(array) } else { array.clone() }
        };
        let arrays: Vec<_> = arrays.iter().map(|array| conjugated(b, array)).collect();
        let repeated = |b: &mut Planner, own: &Var| match inputs.reports {
            true => b.expand(own, &[&[PARTS], &own.shape[..]].concat()),
            false => own.clone(),
        };
        let arrays: Vec<_> = arrays.iter().map(|array| repeated(b, array)).collect();
        let solve = Solve::new(Arc::new(solver));
        let solve = if inputs.adjoint { solve.transposed() } else { solve };
        let x = solved(b, &solve, (&a, &auxiliary), &arrays, inputs.reports)?;
        Ok(columns.result(&conjugated(b, &x)))
    })
}

/// Prepares `a` with the `others` among its solver's inputs, and solves.
fn solved(
    b: &mut Planner,
    solve: &Solve,
    (a, others): (&Sparse, &[Var]),
    arrays: &[Var],
    reports: bool,
) -> Result<Var> {
    apply_to_columns(b, a, arrays, |b, values, arrays| {
        let state = solve.solver().prepare_step(b, &values, others);
        let matrix = &[state, values];
        if reports { solve.reported(b, matrix, arrays) } else { solve.step(b, matrix, arrays) }
    })
}

/// Prepares a matrix and solves for no right-hand sides, so that any failure of the matrix shows.
pub(crate) fn factorize(ctx: &Context, name: &'static str, own: &Auxiliary) -> Result<Planned> {
    plan(ctx, name, |b| {
        let ((sparse, vectors, _), (batch, order)) =
            (operands_of(b, own), batch_and_order(own.matrix)?);
        let a = square_matrices(b, sparse)?;
        let (solver, vectors) = bound(ctx, b, name, &a, &own.config, vectors)?;
        let nothing = b.constant(Arc::default(), [&vec![1; batch.len()][..], &[order, 0]].concat());
        let columns = as_columns(b, &a, nothing.into())?;
        let arrays = std::slice::from_ref(&columns.array);
        Ok(columns.result(&solved(
            b,
            &Solve::new(Arc::new(solver)),
            (&a, vectors.as_slice()),
            arrays,
            false,
        )?))
    })
}

/// Prepares `a` and applies `kernel` to `rhs`, with the shapes of [`solve_with`].
pub(crate) fn apply_kernel(
    b: &mut Planner,
    kernel: &impl MatrixKernel,
    a: &Sparse,
    rhs: Value,
) -> Result<Var> {
    let columns = as_columns(b, a, rhs)?;
    let x = apply_to_columns(b, a, std::slice::from_ref(&columns.array), |b, values, arrays| {
        kernel.prepared_step(b, values, arrays)
    })?;
    Ok(columns.result(&x))
}

/// Gives an auxiliary matrix the sparse and dense batch dimensions of `a`, unless it has no batch.
fn batched_like(b: &mut Planner, a: &Sparse, operand: Sparse) -> Result<Sparse> {
    let (shape, given) = (a.shape(), operand.shape());
    let operand = square_matrices(b, operand)?;
    if given.len() == 2 {
        return Ok(operand);
    }
    if given[..given.len() - 2] == shape[..shape.len() - 2] {
        let operand = b.absorb(operand, a.structure.sparse_dims())?;
        if operand.structure.batch == a.structure.batch {
            return Ok(operand);
        }
    }
    Err(Error::mismatch(&shape, &given, "a preconditioner needs the batch dimensions of A"))
}

/// Broadcasts an initial guess to the shape of `columns`.
fn guess_like(b: &mut Planner, columns: &RightHandSide, guess: Value) -> Result<Var> {
    let (guess, result) = (b.densified(guess)?, columns.result(&columns.array).shape);
    if shape::broadcast(&guess.shape, &result).as_ref() != Ok(&result)
        || guess.shape.len() < 2 - usize::from(columns.is_vector)
    {
        let expected = format!("the solution has the shape {result:?}");
        return Err(Error::shape("x0", &guess.shape, expected));
    }
    Ok(b.expand(&guess, &result).reshaped(&columns.array.shape[..]))
}
