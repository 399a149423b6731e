//! Linear algebra on dense matrices, by the solvers of sparse ones.

use sparsa_base::error::named;
use sparsa_base::typing::Typing;

use super::{Method, slogdet, solve};
use crate::{DType, Result, SparseTensor, Tensor, dtype};

/// The last two dimensions are the matrix, and any others are a batch.
impl Tensor {
    /// The `x` with `self @ x = b`, by the rules of [`linalg::solve`](solve).
    pub fn solve(&self, b: &Self) -> Result<Self> {
        named("solve", || solve(&SparseTensor::storing_all(self.clone().into())?, b, Method::Auto))
    }

    /// The inverse. A singular matrix is an error.
    pub fn inv(&self) -> Result<Self> {
        self.typed("inv", Typing::Fraction, |a| {
            let [.., rows, cols] = *a.shape() else { return a.solve(&a) };
            a.solve(&Self::eye(rows, cols, a.dtype())?.expand(a.shape())?)
        })
    }

    /// The determinant. Asking for its derivative at a singular matrix is an error.
    pub fn det(&self) -> Result<Self> {
        self.typed("det", Typing::Fraction, |a| {
            // The exponential magnifies the rounding of a logarithm.
            let wide = a.to_dtype(dtype::promote(a.dtype(), DType::F64))?;
            let (sign, log) = slogdet(&SparseTensor::storing_all(wide.into())?)?;
            sign.mul(log.exp()?)
        })
    }
}
