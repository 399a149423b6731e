//! Sparse Jacobians and Hessians.
//!
//! | Module | Job |
//! |---|---|
//! | [`detection`] | finds the pattern |
//! | [`coloring`] | turns a pattern into derivative passes, and their results into values |
//! | [`check`] | verifies with further passes that the pattern lacks no entry |
//! | `plan` | holds a colouring with the strategy for running it |
//! | `driver` | decides when to reuse a plan, detect again, or try another strategy |
//!
//! A front end implements [`Frontend`], which only evaluates the user's function, and calls [`evaluate`].

pub mod check;
pub mod coloring;
pub mod detection;
mod driver;
mod plan;

pub use driver::{Detected, Evaluated, Frontend, Problem, REMEMBERED_PLANS, Run, evaluate};
pub use plan::{Capabilities, Derivative, Plan, Strategy};
