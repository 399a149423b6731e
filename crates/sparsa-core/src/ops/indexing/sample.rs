//! Rows of a matrix, each with a random choice of its entries.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::{Indices, offsets};
use sparsa_base::memory;
use sparsa_base::pattern::{Entries, Lanes, Layout, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::structure::Structure;

use super::subscript::positions;
use crate::ops::Planned;
use crate::ops::planner::plan;
use crate::ops::regroup::converted;
use crate::sampling::draw::{Rule, choose};

/// The rows `nodes` of a matrix, each with at most `k` of its stored entries. Each such set is
/// equally likely, and follows from `seed` and the row's place in `nodes`. The result is COO if the
/// matrix is, and otherwise CSR.
pub fn sample_neighbors(
    ctx: &Context,
    a: &Structure,
    nodes: &[i64],
    k: usize,
    seed: u64,
) -> Result<Planned> {
    plan(ctx, "sample_neighbors", |b| {
        let mut matrix = b.sparse(a);
        if a.shape().len() == 2 {
            matrix = b.absorb(matrix, 0..2)?;
        }
        let &[height, _] = matrix.pattern().shape() else {
            return Err(Error::shape("A", &a.shape(), "two sparse dimensions are needed"));
        };
        let nodes = positions(ctx, nodes, matrix.structure.batch.len(), height)?;
        let (pattern, slots) = sampled(ctx, matrix.pattern(), &nodes, k, seed)?;
        let values = b.remap_values(&matrix, &Remap::gather(matrix.pattern().nnz(), slots))?;
        Ok(matrix.with(pattern, values))
    })
}

/// The sampled pattern, and the slot of `pattern` from which each of its entries comes.
fn sampled(
    ctx: &Context,
    pattern: &Pattern,
    nodes: &Indices,
    k: usize,
    seed: u64,
) -> Result<(Pattern, Indices)> {
    let (by_rows, slots) = by_rows(ctx, pattern)?;
    let entries = by_rows.ordered().expect("it has no blocks");
    let (entries, nnz) = (entries.for_lanes(ctx, &by_rows, nodes.len())?, pattern.nnz());
    let rows = memory::collected(nodes.iter().map(|row| entries.narrow(0..nnz, 0, row..row + 1)))?;
    let rule = Rule { count: Some(k), replace: false, weights: None };
    let (starts, chosen) = choose(ctx, &rows, rule, seed)?;
    let chosen = Indices::from_slice(&chosen, nnz)?;
    let (columns, shape) = (entries.along(1).take(ctx, &chosen)?, [rows.len(), pattern.shape()[1]]);
    let result = if pattern.layout() == Layout::Coo {
        let coords = vec![offsets::expand(ctx, &starts)?, columns];
        Pattern::from_sorted(Entries::new(shape.to_vec(), coords, chosen.len()))
    } else {
        let lanes = Lanes::new(ctx, [starts, columns], shape[1])?;
        Pattern::from_lanes(&shape, Layout::Csr.into(), lanes)?
    };
    Ok((result, slots.map_or(Ok(chosen.clone()), |slots| slots.take(ctx, &chosen))?))
}

/// `pattern` in CSR or COO, and if that is another order, the slot that each entry had. Both are
/// cached.
fn by_rows(ctx: &Context, pattern: &Pattern) -> Result<(Pattern, Option<Indices>)> {
    let layout = match pattern.layout() {
        Layout::Coo | Layout::Csr => return Ok((pattern.clone(), None)),
        _ if Entries::is_crowded(&pattern.shape()[..1], pattern.nnz()) => Layout::Csr,
        _ => Layout::Coo,
    };
    let derived = converted(ctx, pattern, layout.into())?;
    let slots = || derived.plan.transposed().target_of_each(ctx);
    let slots = pattern.cached("slots by rows", &[], &[], slots)?;
    Ok((derived.pattern, Some(slots)))
}
