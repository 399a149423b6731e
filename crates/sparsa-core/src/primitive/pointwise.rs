//! Elementwise functions that planners and derivative rules need.

use sparsa_base::array::Output;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;

use crate::dense;
use crate::dense::{Arithmetic, CHEAP};
use crate::field::{Field, with_field};
use crate::program::{
    Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, filling, unary,
};

#[derive(Debug, Clone, Copy)]
enum Pointwise {
    /// Linear over the real numbers, and its own transpose.
    Conj,
    Sqrt,
}

impl Primitive for Pointwise {
    fn name(&self) -> &'static str {
        ["conj", "sqrt"][*self as usize]
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(match self {
            Self::Conj => DeviceForm::Conj,
            Self::Sqrt => DeviceForm::Sqrt,
        })
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            with_field!(out.dtype(), T => {
                let (input, is_complex) = (inputs.arrays[0].as_slice::<T>()?, out.dtype().is_complex());
                let root = |x: T| T::from_complex(if is_complex { x.to_complex().sqrt() } else { x.real().sqrt().into() });
                match self {
                    Self::Conj => dense::map(ctx, input, out.into_slice()?, CHEAP, T::conjugate),
                    Self::Sqrt => dense::map(ctx, input, out.into_slice()?, 8 * CHEAP, root),
                }
            })
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        unary(tangents, |tangent| match self {
            Self::Conj => Ok(b.conj(tangent)),
            Self::Sqrt => {
                let twice = b.scaled(&site.outputs[0], 2.0)?;
                b.arithmetic(Arithmetic::Div, tangent, &twice)
            }
        })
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
    /// The complex conjugate.
    pub fn conj(&mut self, input: &Var) -> Var {
        self.step(Pointwise::Conj, &[input], input.shape.clone())
    }

    /// The square root.
    pub fn sqrt(&mut self, input: &Var) -> Var {
        self.step(Pointwise::Sqrt, &[input], input.shape.clone())
    }

    /// The product with a constant.
    pub fn scaled(&mut self, input: &Var, factor: f64) -> Result<Var> {
        let factor = self.full(factor, &[]);
        self.arithmetic(Arithmetic::Mul, input, &factor)
    }
}

/// The derivative rule, forward or reverse, of an elementwise primitive whose derivative the
/// primitive `slope` computes.
pub fn scaled_by(
    b: &mut Builder,
    slope: impl Primitive,
    site: Site,
    given: &[Option<Var>],
) -> Result<Vec<Option<Var>>> {
    let input = &site.inputs[0];
    let slope = b.step(slope, &[input], input.shape.clone());
    unary(given, |given| b.arithmetic(Arithmetic::Mul, given, &slope))
}
