//! Conversions with the arrays and matrices of other crates.

use sparsa::{Layout, Result, SparseTensor, Tensor, ndarray};

use crate::{O, assert_refused, matrix};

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

#[test]
fn ndarray_arrays_go_in_and_out() -> Result<()> {
    let array = ndarray::array![[1, 2, 3], [4, 5, 6]];
    let x = Tensor::new(array.t())?;
    assert_eq!(x.as_ndarray::<i32>()?, array.t().into_dyn());
    assert_eq!(x.to_ndarray::<f64>()?, array.t().mapv(f64::from).into_dyn());
    Ok(())
}
