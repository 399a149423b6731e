//! Concatenation, and its transpose, the split.

use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::shape;

use crate::dense;
use crate::dependence::{Ids, Sets};
use crate::program::{Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Type, Var, filling};

/// Joins its inputs along an axis. The field is the number of axes after that one.
#[derive(Debug, Clone, Copy)]
struct Concat(usize);

/// Cuts its input into its outputs along an axis. The field is the number of axes after that one.
#[derive(Debug, Clone, Copy)]
struct Split(usize);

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

/// The dependence rule of a primitive that only moves elements: runs its kernel on the ids of their
/// sets.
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

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Concat { axis: -1 - self.0 as isize })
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

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Split { axis: -1 - self.0 as isize })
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
    /// Cuts an array into `count` equal parts along its last axis.
    pub fn split_evenly(&mut self, whole: &Var, count: usize) -> Vec<Var> {
        let mut shape = whole.shape.clone();
        shape[whole.shape.len() - 1] /= count;
        self.call(Arc::new(Split(0)), std::slice::from_ref(whole), vec![Type::Values(shape); count])
    }

    /// Joins arrays, of which there is at least one, along `axis`.
    pub fn concat(&mut self, parts: &[Var], axis: usize) -> Result<Var> {
        let mut shape = parts[0].shape.clone();
        shape[axis] = shape::size(parts.iter().map(|part| part.shape[axis] as u128).sum())?;
        let concat = Arc::new(Concat(shape.len() - 1 - axis));
        Ok(self.call(concat, parts, vec![Type::Values(shape)]).remove(0))
    }
}
