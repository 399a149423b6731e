//! The core's gradient check, with a callback into Python.

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use sparsa_base::{DType, Error};
use sparsa_core::gradcheck::{Array, Derivative, Failure, Function, Leaf, Settings, check};

use crate::errors::exception;

/// The name of a dtype, and the numbers of an array in `float64`.
type Described<'py> = (String, PyReadonlyArray1<'py, f64>);

/// Checks the function that `evaluate(derivatives, arguments)` evaluates, up to `order`.
#[pyfunction]
pub fn gradcheck(
    evaluate: Bound<PyAny>,
    inputs: Vec<Described>,
    outputs: Vec<Described>,
    order: usize,
) -> PyResult<()> {
    let leaf = |(name, numbers): &Described| {
        let dtype = DType::from_name(name).ok_or_else(|| PyValueError::new_err(name.clone()))?;
        Ok(Leaf { dtype, len: numbers.as_slice()?.len() })
    };
    let leaves = |all: &[Described]| all.iter().map(leaf).collect::<PyResult<Vec<_>>>();
    let point = inputs.iter().map(|input| input.1.as_array().to_vec()).collect();
    let settings = Settings { order, ..Settings::default() };
    check(&mut Callback(evaluate), &settings, point, &leaves(&inputs)?, &leaves(&outputs)?)
}

/// The exception for a sparse output whose pattern depends on the input.
#[pyfunction]
pub fn pattern_changed() -> PyErr {
    exception(&sparsa_core::gradcheck::pattern_changed())
}

struct Callback<'py>(Bound<'py, PyAny>);

impl Function for Callback<'_> {
    type Error = PyErr;

    fn evaluate(
        &mut self,
        derivatives: &[Derivative],
        arguments: &[Option<&Array>],
    ) -> PyResult<Vec<f64>> {
        let derivatives: Vec<_> =
            derivatives.iter().map(|each| (each.reverse, each.inputs)).collect();
        let converted =
            |array: &Array| (array.like, PyArray1::from_slice(self.0.py(), &array.numbers));
        let arguments: Vec<_> = arguments.iter().map(|array| array.map(converted)).collect();
        let numbers: PyReadonlyArray1<f64> = self.0.call1((derivatives, arguments))?.extract()?;
        Ok(numbers.as_array().to_vec())
    }

    fn failure(&self, error: &PyErr) -> Failure {
        let py = self.0.py();
        if !(error.is_instance_of::<PyValueError>(py) || error.is_instance_of::<PyRuntimeError>(py))
        {
            return Failure::Fatal;
        }
        if error.to_string().contains("not Hermitian") {
            Failure::NotHermitian
        } else {
            Failure::Domain
        }
    }

    fn error(&self, error: Error) -> PyErr {
        exception(&error)
    }
}
