//! Reading the values of a Jacobian from the results of a pass.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Positions;
use sparsa_base::pattern::Pattern;
use sparsa_base::remap::Remap;
use sparsa_base::shape;
use sparsa_base::structure::Operand;

use crate::ops::Planned;
use crate::ops::planner::{Sparse, plan};

/// The tensor on `pattern` with the values that a [pass](super::Pass) gives, and zeros for the rest.
/// `results` are the images of the pass's seeds, which are flattened and joined end to end.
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
