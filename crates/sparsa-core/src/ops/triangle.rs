//! Diagonals and triangles.

use super::Planned;
use super::build::diagonal_extent;
use super::builder::{Builder, Sparse, plan};
use super::regroup::rebuilt;
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::indices::Indices;
use crate::pattern::Entries;
use crate::shape;
use crate::structure::Structure;
use crate::typing::Typing;

fn need_matrices(a: &Structure) -> Result<()> {
    if a.ndim() < 2 {
        Err(Error::shape("the tensor", &a.shape(), "two dimensions are needed"))
    } else {
        Ok(())
    }
}

/// Keeps the entries on and below the diagonal `offset` of the last two dimensions.
pub fn tril(ctx: &Context, a: &Structure, offset: i64) -> Result<Planned> {
    band(ctx, "tril", a, [i64::MIN, offset])
}

/// Keeps the entries on and above the diagonal `offset` of the last two dimensions.
pub fn triu(ctx: &Context, a: &Structure, offset: i64) -> Result<Planned> {
    band(ctx, "triu", a, [offset, i64::MAX])
}

fn band(ctx: &Context, name: &'static str, a: &Structure, offsets: [i64; 2]) -> Result<Planned> {
    plan(ctx, name, |b| {
        let sparse = b.sparse(a);
        need_matrices(a)?;
        let result = b.band(name, sparse, offsets, |entries| entries)?;
        b.inherit(result, &a.pattern)
    })
}

/// The diagonal of two dimensions, as a new last dimension.
pub fn diagonal(ctx: &Context, a: &Structure, offset: i64, dims: [i64; 2]) -> Result<Planned> {
    plan(ctx, "diagonal", |b| {
        let sparse = b.sparse(a);
        need_matrices(a)?;
        let result = b.diagonal(&sparse, offset, &shape::dims(&dims, a.ndim())?)?;
        b.inherit(result, &a.pattern)
    })
}

/// The sum of the main diagonal of a matrix.
pub fn trace(ctx: &Context, a: &Structure) -> Result<Planned> {
    plan(ctx, "trace", |b| {
        let sparse = b.sparse(a);
        if a.ndim() != 2 {
            return Err(Error::shape("the tensor", &a.shape(), "a matrix is needed"));
        }
        b.typing = Typing::Count;
        let values = b.diagonal(&sparse, 0, &[0, 1])?.flat();
        Ok(b.sum(&values, &[0]).reshaped([]))
    })
}

impl Builder<'_> {
    fn diagonal(&mut self, sparse: &Sparse, offset: i64, dims: &[usize]) -> Result<Sparse> {
        let others = (0..sparse.structure.ndim()).filter(|dim| !dims.contains(dim));
        let moved =
            self.reorder(sparse, &others.chain(dims.iter().copied()).collect::<Vec<_>>())?;
        self.band("diagonal", moved, [offset; 2], |entries| {
            let lead = entries.shape().len() - 2;
            let len =
                diagonal_extent([entries.shape()[lead], entries.shape()[lead + 1]], offset)[2];
            let along = entries.coords()[lead + usize::from(offset < 0)].clone();
            let coords = [&entries.coords()[..lead], &[along]].concat();
            Entries::new([&entries.shape()[..lead], &[len]].concat(), coords, entries.len())
        })
    }

    /// Keeps the diagonals from `low` to `high` of the last two dimensions, and lets `finish`
    /// place them as the operation `name` does.
    pub(super) fn band(
        &mut self,
        name: &'static str,
        sparse: Sparse,
        [low, high]: [i64; 2],
        finish: impl FnOnce(Entries) -> Entries,
    ) -> Result<Sparse> {
        let ndim = sparse.structure.ndim();
        let sparse = self.absorb(sparse, ndim - 2..ndim)?;
        let pattern = sparse.pattern();
        let derived = pattern.derive(name, &[low as usize, high as usize], &[], || {
            let (entries, row) = (pattern.entries()?, pattern.ndim() - 2);
            let offset = |k: usize| entries.at(row + 1, k) as i64 - entries.at(row, k) as i64;
            let kept: Vec<_> =
                (0..entries.len()).filter(|&k| (low..=high).contains(&offset(k))).collect();
            let kept = Indices::from_slice(&kept, entries.len())?;
            let entries = finish(entries.take(&kept)?);
            rebuilt(
                self.ctx,
                pattern,
                Some(kept),
                &entries,
                pattern.format().inherited(entries.shape().len()),
            )
        })?;
        self.moved(&sparse, derived)
    }
}
