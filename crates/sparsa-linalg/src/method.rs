//! The choice of a solver.

use std::str::FromStr;

use sparsa_base::error::{Error, Result};

/// How a linear system is solved.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
#[non_exhaustive]
pub enum Method {
    /// Cholesky if the matrix is positive definite, LDLᴴ if it is Hermitian, and otherwise LU.
    #[default]
    Auto,
    /// Cholesky factorisation, for a Hermitian positive definite matrix.
    Cholesky,
    /// LU factorisation with pivoting.
    Lu,
    /// Conjugate gradients, for a Hermitian positive definite matrix.
    Cg(Stopping),
    /// Stabilised biconjugate gradients.
    Bicgstab(Stopping),
    /// LDLᴴ factorisation with blocks of one or two as pivots, for a Hermitian matrix.
    Ldl,
    /// Minimal residuals, for a Hermitian matrix.
    Minres(Stopping),
    /// Restarted generalised minimal residuals.
    Gmres(Stopping),
}

/// The methods that iterate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Krylov {
    Cg,
    Bicgstab,
    Minres,
    Gmres,
}

impl Krylov {
    pub fn name(self) -> &'static str {
        ["cg", "bicgstab", "minres", "gmres"][self as usize]
    }

    pub fn is_symmetric(self) -> bool {
        matches!(self, Self::Cg | Self::Minres)
    }
}

/// What stands for the inverse in an iteration.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Preconditioner {
    /// The inverse of the diagonal.
    #[default]
    Jacobi,
    /// Incomplete Cholesky without fill, for a Hermitian positive definite matrix.
    Ic,
    /// Incomplete LU.
    Ilu,
    /// A V-cycle of smoothed-aggregation multigrid, for elliptic equations.
    Amg,
}

/// What becomes of a matrix on which the arithmetic fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum OnFailure {
    /// An error.
    #[default]
    Raise,
    /// Its results and their derivatives are NaN. The rest of a batch is not affected.
    Nan,
}

/// All that is chosen for a solve.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
#[allow(missing_docs)]
pub struct Settings {
    pub method: Method,
    pub preconditioner: Option<Preconditioner>,
    pub on_failure: OnFailure,
}

impl From<Method> for Settings {
    fn from(method: Method) -> Self {
        Self { method, ..Self::default() }
    }
}

/// When an iteration ends, as in `Stopping::new().rtol(1e-8).maxiter(500)`.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
#[non_exhaustive]
pub struct Stopping {
    /// It succeeds once `‖b − A x‖ ≤ rtol · ‖b‖`, and the same holds to within a factor of 4 with the rows
    /// equilibrated. By default 1e-10 in double precision, and otherwise 1e-6.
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
            "ldl" => Ok(Self::Ldl),
            "lu" => Ok(Self::Lu),
            "minres" => Ok(Self::Minres(Stopping::default())),
            "gmres" => Ok(Self::Gmres(Stopping::default())),
            "cg" => Ok(Self::Cg(Stopping::default())),
            "bicgstab" => Ok(Self::Bicgstab(Stopping::default())),
            _ => {
                let expected = "it must be auto, cholesky, ldl, lu, cg, minres, bicgstab or gmres";
                Err(Error::value("method", format!("{name:?}"), expected).during("solve"))
            }
        }
    }
}

impl FromStr for Preconditioner {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "jacobi" => Ok(Self::Jacobi),
            "ic" => Ok(Self::Ic),
            "ilu" => Ok(Self::Ilu),
            "amg" => Ok(Self::Amg),
            _ => Err(Error::value(
                "preconditioner",
                format!("{name:?}"),
                "it must be jacobi, ic, ilu, amg or a Factorization",
            )),
        }
    }
}

impl FromStr for OnFailure {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "raise" => Ok(Self::Raise),
            "nan" => Ok(Self::Nan),
            _ => Err(Error::value("on_failure", format!("{name:?}"), "it must be raise or nan")),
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
    pub(super) fn iteration(self) -> Option<(Krylov, Stopping)> {
        match self {
            Self::Cg(stopping) => Some((Krylov::Cg, stopping)),
            Self::Bicgstab(stopping) => Some((Krylov::Bicgstab, stopping)),
            Self::Minres(stopping) => Some((Krylov::Minres, stopping)),
            Self::Gmres(stopping) => Some((Krylov::Gmres, stopping)),
            Self::Auto | Self::Cholesky | Self::Ldl | Self::Lu => None,
        }
    }

    /// Whether it iterates, and so has no factors.
    pub fn is_iterative(self) -> bool {
        self.iteration().is_some()
    }

    /// Refuses a direct method, to which `options` were given that only an iteration takes.
    pub(crate) fn check_iterative(self, options: &str) -> Result<()> {
        if self.is_iterative() {
            return Ok(());
        }
        let name = format!("\"{self:?}\"").to_lowercase();
        Err(Error::value("method", name, format!("{options} need cg, minres, bicgstab or gmres")))
    }

    /// The same method with another end.
    pub fn until(mut self, stopping: Stopping) -> Result<Self> {
        match &mut self {
            Self::Cg(own) | Self::Bicgstab(own) | Self::Minres(own) | Self::Gmres(own) => {
                *own = stopping
            }
            _ if stopping == Stopping::default() => {}
            _ => self.check_iterative("rtol and maxiter")?,
        }
        Ok(self)
    }
}

impl Settings {
    pub(crate) fn checked(self) -> Result<Self> {
        if self.preconditioner.is_some() {
            self.method.check_iterative("preconditioners")?;
        }
        check_rtol(self.method.iteration().and_then(|iteration| iteration.1.rtol)).map(|()| self)
    }
}

/// What a solve is for. One with a singular matrix depends on that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Value,
    /// A derivative in the right-hand side alone.
    RhsDerivative,
    MatrixDerivative,
}
