//! The colouring of a pattern.

use pyo3::prelude::*;
use sparsa_core::jacobian::coloring::Coloring;

use crate::pattern::PyPattern;
use crate::threads::compute;

/// A pattern, and the passes that give its values.
#[pyclass(frozen, name = "Coloring", module = "sparsa._core")]
pub struct PyColoring(Coloring);

#[pymethods]
impl PyColoring {
    /// For a Jacobian in a `mode`, or without one for a Hessian.
    #[staticmethod]
    fn of(
        py: Python,
        pattern: &PyPattern,
        shapes: [Vec<usize>; 2],
        mode: Option<&str>,
        threads: usize,
    ) -> PyResult<Self> {
        let (pattern, shapes) = (&pattern.pattern, shapes.each_ref().map(Vec::as_slice));
        let made = compute(py, threads, |ctx| match mode {
            Some(mode) => Coloring::of_jacobian(ctx, pattern, shapes, mode.parse()?),
            None => Coloring::of_hessian(ctx, pattern, shapes[1]),
        });
        made.map(Self)
    }

    #[getter]
    fn pattern(&self) -> PyPattern {
        self.0.pattern().clone().into()
    }

    #[getter]
    fn colors(&self) -> usize {
        self.0.colors()
    }

    /// Whether each pass is in reverse mode, its seeds and its sources.
    fn passes(&self) -> Vec<(bool, PyPattern, PyPattern)> {
        let passes = self.0.passes().iter().cloned();
        passes.map(|pass| (pass.reverse, pass.seeds.into(), pass.sources.into())).collect()
    }
}
