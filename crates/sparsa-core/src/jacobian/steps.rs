//! The steps of sparse Jacobians that touch values.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Positions;
use sparsa_base::pattern::Pattern;
use sparsa_base::remap::Remap;
use sparsa_base::shape;
use sparsa_base::structure::{Operand, Structure};
use sparsa_base::typing::Typing;

use super::coloring::{PROBE_STATE, Probe, ProbeSettings, Verdict, as_matrix};
use crate::ops::Planned;
use crate::ops::planner::{Sparse, plan};

/// The tensor on `pattern` with the values that a [pass](super::coloring::Pass) gives, from its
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

/// A step of the [check](super::coloring::Probe) of a Jacobian. From the state, the Jacobian and the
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
