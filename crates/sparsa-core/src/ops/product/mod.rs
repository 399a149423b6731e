//! Matrix products and attention.

pub(super) mod attention;
mod attention_axes;
pub(super) mod matmul;
pub(super) mod sparse_matmul;
pub(super) mod used_slices;
