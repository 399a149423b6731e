//! Tensors with some elements replaced or added to. The pattern grows where it must.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::{Bits, Indices, Positions};
use sparsa_base::pattern::{Entries, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::structure::{Operand, Structure};
use sparsa_base::{memory, shape};

use super::subscript::{Origin, Pick, Selection, Subscript};
use crate::dense::Arithmetic;
use crate::ops::Planned;
use crate::ops::construct::assemble::diagonal_extent;
use crate::ops::elementwise::arithmetic::union;
use crate::ops::planner::{Planner, Sparse, plan};
use crate::ops::regroup::converted;
use crate::program::Var;

/// `a` after `a[subscripts] = values`, where the last of repeated positions wins, or with `accumulate`
/// after adding all the values there.
pub fn index_put(
    ctx: &Context,
    (a, values): (&Structure, &Operand),
    subscripts: &[Subscript],
    accumulate: bool,
) -> Result<Planned> {
    plan(ctx, "index_put", |b| {
        let (sparse, values, shape) = (b.sparse(a), b.operand(values), a.shape());
        let selection = Selection::new(ctx, &shape, subscripts)?;
        let values = b.densified(values)?;
        let values = b.fitted(&values, &selection.sizes(&selection.origins))?;
        let real: Vec<_> =
            selection.origins.iter().copied().filter(|&is| is != Origin::New).collect();
        // Batch and dense dimensions stay what they are if they are taken whole, and in their place.
        let is_whole = |&(dim, origin): &(usize, &Origin)| {
            selection.picks[dim].is_all(shape[dim]) && *origin == Origin::Range(dim)
        };
        let own = a.sparse_dims();
        let before = (0..own.start).zip(&real).take_while(is_whole).count();
        let after =
            (own.end..shape.len()).rev().zip(real.iter().rev()).take_while(is_whole).count();
        let (dims, origins) = (before..shape.len() - after, &real[before..real.len() - after]);
        let entries = selected(ctx, &selection, (dims.start, &shape[dims.clone()]), origins)?;
        let sparse = b.absorb(sparse, dims)?;
        let result = b.put(sparse, &entries, &values, accumulate)?;
        b.inherit(result, &a.pattern)
    })
}

/// `a` with `values` on the diagonal `offset` of two dimensions.
pub fn diagonal_scatter(
    ctx: &Context,
    (a, values): (&Structure, &Operand),
    offset: i64,
    dims: [i64; 2],
) -> Result<Planned> {
    plan(ctx, "diagonal_scatter", |b| {
        let (sparse, values, dims) =
            (b.sparse(a), b.operand(values), shape::dims(&dims, a.ndim())?);
        let others = (0..a.ndim()).filter(|dim| !dims.contains(dim));
        let order: Vec<_> = others.chain(dims.iter().copied()).collect();
        let (moved, last) = (b.reorder(&sparse, &order)?, a.ndim() - 2);
        let moved = b.absorb(moved, last..last + 2)?;
        let (shape, sparse_shape) = (moved.shape(), moved.pattern().shape());
        let [row, col, len] = diagonal_extent([shape[last], shape[last + 1]], offset);
        let values = b.densified(values)?;
        let values = b.fitted(&values, &[&shape[..last], &[len]].concat())?;
        let lead = sparse_shape.len() - 2;
        let grid = Entries::all(ctx, &[&sparse_shape[..lead], &[len]].concat())?;
        let entries = Entries::from_fn(ctx, sparse_shape, grid.len(), |dim, k| {
            grid.at(dim.min(lead), k) + dim.checked_sub(lead).map_or(0, |side| [row, col][side])
        })?;
        let result = b.put(moved, &entries, &values, false)?;
        let result = b.reorder(&result, &shape::inverse(&order))?;
        b.inherit(result, &a.pattern)
    })
}

/// The positions that a selection takes of the dimensions from `first` on, which have the `sizes`, in
/// the order of its result.
fn selected(
    ctx: &Context,
    selection: &Selection,
    (first, sizes): (usize, &[usize]),
    origins: &[Origin],
) -> Result<Entries> {
    let grid = selection.sizes(origins);
    let count = shape::count(&grid)?;
    memory::check(count as f64, 4 * sizes.len() + 16)?;
    let along = |(dim, &size): (usize, &usize)| {
        let pick = &selection.picks[first + dim];
        // The pick's own shape, among the dimensions of the result.
        let own = origins.iter().flat_map(|origin| match (pick, origin) {
            (Pick::Points { shape, .. }, Origin::Joint) => shape.clone(),
            (_, &Origin::Range(range)) if range == first + dim => vec![pick.len()],
            _ => vec![1; selection.sizes(&[*origin]).len()],
        });
        let own: Vec<_> = own.collect();
        if count == 0 {
            return Indices::from_slice(&[], size);
        }
        let (listed, strides) = (pick.listed(ctx, size)?, shape::strides(&own));
        match own == grid {
            true => Ok(listed),
            false => Indices::tabulate(ctx, count, size, |k| {
                listed.at(shape::offset(k, &grid, &strides))
            }),
        }
    };
    let coords = sizes.iter().enumerate().map(along).collect::<Result<_>>()?;
    Ok(Entries::new(sizes.to_vec(), coords, count))
}

/// The gather of the last source of each target, for a plan that sums them.
fn last_sources(ctx: &Context, sums: Remap) -> Result<Remap> {
    if sums.sources() == sums.targets() {
        return Ok(sums);
    }
    let mut last = memory::zeroed::<usize>(sums.targets())?;
    sums.pairs(ctx)?.for_each(|(source, target)| last[target] = last[target].max(source));
    Ok(Remap::gather(sums.sources(), Indices::from_slice(&last, sums.sources())?))
}

/// The gather onto a union from the concatenated entries of both sides. Where both store one, the
/// second wins.
fn overwritten(ctx: &Context, [old, new]: [&Bits; 2]) -> Result<Remap> {
    let (is_new, new_rank, old_rank) = (new.test(), new.rank(), old.rank());
    let (after, sources) = (old.count(), old.count() + new.count());
    let source = |slot| if is_new(slot) { after + new_rank(slot) } else { old_rank(slot) };
    Ok(Remap::gather(sources, Indices::tabulate(ctx, old.len(), sources, source)?))
}

impl Planner<'_> {
    /// `values` broadcast to `shape`. As in an assignment, they may have more leading sizes of 1.
    fn fitted(&mut self, values: &Var, shape: &[usize]) -> Result<Var> {
        let full = shape::padded(shape, values.shape.len());
        if shape::broadcast(&values.shape, &full).ok().as_ref() != Some(&full) {
            return Err(Error::shape(
                "values",
                &values.shape,
                format!("they must broadcast to {shape:?}"),
            ));
        }
        Ok(self.expand(values, &full))
    }

    /// Puts `values`, of the shape `[batch…, entries, dense…]`, at `entries`.
    fn put(
        &mut self,
        sparse: Sparse,
        entries: &Entries,
        values: &Var,
        accumulate: bool,
    ) -> Result<Sparse> {
        let (ctx, Structure { pattern, batch, dense }) = (self.ctx, sparse.structure.clone());
        let format = pattern.format().inherited(pattern.ndim());
        let (places, sums) = Pattern::from_entries(ctx, entries, format)?;
        let sorting = if accumulate { sums } else { last_sources(ctx, sums)? };
        let new = self.remap(values, &sorting, [&batch, &dense])?;
        let unblocked = converted(ctx, &pattern, format)?;
        let old = self.moved(&sparse, unblocked.clone())?;
        let joint = union(ctx, old.pattern(), &places)?;
        let values = match (accumulate, joint.plan.each_ref().map(Remap::target_flags)) {
            (true, _) => {
                let old = self.remap_values(&old, &joint.plan[0])?;
                let new = self.remap(&new, &joint.plan[1], [&batch, &dense])?;
                self.arithmetic(Arithmetic::Add, &old, &new)?
            }
            (false, flags) => {
                // Old values that are all replaced are still read, so that their gradient is zeros.
                let count = joint.pattern.nnz();
                let gather = match flags {
                    [Some(own), Some(other)] => overwritten(ctx, [own, other])?,
                    _ => Remap::gather(2 * count, Positions::Range(count..2 * count)),
                };
                let both = self.concat(&[old.flat(), new], batch.len())?;
                self.remap(&both, &gather, [&batch, &dense])?
            }
        };
        if joint.pattern.id() != old.pattern().id() {
            return Ok(sparse.with(joint.pattern, values));
        }
        let values = self.remap(&values, &unblocked.plan.transposed(), [&batch, &dense])?;
        Ok(sparse.with(pattern, values))
    }
}
