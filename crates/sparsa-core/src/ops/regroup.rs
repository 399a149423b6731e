//! Steps that many planners share: making dimensions sparse, broadcasting, and changing format.

use std::ops::Range;

use num_bigint::BigUint;
use num_traits::ToPrimitive;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::{Bits, Indices, Positions};
use sparsa_base::pattern::{Derived, Entries, Format, Layout, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::structure::Structure;
use sparsa_base::{memory, shape};

use super::planner::{Planner, Sparse, Value};
use crate::program::Var;

/// The pattern of `entries`, whose values come from the slots `src` of `source`.
pub(crate) fn rebuilt(
    ctx: &Context,
    source: &Pattern,
    src: Positions,
    entries: &Entries,
    format: Format,
) -> Result<(Pattern, Remap)> {
    let (pattern, remap) = Pattern::from_entries(ctx, entries, format)?;
    Ok((pattern, remap.after(ctx, source.nnz(), src)?))
}

/// The pattern of the entries whose flags are set, in the format that it inherits.
pub(crate) fn filtered(ctx: &Context, source: &Pattern, flags: Bits) -> Result<(Pattern, Remap)> {
    let (format, kept) =
        (source.format().inherited(source.ndim()), Positions::Flagged(flags.clone()));
    let Some(entries) = source.ordered() else {
        return rebuilt(ctx, source, kept.clone(), &source.entries(ctx)?.take(ctx, &kept)?, format);
    };
    let (pattern, remap) = entries.filter(ctx, &flags)?.finish(ctx, format, true)?;
    Ok((pattern, remap.after(ctx, source.nnz(), kept)?))
}

/// `pattern` converted to `format`, and the remap of its values.
pub(crate) fn converted(
    ctx: &Context,
    pattern: &Pattern,
    format: Format,
) -> Result<Derived<Remap>> {
    if pattern.format() == format {
        return Ok(Derived { pattern: pattern.clone(), plan: Remap::identity(pattern.nnz()) });
    }
    let is_flipped = format == pattern.format().transposed() && !format.layout().is_blocked();
    pattern.derive("format", &format.key(), &[], || match (pattern.lanes(), pattern.ordered()) {
        (Some(lanes), _) if is_flipped => {
            let (lanes, len) = (lanes.transposed(ctx)?, lanes.len());
            let remap = Remap::new(len, lanes.slots().cloned(), len, None);
            Ok((Pattern::from_lanes(pattern.shape(), format, lanes.without_slots())?, remap))
        }
        (_, Some(entries)) => entries.finish(ctx, format, true),
        _ => Pattern::from_entries(ctx, &pattern.entries(ctx)?, format),
    })
}

/// The gather of each stored position's place in a dense array of shape `target`, which
/// broadcasts to the pattern's.
pub(crate) fn places(ctx: &Context, pattern: &Pattern, target: &[usize]) -> Result<Remap> {
    pattern.cached("places", target, &[], || {
        let count = shape::count(target)?;
        let mut varying = (0..target.len()).filter(|&dim| target[dim] != 1);
        let places = match (pattern.ordered(), varying.next(), varying.next()) {
            (Some(entries), Some(dim), None) => match (entries.dim(dim), entries.offsets()) {
                (0, Some(offsets)) => Positions::Repeats(offsets.clone()),
                (axis, _) => entries.along(axis).clone().into(),
            },
            _ => pattern.entries(ctx)?.offsets_in(ctx, target)?.into(),
        };
        Ok(Remap::gather(count, places))
    })
}

/// The entries reshaped to `new`: each keeps its row-major index.
pub(crate) fn renumbered(ctx: &Context, old: &Entries, new: &[usize]) -> Result<Entries> {
    let long =
        |shape: &[usize]| (0..shape.len()).filter(|&dim| shape[dim] != 1).collect::<Vec<_>>();
    let (old_long, new_long) = (long(old.shape()), long(new));
    if shape::select(old.shape(), &old_long) == shape::select(new, &new_long) {
        let mut coords = match new_long.len() < new.len() {
            true => vec![Indices::tabulate(ctx, old.len(), 0, |_| 0)?; new.len()],
            false => old.coords()[..new.len()].to_vec(),
        };
        new_long
            .iter()
            .zip(old_long)
            .for_each(|(&to, from)| coords[to] = old.coords()[from].clone());
        return Ok(Entries::new(new.to_vec(), coords, old.len()));
    }
    if shape::count(new).is_ok() {
        return Entries::from_numbers(ctx, new, &old.offsets_in(ctx, old.shape())?);
    }
    let mut coords =
        new.iter().map(|_| memory::reserved(old.len())).collect::<Result<Vec<Vec<usize>>>>()?;
    for entry in 0..old.len() {
        let sizes = old.shape().iter().enumerate();
        let mut number =
            sizes.fold(BigUint::ZERO, |number, (dim, &size)| number * size + old.at(dim, entry));
        for (coords, &size) in coords.iter_mut().zip(new).rev() {
            coords.push((&number % size).to_usize().unwrap_or(0));
            number /= size;
        }
    }
    let coords = coords.iter().zip(new).map(|(coords, &size)| Indices::from_slice(coords, size));
    Ok(Entries::new(new.to_vec(), coords.collect::<Result<_>>()?, old.len()))
}

/// The smallest range of dimensions that holds both ranges.
pub(crate) fn hull(left: Range<usize>, right: Range<usize>) -> Range<usize> {
    left.start.min(right.start)..left.end.max(right.end)
}

/// `structure` with the dimensions `dims` made sparse as well, and the permutation of its values.
pub(crate) fn absorbed(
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
        return Ok((structure.clone(), Remap::identity(pattern.nnz())));
    }
    let derived =
        pattern.derive("absorb", &[&[before.len()], before, after].concat(), &[], || {
            let old = pattern.entries(ctx)?;
            let grid = [before, &[old.len()], after].concat();
            let copies = Entries::all(ctx, &grid)?;
            let (first, last) = (before.len(), before.len() + pattern.ndim());
            let entries =
                Entries::from_fn(ctx, &structure.shape()[dims.clone()], copies.len(), |dim, k| {
                    match dim {
                        _ if dim < first => copies.at(dim, k),
                        _ if dim < last => old.at(dim - first, copies.at(first, k)),
                        _ => copies.at(dim - last + first + 1, k),
                    }
                })?;
            Pattern::from_entries(ctx, &entries, Layout::Coo.into())
        })?;
    Ok((
        Structure { pattern: derived.pattern, batch: batch.to_vec(), dense: dense.to_vec() },
        derived.plan,
    ))
}

