//! Reading and writing files.

use std::path::PathBuf;

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use sparsa_base::Structure;

use crate::arrays::{Array, owned};
use crate::errors::Raise;
use crate::pattern::PyPattern;
use crate::threads::compute;

/// The pattern and the values in a file.
#[pyfunction]
pub fn load(py: Python<'_>, path: PathBuf) -> PyResult<(PyPattern, Bound<'_, PyAny>)> {
    let sparsa_io::Loaded { structure, dtype, values } =
        compute(py, 0, |ctx| sparsa_io::load(ctx, &path))?;
    let values =
        owned(values, PyArrayDescr::new(py, dtype.name())?, &structure.values_shape(), None)?;
    Ok((structure.pattern.into(), values))
}

/// Writes a tensor.
#[pyfunction]
pub fn save(
    py: Python,
    path: PathBuf,
    pattern: &PyPattern,
    batch_dims: usize,
    values: Array,
) -> PyResult<()> {
    let structure =
        Structure::new(pattern.pattern.clone(), values.shape(), batch_dims).raise_in("save")?;
    let values = values.input()?;
    compute(py, 0, |ctx| sparsa_io::save(ctx, &path, &structure, values))
}
