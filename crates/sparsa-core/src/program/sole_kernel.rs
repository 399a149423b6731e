//! Fast path for a program that is one kernel between reshapes, as most products and reductions are.
//!
//! On small operands, the registers of a general run would cost more than the kernel.

use sparsa_base::array::{Input, Output};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;

use super::{Array, Inputs, Placement, Program, Residuals, Step};

type Placed<'a> = (Placement, &'a mut [u8]);

impl Program {
    /// The only kernel, if it can read `inputs` and write `outputs` where they lie.
    pub(super) fn sole_kernel(&self, inputs: &[Array], outputs: &[Placed]) -> Option<&Step> {
        let mut steps = self.moving_steps();
        let step = steps.next().filter(|step| step.primitive.view().is_none())?;
        let is_direct = steps.next().is_none()
            && !(self.widens && inputs.iter().any(|input| input.dtype().size() == 2))
            && step.primitive.as_lazy_kernel().is_none()
            && inputs.iter().all(|input| input.irregular_strides().is_none())
            && outputs.iter().map(|output| output.0.register).eq(step.outputs.clone());
        is_direct.then_some(step)
    }

    /// Runs the `step` that [`Self::sole_kernel`] has found.
    pub(super) fn run_sole_kernel(
        &self,
        ctx: &Context,
        step: &Step,
        inputs: &[Array],
        residuals: &Residuals,
        outputs: Vec<Placed>,
    ) -> Result<Residuals> {
        let working = self.working_type(inputs)?;
        let mut arrays = Vec::with_capacity(step.inputs.len());
        for &register in &step.inputs {
            let (input, shape) = (&inputs[self.origin(register)], self.types[register].shape());
            arrays.push(Input::from_bytes(input.dtype(), shape, input.bytes())?);
        }
        let mut results = Vec::with_capacity(outputs.len());
        for (placement, bytes) in outputs {
            let kind = &self.types[placement.register];
            results.push(Output::from_bytes(kind.dtype(working), kind.shape(), bytes)?);
        }
        let inputs = Inputs { arrays: &arrays, states: &Residuals::default(), residuals };
        step.primitive.run(ctx, inputs, results)
    }
}
