//! A primitive with all its settings, ready to run on arrays.

use std::sync::Arc;

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use sparsa_core::memory::Buffer;
use sparsa_core::{Context, Error, Input, Output, Result, shape};

use crate::arrays::{Array, owned};
use crate::errors::Raise;
use crate::threads::compute;

type Run = dyn Fn(&Context, &[Input], Vec<Output>) -> Result<()> + Send + Sync;

/// A function from arrays to arrays of the first one's type.
#[pyclass(frozen, module = "sparsa._core")]
#[derive(Clone)]
pub struct Kernel(pub Arc<Run>);

impl Kernel {
    /// The kernel with `N` outputs that `run` fills from at least `least` inputs.
    pub fn new<const N: usize>(
        least: usize,
        run: impl Fn(&Context, &[Input], [Output; N]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |ctx, inputs, outputs| match outputs.try_into() {
            Ok(outputs) if inputs.len() >= least => run(ctx, inputs, outputs),
            _ => Err(Error::value("the number of arrays", inputs.len(), "the kernel needs others")),
        }))
    }
}

/// Whether the array's matrices lie by columns, for which NumPy's own copy is slow.
fn is_by_columns(array: &Bound<PyUntypedArray>) -> bool {
    matches!(*array.strides(), [.., rows, cols] if 0 < rows && rows < cols)
        && !array.is_c_contiguous()
}

#[pymethods]
impl Kernel {
    fn __call__<'py>(
        &self,
        py: Python<'py>,
        operands: Vec<Bound<'py, PyUntypedArray>>,
        shapes: Vec<Vec<usize>>,
        threads: usize,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let swapped: Vec<_> = operands.iter().map(is_by_columns).collect();
        let arrays = operands.iter().zip(&swapped).map(|(operand, &swapped)| match swapped {
            true => operand.call_method1("swapaxes", (-1, -2))?.extract(),
            false => operand.extract::<Array>(),
        });
        let arrays = arrays.collect::<PyResult<Vec<_>>>()?;
        let given: Vec<_> = operands.iter().map(|operand| operand.shape().to_vec()).collect();
        let first = arrays
            .first()
            .ok_or_else(|| Error::value("arrays", "empty", "one is needed"))
            .raise()?;
        let (inputs, dtype) =
            (arrays.iter().map(Array::input).collect::<PyResult<Vec<_>>>()?, first.dtype);
        let buffers = compute(py, threads, |ctx| {
            let copies = inputs
                .iter()
                .zip(&swapped)
                .map(|(input, &swapped)| swapped.then(|| input.transposed(ctx)).transpose());
            let copies = copies.collect::<Result<Vec<_>>>()?;
            let inputs = inputs.iter().zip(&copies).zip(&given).map(|((input, copy), shape)| {
                copy.as_ref().map_or(Ok(*input), |copy| {
                    Input::from_bytes(input.dtype(), shape, copy.as_slice())
                })
            });
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            let buffers =
                shapes.iter().map(|shape| Buffer::new(shape::count(shape)?, dtype.size()));
            let mut buffers = buffers.collect::<Result<Vec<_>>>()?;
            let outputs = buffers.iter_mut().zip(&shapes);
            let outputs = outputs
                .map(|(buffer, shape)| Output::from_bytes(dtype, shape, buffer.as_mut_slice()));
            (self.0)(ctx, &inputs, outputs.collect::<Result<_>>()?)?;
            Ok(buffers)
        })?;
        buffers
            .into_iter()
            .zip(&shapes)
            .map(|(buffer, shape)| owned(buffer, first.descr(), shape))
            .collect()
    }
}
