//! Reading and adding at positions of a dense tensor.

use sparsa_base::error::named;
use sparsa_base::pattern::IndexSlice;
use sparsa_base::{Context, shape};
use sparsa_core::ops;

use crate::planned::run;
use crate::{AnyTensor, DType, Error, Index, Indices, Integer, Layout, Result, Tensor, dtype};

impl Tensor {
    /// Indexes by NumPy's rules; see [`Index`].
    pub fn index(&self, indices: impl Indices) -> Result<Self> {
        AnyTensor::from(self.clone()).index(indices.into_items())?.dense()
    }

    /// The positions `indices` along `dim`, which may repeat.
    pub fn index_select(&self, dim: i64, indices: &[impl Integer]) -> Result<Self> {
        AnyTensor::from(self.clone()).index_select(dim, dtype::signed(indices))?.dense()
    }

    /// The `len` positions from `start` on along `dim`.
    pub fn narrow(&self, dim: i64, start: usize, len: usize) -> Result<Self> {
        AnyTensor::from(self.clone()).narrow(dim, start, len)?.dense()
    }

    /// For a matrix and `dim` 1, `out[i][j] = self[i][index[i][j]]`, and likewise in general.
    /// `index` holds integers that are not negative, and has as many dimensions as this tensor.
    pub fn gather(&self, dim: i64, index: &Self) -> Result<Self> {
        named("gather", || {
            let dim = shape::dim(dim, self.ndim())?;
            if index.ndim() != self.ndim() {
                let rule = "the index needs as many dimensions as the tensor";
                return Err(Error::mismatch(self.shape(), index.shape(), rule));
            }
            if let Some(index) = index.positions()?.into_iter().find(|&position| position < 0) {
                return Err(Error::index(index, dim, self.shape()[dim]));
            }
            let item = |axis| if axis == dim { Ok(index.clone()) } else { index.counting(axis) };
            let items = (0..self.ndim()).map(|axis| item(axis).map(Index::Tensor));
            self.index(items.collect::<Result<Vec<_>>>()?)
        })
    }

    /// The positions along `axis`, in a shape that broadcasts with this tensor's.
    pub(super) fn counting(&self, axis: usize) -> Result<Self> {
        let mut sizes = vec![1; self.ndim()];
        sizes[axis] = self.shape()[axis];
        Self::arange(sizes[axis], DType::I64)?.reshaped(&sizes)
    }

    /// This tensor with the `k`-th slice of `source` along `dim` added at position `indices[k]`.
    pub fn index_add(&self, dim: i64, indices: &[impl Integer], source: &Self) -> Result<Self> {
        named("index_add", || {
            let dim = shape::dim(dim, self.ndim())?;
            let (coords, shape) = (dtype::signed(indices), Some(&self.shape()[dim..]));
            let coords = [IndexSlice::I64(&coords)];
            let places = ops::Assembly::coordinates(
                &Context::default(),
                &coords,
                indices.len(),
                shape,
                Layout::Coo.into(),
            );
            let addend = run(
                places?.program(&Context::default(), "index_add", source.shape(), dim)?,
                &[source],
            )?;
            if addend.shape() != self.shape() {
                let rule = "they may differ only along `dim`";
                return Err(Error::mismatch(self.shape(), source.shape(), rule));
            }
            self.add(addend)
        })
    }
}
