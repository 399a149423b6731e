//! The plans of the primitives: their kernels, and their indices for the portable path.

use std::sync::Arc;

use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use sparsa_core::plan::{Extreme, Memo, Product, Remap, Role, Segments, Softmax, SpmmPlan};
use sparsa_core::{DType, Error, Input, Output, Result, memory, shape};

use crate::arrays::exported;
use crate::errors::Raise;
use crate::kernel::Kernel;

type Vector<'py, T = i64> = Bound<'py, PyArray1<T>>;

/// The dictionary that lives as long as a plan.
fn cache<'py>(py: Python<'py>, memo: &Memo) -> Bound<'py, PyDict> {
    // Made first, since allocating may run Python code, which must not happen inside the lock.
    let fresh = PyDict::new(py).unbind();
    let kept = memo.get_or_init(|| Box::new(fresh)).downcast_ref::<Py<PyDict>>();
    kept.expect("only this function fills a memo").bind(py).clone()
}

/// The same number for all wrappers of one plan, and for no other live plan.
fn identity(memo: &Memo) -> usize {
    Arc::as_ptr(memo).addr()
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
        self.0.destinations().map(|indices| exported(py, indices)).transpose()
    }

    fn transposed(&self) -> Self {
        Self(self.0.transposed())
    }

    fn kernel(&self, outer: usize, inner: usize) -> Kernel {
        let plan = self.0.clone();
        Kernel::new(1, move |ctx, inputs, [out]| plan.run(ctx, [outer, inner], inputs[0], out))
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

    fn __hash__(&self) -> usize {
        identity(&self.0.memo())
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.__hash__() == other.__hash__()
    }

    #[getter]
    fn kind(&self) -> &'static str {
        match &self.0 {
            Product::Spmm(_) => "dense",
            Product::Spgemm(_) => "sparse",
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
        Ok(PyArray1::from_iter(py, (0..winners.plan().shape()[0]).map(|row| winners.zeros(row))))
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
        let (slots, next) = py.detach(|| plan.terms(start, budget)).raise()?;
        let next = (next < plan.nnz(Role::A)).then_some(next);
        Ok((slots.map(|slots| PyArray1::from_vec(py, slots)), next))
    }

    #[getter]
    fn has_selectors(&self) -> bool {
        matches!(self.0, Product::Argmax(_))
    }

    fn kernel(&self, omit: usize) -> PyResult<Kernel> {
        let omit = *Role::ALL
            .get(omit)
            .ok_or_else(|| Error::value("role", omit, "there are three"))
            .raise()?;
        let plan = self.0.clone();
        Ok(Kernel::new(2, move |ctx, inputs, [out]| {
            with_wide_integers(inputs, out, |inputs, out| plan.run(ctx, omit, inputs, out))
        }))
    }

    fn gradients(&self) -> Kernel {
        let plan = self.0.clone();
        Kernel::new(3, move |ctx, inputs, outputs| {
            plan.gradients(ctx, [inputs[0], inputs[1], inputs[2]], outputs)
        })
    }
}

/// Products of integers are computed in 64 bits, but by default JAX has no array that wide.
fn with_wide_integers(
    inputs: &[Input],
    out: Output,
    run: impl FnOnce(&[Input], Output) -> Result<()>,
) -> Result<()> {
    if out.dtype() != DType::I32 {
        return run(inputs, out);
    }
    let widened = |input: &Input| {
        let narrow = input.as_slice::<i32>()?;
        let mut wide = memory::reserved(narrow.len())?;
        wide.extend(narrow.iter().map(|&number| i64::from(number)));
        Ok(wide)
    };
    let numbers = inputs.iter().map(widened).collect::<Result<Vec<_>>>()?;
    let wide =
        numbers.iter().zip(inputs).map(|(numbers, input)| Input::new(numbers, input.shape()));
    let mut result = memory::zeroed::<i64>(shape::count(out.shape())?)?;
    run(&wide.collect::<Result<Vec<_>>>()?, Output::new(&mut result, out.shape())?)?;
    out.into_slice::<i32>()?.iter_mut().zip(result).for_each(|(out, wide)| *out = wide as i32);
    Ok(())
}

/// Groups of entries.
#[pyclass(frozen, name = "Segments", module = "sparsa._core")]
pub struct PySegments(pub Segments);

pub const SOFTMAX_NAMES: [(Softmax, &str); 3] =
    [(Softmax::Plain, "softmax"), (Softmax::Log, "log_softmax"), (Softmax::LogSumExp, "logsumexp")];

/// The shape with all axes before the last two merged, since transforms add leading ones.
fn merged(sizes: &[usize]) -> Result<Vec<usize>> {
    let (outer, rest) = sizes.split_at(sizes.len().saturating_sub(2));
    Ok([&[shape::count(outer)?], rest].concat())
}

fn with_merged(
    inputs: &[Input],
    out: Output,
    run: impl FnOnce(&[Input], Output) -> Result<()>,
) -> Result<()> {
    let (each, result) = (merged(inputs[0].shape())?, merged(out.shape())?);
    let inputs = inputs.iter().map(|input| input.reshaped(&each)).collect::<Result<Vec<_>>>()?;
    run(&inputs, out.reshaped(&result)?)
}

#[pymethods]
impl PySegments {
    #[getter]
    fn cache<'py>(&self, py: Python<'py>) -> Bound<'py, PyDict> {
        cache(py, &self.0.memo())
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

    fn sums(&self) -> PyResult<PyRemap> {
        self.0.sums().map(PyRemap).raise()
    }

    fn kernel(&self, kind: &str) -> PyResult<Kernel> {
        let found = SOFTMAX_NAMES.iter().find(|entry| entry.1 == kind);
        let (plan, kind) = (
            self.0.clone(),
            found.ok_or_else(|| Error::value("kind", kind, "it is unknown")).raise()?.0,
        );
        Ok(Kernel::new(1, move |ctx, inputs, [out]| {
            with_merged(inputs, out, |inputs, out| plan.softmax(ctx, kind, inputs[0], out))
        }))
    }

    fn gradient(&self) -> Kernel {
        let plan = self.0.clone();
        Kernel::new(2, move |ctx, inputs, [out]| {
            with_merged(inputs, out, |inputs, out| {
                plan.softmax_gradient(ctx, inputs[0], inputs[1], out)
            })
        })
    }
}
