//! The entries of a sparse tensor as Rust's own numbers.

use sparsa_base::error::named;
use sparsa_base::indices::Indices;
use sparsa_base::pattern::Entries;
use sparsa_base::{Context, memory};
use sparsa_core::ops;

use crate::{Element, Error, Result, SparseTensor};

fn listed(indices: &Indices) -> Result<Vec<usize>> {
    let mut list = memory::reserved(indices.len())?;
    list.extend(indices.iter());
    Ok(list)
}

impl SparseTensor {
    /// COO in which every dimension is sparse.
    pub(super) fn flat_coo(&self) -> Result<Self> {
        self.planned(ops::to_flat_coo(&Context::default(), &self.structure, false))
    }

    /// [`indices`](Self::indices) as `usize`: one list for each sparse dimension.
    pub fn coords(&self) -> Result<Vec<Vec<usize>>> {
        named("coords", || {
            self.structure
                .pattern
                .entries(&Context::default())?
                .coords()
                .iter()
                .map(listed)
                .collect()
        })
    }

    /// The offsets and the indices of a compressed layout, as `usize`. Block layouts count in blocks.
    pub fn compressed_indices(&self) -> Result<(Vec<usize>, Vec<usize>)> {
        named("compressed_indices", || {
            let lanes = self.structure.pattern.compressed(self.layout().is_by_column())?;
            Ok((listed(lanes.offsets())?, listed(lanes.indices())?))
        })
    }

    /// The position and the value, converted to `T`, of every stored element, for a tensor of `N`
    /// dimensions. They come in the order of the values, or with batch or dense dimensions in row-major
    /// order.
    ///
    /// ```
    /// # use sparsa::{Layout, Tensor};
    /// let a = Tensor::new([[0.0, 2.0], [3.0, 0.0]])?.to_sparse(Layout::Csc)?;
    /// let entries: Vec<([usize; 2], f64)> = a.entries()?.collect();
    /// assert_eq!(entries, [([1, 0], 3.0), ([0, 1], 2.0)]);
    /// # Ok::<(), sparsa::Error>(())
    /// ```
    pub fn entries<T: Element, const N: usize>(
        &self,
    ) -> Result<impl ExactSizeIterator<Item = ([usize; N], T)> + use<T, N>> {
        let (positions, values): (Entries, Vec<T>) = named("entries", || {
            if self.ndim() != N {
                return Err(Error::shape(
                    "the tensor",
                    self.shape(),
                    format!("{N} dimensions were asked for"),
                ));
            }
            let flat =
                if self.sparse_dim() == N { self.detach() } else { self.detach().flat_coo()? };
            Ok((flat.structure.pattern.entries(&Context::default())?, flat.values.to_vec()?))
        })?;
        let position = move |entry| std::array::from_fn(|dim| positions.at(dim, entry));
        Ok(values.into_iter().enumerate().map(move |(entry, value)| (position(entry), value)))
    }
}
