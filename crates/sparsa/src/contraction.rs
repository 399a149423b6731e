//! Contractions of any number of sparse and dense tensors.

use sparsa_base::Context;
use sparsa_core::ops;

use crate::planned::plan_and_run;
use crate::{AnyTensor, Result, TensorOperand};

/// The sum of products that `equation` spells, as in NumPy and PyTorch.
///
/// The result is sparse if it has several dimensions, and either one sparse operand holds all of its indices
/// or all operands are sparse. The order of the products follows the patterns' counts.
///
/// ```
/// # use sparsa::{AnyTensor, SparseTensor, Tensor, einsum};
/// let ring = SparseTensor::coo(&[[0, 1, 2], [1, 2, 0]], &Tensor::new([1, 1, 1])?, None)?;
/// let closed = einsum("ij,jk,ki->", &vec![AnyTensor::from(ring); 3])?;
/// assert_eq!(closed.dense()?.item::<i32>()?, 3);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn einsum(equation: &str, operands: &[AnyTensor]) -> Result<AnyTensor> {
    plan_and_run(operands, |x| ops::einsum(&Context::default(), equation, x, &[]))
}

/// The sum of products over `left_dims` and `right_dims`, pair by pair. The other dimensions stay in order,
/// and the result is sparse or dense as that of [`einsum`].
pub fn tensordot(
    left: impl TensorOperand,
    right: impl TensorOperand,
    left_dims: &[i64],
    right_dims: &[i64],
) -> Result<AnyTensor> {
    let operands = [left.value()?.tensor, right.value()?.tensor];
    plan_and_run(&operands, |x| {
        ops::tensordot(
            &Context::default(),
            [&x[0], &x[1]],
            [left_dims, right_dims],
            Default::default(),
        )
    })
}
