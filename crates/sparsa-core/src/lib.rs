//! Patterns, plans and kernels behind Sparsa, with no autodiff and no Python.
//!
//! This crate serves the `sparsa` crate and the Python package; it is not a stable API.
//!
//! A sparse tensor is a shared [`Pattern`] and a dense array of values. The planners in [`ops`]
//! look at patterns and shapes alone and return a [`Program`](program::Program): a few steps over
//! value arrays, each either plain dense arithmetic or one of the primitives in [`plan`]. A front
//! end runs the steps on its own arrays, and so inherits every derivative from the primitives.

pub mod array;
pub mod element;
pub mod error;
pub mod executor;
pub mod indices;
mod kernel;
pub mod linalg;
pub mod memory;
pub mod ops;
pub mod pattern;
pub mod plan;
pub mod program;
pub mod shape;
pub mod structure;

pub use array::{Input, Output};
pub use element::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use executor::Context;
pub use kernel::simd::Isa;
pub use pattern::{Format, Layout, Pattern};
pub use structure::{Operand, Structure};
