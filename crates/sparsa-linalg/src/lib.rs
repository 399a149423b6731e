//! Solves, determinants, eigenpairs and exponentials: the algorithms behind their
//! [primitives](sparsa_core::primitive).
//!
//! The planners are [`ops::solve`](crate::ops::solve) and its neighbours.

mod backward_error;
mod condition;
mod csr;
mod direct;
mod eigen;
mod elimination;
mod error;
mod exponential;
mod factored;
mod factors;
mod fill;
mod inverse;
mod job;
mod krylov;
mod least_squares;
mod matching;
mod matrix;
mod method;
mod newton;
mod norm;
pub mod ops;
mod pivoted;
mod primitive;
mod quantity;
mod scales;
mod sliced;
mod solver;
mod square;
mod triangular;
mod vectors;

pub(crate) use eigen::{Eigen, Repeated, gauge, separated};
pub use eigen::{Request, Which};
pub(crate) use exponential::Exponential;
pub(crate) use fill::Fill;
pub(crate) use method::check_rtol;
pub use method::{Method, OnFailure, Preconditioner, Settings, Stopping};
pub use newton::{Newton, Phase, ROOT_ORDER, STATE};
pub use norm::matrix_norm;
pub use quantity::{Linalg, Quantity};
pub(crate) use solver::{Algorithm, Solver};
