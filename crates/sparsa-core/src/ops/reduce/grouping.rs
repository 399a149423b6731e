//! The groups of entries that a reduction combines.

use std::sync::Arc;

use sparsa_base::cache::Cacheable;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::pattern::{Entries, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::shape::Size;
use sparsa_base::structure::Structure;
use sparsa_base::typing::Typing;
use sparsa_base::{memory, shape};

use crate::ops::planner::{Planner, Sparse, Value};
use crate::ops::regroup::places;
use crate::primitive::softmax::Segments;
use crate::program::Var;

/// What a reduction ranges over.
#[derive(Debug, Clone, Copy)]
pub struct Over<'a> {
    /// The dimensions. `None` and an empty list both mean all.
    pub dims: Option<&'a [i64]>,
    /// Whether they stay, with size 1.
    pub keepdim: bool,
    /// Whether the result is sparse even if at most one sparse dimension remains.
    pub stays_sparse: bool,
}

/// How a tensor reaches an operation whose result is real: as one operand, or as two real ones with the
/// same structure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parts {
    /// The tensor is real.
    Real,
    /// The operands are its real and its imaginary part.
    Complex,
}

impl Parts {
    /// The number of operands.
    pub fn count(self) -> usize {
        match self {
            Self::Real => 1,
            Self::Complex => 2,
        }
    }
}

/// The number of positions, stored or not, that each result of a reduction combines.
fn positions(a: &Structure, reduced: &[bool]) -> f64 {
    let sizes = a.shape().into_iter().zip(reduced).filter(|(_, reduced)| **reduced);
    shape::volume(&sizes.map(|(size, _)| size).collect::<Vec<_>>())
}

/// Which dimensions of a tensor are reduced, and where each stored position goes.
pub struct Grouping<'a> {
    ctx: &'a Context<'a>,
    pub a: &'a Structure,
    reduced: Vec<bool>,
    /// The result's pattern. Without one, each position of the kept sparse dimensions is a group.
    pattern: Option<Pattern>,
    key: Vec<usize>,
    sums: Option<Remap>,
}

/// Whether each dimension is among `dims`; see [`Over`]. As in PyTorch, a tensor with none takes 0
/// and −1.
pub(crate) fn flags(ndim: usize, dims: Option<&[i64]>) -> Result<Vec<bool>> {
    let dims = dims
        .filter(|dims| !dims.is_empty())
        .map(|dims| shape::dims(dims, ndim.max(1)))
        .transpose()?;
    Ok((0..ndim).map(|dim| dims.as_ref().is_none_or(|dims| dims.contains(&dim))).collect())
}

/// `sizes` after a reduction of those that are flagged.
pub(crate) fn remaining<S: Size>(sizes: &[S], reduced: &[bool], keepdim: bool) -> Vec<S> {
    let kept = sizes.iter().zip(reduced).filter(|(_, reduced)| keepdim || !**reduced);
    kept.map(|(&size, &reduced)| if reduced { 1.into() } else { size }).collect()
}

/// The shape that a reduction over `dims` leaves. An empty list means all dimensions.
pub fn reduced_shape<S: Size>(sizes: &[S], dims: &[i64], keepdim: bool) -> Result<Vec<S>> {
    Ok(remaining(sizes, &flags(sizes.len(), Some(dims))?, keepdim))
}

impl<'a> Grouping<'a> {
    pub fn new(
        ctx: &'a Context<'a>,
        a: &'a Structure,
        reduced: Vec<bool>,
        keepdim: bool,
        dense: bool,
    ) -> Result<Self> {
        let (own, flags) = (&a.pattern, &reduced[a.sparse_dims()]);
        let key: Vec<_> =
            flags.iter().chain(&[keepdim, dense]).map(|&flag| usize::from(flag)).collect();
        let (pattern, sums) = if dense {
            (None, None)
        } else if !flags.contains(&true) {
            (Some(own.clone()), Some(Remap::identity(own.nnz())))
        } else {
            let derived = own.derive("reduce", &key, &[], || {
                let (old, shape) = (own.entries(ctx)?, remaining(own.shape(), flags, keepdim));
                let dims: Vec<_> = (0..own.ndim()).filter(|&dim| keepdim || !flags[dim]).collect();
                let entries = Entries::from_fn(ctx, &shape, old.len(), |k, entry| {
                    if flags[dims[k]] { 0 } else { old.at(dims[k], entry) }
                })?;
                Pattern::from_entries(ctx, &entries, own.format().inherited(shape.len()))
            })?;
            (Some(derived.pattern), Some(derived.plan))
        };
        Ok(Self { ctx, a, reduced, pattern, key, sums })
    }

    /// The groups of an operation whose result has the pattern of `a`, such as softmax. Empty groups are left
    /// out if they would be most.
    pub fn of_entries(
        ctx: &'a Context<'a>,
        a: &'a Structure,
        dims: Option<&[i64]>,
    ) -> Result<Self> {
        let reduced = flags(a.ndim(), dims)?;
        let kept = remaining(a.pattern.shape(), &reduced[a.sparse_dims()], false);
        Self::new(ctx, a, reduced, false, Entries::is_crowded(&kept, a.pattern.nnz()))
    }

    /// The batch and the dense shape of the tensor, with size 1 in the reduced dimensions.
    pub fn kept_around(&self) -> [Vec<usize>; 2] {
        let dense = &self.reduced[self.a.sparse_dims().end..];
        [remaining(&self.a.batch, &self.reduced, true), remaining(&self.a.dense, dense, true)]
    }

    /// Whether each sparse dimension is reduced.
    pub fn sparse_flags(&self) -> &[bool] {
        &self.reduced[self.a.sparse_dims()]
    }

