//! Sparse Jacobians, Hessians and roots.

mod checks;
mod derivatives;
mod outcomes;
