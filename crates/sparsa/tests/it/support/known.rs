//! Small matrices, and a check of known values and gradients in every layout.

use sparsa::{Layout, Result, SparseTensor, Tensor, value_and_grad};

use crate::{O, assert_near, matrix};

/// Runs `case` on a matrix in each layout, as a function of its values in row-major order, and
/// compares the sum of its result and the gradient of that.
#[track_caller]
pub fn check(
    a: &SparseTensor,
    case: impl Fn(&SparseTensor) -> Result<Tensor>,
    total: f64,
    gradient: &[f64],
) {
    for &layout in Layout::ALL {
        let (found, da) = value_and_grad(|a| case(&a.to_sparse(layout)?)?.sum(..), a).unwrap();
        assert_near(&found, &[total]);
        assert_near(da.values(), gradient);
    }
}

pub fn diagonal(values: &[f64]) -> Result<SparseTensor> {
    SparseTensor::diags(&[Tensor::new(values)?], &[0], None, Layout::Coo)
}

pub fn example(layout: Layout) -> Result<SparseTensor> {
    let blocksize = if layout.is_blocked() { [1, 2] } else { [1, 1] };
    matrix([[1.0, O, O, 2.0], [O, O, 3.0, O]])?.to_sparse_blocks(layout, blocksize)
}
