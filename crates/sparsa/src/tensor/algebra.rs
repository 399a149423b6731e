//! The small dense functions that go with a solver.

use sparsa_base::error::named;
use sparsa_base::shape;
use sparsa_base::typing::Typing;

use crate::array::Array;
use crate::dense_ops::Linear;
use crate::{DType, Error, Layout, Result, SparseTensor, Tensor};

impl Tensor {
    /// A matrix with ones on its main diagonal.
    pub fn eye(rows: usize, cols: usize, dtype: DType) -> Result<Self> {
        named("eye", || {
            sparsa_base::memory::check(shape::volume(&[rows, cols]), dtype.size())?;
            SparseTensor::eye(rows, cols, dtype, Layout::Coo)?.to_dense()
        })
    }

    /// `len` evenly spaced numbers from `start` to `end`, both included.
    pub fn linspace(start: f64, end: f64, len: usize, dtype: DType) -> Result<Self> {
        named("linspace", || {
            let last = len.saturating_sub(1);
            let step = end / last.max(1) as f64 - start / last.max(1) as f64;
            // Each half counts from its own end, so that both ends are exact.
            let number = |k: usize| {
                if 2 * k <= last { start + step * k as f64 } else { end - step * (last - k) as f64 }
            };
            let array = Array::build(DType::F64, &[len], |out: &mut [f64]| {
                out.iter_mut().zip(0..).for_each(|(out, k)| *out = number(k));
                Ok(())
            });
            Self::constant(array?).to_dtype(dtype)
        })
    }

    /// The sum of the products of two vectors' elements. Nothing is conjugated.
    pub fn dot(&self, other: &Self) -> Result<Self> {
        named("dot", || match (self.shape(), other.shape()) {
            ([_], [_]) => self.matmul(other),
            (left, right) => Err(Error::mismatch(left, right, "two vectors are needed")),
        })
    }

    /// The running sums along `dim`. Integers and booleans give `i64`.
    pub fn cumsum(&self, dim: i64) -> Result<Self> {
        self.typed("cumsum", Typing::Count, |x| {
            Linear::Cumsum { axis: shape::dim(dim, x.ndim())?, backwards: false }.apply(&x)
        })
    }
}
