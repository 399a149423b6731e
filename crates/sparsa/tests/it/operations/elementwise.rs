//! Elementwise operations: operators, comparisons, special values and empty tensors.

use sparsa::DType::{F32, F64};
use sparsa::{DType, Layout, Result, Tensor};

use crate::support::known::example;
use crate::{O, assert_near, assert_refused, matrix};

#[test]
fn a_result_that_would_fill_is_refused() -> Result<()> {
    let a = matrix([[2.0, O], [O, -1.0]])?;
    assert_refused!("ge", NotSparse, a.ge(0));
    assert_refused!("eq", NotSparse, a.eq(&a));
    assert_refused!("maximum", NotSparse, a.maximum(1));
    assert_refused!("ge", NotSparse, a.to_dtype(DType::F32)?.ge(1e-50));
    assert_refused!("if_else", NotSparse, a.gt(0)?.if_else(&a, 1));
    assert_refused!("filter", Type, a.filter(&a));
    assert_refused!("topk", Value, a.topk(3, 0, true));
    assert_refused!("split", Value, a.split(&[1, usize::MAX], 0));
    assert_eq!(a.gt(0)?.diagonal_scatter(0, 0, 0, 1)?.dtype(), DType::Bool);
    assert_eq!(a.filter(a.to_dense()?.ge(0)?)?.nnz(), 1);
    assert!(a.gt(0)?.pattern().is_shared_with(&a.pattern()));
    Ok(())
}

#[test]
fn whole_tensors_compare_whatever_their_patterns() -> Result<()> {
    let (a, b) =
        (matrix([[2.0, O], [0.0, f64::INFINITY]])?, matrix([[2.0, 1e-9], [O, f64::INFINITY]])?);
    assert!(
        a.equal(a.prune(0.0)?)?
            && a.equal(a.to_dense()?)?
            && !a.equal(&b)?
            && !a.equal(a.index(0)?)?
    );
    assert!(
        a.allclose(&b, 0.0, 1e-8)?
            && !a.allclose(&b, 1e-5, 0.0)?
            && !a.allclose(b.neg()?, 9.0, 0.0)?
    );
    assert_eq!(a.nonzero()?.to_vec::<i64>()?, [0, 0, 1, 1]);
    assert_eq!(a.topk(2, 1, true)?.1.to_vec::<i64>()?, [0, 1, 1, 0]);
    Ok(())
}

#[test]
fn infinities_and_signs() -> Result<()> {
    let x = Tensor::new([f32::INFINITY, f32::NAN, -0.0, f32::NEG_INFINITY])?;
    assert_eq!(x.nan_to_num(1.0, None, Some(-2.0))?.to_vec::<f32>()?, [f32::MAX, 1.0, 0.0, -2.0]);
    assert_eq!(x.signbit()?.to_vec::<bool>()?, [false, false, true, true]);
    assert_eq!(x.isposinf()?.add(x.isneginf()?)?.to_vec::<bool>()?, [true, false, false, true]);
    Ok(())
}

#[test]
fn nan_and_infinity_pass_through() -> Result<()> {
    let a = example(Layout::Csr)?.with_values(&Tensor::new([f64::NAN, 1.0, f64::NEG_INFINITY])?)?;
    let x = a.to_dense()?;
    for result in [a.amax_stored(1)?.dense()?, a.logsumexp(1)?, a.sum(1)?.dense()?, x.amin(1)?] {
        assert!(
            result.to_vec::<f64>()?[0].is_nan() && result.to_vec::<f64>()?[1] == f64::NEG_INFINITY
        );
    }
    assert_eq!((a.prune(5.0)?.nnz(), x.to_sparse(Layout::Coo)?.nnz()), (2, 3));
    assert_eq!(a.relu()?.isnan()?.values().to_vec::<bool>()?, [true, false, false]);
    assert_eq!(a.isinf()?.values().to_vec::<bool>()?, [false, false, true]);
    assert_eq!(x.argmax(1)?.to_vec::<i64>()?, [0, 0]);
    assert_near(&x.index(1)?.logsumexp(0)?, &[3f64.ln()]);
    Ok(())
}

#[test]
fn empty_dense_tensors_work() -> Result<()> {
    let x = Tensor::zeros(&[2, 0, 3], F64)?;
    assert_near(&x.sum(1)?, &[0.0; 6]);
    assert_near(&x.logsumexp([1, 2])?, &[f64::NEG_INFINITY; 2]);
    for result in [
        x.softmax(1)?,
        x.t()?.t()?,
        (&x + Tensor::ones(&[3], F32)?).exp()?,
        x.amax(sparsa::KeepDim(2))?.expand(x.shape())?,
    ] {
        assert_eq!(result.shape(), x.shape());
    }
    sparsa::gradcheck(|x| Tensor::cat(&[x.amax(2)?, x.sum(1)?], 1), &x)?;
    assert_eq!(Tensor::new(Vec::<[f32; 0]>::new())?.shape(), [0, 0]);
    Ok(())
}

#[test]
fn operators_are_the_methods() -> Result<()> {
    let (x, a) = (Tensor::new([[2.0, 4.0]])?, matrix([[O, 3.0]])?);
    assert_near(&(1.0 + 8.0 / &x - 0.5 * -&x), &[6.0, 5.0]);
    assert_near(&((1.0 - &x) * &x / 2), &[-1.0, -6.0]);
    assert_near(&(&x - &a + (&a - &x) + &a), &[0.0, 3.0]);
    assert_near((-(2.0 * &a) / &x + &x * &a).values(), &[10.5]);
    Ok(())
}

#[test]
#[should_panic(expected = "add: shapes [2] and [3] do not match")]
fn operators_panic_with_the_message_of_the_error() {
    let _ = Tensor::new([1, 2]).unwrap() + Tensor::new([1, 2, 3]).unwrap();
}
