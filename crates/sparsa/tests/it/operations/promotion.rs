//! Dtype promotion, and the precision in which sums are taken.

use sparsa::DType::{BF16, Bool, C64, C128, F16, F32, F64, I8, I16, I32, I64, U8};
use sparsa::{Complex64, Layout, Result, SparseTensor, Tensor};

use crate::assert_near;

#[test]
fn types_are_promoted_as_in_pytorch() -> Result<()> {
    let pairs = [
        (Bool, U8, U8),
        (U8, I8, I16),
        (I64, F16, F16),
        (F16, BF16, F32),
        (I32, I16, I32),
        (F64, C64, C128),
        (F16, C64, C64),
    ];
    for (left, right, common) in pairs {
        let (a, x) = (SparseTensor::eye(2, 2, left, Layout::Csr)?, Tensor::ones(&[2, 2], right)?);
        let results = [a.matmul(&x)?, x.matmul(a.to_dense()?)?, &x + &a, (&a * &x).to_dense()?];
        assert!(results.iter().all(|result| result.dtype() == common), "{left} and {right}");
    }
    let of = |dtype| SparseTensor::eye(2, 2, dtype, Layout::Coo);
    let results = [
        (of(F16)? * 2.0, F16),
        (of(I8)? * 2, I8),
        (of(I8)? * 2.0, F32),
        (of(I64)? / 2, F32),
        (of(F32)? * Complex64::I, C64),
        (of(C64)?.abs()?, F32),
        (of(U8)?.sqrt()?, F32),
        (of(Bool)?.relu()?, Bool),
    ];
    assert!(results.iter().all(|(result, dtype)| result.dtype() == *dtype));
    assert_eq!(
        [of(Bool)?.sum(..)?, of(I8)?.mean(..)?, of(C128)?.norm(2.0, ..)?].map(|x| x.dtype()),
        [I64, F32, F64]
    );
    assert!(Tensor::new(200_u8)?.lt(300)?.item::<bool>()?);
    assert_eq!((Tensor::new(i64::MAX - 1)? + 1).item::<i64>()?, i64::MAX);
    Ok(())
}

#[test]
fn half_precision_accumulates_in_single() -> Result<()> {
    for dtype in [F16, BF16] {
        let ones = Tensor::ones(&[4096], dtype)?;
        let row = ones.unsqueeze(0)?.to_sparse(Layout::Csr)?;
        for total in [ones.sum(..)?, ones.matmul(&ones)?, row.matmul(&ones)?, row.sum(1)?.dense()?]
        {
            assert_eq!((total.dtype(), total.item::<f32>()?), (dtype, 4096.0));
        }
        assert_near(&(&row * 512).norm(2.0, ..)?, &[32768.0]);
    }
    Ok(())
}
