//! Solves and determinants: the primitives, and the algorithms behind them.
//!
//! The planners are [`ops::solve`](crate::ops::solve) and its neighbours.

mod direct;
mod error;
mod field;
mod inverse;
mod iterative;
mod kept;
mod matching;
mod matrix;
mod method;
mod primitive;
mod scales;
mod solver;
mod triangular;

pub use error::SolverError;
pub use method::{Method, Stopping};
pub use primitive::{Linalg, Quantity};
pub(crate) use solver::{Algorithm, Solver};
