//! `nalgebra-sparse`.

use nalgebra_sparse::{CooMatrix, CscMatrix, CsrMatrix};
use sparsa_base::error::named;
use sparsa_base::memory;

use super::{Compressed, refusal};
use crate::{Element, Error, Layout, Result, SparseTensor, Tensor};

macro_rules! conversions {
    ($($matrix:ident $layout:ident: $arrays:ident $make:ident;)+) => {$(
        impl<T: Element> TryFrom<&$matrix<T>> for SparseTensor {
            type Error = Error;

            fn try_from(matrix: &$matrix<T>) -> Result<Self> {
                let (offsets, indices, values) = matrix.$arrays();
                let lanes = offsets.windows(2).map(|ends| ends[0]..ends[1]);
                let lanes = lanes.map(|lane| (indices[lane.clone()].iter().copied(), &values[lane]));
                Compressed::from_lanes([matrix.nrows(), matrix.ncols()], lanes)?.into_tensor(Layout::$layout)
            }
        }

        impl<T: Element> TryFrom<&SparseTensor> for $matrix<T> {
            type Error = Error;

            fn try_from(tensor: &SparseTensor) -> Result<Self> {
                let Compressed { shape: [rows, cols], offsets, indices, values } =
                    Compressed::of(tensor, Layout::$layout)?;
                Self::$make(rows, cols, offsets, indices, values).map_err(refusal)
            }
        }
    )+};
}

conversions! {
    CsrMatrix Csr: csr_data try_from_csr_data;
    CscMatrix Csc: csc_data try_from_csc_data;
}

/// Sums duplicates.
impl<T: Element> TryFrom<&CooMatrix<T>> for SparseTensor {
    type Error = Error;

    fn try_from(matrix: &CooMatrix<T>) -> Result<Self> {
        named("try_from", || {
            let values = Tensor::from_slice(matrix.values(), &[matrix.nnz()])?;
            let shape = [matrix.nrows(), matrix.ncols()];
            Self::coo(&[matrix.row_indices(), matrix.col_indices()], &values, Some(&shape))
        })
    }
}

impl<T: Element> TryFrom<&SparseTensor> for CooMatrix<T> {
    type Error = Error;

    fn try_from(tensor: &SparseTensor) -> Result<Self> {
        let [rows, cols] = super::leaving(tensor)?;
        let (mut row_of, mut col_of, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for ([row, col], value) in tensor.entries()? {
            memory::push(&mut row_of, row)?;
            memory::push(&mut col_of, col)?;
            memory::push(&mut values, value)?;
        }
        Self::try_from_triplets(rows, cols, row_of, col_of, values).map_err(refusal)
    }
}
