//! Broadcasting, and its transpose, the sum over axes.

use sparsa_base::array::Output;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::shape;

use crate::dense;
use crate::dependence::{Ids, Sets};
use crate::program::{
    Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, filling, unary,
};

/// Repeats its input along the axes of size 1 at which its output is longer.
#[derive(Debug)]
struct Expand;

impl Primitive for Expand {
    fn name(&self) -> &'static str {
        "expand"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Expand)
    }

    fn is_expansion(&self) -> bool {
        true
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

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Sum)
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

impl Builder {
    /// Broadcasts to `shape`.
    pub fn expand(&mut self, input: &Var, shape: &[usize]) -> Var {
        let input = input.reshaped(shape::padded(&input.shape, shape.len()));
        if input.shape == shape {
            input
        } else {
            self.step_keeping_dtype(Expand, &input, shape.to_vec())
        }
    }

    /// Sums over the axes at which `shape`, which has as many axes as the input, has size 1.
    pub fn sum_to(&mut self, input: &Var, shape: &[usize]) -> Var {
        if input.shape == shape { input.clone() } else { self.step(Sum, &[input], shape.to_vec()) }
    }
}
