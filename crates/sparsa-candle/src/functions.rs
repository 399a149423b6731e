//! Attention, and operations on edge lists.

use candle_core::{Result, Tensor};
use sparsa::plan::Plan;
use sparsa::{MessagePassing, Pattern};

use crate::ForCandle;
use crate::autograd::apply;

/// [`sparsa::attention`] over the positions of `mask`. The default `scale` is `1 / √d`. If `k` and `v`
/// have fewer heads than `q`, consecutive heads of `q` share one.
pub fn attention(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    mask: &Pattern,
    scale: Option<f64>,
) -> Result<Tensor> {
    let heads = |x: &Tensor| x.dims().iter().rev().nth(2).copied();
    let is_grouped = heads(k).is_some_and(|own| own > 1 && Some(own) < heads(q));
    let plan = Plan::attention([q.dims(), k.dims(), v.dims()], mask, scale, is_grouped);
    apply(&plan.for_candle()?, &[q, k, v], None)
}

/// The attention of graph attention networks: [`sparsa::Attention::additive`].
pub fn additive_attention(
    [own, other]: [&Tensor; 2],
    slope: f64,
    v: &Tensor,
    mask: &Pattern,
) -> Result<Tensor> {
    let plan = Plan::additive_attention([own.dims(), other.dims(), v.dims()], mask, slope);
    apply(&plan.for_candle()?, &[own, other, v], None)
}

/// [`sparsa::scatter`]. The settings must have a `dim_size`.
pub fn scatter(
    src: &Tensor,
    index: &Tensor,
    dim: i64,
    settings: &MessagePassing,
) -> Result<Tensor> {
    let plan = Plan::scatter(src.dims(), index.dims(), dim, settings);
    apply(&plan.for_candle()?, &[src], Some(index))
}

/// [`sparsa::scatter_softmax`]. The settings must have a `dim_size`.
pub fn scatter_softmax(
    src: &Tensor,
    index: &Tensor,
    dim: i64,
    settings: &MessagePassing,
) -> Result<Tensor> {
    let plan = Plan::scatter_softmax(src.dims(), index.dims(), dim, settings);
    apply(&plan.for_candle()?, &[src], Some(index))
}

/// [`sparsa::propagate`].
pub fn propagate(
    edge_index: &Tensor,
    x: &Tensor,
    edge_attr: Option<&Tensor>,
    settings: &MessagePassing,
) -> Result<Tensor> {
    let plan = Plan::propagate(x.dims(), edge_attr.map(Tensor::dims), edge_index.dims(), settings);
    let values: Vec<_> = std::iter::once(x).chain(edge_attr).collect();
    apply(&plan.for_candle()?, &values, Some(edge_index))
}

/// [`sparsa::edge_dot`].
pub fn edge_dot(
    edge_index: &Tensor,
    x: &Tensor,
    y: &Tensor,
    settings: &MessagePassing,
) -> Result<Tensor> {
    let plan = Plan::edge_dot([x.dims(), y.dims()], edge_index.dims(), settings);
    apply(&plan.for_candle()?, &[x, y], Some(edge_index))
}

/// [`sparsa::gather_mm`].
pub fn gather_mm(x: &Tensor, weight: &Tensor, index: &Tensor) -> Result<Tensor> {
    let plan = Plan::gather_mm([x.dims(), weight.dims()], index.dims());
    apply(&plan.for_candle()?, &[x, weight], Some(index))
}
