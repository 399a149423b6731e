//! The core's errors as Python exceptions.

use pyo3::exceptions::{
    PyAssertionError, PyIndexError, PyKeyboardInterrupt, PyMemoryError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use sparsa_base::{Error, ErrorKind};

pyo3::import_exception!(sparsa._errors, OutOfRangeError);
pyo3::import_exception!(numpy.linalg, LinAlgError);

/// The exception for an error of the core.
pub fn exception(error: &Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Dim { .. } | ErrorKind::Index { .. } => OutOfRangeError::new_err(message),
        ErrorKind::Argument { out_of_range: true, .. } => OutOfRangeError::new_err(message),
        ErrorKind::Subscript { .. } => PyIndexError::new_err(message),
        ErrorKind::Type { .. } | ErrorKind::Operand { .. } | ErrorKind::Argument { .. } => {
            PyTypeError::new_err(message)
        }
        ErrorKind::Memory { .. } => PyMemoryError::new_err(message),
        ErrorKind::Io { kind, .. } => std::io::Error::new(*kind, message).into(),
        ErrorKind::Solver(_) => LinAlgError::new_err(message),
        ErrorKind::Gradcheck { .. } => PyAssertionError::new_err(message),
        ErrorKind::Interrupted => PyKeyboardInterrupt::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// Converts the error of a `Result` to a Python exception.
pub trait Raise<T> {
    fn raise(self) -> PyResult<T>;

    /// Like [`Self::raise`], with `operation` named in the message.
    fn raise_in(self, operation: &'static str) -> PyResult<T>;
}

impl<T> Raise<T> for sparsa_base::Result<T> {
    fn raise(self) -> PyResult<T> {
        self.map_err(|error| exception(&error))
    }

    fn raise_in(self, operation: &'static str) -> PyResult<T> {
        self.map_err(|error| error.during(operation)).raise()
    }
}
