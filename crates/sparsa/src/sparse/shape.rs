//! Indexing, reshaping and joining sparse tensors.

use sparsa_base::error::named;
use sparsa_base::{Context, shape};
use sparsa_core::ops;

use crate::operand::any_tensors;
use crate::planned::{plan_and_run, run};
use crate::tensor::reversed_dims;
use crate::{
    AnyTensor, Dims, Error, Indices, Integer, Result, SparseTensor, Tensor, TensorOperand, dtype,
};

impl SparseTensor {
    /// Indexes by NumPy's rules; see [`Index`](crate::Index). The result is sparse until no sparse
    /// dimension remains. Selecting rows of a CSR or COO tensor costs what those rows hold.
    pub fn index(&self, indices: impl Indices) -> Result<AnyTensor> {
        AnyTensor::from(self.clone()).index(indices.into_items())
    }

    /// The positions `indices` along `dim`, which may repeat.
    pub fn index_select(&self, dim: i64, indices: &[impl Integer]) -> Result<Self> {
        Self::storing_all(AnyTensor::from(self.clone()).index_select(dim, dtype::signed(indices))?)
    }

    /// The `len` positions from `start` on along `dim`.
    pub fn narrow(&self, dim: i64, start: usize, len: usize) -> Result<Self> {
        Self::storing_all(AnyTensor::from(self.clone()).narrow(dim, start, len)?)
    }

    /// Consecutive parts of these `sizes`, which fill `dim`.
    pub fn split(&self, sizes: &[usize], dim: i64) -> Result<Vec<Self>> {
        named("split", || {
            let (total, mut end) = (self.shape()[shape::dim(dim, self.ndim())?], 0);
            if sizes.iter().try_fold(0usize, |sum, &size| sum.checked_add(size)) != Some(total) {
                return Err(Error::value(
                    "sizes",
                    format!("{sizes:?}"),
                    format!("the size to cut is {total}"),
                ));
            }
            let part = |&size: &usize| {
                end += size;
                self.narrow(dim, end - size, size)
            };
            sizes.iter().map(part).collect()
        })
    }

    /// Merges the dimensions from `first` to `last` into one.
    pub fn flatten(&self, first: i64, last: i64) -> Result<Self> {
        self.planned(ops::flatten(&Context::default(), &self.structure, first, last))
    }

    /// Repeats the entries along dimensions of size 1, and new leading ones, up to `shape`.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        self.planned(ops::broadcast_to(&Context::default(), &self.structure, shape))
    }

    /// Reverses the dimensions. Transposing a matrix swaps CSR with CSC, and BSR with BSC.
    pub fn t(&self) -> Result<Self> {
        named("t", || self.permute(&reversed_dims(self.ndim())))
    }

    /// Swaps the last two dimensions.
    pub fn mt(&self) -> Result<Self> {
        named("mt", || self.transpose(-2, -1))
    }

    /// Swaps two dimensions.
    pub fn transpose(&self, first: i64, second: i64) -> Result<Self> {
        self.planned(ops::transpose(&Context::default(), &self.structure, first, second))
    }

    /// Reorders the dimensions.
    pub fn permute(&self, dims: &[i64]) -> Result<Self> {
        self.planned(ops::permute(&Context::default(), &self.structure, dims))
    }

    /// Changes the shape, in which one size may be −1, and keeps the elements in row-major order.
    pub fn reshape(&self, shape: &[impl Integer]) -> Result<Self> {
        named("reshape", || {
            self.planned(ops::reshape(&Context::default(), &self.structure, &dtype::sizes(shape)?))
        })
    }

    /// Drops those of `dims` whose size is 1; `..` names them all.
    pub fn squeeze(&self, dims: impl Dims) -> Result<Self> {
        let axes = dims.axes();
        self.planned(ops::squeeze(
            &Context::default(),
            &self.structure,
            axes.listed.then_some(&axes.dims),
        ))
    }

    /// Inserts a dimension of size 1.
    pub fn unsqueeze(&self, dim: i64) -> Result<Self> {
        self.planned(ops::unsqueeze(&Context::default(), &self.structure, dim))
    }

    /// The diagonal `offset` of two dimensions, as a new last dimension. Positive offsets lie above
    /// the main diagonal.
    pub fn diagonal(&self, offset: i64, first: i64, second: i64) -> Result<Self> {
        self.planned(ops::diagonal(&Context::default(), &self.structure, offset, [first, second]))
    }

    /// The sum of the main diagonal of a matrix.
    pub fn trace(&self) -> Result<Tensor> {
        run(ops::trace(&Context::default(), &self.structure)?, &[&self.values])?.dense()
    }

    /// The entries on and below the diagonal `offset` of the last two dimensions.
    pub fn tril(&self, offset: i64) -> Result<Self> {
        self.planned(ops::tril(&Context::default(), &self.structure, offset))
    }

    /// The entries on and above the diagonal `offset` of the last two dimensions.
    pub fn triu(&self, offset: i64) -> Result<Self> {
        self.planned(ops::triu(&Context::default(), &self.structure, offset))
    }

    /// Joins tensors along a dimension. To mix in dense ones, which then store every position,
    /// pass each as an [`AnyTensor`].
    pub fn cat(tensors: &[impl TensorOperand], dim: i64) -> Result<Self> {
        plan_and_run(&any_tensors(tensors)?, |operands| {
            ops::cat(&Context::default(), operands, dim)
        })?
        .sparse()
    }

    /// Joins tensors of one shape along a new dimension; see [`cat`](Self::cat).
    pub fn stack(tensors: &[impl TensorOperand], dim: i64) -> Result<Self> {
        plan_and_run(&any_tensors(tensors)?, |operands| {
            ops::stack(&Context::default(), operands, dim)
        })?
        .sparse()
    }

    /// Places matrices along the diagonal of the last two dimensions; see [`cat`](Self::cat).
    pub fn block_diag(tensors: &[impl TensorOperand]) -> Result<Self> {
        plan_and_run(&any_tensors(tensors)?, |operands| {
            ops::block_diag(&Context::default(), operands)
        })?
        .sparse()
    }

    /// A matrix from rows of blocks, of which `None` stores nothing; see [`cat`](Self::cat).
    ///
    /// ```
    /// # use sparsa::{DType, Layout, SparseTensor};
    /// let (k, b) = (SparseTensor::eye(3, 3, DType::F64, Layout::Csr)?, SparseTensor::eye(1, 3, DType::F64, Layout::Csr)?);
    /// let saddle = SparseTensor::block(&[[Some(&k), Some(&b.t()?)], [Some(&b), None]])?;
    /// assert_eq!((saddle.shape(), saddle.nnz()), (&[4, 4][..], 5));
    /// # Ok::<(), sparsa::Error>(())
    /// ```
    pub fn block<T: TensorOperand>(blocks: &[impl AsRef<[Option<T>]>]) -> Result<Self> {
        let rows = || blocks.iter().map(AsRef::as_ref);
        let present: Vec<_> = rows().map(|row| row.iter().map(Option::is_some).collect()).collect();
        let given = any_tensors(&rows().flatten().flatten().collect::<Vec<_>>())?;
        plan_and_run(&given, |operands| ops::block(&Context::default(), operands, &present))?
            .sparse()
    }

    /// The Kronecker product, of which at least one operand is sparse.
    pub fn kron(left: impl TensorOperand, right: impl TensorOperand) -> Result<Self> {
        let operands = [left.value()?.tensor, right.value()?.tensor];
        plan_and_run(&operands, |operands| {
            ops::kron(&Context::default(), &operands[0], &operands[1])
        })?
        .sparse()
    }
}
