//! Factorisations and solves.

mod error;

pub use error::SolverError;
