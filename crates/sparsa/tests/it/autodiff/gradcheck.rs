//! `gradcheck` on functions that are hard for finite differences.

use sparsa::linalg::{Method, solve};
use sparsa::{DType, Gradcheck, Layout, Result, SparseTensor, Tensor, gradcheck};

use crate::{O, assert_refused, matrix, refusal};

/// The squared error of `−(k u′)′ = load` on linear elements, with `u` zero at both ends.
fn finite_element_loss(k: &Tensor, load: f64) -> Result<Tensor> {
    let count = k.shape()[0];
    let ends = [Tensor::new(1.0)?, Tensor::new(-1.0)?];
    let slopes = SparseTensor::diags(&ends, &[0, -1], Some([count, count - 1]), Layout::Csr)?;
    let stiffness = slopes.t()?.matmul(slopes.mul(k.reshape(&[-1, 1])?)?)?;
    let u = solve(&stiffness, Tensor::full(&[count - 1], load, DType::F64)?, Method::Auto)?;
    u.sub(1)?.square()?.sum(..)
}

/// `x` itself, with a derivative that is too large by the fraction `error`.
fn distorted(x: &Tensor, error: f64) -> Result<Tensor> {
    x.add(x.sub(x.detach())?.mul(error)?)
}

#[test]
fn rounding_in_a_solve_neither_fails_a_right_derivative_nor_hides_a_wrong_one() -> Result<()> {
    let k = Tensor::ones(&[50], DType::F64)?;
    assert!((finite_element_loss(&k, 0.0613)?.item::<f64>()? - 8600.0).abs() < 100.0);
    let mut check = Gradcheck::default();
    for (seed, load) in (0..).zip([0.0613, 0.0613, 0.0613, 1.0]) {
        check.seed = seed;
        check.run(|k| finite_element_loss(k, load), &k)?;
        let wrong = check.run(|k| finite_element_loss(&distorted(k, 1e-4)?, load), &k);
        assert_refused!("gradcheck", Gradcheck, wrong);
    }
    Ok(())
}

#[test]
fn the_step_adapts_to_the_function() -> Result<()> {
    let x = Tensor::new([0.3, 2.0])?;
    for (offset, frequency) in [(1e7, 1.0), (0.0, 1e4)] {
        let f = |x: &Tensor| x.mul(frequency)?.sin()?.add(offset);
        gradcheck(f, &x)?;
        assert_refused!("gradcheck", Gradcheck, gradcheck(|x| f(&distorted(x, 1e-3)?), &x));
    }
    // A step that is lost in rounding is no evidence of a slope of zero.
    assert_refused!("gradcheck", Gradcheck, gradcheck(|x| x.detach().add(1e9), &x));
    Ok(())
}

#[test]
fn what_cannot_be_checked_comes_with_advice() -> Result<()> {
    let advice = |result: Result<()>| refusal("gradcheck", result).to_string();
    let x = Tensor::new([0.3, 2.0])?;
    assert!(advice(gradcheck(|x| x.exp(), &x.to_dtype(DType::F32)?)).contains("to_dtype"));
    assert!(advice(gradcheck(|x| x.to_dtype(DType::F32)?.exp(), &x)).contains("to_dtype"));

    let a = matrix([[4.0, 1.0, O], [1.0, 3.0, 1.0], [O, 1.0, 2.0]])?;
    let f = |a: &SparseTensor| solve(a, Tensor::new([1.0, 2.0, 3.0])?, Method::Cholesky);
    assert!(advice(gradcheck(f, &a)).contains("(A + Aᴴ) / 2"));
    gradcheck(|a: &SparseTensor| f(&a.add(a.t()?)?.div(2)?), &a)
}
