//! SpMM and SDDMM, the products of a sparse matrix and dense ones.

mod dispatch;
mod from_left;
pub mod kernel;
mod plan;
#[cfg(test)]
mod tests;

pub(crate) use from_left::from_left_pays;
pub(crate) use kernel::cells::Order;
pub use plan::{CsrView, SpmmPlan};
