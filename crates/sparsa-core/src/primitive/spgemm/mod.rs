//! SpGEMM, the product of two sparse matrices.

pub(super) mod kernel;
mod plan;
#[cfg(test)]
mod tests;

pub use kernel::is_worth_searching;
pub use plan::SpgemmPlan;
