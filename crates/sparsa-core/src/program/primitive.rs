//! The [`Primitive`] trait, and helpers for writing derivative rules.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::Scale;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::remap::Remap;

use super::{Builder, DeviceForm, LazyKernel, Residuals, Step, Var, View};
use crate::dependence::{Ids, Sets};

/// A kernel with its plan, and its derivatives.
///
/// A primitive has any number of inputs and outputs, each of a [`Type`](crate::program::Type).
/// `vmap` reaches the kernel as extra leading axes, equally many on every array. So a primitive
/// counts axes from the last.
pub trait Primitive: Any + Debug + Send + Sync {
    /// The name of the primitive, for error messages and tests. No behaviour may depend on it.
    fn name(&self) -> &'static str;

    /// Overwrites the `outputs` that are arrays, and returns those that are states.
    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals>;

    /// Forward mode: the tangent of each output, from that of each input. `None` stands for zero,
    /// and at least one input has a tangent. A result may have any shape that broadcasts to its
    /// output's.
    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let _ = (b, site, tangents);
        Err(Error::no_derivative(format!("{} has no rule for forward mode", self.name())))
    }

    /// Reverse mode: the transpose of [`Self::jvp`], with nothing conjugated. Inputs that are not
    /// `wanted` need no cotangent. The caller sums each result over the axes along which its input
    /// was broadcast.
    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        cotangents: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        let _ = (b, site, cotangents, wanted);
        Err(Error::no_derivative(format!("{} has no rule for reverse mode", self.name())))
    }

    /// For a fused kernel, its definition: the same outputs, computed by simpler primitives. A
    /// primitive with a definition needs no derivative rules and no device form.
    fn definition(&self, b: &mut Builder, site: Site) -> Result<Option<Vec<Var>>> {
        let _ = (b, site);
        Ok(None)
    }

    /// The operation that stands in for this primitive on a device without our kernels. With `None`
    /// its [definition](Self::definition) runs there, and without that too, the host runs this step.
    fn device_form(&self) -> Option<DeviceForm> {
        None
    }

    /// For detecting the sparsity of a Jacobian: the set of inputs on which each output element
    /// depends, from those sets for the primitive's inputs. Only inputs in which the primitive is
    /// linear have nonempty sets. By default a dense primitive is taken to be elementwise, and any
    /// other to read all elements for each output.
    fn dependence(
        &self,
        ctx: &Context,
        sets: &mut Sets,
        inputs: &[Ids],
        shapes: &[&[usize]],
    ) -> Result<Vec<Ids>> {
        let all: Vec<_> = inputs.iter().collect();
        let each = shapes.iter().map(|shape| match self.view() {
            Some(View::Reshape) => Ok(inputs[0].reshaped(shape)),
            Some(View::Permute(order)) => inputs[0].permuted(ctx, order),
            None if self.is_dense() => sets.union(ctx, &all, shape),
            None => sets.dense(ctx, &all, shape),
        });
        each.collect()
    }

    /// [`Self::dependence`] for a primitive with one output of this `shape`, whose last input is the
    /// constant `index`. With `None`, that general rule applies.
    fn dependence_at(
        &self,
        ctx: &Context,
        sets: &mut Sets,
        (inputs, index): (&[Ids], Input),
        shape: &[usize],
    ) -> Result<Option<Ids>> {
        let _ = (ctx, sets, inputs, index, shape);
        Ok(None)
    }

    /// Whether [`Self::jvp`] and [`Self::vjp`] are used although there is a definition, because
    /// they lead to fused kernels too.
    fn has_rules(&self) -> bool {
        false
    }

    /// Whether all derivatives are zero wherever they exist. Such a primitive needs no rules.
    fn is_constant(&self) -> bool {
        false
    }

    /// A fused kernel for this primitive's step `own` and a later step `next`, which does not
    /// depend on it.
    fn fused(&self, own: &Step, next: &Step) -> Option<Fusion> {
        let _ = (own, next);
        None
    }

    /// Whether the kernel broadcasts leading axes of size 1. Otherwise all inputs must have the
    /// same leading axes.
    fn broadcasts(&self) -> bool {
        false
    }

    /// Whether this is an operation on dense arrays alone, which reads no indices of a pattern.
    fn is_dense(&self) -> bool {
        self.view().is_some()
    }

    /// The view that the output is of the input, if the primitive moves no element. [`Self::run`]
    /// is then not called.
    fn view(&self) -> Option<View<'_>> {
        None
    }

    /// The plan, if this primitive is a plain gather or scatter. A gather of a few elements reads a
    /// strided input in place, and the Rust API's tape joins scatters into one.
    fn as_remap(&self) -> Option<&Remap> {
        None
    }

    /// Whether the primitive only repeats its input along axes of size 1.
    fn is_expansion(&self) -> bool {
        false
    }

    /// The kernel, if it reads inputs where they lie. [`Self::run`] is then not called.
    fn as_lazy_kernel(&self) -> Option<&dyn LazyKernel> {
        None
    }

    /// Whether the kernel reads 16-bit floats and accumulates them in float32, so that a program of this
    /// one step need not convert its operands first.
    fn accumulates_halves(&self) -> bool {
        false
    }

    /// Adds the memory of the plan to `scale`, for the budget of the caches.
    fn weigh(&self, scale: &mut Scale) {
        let _ = scale;
    }
}

