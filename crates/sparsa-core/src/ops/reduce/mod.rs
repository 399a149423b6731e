//! Reductions, softmax and top-k: operations on groups of entries.

pub(super) mod choose;
pub(super) mod grouping;
pub(super) mod moments;
pub(super) mod norm;
pub(super) mod reduction;
