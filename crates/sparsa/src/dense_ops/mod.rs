//! The operations on dense tensors that have derivative rules. Every other operation is composed of
//! these, or is a program of the core.

mod choice;
mod custom;
mod elementwise;
mod linear;
mod matmul;
mod rows;

pub(crate) use choice::{Best, Select};
pub use custom::CustomOp;
pub(crate) use elementwise::Abs;
pub(crate) use linear::{Concat, Linear};
pub(crate) use matmul::Matmul;
pub(crate) use rows::Rows;
