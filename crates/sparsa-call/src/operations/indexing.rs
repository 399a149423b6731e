//! Reading and writing elements by index, and diagonals and triangles.

use std::sync::Arc;

use sparsa_base::error::{Error, Result};
use sparsa_core::ops::{self, Subscript};

use crate::argument::{Argument, Fault, FromArgument};
use crate::declaration::operations;
use crate::parameter::Subscripts;
use crate::shape_rules::with_size;

operations! { |ctx|
    "index" [input] (key: Subscripts) {
        plan: ops::index(ctx, input, &key.0),
        shape: ops::index_shape(ctx, input, &key.0)?,
        properties: [skips_cache_for_scalars],
    }
    "index_select" [input] (dim: i64, index: IndexVector) {
        plan: ops::index_select(ctx, input, dim, index.0),
        shape: with_size(input, dim, index.0.len().into())?,
    }
    "sample_neighbors" [A: sparse] (nodes: IndexVector, k: usize, seed: i64) {
        plan: ops::sample_neighbors(ctx, A, &nodes.0, k, seed as u64),
    }
    "narrow" [input] (dim: i64, start: i64, length: usize) {
        plan: ops::narrow(ctx, input, dim, start, length),
        shape: with_size(input, dim, length.into())?,
    }
    "index_put" [input: sparse, values] (accumulate: bool, key: Subscripts) {
        plan: ops::index_put(ctx, (input, values), &key.0, accumulate),
    }
    "diagonal" [input: sparse] (offset: i64, dim1: i64, dim2: i64) {
        plan: ops::diagonal(ctx, input, offset, [dim1, dim2]),
    }
    "diagonal_scatter" [input: sparse, values] (offset: i64, dim1: i64, dim2: i64) {
        plan: ops::diagonal_scatter(ctx, (input, values), offset, [dim1, dim2]),
    }
    "trace" [input: sparse] () {
        plan: ops::trace(ctx, input),
        shape: Vec::new(),
    }
    "tril" [input: sparse] (diagonal: i64) {
        plan: ops::tril(ctx, input, diagonal),
    }
    "triu" [input: sparse] (diagonal: i64) {
        plan: ops::triu(ctx, input, diagonal),
    }
}

/// One index, or a vector of them.
struct IndexVector(Arc<Vec<i64>>);

impl FromArgument for IndexVector {
    const IS_SUBSCRIPT: bool = true;

    fn from_argument(argument: &Argument) -> Result<Self, Fault> {
        match Subscript::from_argument(argument)? {
            Subscript::At(index) => Ok(Self(vec![index].into())),
            Subscript::Array { shape, indices } if shape.len() < 2 => Ok(Self(indices)),
            _ => Err(Fault::Error(Error::custom("index must be a vector of integers"))),
        }
    }
}
