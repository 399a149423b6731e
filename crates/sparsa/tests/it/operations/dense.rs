//! Dense functions at the edges of their domains.

use sparsa::{DType, Result, Rng, Tensor, grad, gradcheck};

use crate::{assert_near, assert_refused};

#[test]
fn atan2_has_a_slope_at_every_scale() -> Result<()> {
    let y = Tensor::new([0.0, 3e-200, 3e200, 1.0, -0.0])?;
    let x = Tensor::new([0.0, 4e-200, 4e200, f64::INFINITY, -2.0])?;
    assert_eq!(y.atan2(&x)?.index(-1)?.item::<f64>()?, -std::f64::consts::PI);
    let (dy, dx) = grad(|(y, x)| y.atan2(x)?.sum(..), &(y, x))?;
    let scale = Tensor::new([1.0, 1e-200, 1e200, 1.0, 1.0])?;
    assert_near(&(dy * &scale), &[0.0, 0.16, 0.16, 0.0, -0.5]);
    assert_near(&(dx * scale), &[0.0, -0.12, -0.12, 0.0, 0.0]);
    Ok(())
}

#[test]
fn lgamma_and_prod_have_derivatives_among_negatives_and_zeros() -> Result<()> {
    gradcheck(Tensor::lgamma, &Tensor::new([-3.3, -0.6, 40.0])?)?;
    let x = Tensor::new([[2.0, 0.0, 3.0], [0.0, 0.0, 5.0]])?;
    assert_near(&grad(|x| x.prod(1)?.sum(..), &x)?, &[0.0, 6.0, 0.0, 0.0, 0.0, 0.0]);
    gradcheck(|x| x.prod(1), &x)
}

#[test]
fn empty_dimensions_and_far_shifts_work() -> Result<()> {
    let (empty, x) = (Tensor::zeros(&[2, 0], DType::F64)?, Tensor::new([1.0, 2.0, 3.0])?);
    assert_eq!(empty.roll(3, 1)?.flip(&[1])?.shape(), [2, 0]);
    assert_near(&empty.prod(1)?, &[1.0, 1.0]);
    assert_near(&x.roll(i64::MIN, 0)?, &[3.0, 1.0, 2.0]);
    let row = x.unsqueeze(0)?;
    assert_eq!(row.diagonal(i64::MIN, 0, 1)?.numel() + row.diagonal(i64::MAX, 0, 1)?.numel(), 0);
    assert!(row.diagonal(0, 1, -1).is_err());
    assert_near(&x.flip(&[])?, &[1.0, 2.0, 3.0]);
    assert_near(&(x + 1e9).var(.., 1.0)?, &[1.0]);
    assert_near(&Tensor::zeros(&[2, 0, 0], DType::F64)?.det()?, &[1.0, 1.0]);
    Ok(())
}

#[test]
fn a_singular_matrix_has_no_inverse_and_a_zero_determinant() -> Result<()> {
    let singular = Tensor::new([[1.0, 2.0], [2.0, 4.0]])?;
    assert_near(&singular.det()?, &[0.0]);
    assert!(grad(Tensor::det, &singular).is_err());
    assert_refused!("inv", Solver, singular.inv());
    for shape in [&[][..], &[3], &[2, 3]] {
        assert_refused!("inv", Shape, Tensor::ones(shape, DType::F64)?.inv());
        assert_refused!("det", Shape, Tensor::ones(shape, DType::F64)?.det());
    }
    Ok(())
}

#[test]
fn small_matrices_get_what_the_solvers_give() -> Result<()> {
    let mut rng = Rng::new(0);
    for order in 1..=9 {
        let a = rng.normal(&[3000 / order / order, order, order], DType::F64)?;
        let (complex, relative) = (a.to_dtype(DType::C128)?, |x: Tensor, y: Tensor| {
            x.sub(&y)?.abs()?.amax(..)?.div(y.abs()?.amax(..)?)?.item::<f64>()
        });
        assert!(relative(a.inv()?, complex.inv()?)? < 1e-10, "{order}");
        assert!(relative(a.det()?, complex.det()?)? < 1e-13, "{order}");
    }
    // Elimination without scaling would pick the wrong pivot here.
    let scaled = Tensor::new([[2.0, 2e20], [1.0, 1.0]])?;
    assert_near(&scaled.inv()?.mul(Tensor::new([2e20, 1.0])?)?, &[-1.0, 1.0, 1.0, -1e-20]);
    Ok(())
}
