//! The public face of a pattern.

use std::fmt;

use sparsa_base::error::named;
use sparsa_base::indices::Indices;
use sparsa_base::pattern::Lanes;

use crate::array::Array;
use crate::{DType, Layout, Result, SparseTensor, Tensor};

/// The most characters across or down a picture of a pattern.
const SPY_SIZE: usize = 40;

/// The stored positions of a [`SparseTensor`]: sorted, without duplicates, immutable and shared.
///
/// Cloning is cheap. Patterns are equal when their layout, shape and positions are. What an
/// operation works out from a pattern is cached in it, so a loop that keeps its patterns pays once.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Pattern(pub(crate) sparsa_base::Pattern);

impl Pattern {
    /// The sizes of the sparse dimensions.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The number of stored positions, the padding of blocks included.
    pub fn nnz(&self) -> usize {
        self.0.nnz()
    }

    /// The layout.
    pub fn layout(&self) -> Layout {
        self.0.layout()
    }

    /// The rows and columns of a block; `[1, 1]` outside the block layouts.
    pub fn blocksize(&self) -> [usize; 2] {
        self.0.blocksize()
    }

    /// Whether both are one object, with one cache, and not merely equal.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        self.0.id() == other.0.id()
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn to_tensor(arrays: &[Indices], shape: &[usize]) -> Result<Tensor> {
    let array = Array::build(DType::I64, shape, |out: &mut [i64]| {
        let indices = arrays.iter().flat_map(Indices::iter);
        out.iter_mut().zip(indices).for_each(|(out, index)| *out = index as i64);
        Ok(())
    });
    array.map(Tensor::constant)
}

macro_rules! compressed {
    ($($name:ident $by_column:literal $array:ident $doc:literal;)+) => {$(
        #[doc = concat!($doc, ", as `i64`. Block layouts count in blocks.")]
        pub fn $name(&self) -> Result<Tensor> {
            named(stringify!($name), || {
                let array = Lanes::$array(self.structure.pattern.compressed($by_column)?);
                to_tensor(std::slice::from_ref(array), &[array.len()])
            })
        }
    )+};
}

impl SparseTensor {
    /// The coordinates of the stored positions in the order of the values, in any layout: an `i64`
    /// tensor of shape `[sparse_dim, nnz]`.
    pub fn indices(&self) -> Result<Tensor> {
        named("indices", || {
            to_tensor(
                self.structure.pattern.entries(&sparsa_base::Context::default())?.coords(),
                &[self.sparse_dim(), self.nnz()],
            )
        })
    }

    compressed! {
        crow_indices false offsets "Where each row of a CSR or BSR tensor starts";
        col_indices false indices "The column of each entry of a CSR or BSR tensor";
        ccol_indices true offsets "Where each column of a CSC or BSC tensor starts";
        row_indices true indices "The row of each entry of a CSC or BSC tensor";
    }

    /// A picture of the last two sparse dimensions, with `#` where a position is stored. In a
    /// large tensor one character stands for a rectangle of positions.
    ///
    /// ```
    /// # use sparsa::{DType, Layout, SparseTensor};
    /// assert_eq!(SparseTensor::eye(2, 3, DType::F32, Layout::Csr)?.spy()?, "#..\n.#.\n");
    /// # Ok::<(), sparsa::Error>(())
    /// ```
    pub fn spy(&self) -> Result<String> {
        let entries =
            named("spy", || self.structure.pattern.entries(&sparsa_base::Context::default()))?;
        let dims = [2, 1].map(|back| self.sparse_dim().checked_sub(back));
        let sizes = dims.map(|dim| dim.map_or(1, |dim| entries.shape()[dim]));
        let cell = sizes[0].max(sizes[1]).div_ceil(SPY_SIZE).max(1);
        let mut picture = vec![vec!['.'; sizes[1].div_ceil(cell)]; sizes[0].div_ceil(cell)];
        for entry in 0..entries.len() {
            let [row, col] = dims.map(|dim| dim.map_or(0, |dim| entries.at(dim, entry) / cell));
            picture[row][col] = '#';
        }
        Ok(picture.into_iter().flat_map(|line| line.into_iter().chain(['\n'])).collect())
    }
}
