//! Changing the shape of a tensor, and joining tensors.

use sparsa_base::error::Result;
use sparsa_base::shape::{self, Size};
use sparsa_core::ops;

use crate::argument::Dims;
use crate::declaration::operations;
use crate::shape_rules::{
    broadcast, leading, product, require_equal, sum, with_new_dim, with_size,
};

operations! { |ctx|
    "transpose" [input: sparse] (dim0: i64, dim1: i64) {
        plan: ops::transpose(ctx, input, dim0, dim1),
        shape: shape::select(input, &shape::swap(dim0, dim1, input.len())?),
        properties: [may_alias],
    }
    "permute" [input: sparse] (dims: Vec<i64>) {
        plan: ops::permute(ctx, input, &dims),
        shape: shape::select(input, &shape::permutation(&dims, input.len())?),
        properties: [may_alias],
    }
    "reshape" [input: sparse] (shape: Vec<i64>) {
        plan: ops::reshape(ctx, input, &shape),
        shape: reshaped(input, &shape)?,
        properties: [may_alias],
    }
    "flatten" [input: sparse] (start_dim: i64, end_dim: i64) {
        plan: ops::flatten(ctx, input, start_dim, end_dim),
        shape: flattened(&shape::padded(input, 1), start_dim, end_dim)?,
        properties: [may_alias],
    }
    "squeeze" [input: sparse] (dim: Option<Dims>) {
        plan: ops::squeeze(ctx, input, dim.as_ref().map(|dims| &dims.0[..])),
        shape: squeezed(input, dim)?,
        properties: [may_alias],
    }
    "unsqueeze" [input: sparse] (dim: i64) {
        plan: ops::unsqueeze(ctx, input, dim),
        shape: with_new_dim(input, dim, 1)?,
        properties: [may_alias],
    }
    "broadcast_to" [input: sparse] (shape: Vec<usize>) {
        plan: ops::broadcast_to(ctx, input, &shape),
        shape: broadcast([&shape::constants(&shape), input])?,
    }
    "cat" [tensors @ ..] (dim: i64) {
        plan: ops::cat(ctx, tensors, dim),
        shape: concatenated(tensors, dim)?,
    }
    "stack" [tensors @ ..] (dim: i64) {
        plan: ops::stack(ctx, tensors, dim),
        shape: with_new_dim(&broadcast(tensors)?, dim, tensors.len())?,
    }
    "block_diag" [tensors @ ..] () {
        plan: ops::block_diag(ctx, tensors),
    }
    "block" [tensors @ ..] (blocks: Vec<Vec<bool>>) {
        plan: ops::block(ctx, tensors, &blocks),
        shape: block_shape(tensors, blocks[0].len())?,
    }
}

/// The size for a −1 stays symbolic if it is one whole dimension of the input.
fn reshaped<S: Size>(input: &[S], wanted: &[i64]) -> Result<Vec<S>> {
    let old = shape::examples(input);
    let new = ops::resolve_shape(&old, wanted)?;
    let mut result = shape::constants(&new);
    let kept = wanted.iter().position(|&size| size == -1).and_then(|free| {
        let starts_there = |dim: usize| shape::volume(&old[..dim]) == shape::volume(&new[..free]);
        let dim = (0..old.len()).find(|&dim| old[dim] == new[free] && starts_there(dim))?;
        result[free] = input[dim];
        Some(dim)
    });
    (0..old.len()).filter(|&dim| Some(dim) != kept).for_each(|dim| _ = input[dim].constant());
    Ok(result)
}

fn flattened<S: Size>(input: &[S], start_dim: i64, end_dim: i64) -> Result<Vec<S>> {
    let (start, end) = (shape::dim(start_dim, input.len())?, shape::dim(end_dim, input.len())?);
    Ok([&input[..start], &[product(&input[start..=end])], &input[end + 1..]].concat())
}

fn squeezed<S: Size>(input: &[S], dims: Option<Dims>) -> Result<Vec<S>> {
    let dims = dims.map(|dims| shape::dims(&dims.0, input.len())).transpose()?;
    let is_named = |dim: usize| dims.as_ref().is_none_or(|dims| dims.contains(&dim));
    let kept = (0..input.len()).filter(|&dim| !(is_named(dim) && input[dim] == 1.into()));
    Ok(kept.map(|dim| input[dim]).collect())
}

fn concatenated<S: Size>(tensors: &[Vec<S>], dim: i64) -> Result<Vec<S>> {
    let along = shape::dim(dim, tensors[0].len())?;
    let total = sum(tensors.iter().map(|each| each[along]));
    let result = with_size(&tensors[0], dim, total)?;
    for each in tensors {
        require_equal(&with_size(each, dim, total)?, &result);
    }
    Ok(result)
}

/// A grid with an empty place makes a new pattern, so here each row has `width` tensors.
fn block_shape<S: Size>(tensors: &[Vec<S>], width: usize) -> Result<Vec<S>> {
    let matrices: Vec<_> = tensors.iter().map(|each| shape::padded(each, 2)).collect();
    let rows = sum(matrices.iter().step_by(width).map(|each| each[each.len() - 2]));
    let columns = sum(matrices[..width].iter().map(|each| each[each.len() - 1]));
    Ok([broadcast(matrices.iter().map(|each| leading(each, 2)))?, vec![rows, columns]].concat())
}
