//! Choosing entries, or their indices, by value.

use sparsa_base::Context;
use sparsa_base::error::named;
use sparsa_core::ops;
use sparsa_core::ops::Subscript;
use sparsa_core::primitive::product::Extreme;

use crate::planned::run;
use crate::{AnyTensor, DType, Error, Result, SparseTensor, Tensor, TensorOperand};

fn extreme(largest: bool) -> Extreme {
    if largest { Extreme::Max } else { Extreme::Min }
}

/// Chosen entries keep their derivative. Ties go to the lowest index.
impl SparseTensor {
    /// Only the entries at which `keep` is true. It is a sparse boolean tensor, a dense one of this shape,
    /// or a boolean for each entry in the order of the values. If it spans batch or dense
    /// dimensions, those become sparse.
    pub fn filter(&self, keep: impl TensorOperand) -> Result<Self> {
        named("filter", || {
            let flags = match keep.value()?.tensor {
                AnyTensor::Dense(keep)
                    if keep.shape() == self.shape() && keep.shape() != self.values.shape() =>
                {
                    AnyTensor::from(keep).sparse_mask(&self.structure)?.values
                }
                AnyTensor::Dense(flags) => flags,
                AnyTensor::Sparse(keep) if keep.shape() == self.structure.pattern.shape() => {
                    keep.sparse_mask(&self.pattern())?.values
                }
                AnyTensor::Sparse(keep) => {
                    AnyTensor::from(keep.broadcast_to(self.shape())?)
                        .sparse_mask(&self.structure)?
                        .values
                }
            };
            if flags.dtype() != DType::Bool {
                return Err(Error::dtype("keep", flags.dtype(), "bool is needed"));
            }
            self.planned(ops::filter(
                &Context::default(),
                &self.structure,
                flags.shape(),
                flags.array.readable()?.slice(),
            ))
        })
    }

    /// Only the `k` greatest stored entries along `dim`, or if not `largest` the least. NaN is the
    /// greatest. Batch and dense dimensions choose for themselves, and so become sparse.
    pub fn keep_topk(&self, k: usize, dim: i64, largest: bool) -> Result<Self> {
        named("keep_topk", || {
            let among =
                ops::among_topk(&Context::default(), &self.structure, (k, dim, extreme(largest)));
            self.filter(self.detach().planned(among)?.values.to_dtype(DType::Bool)?)
        })
    }

    /// The `k` greatest elements along `dim`, or if not `largest` the least, in order, and their indices
    /// as `i64`. Unstored zeros compete, and NaN is the greatest.
    pub fn topk(&self, k: usize, dim: i64, largest: bool) -> Result<(Tensor, Tensor)> {
        let [values, indices] = [None, Some(DType::I64)].map(|indices| {
            let planned = ops::topk(
                &Context::default(),
                &self.structure,
                (k, dim, extreme(largest)),
                indices,
            );
            let values = if indices.is_some() { self.values.detach() } else { self.values.clone() };
            run(planned?, &[&values])?.dense()
        });
        Ok((values?, indices?))
    }

    fn arg_extreme(&self, extreme: Extreme, dim: Option<i64>) -> Result<Tensor> {
        let planned = ops::arg_extreme(
            &Context::default(),
            &self.structure,
            (extreme, dim, false),
            DType::I64,
        );
        run(planned?, &[&self.values.detach()])?.dense()
    }

    /// The first position of the greatest element along `dim`, as `i64`. With `None` it is that among all
    /// elements in row-major order. Unstored zeros compete, and NaN wins.
    pub fn argmax(&self, dim: impl Into<Option<i64>>) -> Result<Tensor> {
        self.arg_extreme(Extreme::Max, dim.into())
    }

    /// The first position of the least element; see [`argmax`](Self::argmax).
    pub fn argmin(&self, dim: impl Into<Option<i64>>) -> Result<Tensor> {
        self.arg_extreme(Extreme::Min, dim.into())
    }

    /// The coordinates of the elements that are not zero, as `[ndim, count]`.
    fn nonzero_indices(&self) -> Result<Tensor> {
        let truth = self.to_dtype(DType::Bool)?;
        truth.filter(&truth.values)?.flat_coo()?.indices()
    }

    /// The coordinates of the elements that are not zero, in row-major order: an `i64` tensor of shape
    /// `[count, ndim]`.
    pub fn nonzero(&self) -> Result<Tensor> {
        named("nonzero", || self.nonzero_indices()?.t())
    }

    /// This boolean tensor as an index.
    pub(crate) fn subscript(&self) -> Result<Subscript> {
        let shape = self.shape().to_vec();
        match self.dtype() {
            DType::Bool if shape.is_empty() => {
                Ok(Subscript::Mask { shape, flags: self.to_dense()?.to_vec()?.into() })
            }
            DType::Bool => Ok(Subscript::SparseMask {
                shape,
                coords: self.nonzero_indices()?.to_vec()?.into(),
            }),
            other => Err(Error::dtype("a sparse index", other, "bool is needed")),
        }
    }
}
