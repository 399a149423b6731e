//! The primitives: the only operations with a kernel and derivative rules of their own.
//!
//! A rule adds primitives to a [`Builder`](crate::program::Builder), so the set is closed under differentiation, and every
//! order and mode follows for every front end. To add one, implement [`Primitive`](crate::program::Primitive) in a module and
//! list that module here.

pub mod argmax;
pub mod attention;
mod gate;
mod lanes;
mod magnitude;
mod matmul;
mod merge;
pub mod mttkrp;
mod order_limit;
pub mod pointwise;
pub mod product;
mod rectified;
mod remap;
pub mod softmax;
pub mod spgemm;
pub mod spmm;
pub mod topk;
mod whole_blocks;

pub use matmul::Matmul;
