//! The plans of the primitives.

use pyo3::prelude::*;
use sparsa_core::plan::{Product, Remap, Role, Segments, Softmax};
use sparsa_core::{Error, Input, Output, Result, shape};

use crate::errors::Raise;
use crate::kernel::Kernel;

/// `out[dst[k]] += in[src[k]]`.
#[pyclass(frozen, name = "Remap", module = "sparsa._core")]
pub struct PyRemap(pub Remap);

#[pymethods]
impl PyRemap {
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

#[pymethods]
impl PyProduct {
    #[getter]
    fn has_selectors(&self) -> bool {
        matches!(self.0, Product::Winners(_))
    }

    fn kernel(&self, omit: usize) -> PyResult<Kernel> {
        let omit = *Role::ALL
            .get(omit)
            .ok_or_else(|| Error::value("role", omit, "there are three"))
            .raise()?;
        let plan = self.0.clone();
        Ok(Kernel::new(2, move |ctx, inputs, [out]| plan.run(ctx, omit, inputs, out)))
    }

    fn gradients(&self) -> Kernel {
        let plan = self.0.clone();
        Kernel::new(3, move |ctx, inputs, outputs| {
            plan.gradients(ctx, [inputs[0], inputs[1], inputs[2]], outputs)
        })
    }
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
