//! Least squares, as a [`LinearSolver`](crate::LinearSolver) for an augmented system.

mod cgls;
mod equilibration;
mod ldl;
mod normal;
pub(crate) mod plan;
mod qr;
mod rank;
mod solver;
mod system;
