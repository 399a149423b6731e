//! The steps of sparse Jacobians and of Newton's method that touch values.

use super::Planned;
use super::builder::{Sparse, plan};
use crate::coloring::{PROBE_STATE, Probe, ProbeSettings, Verdict, as_matrix};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::indices::Positions;
use crate::linalg::{Newton, ROOT_ORDER, STATE, check_rtol};
use crate::pattern::Pattern;
use crate::plan::Remap;
use crate::shape;
use crate::structure::{Operand, Structure};
use crate::typing::Typing;

/// The tensor on `pattern` with the values that a [pass](crate::coloring::Pass) gives, from its
/// `results` flattened and end to end, and with zeros for the rest.
pub fn decompress(
    ctx: &Context,
    results: &[Operand],
    pattern: &Pattern,
    sources: &Pattern,
) -> Result<Planned> {
    plan(ctx, "decompress", |b| {
        let parts: Vec<_> = results.iter().map(|part| b.dense(&part.shape())).collect();
        let parts = parts.iter().map(|part| Ok(part.reshaped([shape::count(&part.shape)?])));
        let results = match &parts.collect::<Result<Vec<_>>>()?[..] {
            [] => return Err(Error::operand("a result", "given")),
            [one] => one.clone(),
            parts => b.concat(parts, 0)?,
        };
        let entries = sources.entries(ctx)?;
        let plan = match (entries.shape(), entries.coords()) {
            (&[slots, len], [rows, places])
                if results.shape == [len] && (slots == pattern.nnz() || pattern.is_surrogate()) =>
            {
                let is_whole = rows.iter().eq(0..pattern.nnz());
                let rows =
                    Positions::listed_or_all((!is_whole).then(|| rows.clone()), pattern.nnz());
                Remap::between(len, places.clone().into(), pattern.nnz(), rows)
            }
            (found, _) => {
                return Err(Error::mismatch(found, &results.shape, "the sources must fit"));
            }
        };
        let values = b.copy(&results, &plan, [&[], &[]], pattern.values_shape())?;
        Ok(Sparse::new(pattern.clone(), &[], &[], values))
    })
}

/// A step of the [check](crate::coloring::Probe) of a Jacobian. From the state, the Jacobian and the
/// reference it gives the next seed; if it `judges`, it also takes that seed and its image, and gives the
/// next state.
pub fn probe(
    ctx: &Context,
    jacobian: &Structure,
    settings: ProbeSettings,
    judges: bool,
) -> Result<Planned> {
    plan(ctx, "jacobian", |b| {
        let (pattern, ProbeSettings { output_rank, reverse, precision }) =
            (&jacobian.pattern, settings);
        let shapes = pattern.shape().split_at_checked(output_rank);
        let Some((output, input)) = shapes.filter(|_| jacobian.ndim() == pattern.ndim()) else {
            return Err(Error::shape("the Jacobian", &jacobian.shape(), "the check needs another"));
        };
        let matrix = as_matrix(ctx, pattern, [output, input])?;
        let matrix = if reverse { matrix.transposed() } else { matrix };
        let [rows, columns] = matrix.shape();
        b.typing = Typing::Accumulate;
        let mut inputs = vec![b.dense(&[PROBE_STATE]), b.sparse(jacobian).flat(), b.dense(&[rows])];
        if judges {
            inputs.extend([b.dense(&[columns]), b.dense(&[rows])]);
        }
        let len = if judges { PROBE_STATE } else { columns };
        Ok(b.step(Probe { matrix, precision }, &inputs.iter().collect::<Vec<_>>(), vec![len]))
    })
}

/// The number 1 from the last state of a check, or its error. A graph multiplies the values by it, so
/// that no compiler can drop the check while it keeps the values or their derivatives.
pub fn verdict(ctx: &Context, verdict: Verdict) -> Result<Planned> {
    plan(ctx, "jacobian", |b| {
        b.typing = Typing::Accumulate;
        let state = b.dense(&[PROBE_STATE]);
        Ok(b.step(verdict, &[&state], Vec::new()))
    })
}

/// An array as it is, of which every derivative is an error for this `reason`.
pub fn underived(ctx: &Context, shape: &[usize], reason: String) -> Result<Planned> {
    plan(ctx, "jacobian", |b| {
        b.typing = Typing::Accumulate;
        let array = b.dense(shape);
        b.order_limited(&array, 0, reason)
    })
}

/// A step that refines a root, or zeros with no derivative if the solve for it has failed.
pub fn root_step(ctx: &Context, shape: &[usize]) -> Result<Planned> {
    plan(ctx, "root", |b| {
        b.typing = Typing::Accumulate;
        let step = b.dense(shape);
        Ok(b.root_step(&step))
    })
}

/// The next state of [`Newton`]'s method, from its state and four vectors of `len` elements.
pub fn newton(ctx: &Context, len: usize, newton: Newton) -> Result<Planned> {
    plan(ctx, "root", |b| {
        check_rtol(newton.rtol)?;
        b.typing = Typing::Accumulate;
        let inputs = [STATE, len, len, len, len].map(|len| b.dense(&[len]));
        Ok(b.step(newton, &inputs.each_ref(), vec![STATE]))
    })
}

/// A root as it is, with an error for the derivatives that are not exact.
pub fn root(ctx: &Context, shape: &[usize]) -> Result<Planned> {
    plan(ctx, "root", |b| {
        b.typing = Typing::Accumulate;
        let root = b.dense(shape);
        b.order_limited(&root, ROOT_ORDER, format!("it has those up to order {ROOT_ORDER}"))
    })
}
