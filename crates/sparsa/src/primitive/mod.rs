//! The operations that have derivative rules. Every other operation is composed of these.

mod choice;
mod custom;
mod elementwise;
mod linalg;
mod linear;
mod product;
mod softmax;

pub(crate) use choice::{Best, Select};
pub use custom::CustomOp;
pub(crate) use elementwise::Abs;
pub(crate) use linalg::Solver;
pub(crate) use linear::{Concat, Linear, Movement};
pub(crate) use product::{Matmul, Trilinear};
pub(crate) use softmax::SegmentSoftmax;
