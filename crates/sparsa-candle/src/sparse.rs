//! A pattern of Sparsa's with values of candle's.

use candle_core::{Device, Result, Tensor};
use sparsa::plan::{Form, Plan};
use sparsa::{Pattern, Reduce};

use crate::ForCandle;
use crate::arrays::{candle_type, with_float};
use crate::autograd::apply;

/// A shared pattern, and a candle tensor of the values there. Gradients flow to the values, so a
/// `Var` of them trains. Cloning is cheap.
#[derive(Debug, Clone)]
pub struct SparseTensor {
    form: Form,
    values: Tensor,
}

impl SparseTensor {
    /// `values` on `pattern`, in the pattern's order, as for [`sparsa::SparseTensor::new`].
    pub fn new(pattern: &Pattern, values: &Tensor) -> Result<Self> {
        Self::batched(pattern, values, 0)
    }

    /// Like [`new`](Self::new), for values with `batch_dims` leading dimensions.
    pub fn batched(pattern: &Pattern, values: &Tensor, batch_dims: usize) -> Result<Self> {
        let form = Form::sparse(pattern, values.dims(), batch_dims).for_candle()?;
        Ok(Self { form, values: values.clone() })
    }

    /// A copy of the floating-point values of `a`, on its pattern.
    pub fn from_sparsa(a: &sparsa::SparseTensor) -> Result<Self> {
        let (values, shape) = (a.values(), a.values().shape());
        let values = with_float!(candle_type(a.dtype())?, T => {
            Tensor::from_slice(values.as_slice::<T>().for_candle()?, shape, &Device::Cpu)
        });
        Self::batched(&a.pattern(), &values?, a.batch_dim())
    }

    /// A copy of the values as constants, on this pattern.
    pub fn to_sparsa(&self) -> Result<sparsa::SparseTensor> {
        let values = with_float!(self.values.dtype(), T => {
            let elements = self.values.flatten_all()?.to_vec1::<T>()?;
            sparsa::Tensor::from_slice(&elements, self.values.dims()).for_candle()
        });
        sparsa::SparseTensor::batched(&self.pattern(), &values?, self.form.batch_dim()).for_candle()
    }

    /// Other values on this pattern, with as many batch dimensions.
    pub fn with_values(&self, values: &Tensor) -> Result<Self> {
        Self::batched(&self.pattern(), values, self.form.batch_dim())
    }

    /// The stored values, in the layout's order.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// The stored positions.
    pub fn pattern(&self) -> Pattern {
        self.form.pattern().expect("the form is sparse")
    }

    /// The size of each dimension.
    pub fn dims(&self) -> Vec<usize> {
        self.form.shape()
    }

    /// Runs a plan whose result is sparse.
    fn from_plan(plan: sparsa::Result<Plan>, values: &[&Tensor]) -> Result<Self> {
        let plan = plan.for_candle()?;
        Ok(Self { values: apply(&plan, values, None)?, form: plan.results()[0].clone() })
    }

    /// `self @ x`. Batch dimensions broadcast.
    pub fn matmul(&self, x: &Tensor) -> Result<Tensor> {
        self.matmul_reduce(x, Reduce::Sum)
    }

    /// `self @ x`, with another reduction over the stored entries of each row.
    pub fn matmul_reduce(&self, x: &Tensor, reduce: Reduce) -> Result<Tensor> {
        let plan = Plan::matmul(&self.form, &Form::dense(x.dims()), reduce);
        apply(&plan.for_candle()?, &[&self.values, x], None)
    }

    /// `x @ self`.
    pub fn rmatmul(&self, x: &Tensor) -> Result<Tensor> {
        let plan = Plan::matmul(&Form::dense(x.dims()), &self.form, Reduce::Sum);
        apply(&plan.for_candle()?, &[x, &self.values], None)
    }

    /// `self @ other`, which is sparse.
    pub fn matmul_sparse(&self, other: &Self) -> Result<Self> {
        let plan = Plan::matmul(&self.form, &other.form, Reduce::Sum);
        Self::from_plan(plan, &[&self.values, &other.values])
    }

    /// `left @ right` at the positions of `mask`. The whole product is never formed.
    pub fn sampled_matmul(left: &Tensor, right: &Tensor, mask: &Pattern) -> Result<Self> {
        let plan =
            Plan::sampled_matmul(&Form::dense(left.dims()), &Form::dense(right.dims()), mask);
        Self::from_plan(plan, &[left, right])
    }

    /// Softmax over the stored entries along `dim`.
    pub fn softmax(&self, dim: i64) -> Result<Self> {
        Self::from_plan(Plan::softmax(&self.form, dim), &[&self.values])
    }

    /// Swaps the last two dimensions.
    pub fn t(&self) -> Result<Self> {
        Self::from_plan(Plan::transpose(&self.form, -2, -1), &[&self.values])
    }

    /// The dense tensor.
    pub fn to_dense(&self) -> Result<Tensor> {
        apply(&Plan::to_dense(&self.form).for_candle()?, &[&self.values], None)
    }

    /// The `x` with `self @ x = b`, by the rules of [`sparsa::linalg::solve`].
    #[cfg(feature = "linalg")]
    pub fn solve(&self, b: &Tensor, method: sparsa::linalg::Method) -> Result<Tensor> {
        let plan = Plan::solve(&self.form, &Form::dense(b.dims()), method);
        apply(&plan.for_candle()?, &[&self.values, b], None)
    }
}
