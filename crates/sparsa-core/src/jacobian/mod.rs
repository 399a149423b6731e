//! Sparse Jacobians: [detecting](detection) their pattern, [colouring](coloring) it, and assembling and
//! checking their values.

pub mod coloring;
pub mod detection;
mod steps;

pub use steps::{decompress, probe, underived, verdict};
