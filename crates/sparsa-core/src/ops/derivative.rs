//! The steps of sparse Jacobians and of Newton's method that touch values.

use super::Planned;
use super::builder::{Sparse, plan};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::indices::Positions;
use crate::linalg::{Newton, ROOT_ORDER, STATE, check_rtol};
use crate::pattern::Pattern;
use crate::plan::Remap;
use crate::shape;
use crate::structure::Operand;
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
        b.order_limited(&root, ROOT_ORDER)
    })
}
