//! Sparse Cholesky, LDLᴴ, LU and selected inversion on plain slices, built on faer.
//!
//! This is an internal crate of Sparsa, with no stable API. It is separate so that faer's generic
//! code is compiled only once: no entry point is generic.

mod analysis;
mod columns;
mod control;
mod dense;
mod factorize;
mod factors;
mod frontal;
mod kernels;
mod lu;
mod memory;
mod number;
mod ordering;
mod workspace;

pub use analysis::SymmetricAnalysis;
pub use columns::Columns;
pub use control::{Control, Failure, Result, Team};
pub use dense::{Dense, hermitian_eigen, symmetric_eigen};
pub use factorize::Factorize;
pub use factors::{Delays, Factors, Pivoting};
pub use frontal::{LANES, is_odd};
pub use lu::LuAnalysis;
