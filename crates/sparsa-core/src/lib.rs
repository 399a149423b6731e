//! Patterns, plans and kernels behind Sparsa, with no tape and no Python.
//!
//! This crate serves the `sparsa` crate and the Python package; it is not a stable API.
//!
//! A sparse tensor is a shared [`Pattern`] and a dense array of values. The planners in [`ops`]
//! look at patterns and shapes alone, and return a [`Program`](program::Program) of
//! [primitives](primitive). The derivatives and the batched form of a program are programs too, so
//! a front end only runs programs. A [`Call`](call::Call) names one in a way that a graph can store.

pub mod array;
pub mod cache;
pub mod call;
pub mod coloring;
pub mod dense;
pub mod element;
pub mod error;
pub mod executor;
pub mod float_mode;
pub mod indices;
mod kernel;
pub mod linalg;
pub mod memory;
mod memory_limit;
pub mod ops;
pub mod pattern;
pub mod plan;
pub mod primitive;
pub mod program;
pub mod shape;
pub mod sparsity;
pub mod structure;
pub mod typing;

pub use array::{Input, Output};
pub use element::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use executor::Context;
pub use kernel::adam::AdamW;
pub use kernel::simd::Isa;
pub use pattern::{Format, Layout, Pattern};
pub use structure::{Operand, Structure};
