//! The rectifier `max(x, 0)`.

use sparsa_base::array::Output;
use sparsa_base::element::{bf16, f16};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::with_element;

use crate::dense::{self, CHEAP};
use crate::program::{
    Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, filling, unary,
};

#[derive(Debug)]
struct Relu;

impl Primitive for Relu {
    fn name(&self) -> &'static str {
        "relu"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Relu)
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            let dtype = out.dtype();
            with_element!(dtype, T => {
                let (x, zero) = (inputs.arrays[0].as_slice()?, T::default());
                dense::map(ctx, x, out.into_slice()?, CHEAP, move |x: T| if x <= zero { zero } else { x })
            }, [I32: i32, I64: i64, F16: f16, BF16: bf16, F32: f32, F64: f64],
            else Err(Error::dtype("the input", dtype, "a real type is needed")))
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        unary(tangents, |t| b.gate(true, &site.outputs[0], t))
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        self.jvp(b, site, given)
    }
}

impl Builder {
    /// `max(x, 0)`, which keeps a NaN and has a zero derivative at zero.
    pub fn relu(&mut self, x: &Var) -> Var {
        self.step(Relu, &[x], x.shape.clone())
    }
}