/// What a kernel reads.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// The inputs that are arrays, in order.
    pub arrays: &'a [Input<'a>],
    /// The inputs that are states.
    pub states: &'a Residuals,
    /// The states of an earlier run. One of them may be what this kernel would compute.
    pub residuals: &'a Residuals,
}

/// The inputs and outputs of the step that a rule differentiates or defines.
#[derive(Debug, Clone, Copy)]
pub struct Site<'a> {
    /// The step's inputs.
    pub inputs: &'a [Var],
    /// The step's outputs.
    pub outputs: &'a [Var],
}

/// A fused step that replaces two others.
#[derive(Debug)]
pub struct Fusion {
    /// The fused kernel.
    pub primitive: Arc<dyn Primitive>,
    /// The registers that the fused step reads.
    pub inputs: Vec<usize>,
    /// The output registers of both steps, in the order in which the fused step fills them.
    pub outputs: Vec<usize>,
}

/// Runs the kernel of a primitive whose only output is an array.
pub fn filling(
    outputs: Vec<Output>,
    kernel: impl FnOnce(Output) -> Result<()>,
) -> Result<Residuals> {
    outputs.into_iter().next().map_or(Ok(()), kernel).map(|()| Residuals::default())
}

/// The rule, forward or reverse, of a primitive with one input and one output.
pub fn unary(
    given: &[Option<Var>],
    rule: impl FnOnce(&Var) -> Result<Var>,
) -> Result<Vec<Option<Var>>> {
    Ok(vec![given[0].as_ref().map(rule).transpose()?])
}

/// The forward rule of a primitive with one output: the sum of a `term` for each input's tangent.
pub fn sum_of_terms(
    b: &mut Builder,
    tangents: &[Option<Var>],
    term: impl Fn(&mut Builder, usize, &Var) -> Result<Var>,
) -> Result<Option<Var>> {
    let mut sum = None;
    for (input, tangent) in tangents.iter().enumerate() {
        if let Some(tangent) = tangent {
            let term = term(b, input, tangent)?;
            b.accumulate(&mut sum, term)?;
        }
    }
    Ok(sum)
}

/// The reverse rule of a primitive with one output: calls `rule` with each wanted input's index and
/// the output's cotangent.
pub fn per_input(
    cotangents: &[Option<Var>],
    wanted: &[bool],
    mut rule: impl FnMut(usize, &Var) -> Result<Var>,
) -> Result<Vec<Option<Var>>> {
    let each = |(input, &wanted): (usize, &bool)| {
        cotangents[0].as_ref().filter(|_| wanted).map(|given| rule(input, given)).transpose()
    };
    wanted.iter().enumerate().map(each).collect()
}
