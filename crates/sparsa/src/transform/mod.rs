//! Transforms: derivatives of functions from trees to trees. They nest in any order and depth.

mod gradcheck;
mod jacobian;
mod matching;
mod ravel;
mod sparse;
mod sparse_passes;
mod tree;

use std::fmt;
use std::sync::Arc;

pub use gradcheck::{Gradcheck, gradcheck};
pub use jacobian::{hessian, hvp, jacobian};
pub(crate) use matching::Fit;
pub use ravel::{ravel, unravel};
use sparsa_base::error::named;
pub use sparse::{SparseDerivative, sparse_hessian, sparse_jacobian};
#[cfg(feature = "linalg")]
pub(crate) use sparse_passes::need_real_float;
pub(crate) use tree::Flat;
#[cfg(feature = "io")]
pub(crate) use tree::{Part, joined};
pub use tree::{Tree, Walker};

use crate::engine::{Link, Mode, Node, Scope, propagate};
use crate::{Result, Tensor, dtype};

/// Takes apart the input of the transform `name`.
fn differentiable(name: &'static str, input: &impl Tree) -> Result<Flat> {
    named(name, || {
        let flat = Flat::of(input)?;
        flat.values().try_for_each(|x| dtype::need_differentiable("an input", x.dtype()))?;
        Ok(flat)
    })
}

/// What one call of a function recorded in reverse mode.
struct Recording {
    inputs: Vec<(Arc<Node>, Tensor)>,
    outputs: Flat,
    /// `None` for an output that does not depend on the inputs.
    nodes: Vec<Option<Arc<Node>>>,
}

impl Recording {
    fn of<X: Tree, Y: Tree>(
        name: &'static str,
        f: impl FnOnce(&X) -> Result<Y>,
        input: &X,
    ) -> Result<(Y, Self)> {
        let (flat, scope) = (differentiable(name, input)?, Scope::open(Mode::Reverse));
        let inputs: Vec<_> = flat.values().map(|x| (Node::leaf(), x.detach())).collect();
        let traced = flat.values().zip(&inputs);
        let traced = traced.map(|(x, (leaf, _))| x.traced(scope.level(), Link::Node(leaf.clone())));
        let output = f(&Flat::rebuild(input, traced.collect()))?;
        let outputs = named(name, || Flat::of(&output))?;
        let (values, nodes) = untraced(&outputs, &scope, Link::node);
        Ok((Flat::rebuild(&output, values), Self { inputs, outputs, nodes }))
    }

    /// The inputs' cotangents, from one for the values of each output.
    fn pull(&self, cotangents: Vec<Option<Tensor>>) -> Result<Vec<Tensor>> {
        let seeds = self.nodes.iter().zip(cotangents);
        let leaves = propagate(seeds.filter_map(|(node, seed)| node.as_deref().zip(seed)))?;
        self.inputs.iter().map(|(leaf, input)| leaves.get(leaf, input)).collect()
    }
}

/// The values of a function's outputs as its caller sees them, and their links at its level.
fn untraced<L>(
    outputs: &Flat,
    scope: &Scope,
    link: fn(Link) -> Option<L>,
) -> (Vec<Tensor>, Vec<Option<L>>) {
    let split = outputs.values().map(|output| output.split(scope.level()));
    split.map(|(value, found)| (value.unchanged(), found.and_then(link))).unzip()
}

/// The reverse pass of a function, from [`vjp`]. It can be applied any number of times, and its
/// results can be differentiated.
pub struct Pullback<X> {
    input: X,
    recording: Recording,
}

impl<X> fmt::Debug for Pullback<X> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pullback").finish_non_exhaustive()
    }
}

impl<X: Tree> Pullback<X> {
    /// The gradient of the input, for a cotangent shaped like the function's output.
    ///
    /// `None` stands for zero anywhere in it, and that branch is not computed. The cotangent of a
    /// sparse output may be dense, or sparse on any pattern: it is read at the output's stored
    /// positions. Any other mismatch is an error that names its path.
    pub fn apply(&self, cotangent: &impl Tree) -> Result<X> {
        self.fitted(cotangent, Fit::Strict)
    }

