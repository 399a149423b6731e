//! Reductions and softmax, over any dimensions.

use std::sync::Arc;

use super::Planned;
use super::builder::{Builder, Sparse, Value, plan};
use super::regroup::places;
use crate::cache::Cacheable;
use crate::dense::Arithmetic;
use crate::error::Result;
use crate::executor::Context;
use crate::indices::Indices;
use crate::pattern::{Entries, Pattern};
use crate::plan::{ArgmaxPlan, Extreme, Product, Remap, Role, Segments, Softmax};
use crate::program::Var;
use crate::structure::Structure;
use crate::typing::Typing;
use crate::{memory, shape};

/// A reduction. With `stored`, it ranges over stored entries only instead of counting unstored
/// positions as zeros.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reduction {
    Sum,
    Mean { stored: bool },
    Extreme { extreme: Extreme, stored: bool },
    LogSumExp,
}

impl Reduction {
    /// The name of the operation, and how it treats element types.
    pub fn signature(self) -> (&'static str, Typing) {
        match self {
            Self::Sum => ("sum", Typing::Count),
            Self::Mean { .. } => ("mean", Typing::Fraction),
            Self::Extreme { extreme: Extreme::Max, .. } => ("amax", Typing::Accumulate),
            Self::Extreme { extreme: Extreme::Min, .. } => ("amin", Typing::Accumulate),
            Self::LogSumExp => ("logsumexp", Typing::Fraction),
        }
    }
}

/// Which dimensions of a tensor are reduced, and where each stored position goes.
struct Grouping<'a> {
    ctx: &'a Context<'a>,
    a: &'a Structure,
    reduced: Vec<bool>,
    /// The result's pattern. Without one, each position of the kept sparse dimensions is a group.
    pattern: Option<Pattern>,
    key: Vec<usize>,
    sums: Option<Remap>,
}

/// `None` and an empty list both mean every dimension.
fn flags(a: &Structure, dims: Option<&[i64]>) -> Result<Vec<bool>> {
    let dims =
        dims.filter(|dims| !dims.is_empty()).map(|dims| shape::dims(dims, a.ndim())).transpose()?;
    Ok((0..a.ndim()).map(|dim| dims.as_ref().is_none_or(|dims| dims.contains(&dim))).collect())
}

/// `sizes` after a reduction of those that are flagged.
fn remaining(sizes: &[usize], reduced: &[bool], keepdim: bool) -> Vec<usize> {
    let kept = sizes.iter().zip(reduced).filter(|(_, reduced)| keepdim || !**reduced);
    kept.map(|(&size, &reduced)| if reduced { 1 } else { size }).collect()
}

