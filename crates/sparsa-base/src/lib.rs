//! The data types and the runtime that all of Sparsa builds on: dtypes, errors, shapes, memory, threads,
//! caches, SIMD, index arrays and sparsity patterns. It is not a stable API.
//!
//! A sparse tensor is a shared, immutable [`Pattern`] and a dense array of values. This crate has
//! the pattern, and the [`Remap`](remap::Remap) that moves values from one pattern to another.
#![allow(clippy::len_without_is_empty)]

pub mod array;
pub mod cache;
pub mod element;
pub mod error;
pub mod executor;
pub mod float_mode;
pub mod indices;
pub mod lock;
pub mod memory;
pub mod pattern;
pub mod remap;
pub mod shape;
pub mod simd;
pub mod structure;
pub mod typing;

pub use array::{Input, Output};
pub use element::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use executor::Context;
pub use pattern::{Format, Layout, Pattern};
pub use simd::Isa;
pub use structure::{Operand, Structure};
