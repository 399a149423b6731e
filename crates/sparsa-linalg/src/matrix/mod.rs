//! The layer that all subjects share: matrices, their patterns and analyses, and vectors.

pub(crate) mod csr;
pub(crate) mod elimination;
pub(crate) mod error;
pub(crate) mod job;
pub(crate) mod locality;
pub(crate) mod matching;
pub(crate) mod mirror;
pub(crate) mod registry;
pub(crate) mod scaling;
mod sliced;
pub(crate) mod square;
pub(crate) mod stack;
pub(crate) mod vectors;
pub(crate) mod view;