impl<'a> Grouping<'a> {
    fn new(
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

    fn sparse_flags(&self) -> &[bool] {
        &self.reduced[self.a.sparse_dims()]
    }

    /// The remap that sums the stored positions of each group.
    fn sums(&self) -> Result<Remap> {
        let kept = remaining(self.a.pattern.shape(), self.sparse_flags(), true);
        self.sums
            .clone()
            .map_or_else(|| Ok(places(self.ctx, &self.a.pattern, &kept)?.transposed()), Ok)
    }

    /// The axes of the flat values before and after the stored one that are, or are not, reduced.
    fn axes(&self, reduced: bool) -> [Vec<usize>; 2] {
        let dims = self.a.sparse_dims();
        let before = (0..dims.start).filter(|&dim| self.reduced[dim] == reduced);
        let after = (dims.end..self.a.ndim()).filter(|&dim| self.reduced[dim] == reduced);
        [before.collect(), after.map(|dim| dim + 1 - dims.len()).collect()]
    }

    /// How many elements lie before and after the stored axis, among the axes that are, or are
    /// not, reduced.
    fn counts(&self, reduced: bool) -> Result<[usize; 2]> {
        let [before, after] = self
            .axes(reduced)
            .map(|axes| shape::count(&shape::select(&self.a.flat_shape(), &axes)));
        Ok([before?, after?])
    }

    /// The order of the flat values' axes that puts all that is reduced around the stored axis.
    fn order(&self) -> Vec<usize> {
        let ([outer, inner], [before, after]) = (self.axes(false), self.axes(true));
        [outer, before, vec![self.a.batch.len()], after, inner].concat()
    }

    /// How many positions, stored or not, each group has.
    fn positions(&self) -> f64 {
        let sizes = self.a.shape().into_iter().zip(&self.reduced).filter(|(_, reduced)| **reduced);
        shape::volume(&sizes.map(|(size, _)| size).collect::<Vec<_>>())
    }

    fn cached<T: Cacheable + Clone>(
        &self,
        kind: &'static str,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.a.pattern.cached(kind, &[&self.key[..], &self.counts(true)?].concat(), &[], make)
    }

    /// The groups as segments of the values in [`Self::order`].
    fn segments(&self) -> Result<Segments> {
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
    fn per_group(&self, kind: &'static str, number: impl Fn(f64) -> f64) -> Result<Arc<Vec<f64>>> {
        self.cached(kind, || {
            let segments = self.segments()?;
            let mut numbers = memory::reserved(segments.count())?;
            numbers.extend((0..segments.count()).map(|group| number(segments.size(group) as f64)));
            Ok(Arc::new(numbers))
        })
    }
}

/// Reduces `dims`, or all. The result is dense when at most one sparse dimension remains.
pub fn reduce(
    ctx: &Context,
    a: &Structure,
    reduction: Reduction,
    dims: Option<&[i64]>,
    keepdim: bool,
) -> Result<Planned> {
    let (name, typing) = reduction.signature();
    plan(ctx, name, |b| -> Result<Value> {
        let (sparse, reduced, own) = (b.sparse(a), flags(a, dims)?, a.sparse_dims());
        (b.typing, b.real_only) =
            (typing, !matches!(reduction, Reduction::Sum | Reduction::Mean { .. }));
        let dense = reduction == Reduction::LogSumExp
            || own.clone().filter(|&dim| !reduced[dim]).count() < 2;
        let shape = remaining(&a.shape(), &reduced, keepdim);
        if dense {
            memory::check(shape::volume(&shape), 1)?;
        }
        let groups = Grouping::new(ctx, a, reduced, keepdim, dense)?;
        let values = match reduction {
            Reduction::Sum => b.total(&sparse, &groups)?,
            Reduction::Mean { stored } => b.mean(&sparse, &groups, stored)?,
            Reduction::Extreme { extreme, stored } => {
                b.extreme(&sparse, &groups, extreme, stored)?
            }
            Reduction::LogSumExp => b.exponential(&sparse, &groups, Softmax::LogSumExp)?,
        };
        let Some(pattern) = groups.pattern else { return Ok(values.reshaped(shape).into()) };
        let batch = remaining(&a.batch, &groups.reduced, keepdim);
        Ok(Sparse::new(
            pattern,
            &batch,
            &remaining(&a.dense, &groups.reduced[own.end..], keepdim),
            values,
        )
        .into())
    })
}

/// Softmax, or with `log` its logarithm, over the stored entries along `dims`.
pub fn softmax(ctx: &Context, a: &Structure, dims: &[i64], log: bool) -> Result<Planned> {
    plan(ctx, if log { "log_softmax" } else { "softmax" }, |b| {
        let (sparse, reduced) = (b.sparse(a), flags(a, Some(dims))?);
        (b.typing, b.real_only) = (Typing::Fraction, true);
        let kept = remaining(a.pattern.shape(), &reduced[a.sparse_dims()], false);
        let groups =
            Grouping::new(ctx, a, reduced, false, Entries::is_crowded(&kept, a.pattern.nnz()))?;
        let values =
            b.exponential(&sparse, &groups, if log { Softmax::Log } else { Softmax::Plain })?;
        let order = groups.order();
        let values = b.permute(
            &values.reshaped(shape::select(&a.flat_shape(), &order)),
            &shape::inverse(&order),
        );
        Ok(sparse.with(a.pattern.clone(), values))
    })
}

impl Builder<'_> {
    /// The sums, as `[outer, groups, inner]`.
    fn total(&mut self, sparse: &Sparse, groups: &Grouping) -> Result<Var> {
        let (mut axes, [outer, inner]) = (groups.axes(true).concat(), groups.counts(false)?);
        if groups.sparse_flags().iter().all(|&reduced| reduced) {
            axes.push(groups.a.batch.len());
            axes.sort_unstable();
            return Ok(self.sum(&sparse.flat(), &axes).reshaped([outer, 1, inner]));
        }
        let (values, plan) = (self.sum(&sparse.flat(), &axes), groups.sums()?);
        let shape = vec![outer, plan.targets(), inner];
        if plan.is_identity() && !groups.a.pattern.is_surrogate() {
            return Ok(values.reshaped(shape));
        }
        self.copy(&values, &plan, [&[outer], &[inner]], shape)
    }

    fn mean(&mut self, sparse: &Sparse, groups: &Grouping, stored: bool) -> Result<Var> {
        let total = self.total(sparse, groups)?;
        let counts = if stored {
            groups.per_group("counts", |size| size.max(1.0))?
        } else {
            Arc::new(vec![groups.positions()])
        };
        let counts = self.constant(counts.clone(), vec![counts.len(), 1]);
        self.arithmetic(Arithmetic::Div, &total, &counts)
    }

    /// The values as `[outer, entries, inner]`, with all that is reduced in the middle.
    fn segmented(
        &mut self,
        sparse: &Sparse,
        groups: &Grouping,
        segments: &Segments,
    ) -> Result<Var> {
        let [outer, inner] = groups.counts(false)?;
        Ok(self.permute(&sparse.flat(), &groups.order()).reshaped([
            outer,
            segments.entries(),
            inner,
        ]))
    }

    /// A maximum is the product over the winners of a matrix of ones, one row for each group.
    fn extreme(
        &mut self,
        sparse: &Sparse,
        groups: &Grouping,
        extreme: Extreme,
        stored: bool,
    ) -> Result<Var> {
        let (segments, positions) = (groups.segments()?, groups.positions());
        let zeros =
            if stored { None } else { Some(groups.per_group("zeros", |size| positions - size)?) };
        let argmax = ArgmaxPlan {
            plan: groups.cached("incidence", || segments.incidence(self.ctx))?,
            extreme,
            zeros,
        };
        let values = self.segmented(sparse, groups, &segments)?;
        let ones = self.full(1.0, &[1, segments.entries()]);
        let shape = vec![values.shape[0], segments.count(), values.shape[2]];
        Ok(self.product(Product::Argmax(argmax), Role::Y, [&ones, &values], shape))
    }

    fn exponential(&mut self, sparse: &Sparse, groups: &Grouping, kind: Softmax) -> Result<Var> {
        let segments = groups.segments()?;
        let values = self.segmented(sparse, groups, &segments)?;
        Ok(self.softmax(&segments, kind, &values))
    }
}
