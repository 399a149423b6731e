//! Programs, in the form that the Python interpreter of them reads.

use numpy::PyArray1;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sparsa_core::program::{Action, Program, Step, Typing};
use sparsa_core::{DType, Operand};

use crate::errors::Raise;
use crate::linalg::PyLinalg;
use crate::pattern::PyPattern;
use crate::plans::{PyProduct, PyRemap, PySegments, SOFTMAX_NAMES};

/// The numeric phase of one operation.
#[pyclass(frozen, name = "Program", module = "sparsa._core")]
pub struct PyProgram(pub Program);

/// A step as its kind, its settings, its input registers and its shape.
fn exported<'py>(py: Python<'py>, step: &Step) -> PyResult<Bound<'py, PyTuple>> {
    let none = || py.None().into_bound(py);
    let (kind, settings) = match &step.action {
        Action::Reshape => ("reshape", none()),
        Action::Expand => ("expand", none()),
        Action::Permute(order) => ("permute", PyTuple::new(py, order)?.into_any()),
        Action::Sum(axes) => ("sum", PyTuple::new(py, axes)?.into_any()),
        Action::Concat(axis) => ("concat", axis.into_bound_py_any(py)?),
        Action::Arithmetic(op) => ("arithmetic", (*op as usize).into_bound_py_any(py)?),
        Action::Constant(numbers) => ("constant", PyArray1::from_slice(py, numbers).into_any()),
        Action::Remap { plan, outer, inner } => {
            ("remap", (PyRemap(plan.clone()), outer, inner).into_bound_py_any(py)?)
        }
        Action::Product(plan, omit) => {
            ("product", (PyProduct(plan.clone()), *omit as usize).into_bound_py_any(py)?)
        }
        Action::Linalg(plan) => ("linalg", PyLinalg(plan.clone()).into_bound_py_any(py)?),
        Action::Softmax(plan, kind) => (
            "softmax",
            (PySegments(plan.clone()), SOFTMAX_NAMES[*kind as usize].1).into_bound_py_any(py)?,
        ),
    };
    (kind, settings, &step.inputs, PyTuple::new(py, &step.shape)?).into_pyobject(py)
}

#[pymethods]
impl PyProgram {
    #[getter]
    fn name(&self) -> &'static str {
        self.0.name
    }

    #[getter]
    fn typing(&self) -> &'static str {
        match self.0.typing {
            Typing::Same => "same",
            Typing::Accumulate => "accumulate",
            Typing::Count => "count",
            Typing::Fraction => "fraction",
        }
    }

    #[getter]
    fn output(&self) -> usize {
        self.0.output
    }

    /// The pattern, batch shape and dense shape of a sparse result.
    #[getter]
    fn result<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let Operand::Sparse(result) = &self.0.result else { return Ok(None) };
        let pattern = PyPattern::from(result.pattern.clone());
        (pattern, PyTuple::new(py, &result.batch)?, PyTuple::new(py, &result.dense)?)
            .into_pyobject(py)
            .map(Some)
    }

    /// The steps, once it is known that they can run on the type with this name.
    fn steps<'py>(&self, py: Python<'py>, dtype: &str) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        self.0.check(DType::from_name(dtype).unwrap_or(DType::I64)).raise()?;
        self.0.steps.iter().map(|step| exported(py, step)).collect()
    }
}
