//! The elementwise functions of real numbers that norms are made of: magnitudes and their powers.
//!
//! Neither function is differentiable at zero. There every derivative is defined as zero, so that a
//! stored zero or an empty row gives no NaN.

use num_traits::Float;
use sparsa_base::array::Output;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;

use crate::dense::{self, Arithmetic, CHEAP, COSTLY, Runs};
use crate::field::with_real;
use crate::program::{
    Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, filling, per_input, sum_of_terms,
    unary,
};

/// `|x|` of one input, or `|x + iy|` of two that have the same shape.
#[derive(Debug)]
struct Magnitude;

impl Magnitude {
    /// `t` times the partial derivative for one input. It serves both modes.
    fn scale(b: &mut Builder, site: Site, input: usize, t: &Var) -> Result<Var> {
        let (x, magnitude) = (&site.inputs[input], &site.outputs[0]);
        let is_positive = b.by_sign(magnitude, [1.0, 0.0]);
        let slope = match site.inputs {
            [_] => b.by_sign(x, [1.0, -1.0]),
            _ => {
                // The divisor is 1 where the magnitude is 0, so that higher derivatives stay finite.
                let ones = b.by_sign(magnitude, [0.0, 1.0]);
                let divisor = b.arithmetic(Arithmetic::Add, magnitude, &ones)?;
                b.arithmetic(Arithmetic::Div, x, &divisor)?
            }
        };
        let t = b.gate(true, &is_positive, t)?;
        b.arithmetic(Arithmetic::Mul, &t, &slope)
    }
}

impl Primitive for Magnitude {
    fn name(&self) -> &'static str {
        "magnitude"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Magnitude)
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            let (dtype, x) = (out.dtype(), inputs.arrays[0]);
            with_real!(dtype, T => match inputs.arrays.get(1) {
                None => dense::map(ctx, x.as_slice()?, out.into_slice()?, CHEAP, T::abs),
                Some(y) => {
                    let runs = Runs::broadcast(out.shape(), [x.shape(), y.shape()]);
                    let parts = (&runs, [x.as_slice()?, y.as_slice()?]);
                    dense::zip(ctx, parts, out.into_slice()?, COSTLY, T::hypot)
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
        Ok(vec![sum_of_terms(b, tangents, |b, input, t| Self::scale(b, site, input, t))?])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        per_input(given, wanted, |input, t| Self::scale(b, site, input, t))
    }
}

/// A non-negative input to this power, but 0 where the input is 0, whatever the exponent.
#[derive(Debug)]
struct Power(f64);

impl Power {
    fn fill<T: Float + bytemuck::Pod + Send + Sync>(
        &self,
        ctx: &Context,
        input: &[T],
        out: &mut [T],
    ) -> Result<()> {
        macro_rules! map {
            ($cost:expr, |$x:ident| $power:expr) => {
                dense::map(
                    ctx,
                    input,
                    out,
                    $cost,
                    |$x| if $x.is_zero() { T::zero() } else { $power },
                )
            };
        }
        let exponent = T::from(self.0).expect("a float converts to any other");
        // The exponents of the usual norms and of their derivatives need no call of `pow`.
        match self.0 {
            0.0 => map!(CHEAP, |x| T::one()),
            0.5 => map!(4 * CHEAP, |x| x.sqrt()),
            -0.5 => map!(8 * CHEAP, |x| x.sqrt().recip()),
            1.0 => map!(CHEAP, |x| x),
            2.0 => map!(CHEAP, |x| x * x),
            3.0 => map!(CHEAP, |x| x * x * x),
            _ => map!(COSTLY, |x| x.powf(exponent)),
        }
    }
}

impl Primitive for Power {
    fn name(&self) -> &'static str {
        "power"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Power { exponent: self.0 })
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn is_constant(&self) -> bool {
        self.0 == 0.0
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            let dtype = out.dtype();
            with_real!(dtype, T => self.fill::<T>(ctx, inputs.arrays[0].as_slice()?, out.into_slice()?))
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        unary(tangents, |t| {
            let (x, t) = (&site.inputs[0], b.gate(true, &site.inputs[0], t)?);
            let lower = b.power(x, self.0 - 1.0);
            let slope = b.scaled(&lower, self.0)?;
            b.arithmetic(Arithmetic::Mul, &t, &slope)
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
    /// The magnitudes of a real array, or of a complex one that is given as its two `parts`.
    pub fn magnitude(&mut self, parts: &[Var]) -> Var {
        self.step(Magnitude, &parts.iter().collect::<Vec<_>>(), parts[0].shape.clone())
    }

    /// A non-negative `input` to the power `exponent`, but 0 where the input is 0.
    pub fn power(&mut self, input: &Var, exponent: f64) -> Var {
        self.step(Power(exponent), &[input], input.shape.clone())
    }
}
