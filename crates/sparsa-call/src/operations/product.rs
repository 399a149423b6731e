//! Matrix products, contractions and attention.

use sparsa_base::error::{Error, Result};
use sparsa_base::shape::Size;
use sparsa_core::ops::{self, Reduce, Scoring, Storage};

use crate::argument::{Argument, Dims, Fault, FromArgument, from_name};
use crate::declaration::operations;
use crate::shape_rules::{broadcast, leading, require_equal};

from_name!(Reduce, Storage);

operations! { |ctx|
    "matmul" [left, right] (reduce: Reduce, storage: [Storage; 2] = Default::default()) {
        plan: ops::matmul(ctx, left, right, reduce, storage),
        shape: ops::product_shape(left, right)?,
    }
    "sampled_matmul" [left, right, mask: sparse] (storage: [Storage; 2] = Default::default()) {
        plan: ops::sampled_matmul(ctx, left, right, mask, storage),
        shape: broadcast([&ops::product_shape(left, right)?, mask])?,
    }
    "attention" [inputs @ .., mask: sparse] (
        scale: Option<f64>,
        dropout_p: f64,
        booleans: Vec<bool>,
        enable_gqa: bool = false,
    ) {
        plan: {
            let scoring = Scoring::Product { scale, grouped: enable_gqa };
            ops::attention(ctx, inputs, mask, (scoring, dropout_p), &booleans)
        },
        shape: attention_shape(inputs, mask, Scoring::Product { scale, grouped: enable_gqa })?,
    }
    "additive_attention" [inputs @ .., mask: sparse] (
        negative_slope: f64,
        dropout_p: f64,
        booleans: Vec<bool>,
        weighted: bool = false,
    ) {
        plan: {
            let scoring = additive(negative_slope, weighted);
            ops::attention(ctx, inputs, mask, (scoring, dropout_p), &booleans)
        },
        shape: attention_shape(inputs, mask, additive(negative_slope, weighted))?,
    }
    "whole_blocks" [mask: sparse] () {
        plan: ops::whole_blocks(ctx, mask),
        shape: Vec::new(),
        properties: [keeps_error_name],
    }
    "einsum" [operands @ ..] (equation: String, storage: Vec<Storage> = Vec::new()) {
        plan: ops::einsum(ctx, &equation, operands, &storage),
        shape: ops::einsum_shape(&equation, operands)?,
        properties: [may_alias],
    }
    "tensordot" [left, right] (dims: ContractedDims, storage: [Storage; 2] = Default::default()) {
        plan: ops::tensordot(ctx, [left, right], dims.as_slices(), storage),
        shape: ops::tensordot_shape([left, right], dims.as_slices())?,
    }
    "kron" [left, right] () {
        plan: ops::kron(ctx, left, right),
    }
}

fn additive(slope: f64, weighted: bool) -> Scoring {
    if weighted { Scoring::Weighted(slope) } else { Scoring::Sum(slope) }
}

/// `inputs` are the operands of [`ops::attention`]: queries, keys, values, and any others.
fn attention_shape<S: Size>(inputs: &[Vec<S>], mask: &[S], scoring: Scoring) -> Result<Vec<S>> {
    let (queries, keys, values) = (&inputs[0], &inputs[1], &inputs[2]);
    // How many dimensions of an input are not batch dimensions.
    let own_rank = |input: usize| match (input, scoring) {
        (0 | 1, Scoring::Sum(_)) | (3, Scoring::Weighted(_)) => 1,
        _ => 2,
    };
    let mut batches: Vec<_> =
        inputs.iter().enumerate().map(|(k, input)| leading(input, own_rank(k)).to_vec()).collect();
    if let Scoring::Product { grouped: true, .. } = scoring {
        // Divisibility is not a guard that a graph can have, so the numbers of heads become constants.
        for (input, batch) in batches[..3].iter_mut().enumerate() {
            let heads = batch.last_mut().expect("the planner has checked it");
            let own = heads.constant();
            *heads = if input == 0 { own } else { 1 }.into();
        }
    }
    let batch = broadcast(batches.iter().map(Vec::as_slice).chain([leading(mask, 2)]))?;
    let [queries, keys] = [queries, keys].map(|shape| &shape[shape.len() - own_rank(0)..]);
    let (values, mask) = (&values[values.len() - 2..], &mask[mask.len() - 2..]);
    require_equal(&[queries[0], keys[0], values[0]], &[mask[0], mask[1], mask[1]]);
    require_equal(&queries[1..], &keys[1..]);
    Ok([batch, vec![queries[0], values[1]]].concat())
}

/// The dimensions of each operand that `tensordot` sums over, given as two lists or as a count.
struct ContractedDims([Vec<i64>; 2]);

impl ContractedDims {
    fn as_slices(&self) -> [&[i64]; 2] {
        [&self.0[0], &self.0[1]]
    }
}

impl FromArgument for ContractedDims {
    fn from_argument(argument: &Argument) -> Result<Self, Fault> {
        let dims = match Vec::<Dims>::from_argument(argument).map(<[Dims; 2]>::try_from) {
            Ok(Ok(both)) => Ok(both.map(|dims| dims.0)),
            Ok(Err(other)) => Err(Error::value("the length of dims", other.len(), "it must be 2")),
            Err(_) => ops::adjacent_dims(i64::from_argument(argument)?),
        };
        dims.map(Self).map_err(Fault::Error)
    }
}
