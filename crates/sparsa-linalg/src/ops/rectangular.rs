//! Least squares and singular triplets of a matrix `B`, both from a Hermitian one, `[· B; Bᴴ ·]`.

use std::sync::Arc;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::pattern::Entries;
use sparsa_base::remap::Remap;
use sparsa_base::structure::{Operand, Structure};
use sparsa_base::{memory, shape};
use sparsa_core::dense::Arithmetic;
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::{Planner, Sparse, plan};
use sparsa_core::program::Var;

use super::solve::on_columns;
use super::spectrum::stacked;
use super::{as_columns, diagonals, mirrored, rectangles, summed_lists};
use crate::primitive::eigen::eigenpairs;
use crate::{Algorithm, Eigen, Method, OnFailure, Quantity, Request, Solver, Which};

/// The shortest `x` that minimises `‖a x − rhs‖² + damp² ‖x‖²`, with the shapes of [`solve`](super::solve).
/// With `None`, `damp` is a third operand without dimensions.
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
        let a = rectangles(b, a)?;
        let (columns, (lead, own)) =
            (as_columns(b, &a, rhs)?, a.pattern().shape().split_at(a.pattern().ndim() - 2));
        // `B` is the tall one of the matrix and its adjoint.
        let (is_wide, tall, short, count) =
            (own[0] < own[1], own[0].max(own[1]), own[0].min(own[1]), shape::count(lead)?);
        memory::check(count as f64 * (tall + short) as f64, 64)?;
        // Any `[unit · I, B; Bᴴ, −damp² / unit]` has the same solution. The unit is `damp` if the square
        // of that would lose digits to underflow, and otherwise 1.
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
        let whole = augmented(b, &a, is_wide, &diagonal, true)?;

        let (axis, mut rest) = (columns.array.shape.len() - 2, columns.array.shape.clone());
        rest[axis] = own[1];
        let mut parts = [columns.array.clone(), b.full(0.0, &rest)];
        parts.rotate_left(usize::from(is_wide));
        let (rhs, solver) = (
            b.concat(&parts, axis)?,
            Solver::new(
                ctx,
                "lstsq",
                whole.pattern(),
                Algorithm::Augmented { rows: tall, is_wide },
                on_failure,
            )?,
        );
        let (both, first) = (
            on_columns(b, &solver, Quantity::Solve, &whole, &rhs)?,
            if is_wide { 0 } else { tall },
        );
        let unknowns =
            Remap::gather(tall + short, Indices::from_fn(own[1], tall + short, |k| first + k)?);
        Ok(columns.result(&b.remapped(&unknowns, &both)))
    })
}

/// The `k` greatest singular values of `a` as `[…, 1, k]`, in descending order. With `vectors`, the rows of
/// the left vectors follow, and then those of the right ones, conjugated.
pub fn svds(
    ctx: &Context,
    a: &Structure,
    (k, maxiter): (usize, Option<usize>),
    (vectors, on_failure): (bool, OnFailure),
) -> Result<Planned> {
    plan(ctx, "svds", |b| {
        let (a, shape) = (b.sparse(a), a.shape());
        let a = rectangles(b, a)?;
        let ((batch, own), count) = (
            shape.split_at(shape.len() - 2),
            shape::count(&a.pattern().shape()[..a.pattern().ndim() - 2])?,
        );
        let order = shape::size(own[0] as u128 + own[1] as u128)?;
        let request = Request {
            k,
            which: Which::Largest,
            sigma: None,
            maxiter,
            generalized: false,
            singular: Some(own[0]),
        };
        let request = request.checked(own[0].min(own[1]))?;
        let [zeros, ones] = [0.0, 1.0].map(|value| b.full(value, &[count, order]));
        let (whole, identity) =
            (augmented(b, &a, false, &zeros, true)?, augmented(b, &a, false, &ones, false)?);
        let solver = Solver::new(
            ctx,
            "svds",
            whole.pattern(),
            Algorithm::Solve(Method::Auto, None),
            on_failure,
        )?;
        let [values, both] =
            eigenpairs(b, Eigen { solver, request }, &[whole.flat(), identity.flat()])?;
        let (both, left) = (
            b.scaled(&both, std::f64::consts::SQRT_2)?,
            (0..order).map(|row| f64::from(u8::from(row < own[0]))),
        );
        let (left, conjugated) =
            (b.constant(Arc::new(memory::collected(left)?), vec![order, 1]), b.conj(&both));
        let (left, right) = (b.gate(true, &left, &both)?, b.gate(false, &left, &conjugated)?);
        let both = b.arithmetic(Arithmetic::Add, &left, &right)?;
        let ascending = stacked(b, [values, both], vectors, batch)?;
        let reversal = Remap::gather(k, Indices::from_fn(k, k, |j| k - 1 - j)?);
        b.remap(&ascending, &reversal, [&ascending.shape[..=batch.len()], &[]])
    })
}

/// `[· B; Bᴴ ·]` with this `diagonal`, which is `[matrices, order]`. `B` is `a` or its `adjoint`, or zero
/// unless it is `filled`.
fn augmented(
    b: &mut Planner,
    a: &Sparse,
    adjoint: bool,
    diagonal: &Var,
    filled: bool,
) -> Result<Sparse> {
    let (ctx, own, batch) = (b.ctx, a.pattern(), &a.structure.batch);
    let joint = summed_lists(b, ("augmented", &[usize::from(adjoint)]), &[own], || {
        let (entries, ndim) = (own.entries(ctx)?, own.ndim());
        let entries = if adjoint { mirrored(&entries) } else { entries };
        let shape = [&own.shape()[..ndim - 2], &[diagonal.shape[1]; 2]].concat();
        let right = entries.shape()[ndim - 2];
        let upper = Entries::from_fn(ctx, &shape, entries.len(), |dim, k| {
            entries.at(dim, k) + if dim == ndim - 1 { right } else { 0 }
        })?;
        Ok(vec![mirrored(&upper), upper, diagonals(ctx, &shape)?])
    })?;
    let values = if filled { a.flat() } else { b.full(0.0, &a.flat().shape) };
    let len = shape::count(&diagonal.shape)?;
    let mut parts = [
        b.conj(&values),
        values,
        b.expand(&diagonal.reshaped([len]), &[batch, &[len][..]].concat()),
    ];
    parts[..2].rotate_left(usize::from(adjoint));
    let values = b.concat(&parts, batch.len())?;
    Ok(a.with(joint.pattern, b.remap(&values, &joint.plan, [batch, &[]])?))
}
