//! The check that a mask in a block layout has no padding.

use sparsa_base::array::Output;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;

use crate::program::{Builder, DeviceForm, Inputs, Primitive, Residuals, Var, filling};

/// Checks that booleans of shape `[…, entries]` are all true, and fails otherwise. The output, of
/// shape `[…]`, is true.
#[derive(Debug)]
struct WholeBlocks;

impl Primitive for WholeBlocks {
    fn name(&self) -> &'static str {
        "whole_blocks"
    }

    fn is_constant(&self) -> bool {
        true
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::AllTrue)
    }

    fn run(&self, _: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        if inputs.arrays[0].bytes().contains(&0) {
            return Err(Error::value(
                "the mask",
                "in blocks that hold zeros, which may be padding",
                "only booleans can mask those out; give `mask != 0` to do that, or the mask's \
                 pattern to attend to whole blocks, with any scores to add as the `bias`",
            ));
        }
        filling(outputs, |out| {
            out.into_bytes().fill(1);
            Ok(())
        })
    }
}

impl Builder {
    pub(crate) fn whole_blocks(&mut self, flags: &Var) -> Var {
        self.step(WholeBlocks, &[flags], Vec::new())
    }
}
