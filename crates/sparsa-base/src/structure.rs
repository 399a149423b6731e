//! Everything about a tensor except its values.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::pattern::Pattern;
use crate::shape;

/// A sparse tensor without its values. Its shape is `batch`, then the pattern's, then `dense`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Structure {
    /// The stored positions.
    pub pattern: Pattern,
    /// The leading batch dimensions. Every member of the batch has the same pattern.
    pub batch: Vec<usize>,
    /// Trailing dimensions, stored in full at each position.
    pub dense: Vec<usize>,
}

impl Structure {
    /// The structure of values of shape `values` on `pattern`, with `batch_dims` leading axes.
    pub fn new(pattern: Pattern, values: &[usize], batch_dims: usize) -> Result<Self> {
        let stored = pattern.values_shape();
        let Some(dense) = values.get(batch_dims..).and_then(|rest| rest.strip_prefix(&*stored))
        else {
            let expected = match batch_dims {
                0 => format!("the pattern needs a shape that starts with {stored:?}"),
                _ => format!("the pattern needs {stored:?} after {batch_dims} batch dimensions"),
            };
            return Err(Error::shape("values", values, expected));
        };
        Ok(Self { pattern, batch: values[..batch_dims].to_vec(), dense: dense.to_vec() })
    }

    /// The shape of the tensor.
    pub fn shape(&self) -> Vec<usize> {
        [&self.batch, self.pattern.shape(), &self.dense].concat()
    }

    /// The number of dimensions of the tensor.
    pub fn ndim(&self) -> usize {
        self.sparse_dims().end + self.dense.len()
    }

    /// Which dimensions of the tensor belong to the pattern.
    pub fn sparse_dims(&self) -> Range<usize> {
        self.batch.len()..self.batch.len() + self.pattern.ndim()
    }

    /// The shape of the values array.
    pub fn values_shape(&self) -> Vec<usize> {
        [&self.batch[..], &self.pattern.values_shape(), &self.dense].concat()
    }

    /// The shape of the values with a single axis of length `nnz` for the entries, also in a block
    /// layout.
    pub fn flat_shape(&self) -> Vec<usize> {
        [&self.batch[..], &[self.pattern.nnz()], &self.dense].concat()
    }
}

impl From<Pattern> for Structure {
    fn from(pattern: Pattern) -> Self {
        Self { pattern, batch: Vec::new(), dense: Vec::new() }
    }
}

/// An argument or result of a planner.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Operand {
    /// A dense array of this shape.
    Dense(Vec<usize>),
    /// A sparse tensor.
    Sparse(Structure),
}

impl Structure {
    /// This structure with leading batch dimensions of size 1, up to `ndim` dimensions.
    #[must_use]
    pub fn padded(&self, ndim: usize) -> Self {
        let batch = shape::padded(&self.batch, self.batch.len() + ndim.saturating_sub(self.ndim()));
        Self { batch, ..self.clone() }
    }
}

impl Operand {
    /// The pattern of a sparse tensor.
    pub fn pattern(&self) -> Option<&Pattern> {
        if let Self::Sparse(structure) = self { Some(&structure.pattern) } else { None }
    }

    /// The shape of the tensor.
    pub fn shape(&self) -> Vec<usize> {
        match self {
            Self::Dense(shape) => shape.clone(),
            Self::Sparse(structure) => structure.shape(),
        }
    }

    /// The shape of the array of values: the tensor's own shape if it is dense.
    pub fn values_shape(&self) -> Vec<usize> {
        match self {
            Self::Dense(shape) => shape.clone(),
            Self::Sparse(structure) => structure.values_shape(),
        }
    }
}
