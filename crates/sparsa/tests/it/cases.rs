//! Situations with known answers in which sparse libraries have failed their users, in each layout.

use sparsa::optim::Adam;
use sparsa::{
    DType, ErrorKind, Layout, Result, SparseTensor, Tensor, grad, hessian, jvp, value_and_grad,
};

use crate::{O, assert_near, matrix, refusal};

/// Runs `case` on a matrix in each layout, as a function of its values in row-major order, and
/// compares the sum of its result and the gradient of that.
#[track_caller]
fn check(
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

fn diagonal(values: &[f64]) -> Result<SparseTensor> {
    SparseTensor::diags(&[Tensor::new(values)?], &[0], None, Layout::Coo)
}

#[test]
fn indexing() -> Result<()> {
    let a = matrix([[O, 2.0, O], [-3.0, O, 5.0]])?;
    check(&a, |a| a.index(1)?.sparse()?.square()?.sum(..), 34.0, &[0.0, -6.0, 10.0]);
    check(&a, |a| a.index(0)?.sparse()?.add(a.index(1)?.sparse()?)?.sum(..), 4.0, &[1.0; 3]);
    check(&a, |a| a.index((0, 0))?.dense(), 0.0, &[0.0; 3]);
    Ok(())
}

#[test]
fn chains_of_conversions() -> Result<()> {
    let x = Tensor::new([2.0, -1.0])?;
    let converted = |a: &SparseTensor| {
        let a = Layout::ALL.iter().rev().try_fold(a.clone(), |a, &layout| a.to_sparse(layout))?;
        a.to_sparse_blocks(Layout::Bsr, [2, 2])?.to_sparse_dim(1)?.matmul(&x)
    };
    check(&diagonal(&[4.0, 6.0])?, converted, 2.0, &[2.0, -1.0]);
    Ok(())
}

#[test]
fn sparse_times_sparse() -> Result<()> {
    let (a, b) = (diagonal(&[2.0, 3.0, 4.0])?, diagonal(&[5.0, 6.0, 7.0])?);
    check(&a, |a| a.matmul(&b)?.sum(..), 56.0, &[5.0, 6.0, 7.0]);
    check(&b, |b| a.matmul(b)?.sum(..), 56.0, &[2.0, 3.0, 4.0]);
    Ok(())
}

#[test]
fn a_stored_zero_has_a_gradient() -> Result<()> {
    let messages = Tensor::new([6.0, 2.0])?;
    check(&matrix([[0.0, 1.0]])?, |a| a.matmul(&messages), 2.0, &[6.0, 2.0]);
    let other = matrix([[3.0, O]])?;
    check(&matrix([[3.0, 1.0]])?, |a| a.sub(&other)?.matmul(&messages), 2.0, &[6.0, 2.0]);
    Ok(())
}

#[test]
fn duplicates_are_summed_and_each_gets_the_whole_gradient() -> Result<()> {
    let squared = |values: &Tensor| SparseTensor::coo(&[[1, 1]], values, None)?.square()?.sum(..);
    let (value, gradient) = value_and_grad(squared, &Tensor::new([2.0, 5.0])?)?;
    assert_near(&value, &[49.0]);
    assert_near(&gradient, &[14.0, 14.0]);
    Ok(())
}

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
fn products_skip_unstored_positions() -> Result<()> {
    let (a, x) = (matrix([[2.0, O]])?, Tensor::new([3.0, f64::INFINITY])?);
    check(&a, |a| a.matmul(&x), 6.0, &[3.0]);
    check(&a, |a| a.mul(&x)?.sum(..), 6.0, &[3.0]);
    check(&a, |a| a.div(Tensor::new([4.0, 0.0])?)?.sum(..), 0.5, &[0.25]);
    Ok(())
}

#[test]
fn malformed_csr_is_an_error() -> Result<()> {
    let built = SparseTensor::csr(&[0, 1, 3], &[0, 0, 1], &Tensor::new([1.0, 2.0])?, None);
    let ErrorKind::Shape { argument, expected, .. } = refusal("csr", built) else { panic!() };
    assert!(argument == "values" && expected.starts_with("3 values are needed"), "{expected}");
    Ok(())
}

#[test]
fn a_constant_matrix_under_a_transform() -> Result<()> {
    let (a, x) = (matrix([[2.0, O, -1.0]])?, Tensor::ones(&[3], DType::F64)?);
    assert_near(&grad(|x| a.matmul(x), &x)?, &[2.0, 0.0, -1.0]);
    assert_near(&jvp(|x| a.matmul(x), &x, &x)?.1, &[1.0]);
    Ok(())
}

#[test]
fn second_derivatives_through_a_constructor() -> Result<()> {
    let f =
        |(v, x): &(Tensor, Tensor)| SparseTensor::coo(&[[0], [0]], v, None)?.matmul(x)?.square();
    let blocks = hessian(f, &(Tensor::new([2.0])?, Tensor::new([3.0])?))?;
    assert_near(&Tensor::cat(&blocks.concat(), 0)?, &[18.0, 24.0, 24.0, 8.0]);
    Ok(())
}

#[test]
fn adam_keeps_the_pattern() -> Result<()> {
    let before = diagonal(&[1.0, 2.0])?;
    let mut after = before.clone();
    Adam::new(0.1).eps(0.0).step(&mut after, &diagonal(&[4.0, -9.0])?)?;
    assert_near(after.values(), &[0.9, 2.1]);
    assert!(after.pattern().is_shared_with(&before.pattern()));
    Ok(())
}

#[test]
fn two_workers_share_one_leaf() -> Result<()> {
    let a = diagonal(&[1.0, 1.0])?.requires_grad()?;
    let work = |x: [f64; 2]| a.matmul(Tensor::new(x)?)?.sum(..)?.backward()?.get(&a);
    let (first, second) = std::thread::scope(|scope| {
        let first = scope.spawn(|| work([2.0, 4.0]));
        (work([6.0, 0.0]), first.join().unwrap())
    });
    assert_near(((first? + second?) / 2).values(), &[4.0, 2.0]);
    Ok(())
}

#[test]
fn samples_stack_into_a_batch() -> Result<()> {
    let samples = [matrix([[O, 7.0, O]])?.squeeze(0)?, matrix([[1.0, O, 0.0]])?.squeeze(0)?];
    let batch = SparseTensor::stack(&samples, 0)?;
    assert_eq!((batch.shape(), batch.nnz()), (&[2, 3][..], 3));
    assert_near(&batch.to_dense()?, &[0.0, 7.0, 0.0, 1.0, 0.0, 0.0]);
    Ok(())
}
