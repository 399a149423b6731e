//! Steps that many planners share: making dimensions sparse, broadcasting, and changing format.

use std::ops::Range;

use super::builder::{Builder, Sparse, Value};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::indices::Indices;
use crate::pattern::{Entries, Format, Layout, Pattern};
use crate::plan::Remap;
use crate::program::Var;
use crate::shape;
use crate::structure::Structure;

/// The pattern of `entries`, whose values come from the slots `src` of `source`, or from all.
pub(super) fn rebuilt(
    ctx: &Context,
    source: &Pattern,
    src: Option<Indices>,
    entries: &Entries,
    format: Format,
) -> Result<(Pattern, Remap)> {
    let (pattern, slots) = Pattern::with_slots(ctx, entries, format)?;
    let remap = Remap::new(source.nnz(), src, pattern.nnz(), slots);
    Ok((pattern, remap))
}

/// The gather of each stored position's place in a dense array of shape `target`, which
/// broadcasts to the pattern's.
pub(super) fn places(pattern: &Pattern, target: &[usize]) -> Result<Remap> {
    pattern.cached("places", target, &[], || {
        let count = shape::count(target)?;
        Ok(Remap::gather(count, pattern.entries()?.offsets_in(target)?))
    })
}

/// The smallest run of dimensions that holds both.
pub(super) fn hull(left: Range<usize>, right: Range<usize>) -> Range<usize> {
    left.start.min(right.start)..left.end.max(right.end)
}

/// The same tensor with the dimensions `dims` sparse as well, and the permutation of its values.
pub(super) fn absorbed(
    ctx: &Context,
    structure: &Structure,
    dims: Range<usize>,
) -> Result<(Structure, Remap)> {
    let Structure { pattern, batch, dense } = structure;
    let own = structure.sparse_dims();
    let dims = hull(dims, own.clone());
    let ((batch, before), (after, dense)) =
        (batch.split_at(dims.start), dense.split_at(dims.end - own.end));
    if dims == own {
        return Ok((structure.clone(), Remap::new(pattern.nnz(), None, pattern.nnz(), None)));
    }
    let derived =
        pattern.derive("absorb", &[&[before.len()], before, after].concat(), &[], || {
            let old = pattern.entries()?;
            let grid = [before, &[old.len()], after].concat();
            let copies = Entries::from_numbers(&grid, shape::count(&grid)?, |k| k)?;
            let (first, last) = (before.len(), before.len() + pattern.ndim());
            let entries = Entries::from_fn(
                &structure.shape()[dims.clone()],
                copies.len(),
                |dim, k| match dim {
                    _ if dim < first => copies.at(dim, k),
                    _ if dim < last => old.at(dim - first, copies.at(first, k)),
                    _ => copies.at(dim - last + first + 1, k),
                },
            )?;
            Pattern::from_entries(ctx, &entries, Layout::Coo.into())
        })?;
    Ok((
        Structure { pattern: derived.pattern, batch: batch.to_vec(), dense: dense.to_vec() },
        derived.plan,
    ))
}

