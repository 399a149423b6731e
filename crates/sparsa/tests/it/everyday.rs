//! What the table cannot say of the everyday operations, and the conversions with other crates.

use sparsa::ndarray::{Array1, Array2, array};
use sparsa::{DType, Layout, Result, Rng, SparseTensor, Tensor};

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

#[cfg(all(feature = "faer", feature = "nalgebra-sparse", feature = "sprs"))]
#[test]
fn other_crates_get_the_same_matrix_and_give_it_back() -> Result<()> {
    use faer::sparse::{SparseColMat, SparseRowMat};
    use nalgebra_sparse::{CooMatrix, CscMatrix, CsrMatrix};

    for &layout in Layout::ALL {
        let a =
            matrix([[O, 2.0, 0.0], [O, O, O], [3.0, O, 4.0], [O, 5.0, O]])?.to_sparse(layout)?;
        let (sprs, columns, rows) = (
            sprs::CsMat::<f64>::try_from(&a)?,
            SparseColMat::<usize, f64>::try_from(&a)?,
            SparseRowMat::<usize, f32>::try_from(&a)?,
        );
        let (csr, csc, coo) = (
            CsrMatrix::<f64>::try_from(&a)?,
            CscMatrix::<i64>::try_from(&a)?,
            CooMatrix::<f64>::try_from(&a)?,
        );
        assert_eq!([sprs[[3, 1]], columns[(3, 1)], csr.index_entry(3, 1).into_value()], [5.0; 3]);
        let back: [SparseTensor; 6] = [
            (&sprs).try_into()?,
            (&columns).try_into()?,
            rows.as_ref().try_into()?,
            (&csr).try_into()?,
            (&csc).try_into()?,
            (&coo).try_into()?,
        ];
        assert!(back.iter().all(|b| b.nnz() == 5 && b.equal(&a) == Ok(true)));
        let lower = sprs.to_csr();
        assert!(SparseTensor::try_from(&lower.slice_outer(2..))?.equal(a.index(2..)?)?);
        assert_refused!("try_from", NoDerivative, CooMatrix::<f64>::try_from(&a.requires_grad()?));
        assert_refused!("try_from", Shape, sprs::CsMat::<f64>::try_from(&a.unsqueeze(0)?));
    }
    Ok(())
}
