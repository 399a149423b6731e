//! The plain product and its gradients, directly on a framework's tensors.

use pyo3::prelude::*;
use pyo3::types::PyType;
use sparsa_core::memory::Buffer;
use sparsa_core::plan::{Product, Role};
use sparsa_core::{DType, Output, Result, shape};

use crate::dlpack::{Tensors, View};
use crate::errors::Raise;
use crate::plans::PyProduct;
use crate::threads::compute;

type Tensor<'py> = Bound<'py, PyAny>;

/// Each method gives `None` unless its tensors are plain ones that fit the plan.
#[pyclass(frozen, module = "sparsa._core")]
pub struct Eager(Tensors);

fn fresh(dtype: DType, shape: &[usize]) -> Result<Buffer> {
    Buffer::new(shape::count(shape)?, dtype.size())
}

fn output<'a>(dtype: DType, shape: &'a [usize], buffer: &'a mut Buffer) -> Result<Output<'a>> {
    Output::from_bytes(dtype, shape, buffer.as_mut_slice())
}

impl Eager {
    /// The operands of `a @ x`, and the shape of the result.
    fn operands<'a>(
        &self,
        product: &Product,
        [a, x]: [&'a Tensor; 2],
    ) -> Option<(View<'a>, View<'a>, [usize; 2])> {
        let Product::Spmm(plan) = product else { return None };
        let (a, x, [rows, cols]) = (self.0.view(a)?, self.0.view(x)?, plan.shape());
        let fits = a.is_vector && a.shape[0] == plan.nnz() && x.shape[0] == cols;
        (fits && a.dtype == x.dtype).then_some((a, x, [rows, x.shape[1]]))
    }
}

#[pymethods]
impl Eager {
    /// For tensors of exactly these types, if their framework offers DLPack's table.
    #[staticmethod]
    fn of(types: Vec<Bound<PyType>>) -> Option<Self> {
        Tensors::of(types).map(Self)
    }

    fn multiply<'py>(
        &self,
        product: &PyProduct,
        values: &Tensor<'py>,
        x: &Tensor<'py>,
        threads: usize,
    ) -> PyResult<Option<Tensor<'py>>> {
        let (py, product) = (x.py(), &product.0);
        let Some((a, x, shape)) = self.operands(product, [values, x]) else { return Ok(None) };
        let (Some(first), Some(second)) = (a.input(1), x.input(2)) else { return Ok(None) };
        let mut y = fresh(a.dtype, &shape).raise_in("matmul")?;
        compute(py, threads, |ctx| {
            product.run(ctx, Role::Y, &[first, second], output(a.dtype, &shape, &mut y)?)
        })?;
        self.0.adopt(py, y, &x, shape[0]).map(Some)
    }

    /// The gradients of the values and of `x` that are `wanted`.
    fn gradients<'py>(
        &self,
        product: &PyProduct,
        tensors: (Tensor<'py>, Tensor<'py>, Tensor<'py>),
        wanted: (bool, bool),
        threads: usize,
    ) -> PyResult<Option<(Option<Tensor<'py>>, Option<Tensor<'py>>)>> {
        let ((values, x, grad), py, product) = (&tensors, tensors.0.py(), &product.0);
        let Some((a, x, shape)) = self.operands(product, [values, x]) else { return Ok(None) };
        let grad = self.0.view(grad).filter(|grad| grad.shape == shape && grad.dtype == a.dtype);
        let (Some(first), Some(second), Some(dy)) =
            (a.input(1), x.input(2), grad.as_ref().and_then(|grad| grad.input(2)))
        else {
            return Ok(None);
        };
        let (da, dx) = compute(py, threads, |ctx| {
            let mut da = wanted.0.then(|| fresh(a.dtype, first.shape())).transpose()?;
            let mut dx = wanted.1.then(|| fresh(a.dtype, second.shape())).transpose()?;
            match (
                da.as_mut().map(|da| output(a.dtype, first.shape(), da)).transpose()?,
                dx.as_mut().map(|dx| output(a.dtype, second.shape(), dx)).transpose()?,
            ) {
                (Some(da), Some(dx)) => product.gradients(ctx, [first, second, dy], [da, dx])?,
                (Some(da), None) => product.run(ctx, Role::A, &[second, dy], da)?,
                (None, Some(dx)) => product.run(ctx, Role::X, &[first, dy], dx)?,
                (None, None) => {}
            }
            Ok((da, dx))
        })?;
        let adopt = |buffer: Option<Buffer>, like: &View| {
            buffer.map(|buffer| self.0.adopt(py, buffer, like, like.shape[0])).transpose()
        };
        Ok(Some((adopt(da, &a)?, adopt(dx, &x)?)))
    }
}
