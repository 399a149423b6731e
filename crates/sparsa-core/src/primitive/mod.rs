//! The primitives: the only operations with a kernel and derivative rules of their own.
//!
//! A derivative rule adds more primitives to a [`Builder`](crate::program::Builder), so every order
//! and mode of differentiation follows for every front end. To add a primitive, implement
//! [`Primitive`](crate::program::Primitive) in a module and list that module here.
//!
//! A small primitive is one file. A larger one is a folder:
//!
//! - `mod.rs`: the trait's implementation, with the derivative rules and the device form;
//! - `plan.rs`: the index structures, which hold no pattern, so that a pattern can cache them;
//! - `dispatch.rs`: checks shapes, chooses a kernel, and loops over the batch;
//! - `kernel`: the numeric loops, on slices;
//! - `tests.rs`: the kernels under every instruction set and thread split, against plain loops.
//!
//! [`spmm`], [`argmax`] and [`spgemm`] share one set of rules, in [`product`].

pub mod argmax;
pub mod attention;
pub mod edges;
mod gate;
mod lanes;
mod magnitude;
mod matmul;
mod merge;
pub mod mttkrp;
mod number;
mod order_limit;
pub mod pointwise;
pub mod product;
mod rectified;
mod relu;
mod remap;
pub(crate) mod routed;
pub mod softmax;
pub mod spgemm;
pub mod spmm;
pub mod topk;
mod whole_blocks;

pub use matmul::Matmul;
