//! SpGEMM, the product of two sparse matrices.

pub(super) mod kernel;
mod plan;

pub use plan::SpgemmPlan;
