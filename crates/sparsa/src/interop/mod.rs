//! Conversions with the sparse matrices of other crates, each behind the feature of its name.
//!
//! They copy, and keep stored zeros. What leaves has no derivative, so a tensor that is tracked must be
//! detached first.

#[cfg(feature = "faer")]
mod faer;
#[cfg(feature = "nalgebra-sparse")]
mod nalgebra;
#[cfg(feature = "sprs")]
mod sprs;

use sparsa_base::error::named;
use sparsa_base::memory;

use crate::{Element, Error, Layout, Result, SparseTensor, Tensor};

/// A matrix in CSR or CSC, as other crates hold it.
struct Compressed<T> {
    shape: [usize; 2],
    offsets: Vec<usize>,
    indices: Vec<usize>,
    values: Vec<T>,
}

impl<T: Element> Compressed<T> {
    /// The arrays of `tensor` in `layout`, with the values converted to `T`.
    fn of(tensor: &SparseTensor, layout: Layout) -> Result<Self> {
        named("try_from", || {
            let (shape, matrix) = (leaving(tensor)?, tensor.to_sparse(layout)?);
            let (offsets, indices) = matrix.compressed_indices()?;
            Ok(Self { shape, offsets, indices, values: matrix.values().to_vec()? })
        })
    }

    /// From the indices and the values of each row, or each column, in any order.
    fn from_lanes<'a, L: IntoIterator<Item = usize>>(
        shape: [usize; 2],
        lanes: impl Iterator<Item = (L, &'a [T])>,
    ) -> Result<Self>
    where
        T: 'a,
    {
        let mut all = Self { shape, offsets: vec![0], indices: Vec::new(), values: Vec::new() };
        for (indices, values) in lanes {
            memory::reserve(&mut all.indices, values.len())?;
            memory::reserve(&mut all.values, values.len())?;
            all.indices.extend(indices);
            all.values.extend_from_slice(values);
            memory::push(&mut all.offsets, all.values.len())?;
        }
        Ok(all)
    }

    fn into_tensor(self, layout: Layout) -> Result<SparseTensor> {
        named("try_from", || {
            let values = Tensor::from_slice(&self.values, &[self.values.len()])?;
            let make = if layout == Layout::Csr { SparseTensor::csr } else { SparseTensor::csc };
            make(&self.offsets, &self.indices, &values, Some(&self.shape))
        })
    }
}

/// The shape of a matrix that may become another crate's.
fn leaving(tensor: &SparseTensor) -> Result<[usize; 2]> {
    named("try_from", || match *tensor.shape() {
        _ if tensor.is_tracked() => {
            Err(Error::no_derivative("another crate's matrix has none; `detach` first"))
        }
        [rows, cols] => Ok([rows, cols]),
        _ => Err(Error::shape("the tensor", tensor.shape(), "a matrix is needed")),
    })
}

/// What another crate's constructor said.
#[cfg(any(feature = "nalgebra-sparse", feature = "sprs"))]
fn refusal(reason: impl std::fmt::Display) -> Error {
    Error::custom(reason).during("try_from")
}
