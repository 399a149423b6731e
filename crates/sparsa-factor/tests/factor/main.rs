//! The orderings, the analysis and the factorisations, checked against dense elimination.

mod analysis;
mod dense;
mod factors;
mod oracle;
mod threads;
