//! Indexing, of sparse tensors and of dense ones.

use std::ops::Range;
use std::sync::Arc;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::{Indices, Positions};
use sparsa_base::remap::Remap;
use sparsa_base::structure::Operand;
use sparsa_base::{memory, shape};

use super::select::select;
use super::subscript::{Origin, Pick, Selection, Subscript};
use crate::ops::Planned;
use crate::ops::planner::{Planner, Sparse, Value, plan};
use crate::ops::regroup::hull;
use crate::program::Var;

/// `a[subscripts]` by NumPy's rules. The result is sparse until no sparse dimension remains.
pub fn index(ctx: &Context, a: &Operand, subscripts: &[Subscript]) -> Result<Planned> {
    plan(ctx, "index", |b| b.index(a, subscripts))
}

/// The positions `indices` along `dim`.
pub fn index_select(
    ctx: &Context,
    a: &Operand,
    dim: i64,
    indices: Arc<Vec<i64>>,
) -> Result<Planned> {
    plan(ctx, "index_select", |b| {
        let mut subscripts = vec![Subscript::ALL; shape::dim(dim, a.shape().len())?];
        subscripts.push(Subscript::Array { shape: vec![indices.len()], indices });
        b.index(a, &subscripts)
    })
}

/// The `len` positions along `dim` from `start` on, which counts from the end if it is negative.
pub fn narrow(ctx: &Context, a: &Operand, dim: i64, start: i64, len: usize) -> Result<Planned> {
    plan(ctx, "narrow", |b| {
        let dim = shape::dim(dim, a.shape().len())?;
        let size = a.shape()[dim];
        let first = if start < 0 { start + size as i64 } else { start };
        if !(0..=size as i64).contains(&first) {
            return Err(Error::index(start, dim, size));
        }
        if len > size - first as usize {
            return Err(Error::value(
                "length",
                len,
                format!("the size is {size}, and start is {start}"),
            ));
        }
        let mut subscripts = vec![Subscript::ALL; dim];
        subscripts.push(Subscript::Slice {
            start: Some(first),
            stop: Some(first + len as i64),
            step: 1,
        });
        b.index(a, &subscripts)
    })
}

