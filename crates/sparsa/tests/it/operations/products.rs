//! Products, with known values and gradients.

use sparsa::{Result, Tensor};

use crate::support::known::{check, diagonal};
use crate::{O, matrix};

#[test]
fn sparse_times_sparse() -> Result<()> {
    let (a, b) = (diagonal(&[2.0, 3.0, 4.0])?, diagonal(&[5.0, 6.0, 7.0])?);
    check(&a, |a| a.matmul(&b)?.sum(..), 56.0, &[5.0, 6.0, 7.0]);
    check(&b, |b| a.matmul(b)?.sum(..), 56.0, &[2.0, 3.0, 4.0]);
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
fn a_stored_zero_has_a_gradient() -> Result<()> {
    let messages = Tensor::new([6.0, 2.0])?;
    check(&matrix([[0.0, 1.0]])?, |a| a.matmul(&messages), 2.0, &[6.0, 2.0]);
    let other = matrix([[3.0, O]])?;
    check(&matrix([[3.0, 1.0]])?, |a| a.sub(&other)?.matmul(&messages), 2.0, &[6.0, 2.0]);
    Ok(())
}
