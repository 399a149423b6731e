//! Plans: the index structures that say which numbers meet, with the entry points of their kernels.
//!
//! A plan holds no pattern, so a pattern can cache it. The [primitives](crate::primitive) add the
//! derivative rules.

mod attention;
mod batch;
mod memo;
mod mttkrp;
mod product;
mod remap;
mod segments;
mod spgemm;
mod spmm;
#[cfg(test)]
mod tests;

pub(crate) use attention::Dropout;
pub use attention::{AttentionPlan, MaskPlan, SEED, Score};
pub(crate) use batch::over_members;
pub use memo::Memo;
pub(crate) use memo::Memos;
pub(crate) use mttkrp::MttkrpPlan;
pub use product::{ArgmaxPlan, Extreme, Product, Role};
pub use remap::Remap;
pub use segments::{Segments, Softmax};
pub use spgemm::SpgemmPlan;
pub(crate) use spmm::CsrView;
pub use spmm::SpmmPlan;
