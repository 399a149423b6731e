//! Assemblies: the plans with which constructors sort and sum values.

use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use sparsa_base::{Context, Error, Input, Layout, Result};
use sparsa_call::Call;
use sparsa_core::ops::Assembly;

use crate::arguments::argument;
use crate::arrays::{Array, exported};
use crate::call::PyCall;
use crate::errors::Raise;
use crate::indices::{rows, vector};
use crate::pattern::{PyPattern, WRAP, call_registered, format};
use crate::threads::compute;

/// The name of each layout's constructor, for error messages.
pub const CONSTRUCTORS: [&str; 5] =
    ["coo_tensor", "csr_tensor", "csc_tensor", "bsr_tensor", "bsc_tensor"];

/// The assembly of a constructor's index arrays, for values of the shape `values`.
pub fn of_layout(
    ctx: &Context,
    layout: Layout,
    arrays: &[Input],
    shape: Option<&[usize]>,
    values: &[usize],
) -> Result<Assembly> {
    match *arrays {
        [coordinates] => {
            let (coords, len) = rows(coordinates)?;
            Assembly::coordinates(ctx, &coords, len, shape, layout.into())
        }
        [offsets, indices] => {
            Assembly::compressed(ctx, layout, [vector(offsets)?, vector(indices)?], shape, values)
        }
        _ => Err(Error::value("the number of index arrays", arrays.len(), "there are one or two")),
    }
}

/// Validated and sorted indices, to which values can be applied.
#[pyclass(frozen, name = "Assembly", module = "sparsa._core")]
pub struct PyAssembly {
    assembly: Assembly,
    name: &'static str,
    incidence: PyOnceLock<Py<PyAny>>,
}

#[pymethods]
impl PyAssembly {
    #[staticmethod]
    fn coordinates(
        py: Python,
        reusable: bool,
        indices: Array,
        shape: &Bound<PyAny>,
        layout: &str,
        blocksize: &Bound<PyAny>,
        threads: usize,
    ) -> PyResult<Self> {
        let name = if reusable { "Assembly" } else { "coo_tensor" };
        let shape: Option<Vec<usize>> = argument(name, "shape", shape)?;
        let format = format(layout, argument(name, "blocksize", blocksize)?).raise_in(name)?;
        let (coords, len) = rows(indices.input()?).raise_in(name)?;
        let assembly = compute(py, threads, |ctx| {
            Assembly::coordinates(ctx, &coords, len, shape.as_deref(), format)
                .map_err(|error| error.during(name))
        })?;
        Ok(Self { assembly, name, incidence: PyOnceLock::new() })
    }

    #[staticmethod]
    fn compressed(
        py: Python,
        layout: &str,
        arrays: [Array; 2],
        shape: &Bound<PyAny>,
        values: Vec<usize>,
        threads: usize,
    ) -> PyResult<Self> {
        let layout: Layout = layout.parse().raise()?;
        let name = CONSTRUCTORS[layout as usize];
        let shape: Option<Vec<usize>> = argument(name, "shape", shape)?;
        let arrays = [arrays[0].input()?, arrays[1].input()?];
        let assembly = compute(py, threads, |ctx| {
            of_layout(ctx, layout, &arrays, shape.as_deref(), &values)
                .map_err(|error| error.during(name))
        })?;
        Ok(Self { assembly, name, incidence: PyOnceLock::new() })
    }

    #[getter]
    fn pattern(&self) -> PyPattern {
        self.assembly.pattern().clone().into()
    }

    /// The `sparsa.Pattern` of the matrix that maps each value to its stored position.
    #[getter]
    fn incidence(&self, py: Python) -> PyResult<&Py<PyAny>> {
        let made = || compute(py, 1, |ctx| self.assembly.incidence(ctx));
        self.incidence.get_or_try_init(py, || call_registered(py, &WRAP, PyPattern::from(made()?)))
    }

    /// The dense dimensions, or `None` if they are taken from the values.
    #[getter]
    fn dense<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.assembly.settings().1.map(|dense| PyTuple::new(py, dense)).transpose()
    }

    /// The stored position to which each value goes.
    fn slots<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<i64>>> {
        exported(py, &compute(py, 1, |ctx| self.assembly.incidence(ctx)?.entries(ctx))?.coords()[1])
    }

    fn call(&self, values: Vec<usize>, batch_dims: &Bound<PyAny>) -> PyResult<PyCall> {
        let (py, batch_dims) = (batch_dims.py(), argument(self.name, "batch_dims", batch_dims)?);
        compute(py, 1, |ctx| Call::assembly(ctx, &self.assembly, self.name, &values, batch_dims))
            .map(PyCall)
    }
}
