//! One branch of a `where`: an array where a condition holds, and zero elsewhere.

use sparsa_base::array::Output;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::{shape, with_element};

use crate::dense;
use crate::dense::{CHEAP, Runs};
use crate::program::{Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, filling};

/// `where((flags != 0) == self.0, values, 0)`, from the inputs `flags` and `values`. A value that
/// does not pass gives zero even if it is NaN or infinite.
#[derive(Debug)]
struct Gate(bool);

impl Primitive for Gate {
    fn name(&self) -> &'static str {
        "gate"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Gate { truth: self.0 })
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        let (flags, values) = (inputs.arrays[0], inputs.arrays[1]);
        filling(outputs, |out| {
            let runs = Runs::broadcast(out.shape(), [flags.shape(), values.shape()]);
            with_element!(out.dtype(), T => {
                let (zero, wanted) = (<T as bytemuck::Zeroable>::zeroed(), self.0);
                let given = (&runs, [flags.as_slice::<T>()?, values.as_slice()?]);
                dense::zip(ctx, given, out.into_slice::<T>()?, CHEAP, move |flag, x| {
                    if (flag != zero) == wanted { x } else { zero }
                })
            })
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        Ok(vec![tangents[1].as_ref().map(|t| b.gate(self.0, &site.inputs[0], t)).transpose()?])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        Ok(vec![None, given[0].as_ref().map(|t| b.gate(self.0, &site.inputs[0], t)).transpose()?])
    }
}

impl Builder {
    /// `where((flags != 0) == truth, values, 0)`. The inputs broadcast.
    pub fn gate(&mut self, truth: bool, flags: &Var, values: &Var) -> Result<Var> {
        let shape = shape::broadcast(&flags.shape, &values.shape)?;
        let [flags, values] =
            [flags, values].map(|var| var.reshaped(shape::padded(&var.shape, shape.len())));
        Ok(self.step(Gate(truth), &[&flags, &values], shape))
    }
}
