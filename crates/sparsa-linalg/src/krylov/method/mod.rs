//! The Krylov methods, each of which implements [`KrylovMethod`](super::iteration::KrylovMethod).

pub(crate) mod bicgstab;
pub(crate) mod cg;
pub(crate) mod gmres;
pub(crate) mod minres;
