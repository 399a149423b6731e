//! Programs step by step, and the indices of their plans, for devices that cannot run our kernels.

use std::sync::Arc;

use numpy::PyArray1;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use sparsa_base::cache::Memo;
use sparsa_base::remap::Remap;
use sparsa_base::{Context, Error, memory};
use sparsa_core::primitive::attention::AttentionPlan;
use sparsa_core::primitive::product::{Contraction, Extreme, Product, Role};
use sparsa_core::primitive::softmax::{SegmentSoftmax, Segments};
use sparsa_core::primitive::spmm::SpmmPlan;
use sparsa_core::primitive::{Gate, Matmul};
use sparsa_core::program::{BySign, Concat, Constant, Permute, Program, Split, Step};

use crate::arrays::exported;
use crate::errors::Raise;

type Vector<'py, T = i64> = Bound<'py, PyArray1<T>>;

/// The steps, the registers of the outputs, and the shape of each register. A step is the name of its
/// primitive, its settings, the registers that it reads, the first that it fills, and the shapes of those
/// that it fills.
pub type Listed<'py> = (Vec<Bound<'py, PyTuple>>, Vec<usize>, Vec<Vec<usize>>);

/// Fused kernels are replaced by their definitions, unless they are `attention` and that is asked for.
pub fn listed<'py>(py: Python<'py>, program: &Program, attention: bool) -> PyResult<Listed<'py>> {
    let plain = match attention {
        true => program.with_definitions(|primitive| AttentionPlan::of(primitive).is_none()),
        false => program.unfused(),
    };
    let plain = plain.raise()?;
    let steps = plain.steps.iter().map(|step| {
        let shapes =
            plain.types[step.outputs.clone()].iter().map(|kind| PyTuple::new(py, kind.shape()));
        let shapes = shapes.collect::<PyResult<Vec<_>>>()?;
        (step.primitive.name(), settings(py, step)?, &step.inputs, step.outputs.start, shapes)
            .into_pyobject(py)
    });
    Ok((
        steps.collect::<PyResult<_>>()?,
        plain.outputs,
        plain.types.iter().map(|kind| kind.shape().to_vec()).collect(),
    ))
}

/// What the portable form of a primitive needs to know. One without such a form needs no line.
fn settings<'py>(py: Python<'py>, step: &Step) -> PyResult<Bound<'py, PyAny>> {
    if let Some(Permute(order)) = step.as_primitive() {
        order.into_bound_py_any(py)
    } else if let Some(after) = step
        .as_primitive()
        .map(|Concat(after)| after)
        .or(step.as_primitive().map(|Split(after)| after))
    {
        (-1 - *after as isize).into_bound_py_any(py)
    } else if let Some(Constant(numbers, memo)) = step.as_primitive() {
        PyConstant(numbers.clone(), memo.clone()).into_bound_py_any(py)
    } else if let Some(plan) = AttentionPlan::of(&*step.primitive) {
        let (mask, additive, slopes, has_bias, dropout) = plan.settings();
        (PyProduct(Product::Spmm(mask.clone())), additive, slopes, has_bias, dropout)
            .into_bound_py_any(py)
    } else if let Some(BySign(numbers)) = step.as_primitive() {
        numbers.into_bound_py_any(py)
    } else if let Some(Matmul(transposed)) = step.as_primitive() {
        transposed.into_bound_py_any(py)
    } else if let Some(Gate(truth)) = step.as_primitive() {
        truth.into_bound_py_any(py)
    } else if let Some(remap) = step.as_primitive::<Remap>() {
        PyRemap(remap.clone()).into_bound_py_any(py)
    } else if let Some(Contraction { product, omit }) = step.as_primitive() {
        (PyProduct(Product::clone(product)), *omit as usize).into_bound_py_any(py)
    } else if let Some(SegmentSoftmax { segments, .. }) = step.as_primitive() {
        PySegments(segments.clone()).into_bound_py_any(py)
    } else {
        Ok(py.None().into_bound(py))
    }
}

/// The dictionary that lives as long as a plan.
fn cache<'py>(py: Python<'py>, memo: &Memo) -> Bound<'py, PyDict> {
    // Made first, since allocating may run Python code, which must not happen inside the lock.
    let fresh = PyDict::new(py).unbind();
    let kept = memo.content.get_or_init(|| Box::new(fresh)).downcast_ref::<Py<PyDict>>();
    kept.expect("only this function fills a memo").bind(py).clone()
}

/// The same number for all wrappers of one plan, and for no other live plan.
fn identity(memo: &Memo) -> usize {
    Arc::as_ptr(memo).addr()
}

/// The numbers of a program.
#[pyclass(frozen, name = "Constant", module = "sparsa._core")]
pub struct PyConstant(Arc<Vec<f64>>, Memo);

#[pymethods]
impl PyConstant {
    #[getter]
    fn cache<'py>(&self, py: Python<'py>) -> Bound<'py, PyDict> {
        cache(py, &self.1)
    }

    /// Counts what has been put in the cache against the budget.
    fn grew(&self, bytes: usize) {
        self.1.grew(bytes);
    }

    fn numbers<'py>(&self, py: Python<'py>) -> PyResult<Vector<'py, f64>> {
        Ok(PyArray1::from_vec(py, memory::collected(self.0.iter().copied()).raise()?))
    }
}

