//! What the pivots of a factorisation give: determinants, and entries of the inverse.

use std::sync::Arc;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::remap::Remap;
use sparsa_base::structure::Structure;
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::{Planner, Sparse, plan};
use sparsa_core::program::Var;

use super::{matrices, mirrored, square_matrices, summed_lists};
use crate::primitive::linalg::{factorize_step, linalg_step};
use crate::{Algorithm, Linalg, Quantity, Settings, Solver};

/// The logarithm of the determinant of each matrix. It is an error if there is none.
pub fn logdet(ctx: &Context, a: &Structure, settings: Settings) -> Result<Planned> {
    plan(ctx, "logdet", |b| {
        let sparse = b.sparse(a);
        let (solver, values) = pivoted(b, "logdet", sparse, settings)?;
        let log = linalg_step(b, Linalg::new(&solver, Quantity::LogDet, true), &values)?;
        Ok(log.reshaped(matrices(a)?.0))
    })
}

/// [`Quantity::Sign`] and [`Quantity::LogDet`] of each matrix, along a new first dimension.
///
/// For a complex type the front end moves the angle: the results are `sign · exp(i · Im log)` and
/// `Re log`.
pub fn slogdet(ctx: &Context, a: &Structure, settings: Settings) -> Result<Planned> {
    plan(ctx, "slogdet", |b| {
        let sparse = b.sparse(a);
        let (solver, values) = pivoted(b, "slogdet", sparse, settings)?;
        let row = [&[1][..], &matrices(a)?.0].concat();
        let mut part = |quantity| {
            let part = linalg_step(b, Linalg::new(&solver, quantity, false), &values);
            part.map(|part| part.reshaped(row.clone()))
        };
        let parts = [part(Quantity::Sign)?, part(Quantity::LogDet)?];
        b.concat(&parts, 0)
    })
}

/// The entries of the inverse at the stored positions of `a`.
///
/// Factors give the transposed inverse on their pattern. So a pattern that is not symmetric first gains its
/// mirror image.
pub fn selected_inverse(ctx: &Context, a: &Structure, settings: Settings) -> Result<Planned> {
    const NAME: &str = "selected_inverse";
    plan(ctx, NAME, |b| {
        let sparse = b.sparse(a);
        let sparse = square_matrices(b, sparse)?;
        let (own, nnz) = (sparse.pattern(), sparse.pattern().nnz());
        let joint = summed_lists(b, ("with mirror image", &[]), &[own], || {
            own.entries(ctx).map(|entries| vec![entries.clone(), mirrored(&entries)])
        })?;
        let (places, len) = (joint.plan.target_of_each(ctx)?, joint.pattern.nnz());
        let [into, from] = [0, nnz].map(|start| {
            Indices::from_fn(nnz, len, |k| places.at(start + k))
                .map(|places| Remap::gather(len, places))
        });
        let extended = sparse.with(joint.pattern, b.remap_values(&sparse, &into?.transposed())?);
        let (solver, values) = pivoted(b, NAME, extended.clone(), settings)?;
        let inverse = extended.with(
            extended.pattern().clone(),
            linalg_step(b, Linalg::new(&solver, Quantity::Inverse, false), &values)?,
        );
        let values = b.remap_values(&inverse, &from?)?;
        b.release(&values, a, a.ndim() - 2..a.ndim())
    })
}

/// The plan of `a`, and its factors with its values.
fn pivoted(
    b: &mut Planner,
    name: &'static str,
    a: Sparse,
    settings: Settings,
) -> Result<(Arc<Solver>, [Var; 2])> {
    if settings.method.is_iterative() {
        return Err(Error::value("method", "an iteration", "it must be auto, cholesky, ldl or lu"));
    }
    let a = square_matrices(b, a)?;
    let solver = Solver::new(
        b.ctx,
        name,
        a.pattern(),
        Algorithm::Pivots(settings.method),
        settings.on_failure,
    )?;
    Ok((solver.clone(), [factorize_step(b, &solver, &[a.flat()]), a.flat()]))
}
