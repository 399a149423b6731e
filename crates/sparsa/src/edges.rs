//! Operations on edge lists, which take their indices as data.

use sparsa_base::Context;
use sparsa_base::error::named;
use sparsa_core::ops::Planned;
use sparsa_core::ops::edges::{self, IndexOperand, Propagation};

use crate::planned::run_indexed;
use crate::{Activation, Combine, DType, Error, Reduce, Result, Tensor};

/// The reduction of the slices of `src` along `dim` that have the same `index`, which is a vector.
///
/// The result has a slice for each number up to the greatest index, with zeros where there is none. Ties
/// share the gradient. [`MessagePassing`] has more settings.
///
/// ```
/// # use sparsa::{Reduce, Tensor};
/// let (src, index) = (Tensor::new([1.0, 2.0, 4.0])?, Tensor::new([2, 0, 2])?);
/// assert_eq!(sparsa::scatter(&src, &index, 0, Reduce::Mean)?.to_vec::<f64>()?, [2.0, 0.0, 2.5]);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn scatter(src: &Tensor, index: &Tensor, dim: i64, reduce: Reduce) -> Result<Tensor> {
    MessagePassing::new().reduce(reduce).scatter(src, index, dim)
}

/// The softmax over the slices of `src` along `dim` that have the same `index`.
pub fn scatter_softmax(src: &Tensor, index: &Tensor, dim: i64) -> Result<Tensor> {
    MessagePassing::new().scatter_softmax(src, index, dim)
}

/// For each row of `x`, the sum of `x[source] * edge_attr` over the edges that have it as their target.
///
/// `edge_index` has the shape `[2, edges]`, with the sources first. `edge_attr` has a row for each edge: a
/// number, the first dimensions of a row of `x`, such as its heads, or all of them. No array of messages is
/// formed. [`MessagePassing`] has more settings.
///
/// ```
/// # use sparsa::Tensor;
/// let (edge_index, x) = (Tensor::new([[0, 1, 1], [1, 0, 0]])?, Tensor::new([1.0, 10.0])?);
/// assert_eq!(sparsa::propagate(&edge_index, &x, None)?.to_vec::<f64>()?, [20.0, 1.0]);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn propagate(edge_index: &Tensor, x: &Tensor, edge_attr: Option<&Tensor>) -> Result<Tensor> {
    MessagePassing::new().propagate(edge_index, x, edge_attr)
}

/// The dot product of `x[source]` and `y[target]` along the last dimension, for each edge.
pub fn edge_dot(edge_index: &Tensor, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    MessagePassing::new().edge_dot(edge_index, x, y)
}

/// Row `k` of the result is `x[k] @ weight[index[k]]`, for `weight` of shape `[matrices, in, out]`.
pub fn gather_mm(x: &Tensor, weight: &Tensor, index: &Tensor) -> Result<Tensor> {
    let planned = edges::gather_mm(&Context::default(), [x.shape(), weight.shape()], index.shape());
    run(planned?, &[x, weight], index)
}

fn run(planned: Planned, operands: &[&Tensor], index: &Tensor) -> Result<Tensor> {
    let index = named(planned.program.name(), || as_indices(index))?;
    run_indexed(planned, operands, &index)
}

/// `index` in a dtype that programs take.
pub(crate) fn as_indices(index: &Tensor) -> Result<Tensor> {
    match index.dtype() {
        DType::I32 | DType::I64 => Ok(index.clone()),
        DType::U8 | DType::I8 | DType::I16 => index.to_dtype(DType::I32),
        other => Err(Error::dtype("the index", other, "integers are needed")),
    }
}

/// The settings of [`scatter`], [`scatter_softmax`], [`propagate`] and [`edge_dot`]. An operation reads
/// those that its Python function has.
///
/// ```
/// # use sparsa::{Activation, Combine, MessagePassing, Tensor};
/// let padded = Tensor::new([[0, 1, -1], [1, 0, -1]])?;
/// let (x, edge_attr) = (Tensor::new([1.0, 2.0])?, Tensor::new([0.5, -3.0, 9.0])?);
/// let layer = MessagePassing::new().combine(Combine::Add).activation(Activation::Relu);
/// let sums = layer.ignore_index(-1).propagate(&padded, &x, Some(&edge_attr))?;
/// assert_eq!(sums.to_vec::<f64>()?, [0.0, 1.5]);
/// # Ok::<(), sparsa::Error>(())
/// ```
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct MessagePassing {
    messages: Propagation,
    dim_size: Option<usize>,
    ignore_index: Option<i64>,
}