/// `out[dst[k]] += in[src[k]]`.
#[pyclass(frozen, name = "Remap", module = "sparsa._core")]
pub struct PyRemap(pub Remap);

#[pymethods]
impl PyRemap {
    #[getter]
    fn cache<'py>(&self, py: Python<'py>) -> Bound<'py, PyDict> {
        cache(py, &self.0.memo())
    }

    /// Counts what has been put in the cache against the budget.
    fn grew(&self, bytes: usize) {
        self.0.memo().grew(bytes);
    }

    fn __hash__(&self) -> usize {
        identity(&self.0.memo())
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.__hash__() == other.__hash__()
    }

    #[getter]
    fn targets(&self) -> usize {
        self.0.targets()
    }

    fn destinations<'py>(&self, py: Python<'py>) -> PyResult<Option<Vector<'py>>> {
        self.0
            .destinations(&Context::alone())
            .raise()?
            .map(|indices| exported(py, &indices))
            .transpose()
    }

    fn transposed(&self) -> Self {
        Self(self.0.transposed())
    }
}

/// A form that is linear in each of three operands.
#[pyclass(frozen, name = "Product", module = "sparsa._core")]
pub struct PyProduct(pub Product);

impl PyProduct {
    fn dense(&self) -> PyResult<&SpmmPlan> {
        match &self.0 {
            Product::Spmm(plan) => Ok(plan),
            Product::Argmax(winners) => Ok(winners.plan()),
            Product::Spgemm(_) => {
                Err(Error::value("the product", "sparse", "it has no one matrix"))
            }
        }
        .raise()
    }
}

#[pymethods]
impl PyProduct {
    #[getter]
    fn cache<'py>(&self, py: Python<'py>) -> Bound<'py, PyDict> {
        cache(py, &self.0.memo())
    }

    /// Counts what has been put in the cache against the budget.
    fn grew(&self, bytes: usize) {
        self.0.memo().grew(bytes);
    }

    fn __hash__(&self) -> usize {
        identity(&self.0.memo())
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.__hash__() == other.__hash__()
    }

    #[getter]
    fn kind(&self) -> &'static str {
        match &self.0 {
            Product::Spmm(_) => "spmm",
            Product::Spgemm(_) => "spgemm",
            Product::Argmax(winners) if winners.extreme() == Extreme::Max => "amax",
            Product::Argmax(_) => "amin",
        }
    }

    /// The plain product with the matrix, or with its transpose.
    fn matrix(&self, transposed: bool) -> PyResult<Self> {
        let plan = self.dense()?;
        Ok(Self(Product::Spmm(if transposed { plan.transposed() } else { plan.clone() })))
    }

    /// The numbers of rows and columns of the matrix.
    #[getter]
    fn shape(&self) -> PyResult<(usize, usize)> {
        Ok(self.dense()?.shape().into())
    }

    /// The row of each slot of the matrix.
    fn rows<'py>(&self, py: Python<'py>) -> PyResult<Vector<'py>> {
        let [rows, _] = self.dense()?.coordinates().raise()?;
        Ok(PyArray1::from_vec(py, rows))
    }

    /// How many unstored zeros compete in each row.
    fn zeros<'py>(&self, py: Python<'py>) -> PyResult<Vector<'py, f64>> {
        let Product::Argmax(winners) = &self.0 else {
            return Err(Error::value("the product", self.kind(), "it has no winners")).raise();
        };
        let zeros = (0..winners.plan().shape()[0]).map(|row| winners.zeros(row));
        Ok(PyArray1::from_vec(py, memory::collected(zeros).raise()?))
    }

    /// The slots of about `budget` multiplications, and the `start` of the next ones.
    fn terms<'py>(
        &self,
        py: Python<'py>,
        start: usize,
        budget: usize,
    ) -> PyResult<([Vector<'py>; 3], Option<usize>)> {
        let Product::Spgemm(plan) = &self.0 else {
            return Err(Error::value("the product", self.kind(), "it lists no terms")).raise();
        };
        let (slots, next) = py.detach(|| plan.terms(&Context::alone(), start, budget)).raise()?;
        let next = (next < plan.nnz(Role::A)).then_some(next);
        Ok((slots.map(|slots| PyArray1::from_vec(py, slots)), next))
    }
}

/// Groups of entries.
#[pyclass(frozen, name = "Segments", module = "sparsa._core")]
pub struct PySegments(pub Segments);

#[pymethods]
impl PySegments {
    #[getter]
    fn cache<'py>(&self, py: Python<'py>) -> Bound<'py, PyDict> {
        cache(py, &self.0.memo())
    }

    /// Counts what has been put in the cache against the budget.
    fn grew(&self, bytes: usize) {
        self.0.memo().grew(bytes);
    }

    fn __hash__(&self) -> usize {
        identity(&self.0.memo())
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.__hash__() == other.__hash__()
    }

    #[getter]
    fn count(&self) -> usize {
        self.0.count()
    }

    /// The segment of each entry.
    fn of_entries<'py>(&self, py: Python<'py>) -> PyResult<Vector<'py>> {
        exported(py, &self.0.of_entries(&Context::alone()).raise()?)
    }
}
