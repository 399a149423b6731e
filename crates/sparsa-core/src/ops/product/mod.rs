//! Matrix products and attention.

pub(super) mod attention;
pub(super) mod matmul;
pub(super) mod sparse_matmul;
