//! Support for compiled and exported graphs: restoring calls from descriptions, and symbolic shapes.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use sparsa_call::{Description, Form, SizeSource, find_operation};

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

/// Whether the last array of the operation `name` holds indices.
#[pyfunction]
pub fn takes_indices(name: &str) -> PyResult<bool> {
    Ok(find_operation(name).raise()?.properties.takes_indices)
}

/// A [`Form`]: a dense operand's rank, or a sparse one's pattern number, layout, block size, and its batch,
/// sparse and dense ranks.
#[derive(FromPyObject)]
pub enum PyForm {
    Dense(usize),
    Sparse(usize, String, [usize; 2], [usize; 3]),
}

/// The result of an operation for any patterns and sizes; see [`Description::infer`]. In its shapes and
/// guards, `~k` stands for the operands' `k`-th size.
#[pyclass(frozen, get_all, name = "Inferred", module = "sparsa._core")]
pub struct PyInferred {
    call: Py<PyCall>,
    /// The operand whose pattern the result has, unless the result is dense.
    operand: Option<usize>,
    is_transposed: bool,
    batch: Py<PyTuple>,
    dense: Py<PyTuple>,
    guards: Py<PyTuple>,
}

/// Applies the shape rule of the operation `name`. Returns `None` if the result has a new pattern.
#[pyfunction]
pub fn infer(
    name: &str,
    forms: Vec<PyForm>,
    arguments: &Bound<PyDict>,
    sizes: Vec<usize>,
    symbolic: Vec<bool>,
    to_subscript: &Bound<PyAny>,
) -> PyResult<Option<PyInferred>> {
    let forms = forms.into_iter().map(|form| match form {
        PyForm::Dense(rank) => Form::Dense(rank),
        PyForm::Sparse(pattern, layout, blocksize, ranks) => {
            Form::Sparse { pattern, layout, blocksize, ranks }
        }
    });
    let (py, operation) = (arguments.py(), find_operation(name).raise()?);
    let arguments = arguments::bound_any(operation, arguments, Some(to_subscript))?;
    let description = Description::new(operation, forms.collect(), arguments);
    let Some(inferred) = compute(py, 1, |ctx| description.infer(ctx, &sizes, &symbolic))? else {
        return Ok(None);
    };
    let number = |size: SizeSource| match size {
        SizeSource::Constant(size) => size as i64,
        SizeSource::Operand(position) => !(position as i64),
    };
    let guards = inferred.guards.into_iter().map(|[left, right]| (number(left), number(right)));
    Ok(Some(PyInferred {
        call: Py::new(py, PyCall(inferred.call))?,
        operand: inferred.pattern.map(|source| source.operand),
        is_transposed: inferred.pattern.is_some_and(|source| source.is_transposed),
        batch: PyTuple::new(py, inferred.batch.into_iter().map(number))?.unbind(),
        dense: PyTuple::new(py, inferred.dense.into_iter().map(number))?.unbind(),
        guards: PyTuple::new(py, guards)?.unbind(),
    }))
}
