//! The planners of `eigsh` and `svds`.

use std::sync::Arc;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::remap::Remap;
use sparsa_base::structure::Structure;
use sparsa_base::{memory, shape};
use sparsa_core::dense::Arithmetic;
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::{Planner, Sparse, plan};
use sparsa_core::program::Var;

use super::derivatives::eigenpairs;
use super::problem::{EigenProblem, Which};
use super::subspace::InvariantSubspace;
use crate::matrix::stack::MatrixStack;
use crate::planning::{
    augmented, batch_and_order, diagonals, sparse_matrices, square_matrices, union_of_entries,
};
use crate::solver::options::OnFailure;

/// The options of [`eigsh`].
#[derive(Debug, Clone, Copy)]
pub struct EigshOptions {
    /// The number of eigenpairs.
    pub k: usize,
    /// The wanted end of the spectrum.
    pub which: Which,
    /// The shift.
    pub sigma: Option<f64>,
    /// The maximum number of products or solves. By default 20 per row, and at least 10,000.
    pub maxiter: Option<usize>,
    /// Whether the result includes the vectors.
    pub vectors: bool,
    /// What happens if the search fails on a matrix.
    pub on_failure: OnFailure,
}

/// The options of [`svds`].
#[derive(Debug, Clone, Copy)]
pub struct SvdsOptions {
    /// The number of singular values.
    pub k: usize,
    /// The maximum number of products, with the default of [`EigshOptions::maxiter`].
    pub maxiter: Option<usize>,
    /// Whether the result includes the vectors.
    pub vectors: bool,
    /// What happens if the search fails on a matrix.
    pub on_failure: OnFailure,
}

/// The `k` eigenvalues of `a v = λ m v` as `[…, 1, k]`, in ascending order. With `vectors`, the
/// `n` rows of the eigenvectors follow.
pub fn eigsh(
    ctx: &Context,
    a: &Structure,
    m: Option<&Structure>,
    options: EigshOptions,
) -> Result<Planned> {
    let EigshOptions { k, which, sigma, maxiter, vectors, on_failure } = options;
    plan(ctx, "eigsh", |b| {
        let (own, other, (mut batch, order)) =
            (b.sparse(a), m.map(|m| b.sparse(m)), batch_and_order(a)?);
        if sigma.is_some_and(|sigma| !sigma.is_finite()) {
            return Err(Error::value("sigma", "not finite", "a number is needed"));
        }
        let mut pencil = vec![square_matrices(b, own)?];
        if let Some(m) = other {
            let theirs = batch_and_order(&m.structure).ok().filter(|theirs| theirs.1 == order);
            let both = theirs.and_then(|theirs| shape::broadcast(&batch, &theirs.0).ok());
            batch = both.ok_or_else(|| {
                Error::mismatch(
                    &a.shape(),
                    &m.shape(),
                    "M needs the order of A, and their batch dimensions must broadcast",
                )
            })?;
            let (m, whole) = (square_matrices(b, m)?, [&batch[..], &[order; 2]].concat());
            let aligned = b.align(pencil.remove(0), m)?;
            pencil = aligned
                .into_iter()
                .map(|part| b.spread(part.clone(), &whole[part.structure.sparse_dims()]))
                .collect::<Result<_>>()?;
        }
        let (patterns, members): (Vec<_>, _) = (
            pencil.iter().map(Sparse::pattern).collect(),
            &batch[..pencil[0].structure.batch.len()],
        );
        let joint = union_of_entries(b, ("pencil", &[]), &patterns, || {
            let second = patterns
                .get(1)
                .map_or_else(|| diagonals(ctx, patterns[0].shape()), |m| m.entries(ctx));
            Ok(vec![patterns[0].entries(ctx)?, second?])
        })?;
        let lens = [patterns[0].nnz(), joint.plan.sources() - patterns[0].nnz()];
        let mut spread = |side: usize| {
            let mut parts = [0, 1]
                .map(|k| b.full(f64::from(u8::from(k == side)), &[members, &[lens[k]]].concat()));
            if let Some(own) = pencil.get(side) {
                parts[side] = b.expand(&own.flat(), &parts[side].shape);
            }
            let values = b.concat(&parts, members.len())?;
            b.remap(&values, &joint.plan, [members, &[]])
        };
        let values = [spread(0)?, spread(1)?];
        let stack = MatrixStack::of(ctx, &joint.pattern)?;
        let problem =
            EigenProblem { k, which, sigma, maxiter, generalized: m.is_some(), singular: None };
        let eigen = InvariantSubspace {
            name: "eigsh",
            stack,
            problem: problem.checked(order)?,
            on_failure,
        };
        let pairs = eigenpairs(b, eigen, &values)?;
        stacked(b, pairs, vectors, &batch)
    })
}

/// The `k` greatest singular values of `a` as `[…, 1, k]`, in descending order. With `vectors`, the
/// rows of the left vectors follow, and then those of the right ones, conjugated.
pub fn svds(ctx: &Context, a: &Structure, options: SvdsOptions) -> Result<Planned> {
    let SvdsOptions { k, maxiter, vectors, on_failure } = options;
    plan(ctx, "svds", |b| {
        let (a, shape) = (b.sparse(a), a.shape());
        let a = sparse_matrices(b, a)?;
        let ((batch, own), count) = (
            shape.split_at(shape.len() - 2),
            shape::count(&a.pattern().shape()[..a.pattern().ndim() - 2])?,
        );
        let order = shape::size(own[0] as u128 + own[1] as u128)?;
        let problem = EigenProblem {
            k,
            which: Which::Largest,
            sigma: None,
            maxiter,
            generalized: false,
            singular: Some(own[0]),
        };
        let problem = problem.checked(own[0].min(own[1]))?;
        let [zeros, ones] = [0.0, 1.0].map(|value| b.full(value, &[count, order]));
        let zero = a.with(a.pattern().clone(), b.full(0.0, &a.flat().shape));
        let (whole, identity) =
            (augmented(b, &a, false, &zeros)?, augmented(b, &zero, false, &ones)?);
        let stack = MatrixStack::of(ctx, whole.pattern())?;
        let eigen = InvariantSubspace { name: "svds", stack, problem, on_failure };
        let [values, both] = eigenpairs(b, eigen, &[whole.flat(), identity.flat()])?;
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

/// Stacks the values and, if they are wanted, the vectors, for a batch of this shape.
fn stacked(b: &mut Planner, pairs: [Var; 2], vectors: bool, batch: &[usize]) -> Result<Var> {
    let pairs =
        pairs.map(|part| part.reshaped([batch, &part.shape[part.shape.len() - 2..]].concat()));
    if vectors { b.concat(&pairs, batch.len()) } else { Ok(pairs[0].clone()) }
}
