//! The options that apply to one solve, and do not affect how its matrix is prepared.

use std::str::FromStr;

use sparsa_base::error::{Error, Result};

use crate::matrix::error::is_numerical;

/// What happens when a method fails on the values of a matrix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum OnFailure {
    /// The operation returns an error.
    #[default]
    Raise,
    /// The results of that matrix and their derivatives are NaN. The rest of a batch is not
    /// affected.
    Nan,
}

impl OnFailure {
    /// Whether `error` turns results into NaN instead of being returned.
    pub(crate) fn forgives(self, error: &Error) -> bool {
        self == Self::Nan && is_numerical(error)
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

/// The stopping criteria of an iterative method, as in `Stopping::new().rtol(1e-8).maxiter(500)`.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
#[non_exhaustive]
pub struct Stopping {
    /// The method succeeds once `‖b − A x‖ ≤ rtol · ‖b‖`, and the same holds to within a factor of
    /// 4 with the rows equilibrated. By default 1e-10 in double precision, and otherwise 1e-6.
    pub rtol: Option<f64>,
    /// The method fails after this many iterations. By default ten per row, and at least 100.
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

    /// Sets the maximum number of iterations.
    #[must_use]
    pub const fn maxiter(self, maxiter: usize) -> Self {
        Self { maxiter: Some(maxiter), ..self }
    }

    /// The tolerance for a dtype whose machine epsilon is `precision`.
    pub(crate) fn rtol_for(self, precision: f64) -> f64 {
        self.rtol.unwrap_or(if precision > f64::EPSILON { 1e-6 } else { 1e-10 })
    }

    pub(crate) fn maxiter_for(self, order: usize) -> usize {
        self.maxiter.unwrap_or(order.saturating_mul(10).max(100))
    }
}

/// An iteration's residual may exceed the tolerance by this factor once the rows are equilibrated. So rows
/// that differ by no more need no weights.
pub(crate) const SLACK: f64 = 4.0;
/// Magnitudes that differ by more than this factor count as bad scaling.
pub(crate) const BADLY_SCALED: f64 = 64.0;

/// Fails unless a relative tolerance lies strictly between 0 and 1.
pub(crate) fn check_rtol(rtol: Option<f64>) -> Result<()> {
    match rtol {
        Some(rtol) if !(rtol > 0.0 && rtol < 1.0) => {
            Err(Error::value("rtol", rtol, "it must lie between 0 and 1"))
        }
        _ => Ok(()),
    }
}

/// What a solve computes. This matters only if the matrix is singular or rank deficient.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Purpose {
    /// The solution that the user asked for.
    #[default]
    Value,
    /// A derivative with respect to the right-hand side alone.
    RhsDerivative,
    /// A derivative with respect to the matrix too.
    MatrixDerivative,
}

/// The options of one solve.
#[derive(Debug, Clone, Copy, Default)]
pub struct SolveOptions {
    /// Whether to solve with the transpose, which is not conjugated.
    pub transposed: bool,
    /// Whether this is a value or a derivative.
    pub purpose: Purpose,
    /// The stopping criteria, which a direct solver ignores.
    pub stopping: Stopping,
    /// Whether an iteration that does not converge gives its last iterate, and says so in its report.
    pub may_fall_short: bool,
    /// With [`OnFailure::Nan`], a solver may fill single columns with NaN. If it returns a
    /// numerical error instead, all its columns become NaN.
    pub on_failure: OnFailure,
}
