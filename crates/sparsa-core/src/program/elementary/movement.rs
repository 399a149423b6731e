//! Dense primitives that move, repeat or sum elements. Each is linear, so it is its own forward rule.

use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::shape;

use crate::dense;
use crate::dependence::{Ids, Sets};
use crate::program::{Builder, Inputs, Primitive, Residuals, Site, Type, Var, filling, unary};

/// How an array is another one with no element moved.
#[derive(Debug, Clone, Copy)]
pub enum View<'a> {
    /// The same elements in row-major order.
    Reshape,
    /// The last axes in this order.
    Permute(&'a [usize]),
}

impl View<'_> {
    fn apply(self, b: &mut Builder, input: &Var, shape: &[usize]) -> Var {
        match self {
            Self::Reshape => input.reshaped(shape),
            Self::Permute(order) => b.permute(input, order),
        }
    }

    /// The array of shape `shape` of which `output` is this view.
    pub(crate) fn undo(self, b: &mut Builder, output: &Var, shape: &[usize]) -> Var {
        match self {
            Self::Reshape => output.reshaped(shape),
            Self::Permute(order) => b.permute(output, &shape::inverse(order)),
        }
    }
}

/// Gives its input the shape of its output.
#[derive(Debug)]
pub struct Reshape;

/// Reorders the last axes.
#[derive(Debug)]
pub struct Permute(pub Vec<usize>);

macro_rules! views {
    ($($type:ty, $name:literal, |$this:pat_param| $view:expr;)+) => {$(
        impl Primitive for $type {
            fn name(&self) -> &'static str {
                $name
            }

            fn run(&self, _: &Context, _: Inputs, _: Vec<Output>) -> Result<Residuals> {
                unreachable!("a view has no kernel")
            }

            fn view(&self) -> Option<View<'_>> {
                let $this = self;
                Some($view)
            }

            fn jvp(&self, b: &mut Builder, site: Site, tangents: &[Option<Var>]) -> Result<Vec<Option<Var>>> {
                let $this = self;
                unary(tangents, |tangent| Ok($view.apply(b, tangent, &site.outputs[0].shape)))
            }

            fn vjp(&self, b: &mut Builder, site: Site, given: &[Option<Var>], _: &[bool]) -> Result<Vec<Option<Var>>> {
                let $this = self;
                unary(given, |given| Ok($view.undo(b, given, &site.inputs[0].shape)))
            }
        }
    )+};
}

views! {
    Reshape, "reshape", |_| View::Reshape;
    Permute, "permute", |this| View::Permute(&this.0);
}

/// Repeats its input along the axes of size 1 at which its output is longer.
#[derive(Debug)]
struct Expand;

impl Primitive for Expand {
    fn name(&self) -> &'static str {
        "expand"
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        let input = inputs.arrays[0];
        filling(outputs, |out| dense::copy(ctx, input.bytes(), shape::strides(input.shape()), out))
    }

    fn jvp(&self, _: &mut Builder, _: Site, tangents: &[Option<Var>]) -> Result<Vec<Option<Var>>> {
        Ok(tangents.to_vec())
    }

    fn vjp(
        &self,
        _: &mut Builder,
        _: Site,
        given: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        Ok(given.to_vec())
    }
}

/// Sums over the axes at which its output has size 1.
#[derive(Debug)]
struct Sum;

impl Primitive for Sum {
    fn name(&self) -> &'static str {
        "sum"
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| dense::sum(ctx, inputs.arrays[0], out))
    }

    fn dependence(
        &self,
        ctx: &Context,
        sets: &mut Sets,
        inputs: &[Ids],
        shapes: &[&[usize]],
    ) -> Result<Vec<Ids>> {
        Ok(vec![sets.reduced(ctx, &inputs[0], shapes[0])?])
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        unary(tangents, |tangent| Ok(b.sum_to(tangent, &site.outputs[0].shape)))
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        unary(given, |given| Ok(b.expand(given, &site.inputs[0].shape)))
    }
}

/// Joins its inputs along the axis that this many others follow.
#[derive(Debug, Clone, Copy)]
pub struct Concat(pub usize);

/// Cuts its input into its outputs, along the axis that this many others follow.
#[derive(Debug, Clone, Copy)]
pub struct Split(pub usize);

/// `parts` joined, with zeros in the shape of `like` for those that are missing.
fn joined(
    b: &mut Builder,
    after: usize,
    parts: &[Option<Var>],
    like: &[Var],
) -> Result<Vec<Option<Var>>> {
    let parts = parts
        .iter()
        .zip(like)
        .map(|(part, like)| part.clone().unwrap_or_else(|| b.full(0.0, &like.shape)));
    let parts: Vec<_> = parts.collect();
    Ok(vec![Some(b.concat(&parts, like[0].shape.len() - 1 - after)?)])
}

