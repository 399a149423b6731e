//! What compiled and exported graphs need: calls from their descriptions, and shapes for any sizes.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sparsa_call::{Description, Form, Origin, Size};

use crate::arguments;
use crate::call::PyCall;
use crate::errors::Raise;
use crate::pattern::PyPattern;
use crate::threads::compute;

/// The call that a graph describes. Without `patterns` it can be transformed, but not run.
#[pyfunction]
pub fn restore(
    py: Python,
    text: &str,
    sizes: Vec<usize>,
    patterns: Option<Vec<Bound<PyPattern>>>,
    threads: usize,
) -> PyResult<PyCall> {
    let description = Description::from_json(text).raise()?;
    let patterns: Option<Vec<_>> =
        patterns.map(|all| all.iter().map(|each| each.get().pattern.clone()).collect());
    compute(py, threads, |ctx| description.call(ctx, &sizes, patterns.as_deref())).map(PyCall)
}

/// A rank, or a pattern's number, layout, block size, and the batch, sparse and dense ranks.
#[derive(FromPyObject)]
pub enum PyForm {
    Dense(usize),
    Sparse(usize, String, [usize; 2], [usize; 3]),
}

/// See `Description::infer`. It gives the call on surrogates, the operand whose pattern the result
/// has and whether transposed, the sizes before and after those of that pattern, the pairs to
/// compare, and whether all sizes are fixed. A size that follows the operands' `k`-th is `~k`.
#[pyfunction]
pub fn infer<'py>(
    name: &str,
    forms: Vec<PyForm>,
    args: &Bound<'py, PyTuple>,
    sizes: Vec<usize>,
    symbolic: Vec<bool>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let forms = forms.into_iter().map(|form| match form {
        PyForm::Dense(rank) => Form::Dense(rank),
        PyForm::Sparse(pattern, layout, blocksize, ranks) => {
            Form::Sparse { pattern, layout, blocksize, ranks }
        }
    });
    let (py, description) =
        (args.py(), Description::new(name, forms.collect(), arguments::all(args)?));
    let Some(inferred) = compute(py, 1, |ctx| description.infer(ctx, &sizes, &symbolic))? else {
        return Ok(None);
    };
    let (operand, transposed) = match inferred.origin {
        Origin::Dense => (None, false),
        Origin::Operand(operand) => (Some(operand), false),
        Origin::Transpose(operand) => (Some(operand), true),
    };
    let number = |size: &Size| match *size {
        Size::Fixed(size) => size as i64,
        Size::Follows(place) => !(place as i64),
    };
    let [before, after] = inferred.shape.map(|part| PyTuple::new(py, part.iter().map(number)));
    let compared = PyTuple::new(py, inferred.compared.into_iter().map(<(usize, usize)>::from))?;
    let found =
        (PyCall(inferred.call), operand, transposed, before?, after?, compared, inferred.is_static);
    found.into_bound_py_any(py).map(Some)
}
