//! The sparse tensor. Its operations hand their patterns to a planner and run what it returns.

mod arithmetic;
mod build;
mod choose;
mod compare;
mod convert;
mod entries;
#[cfg(feature = "io")]
mod file;
mod graph;
mod pattern;
mod reduce;
mod shape;
mod update;

use std::sync::Arc;

pub(crate) use arithmetic::{arithmetic, matmul};
pub use build::Assembly;
#[cfg(feature = "io")]
pub use file::{load, save};
pub use pattern::Pattern;
use sparsa_base::error::named;
use sparsa_base::{Context, Structure};
use sparsa_core::ops::Planned;

use crate::planned::run;
use crate::{AnyTensor, DType, Layout, Result, Tensor};

/// A shared [`Pattern`] of stored positions, and a dense [`Tensor`] of the values there. It is
/// immutable, and cloning is cheap.
///
/// Its shape is made of batch dimensions, whose members all have the pattern; then the pattern's
/// sparse dimensions; then dense dimensions, which are stored in full at each position. Every
/// operation takes every [`Layout`].
///
/// Only the values are differentiated, so a gradient has exactly the pattern of its tensor. Stored
/// zeros stay stored, and keep their gradient. Unstored positions are zeros.
///
/// A function that does not keep zero, such as `exp`, `cos` or adding a number, would fill the
/// tensor and so does not compile. Use [`map_values`](Self::map_values) to change the stored values
/// only, or [`to_dense`](Self::to_dense) first.
///
/// ```compile_fail,E0277
/// fn shift(a: &sparsa::SparseTensor) {
///     let _ = a.add(1.0);
/// }
/// ```
#[derive(Clone)]
pub struct SparseTensor {
    pub(crate) structure: Structure,
    shape: Arc<[usize]>,
    values: Tensor,
}

impl SparseTensor {
    /// `values` has the shape that `structure` needs.
    pub(crate) fn from_parts(structure: Structure, values: Tensor) -> Self {
        debug_assert_eq!(structure.values_shape(), values.shape());
        Self { shape: structure.shape().into(), structure, values }
    }

    /// A tensor with this structure and other values of the same shape.
    pub(crate) fn replaced(&self, values: Tensor) -> Self {
        debug_assert_eq!(self.values.shape(), values.shape());
        Self { structure: self.structure.clone(), shape: self.shape.clone(), values }
    }

    /// Runs a program whose only operand is this tensor, and whose result is sparse.
    fn planned(&self, program: Result<Planned>) -> Result<Self> {
        run(program?, &[&self.values])?.sparse()
    }

    /// A dense tensor as a sparse one with no sparse dimension, and a sparse one as it is.
    pub(crate) fn storing_all(tensor: AnyTensor) -> Result<Self> {
        let AnyTensor::Dense(dense) = tensor else { return tensor.sparse() };
        let point =
            sparsa_base::Pattern::from_mask(&Context::default(), &[], &[1], Layout::Coo.into())?;
        Self::new(&Pattern(point), &dense.unsqueeze(0)?)
    }

    /// `values` on `pattern`, in the pattern's order; nothing is copied. Their shape is `[nnz]`,
    /// or `[blocks, rows, columns]` in a block layout, followed by any dense dimensions.
    pub fn new(pattern: &Pattern, values: &Tensor) -> Result<Self> {
        named("SparseTensor::new", || Self::batched(pattern, values, 0))
    }

    /// Like [`new`](Self::new), for values with `batch_dims` leading dimensions: a batch whose
    /// members share one pattern, such as the heads of an attention layer.
    pub fn batched(pattern: &Pattern, values: &Tensor, batch_dims: usize) -> Result<Self> {
        named("SparseTensor::batched", || {
            let structure = Structure::new(pattern.0.clone(), values.shape(), batch_dims)?;
            Ok(Self::from_parts(structure, values.unchanged()))
        })
    }

    /// Other values on this pattern, with as many batch dimensions as this tensor has.
    pub fn with_values(&self, values: &Tensor) -> Result<Self> {
        named("with_values", || Self::batched(&self.pattern(), values, self.batch_dim()))
    }

    /// Applies `f` to the stored values, and leaves the other positions zero.
    ///
    /// ```
    /// # use sparsa::{Layout, Tensor};
    /// let a = Tensor::new([0.0, 2.0])?.to_sparse(Layout::Coo)?;
    /// let shifted = a.map_values(|values| values.add(1))?;
    /// assert_eq!(shifted.to_dense()?.to_vec::<f64>()?, [0.0, 3.0]);
    /// # Ok::<(), sparsa::Error>(())
    /// ```
    pub fn map_values(&self, f: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let values = f(&self.values)?;
        named("map_values", || self.with_values(&values))
    }

    /// The stored values, in the layout's order.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// The stored positions.
    pub fn pattern(&self) -> Pattern {
        Pattern(self.structure.pattern.clone())
    }

    /// The size of each dimension. Their product may exceed every integer type.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of dimensions.
    pub fn ndim(&self) -> usize {
        self.shape.len()
    }

    /// The number of leading dimensions whose members share the pattern.
    pub fn batch_dim(&self) -> usize {
        self.structure.batch.len()
    }

    /// The number of dimensions that the pattern has.
    pub fn sparse_dim(&self) -> usize {
        self.structure.pattern.ndim()
    }

    /// The number of trailing dimensions that are stored in full at each position.
    pub fn dense_dim(&self) -> usize {
        self.structure.dense.len()
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.values.dtype()
    }

    /// The layout.
    pub fn layout(&self) -> Layout {
        self.structure.pattern.layout()
    }

    /// The rows and columns of a block; `[1, 1]` outside the block layouts.
    pub fn blocksize(&self) -> [usize; 2] {
        self.structure.pattern.blocksize()
    }

    /// The number of stored positions of the pattern, the padding of blocks included.
    pub fn nnz(&self) -> usize {
        self.structure.pattern.nnz()
    }

    /// A leaf with these values, for [`Tensor::backward`]; see [`Tensor::requires_grad`].
    pub fn requires_grad(&self) -> Result<Self> {
        Ok(self.replaced(self.values.requires_grad()?))
    }

    /// Whether the values depend on a leaf, or on the input of a running transform.
    pub fn is_tracked(&self) -> bool {
        self.values.is_tracked()
    }

    /// This tensor as a constant, for `backward` and for every transform.
    #[must_use]
    pub fn detach(&self) -> Self {
        self.replaced(self.values.detach())
    }
}
