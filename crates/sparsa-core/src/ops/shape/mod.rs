//! Changes of shape, and joining tensors.

pub(super) mod concat;
pub(super) mod reshape;
