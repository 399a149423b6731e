//! Roots and minimisers with their settings, and spectra beyond the table's.

use sparsa::linalg::{
    Eigs, Eigsh, LeastSquares, Loss, OnFailure, Preconditioner, Root, Svds, Which, factorize,
};
use sparsa::{DType, Layout, Result, SparseTensor, Tensor, grad};

#[track_caller]
fn assert_within(found: &Tensor, expected: &Tensor, tolerance: f64) {
    let [found, expected] = [found, expected].map(|own| own.to_vec::<f64>().unwrap());
    let is_near = found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(is_near && found.len() == expected.len(), "found {found:?}, expected {expected:?}");
}

fn diagonal(numbers: [f64; 3]) -> Result<SparseTensor> {
    SparseTensor::csr(&[0, 1, 2, 3], &[0, 1, 2], &Tensor::new(numbers)?, None)
}

#[test]
fn a_guess_at_the_jacobian_changes_neither_the_root_nor_its_derivative() -> Result<()> {
    let given = Root::new()
        .jacobian(|x| SparseTensor::eye(3, 3, DType::F64, Layout::Csr)?.mul(x.square()?.mul(3)?));
    let reusing = |numbers| {
        Result::<_>::Ok(Root::new().reusing(&factorize(&diagonal(numbers)?, Default::default())?))
    };
    let a = Tensor::new([7.0, 8.0, 9.0])?;
    for root in [given, reusing([12.0; 3])?, reusing([12.0, 12.0, 1e15])?, reusing([-1.0; 3])?] {
        let cube_root = |a: &Tensor| root.find(|x| x.pow(3)?.sub(a), &a.ones_like()?.mul(2)?);
        assert_within(&cube_root(&a)?, &a.pow(1.0 / 3.0)?, 1e-8);
        assert_within(&grad(|a| cube_root(a)?.sum(..), &a)?, &a.pow(-2.0 / 3.0)?.div(3)?, 1e-8);
    }
    let none =
        Root::new().on_failure(OnFailure::Nan).find(|x| x.square()?.add(1), &Tensor::new(2.0)?)?;
    assert!(none.item::<f64>()?.is_nan());
    Ok(())
}

#[test]
fn a_robust_fit_of_a_tree_ignores_an_outlier() -> Result<()> {
    let (data, start) =
        (Tensor::new([1.0, 2.0, 3.0, 100.0])?, (Tensor::new(0.0)?, Tensor::new([0.0])?));
    let settings = LeastSquares::new().loss(Loss::Huber, 3.0);
    let fit = |data: &Tensor| {
        settings.find(|(mean, twice)| Ok((data.sub(mean)?, twice.sub(mean.mul(2)?)?)), &start)
    };
    assert_within(&fit(&data)?.1, &Tensor::new([6.0])?, 1e-7);
    assert_within(
        &grad(|data| Ok(fit(data)?.0), &data)?,
        &Tensor::new([1.0f64, 1.0, 1.0, 0.0])?.div(3)?,
        1e-12,
    );
    Ok(())
}

#[test]
fn the_least_values_have_their_derivatives() -> Result<()> {
    let (a, expected) = (diagonal([3.0, 1.0, 2.0])?, Tensor::new([0.0, 1.0, 0.0])?);
    let lowest = Eigsh::new(1)
        .which(Which::Smallest)
        .preconditioner(Preconditioner::Jacobi)
        .tol(1e-10)
        .v0(&Tensor::new([1.0, 0.0, 0.0])?);
    let ways: [&dyn Fn(&SparseTensor) -> _; 3] =
        [&|a| lowest.values(a), &|a| Eigs::new(1).sigma(0.0).values(a)?.real(), &|a| {
            Svds::new(1).which(Which::SmallestMagnitude).values(a)
        }];
    for values in ways {
        assert_within(grad(|a| values(a)?.sum(..), &a)?.values(), &expected, 1e-9);
    }
    Ok(())
}
