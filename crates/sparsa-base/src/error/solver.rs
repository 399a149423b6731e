//! Why a linear system cannot be solved.

use super::{Error, ErrorKind};

/// A numerical failure of a solver.
///
/// `member` is the matrix at fault in a batch, counted in row-major order.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum SolverError {
    /// A stored value is infinite or NaN.
    #[error("{} has a non-finite value at ({row}, {column})", matrix(*member))]
    NotFinite {
        /// The matrix at fault.
        member: Option<usize>,
        /// The row of the value.
        row: usize,
        /// Its column.
        column: usize,
    },
    /// The matrix has no inverse.
    #[error("{} is singular: {reason}", matrix(*member))]
    Singular {
        /// The matrix at fault.
        member: Option<usize>,
        /// How that showed.
        reason: String,
    },
    /// The method needs a matrix that equals its conjugate transpose.
    #[error(
        "{} is not Hermitian (symmetric, if real): ({row}, {column}) does not mirror ({column}, \
         {row}); store both triangles{advice}",
        matrix(*member)
    )]
    NotHermitian {
        /// The matrix at fault.
        member: Option<usize>,
        /// The row of an entry that differs from its mirror image.
        row: usize,
        /// Its column.
        column: usize,
        /// What else may help in this operation.
        advice: &'static str,
    },
    /// The method needs a positive definite matrix.
    #[error(
        "{} is not positive definite: it is indefinite or singular; to solve, use the method ldl, lu or minres",
        matrix(*member)
    )]
    NotPositiveDefinite {
        /// The matrix at fault.
        member: Option<usize>,
    },
    /// The method accepts the matrix, but its preconditioner needs a Hermitian positive definite one.
    #[error(
        "{} is not Hermitian positive definite, as this preconditioner needs under {method}; use the \
         preconditioner jacobi, gmres with ilu, or a direct method",
        matrix(*member)
    )]
    UnfitPreconditioner {
        /// The matrix at fault.
        member: Option<usize>,
        /// The name of the method.
        method: &'static str,
    },
    /// The second matrix of a generalised eigenproblem must be positive definite.
    #[error("M is not positive definite for {}, or hardly so; give a sigma, and a k within its rank; if it is indefinite, A must be definite", matrix(*member))]
    IndefiniteMass {
        /// The matrix at fault.
        member: Option<usize>,
    },
    /// The determinant of a real matrix has no real logarithm.
    #[error("{} has a negative determinant; use `slogdet`", matrix(*member))]
    NegativeDeterminant {
        /// The matrix at fault.
        member: Option<usize>,
    },
    /// Elimination amplified rounding errors until the factors were useless.
    #[error(
        "elimination is unstable for {}; use a wider type or the method gmres",
        matrix(*member)
    )]
    Unstable {
        /// The matrix at fault.
        member: Option<usize>,
    },
    /// The largest of the wanted entries of an inverse are small differences of much larger terms.
    #[error(
        "rounding errors outweigh the wanted entries of the inverse of {}, since its rows or columns differ \
         widely in scale; scale them to like sizes",
        matrix(*member)
    )]
    Cancellation {
        /// The matrix at fault.
        member: Option<usize>,
    },
    /// Finite inputs have a result that is too large for their type.
    #[error("the result for {} overflows; it is nearly singular or badly scaled", matrix(*member))]
    Overflow {
        /// The matrix at fault.
        member: Option<usize>,
    },
    /// An iteration stopped short of its tolerance.
    #[error(
        "{method} did not converge for {}{}: the relative residual is {residual:.2e} after \
         {iterations} iterations, and rtol is {rtol:.2e}; {advice}",
        if *transposed { "the transpose (in a gradient) of " } else { "" },
        matrix(*member)
    )]
    NotConverged {
        /// The matrix at fault.
        member: Option<usize>,
        /// The name of the method.
        method: &'static str,
        /// Whether this was the transposed system that a gradient needs.
        transposed: bool,
        /// How many iterations were made.
        iterations: usize,
        /// `‖b − A x‖ / ‖b‖` at the end, or a quarter of that ratio with the rows equilibrated, if that is larger.
        residual: f64,
        /// What it had to reach.
        rtol: f64,
        /// Whether it diverged, stalled or ran out of iterations, and what may help.
        advice: &'static str,
    },
    /// The search for eigenpairs or singular triplets ran out of products.
    #[error(
        "the search did not converge for {}: after {iterations} products {converged} pairs are found, and \
         the next has a relative residual of {residual:.2e}; raise maxiter, or give a sigma near the \
         wanted values",
        matrix(*member)
    )]
    NoEigenpairs {
        /// The matrix at fault.
        member: Option<usize>,
        /// How many products or solves were made.
        iterations: usize,
        /// How many pairs had been found.
        converged: usize,
        /// How far the next was from converging.
        residual: f64,
    },
    /// A result failed the check of its accuracy, and is not returned.
    #[error("{subject} cannot be found accurately for {}: {advice}", matrix(*member))]
    Unresolved {
        /// The matrix at fault.
        member: Option<usize>,
        /// What was asked for.
        subject: &'static str,
        /// The likely cause, and what may help.
        advice: &'static str,
    },
    /// Newton's method stopped short of a root.
    #[error(
        "Newton's method did not converge{}: after {iterations} steps the largest residual is \
         {residual:.2e} and the relative step {step:.2e}, and rtol is {rtol:.2e}; {advice}",
        member.map(|member| format!(" for member {member} of the batch")).unwrap_or_default()
    )]
    NoRoot {
        /// The member at fault.
        member: Option<usize>,
        /// How many steps were made.
        iterations: usize,
        /// The largest magnitude in the residual at the end.
        residual: f64,
        /// The largest ratio of the last step of an unknown to that unknown.
        step: f64,
        /// What that had to reach.
        rtol: f64,
        /// Why it stopped, and what may help.
        advice: &'static str,
    },
    /// The Levenberg–Marquardt method stopped short of a minimiser.
    #[error(
        "no minimiser was found{} after {iterations} steps: {advice}",
        member.map(|member| format!(" for member {member} of the batch")).unwrap_or_default()
    )]
    NoMinimum {
        /// The member at fault.
        member: Option<usize>,
        /// How many steps were made.
        iterations: usize,
        /// Why it stopped, and what may help.
        advice: &'static str,
    },
}

fn matrix(member: Option<usize>) -> String {
    member.map_or("the matrix".into(), |member| format!("matrix {member} of the batch"))
}

impl From<SolverError> for Error {
    fn from(error: SolverError) -> Self {
        ErrorKind::Solver(error).into()
    }
}
