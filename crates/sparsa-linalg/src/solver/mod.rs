//! What all linear solvers share: their trait, batching, the reuse of factors, and the derivatives
//! of a solve.
//!
//! A solve is two primitives. The first prepares each matrix, for example by factorising it, and
//! outputs a state. The second solves with that state. The state has no derivative: the rules are
//! implicit, from `A x = b`, and pass the same state to every solve that they add.

mod attempt;
pub(crate) mod batch;
pub(crate) mod bound;
pub(crate) mod interface;
pub(crate) mod options;
pub(crate) mod plan;
pub(crate) mod solve;
