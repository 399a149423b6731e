//! Linear algebra on dense matrices. All but small, well conditioned ones go to the sparse solvers.

use std::slice::from_ref;

use sparsa_base::Context;
use sparsa_base::error::named;
use sparsa_base::typing::Typing;
use sparsa_core::dense::{Eliminated, SMALL_ORDER, eliminate};

use super::{Method, slogdet, solve};
use crate::array::Array;
use crate::engine::{Application, DenseOp, Dependence, Reverse, apply, per_input, sum_of_terms};
use crate::{DType, KeepDim, Result, SparseTensor, Tensor, dtype};

/// The last two dimensions are the matrix, and any others are a batch.
impl Tensor {
    /// The `x` with `self @ x = b`, by the rules of [`linalg::solve`](solve).
    pub fn solve(&self, b: &Self) -> Result<Self> {
        named("solve", || solve(&SparseTensor::storing_all(self.clone().into())?, b, Method::Auto))
    }

    /// The inverse. A singular matrix is an error.
    pub fn inv(&self) -> Result<Self> {
        self.typed("inv", Typing::Fraction, |a| {
            if let Some(inverse) = a.eliminated(Eliminated::Inverse)? {
                return Ok(inverse);
            }
            let [.., rows, cols] = *a.shape() else { return a.solve(&a) };
            a.solve(&Self::eye(rows, cols, a.dtype())?.expand(a.shape())?)
        })
    }

    /// The determinant. Asking for its derivative at a singular matrix is an error.
    pub fn det(&self) -> Result<Self> {
        self.typed("det", Typing::Fraction, |a| {
            if let Some(determinant) = a.eliminated(Eliminated::Determinant)? {
                return determinant.squeeze([-2, -1]);
            }
            // The exponential magnifies the rounding of a logarithm.
            let wide = a.to_dtype(dtype::promote(a.dtype(), DType::F64))?;
            let (sign, log) = slogdet(&SparseTensor::storing_all(wide.into())?)?;
            sign.mul(log.exp()?)
        })
    }

    /// The result in `f64`, if the matrices are all real, small and well conditioned.
    fn eliminated(&self, wanted: Eliminated) -> Result<Option<Self>> {
        let is_small = matches!(*self.shape(), [.., rows @ 1..=SMALL_ORDER, cols] if rows == cols);
        if !is_small || self.dtype().is_complex() {
            return Ok(None);
        }
        let found = apply(&wanted, &[self.to_dtype(DType::F64)?])?;
        Ok(found.array.slice::<f64>().iter().all(|x| x.is_finite()).then_some(found))
    }
}

/// A determinant keeps both dimensions of its matrix, with size 1.
impl DenseOp for Eliminated {
    fn dependence(&self) -> Dependence<'_> {
        Dependence::Matrices
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Array> {
        let (batch, matrix) = inputs[0].shape().split_at(inputs[0].ndim() - 2);
        let shape = [batch, if *self == Self::Inverse { matrix } else { &[1, 1] }].concat();
        Array::build(DType::F64, &shape, |out| {
            eliminate(&Context::default(), (inputs[0].array.slice(), matrix[0]), *self, out)
        })
    }

    fn tangent(&self, call: Application, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        sum_of_terms(call, tangents, |_, t| match self {
            Self::Inverse => call.output.matmul(t)?.matmul(call.output)?.neg(),
            Self::Determinant => {
                cofactors(&call.inputs[0], call.output)?.mul(t)?.sum(KeepDim([-2, -1]))
            }
        })
    }

    fn reverse(&self, call: Application, wanted: Vec<bool>) -> Reverse {
        let (op, input, output) = (*self, call.inputs[0].clone(), call.output.clone());
        per_input(wanted, move |_, cotangent| match op {
            Self::Inverse => output.mt().and_then(|x| x.matmul(cotangent)?.matmul(x))?.neg(),
            Self::Determinant => cofactors(&input, &output)?.mul(cotangent),
        })
    }
}

fn cofactors(matrices: &Tensor, determinants: &Tensor) -> Result<Tensor> {
    apply(&Eliminated::Inverse, from_ref(matrices))?.mt()?.mul(determinants)
}