    /// Like [`apply`](Self::apply), but missing keys count as zero, extra keys are ignored,
    /// sequences pair up to the shorter, and a tensor may broadcast or convert to its output.
    pub fn apply_lenient(&self, cotangent: &impl Tree) -> Result<X> {
        self.fitted(cotangent, Fit::Lenient)
    }

    fn fitted(&self, cotangent: &impl Tree, fit: Fit) -> Result<X> {
        let seeds = named("vjp", || self.recording.outputs.pair("cotangent", cotangent, fit))?;
        Ok(Flat::rebuild(&self.input, self.recording.pull(seeds)?))
    }
}

/// Reverse mode: `f(input)`, and the [`Pullback`] that takes cotangents of it to gradients.
///
/// ```
/// # use sparsa::{Tensor, vjp};
/// let (_, pullback) = vjp(|x| Ok((x.square()?, x.exp()?)), &Tensor::new([1.0, 2.0])?)?;
/// let gradient = pullback.apply(&(Tensor::new([1.0, 10.0])?, None::<Tensor>))?;
/// assert_eq!(gradient.to_vec::<f64>()?, [2.0, 40.0]);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn vjp<X: Tree, Y: Tree>(
    f: impl FnOnce(&X) -> Result<Y>,
    input: &X,
) -> Result<(Y, Pullback<X>)> {
    let (output, recording) = Recording::of("vjp", f, input)?;
    Ok((output, Pullback { input: Flat::rebuild(input, Vec::new()), recording }))
}

/// The gradient of a function with one real number as its result. It has the form of `input`, and
/// the gradient of a sparse tensor shares that tensor's pattern.
///
/// For a complex input it is `∂f/∂re + i ∂f/∂im`, as in PyTorch: the direction of steepest ascent.
///
/// ```
/// # use sparsa::{Tensor, grad};
/// let second = grad(|x| grad(|x| x.pow(3), x), &Tensor::new(2.0)?)?;
/// assert_eq!(second.item::<f64>()?, 12.0);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn grad<X: Tree>(f: impl FnOnce(&X) -> Result<Tensor>, input: &X) -> Result<X> {
    Ok(value_and_grad(f, input)?.1)
}

/// `f(input)` and its gradient; see [`grad`].
pub fn value_and_grad<X: Tree>(
    f: impl FnOnce(&X) -> Result<Tensor>,
    input: &X,
) -> Result<(Tensor, X)> {
    let (loss, recording) = Recording::of("grad", f, input)?;
    named("grad", || loss.need_real_scalar())?;
    let gradients = recording.pull(vec![Some(loss.ones_like()?)])?;
    Ok((loss, Flat::rebuild(input, gradients)))
}

/// Forward mode: `f(input)`, and its derivative in the direction `tangent`.
///
/// The tangent is shaped like the input, with the same pattern for a sparse tensor, and with `None`
/// for zero anywhere.
///
/// ```
/// # use sparsa::{Tensor, jvp};
/// let (y, slope) = jvp(|x| x.square(), &Tensor::new(3.0)?, &Tensor::new(0.5)?)?;
/// assert_eq!((y.item::<f64>()?, slope.item::<f64>()?), (9.0, 3.0));
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn jvp<X: Tree, Y: Tree>(
    f: impl FnOnce(&X) -> Result<Y>,
    input: &X,
    tangent: &impl Tree,
) -> Result<(Y, Y)> {
    let flat = differentiable("jvp", input)?;
    let tangents = named("jvp", || flat.pair("tangent", tangent, Fit::Exact))?;
    let scope = Scope::open(Mode::Forward);
    let duals = flat.values().zip(tangents).map(|(x, tangent)| match tangent {
        Some(tangent) => x.traced(scope.level(), Link::Tangent(tangent)),
        None => x.clone(),
    });
    let output = f(&Flat::rebuild(input, duals.collect()))?;
    let (values, tangents) = untraced(&named("jvp", || Flat::of(&output))?, &scope, Link::tangent);
    let tangents = tangents.into_iter().zip(&values);
    let tangents = tangents.map(|(t, y)| t.map_or_else(|| y.zeros_like(), |t| Ok(t.unchanged())));
    let tangents = Flat::rebuild(&output, tangents.collect::<Result<_>>()?);
    Ok((Flat::rebuild(&output, values), tangents))
}
