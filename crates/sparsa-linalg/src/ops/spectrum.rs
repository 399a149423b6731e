//! Eigenpairs.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::shape;
use sparsa_base::structure::Structure;
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::{Planner, Sparse, plan};
use sparsa_core::program::Var;

use super::{diagonals, matrices, square_matrices, summed_lists};
use crate::primitive::eigen::eigenpairs;
use crate::{Algorithm, Eigen, Method, OnFailure, Request, Solver};

/// The `k` eigenvalues of `a v = λ m v` as `[…, 1, k]`, in ascending order. With `vectors`, the `n` rows of
/// those follow.
pub fn eigsh(
    ctx: &Context,
    a: &Structure,
    m: Option<&Structure>,
    request: Request,
    (vectors, on_failure): (bool, OnFailure),
) -> Result<Planned> {
    plan(ctx, "eigsh", |b| {
        let (own, other, (mut batch, order)) = (b.sparse(a), m.map(|m| b.sparse(m)), matrices(a)?);
        if request.sigma.is_some_and(|sigma| !sigma.is_finite()) {
            return Err(Error::value("sigma", "not finite", "a number is needed"));
        }
        let mut pencil = vec![square_matrices(b, own)?];
        if let Some(m) = other {
            let theirs = matrices(&m.structure).ok().filter(|theirs| theirs.1 == order);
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
        let joint = summed_lists(b, ("pencil", &[]), &patterns, || {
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
        let solver = Solver::new(
            ctx,
            "eigsh",
            &joint.pattern,
            Algorithm::Solve(Method::Auto, None),
            on_failure,
        )?;
        let request = Request { generalized: m.is_some(), ..request }.checked(order)?;
        let pairs = eigenpairs(b, Eigen { solver, request }, &values)?;
        stacked(b, pairs, vectors, &batch)
    })
}

/// The values, and below them the `vectors` if those are wanted, for a batch of this shape.
pub(super) fn stacked(
    b: &mut Planner,
    pairs: [Var; 2],
    vectors: bool,
    batch: &[usize],
) -> Result<Var> {
    let pairs =
        pairs.map(|part| part.reshaped([batch, &part.shape[part.shape.len() - 2..]].concat()));
    if vectors { b.concat(&pairs, batch.len()) } else { Ok(pairs[0].clone()) }
}
