//! `faer`.

use faer::Index;
use faer::sparse::{
    SparseColMat, SparseColMatRef, SparseRowMat, SparseRowMatRef, SymbolicSparseColMat,
    SymbolicSparseRowMat,
};

use super::Compressed;
use crate::{Element, Error, Layout, Result, SparseTensor};

macro_rules! conversions {
    ($($owned:ident $view:ident $symbolic:ident $layout:ident: $count:ident $indices:ident $values:ident;)+) => {$(
        impl<I: Index, T: Element> TryFrom<$view<'_, I, T>> for SparseTensor {
            type Error = Error;

            fn try_from(matrix: $view<'_, I, T>) -> Result<Self> {
                let lanes = (0..matrix.$count()).map(|lane| (matrix.$indices(lane), matrix.$values(lane)));
                Compressed::from_lanes([matrix.nrows(), matrix.ncols()], lanes)?.into_tensor(Layout::$layout)
            }
        }

        impl<I: Index, T: Element> TryFrom<&$owned<I, T>> for SparseTensor {
            type Error = Error;

            fn try_from(matrix: &$owned<I, T>) -> Result<Self> {
                matrix.as_ref().try_into()
            }
        }

        impl<T: Element> TryFrom<&SparseTensor> for $owned<usize, T> {
            type Error = Error;

            fn try_from(tensor: &SparseTensor) -> Result<Self> {
                let Compressed { shape: [rows, cols], offsets, indices, values } =
                    Compressed::of(tensor, Layout::$layout)?;
                Ok(Self::new($symbolic::new_checked(rows, cols, offsets, None, indices), values))
            }
        }
    )+};
}

conversions! {
    SparseColMat SparseColMatRef SymbolicSparseColMat Csc: ncols row_idx_of_col val_of_col;
    SparseRowMat SparseRowMatRef SymbolicSparseRowMat Csr: nrows col_idx_of_row val_of_row;
}
