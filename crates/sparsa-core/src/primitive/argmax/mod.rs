//! SpMM with a maximum or minimum in place of the sum.

pub(super) mod kernel;
