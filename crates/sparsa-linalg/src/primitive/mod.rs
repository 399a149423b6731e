//! The primitives of linear algebra.

pub(crate) mod eigen;
pub(crate) mod elimination;
pub(crate) mod exponential;
pub(crate) mod linalg;
pub(crate) mod root;
