//! Small hard systems whose answers are known.

use sparsa::linalg::{Method, Stopping, selected_inverse, solve};
use sparsa::{Complex64, DType, Result, Tensor};

use crate::{O, assert_near, matrix};

#[test]
fn neither_averaging_nor_a_large_coefficient_changes_a_solution() -> Result<()> {
    let nearly_symmetric = matrix([[1e30, O], [1.0, 1.0]])?;
    assert_near(&solve(&nearly_symmetric, Tensor::new([1e30, 0.0])?, Method::Auto)?, &[1.0, -1.0]);
    assert_near(
        &selected_inverse(&nearly_symmetric)?.values().mul(Tensor::new([1e30, 1e30, 1.0])?)?,
        &[1.0, -1.0, 1.0],
    );
    let (a, b, units) =
        (matrix([[1.0, 1.0], [1e20, 1.0]])?, Tensor::new([1.0, 2.0])?, Tensor::new([1e20, 1.0])?);
    assert_near(&solve(&a, &b, Method::Auto)?.mul(&units)?, &[1.0, 1.0]);
    let turned = a.to_dtype(DType::C128)?.mul(Complex64::I)?;
    assert_near(&solve(&turned, &b, Method::Auto)?.imag()?.mul(&units)?, &[-1.0, -1.0]);
    Ok(())
}

#[test]
fn an_iteration_goes_on_after_the_rows_of_a_penalty_are_met() -> Result<()> {
    let a = matrix([
        [1e15, -1.0, O, O],
        [-1.0, 2.0, -1.0, O],
        [O, -1.0, 2.0, -1.0],
        [O, O, -1.0, 1e15],
    ])?;
    for method in [Method::Cg, Method::Minres, Method::Gmres, Method::Bicgstab] {
        let x =
            solve(&a, Tensor::new([0.0, 0.0, 0.0, 3e15])?, method(Stopping::new().rtol(1e-13)))?;
        assert_near(&x, &[0.0, 1.0, 2.0, 3.0]);
    }
    Ok(())
}
