//! Telling numerical failures from other errors.

use sparsa_base::error::{Error, ErrorKind, SolverError};
use sparsa_base::memory;
use sparsa_factor::Failure;

/// Whether the values are at fault, and not the call or the machine.
pub(super) fn is_numerical(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Solver(_))
}

pub(super) fn is_singular(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Solver(SolverError::Singular { .. }))
}

/// The error of a step on `entries` entries that can only fail for want of memory. The size that
/// was refused is not known, so a lower bound stands for it.
pub(super) fn exhausted(entries: usize) -> impl Fn(Failure) -> Error {
    move |_| memory::exhausted(16.0 * entries as f64)
}
