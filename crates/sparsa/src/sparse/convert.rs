//! Conversions between dense tensors, layouts and patterns.

use sparsa_base::error::named;
use sparsa_base::{Context, Structure};
use sparsa_core::ops;

use crate::planned::{plan_and_run, run};
use crate::{AnyTensor, DType, Error, Layout, Mask, Result, SparseTensor, Tensor};

impl AnyTensor {
    pub(crate) fn sparse_mask(self, mask: &Structure) -> Result<SparseTensor> {
        plan_and_run(&[self], |operands| ops::sparse_mask(&Context::default(), &operands[0], mask))?
            .sparse()
    }
}

impl Tensor {
    /// Stores the elements that are not zero, and passes their gradient back to them. In COO every
    /// dimension is sparse, and in the other layouts the first two are.
    pub fn to_sparse(&self, layout: Layout) -> Result<SparseTensor> {
        self.sparsified(None, layout, None)
    }

    /// Like [`to_sparse`](Self::to_sparse), for a block layout with blocks of this size.
    pub fn to_sparse_blocks(&self, layout: Layout, blocksize: [usize; 2]) -> Result<SparseTensor> {
        self.sparsified(None, layout, Some(blocksize))
    }

    /// Like [`to_sparse`](Self::to_sparse), for COO with only the first `sparse_dim` dimensions
    /// sparse. A position is stored if any of its elements is not zero.
    pub fn to_sparse_dim(&self, sparse_dim: usize) -> Result<SparseTensor> {
        self.sparsified(Some(sparse_dim), Layout::Coo, None)
    }

    fn sparsified(
        &self,
        sparse_dim: Option<usize>,
        layout: Layout,
        blocksize: Option<[usize; 2]>,
    ) -> Result<SparseTensor> {
        let nonzero = named("to_sparse", || self.array.readable()?.cast(DType::Bool))?;
        let program = ops::to_sparse(
            &Context::default(),
            self.shape(),
            nonzero.slice(),
            sparse_dim,
            Some(layout),
            blocksize,
        );
        run(program?, &[self])?.sparse()
    }

    /// The elements at the stored positions of `mask`, zeros included, on its pattern. They are zero where
    /// a boolean mask stores `false`.
    pub fn sparse_mask(&self, mask: &impl Mask) -> Result<SparseTensor> {
        AnyTensor::from(self.clone()).sparse_mask(&mask.structure())?.masked_out(mask)
    }
}

impl SparseTensor {
    /// The dense tensor.
    pub fn to_dense(&self) -> Result<Tensor> {
        run(ops::to_dense(&Context::default(), &self.structure)?, &[&self.values])?.dense()
    }

    /// Converts to `layout`. If the tensor has that layout already, nothing is copied.
    pub fn to_sparse(&self, layout: Layout) -> Result<Self> {
        self.planned(ops::to_format(&Context::default(), &self.structure, None, Some(layout), None))
    }

    /// Converts to a block layout with blocks of this size, padded with stored zeros.
    pub fn to_sparse_blocks(&self, layout: Layout, blocksize: [usize; 2]) -> Result<Self> {
        self.planned(ops::to_format(
            &Context::default(),
            &self.structure,
            None,
            Some(layout),
            Some(blocksize),
        ))
    }

    /// Converts to COO with `sparse_dim` sparse dimensions.
    pub fn to_sparse_dim(&self, sparse_dim: usize) -> Result<Self> {
        self.planned(ops::to_format(
            &Context::default(),
            &self.structure,
            Some(sparse_dim),
            Some(Layout::Coo),
            None,
        ))
    }

    /// This tensor, since every tensor is sorted and free of duplicates.
    #[must_use]
    pub fn coalesce(&self) -> Self {
        self.replaced(self.values.unchanged())
    }

    /// Converts the values; see [`Tensor::to_dtype`].
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        Ok(self.replaced(self.values.to_dtype(dtype)?))
    }

    /// The elements at the stored positions of `mask`, zeros included, on its pattern. They are zero where
    /// a boolean mask stores `false`.
    pub fn sparse_mask(&self, mask: &impl Mask) -> Result<Self> {
        AnyTensor::from(self.clone()).sparse_mask(&mask.structure())?.masked_out(mask)
    }

    /// This result on the pattern of `mask`, with zeros where that stores `false`.
    pub(crate) fn masked_out(self, mask: &impl Mask) -> Result<Self> {
        let Some(flags) = mask.tensor().filter(|mask| mask.values().dtype() == DType::Bool) else {
            return Ok(self);
        };
        let added = mask.structure().dense.len()..self.dense_dim();
        let flags = added.into_iter().try_fold(flags.values().clone(), |x, _| x.unsqueeze(-1))?;
        Ok(self.replaced(flags.if_else(&self.values, false)?))
    }

    /// Stores zeros at the positions of `other` that this tensor lacks, so that they can have a
    /// gradient.
    pub fn extend(&self, other: &impl Mask) -> Result<Self> {
        self.planned(ops::extend(&Context::default(), &self.structure, &other.structure()))
    }

    /// Drops the positions at which no value has a magnitude above `threshold`. NaN stays.
    pub fn prune(&self, threshold: f64) -> Result<Self> {
        named("prune", || {
            if threshold.is_nan() || threshold < 0.0 {
                return Err(Error::value("threshold", threshold, "it must be at least 0"));
            }
            // The most negative integer has no magnitude in its own type.
            let exact = if crate::dtype::is_differentiable(self.dtype()) {
                self.dtype()
            } else {
                DType::F64
            };
            let keep = self.values.detach().to_dtype(exact)?.abs()?.le(threshold)?.logical_not()?;
            self.planned(ops::prune(
                &Context::default(),
                &self.structure,
                keep.array.readable()?.slice(),
            ))
        })
    }
}
