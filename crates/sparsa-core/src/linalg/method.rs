//! The choice of a solver.

use std::str::FromStr;

use crate::error::{Error, Result};

/// How a linear system is solved.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
#[non_exhaustive]
pub enum Method {
    /// Cholesky where the matrix is Hermitian and factorises, and LU otherwise.
    #[default]
    Auto,
    /// Cholesky factorisation, for a Hermitian positive definite matrix.
    Cholesky,
    /// LU factorisation with partial pivoting.
    Lu,
    /// Conjugate gradients with a Jacobi preconditioner, for a Hermitian positive definite matrix.
    Cg(Stopping),
    /// Stabilised biconjugate gradients with a Jacobi preconditioner.
    Bicgstab(Stopping),
}

/// When an iteration ends, as in `Stopping::new().rtol(1e-8).maxiter(500)`.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
#[non_exhaustive]
pub struct Stopping {
    /// It succeeds once `‖b − A x‖ ≤ rtol · ‖b‖`. By default 1e-10 in double precision, and
    /// otherwise 1e-6.
    pub rtol: Option<f64>,
    /// It fails after this many iterations. By default ten for each row, and at least 100.
    pub maxiter: Option<usize>,
}

impl Stopping {
    /// The defaults.
    pub const fn new() -> Self {
        Self { rtol: None, maxiter: None }
    }

    /// Sets the tolerance, which must lie between 0 and 1.
    #[must_use]
    pub const fn rtol(self, rtol: f64) -> Self {
        Self { rtol: Some(rtol), ..self }
    }

    /// Sets the most iterations.
    #[must_use]
    pub const fn maxiter(self, maxiter: usize) -> Self {
        Self { maxiter: Some(maxiter), ..self }
    }
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "auto" => Ok(Self::Auto),
            "cholesky" => Ok(Self::Cholesky),
            "lu" => Ok(Self::Lu),
            "cg" => Ok(Self::Cg(Stopping::default())),
            "bicgstab" => Ok(Self::Bicgstab(Stopping::default())),
            _ => {
                let expected = "it must be auto, cholesky, lu, cg or bicgstab";
                Err(Error::value("method", format!("{name:?}"), expected).during("solve"))
            }
        }
    }
}

/// Refuses a tolerance that no iteration can use.
pub(crate) fn check_rtol(rtol: Option<f64>) -> Result<()> {
    match rtol {
        Some(rtol) if !(rtol > 0.0 && rtol < 1.0) => {
            Err(Error::value("rtol", rtol, "it must lie between 0 and 1"))
        }
        _ => Ok(()),
    }
}

impl Method {
    pub(crate) fn checked(self) -> Result<Self> {
        match self {
            Self::Cg(stopping) | Self::Bicgstab(stopping) => {
                check_rtol(stopping.rtol).map(|()| self)
            }
            _ => Ok(self),
        }
    }
}
