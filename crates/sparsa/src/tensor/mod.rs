//! The dense tensor.

mod algebra;
mod arithmetic;
mod backward;
mod convert;
mod functions;
mod indexing;
mod nn;
mod reduce;
mod shape;

use std::sync::Arc;

pub(crate) use arithmetic::binary;
pub use backward::Gradients;
pub use convert::Data;
pub(crate) use shape::reversed_dims;
use sparsa_base::error::named;
use sparsa_base::typing::Typing;

use crate::array::Array;
use crate::dense_ops::Linear;
use crate::engine::Trace;
use crate::{DType, DenseOperand, Result, dtype};

/// A dense, immutable array whose element type is chosen at run time. Cloning is cheap and shares
/// the elements.
///
/// Operations broadcast and promote types as PyTorch's do, except that the type of a tensor with no
/// dimension counts like any other. They return a [`Result`]. The operators `+ - * /` do the same
/// as the methods, and panic where those fail.
///
/// ```
/// # use sparsa::Tensor;
/// let x = Tensor::new([[1.0, -2.0], [3.0, 4.0]])?;
/// let y = (x.matmul(&x.t()?)? - 6.0).relu()?.sum(1)?;
/// assert_eq!(y.to_vec::<f64>()?, [0.0, 19.0]);
/// # Ok::<(), sparsa::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    pub(crate) array: Array,
    pub(crate) trace: Option<Arc<Trace>>,
}

impl Tensor {
    pub(crate) fn constant(array: Array) -> Self {
        Self { array, trace: None }
    }

    /// A result of this tensor's numbers that has no derivative.
    pub(crate) fn derived(&self, array: Array) -> Self {
        Self::constant(array.varying_with([&self.array]))
    }

    /// A tensor of zeros.
    pub fn zeros(shape: &[usize], dtype: DType) -> Result<Self> {
        named("zeros", || Array::zeros(dtype, shape).map(Self::constant))
    }

    /// A tensor of ones.
    pub fn ones(shape: &[usize], dtype: DType) -> Result<Self> {
        named("ones", || Self::full(shape, 1, dtype))
    }

    /// A tensor filled with `value`.
    pub fn full(shape: &[usize], value: impl DenseOperand, dtype: DType) -> Result<Self> {
        named("full", || value.value()?.tensor.values().to_dtype(dtype)?.expand(shape))
    }

    /// The numbers from 0 up to, but without, `len`.
    pub fn arange(len: usize, dtype: DType) -> Result<Self> {
        named("arange", || {
            let counted = Array::build(DType::I64, &[len], |out: &mut [i64]| {
                out.iter_mut().zip(0..).for_each(|(out, k)| *out = k);
                Ok(())
            });
            Self::constant(counted?).to_dtype(dtype)
        })
    }

    /// Zeros of this tensor's shape and type.
    pub fn zeros_like(&self) -> Result<Self> {
        Self::zeros(self.shape(), self.dtype())
    }

    /// Ones of this tensor's shape and type.
    pub fn ones_like(&self) -> Result<Self> {
        Self::ones(self.shape(), self.dtype())
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        self.array.shape()
    }

    /// The number of dimensions.
    pub fn ndim(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.array.len()
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.array.dtype()
    }

    /// Converts the elements. Complex numbers lose their imaginary part on the way to a real type.
    /// Integer types drop fractions and wrap around; they and booleans are constants.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        named("to_dtype", || Linear::Cast(dtype).apply(self))
    }

    /// Runs the operation `name` in the type that `typing` chooses, and converts its result back.
    pub(crate) fn typed(
        &self,
        name: &'static str,
        typing: Typing,
        body: impl FnOnce(Self) -> Result<Self>,
    ) -> Result<Self> {
        let [working, result] = dtype::typed(typing, self.dtype());
        named(name, || body(self.to_dtype(working)?)?.to_dtype(result))
    }
}
