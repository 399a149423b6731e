//! Krylov methods and their preconditioners.
//!
//! They iterate in double precision whatever the dtype. In single precision the true residual would
//! stall near 1e-7 times the condition number, which is above any useful tolerance.

mod convergence;
mod equilibration;
mod iteration;
pub(crate) mod kept;
pub(crate) mod method;
mod null_space;
mod packed;
pub(crate) mod preconditioner;
pub(crate) mod solver;