impl Default for MessagePassing {
    fn default() -> Self {
        let messages = Propagation { combine: Combine::Mul, activation: None, reduce: Reduce::Sum };
        Self { messages, dim_size: None, ignore_index: None }
    }
}

impl MessagePassing {
    /// Sums of products, with no activation and no padding.
    pub fn new() -> Self {
        Self::default()
    }

    /// How the messages or slices of a target are reduced.
    pub fn reduce(self, reduce: Reduce) -> Self {
        Self { messages: Propagation { reduce, ..self.messages }, ..self }
    }

    /// How a source's features are combined with the edge's attribute.
    pub fn combine(self, combine: Combine) -> Self {
        Self { messages: Propagation { combine, ..self.messages }, ..self }
    }

    /// The function that is applied to each message before the reduction.
    pub fn activation(self, activation: Activation) -> Self {
        Self { messages: Propagation { activation: Some(activation), ..self.messages }, ..self }
    }

    /// The number of targets.
    pub fn dim_size(self, dim_size: usize) -> Self {
        Self { dim_size: Some(dim_size), ..self }
    }

    /// The index that marks padding. An edge with it at either end contributes nothing, and gets zeros and a
    /// zero gradient.
    pub fn ignore_index(self, ignore_index: i64) -> Self {
        Self { ignore_index: Some(ignore_index), ..self }
    }

    pub(crate) fn operand<'a>(&self, shape: &'a [usize]) -> IndexOperand<'a> {
        IndexOperand { shape, ignored: self.ignore_index }
    }

    /// These settings with a number of targets, by default the greatest index plus one.
    fn sized(&self, name: &'static str, index: &Tensor) -> Result<Self> {
        let needed = || {
            let all = as_indices(index)?.to_dtype(DType::I64)?.to_vec::<i64>()?;
            let most = all.into_iter().filter(|&own| Some(own) != self.ignore_index).max();
            Ok(most.and_then(|most| usize::try_from(most).ok()).map_or(0, |most| most + 1))
        };
        Ok(self.dim_size(self.dim_size.map_or_else(|| named(name, needed), Ok)?))
    }

    fn targets(&self, name: &'static str) -> Result<usize> {
        let missing = || Error::value("dim_size", "not set", "a plan needs it").during(name);
        self.dim_size.ok_or_else(missing)
    }

    pub(crate) fn plan_scatter(&self, src: &[usize], index: &[usize], dim: i64) -> Result<Planned> {
        let index = (self.operand(index), self.targets("scatter")?);
        edges::scatter(&Context::default(), (src, dim), index, self.messages.reduce)
    }

    pub(crate) fn plan_scatter_softmax(
        &self,
        src: &[usize],
        index: &[usize],
        dim: i64,
    ) -> Result<Planned> {
        let index = (self.operand(index), self.targets("scatter_softmax")?);
        edges::scatter_softmax(&Context::default(), (src, dim), index)
    }

    pub(crate) fn plan_propagate(
        &self,
        x: &[usize],
        edge_attr: Option<&[usize]>,
        edge_index: &[usize],
    ) -> Result<Planned> {
        let index = (self.operand(edge_index), self.dim_size.or(x.first().copied()).unwrap_or(0));
        edges::propagate(&Context::default(), (x, edge_attr), index, self.messages)
    }

    /// [`scatter`] with these settings.
    pub fn scatter(&self, src: &Tensor, index: &Tensor, dim: i64) -> Result<Tensor> {
        let sized = self.sized("scatter", index)?;
        run(sized.plan_scatter(src.shape(), index.shape(), dim)?, &[src], index)
    }

    /// [`scatter_softmax`] with these settings.
    pub fn scatter_softmax(&self, src: &Tensor, index: &Tensor, dim: i64) -> Result<Tensor> {
        let sized = self.sized("scatter_softmax", index)?;
        run(sized.plan_scatter_softmax(src.shape(), index.shape(), dim)?, &[src], index)
    }

    /// [`propagate`] with these settings.
    pub fn propagate(
        &self,
        edge_index: &Tensor,
        x: &Tensor,
        edge_attr: Option<&Tensor>,
    ) -> Result<Tensor> {
        let planned =
            self.plan_propagate(x.shape(), edge_attr.map(Tensor::shape), edge_index.shape())?;
        run(planned, &[x].into_iter().chain(edge_attr).collect::<Vec<_>>(), edge_index)
    }

    /// [`edge_dot`] with these settings.
    pub fn edge_dot(&self, edge_index: &Tensor, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let (shapes, index) = ([x.shape(), y.shape()], self.operand(edge_index.shape()));
        run(edges::edge_dot(&Context::default(), shapes, index)?, &[x, y], edge_index)
    }
}
