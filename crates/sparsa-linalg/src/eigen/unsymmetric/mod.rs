//! A few eigenpairs of any square matrix.

mod arnoldi;
mod derivatives;
mod operator;
mod pairs;
pub(crate) mod plan;
mod resolvent;
mod schur;
mod search;
