//! The special functions that NumPy lacks.

use pyo3::prelude::*;
use sparsa_base::memory::Buffer;
use sparsa_base::{DType, Result};
use sparsa_core::dense;
use sparsa_core::dense::COSTLY;

use crate::arrays;
use crate::arrays::Array;
use crate::threads::compute;

/// The error function of an array of `float64`.
#[pyfunction]
pub fn erf<'py>(py: Python<'py>, array: Array<'py>) -> PyResult<Bound<'py, PyAny>> {
    mapped(py, array, COSTLY, libm::erf)
}

/// The inverse error function of an array of `float64`.
#[pyfunction]
pub fn erfinv<'py>(py: Python<'py>, array: Array<'py>) -> PyResult<Bound<'py, PyAny>> {
    mapped(py, array, 8 * COSTLY, dense::erfinv)
}

fn mapped<'py>(
    py: Python<'py>,
    array: Array<'py>,
    cost: usize,
    f: fn(f64) -> f64,
) -> PyResult<Bound<'py, PyAny>> {
    let input = array.input()?;
    let buffer = compute(py, 0, |ctx| -> Result<_> {
        let numbers = input.as_slice::<f64>()?;
        let mut buffer = Buffer::new(numbers.len(), size_of::<f64>())?;
        dense::map(ctx, numbers, buffer.as_mut_slice(), cost, f)?;
        Ok(buffer)
    })?;
    arrays::owned(buffer, arrays::descr(py, DType::F64)?, input.shape(), None)
}
