//! Reductions and softmax, over any dimensions.

use std::sync::Arc;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::shape;
use sparsa_base::structure::Structure;
use sparsa_base::typing::Typing;

use super::grouping::{Grouping, Over};
use crate::dense::Arithmetic;
use crate::ops::Planned;
use crate::ops::planner::{Planner, plan};
use crate::primitive::argmax::ArgmaxPlan;
use crate::primitive::product::{Extreme, Product, Role};
use crate::primitive::softmax::Softmax;
use crate::program::Var;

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

/// A reduction. The result is dense when at most one sparse dimension remains.
pub fn reduce(ctx: &Context, a: &Structure, reduction: Reduction, over: Over) -> Result<Planned> {
    let (name, typing) = reduction.signature();
    plan(ctx, name, |b| {
        let values = b.sparse(a).flat();
        b.typing = typing;
        b.real_only = !matches!(reduction, Reduction::Sum | Reduction::Mean { .. });
        let fills = |_| reduction == Reduction::LogSumExp;
        b.reduction(a, over, fills, |b, groups| match reduction {
            Reduction::Sum => b.total(&values, groups),
            Reduction::Mean { stored } => b.mean(&values, groups, stored),
            Reduction::Extreme { extreme, stored } => b.extreme(&values, groups, extreme, stored),
            Reduction::LogSumExp => b.exponential(&values, groups, Softmax::LogSumExp),
        })
    })
}

/// Softmax, or with `log` its logarithm, over the stored entries along `dims`.
pub fn softmax(ctx: &Context, a: &Structure, dims: &[i64], log: bool) -> Result<Planned> {
    plan(ctx, if log { "log_softmax" } else { "softmax" }, |b| {
        let (sparse, groups) = (b.sparse(a), Grouping::of_entries(ctx, a, Some(dims))?);
        (b.typing, b.real_only) = (Typing::Fraction, true);
        let values = b.exponential(
            &sparse.flat(),
            &groups,
            if log { Softmax::Log } else { Softmax::Plain },
        )?;
        let order = groups.order();
        let values = b.permute(
            &values.reshaped(shape::select(&a.flat_shape(), &order)),
            &shape::inverse(&order),
        );
        Ok(sparse.with(a.pattern.clone(), values))
    })
}

impl Planner<'_> {
    /// The sums, as `[outer, groups, inner]`.
    pub(super) fn total(&mut self, values: &Var, groups: &Grouping) -> Result<Var> {
        let (mut axes, [outer, inner]) = (groups.axes(true).concat(), groups.counts(false)?);
        if groups.sparse_flags().iter().all(|&reduced| reduced) {
            axes.push(groups.a.batch.len());
            axes.sort_unstable();
            return Ok(self.sum(values, &axes).reshaped([outer, 1, inner]));
        }
        let (values, plan) = (self.sum(values, &axes), groups.sums()?);
        let shape = vec![outer, plan.targets(), inner];
        if plan.is_identity() && !groups.a.pattern.is_surrogate() {
            return Ok(values.reshaped(shape));
        }
        self.copy(&values, &plan, [&[outer], &[inner]], shape)
    }

    fn mean(&mut self, values: &Var, groups: &Grouping, stored: bool) -> Result<Var> {
        let total = self.total(values, groups)?;
        let counts = if stored {
            groups.per_group("counts", |size| size.max(1.0))?
        } else {
            Arc::new(vec![groups.positions()])
        };
        let counts = self.column(counts);
        self.arithmetic(Arithmetic::Div, &total, &counts)
    }

    /// A maximum is the product over the winners of a matrix of ones, one row for each group.
    pub(super) fn extreme(
        &mut self,
        values: &Var,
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
        let values = self.segmented(values, groups, &segments)?;
        let ones = self.full(1.0, &[1, segments.entries()]);
        let shape = vec![values.shape[0], segments.count(), values.shape[2]];
        Ok(self.product(Product::Argmax(argmax), Role::Y, [&ones, &values], shape))
    }

    fn exponential(&mut self, values: &Var, groups: &Grouping, kind: Softmax) -> Result<Var> {
        let segments = groups.segments()?;
        let values = self.segmented(values, groups, &segments)?;
        Ok(self.softmax(&segments, kind, &values))
    }
}
