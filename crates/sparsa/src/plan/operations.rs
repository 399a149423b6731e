//! The operations that can be planned. Each has the rules of the function of its name.

use sparsa_base::Context;
use sparsa_base::error::named;
use sparsa_core::ops::{self, Scoring, edges};

use super::{Form, Plan};
#[cfg(feature = "linalg")]
use crate::linalg::Method;
use crate::{MessagePassing, Pattern, Reduce, Result};

/// A slice of sizes is the shape of a dense operand, or of indices.
impl Plan {
    /// `left @ right`, of which at least one is sparse.
    pub fn matmul(left: &Form, right: &Form, reduce: Reduce) -> Result<Self> {
        Self::of(ops::matmul(&Context::default(), &left.0, &right.0, reduce, Default::default()))
    }

    /// `left @ right` at the positions of `mask`.
    pub fn sampled_matmul(left: &Form, right: &Form, mask: &Pattern) -> Result<Self> {
        let (ctx, mask) = (Context::default(), mask.0.clone().into());
        Self::of(ops::sampled_matmul(&ctx, &left.0, &right.0, &mask, Default::default()))
    }

    /// Softmax over the stored entries along `dim`.
    pub fn softmax(a: &Form, dim: i64) -> Result<Self> {
        let a = named("softmax", || a.structure("a"))?;
        Self::of(ops::softmax(&Context::default(), a, &[dim], false))
    }

    /// Swaps two dimensions of a sparse tensor.
    pub fn transpose(a: &Form, first: i64, second: i64) -> Result<Self> {
        let a = named("transpose", || a.structure("a"))?;
        Self::of(ops::transpose(&Context::default(), a, first, second))
    }

    /// A sparse tensor as a dense one.
    pub fn to_dense(a: &Form) -> Result<Self> {
        Self::of(ops::to_dense(&Context::default(), named("to_dense", || a.structure("a"))?))
    }

    /// [`attention`](crate::attention), with the settings of [`Attention`](crate::Attention).
    pub fn attention(
        [q, k, v]: [&[usize]; 3],
        mask: &Pattern,
        scale: Option<f64>,
        enable_gqa: bool,
    ) -> Result<Self> {
        Self::attend([q, k, v], mask, Scoring::Product { scale, grouped: enable_gqa })
    }

    /// [`Attention::additive`](crate::Attention::additive).
    pub fn additive_attention(
        [own, other, v]: [&[usize]; 3],
        mask: &Pattern,
        slope: f64,
    ) -> Result<Self> {
        Self::attend([own, other, v], mask, Scoring::Sum(slope))
    }

    fn attend(shapes: [&[usize]; 3], mask: &Pattern, scoring: Scoring) -> Result<Self> {
        let (operands, mask) = (shapes.map(|shape| Form::dense(shape).0), mask.0.clone().into());
        Self::of(ops::attention(&Context::default(), &operands, &mask, (scoring, 0.0), &[]))
    }

    /// [`scatter`](crate::scatter). The settings must have a `dim_size`.
    pub fn scatter(
        src: &[usize],
        index: &[usize],
        dim: i64,
        settings: &MessagePassing,
    ) -> Result<Self> {
        Self::of(settings.plan_scatter(src, index, dim))
    }

    /// [`scatter_softmax`](crate::scatter_softmax). The settings must have a `dim_size`.
    pub fn scatter_softmax(
        src: &[usize],
        index: &[usize],
        dim: i64,
        settings: &MessagePassing,
    ) -> Result<Self> {
        Self::of(settings.plan_scatter_softmax(src, index, dim))
    }

    /// [`propagate`](crate::propagate).
    pub fn propagate(
        x: &[usize],
        edge_attr: Option<&[usize]>,
        edge_index: &[usize],
        settings: &MessagePassing,
    ) -> Result<Self> {
        Self::of(settings.plan_propagate(x, edge_attr, edge_index))
    }

    /// [`edge_dot`](crate::edge_dot).
    pub fn edge_dot(
        [x, y]: [&[usize]; 2],
        edge_index: &[usize],
        settings: &MessagePassing,
    ) -> Result<Self> {
        Self::of(edges::edge_dot(&Context::default(), [x, y], settings.operand(edge_index)))
    }

    /// [`gather_mm`](crate::gather_mm).
    pub fn gather_mm([x, weight]: [&[usize]; 2], index: &[usize]) -> Result<Self> {
        Self::of(edges::gather_mm(&Context::default(), [x, weight], index))
    }

    /// [`solve`](crate::linalg::solve).
    #[cfg(feature = "linalg")]
    pub fn solve(a: &Form, b: &Form, method: Method) -> Result<Self> {
        let (ctx, a) = (Context::default(), named("solve", || a.structure("a"))?);
        Self::of(sparsa_linalg::ops::solve(&ctx, a, &b.0, method.into(), Default::default()))
    }
}
