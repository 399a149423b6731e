//! Telling numerical failures from other errors.

use sparsa_base::error::{Error, ErrorKind, Result, SolverError};
use sparsa_base::memory;

/// Whether the values are at fault, and not the arguments or the machine.
pub(crate) fn is_numerical(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Solver(_))
}

pub(crate) fn is_singular(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Solver(SolverError::Singular { .. }))
}

/// Moves a numerical failure into the inner result, where it can be stored. Other errors propagate.
pub(crate) fn keep_numerical<R>(result: Result<R>) -> Result<Result<R>> {
    match result {
        Err(error) if !is_numerical(&error) => Err(error),
        result => Ok(result),
    }
}

/// Converts the failure of a step that can only run out of memory. The size that was refused is
/// not known, so the error reports a lower bound from the number of `entries`.
pub(crate) fn out_of_memory(entries: usize) -> impl Fn(sparsa_factor::Failure) -> Error {
    move |_| memory::exhausted(16.0 * entries as f64)
}
