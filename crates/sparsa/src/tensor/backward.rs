//! Reverse mode in PyTorch's style: mark leaves, compute, and call `backward`.

use std::fmt;
use std::sync::Arc;

use sparsa_base::error::named;

use crate::engine::{Leaves, Level, Link, Node, no_grad, propagate};
use crate::transform::Flat;
use crate::{Error, Result, SparseTensor, Tensor, Tree, dtype};

/// What [`Tensor::backward`] found: the gradient for every leaf.
pub struct Gradients(Leaves);

impl Gradients {
    /// The gradients for a leaf, or for a [`Tree`] of leaves. A sparse leaf's gradient shares its
    /// pattern, and a leaf that the loss does not depend on gets zeros. A tensor that is not a leaf
    /// is an error.
    pub fn get<T: Tree>(&self, leaves: &T) -> Result<T> {
        named("Gradients::get", || {
            let gradient = |tensor: &Tensor| self.0.get(&*tensor.leaf_node()?, tensor);
            Ok(Flat::rebuild(
                leaves,
                Flat::of(leaves)?.values().map(gradient).collect::<Result<_>>()?,
            ))
        })
    }

    /// The rows of a leaf's gradient that [`sparse_grad`](crate::sparse_grad) touched, as a tensor whose one
    /// sparse dimension is the first. If any other operation read the leaf, it holds every row.
    pub fn get_sparse(&self, leaf: &Tensor) -> Result<SparseTensor> {
        named("Gradients::get_sparse", || self.0.rows(&*leaf.leaf_node()?, leaf))
    }
}

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gradients").finish_non_exhaustive()
    }
}

impl Tensor {
    fn base_node(&self) -> Option<Arc<Node>> {
        self.split(Level::base()).1?.node()
    }

    fn leaf_node(&self) -> Result<Arc<Node>> {
        let leaf = self.base_node().filter(|node| node.is_leaf());
        leaf.ok_or_else(|| Error::no_derivative("a tensor is not a leaf made by `requires_grad`"))
    }

    /// A leaf with these elements, for which no earlier loss has a gradient.
    pub(crate) fn new_leaf(&self) -> Self {
        self.detach().traced(Level::base(), Link::Node(Node::leaf()))
    }

    /// Whether `requires_grad` made this tensor, and no transform has taken it as an input.
    pub(crate) fn is_leaf(&self) -> bool {
        self.open_level() == Some(Level::base())
            && self.base_node().is_some_and(|node| node.is_leaf())
    }

    /// Refuses a tensor that a running transform would lose track of.
    pub(crate) fn need_no_transform(&self) -> Result<()> {
        if self.open_level().is_none_or(|level| level == Level::base()) {
            return Ok(());
        }
        Err(Error::no_derivative(
            "it would hide a tensor from the enclosing transform; use `grad` there",
        ))
    }

    pub(crate) fn need_real_scalar(&self) -> Result<()> {
        self.need_one_element("the loss")?;
        if self.dtype().is_float() {
            return Ok(());
        }
        Err(Error::dtype("the loss", self.dtype(), "a real floating-point type is needed"))
    }

    /// A leaf with these elements: operations on it are recorded for [`backward`](Self::backward).
    /// A leaf is returned as it is; any other tracked tensor must be [detached](Self::detach) first.
    pub fn requires_grad(&self) -> Result<Self> {
        named("requires_grad", || {
            dtype::need_differentiable("the tensor", self.dtype())?;
            self.need_no_transform()?;
            match self.base_node() {
                None => Ok(self.new_leaf()),
                Some(node) if node.is_leaf() => Ok(self.clone()),
                Some(_) => {
                    Err(Error::no_derivative("the tensor depends on leaves; `detach` it first"))
                }
            }
        })
    }

    /// Whether this tensor depends on a leaf, or on the input of a running transform.
    pub fn is_tracked(&self) -> bool {
        self.open_level().is_some()
    }

    /// This tensor as a constant, for `backward` and for every transform.
    #[must_use]
    pub fn detach(&self) -> Self {
        self.derived(self.array.clone())
    }

    /// The gradients of this real, one-element tensor for the leaves that it was computed from.
    ///
    /// They are constants. For a gradient that can be differentiated again use
    /// [`grad`](crate::grad), whose result may be part of a loss. Nothing accumulates in the
    /// leaves, and the record lives as long as this tensor does.
    ///
    /// ```
    /// # use sparsa::Tensor;
    /// let w = Tensor::new([1.0, -2.0])?.requires_grad()?;
    /// let gradients = w.square()?.sum(..)?.backward()?;
    /// assert_eq!(gradients.get(&w)?.to_vec::<f64>()?, [2.0, -4.0]);
    /// # Ok::<(), sparsa::Error>(())
    /// ```
    pub fn backward(&self) -> Result<Gradients> {
        let node = named("backward", || {
            self.need_real_scalar()?;
            self.need_no_transform()?;
            self.base_node().ok_or_else(|| Error::no_derivative("the loss depends on no leaf"))
        })?;
        no_grad(|| propagate([(&*node, self.ones_like()?)])).map(Gradients)
    }
}
