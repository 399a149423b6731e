//! Solves, determinants, eigenpairs, least squares and exponentials.

mod failures;
mod hard_solves;
mod hard_spectra;
mod nonlinear;
