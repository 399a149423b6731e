//! Reordering, merging and splitting dimensions.

use num_bigint::BigUint;
use num_traits::{ToPrimitive, Zero};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::pattern::{Derived, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::shape;
use sparsa_base::structure::Structure;

use crate::ops::Planned;
use crate::ops::planner::{Planner, Sparse, plan};
use crate::ops::regroup::renumbered;

/// Reorders the dimensions.
pub fn permute(ctx: &Context, a: &Structure, dims: &[i64]) -> Result<Planned> {
    plan(ctx, "permute", |b| {
        let sparse = b.sparse(a);
        b.reorder(&sparse, &shape::permutation(dims, a.ndim())?)
    })
}

/// Swaps two dimensions.
pub fn transpose(ctx: &Context, a: &Structure, first: i64, second: i64) -> Result<Planned> {
    plan(ctx, "transpose", |b| {
        let sparse = b.sparse(a);
        b.reorder(&sparse, &shape::swap(first, second, a.ndim())?)
    })
}

/// The pattern of the transpose of a matrix on `pattern`.
pub fn transposed_pattern(ctx: &Context, pattern: &Pattern) -> Result<Pattern> {
    let planned = permute(ctx, &pattern.clone().into(), &[1, 0])?;
    Ok(planned.result.pattern().unwrap_or(pattern).clone())
}

fn volume(shape: &[usize]) -> BigUint {
    shape.iter().map(|&size| BigUint::from(size)).product()
}

/// The shape `wanted` for the elements of `old`, with a size of −1 resolved.
pub fn resolve_shape(old: &[usize], wanted: &[i64]) -> Result<Vec<usize>> {
    let refused = || {
        Error::value(
            "shape",
            format!("{wanted:?}"),
            format!("it must hold the elements of {old:?}, with at most one -1"),
        )
    };
    let free = wanted.iter().position(|&size| size == -1);
    let sizes = wanted
        .iter()
        .enumerate()
        .map(|(dim, &size)| if Some(dim) == free { Ok(1) } else { usize::try_from(size) });
    let mut new = sizes.collect::<Result<Vec<_>, _>>().map_err(|_| refused())?;
    if let Some(free) = free {
        let rest = Some(volume(&new)).filter(|rest| !rest.is_zero()).ok_or_else(refused)?;
        new[free] = shape::size((volume(old) / rest).to_u128().unwrap_or(u128::MAX))?;
    }
    if volume(&new) == volume(old) { Ok(new) } else { Err(refused()) }
}

/// How many outer dimensions of `old` a reshape can keep apart, and how many of `new` they become.
/// Both lists are read from the outside inwards, and the two runs hold equally many elements.
fn common_run(old: &[usize], new: &[usize]) -> [usize; 2] {
    if new.starts_with(old) {
        return [old.len(); 2];
    }
    let runs = (0..=old.len()).rev().filter(|&len| !old[..len].contains(&0));
    let mut matched = runs.filter_map(|len| {
        (0..=new.len())
            .find(|&other| volume(&new[..other]) == volume(&old[..len]))
            .map(|other| [len, other])
    });
    matched.next().unwrap_or([0, 0])
}

/// Gives the same elements, in row-major order, another shape. Batch and dense dimensions that do
/// not mix with sparse ones stay what they are.
pub fn reshape(ctx: &Context, a: &Structure, wanted: &[i64]) -> Result<Planned> {
    plan(ctx, "reshape", |b| {
        let sparse = b.sparse(a);
        let result = b.reshape(sparse, wanted)?;
        b.inherit(result, &a.pattern)
    })
}

/// Merges the dimensions from `first` to `last` into one. A tensor with none gets one.
pub fn flatten(ctx: &Context, a: &Structure, first: i64, last: i64) -> Result<Planned> {
    plan(ctx, "flatten", |b| {
        let (sparse, old) = (b.sparse(a), shape::padded(&a.shape(), 1));
        let (start, end) = (shape::dim(first, old.len())?, shape::dim(last, old.len())?);
        if start > end {
            return Err(Error::value(
                "start_dim",
                first,
                format!("end_dim, {last}, lies before it"),
            ));
        }
        let merged = shape::size(volume(&old[start..=end]).to_u128().unwrap_or(u128::MAX))?;
        let new = [&old[..start], &[merged], &old[end + 1..]].concat();
        let result = b.reshape(sparse, &new.iter().map(|&size| size as i64).collect::<Vec<_>>())?;
        b.inherit(result, &a.pattern)
    })
}

/// Drops those of `dims`, or of all dimensions, whose size is 1.
pub fn squeeze(ctx: &Context, a: &Structure, dims: Option<&[i64]>) -> Result<Planned> {
    plan(ctx, "squeeze", |b| {
        let sparse = b.sparse(a);
        let dims =
            dims.map_or_else(|| Ok((0..a.ndim()).collect()), |dims| shape::dims(dims, a.ndim()))?;
        b.squeeze(&sparse, &dims)
    })
}

/// Inserts a dimension of size 1.
pub fn unsqueeze(ctx: &Context, a: &Structure, dim: i64) -> Result<Planned> {
    plan(ctx, "unsqueeze", |b| {
        let sparse = b.sparse(a);
        b.unsqueeze(&sparse, shape::dim(dim, a.ndim() + 1)?)
    })
}

/// The pattern with the same row-major positions in the shape `new`.
pub(crate) fn regridded(ctx: &Context, pattern: &Pattern, new: &[usize]) -> Result<Derived<Remap>> {
    if pattern.shape() == new {
        return Ok(Derived { pattern: pattern.clone(), plan: Remap::identity(pattern.nnz()) });
    }
    pattern.derive("reshape", new, &[], || {
        let entries = renumbered(ctx, &pattern.entries(ctx)?, new)?;
        Pattern::from_entries(ctx, &entries, pattern.format().inherited(new.len()))
    })
}

impl Planner<'_> {
    /// Reshapes `sparse` to `wanted`, in which one size may be −1.
    pub fn reshape(&mut self, sparse: Sparse, wanted: &[i64]) -> Result<Sparse> {
        let (a, new) = (sparse.structure.clone(), resolve_shape(&sparse.shape(), wanted)?);
        let reversed = |sizes: &[usize]| sizes.iter().rev().copied().collect::<Vec<_>>();
        let [old_batch, batch] = common_run(&a.batch, &new);
        let [old_dense, dense] = common_run(&reversed(&a.dense), &reversed(&new[batch..]));
        let [mut dims, mut new_dims] = [old_batch..a.ndim() - old_dense, batch..new.len() - dense];
        // Empty tensors can agree in both runs and still differ between them.
        if volume(&a.shape()[dims.clone()]) != volume(&new[new_dims.clone()]) {
            (dims, new_dims) = (0..a.ndim(), 0..new.len());
        }
        let sparse = self.absorb(sparse, dims)?;
        self.regrid(&sparse, [&new[..new_dims.start], &new[new_dims.clone()], &new[new_dims.end..]])
    }

    /// Drops the dimensions `dims`, which have size 1.
    pub fn squeeze(&mut self, sparse: &Sparse, dims: &[usize]) -> Result<Sparse> {
        let (shape, own) = (sparse.shape(), sparse.structure.sparse_dims());
        let parts = [0..own.start, own.clone(), own.end..shape.len()].map(|part| {
            part.filter(|dim| shape[*dim] != 1 || !dims.contains(dim))
                .map(|dim| shape[dim])
                .collect::<Vec<_>>()
        });
        self.regrid(sparse, parts.each_ref().map(Vec::as_slice))
    }

    /// Inserts a dimension of size 1. It is sparse if it is next to the sparse dimensions, unless
    /// it is next to a batch dimension.
    pub fn unsqueeze(&mut self, sparse: &Sparse, dim: usize) -> Result<Sparse> {
        let (mut shape, mut own) = (sparse.shape(), sparse.structure.sparse_dims());
        shape.insert(dim, 1);
        own.end += usize::from(dim <= own.end);
        own.start += usize::from(dim <= own.start && own.start > 0);
        self.regrid(sparse, [&shape[..own.start], &shape[own.clone()], &shape[own.end..]])
    }

    /// Reshapes the batch, sparse and dense parts, each on its own.
    fn regrid(&mut self, sparse: &Sparse, [batch, new, dense]: [&[usize]; 3]) -> Result<Sparse> {
        let pattern = sparse.pattern();
        if pattern.shape() == new {
            return Ok(Sparse::new(pattern.clone(), batch, dense, sparse.flat()));
        }
        let derived = regridded(self.ctx, pattern, new)?;
        let values = self.remap_values(sparse, &derived.plan)?;
        Ok(Sparse::new(derived.pattern, batch, dense, values))
    }

    /// Permutes the dimensions. One that lands before the sparse ones becomes a batch dimension,
    /// one after them dense, and one between them sparse.
    pub fn reorder(&mut self, sparse: &Sparse, order: &[usize]) -> Result<Sparse> {
        if order.is_sorted() && sparse.pattern().ndim() > 0 {
            return Ok(sparse.clone());
        }
        if order == [1, 0] && sparse.pattern().lanes().is_some() {
            return self.flip(sparse);
        }
        let (own, shape) = (sparse.structure.sparse_dims(), sparse.shape());
        let start = order.iter().position(|dim| own.contains(dim)).unwrap_or(0);
        let end = order.iter().rposition(|dim| own.contains(dim)).map_or(0, |last| last + 1);
        let others: Vec<_> = order.iter().copied().filter(|dim| !own.contains(dim)).collect();
        let axis = |dim: usize| if dim < own.start { dim } else { dim + 1 - own.len() };
        let mut axes: Vec<_> = others.iter().map(|&dim| axis(dim)).collect();
        axes.insert(start, own.start);
        let (values, sizes) = (self.permute(&sparse.flat(), &axes), shape::select(&shape, &others));
        let moved = Sparse::new(sparse.pattern().clone(), &sizes[..start], &sizes[start..], values);
        let moved = self.absorb(moved, start..end)?;

        let present: Vec<_> = own.clone().chain(others[start..].iter().copied()).collect();
        let inner: Vec<_> = order[start..end]
            .iter()
            .filter_map(|dim| present.iter().position(|at| at == dim))
            .collect();
        let pattern = moved.pattern();
        if inner.is_sorted() {
            return Ok(moved);
        }
        if pattern.lanes().is_some() {
            return self.flip(&moved);
        }
        let derived = pattern.derive("permute", &inner, &[], || {
            Pattern::from_entries(
                self.ctx,
                &pattern.entries(self.ctx)?.project(&inner),
                pattern.format(),
            )
        })?;
        self.moved(&moved, derived)
    }

    /// Transposes a compressed matrix: only the insides of blocks move.
    fn flip(&mut self, sparse: &Sparse) -> Result<Sparse> {
        let Structure { pattern, batch, dense } = &sparse.structure;
        if !pattern.layout().is_blocked() {
            return Ok(sparse.with(pattern.flipped()?, sparse.flat()));
        }
        let [rows, cols] = pattern.blocksize();
        let blocks = shape::count(batch)? * (pattern.nnz() / (rows * cols));
        let values = sparse.flat().reshaped([blocks, rows, cols, shape::count(dense)?]);
        Ok(sparse.with(pattern.flipped()?, self.permute(&values, &[0, 2, 1, 3])))
    }
}
