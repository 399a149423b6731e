//! Direct solvers, and what their factors give: determinants, selected inverses and samples.
//!
//! [`scaled::ScaledFactors`] is one factorisation, and checks nothing. [`checked::CheckedFactors`]
//! holds the first that suits a matrix, and falls back to safer ones when a result fails its check.
//! Every result for a user goes through it.

mod backward_error;
pub(crate) mod checked;
mod condition;
pub(crate) mod determinant;
mod eliminate;
pub(crate) mod facts;
mod fill;
mod inverse_products;
pub(crate) mod methods;
mod pivoting;
pub(crate) mod sample;
pub(crate) mod scaled;
mod scales;
pub(crate) mod selected_inverse;
pub(crate) mod triangular;
mod weighted_matching;
