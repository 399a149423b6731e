//! Constructors: duplicates, malformed input, and derivatives through them.

use sparsa::DType::{F16, F32, F64};
use sparsa::ndarray::{Array1, Array2, array};
use sparsa::{
    DType, ErrorKind, Layout, Result, Rng, SparseTensor, Tensor, hessian, value_and_grad,
};

use crate::{assert_near, assert_refused, refusal};

#[test]
fn duplicates_are_summed_and_each_gets_the_whole_gradient() -> Result<()> {
    let squared = |values: &Tensor| SparseTensor::coo(&[[1, 1]], values, None)?.square()?.sum(..);
    let (value, gradient) = value_and_grad(squared, &Tensor::new([2.0, 5.0])?)?;
    assert_near(&value, &[49.0]);
    assert_near(&gradient, &[14.0, 14.0]);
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
fn second_derivatives_through_a_constructor() -> Result<()> {
    let f =
        |(v, x): &(Tensor, Tensor)| SparseTensor::coo(&[[0], [0]], v, None)?.matmul(x)?.square();
    let blocks = hessian(f, &(Tensor::new([2.0])?, Tensor::new([3.0])?))?;
    assert_near(&Tensor::cat(&blocks.concat(), 0)?, &[18.0, 24.0, 24.0, 8.0]);
    Ok(())
}

#[test]
fn constructors_and_plain_numbers() -> Result<()> {
    let [a, b] = [Layout::Csr, Layout::Csc]
        .map(|layout| SparseTensor::random(&[50, 40], 0.1, DType::F64, layout, &mut Rng::new(4)));
    let (a, b) = (a?, b?);
    assert!(a.nnz() == 200 && a.equal(&b)?);
    let (offsets, columns) = a.compressed_indices()?;
    assert!(SparseTensor::csr(&offsets, &columns, a.values(), Some(a.shape()))?.equal(&a)?);
    assert!(SparseTensor::coo(&b.coords()?, b.values(), Some(a.shape()))?.equal(&a)?);
    assert_eq!(SparseTensor::zeros(&[1 << 40, 3], DType::I8, Layout::Csc)?.nnz(), 0);

    let hybrid = Tensor::new([[0, 0], [3, 0]])?.to_sparse_dim(1)?;
    assert_eq!(hybrid.entries::<i64, 2>()?.collect::<Vec<_>>(), [([1, 0], 3), ([1, 1], 0)]);
    assert_refused!("entries", Shape, hybrid.entries::<i64, 3>());

    assert_near(&Tensor::linspace(0.1, -0.2, 4, DType::F64)?, &[0.1, 0.0, -0.1, -0.2]);
    assert_eq!(Tensor::linspace(3.0, 5.0, 1, DType::F64)?.to_vec::<f64>()?, [3.0]);
    let array = array![[1.0, 2.0], [3.0, 4.0]];
    assert_eq!(Array2::<f64>::try_from(&Tensor::from(array.t()))?, array.t());
    assert_refused!("try_from", Shape, Array1::<f64>::try_from(&Tensor::from(array)));
    Ok(())
}

#[test]
fn a_constructor_keeps_the_sign_of_zero_beside_repeated_indices() -> Result<()> {
    let indices = [[1, 0, 0, 1, 1, 0, 0], [1, 0, 1, 0, 0, 1, 0]];
    let values = Tensor::new([-0.0, -0.0, -0.0, 2.0, -2.0, 0.0, -0.0])?;
    for dtype in [F16, F32, F64] {
        let a = SparseTensor::coo(&indices, &values.to_dtype(dtype)?, None)?;
        assert_eq!(a.values().signbit()?.to_vec::<bool>()?, [true, false, false, true]);
    }
    Ok(())
}
