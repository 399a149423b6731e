//! Matrix norms.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::pattern::Entries;
use sparsa_base::shape;
use sparsa_base::structure::Structure;
use sparsa_core::ops::planner::{Planner, Sparse, Value, plan};
use sparsa_core::ops::{self, Over, Parts, Planned, Reduction};
use sparsa_core::primitive::product::Extreme;
use sparsa_core::program::Var;

use crate::ops::svds;
use crate::{OnFailure, SvdsOptions};

/// The dense norm of the matrices in the dimensions `dims`, by NumPy's `ord`, where `None` is the Frobenius
/// norm.
///
/// The spectral norm, `ord = 2`, needs a complex matrix whole. It takes one operand of any dtype, and its
/// result is the real part of what the program gives. The others take a matrix as its [`Parts`].
pub fn matrix_norm(
    ctx: &Context,
    a: &Structure,
    parts: Parts,
    ord: Option<f64>,
    dims: [i64; 2],
    keepdim: bool,
) -> Result<Planned> {
    plan(ctx, "matrix_norm", |b| {
        let (values, sizes) = (b.real_parts(a, parts), a.shape());
        let [row, column] = [shape::dim(dims[0], a.ndim())?, shape::dim(dims[1], a.ndim())?];
        if row == column {
            return Err(Error::value("dim", format!("{dims:?}"), "two dimensions are needed"));
        }
        b.real_only = ord != Some(2.0);
        let both = Over { dims: Some(&dims), keepdim: true, stays_sparse: false };
        let is_empty = sizes[row] == 0 || sizes[column] == 0;
        let norms = match ord {
            Some(ord) if ![2.0, 1.0, -1.0].contains(&ord) && !ord.is_infinite() => {
                let expected = "it must be 'fro', 2, 1, -1, inf or -inf; for another, give \
                                `to_dense()` to the framework";
                return Err(Error::value("ord", ord, expected));
            }
            None => b.include(ops::norm(ctx, a, parts, 2.0, both)?, &values)?,
            _ if is_empty => b.include(ops::reduce(ctx, a, Reduction::Sum, both)?, &values[..1])?,
            Some(2.0) => spectral(b, a, &values, [row, column])?,
            Some(ord) => {
                let summed = if ord.is_finite() { row } else { column };
                let sums = line_sums(b, a, parts, &values, summed)?;
                let extreme = if ord > 0.0 { Extreme::Max } else { Extreme::Min };
                let reduction = Reduction::Extreme { extreme, stored: false };
                b.include(ops::reduce(ctx, &sums.structure, reduction, both)?, &[sums.flat()])?
            }
        };
        let kept = (0..a.ndim()).filter_map(|dim| match dim == row || dim == column {
            true => keepdim.then_some(1),
            false => Some(sizes[dim]),
        });
        Ok(b.densified(norms)?.reshaped(kept.collect::<Vec<_>>()))
    })
}

/// The sums of magnitudes along `dim`. Empty lines are left out if they would be most.
fn line_sums(
    b: &mut Planner,
    a: &Structure,
    parts: Parts,
    values: &[Var],
    dim: usize,
) -> Result<Sparse> {
    let lines: Vec<_> =
        a.sparse_dims().filter(|&own| own != dim).map(|own| a.shape()[own]).collect();
    let stays_sparse = !Entries::is_crowded(&lines, a.pattern.nnz());
    let over = Over { dims: Some(&[dim as i64]), keepdim: true, stays_sparse };
    b.include(ops::norm(b.ctx, a, parts, 1.0, over)?, values)?.into_sparse(b.ctx, &a.pattern)
}

/// The greatest singular value of each matrix.
fn spectral(b: &mut Planner, a: &Structure, values: &[Var], dims: [usize; 2]) -> Result<Value> {
    let others = (0..a.ndim()).filter(|dim| !dims.contains(dim));
    let order: Vec<_> = others.chain(dims).map(|dim| dim as i64).collect();
    let moved =
        b.include(ops::permute(b.ctx, a, &order)?, values)?.into_sparse(b.ctx, &a.pattern)?;
    let options = SvdsOptions {
        k: 1,
        which: crate::Which::LargestMagnitude,
        maxiter: None,
        vectors: false,
        on_failure: OnFailure::Raise,
    };
    b.include(svds(b.ctx, &moved.structure, options)?, &[moved.flat()])
}
