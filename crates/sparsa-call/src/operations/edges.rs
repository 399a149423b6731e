//! Operations on edge lists. The indices are the last operand that has an array. `targets` follows them
//! as a dense operand without one, of shape `[dim_size]`, so that one graph serves every size.

use sparsa_base::error::{Error, Result};
use sparsa_base::shape::Size;
use sparsa_base::structure::Operand;
use sparsa_core::ops::Reduce;
use sparsa_core::ops::edges::{self, Activation, IndexOperand, Propagation};
use sparsa_core::primitive::edges::Combine;

use crate::argument::from_name;
use crate::declaration::operations;
use crate::shape_rules::with_size;

from_name!(Activation, Combine);

operations! { |ctx|
    "propagate" [x: dense, edge_attr @ .., edge_index: dense, targets: dense] (
        combine: Combine,
        activation: Option<Activation>,
        reduce: Reduce,
        ignore_index: Option<i64>,
    ) {
        plan: {
            let index = sized(edge_index, ignore_index, targets)?;
            let how = Propagation { combine, activation, reduce };
            edges::propagate(ctx, (x, optional(edge_attr)?), index, how)
        },
        shape: with_size(x, 0, targets[0])?,
        properties: [takes_indices],
    }
    "scatter" [src: dense, index: dense, targets: dense] (dim: i64, reduce: Reduce, ignore_index: Option<i64>) {
        plan: edges::scatter(ctx, (src, dim), sized(index, ignore_index, targets)?, reduce),
        shape: with_size(src, dim, targets[0])?,
        properties: [takes_indices],
    }
    "scatter_softmax" [src: dense, index: dense, targets: dense] (dim: i64, ignore_index: Option<i64>) {
        plan: edges::scatter_softmax(ctx, (src, dim), sized(index, ignore_index, targets)?),
        shape: src.clone(),
        properties: [takes_indices],
    }
    "gather" [x: dense, index: dense] (ignore_index: Option<i64>) {
        plan: edges::gather(ctx, x, IndexOperand { shape: index, ignored: ignore_index }),
        shape: with_size(x, 0, index[0])?,
        properties: [takes_indices],
    }
    "edge_dot" [x: dense, y: dense, edge_index: dense] (ignore_index: Option<i64>) {
        plan: edges::edge_dot(ctx, [x, y], IndexOperand { shape: edge_index, ignored: ignore_index }),
        shape: with_size(&x[..x.len() - 1], 0, edge_index[1])?,
        properties: [takes_indices],
    }
    "edge_sum" [x: dense, y: dense, edge_attr @ .., edge_index: dense] (
        activation: Option<Activation>,
        ignore_index: Option<i64>,
    ) {
        plan: {
            let index = IndexOperand { shape: edge_index, ignored: ignore_index };
            edges::edge_sum(ctx, ([x, y], optional(edge_attr)?), index, activation)
        },
        shape: with_size(x, 0, edge_index[1])?,
        properties: [takes_indices],
    }
    "gather_mm" [x: dense, weight: dense, index: dense] () {
        plan: edges::gather_mm(ctx, [x, weight], index),
        shape: vec![x[0], weight[2]],
        properties: [takes_indices],
    }
    "lookup" [input: sparse, coords: dense] (batch_dims: usize) {
        plan: edges::lookup(ctx, input, coords),
        shape: looked_up(input, coords, batch_dims),
        properties: [takes_indices, keeps_error_name],
    }
}

/// The indices, and the number of targets.
fn sized<'a>(
    shape: &'a [usize],
    ignored: Option<i64>,
    targets: &[usize],
) -> Result<(IndexOperand<'a>, usize)> {
    match *targets {
        [size] => Ok((IndexOperand { shape, ignored }, size)),
        _ => Err(Error::shape("dim_size", targets, "one size is needed")),
    }
}

/// The shape of `edge_attr`, if it is given.
fn optional(operands: &[Operand]) -> Result<Option<&[usize]>> {
    match operands {
        [] => Ok(None),
        [Operand::Dense(shape)] => Ok(Some(shape)),
        _ => Err(Error::operand("edge_attr", "dense")),
    }
}

fn looked_up<S: Size>(input: &[S], coords: &[S], batch_dims: usize) -> Vec<S> {
    let (batch, rest) = input.split_at(batch_dims.min(input.len()));
    [batch, &coords[1..], rest.get(coords[0].constant()..).unwrap_or_default()].concat()
}
