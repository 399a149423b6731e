//! The steps that check the pattern of a Jacobian, as primitives, so that they run inside any graph.

use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;

use super::{Probe, Verdict};
use crate::program::{Inputs, Primitive, Residuals, filling};

impl Primitive for Probe {
    fn name(&self) -> &'static str {
        "probe"
    }

    fn is_constant(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| Self::run(self, ctx, inputs.arrays, out))
    }

    fn weigh(&self, scale: &mut Scale) {
        self.matrix.weigh(scale);
    }
}

impl Primitive for Verdict {
    fn name(&self) -> &'static str {
        "verdict"
    }

    fn is_constant(&self) -> bool {
        true
    }

    fn run(&self, _: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| Self::run(self, inputs.arrays[0], out))
    }
}
