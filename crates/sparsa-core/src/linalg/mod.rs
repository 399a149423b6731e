//! Solves and determinants: the algorithms behind their [primitives](crate::primitive).
//!
//! The planners are [`ops::solve`](crate::ops::solve) and its neighbours.

mod direct;
mod error;
mod factors;
mod field;
mod inverse;
mod iterative;
mod job;
mod matching;
mod matrix;
mod method;
mod newton;
mod quantity;
mod scales;
mod solver;
mod triangular;

pub use error::SolverError;
pub(crate) use method::check_rtol;
pub use method::{Method, Stopping};
pub use newton::{Newton, Phase, ROOT_ORDER, STATE};
pub use quantity::{Linalg, Quantity};
pub(crate) use solver::{Algorithm, Solver};
