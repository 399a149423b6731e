//! Why a linear system cannot be solved.

/// A numerical failure of a solver.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum SolverError {
    /// The matrix is singular.
    #[error("the matrix is singular")]
    Singular,
}
