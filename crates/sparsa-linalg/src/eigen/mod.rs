//! A few eigenpairs of Hermitian matrices, and singular triplets, computed in double precision.

mod clusters;
mod complement;
mod derivatives;
mod lanczos;
mod pairs;
mod pencil;
pub(crate) mod plan;
pub(crate) mod problem;
mod repeated;
mod residual;
mod schedule;
mod singular;
mod subspace;
