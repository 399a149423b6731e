//! `sprs`.

use std::ops::Deref;

use sprs::{CsMat, CsMatBase, SpIndex};

use super::{Compressed, refusal};
use crate::{Element, Error, Layout, Result, SparseTensor};

/// Keeps CSR or CSC.
impl<T: Element, I: SpIndex, P: SpIndex, Offsets, Indices, Values>
    TryFrom<&CsMatBase<T, I, Offsets, Indices, Values, P>> for SparseTensor
where
    Offsets: Deref<Target = [P]>,
    Indices: Deref<Target = [I]>,
    Values: Deref<Target = [T]>,
{
    type Error = Error;

    fn try_from(matrix: &CsMatBase<T, I, Offsets, Indices, Values, P>) -> Result<Self> {
        let lanes = matrix.outer_iterator().map(|lane| lane.into_raw_storage());
        let lanes =
            lanes.map(|(indices, values)| (indices.iter().map(|index| index.index()), values));
        let layout = if matrix.is_csr() { Layout::Csr } else { Layout::Csc };
        Compressed::from_lanes(matrix.shape().into(), lanes)?.into_tensor(layout)
    }
}

/// CSC from a layout by columns, and otherwise CSR.
impl<T: Element> TryFrom<&SparseTensor> for CsMat<T> {
    type Error = Error;

    fn try_from(tensor: &SparseTensor) -> Result<Self> {
        let by_column = tensor.layout().is_by_column();
        let own = Compressed::of(tensor, if by_column { Layout::Csc } else { Layout::Csr })?;
        let make = if by_column { Self::try_new_csc } else { Self::try_new };
        make(own.shape.into(), own.offsets, own.indices, own.values)
            .map_err(|refused| refusal(refused.3))
    }
}
