//! Conversions between dense arrays and the sparse layouts.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::pattern::{Format, Layout, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::shape;
use sparsa_base::structure::Structure;

use crate::ops::Planned;
use crate::ops::planner::{Planner, Sparse, plan};

/// Converts to a dense array.
pub fn to_dense(ctx: &Context, a: &Structure) -> Result<Planned> {
    plan(ctx, "to_dense", |b| {
        let a = b.sparse(a);
        b.densify(&a)
    })
}

fn check_sparse_dim(sparse_dim: usize, most: usize) -> Result<usize> {
    if sparse_dim > most {
        return Err(Error::value("sparse_dim", sparse_dim, format!("there are {most} dimensions")));
    }
    Ok(sparse_dim)
}

/// Stores the positions of a dense array at which any flag of `nonzero`, one for each element, is
/// set. The layout defaults to COO, with every dimension sparse.
pub fn to_sparse(
    ctx: &Context,
    shape: &[usize],
    nonzero: &[u8],
    sparse_dim: Option<usize>,
    layout: Option<Layout>,
    blocksize: Option<[usize; 2]>,
) -> Result<Planned> {
    plan(ctx, "to_sparse", |b| {
        let array = b.dense(shape);
        let format = Format::new(layout.unwrap_or(Layout::Coo), blocksize.unwrap_or([1, 1]))?;
        let usual = if format.layout() == Layout::Coo { shape.len() } else { shape.len().min(2) };
        let (sparse, dense) =
            shape.split_at(check_sparse_dim(sparse_dim.unwrap_or(usual), shape.len())?);
        let kept = crate::ops::elementwise::mask::any_flag(nonzero, [&[], sparse, dense])?;
        let structure = Structure {
            pattern: Pattern::from_mask(ctx, sparse, &kept, format)?,
            batch: Vec::new(),
            dense: dense.to_vec(),
        };
        let values = b.sample(&array, &structure)?;
        Ok(Sparse::new(structure.pattern, &[], dense, values))
    })
}

/// Changes the layout, the block size or the number of sparse dimensions. What is not given stays,
/// except that a new layout starts with blocks of 1 × 1.
pub fn to_format(
    ctx: &Context,
    a: &Structure,
    sparse_dim: Option<usize>,
    layout: Option<Layout>,
    blocksize: Option<[usize; 2]>,
) -> Result<Planned> {
    plan(ctx, "to_sparse", |b| {
        let (sparse, own, dims) = (b.sparse(a), a.pattern.format(), a.sparse_dims());
        let matrix = sparse_dim.is_none_or(|count| count == 2);
        let layout = layout.unwrap_or(if matrix { own.layout() } else { Layout::Coo });
        let usual = if layout == own.layout() { own.blocksize() } else { [1, 1] };
        let format = Format::new(layout, blocksize.unwrap_or(usual))?;
        let usual =
            if layout == Layout::Coo { dims.len() } else { dims.len().max(a.ndim().min(2)) };
        let count = check_sparse_dim(sparse_dim.unwrap_or(usual), a.ndim())?;
        let sparse = if count < dims.len() {
            b.shorten(&sparse, count)?
        } else {
            let end = (dims.start + count).min(a.ndim());
            b.absorb(sparse, end - count..end)?
        };
        b.convert(sparse, format)
    })
}

/// Converts to the COO form that other libraries take: no batch dimensions, and no dense ones
/// unless `hybrid`.
pub fn to_flat_coo(ctx: &Context, a: &Structure, hybrid: bool) -> Result<Planned> {
    plan(ctx, "to_sparse", |b| {
        let sparse = b.sparse(a);
        let sparse = b.absorb(sparse, 0..if hybrid { 0 } else { a.ndim() })?;
        b.convert(sparse, Layout::Coo.into())
    })
}

impl Planner<'_> {
    /// Keeps `count` sparse dimensions, and makes the others dense.
    fn shorten(&mut self, sparse: &Sparse, count: usize) -> Result<Sparse> {
        let Structure { pattern, batch, dense } = &sparse.structure;
        let tail = &pattern.shape()[count..];
        let derived = pattern.derive("shorten", &[count], &[], || {
            let (entries, dims) =
                (pattern.entries(self.ctx)?, (0..pattern.ndim()).collect::<Vec<_>>());
            let (heads, slots) = Pattern::with_slots(
                self.ctx,
                &entries.project(&dims[..count]),
                Layout::Coo.into(),
            )?;
            let (inside, each) =
                (entries.project(&dims[count..]).offsets_in(self.ctx, tail)?, shape::count(tail)?);
            let total = shape::count(&[heads.nnz(), each])?;
            let place =
                |k| sparsa_base::indices::at_or_identity(slots.as_ref(), k) * each + inside.at(k);
            let dst = Indices::tabulate(self.ctx, entries.len(), total, place)?;
            Ok((heads, Remap::new(entries.len(), None, total, Some(dst))))
        })?;
        let values = self.remap_values(sparse, &derived.plan)?;
        Ok(Sparse::new(derived.pattern, batch, &[tail, dense].concat(), values))
    }
}
