//! Elementwise operations, and those that choose which positions are stored.

use sparsa_base::shape::starts_with;
use sparsa_core::dense::Arithmetic;
use sparsa_core::ops::{self, Branch};

use crate::argument::Flags;
use crate::declaration::operations;
use crate::shape_rules::broadcast;

operations! { |ctx|
    "add" [left, right] () {
        plan: ops::arithmetic(ctx, Arithmetic::Add, left, right),
        shape: broadcast([left, right])?,
    }
    "sub" [left, right] () {
        plan: ops::arithmetic(ctx, Arithmetic::Sub, left, right),
        shape: broadcast([left, right])?,
    }
    "mul" [left, right] () {
        plan: ops::arithmetic(ctx, Arithmetic::Mul, left, right),
        shape: broadcast([left, right])?,
    }
    "div" [left, right] () {
        plan: ops::arithmetic(ctx, Arithmetic::Div, left, right),
        shape: broadcast([left, right])?,
    }
    "pair_up" [input: sparse, other: sparse] (is_right: bool, shared: bool) {
        plan: ops::pair_up(ctx, (input, other), is_right, shared),
        shape: broadcast([input, other])?,
    }
    "where" [condition, input, other] (input_is_zero: Branch, other_is_zero: Branch) {
        plan: ops::choose(ctx, [condition, input, other], [input_is_zero, other_is_zero]),
        shape: broadcast([condition, input, other])?,
    }
    "sampled_add" [left, right, mask: sparse] () {
        plan: ops::sampled_add(ctx, left, right, mask),
        shape: broadcast([left, right, mask])?,
    }
    "sparse_mask" [input, mask: sparse] () {
        plan: ops::sparse_mask(ctx, input, mask),
        // Dimensions that the mask lacks are trailing dense ones, or else a leading batch.
        shape: if starts_with(input, mask) { input.clone() } else { broadcast([input, mask])? },
    }
    "extend" [input: sparse, other: sparse] () {
        plan: ops::extend(ctx, input, other),
        shape: input.clone(),
    }
    "prune" [input: sparse] (keep: Flags) {
        plan: ops::prune(ctx, input, &keep.items),
    }
    "filter" [input: sparse] (keep: Flags) {
        plan: ops::filter(ctx, input, &keep.shape, &keep.items),
    }
}
