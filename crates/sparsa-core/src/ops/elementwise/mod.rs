//! Elementwise arithmetic and masks: operations that unite, intersect or filter patterns.

pub(super) mod arithmetic;
pub(super) mod mask;
