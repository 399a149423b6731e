//! Reductions, norms and softmax: unstored zeros, ties and empty groups.

use sparsa::{AnyTensor, Layout, Result, SparseTensor, Tensor, hessian};

use crate::support::known::{check, example};
use crate::{O, assert_near, matrix};

#[test]
fn unstored_zeros_in_a_mean() -> Result<()> {
    let a = matrix([[2.0, O, 6.0, O]])?;
    check(&a, |a| a.mean(1)?.dense(), 2.0, &[0.25, 0.25]);
    check(&a, |a| a.amin(1)?.dense(), 0.0, &[0.0, 0.0]);
    check(&a, |a| a.mean_stored(1)?.dense(), 4.0, &[0.5, 0.5]);
    check(&a, |a| a.amin_stored(1)?.dense(), 2.0, &[1.0, 0.0]);
    Ok(())
}

#[test]
fn unstored_zeros_in_a_maximum() -> Result<()> {
    let a = matrix([[-4.0, O, -1.0]])?;
    check(&a, |a| a.amax(1)?.dense(), 0.0, &[0.0, 0.0]);
    check(&a, |a| a.amax_stored(1)?.dense(), -1.0, &[0.0, 1.0]);
    Ok(())
}

#[test]
fn ties_share_the_gradient_and_unstored_zeros_drop_their_share() -> Result<()> {
    let a = matrix([[3.0, O, 3.0, 1.0], [0.0, O, -1.0, O]])?;
    check(&a, |a| a.amax(1)?.dense(), 3.0, &[0.5, 0.5, 0.0, 1.0 / 3.0, 0.0]);
    check(&a, |a| a.to_dense()?.amax(1), 3.0, &[0.5, 0.5, 0.0, 1.0 / 3.0, 0.0]);
    Ok(())
}

#[test]
fn nothing_to_range_over_gives_no_nan() -> Result<()> {
    let a = matrix([[O, O], [2.0, O]])?;
    check(&a, |a| a.mean_stored(1)?.dense(), 2.0, &[1.0]);
    check(&a, |a| a.amax_stored(1)?.dense(), 2.0, &[1.0]);
    check(&a, |a| a.logsumexp(1), f64::NEG_INFINITY, &[1.0]);
    check(&a, |a| a.norm(2.0, 1)?.dense(), 2.0, &[1.0]);
    Ok(())
}

#[test]
fn softmax_ranges_over_stored_entries() -> Result<()> {
    let a = matrix([[0.0, O, 3f64.ln()]])?;
    assert_near(&a.softmax(1)?.to_dense()?, &[0.25, 0.0, 0.75]);
    check(&a, |a| a.softmax(1)?.index((0, 0))?.dense(), 0.25, &[0.1875, -0.1875]);
    check(&matrix([[1e4, O, 1e4]])?, |a| a.log_softmax(1)?.sum(..), -(4f64.ln()), &[0.0, 0.0]);
    Ok(())
}

#[test]
fn a_norm_has_no_slope_at_zero_and_its_curvature_at_a_stored_zero() -> Result<()> {
    for p in [0.5, 1.0, 2.0, 3.0, f64::INFINITY] {
        check(&matrix([[0.0, O, 0.0]])?, |a| a.norm(p, ..), 0.0, &[0.0, 0.0]);
    }
    check(&matrix([[0.0, O, 0.0]])?, |a| a.to_dense()?.norm(-1.0, ..), 0.0, &[0.0, 0.0]);
    assert_near(
        &hessian(|a| a.norm(2.0, ..), &matrix([[0.0, O, 4.0]])?)?[0][0],
        &[0.25, 0.0, 0.0, 0.0],
    );
    Ok(())
}

#[test]
fn a_reduction_is_dense_once_at_most_one_sparse_dimension_remains() -> Result<()> {
    let cube = SparseTensor::stack(&[example(Layout::Csr)?, example(Layout::Coo)?.tril(0)?], 0)?;
    assert!(
        matches!(cube.sum(1)?, AnyTensor::Sparse(_))
            && matches!(cube.sum([0, 1])?, AnyTensor::Dense(_))
    );
    assert!(matches!(cube.index((1, 0))?, AnyTensor::Sparse(_)));
    assert!(matches!(cube.to_sparse_dim(2)?.index((1, 0))?, AnyTensor::Dense(_)));
    Ok(())
}

#[test]
fn norms_of_lines_take_no_memory_for_empty_ones() -> Result<()> {
    let (size, values) = (1 << 50, Tensor::new([3.0, -4.0, 2.0])?);
    let a = SparseTensor::coo(&[[1, 1, size - 1], [0, 7, 7]], &values, Some(&[size, size]))?;
    assert_near(a.normalize(2.0, 1, 1e-12)?.values(), &[0.6, -0.8, 1.0]);
    assert_near(a.normalize(f64::INFINITY, 0, 1e-12)?.values(), &[1.0, -1.0, 0.5]);
    assert_near(&sparsa::linalg::matrix_norm(&a, sparsa::linalg::MatrixNorm::One)?, &[6.0]);
    Ok(())
}
