//! A few eigenpairs and singular triplets, computed in double precision.

mod basis;
mod clusters;
mod complement;
mod derivatives;
mod lanczos;
mod lobpcg;
mod operator;
mod pairs;
mod pencil;
pub(crate) mod plan;
pub(crate) mod problem;
mod repeated;
mod residual;
mod schedule;
mod singular;
mod subspace;
mod terms;
pub(crate) mod unsymmetric;