impl Planner<'_> {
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
            let old = pattern.entries(self.ctx)?;
            let sizes = pattern.shape().iter().zip(target);
            let mut grid: Vec<_> =
                sizes.map(|(&own, &size)| if own == size { 1 } else { size }).collect();
            grid.push(old.len());
            let copies = Entries::all(self.ctx, &grid)?;
            let src = &copies.coords()[target.len()];
            let entries = Entries::from_fn(self.ctx, target, copies.len(), |dim, k| {
                copies.at(dim, k) + old.at(dim, src.at(k))
            })?;
            rebuilt(
                self.ctx,
                pattern,
                src.clone().into(),
                &entries,
                pattern.format().inherited(target.len()),
            )
        })?;
        self.moved(&sparse, derived)
    }

    /// Converts `sparse` to `format`.
    pub fn convert(&mut self, sparse: Sparse, format: Format) -> Result<Sparse> {
        if sparse.pattern().format() == format {
            return Ok(sparse);
        }
        let derived = converted(self.ctx, sparse.pattern(), format)?;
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

    /// Converts `sparse` to a dense array.
    pub fn densify(&mut self, sparse: &Sparse) -> Result<Var> {
        let Structure { pattern, batch, dense } = &sparse.structure;
        let plan = places(self.ctx, pattern, pattern.shape())?.transposed();
        self.copy(&sparse.flat(), &plan, [batch, dense], sparse.shape())
    }

    /// Converts `value` to a dense array, unless it is one.
    pub fn densified(&mut self, value: Value) -> Result<Var> {
        match value {
            Value::Sparse(sparse) => self.densify(&sparse),
            Value::Dense(array) => Ok(array),
        }
    }

    /// The elements of `array`, which has the rank of `structure` and broadcasts against it, at
    /// the stored positions: `[batch…, nnz, dense…]`, with the array's own batch and dense sizes.
    pub fn sample(&mut self, array: &Var, structure: &Structure) -> Result<Var> {
        let (dims, shape) = (structure.sparse_dims(), &array.shape);
        let plan = places(self.ctx, &structure.pattern, &shape[dims.clone()])?;
        self.remap(array, &plan, [&shape[..dims.start], &shape[dims.end..]])
    }
}

impl Value {
    /// This value as a sparse tensor. A dense array becomes one with no sparse dimension and one
    /// entry, whose pattern is cached in `owner`.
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
pub(crate) fn first_pattern(operands: &[Value]) -> Result<Pattern> {
    let first = operands.iter().find_map(|operand| match operand {
        Value::Sparse(sparse) => Some(sparse.pattern().clone()),
        Value::Dense(_) => None,
    });
    first.ok_or_else(|| Error::operand("an operand", "sparse"))
}
