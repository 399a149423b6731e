//! Sparsa's linear algebra: solves, determinants, least squares, eigenpairs and exponentials.
//!
//! Each subject is a folder with its algorithms, primitives and planners. [`ops`] lists the
//! planners. A module uses only those on the lines above its own:
//!
//! ```text
//! matrix      matrices, vectors and batches of matrices
//! planning    planner steps that several subjects share
//! solver      the LinearSolver trait, and the factorise and solve primitives
//! direct, krylov, expm
//! eigen, lstsq
//! settings    the user's settings, and the type that each one stands for
//! ops, norm, newton
//! ```
//!
//! A new solver is a type that implements [`LinearSolver`], and a new preconditioner one that
//! implements [`Precondition`]. Batching, the reuse of factors and all derivatives come with those.

mod direct;
mod eigen;
mod expm;
mod krylov;
mod lstsq;
mod matrix;
pub mod newton;
mod norm;
pub mod ops;
mod planning;
mod settings;
mod solver;

pub use direct::determinant::{DeterminantSign, LogDet};
pub use direct::selected_inverse::SelectedInverse;
pub use direct::triangular::Triangular;
pub use eigen::plan::{EigshOptions, SvdsOptions};
pub use eigen::problem::Which;
pub use eigen::unsymmetric::plan::{EigsOptions, WhichComplex};
pub use krylov::preconditioner::{AnyPreconditioner, ApproximateInverse, Precondition, Setup};
pub use matrix::csr::Csr;
pub use matrix::stack::Extent;
pub use matrix::view::Matrix;
pub use norm::matrix_norm;
pub use settings::{Method, Preconditioner, Settings};
pub use solver::bound::{BoundSolver, MatrixKernel, SolverConfig};
pub use solver::interface::OnDevice;
pub use solver::interface::{
    AnySolver, ApproximateSolve, DynEq, LinearSolver, Prepared, Report, SolveTask,
};
pub use solver::options::{OnFailure, Purpose, SolveOptions, Stopping};
pub use solver::solve::Solve;
