//! What finding a root needs beside solves: Newton's decisions, and a limit to its derivatives.

use super::{Inputs, Primitive, Site, filling, unary};
use crate::array::Output;
use crate::dense::Arithmetic;
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::linalg::Newton;
use crate::program::{Builder, Residuals, Var};
use crate::with_element;

impl Primitive for Newton {
    fn name(&self) -> &'static str {
        "newton"
    }

    fn is_constant(&self) -> bool {
        true
    }

    fn run(&self, _: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| Self::run(self, inputs.arrays, out))
    }
}

/// Zeros in the shape of its input, with derivatives that are zero up to the order `most`. One of a
/// higher order fails when it runs: a framework may plan a derivative that nobody asks for.
#[derive(Debug, Clone)]
struct OrderLimit {
    order: usize,
    most: usize,
    reason: String,
}

impl Primitive for OrderLimit {
    fn name(&self) -> &'static str {
        "order_limit"
    }

    fn run(&self, _: &Context, _: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        if self.order > self.most {
            return Err(Error::no_derivative(&self.reason));
        }
        filling(outputs, |out| {
            out.into_bytes().fill(0);
            Ok(())
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        scaled_by(b, Self { order: self.order + 1, ..self.clone() }, site, tangents)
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

/// A step of Newton's method at the root, with zeros where it is not finite, or as a `slope` the ones that
/// are the derivative of that. A start that is a root needs no inverse, but its derivatives do.
#[derive(Debug, Clone, Copy)]
struct RootStep {
    slope: bool,
}

impl Primitive for RootStep {
    fn name(&self) -> &'static str {
        "root_step"
    }

    fn is_constant(&self) -> bool {
        self.slope
    }

    fn run(&self, _: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            with_element!(out.dtype(), T => {
                for (out, &step) in out.into_slice::<T>()?.iter_mut().zip(inputs.arrays[0].as_slice::<T>()?) {
                    *out = match (self.slope, step.is_finite()) {
                        (false, true) => step,
                        (false, false) => 0.0,
                        (true, true) => 1.0,
                        (true, false) => return Err(Error::no_derivative("the Jacobian at the root has no inverse")),
                    };
                }
                Ok(())
            }, [F32: f32, F64: f64], else Err(Error::dtype("the step", out.dtype(), "a real floating type is needed")))
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        scaled_by(b, Self { slope: true }, site, tangents)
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

/// The rule of an elementwise primitive, in either mode, from the primitive that gives its `slope`.
fn scaled_by(
    b: &mut Builder,
    slope: impl Primitive,
    site: Site,
    given: &[Option<Var>],
) -> Result<Vec<Option<Var>>> {
    let input = &site.inputs[0];
    let slope = b.step(slope, &[input], input.shape.clone());
    unary(given, |given| b.arithmetic(Arithmetic::Mul, given, &slope))
}

impl Builder {
    /// `input`, whose derivatives beyond the order `most` are errors for this `reason`.
    pub(crate) fn order_limited(
        &mut self,
        input: &Var,
        most: usize,
        reason: String,
    ) -> Result<Var> {
        let limit = OrderLimit { order: 0, most, reason };
        let zeros = self.step(limit, &[input], input.shape.clone());
        self.arithmetic(Arithmetic::Add, input, &zeros)
    }

    /// See [`RootStep`].
    pub(crate) fn root_step(&mut self, step: &Var) -> Var {
        self.step(RootStep { slope: false }, &[step], step.shape.clone())
    }
}
