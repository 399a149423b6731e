//! The core's errors as Python exceptions.

use pyo3::exceptions::{
    PyIndexError, PyKeyboardInterrupt, PyMemoryError, PyOverflowError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use pyo3::types::PyInt;
use sparsa_core::{Error, ErrorKind, memory};

pyo3::import_exception!(sparsa._errors, OutOfRangeError);
pyo3::import_exception!(numpy.linalg, LinAlgError);

fn exception(error: &Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::Dim { .. } | ErrorKind::Index { .. } => OutOfRangeError::new_err(message),
        ErrorKind::Subscript { .. } => PyIndexError::new_err(message),
        ErrorKind::Type { .. } | ErrorKind::Operand { .. } => PyTypeError::new_err(message),
        ErrorKind::Memory { .. } => PyMemoryError::new_err(message),
        ErrorKind::Io { kind, .. } => std::io::Error::new(*kind, message).into(),
        ErrorKind::Solver(_) => LinAlgError::new_err(message),
        ErrorKind::Interrupted => PyKeyboardInterrupt::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// Turns a result of the core into one for Python.
pub trait Raise<T> {
    fn raise(self) -> PyResult<T>;

    /// The same, blaming `operation`.
    fn raise_in(self, operation: &'static str) -> PyResult<T>;
}

impl<T> Raise<T> for sparsa_core::Result<T> {
    fn raise(self) -> PyResult<T> {
        self.map_err(|error| exception(&error))
    }

    fn raise_in(self, operation: &'static str) -> PyResult<T> {
        self.map_err(|error| error.during(operation)).raise()
    }
}

/// Converts an argument, with an error that names the operation, the argument and its value.
pub fn argument<'py, T: FromPyObjectOwned<'py>>(
    operation: &str,
    name: &str,
    value: &Bound<'py, PyAny>,
) -> PyResult<T> {
    // A sequence is converted by first reserving its length, which a `range` need not have room for.
    if !(value.is_none() || value.is_instance_of::<PyInt>())
        && let Ok(len) = value.len()
        && memory::reserved::<i64>(len).is_err()
    {
        return Err(PyValueError::new_err(format!("{operation}: {name} cannot have {len} items")));
    }
    value.extract().map_err(|error: T::Error| {
        let (error, py): (PyErr, _) = (error.into(), value.py());
        let shown = value.repr().map(|shown| shown.to_string()).unwrap_or_default();
        if error.is_instance_of::<PyOverflowError>(py) {
            return OutOfRangeError::new_err(format!(
                "{operation}: {name} is {shown}, which is out of range"
            ));
        }
        let message = format!("{operation}: {name} cannot be {shown}: {}", error.value(py));
        if error.is_instance_of::<PyValueError>(py) {
            PyValueError::new_err(message)
        } else {
            PyTypeError::new_err(message)
        }
    })
}
