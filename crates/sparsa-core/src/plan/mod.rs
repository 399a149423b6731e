//! The primitives: plans that say which numbers meet, and their entry points.
//!
//! The derivative of each primitive is written in primitives, so a front end that knows these few
//! rules has derivatives of any order for every operation. No primitive conjugates.

mod batch;
mod memo;
mod product;
mod remap;
mod segments;
mod spgemm;
mod spmm;
#[cfg(test)]
mod tests;

pub(crate) use batch::over_members;
pub use memo::Memo;
pub(crate) use memo::Memos;
pub use product::{ArgmaxPlan, Extreme, Product, Role};
pub use remap::Remap;
pub use segments::{Segments, Softmax};
pub use spgemm::SpgemmPlan;
pub(crate) use spmm::CsrView;
pub use spmm::SpmmPlan;
