//! Detecting the pattern of a Jacobian, by carrying a set of inputs for each element through a
//! function.
//!
//! An element holds only the number of its set. So whatever merely moves elements needs no rule: a
//! front end applies the operation itself to an array of [`Ids`]. The rules here are those that
//! unite sets.

mod matmul;
mod relation;
mod rules;
mod sets;

pub use matmul::Factor;
pub use relation::Relation;
pub use sets::{Ids, Sets};
