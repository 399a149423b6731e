//! What roots and least squares share: the function of a vector, and implicit derivatives.

use sparsa_base::Context;
use sparsa_core::ops::Planned;
use sparsa_linalg::newton::{self, ROOT_ORDER};

use super::{Factorization, OnFailure, Solver};
use crate::planned::run;
use crate::transform::need_real_float;
use crate::{DType, Error, Pattern, Result, SparseTensor, Tensor, Tree, ravel, unravel};

/// A function from a vector to a vector.
pub(super) type Function<'a> = dyn Fn(&Tensor) -> Result<Tensor> + 'a;

/// Runs one of the core's steps.
pub(super) fn decided(planned: Result<Planned>, operands: &[&Tensor]) -> Result<Tensor> {
    run(planned?, operands)?.dense()
}

/// Calls `method` with `f` as a function of a vector, and with the detached start. `name` is for errors.
pub(super) fn on_vectors<X: Tree, Y: Tree>(
    name: &'static str,
    f: impl Fn(&X) -> Result<Y>,
    x0: &X,
    method: impl FnOnce(&Function, Tensor) -> Result<Tensor>,
) -> Result<X> {
    let flat = |x: &Tensor| {
        let y = ravel(&f(&unravel(x0, x)?)?)?;
        need_real_float("the function's output", &y)?;
        y.to_dtype(x.dtype())
    };
    let found = ravel(x0).and_then(|start| {
        need_real_float("x0", &start)?;
        unravel(x0, &method(&flat, start.detach())?)
    });
    found.map_err(|error: Error| match error.operation() {
        "factorize" | "solve" | "sparse_jacobian" | "sparse_hessian" | "root" => error.during(name),
        _ => error.or_during(name),
    })
}

/// `pattern` as a matrix, if its last dimensions have as many elements as there are `unknowns`.
pub(super) fn as_matrix(pattern: &Pattern, unknowns: usize) -> Result<Pattern> {
    let shape = pattern.shape();
    let split =
        (0..=shape.len()).rev().find(|&at| shape[at..].iter().product::<usize>() == unknowns);
    let Some(split) = split.filter(|_| shape.len() != 2) else { return Ok(pattern.clone()) };
    let flags = Tensor::zeros(&pattern.0.values_shape(), DType::Bool)?;
    let matrix = [shape[..split].iter().product::<usize>() as i64, unknowns as i64];
    Ok(SparseTensor::new(pattern, &flags)?.reshape(&matrix)?.pattern())
}

/// Factors that give NaN if they fail, since the method decides what that means.
pub(super) fn factorized(matrix: &SparseTensor) -> Result<Factorization> {
    Solver::default().on_failure(OnFailure::Nan).factorize(&matrix.detach())
}

/// The steps that give a root its derivatives.
pub(super) struct Refinement {
    pub on_failure: OnFailure,
    pub is_minimum: bool,
    /// Whether the residual counts as zero, so that the value stays.
    pub keeps_value: bool,
}

impl Refinement {
    /// `x` with the derivatives of the root of `f`, whose Jacobian has these `factors`.
    pub fn of(&self, f: &Function, mut x: Tensor, factors: &Factorization) -> Result<Tensor> {
        let (ctx, len) = (&Context::default(), x.numel());
        let finite = |own: &Tensor| {
            decided(newton::root_step(ctx, own.shape(), self.on_failure, self.is_minimum), &[own])
        };
        for _ in 0..ROOT_ORDER {
            let residual = f(&x)?;
            let residual =
                if self.keeps_value { residual.sub(residual.detach())? } else { residual };
            let step = if self.on_failure == OnFailure::Nan {
                finite(&factors.solve(residual)?)?
            } else {
                let rows = decided(newton::root_fork(ctx, len), &[&residual])?;
                let rows = Tensor::stack(&[factors.solve(rows.index(0)?)?, rows.index(1)?], 0)?;
                decided(newton::root_join(ctx, len), &[&finite(&rows)?])?
            };
            x = x.sub(step.to_dtype(x.dtype())?)?;
        }
        decided(newton::root(ctx, &[len]), &[&x])
    }
}
