//! Narrow integers and booleans wrap only where their dense twins do.

use sparsa::{DType, Layout, Reduce, Result, SparseTensor, Tensor};

const ORDER: usize = 260;
const GREATEST: [(DType, i64); 5] = [
    (DType::Bool, 1),
    (DType::U8, u8::MAX as i64),
    (DType::I8, i8::MAX as i64),
    (DType::I16, i16::MAX as i64),
    (DType::I32, i32::MAX as i64),
];

#[track_caller]
fn assert_twins(found: Tensor, twin: Tensor) -> Result<()> {
    assert_eq!(found.dtype(), twin.dtype());
    let (found, twin) = (found.to_vec::<f64>()?, twin.to_vec::<f64>()?);
    assert_eq!(found.len(), twin.len());
    for (x, y) in found.into_iter().zip(twin) {
        assert_eq!(x, y);
    }
    Ok(())
}

#[test]
fn reductions_outgrow_the_type_of_their_terms() -> Result<()> {
    for (dtype, most) in GREATEST {
        let eye = SparseTensor::eye(ORDER, ORDER, dtype, Layout::Csr)?;
        let a = eye.with_values(&Tensor::full(&[ORDER], most, dtype)?)?;
        let row = a.reshape(&[1, -1])?;
        for total in [a.sum(..)?, a.trace()?, row.sum(1)?.dense()?] {
            assert_eq!(total.to_vec::<i64>()?, [most * ORDER as i64], "{dtype}");
        }
        let ones = Tensor::ones(&[ORDER * ORDER, 1], dtype)?;
        let norm = a.norm(2.0, ..)?.div((ORDER as f64).sqrt())?;
        for mean in [a.mean_stored(..)?, row.matmul_reduce(&ones, Reduce::Mean)?, norm] {
            assert!((mean.to_vec::<f64>()?[0] / most as f64 - 1.0).abs() < 1e-5, "{dtype}");
        }
    }
    Ok(())
}

#[test]
fn arithmetic_has_the_type_and_the_values_of_its_dense_twin() -> Result<()> {
    for (left, most) in GREATEST {
        let x = Tensor::full(&[2, 256], most, left)?;
        let a = x.to_sparse(Layout::Csr)?;
        assert_twins(a.mul(300)?.to_dense()?, x.mul(300)?)?;
        for (right, most) in GREATEST.into_iter().chain([(DType::I64, 1000)]) {
            let y = Tensor::full(&[2, 256], most, right)?;
            let (b, product) = (y.to_sparse(Layout::Coo)?, x.matmul(y.t()?)?);
            assert_twins(a.add(&b)?.to_dense()?, x.add(&y)?)?;
            assert_twins(a.add(&y)?, x.add(&y)?)?;
            assert_twins(a.mul(&b)?.to_dense()?, x.mul(&y)?)?;
            assert_twins(a.mul(&y)?.to_dense()?, x.mul(&y)?)?;
            assert_twins(a.matmul(y.t()?)?, product.clone())?;
            assert_twins(a.matmul(b.t()?)?.to_dense()?, product.clone())?;
            let mask = Tensor::ones(&[2, 2], DType::Bool)?.to_sparse(Layout::Csr)?;
            let sampled = SparseTensor::sampled_matmul(&x, y.t()?, &mask)?;
            assert_twins(sampled.to_dense()?, product)?;
            assert_twins(
                SparseTensor::cat(&[&a, &b], 0)?.to_dense()?,
                Tensor::cat(&[x.clone(), y], 0)?,
            )?;
        }
    }
    Ok(())
}

#[test]
fn duplicates_add_as_their_type_does() -> Result<()> {
    for (dtype, most) in GREATEST {
        let (one, count) = (Tensor::full(&[1], most, dtype)?, 256);
        let twin = (1..count).try_fold(one.clone(), |total, _| total.add(&one))?;
        let a = SparseTensor::coo(&[vec![0; count]], &one.expand(&[count])?, None)?;
        assert_twins(a.to_dense()?, twin)?;
    }
    Ok(())
}

#[test]
fn einsum_widens_where_it_sums_one_operand_as_pytorch_does() -> Result<()> {
    let a = Tensor::ones(&[2, 100], DType::I8)?.to_sparse(Layout::Csr)?;
    let total = sparsa::einsum("ij->", &[a.clone().into()])?.dense()?;
    assert_twins(total, Tensor::new(200i64)?)?;
    let dot = sparsa::einsum("ij,ij->", &[a.clone().into(), a.into()])?.dense()?;
    assert_twins(dot, Tensor::new(-56i8)?)
}
