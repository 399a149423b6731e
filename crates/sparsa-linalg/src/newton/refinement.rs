//! What finding a root needs beside solves: Newton's decisions, and the step that carries its derivatives.

use sparsa_base::array::Output;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::with_element;
use sparsa_core::primitive::pointwise::scaled_by;
use sparsa_core::program::{Builder, Inputs, Primitive, Residuals, Site, Var, filling};

use super::Newton;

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

/// See [`RootStep`].
pub(crate) fn refining_step(b: &mut Builder, step: &Var) -> Var {
    b.step(RootStep { slope: false }, &[step], step.shape.clone())
}