impl Planner<'_> {
    fn index(&mut self, a: &Operand, subscripts: &[Subscript]) -> Result<Value> {
        let (value, shape) = (self.operand(a), a.shape());
        let selection = Selection::new(self.ctx, &shape, subscripts)?;
        let real: Vec<_> =
            selection.origins.iter().copied().filter(|&origin| origin != Origin::New).collect();
        let sparse = match value {
            Value::Sparse(sparse) => sparse,
            Value::Dense(array) => {
                let taken =
                    self.take(&array, [&[], &[]], &shape, &selection, 0..shape.len(), &real)?;
                return Ok(taken.reshaped(selection.sizes(&selection.origins)).into());
            }
        };
        let first = sparse.pattern().clone();
        let stays_sparse =
            sparse.structure.sparse_dims().any(|dim| !matches!(selection.picks[dim], Pick::One(_)));
        if let Some(element) = self.element(&sparse, &selection)? {
            return Ok(element.reshaped(selection.sizes(&selection.origins)).into());
        }
        let mut result = self.take_sparse(sparse, &selection, &real)?;
        if !stays_sparse {
            return Ok(self.densify(&result)?.reshaped(selection.sizes(&selection.origins)).into());
        }
        for (place, _) in
            selection.origins.iter().enumerate().filter(|(_, origin)| **origin == Origin::New)
        {
            result = self.unsqueeze(&result, selection.sizes(&selection.origins[..place]).len())?;
        }
        Ok(self.inherit(result, &first)?.into())
    }

    /// One element of a tensor that has only sparse dimensions, which needs no new pattern.
    fn element(&mut self, sparse: &Sparse, selection: &Selection) -> Result<Option<Var>> {
        let (pattern, picks) = (sparse.pattern(), &selection.picks);
        let is_one =
            picks.len() == pattern.ndim() && picks.iter().all(|pick| matches!(pick, Pick::One(_)));
        let Some(entries) = is_one.then(|| pattern.ordered()).flatten() else { return Ok(None) };
        let slot =
            entries.find(|axis| picks[entries.dim(axis)].as_range().map_or(0, |at| at.start));
        let [src, dst] =
            slot.map_or([0..0, 0..0], |slot| [slot..slot + 1, 0..1]).map(Positions::Range);
        let plan = Remap::between(pattern.nnz(), src, 1, dst);
        self.copy(&sparse.flat(), &plan, [&[], &[]], Vec::new()).map(Some)
    }

    fn take_sparse(
        &mut self,
        sparse: Sparse,
        selection: &Selection,
        origins: &[Origin],
    ) -> Result<Sparse> {
        let (shape, own) = (sparse.shape(), sparse.structure.sparse_dims());
        let arrays =
            (0..shape.len()).filter(|&dim| matches!(selection.picks[dim], Pick::Points { .. }));
        let span = arrays.map(|dim| dim..dim + 1).reduce(hull).unwrap_or(0..shape.len());
        // The dimensions of the broadcast index arrays become batch (0), sparse (1) or dense (2),
        // like the dimensions that the arrays index. Arrays that span two of those parts, or that
        // move past one, make every dimension that they cross sparse.
        let (joint_part, dims) = match () {
            () if selection.joint.is_empty() => (1, own),
            () if span.end <= own.start => (0, own),
            () if selection.apart => (1, hull(0..span.end, own)),
            () if span.start >= own.end => (2, own),
            () => (1, hull(span, own)),
        };
        let part_of = |origin: &Origin| match *origin {
            Origin::Range(dim) => usize::from(dim >= dims.start) + usize::from(dim >= dims.end),
            _ => joint_part,
        };
        let origins = [0, 1, 2].map(|part| {
            origins.iter().copied().filter(|origin| part_of(origin) == part).collect::<Vec<_>>()
        });

        let mut sparse = self.absorb(sparse, dims.clone())?;
        let whole = dims.clone().all(|dim| selection.picks[dim].is_all(shape[dim]));
        if !whole || selection.sizes(&origins[1]).len() != dims.len() {
            let derived = select(self.ctx, sparse.pattern(), selection, dims.clone(), &origins[1])?;
            let values = self.remap_in_turn(&sparse, &derived.plan)?;
            sparse = sparse.with(derived.pattern, values);
        }
        let (batch, dense) = (selection.sizes(&origins[0]), selection.sizes(&origins[2]));
        let nnz = [sparse.pattern().nnz()];
        let after = [&nnz, &shape[dims.end..]].concat();
        let values = self.take(
            &sparse.flat(),
            [&[], &after],
            &shape,
            selection,
            0..dims.start,
            &origins[0],
        )?;
        let before = [&batch[..], &nnz].concat();
        let values = self.take(
            &values,
            [&before, &[]],
            &shape,
            selection,
            dims.end..shape.len(),
            &origins[2],
        )?;
        Ok(Sparse::new(sparse.pattern().clone(), &batch, &dense, values))
    }

    /// Indexes the dimensions `dims` of `shape`, which lie in `array` between `outer` and `inner`.
    fn take(
        &mut self,
        array: &Var,
        [outer, inner]: [&[usize]; 2],
        shape: &[usize],
        selection: &Selection,
        all: Range<usize>,
        mut origins: &[Origin],
    ) -> Result<Var> {
        let result = [outer, &selection.sizes(origins), inner].concat();
        let untouched = |dim: usize, origin: Option<&Origin>| {
            selection.picks[dim].is_all(shape[dim]) && origin == Some(&Origin::Range(dim))
        };
        let mut dims = all.clone();
        while !dims.is_empty() && untouched(dims.start, origins.first()) {
            (dims.start, origins) = (dims.start + 1, &origins[1..]);
        }
        while !dims.is_empty() && untouched(dims.end - 1, origins.last()) {
            (dims.end, origins) = (dims.end - 1, &origins[..origins.len() - 1]);
        }
        if dims.is_empty() && shape::count(&selection.sizes(origins))? == 1 {
            return Ok(array.reshaped(result));
        }
        let plan = gather(selection, dims.clone(), &shape[dims.clone()], origins)?;
        let (outer, inner) = (
            [outer, &shape[all.start..dims.start]].concat(),
            [&shape[dims.end..all.end], inner].concat(),
        );
        self.copy(array, &plan, [&outer, &inner], result)
    }
}

/// The gather from a dense array whose axes, of the given `sizes`, are the dimensions `dims`.
fn gather(
    selection: &Selection,
    dims: Range<usize>,
    sizes: &[usize],
    origins: &[Origin],
) -> Result<Remap> {
    let (sources, count) = (shape::count(sizes)?, shape::count(&selection.sizes(origins))?);
    let picks = || selection.picks[dims.clone()].iter().zip(shape::strides(sizes));
    memory::check(count as f64, 16)?;
    let corner =
        picks().map(|(pick, stride)| if let Pick::One(at) = pick { at * stride } else { 0 });
    let mut offsets = if count == 0 { Vec::new() } else { vec![corner.sum::<usize>()] };
    for origin in origins.iter().filter(|_| count > 0) {
        let mut steps = memory::zeroed::<usize>(shape::count(&selection.sizes(&[*origin]))?)?;
        for (dim, (pick, stride)) in dims.clone().zip(picks()) {
            match pick {
                &Pick::Range { start, step, .. } if *origin == Origin::Range(dim) => {
                    steps
                        .iter_mut()
                        .zip(0..)
                        .for_each(|(to, k)| *to = (start as i64 + k * step) as usize * stride);
                }
                Pick::Points { shape, points } if *origin == Origin::Joint => {
                    let strides = shape::strides(shape);
                    for (k, to) in steps.iter_mut().enumerate() {
                        *to += points.at(shape::offset(k, &selection.joint, &strides)) * stride;
                    }
                }
                _ => {}
            }
        }
        let mut finer = memory::reserved(offsets.len() * steps.len())?;
        offsets.iter().for_each(|offset| finer.extend(steps.iter().map(|step| offset + step)));
        offsets = finer;
    }
    Ok(Remap::gather(sources, Indices::from_slice(&offsets, sources)?))
}
