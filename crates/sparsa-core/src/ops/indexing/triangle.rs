//! Diagonals and triangles.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::{Bits, Index, Positions};
use sparsa_base::pattern::{Entries, Ordered, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::structure::Structure;
use sparsa_base::typing::Typing;
use sparsa_base::{shape, with_indices};

use crate::ops::Planned;
use crate::ops::construct::assemble::diagonal_extent;
use crate::ops::planner::{Planner, Sparse, plan};
use crate::ops::regroup::{filtered, rebuilt};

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
        let result = b.band(sparse, offsets)?;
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

impl Planner<'_> {
    fn diagonal(&mut self, sparse: &Sparse, offset: i64, dims: &[usize]) -> Result<Sparse> {
        let others = (0..sparse.structure.ndim()).filter(|dim| !dims.contains(dim));
        let moved =
            self.reorder(sparse, &others.chain(dims.iter().copied()).collect::<Vec<_>>())?;
        let ndim = moved.structure.ndim();
        let sparse = self.absorb(moved, ndim - 2..ndim)?;
        let make = || on_diagonal(self.ctx, sparse.pattern(), offset);
        let derived = sparse.pattern().derive("diagonal", &[offset as usize], &[], make)?;
        self.moved(&sparse, derived)
    }

    /// Keeps the diagonals from `low` to `high` of the last two dimensions.
    pub fn band(&mut self, sparse: Sparse, [low, high]: [i64; 2]) -> Result<Sparse> {
        let ndim = sparse.structure.ndim();
        let sparse = self.absorb(sparse, ndim - 2..ndim)?;
        let make = || in_band(self.ctx, sparse.pattern(), [low, high]);
        let derived = sparse.pattern().derive("band", &[low as usize, high as usize], &[], make)?;
        self.moved(&sparse, derived)
    }
}

/// Which entries lie on the diagonals from `low` to `high` of the last two dimensions.
fn band_flags(ctx: &Context, entries: &Entries, [low, high]: [i64; 2]) -> Result<Bits> {
    let [.., rows, cols] = entries.coords() else { unreachable!("there are two dimensions") };
    Bits::from_fn(ctx, entries.len(), 8, &|range, flags| {
        with_indices!(rows, rows => with_indices!(cols, cols => {
            for ((flag, row), col) in flags.iter_mut().zip(&rows[range.start..]).zip(&cols[range.start..]) {
                *flag = (low..=high).contains(&(col.get() as i64 - row.get() as i64)).into();
            }
        }));
    })
}

fn in_band(ctx: &Context, pattern: &Pattern, [low, high]: [i64; 2]) -> Result<(Pattern, Remap)> {
    let Some(entries) = pattern.ordered().filter(Ordered::has_full_lanes) else {
        return filtered(ctx, pattern, band_flags(ctx, &pattern.entries(ctx)?, [low, high])?);
    };
    let (extent, indices) = (entries.sizes[1], entries.along(1));
    let [low, high] = match entries.dim(0) {
        0 => [low, high],
        _ => [high, low].map(i64::saturating_neg),
    };
    let (kept, runs) = entries.trim(ctx, |lane| {
        let all = entries.narrow(0..0, 0, lane..lane + 1);
        let first_from = |offset: i64| match (lane as i64).saturating_add(offset) {
            ..=0 => all.start,
            index if index as usize >= extent => all.end,
            index => indices.lower_bound(all.clone(), index as usize),
        };
        first_from(low)..first_from(high.saturating_add(1))
    })?;
    let (result, remap) = kept.finish(ctx, pattern.format().inherited(2), true)?;
    Ok((result, remap.after(ctx, pattern.nnz(), runs)?))
}

/// The diagonal `offset` of the last two dimensions, as one dimension.
fn on_diagonal(ctx: &Context, pattern: &Pattern, offset: i64) -> Result<(Pattern, Remap)> {
    let (lead, matrix) = pattern.shape().split_at(pattern.ndim() - 2);
    let [row, col, len] = diagonal_extent([matrix[0], matrix[1]], offset);
    let (slots, coords) = match pattern.ordered().filter(|entries| entries.offsets().is_some()) {
        Some(entries) => {
            let corner = [0, 1].map(|axis| [row, col][entries.dim(axis)]);
            let (found, slots) = entries.find_all(ctx, len, |axis, k| corner[axis] + k)?;
            (slots.into(), vec![Positions::Flagged(found).listed(ctx, len)?])
        }
        None => {
            let entries = pattern.entries(ctx)?;
            let kept = Positions::Flagged(band_flags(ctx, &entries, [offset; 2])?);
            let dims: Vec<_> =
                (0..lead.len()).chain([lead.len() + usize::from(offset < 0)]).collect();
            let coords = entries.project(&dims).take(ctx, &kept)?.coords().to_vec();
            (kept, coords)
        }
    };
    let entries = Entries::new([lead, &[len]].concat(), coords, Positions::len(&slots));
    rebuilt(ctx, pattern, slots, &entries, pattern.format().inherited(lead.len() + 1))
}