/// `whole` cut into the shapes of `like`.
fn cut(
    b: &mut Builder,
    after: usize,
    whole: &[Option<Var>],
    like: &[Var],
) -> Result<Vec<Option<Var>>> {
    let types = like.iter().map(|part| Type::Values(part.shape.clone())).collect();
    let whole: Vec<_> = whole.iter().flatten().cloned().collect();
    Ok(b.call(Arc::new(Split(after)), &whole, types).into_iter().map(Some).collect())
}

/// Runs a kernel that only moves elements on the numbers of their sets.
fn moved(
    primitive: &dyn Primitive,
    ctx: &Context,
    inputs: &[Ids],
    shapes: &[&[usize]],
) -> Result<Vec<Ids>> {
    let arrays =
        inputs.iter().map(|ids| Input::new::<i32>(bytemuck::cast_slice(ids.items()), ids.shape()));
    let (arrays, none) = (arrays.collect::<Result<Vec<_>>>()?, Residuals::default());
    let mut made = shapes.iter().map(|shape| Ids::empty(shape)).collect::<Result<Vec<_>>>()?;
    let outputs = made.iter_mut().zip(shapes).map(|(ids, shape)| {
        Output::new::<i32>(
            bytemuck::cast_slice_mut(Arc::make_mut(&mut ids.items).as_mut_slice()),
            shape,
        )
    });
    let inputs = Inputs { arrays: &arrays, states: &none, residuals: &none };
    primitive.run(ctx, inputs, outputs.collect::<Result<_>>()?)?;
    Ok(made)
}

impl Primitive for Concat {
    fn name(&self) -> &'static str {
        "concat"
    }

    fn dependence(
        &self,
        ctx: &Context,
        _: &mut Sets,
        inputs: &[Ids],
        shapes: &[&[usize]],
    ) -> Result<Vec<Ids>> {
        moved(self, ctx, inputs, shapes)
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            dense::concat(ctx, inputs.arrays, out.shape().len() - 1 - self.0, out)
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        joined(b, self.0, tangents, site.inputs)
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        cut(b, self.0, given, site.inputs)
    }
}

impl Primitive for Split {
    fn name(&self) -> &'static str {
        "split"
    }

    fn dependence(
        &self,
        ctx: &Context,
        _: &mut Sets,
        inputs: &[Ids],
        shapes: &[&[usize]],
    ) -> Result<Vec<Ids>> {
        moved(self, ctx, inputs, shapes)
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        let whole = inputs.arrays[0];
        dense::split(ctx, whole, whole.shape().len() - 1 - self.0, outputs)
            .map(|()| Residuals::default())
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        cut(b, self.0, tangents, site.outputs)
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        joined(b, self.0, given, site.outputs)
    }
}

impl Builder {
    /// A step that keeps the element type of `input`.
    fn moved_by(&mut self, primitive: impl Primitive, input: &Var, shape: Vec<usize>) -> Var {
        let kind = self.type_of(&input.reshaped(shape));
        self.call(Arc::new(primitive), std::slice::from_ref(input), vec![kind]).remove(0)
    }

    /// Puts the last axes in the order `order`.
    pub fn permute(&mut self, input: &Var, order: &[usize]) -> Var {
        let (lead, last) = input.shape.split_at(input.shape.len() - order.len());
        let shape = [lead, &shape::select(last, order)].concat();
        if order.iter().filter(|&&axis| last[axis] != 1).is_sorted() {
            return input.reshaped(shape);
        }
        self.moved_by(Permute(order.to_vec()), input, shape)
    }

    /// Broadcasts to `shape`.
    pub fn expand(&mut self, input: &Var, shape: &[usize]) -> Var {
        let input = input.reshaped(shape::padded(&input.shape, shape.len()));
        if input.shape == shape { input } else { self.moved_by(Expand, &input, shape.to_vec()) }
    }

    /// Sums over the axes at which `shape`, of the same rank, has size 1.
    pub fn sum_to(&mut self, input: &Var, shape: &[usize]) -> Var {
        if input.shape == shape { input.clone() } else { self.step(Sum, &[input], shape.to_vec()) }
    }

    /// Joins arrays, of which there is at least one, along `axis`.
    pub fn concat(&mut self, parts: &[Var], axis: usize) -> Result<Var> {
        let mut shape = parts[0].shape.clone();
        shape[axis] = shape::size(parts.iter().map(|part| part.shape[axis] as u128).sum())?;
        let concat = Arc::new(Concat(shape.len() - 1 - axis));
        Ok(self.call(concat, parts, vec![Type::Values(shape)]).remove(0))
    }
}