    /// The remap that sums the stored positions of each group.
    pub fn sums(&self) -> Result<Remap> {
        let kept = remaining(self.a.pattern.shape(), self.sparse_flags(), true);
        self.sums
            .clone()
            .map_or_else(|| Ok(places(self.ctx, &self.a.pattern, &kept)?.transposed()), Ok)
    }

    /// The axes of the flat values before and after the stored one that are, or are not, reduced.
    pub fn axes(&self, reduced: bool) -> [Vec<usize>; 2] {
        let dims = self.a.sparse_dims();
        let before = (0..dims.start).filter(|&dim| self.reduced[dim] == reduced);
        let after = (dims.end..self.a.ndim()).filter(|&dim| self.reduced[dim] == reduced);
        [before.collect(), after.map(|dim| dim + 1 - dims.len()).collect()]
    }

    /// How many elements lie before and after the stored axis, among the axes that are, or are
    /// not, reduced.
    pub fn counts(&self, reduced: bool) -> Result<[usize; 2]> {
        let [before, after] = self
            .axes(reduced)
            .map(|axes| shape::count(&shape::select(&self.a.flat_shape(), &axes)));
        Ok([before?, after?])
    }

    /// The order of the flat values' axes that puts all that is reduced around the stored axis.
    pub fn order(&self) -> Vec<usize> {
        let ([outer, inner], [before, after]) = (self.axes(false), self.axes(true));
        [outer, before, vec![self.a.batch.len()], after, inner].concat()
    }

    /// How many positions, stored or not, each group has.
    pub fn positions(&self) -> f64 {
        positions(self.a, &self.reduced)
    }

    pub fn cached<T: Cacheable + Clone>(
        &self,
        kind: &'static str,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.a.pattern.cached(kind, &[&self.key[..], &self.counts(true)?].concat(), &[], make)
    }

    /// The groups as segments of the values in [`Self::order`].
    pub fn segments(&self) -> Result<Segments> {
        let (pattern, [before, after]) = (&self.a.pattern, self.counts(true)?);
        self.cached("segments", || {
            let (sums, len) = (self.sums()?, shape::count(&[before, pattern.nnz(), after])?);
            if let Some(offsets) = sums.segment_offsets().filter(|_| [before, after] == [1, 1]) {
                return Ok(Segments::from_offsets(offsets.clone()));
            }
            let mut of_entry = sums.target_of_each(self.ctx)?;
            if [before, after] != [1, 1] {
                let group = |k| of_entry.at(k / after % pattern.nnz());
                of_entry = Indices::tabulate(self.ctx, len, sums.targets(), group)?;
            }
            Segments::new(self.ctx, sums.targets(), of_entry)
        })
    }

    /// A number for each group, from how many entries it stores.
    pub fn per_group(
        &self,
        kind: &'static str,
        number: impl Fn(f64) -> f64,
    ) -> Result<Arc<Vec<f64>>> {
        self.cached(kind, || {
            let segments = self.segments()?;
            let mut numbers = memory::reserved(segments.count())?;
            numbers.extend((0..segments.count()).map(|group| number(segments.size(group) as f64)));
            Ok(Arc::new(numbers))
        })
    }
}

impl Planner<'_> {
    /// Declares the operands of a tensor that comes in `parts`, and returns their flat values.
    pub fn real_parts(&mut self, a: &Structure, parts: Parts) -> Vec<Var> {
        (self.typing, self.real_only) = (Typing::Fraction, true);
        (0..parts.count()).map(|_| self.sparse(a).flat()).collect()
    }

    /// The result of a reduction of `a`, whose `body` gives `[outer, groups, inner]`. It is dense when at most
    /// one sparse dimension remains, or when `fills`, given the positions of a group, says that an empty
    /// group gives a nonzero.
    pub(crate) fn reduction(
        &mut self,
        a: &Structure,
        over: Over,
        fills: impl FnOnce(f64) -> bool,
        body: impl FnOnce(&mut Self, &Grouping) -> Result<Var>,
    ) -> Result<Value> {
        let (reduced, own) = (flags(a.ndim(), over.dims)?, a.sparse_dims());
        let dense = (!over.stays_sparse && own.clone().filter(|&dim| !reduced[dim]).count() < 2)
            || fills(positions(a, &reduced));
        let shape = remaining(&a.shape(), &reduced, over.keepdim);
        if dense {
            memory::check(shape::volume(&shape), 1)?;
        }
        let groups = Grouping::new(self.ctx, a, reduced, over.keepdim, dense)?;
        let values = body(self, &groups)?;
        let Some(pattern) = groups.pattern else { return Ok(values.reshaped(shape).into()) };
        let batch = remaining(&a.batch, &groups.reduced, over.keepdim);
        let dense = remaining(&a.dense, &groups.reduced[own.end..], over.keepdim);
        Ok(Sparse::new(pattern, &batch, &dense, values).into())
    }

    /// The flat `values` as `[outer, entries, inner]`, with all that is reduced in the middle.
    pub(crate) fn segmented(
        &mut self,
        values: &Var,
        groups: &Grouping,
        segments: &Segments,
    ) -> Result<Var> {
        let [outer, inner] = groups.counts(false)?;
        Ok(self.permute(values, &groups.order()).reshaped([outer, segments.entries(), inner]))
    }

    /// Numbers for each group, or one for all, in a shape that broadcasts to `[outer, groups, inner]`.
    pub fn column(&mut self, numbers: Arc<Vec<f64>>) -> Var {
        let len = numbers.len();
        self.constant(numbers, vec![len, 1])
    }
}