impl Builder<'_> {
    /// Makes the dimensions `dims` sparse as well.
    pub fn absorb(&mut self, sparse: Sparse, dims: Range<usize>) -> Result<Sparse> {
        if hull(dims.clone(), sparse.structure.sparse_dims()) == sparse.structure.sparse_dims() {
            return Ok(sparse);
        }
        let (Structure { pattern, batch, dense }, plan) =
            absorbed(self.ctx, &sparse.structure, dims)?;
        let values = self.remap(&sparse.flat(), &plan, [&batch, &dense])?;
        Ok(Sparse::new(pattern, &batch, &dense, values))
    }

    /// Takes values that are in the order of `absorbed(structure, dims)` back to `structure`.
    pub fn release(
        &mut self,
        values: &Var,
        structure: &Structure,
        dims: Range<usize>,
    ) -> Result<Sparse> {
        let (wider, plan) = absorbed(self.ctx, structure, dims)?;
        let values = self.expand(values, &wider.flat_shape());
        let values = self.remap(&values, &plan.transposed(), [&wider.batch, &wider.dense])?;
        Ok(Sparse::new(structure.pattern.clone(), &structure.batch, &structure.dense, values))
    }

    /// Gives two tensors the same rank and the same sparse dimensions.
    pub fn align(&mut self, left: Sparse, right: Sparse) -> Result<[Sparse; 2]> {
        let ndim = left.structure.ndim().max(right.structure.ndim());
        let (left, right) = (left.padded(ndim), right.padded(ndim));
        let dims = hull(left.structure.sparse_dims(), right.structure.sparse_dims());
        Ok([self.absorb(left, dims.clone())?, self.absorb(right, dims)?])
    }

    /// Repeats the entries along sparse dimensions of size 1, until the pattern has shape `target`.
    pub fn spread(&mut self, sparse: Sparse, target: &[usize]) -> Result<Sparse> {
        let pattern = sparse.pattern();
        if pattern.shape() == target {
            return Ok(sparse);
        }
        let derived = pattern.derive("spread", target, &[], || {
            let old = pattern.entries()?;
            let sizes = pattern.shape().iter().zip(target);
            let mut grid: Vec<_> =
                sizes.map(|(&own, &size)| if own == size { 1 } else { size }).collect();
            grid.push(old.len());
            let copies = Entries::from_numbers(&grid, shape::count(&grid)?, |k| k)?;
            let src = &copies.coords()[target.len()];
            let entries = Entries::from_fn(target, copies.len(), |dim, k| {
                copies.at(dim, k) + old.at(dim, src.at(k))
            })?;
            rebuilt(
                self.ctx,
                pattern,
                Some(src.clone()),
                &entries,
                pattern.format().inherited(target.len()),
            )
        })?;
        self.moved(&sparse, derived)
    }

    pub fn convert(&mut self, sparse: Sparse, format: Format) -> Result<Sparse> {
        let pattern = sparse.pattern();
        if pattern.format() == format {
            return Ok(sparse);
        }
        let derived = pattern.derive("format", &format.key(), &[], || {
            Pattern::from_entries(self.ctx, &pattern.entries()?, format)
        })?;
        self.moved(&sparse, derived)
    }

    /// Gives a result the format that it inherits from its first operand's pattern, `first`.
    pub fn inherit(&mut self, result: Sparse, first: &Pattern) -> Result<Sparse> {
        if result.pattern().id() == first.id() {
            return Ok(result);
        }
        let format = first.format().inherited(result.pattern().ndim());
        self.convert(result, format)
    }

    pub fn densify(&mut self, sparse: &Sparse) -> Result<Var> {
        let Structure { pattern, batch, dense } = &sparse.structure;
        let plan = places(pattern, pattern.shape())?.transposed();
        self.copy(&sparse.flat(), &plan, [batch, dense], sparse.shape())
    }

    /// The elements of `array`, which has the rank of `structure` and broadcasts against it, at
    /// the stored positions: `[batch…, nnz, dense…]`, with the array's own batch and dense sizes.
    pub fn sample(&mut self, array: &Var, structure: &Structure) -> Result<Var> {
        let (dims, shape) = (structure.sparse_dims(), &array.shape);
        let plan = places(&structure.pattern, &shape[dims.clone()])?;
        self.remap(array, &plan, [&shape[..dims.start], &shape[dims.end..]])
    }
}

impl Value {
    /// A dense array counts as a tensor that stores everything, in no sparse dimension. What is
    /// derived from that pattern is cached in `owner`.
    pub fn into_sparse(self, ctx: &Context, owner: &Pattern) -> Result<Sparse> {
        match self {
            Self::Sparse(sparse) => Ok(sparse),
            Self::Dense(array) => {
                let point = || Ok((Pattern::from_mask(ctx, &[], &[1], Layout::Coo.into())?, ()));
                let pattern = owner.derive("point", &[], &[], point)?.pattern;
                Ok(Sparse::new(pattern, &[], &array.shape.clone(), array))
            }
        }
    }
}

/// The pattern of the first sparse operand.
pub(super) fn first_pattern(operands: &[Value]) -> Result<Pattern> {
    let first = operands.iter().find_map(|operand| match operand {
        Value::Sparse(sparse) => Some(sparse.pattern().clone()),
        Value::Dense(_) => None,
    });
    first.ok_or_else(|| Error::operand("an operand", "sparse"))
}
