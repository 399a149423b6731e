//! The autodiff engine.
//!
//! Each running transform has a [`Level`], and a tensor carries one [`Trace`] for each level that
//! it depends on, the newest on top. [`apply`] strips the newest level from an operation's inputs,
//! applies the operation to what is left, and calls its rule for that level's mode. Rules are
//! written in tensor operations, which the older levels trace in turn. That gives every order in
//! every mix of modes, and no level ever sees another's perturbation.
//!
//! A [`DenseOp`] is an operation on dense tensors. Operations on sparse ones are programs of the
//! core, which has their rules: see [`apply_program`].

mod level;
mod perturbation;
mod program;
mod sparsity;
mod tape;

use std::sync::Arc;

pub use level::no_grad;
pub(crate) use level::{Level, Mode, Scope};
pub(crate) use perturbation::with_moved_inputs;
pub(crate) use program::apply_program;
pub(crate) use sparsity::Dependence;
pub(crate) use tape::{Cotangent, Leaves, Node, propagate};

use crate::array::Array;
use crate::dtype::is_differentiable;
use crate::{Result, Tensor};

/// An operation on dense tensors, with its own kernel and derivative rules.
///
/// Rules must use differentiable tensor operations.
pub(crate) trait DenseOp {
    /// Computes the result from the inputs' numbers.
    fn run(&self, inputs: &[Tensor]) -> Result<Array>;

    /// The output's tangent. At least one input has a tangent; `None` is zero.
    fn tangent(&self, call: Application, tangents: &[Option<Tensor>]) -> Result<Tensor>;

    /// The reverse rule, which holds what it needs of the call and no more.
    fn reverse(&self, call: Application, wanted: Vec<bool>) -> Reverse;

    /// Which elements of the inputs each one of the output reads.
    fn dependence(&self) -> Dependence<'_>;
}

/// Takes the output's cotangent to one for each input, of that input's shape and type, or `None`
/// where it is zero or not wanted. For complex numbers it is the adjoint of the tangent rule under
/// the real inner product, as in PyTorch.
pub(crate) type Reverse = Box<dyn Fn(&Tensor) -> Result<Vec<Option<Cotangent>>> + Send + Sync>;

/// The inputs and the output of one operation, without the level whose rule is being called.
#[derive(Clone, Copy)]
pub(crate) struct Application<'a> {
    pub inputs: &'a [Tensor],
    pub output: &'a Tensor,
}

/// A reverse rule from one for a single input, which gets the input's number and the cotangent.
pub(crate) fn per_input(
    wanted: Vec<bool>,
    rule: impl Fn(usize, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Reverse {
    Box::new(move |cotangent| {
        let each = |(input, wanted): (usize, &bool)| {
            wanted.then(|| rule(input, cotangent).map(Cotangent::Whole)).transpose()
        };
        wanted.iter().enumerate().map(each).collect()
    })
}

/// The sum of `term` over the inputs that have a tangent, in the shape of the output.
pub(crate) fn sum_of_terms(
    call: Application,
    tangents: &[Option<Tensor>],
    term: impl Fn(usize, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let mut sum = None;
    for (input, tangent) in tangents.iter().enumerate() {
        if let Some(tangent) = tangent {
            accumulate(&mut sum, term(input, tangent)?)?;
        }
    }
    sum.map_or_else(|| call.output.zeros_like(), |sum| sum.expand(call.output.shape()))
}

fn accumulate(sum: &mut Option<Tensor>, term: Tensor) -> Result<()> {
    *sum = Some(match sum.take() {
        Some(sum) => sum.add(term)?,
        None => term,
    });
    Ok(())
}

/// How a tensor depends on the inputs of one level.
pub(crate) struct Trace {
    level: Level,
    link: Link,
    /// The trace of the next older level.
    below: Option<Arc<Trace>>,
}

#[derive(Clone)]
pub(crate) enum Link {
    Tangent(Tensor),
    Node(Arc<Node>),
}

impl Link {
    pub fn tangent(self) -> Option<Tensor> {
        if let Self::Tangent(tangent) = self { Some(tangent) } else { None }
    }

    pub fn node(self) -> Option<Arc<Node>> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }
}

impl Tensor {
    fn traces(&self) -> impl Iterator<Item = &Arc<Trace>> {
        std::iter::successors(self.trace.as_ref(), |trace| trace.below.as_ref())
    }

    fn with_trace(&self, trace: Option<&Arc<Trace>>) -> Self {
        Self { array: self.array.clone(), trace: trace.cloned() }
    }

    fn newest_visible(&self) -> Option<&Arc<Trace>> {
        self.traces().find(|trace| trace.level.is_visible())
    }

    /// The newest level that is still running, even if `no_grad` hides it.
    pub(crate) fn open_level(&self) -> Option<&Level> {
        self.traces().map(|trace| &trace.level).find(|level| level.is_open())
    }

    /// Whether operations on this tensor are not traced, here and now.
    pub(crate) fn is_constant(&self) -> bool {
        self.newest_visible().is_none()
    }

    /// The result of an operation that changes nothing. Unlike a clone, it obeys `no_grad`.
    pub(crate) fn unchanged(&self) -> Self {
        self.with_trace(self.newest_visible())
    }

    /// This tensor as `level` sees it, which is newer than all of its own.
    pub(crate) fn traced(&self, level: &Level, link: Link) -> Self {
        let trace = Trace { level: level.clone(), link, below: self.newest_visible().cloned() };
        Self { array: self.array.clone(), trace: Some(Arc::new(trace)) }
    }

    /// The tensor as older levels see it, and its link at `level`.
    pub(crate) fn split(&self, level: &Level) -> (Self, Option<Link>) {
        match self.traces().find(|trace| trace.level <= *level) {
            Some(trace) if trace.level == *level => {
                (self.with_trace(trace.below.as_ref()), Some(trace.link.clone()))
            }
            older => (self.with_trace(older), None),
        }
    }
}

fn newest_level(inputs: &[Tensor]) -> Option<&Level> {
    inputs.iter().filter_map(Tensor::newest_visible).map(|trace| &trace.level).max()
}

/// Applies an operation, and traces it at every level that an input depends on.
pub(crate) fn apply(op: &dyn DenseOp, inputs: &[Tensor]) -> Result<Tensor> {
    let moved = perturbation::moved(inputs)?;
    let inputs = moved.as_deref().unwrap_or(inputs);
    let marked = sparsity::with_tracked_marked(inputs);
    let inputs = marked.as_deref().unwrap_or(inputs);
    let Some(level) = newest_level(inputs) else {
        return sparsity::marked(op, inputs, op.run(inputs)?).map(Tensor::constant);
    };
    let (primals, links): (Vec<_>, Vec<_>) = inputs.iter().map(|input| input.split(level)).unzip();
    let output = apply(op, &primals)?;
    if !is_differentiable(output.dtype()) {
        return Ok(output);
    }
    let (call, links) = (Application { inputs: &primals, output: &output }, links.into_iter());
    let link = match level.mode() {
        Mode::Forward => {
            let tangents: Vec<_> = links.map(|link| link?.tangent()).collect();
            Link::Tangent(op.tangent(call, &tangents)?)
        }
        Mode::Reverse => {
            let parents: Vec<_> = links.map(|link| link?.node()).collect();
            let rule = op.reverse(call, parents.iter().map(Option::is_some).collect());
            Link::Node(Node::new(parents, Some(rule)))
        }
    };
    Ok(output.traced(level, link))
}
