//! The action of the matrix exponential.

mod derivatives;
mod form;
mod growth;
pub(crate) mod plan;
mod series;
