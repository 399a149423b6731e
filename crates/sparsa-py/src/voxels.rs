//! The voxels of a point cloud.

use numpy::PyArray1;
use pyo3::prelude::*;
use sparsa_base::error::named;
use sparsa_core::ops::conv;

use crate::arguments::argument;
use crate::arrays::{Array, int64};
use crate::errors::Raise;
use crate::pattern::PyPattern;
use crate::threads::compute;

/// The pattern of the occupied voxels, and each point's entry in it.
#[pyfunction]
pub fn voxels<'py>(
    points: Array<'py>,
    voxel_size: Vec<f64>,
    batch: Option<Array<'py>>,
    shape: &Bound<'py, PyAny>,
    threads: usize,
) -> PyResult<(PyPattern, Bound<'py, PyArray1<i64>>)> {
    let (py, points) = (shape.py(), points.input()?);
    let shape: Option<Vec<usize>> = argument("voxelize", "shape", shape)?;
    let batch = batch.as_ref().map(|own| own.input()?.as_slice::<i64>().raise()).transpose()?;
    let (pattern, entries) = compute(py, threads, |ctx| {
        let given = (points.as_slice()?, points.shape());
        named("voxelize", || conv::voxels(ctx, given, &voxel_size, batch, shape.as_deref()))
    })?;
    Ok((pattern.into(), int64(py, entries.len(), entries.iter())?))
}
