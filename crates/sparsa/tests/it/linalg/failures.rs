//! What the table does not show of `sparsa::linalg`: errors, and derivatives of higher order.

use sparsa::linalg::{
    Method, SolverError, Stopping, Triangle, factorize, logdet, slogdet, solve, solve_triangular,
};
use sparsa::{DType, ErrorKind, Result, Rng, SparseTensor, Tensor, grad, gradcheck, jvp};

use crate::{O, assert_near, assert_refused, matrix, refusal};

#[test]
fn derivatives_of_a_determinant_are_right_to_fourth_order() -> Result<()> {
    let mut rng = Rng::new(0);
    for dtype in [DType::F64, DType::C128] {
        let a = matrix([[O, 3.0, 1.0], [2.0, O, 0.5], [1.0, -1.0, 3.0]])?.to_dtype(dtype)?;
        let [u, v] = [(); 2].map(|()| a.with_values(&rng.normal(&[a.nnz()], dtype).unwrap()));
        let (u, v) = (u?, v?);
        let slope = |a: &SparseTensor| jvp(|a| Ok(slogdet(a)?.1), a, &u).map(|both| both.1);
        // The check adds two orders to these two, and the directions change with the matrix.
        gradcheck(|a: &SparseTensor| grad(slope, a), &a)?;
        gradcheck(|a: &SparseTensor| Ok(jvp(slope, a, &v.mul(a)?)?.1), &a)?;
    }
    Ok(())
}

#[test]
fn failures_name_the_operation_and_the_cause() -> Result<()> {
    let (singular, b) = (matrix([[1.0, 2.0], [2.0, 4.0]])?, Tensor::new([1.0, 0.0])?);
    for kind in [
        refusal("solve", solve(&singular, &b, Method::Auto)),
        refusal("factorize", factorize(&singular, Method::Lu)),
        refusal("logdet", logdet(&singular)),
        refusal(
            "solve_triangular",
            solve_triangular(&matrix([[1.0, O], [1.0, O]])?, &b, Triangle::Lower),
        ),
    ] {
        assert!(matches!(kind, ErrorKind::Solver(SolverError::Singular { .. })), "{kind}");
    }
    let (sign, log) = slogdet(&singular)?;
    assert_near(&sign, &[0.0]);
    assert_near(&log, &[f64::NEG_INFINITY]);
    assert!(grad(|a| Ok(slogdet(a)?.1), &singular).unwrap_err().to_string().contains("singular"));

    assert_refused!("logdet", Shape, logdet(&matrix([[1.0, 2.0]])?));
    assert_refused!("solve", Mismatch, solve(&singular, Tensor::new([1.0])?, Method::Auto));
    let stopping = Stopping::new().rtol(-1.0);
    assert_refused!("solve", Value, solve(&singular, &b, Method::Cg(stopping)));
    Ok(())
}

#[test]
fn an_iteration_can_fail_in_the_backward_pass_alone() -> Result<()> {
    let a = matrix([[4.0, 1.0, O], [1.0, 3.0, 1.0], [O, 1.0, 2.0]])?;
    let method = Method::Cg(Stopping::new().maxiter(1));
    let x = solve(&a, Tensor::zeros(&[3], DType::F64)?.requires_grad()?, method)?;
    let error = x.sum(..)?.backward().unwrap_err();
    let expected = matches!(
        error.kind(),
        ErrorKind::Solver(SolverError::NotConverged { transposed: true, .. })
    );
    assert!(expected, "{error}");
    Ok(())
}
