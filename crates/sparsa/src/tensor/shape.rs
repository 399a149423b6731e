//! Reshaping, reordering and joining dense tensors.

use std::borrow::Borrow;

use sparsa_base::error::named;
use sparsa_base::shape;
use sparsa_core::ops;

use crate::dense_ops::{Concat, Linear};
use crate::engine::apply;
use crate::{DType, Error, Index, Integer, Result, Tensor, dtype};

/// The dimensions of a tensor from last to first.
pub(crate) fn reversed_dims(ndim: usize) -> Vec<i64> {
    (0..ndim as i64).rev().collect()
}

impl Tensor {
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        Linear::Reshape(shape.to_vec()).apply(self)
    }

    /// Undoes broadcasting: sums down to `shape`.
    pub(crate) fn sum_to(&self, shape: &[usize]) -> Result<Self> {
        Linear::Sum(shape::padded(shape, self.ndim())).apply(self)?.reshaped(shape)
    }

    /// Changes the shape, in which one size may be −1. Nothing is copied.
    pub fn reshape(&self, shape: &[impl Integer]) -> Result<Self> {
        named("reshape", || {
            self.reshaped(&ops::resolve_shape(self.shape(), &dtype::sizes(shape)?)?)
        })
    }

    /// The elements as a vector.
    pub fn flatten(&self) -> Result<Self> {
        self.reshaped(&[self.numel()])
    }

    /// Broadcasts to `shape`.
    pub fn expand(&self, shape: &[usize]) -> Result<Self> {
        named("expand", || {
            if self.shape() == shape {
                return Ok(self.unchanged());
            } else if shape::broadcast(self.shape(), shape)? != shape {
                return Err(Error::mismatch(self.shape(), shape, "only sizes of 1 can grow"));
            }
            let padded = self.reshaped(&shape::padded(self.shape(), shape.len()))?;
            Linear::Expand(shape.to_vec()).apply(&padded)
        })
    }

    /// Drops those of `dims` whose size is 1; `..` names them all.
    pub fn squeeze(&self, dims: impl crate::Dims) -> Result<Self> {
        named("squeeze", || {
            let axes = dims.axes();
            let dims = shape::dims(&axes.dims, self.ndim())?;
            let stays =
                |dim: &usize| self.shape()[*dim] != 1 || (axes.listed && !dims.contains(dim));
            let kept: Vec<_> = (0..self.ndim()).filter(stays).collect();
            self.reshaped(&shape::select(self.shape(), &kept))
        })
    }

    /// Inserts a dimension of size 1.
    pub fn unsqueeze(&self, dim: i64) -> Result<Self> {
        named("unsqueeze", || {
            let mut sizes = self.shape().to_vec();
            sizes.insert(shape::dim(dim, self.ndim() + 1)?, 1);
            self.reshaped(&sizes)
        })
    }

    /// Reorders the dimensions.
    pub fn permute(&self, dims: &[i64]) -> Result<Self> {
        named("permute", || Linear::Permute(shape::permutation(dims, self.ndim())?).apply(self))
    }

    /// Swaps two dimensions.
    pub fn transpose(&self, first: i64, second: i64) -> Result<Self> {
        named("transpose", || Linear::Permute(shape::swap(first, second, self.ndim())?).apply(self))
    }

    /// Reverses the dimensions, which transposes a matrix.
    pub fn t(&self) -> Result<Self> {
        named("t", || self.permute(&reversed_dims(self.ndim())))
    }

    /// Swaps the last two dimensions.
    pub fn mt(&self) -> Result<Self> {
        named("mt", || self.transpose(-2, -1))
    }

    /// Reverses the order of the elements along each of `dims`.
    pub fn flip(&self, dims: &[i64]) -> Result<Self> {
        named("flip", || {
            let dims = shape::dims(dims, self.ndim())?;
            let step = |dim| Index::step(if dims.contains(&dim) { -1 } else { 1 });
            self.index((0..self.ndim()).map(step).collect::<Vec<_>>())
        })
    }

    /// Moves the elements `shift` places on along `dim`. Those that pass the end come in at the start.
    pub fn roll(&self, shift: i64, dim: i64) -> Result<Self> {
        named("roll", || {
            let size = self.shape()[shape::dim(dim, self.ndim())?];
            let tail = shift.checked_rem_euclid(size as i64).unwrap_or(0) as usize;
            Self::cat(
                &[self.narrow(dim, size - tail, tail)?, self.narrow(dim, 0, size - tail)?],
                dim,
            )
        })
    }

    /// The diagonal `offset` of two dimensions, as a new last dimension. Positive offsets lie above
    /// the main diagonal.
    pub fn diagonal(&self, offset: i64, first: i64, second: i64) -> Result<Self> {
        named("diagonal", || {
            let ends = shape::dims(&[first, second], self.ndim())?;
            let (first, second) =
                (shape::dim(first, self.ndim())?, shape::dim(second, self.ndim())?);
            let start = |offset: i64| offset.max(0) as usize;
            let starts = [(first, start(offset.saturating_neg())), (second, start(offset))];
            let [rows, cols] = starts.map(|(dim, start)| self.shape()[dim].saturating_sub(start));
            let mut items = vec![Index::step(1); self.ndim()];
            for (dim, start) in starts {
                items[dim] = Index::List((0..rows.min(cols)).map(|k| (start + k) as i64).collect());
            }
            // Lists that are neighbours leave their dimension in place, and others put it first.
            let place = if first.abs_diff(second) == 1 { ends[0].min(ends[1]) } else { 0 };
            let others = (0..self.ndim() - 1).filter(|&dim| dim != place);
            Linear::Permute(others.chain([place]).collect()).apply(&self.index(items)?)
        })
    }

    /// Joins tensors along a dimension.
    pub fn cat(tensors: &[impl Borrow<Self>], dim: i64) -> Result<Self> {
        named("cat", || Self::join(&tensors.iter().map(Borrow::borrow).collect::<Vec<_>>(), dim))
    }

    /// Joins tensors of one shape along a new dimension.
    pub fn stack(tensors: &[impl Borrow<Self>], dim: i64) -> Result<Self> {
        named("stack", || {
            let parts = tensors.iter().map(|tensor| tensor.borrow().unsqueeze(dim));
            Self::cat(&parts.collect::<Result<Vec<_>>>()?, dim)
        })
    }

    fn join(parts: &[&Self], dim: i64) -> Result<Self> {
        let Some(first) = parts.first() else {
            return Err(Error::value("tensors", "empty", "at least one is needed"));
        };
        let axis = shape::dim(dim, first.ndim())?;
        let shapes: Vec<_> = parts.iter().map(|part| part.shape().to_vec()).collect();
        let shape = shape::joined(&shapes, &[axis])?;
        let common = parts.iter().map(|part| part.dtype()).fold(DType::Bool, dtype::promote);
        let parts = parts.iter().map(|part| part.to_dtype(common)).collect::<Result<Vec<_>>>()?;
        apply(&Concat { axis, shape }, &parts)
    }
}
