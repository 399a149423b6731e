//! Runs the operations that the core has planned.

use sparsa_base::error::named;
use sparsa_base::typing::Conventions;
use sparsa_base::{DType, Operand};
use sparsa_core::ops::{Parts, Planned};
use sparsa_core::program::Residuals;

use crate::engine::apply_program;
use crate::{AnyTensor, Result, SparseTensor, Tensor, dtype};

/// Runs an operation on its operands' values, of which there is at least one.
pub(crate) fn run(planned: Planned, operands: &[&Tensor]) -> Result<AnyTensor> {
    Ok(run_with(planned, operands, &Residuals::default())?.0)
}

/// [`run`] with the residuals of an earlier run. It also returns the residuals of this one.
pub(crate) fn run_with(
    planned: Planned,
    operands: &[&Tensor],
    given: &Residuals,
) -> Result<(AnyTensor, Residuals)> {
    execute(planned, (operands, None), given)
}

/// [`run`] for an operation with a dense result, whose last input is `index`.
pub(crate) fn run_indexed(
    planned: Planned,
    operands: &[&Tensor],
    index: &Tensor,
) -> Result<Tensor> {
    execute(planned, (operands, Some(index)), &Residuals::default())?.0.dense()
}

fn execute(
    planned: Planned,
    (operands, index): (&[&Tensor], Option<&Tensor>),
    given: &Residuals,
) -> Result<(AnyTensor, Residuals)> {
    named(planned.program.name(), || {
        let common =
            operands.iter().map(|operand| operand.dtype()).fold(DType::Bool, dtype::promote);
        let [working, result] =
            planned.types(common, false, Conventions::TORCH)?.map(|dtype| dtype.unwrap_or(common));
        let inputs = operands.iter().map(|operand| operand.to_dtype(working));
        let inputs = inputs.chain(index.cloned().map(Ok));
        let (outputs, left) =
            apply_program(&planned.program, &inputs.collect::<Result<Vec<_>>>()?, given)?;
        let values = outputs[0].to_dtype(result)?;
        let result = match planned.result {
            Operand::Dense(_) => values.into(),
            Operand::Sparse(structure) => SparseTensor::from_parts(structure, values).into(),
        };
        Ok((result, left))
    })
}

/// Plans an operation on several tensors, and runs it.
pub(crate) fn plan_and_run(
    operands: &[AnyTensor],
    plan: impl FnOnce(&[Operand]) -> Result<Planned>,
) -> Result<AnyTensor> {
    let planned: Vec<_> = operands.iter().map(AnyTensor::planned).collect();
    run(plan(&planned)?, &operands.iter().map(AnyTensor::values).collect::<Vec<_>>())
}

/// Plans and runs an operation with a real result, which takes complex `values` as their two parts.
pub(crate) fn run_on_parts(
    values: &Tensor,
    plan: impl FnOnce(Parts) -> Result<Planned>,
) -> Result<AnyTensor> {
    match values.dtype().is_complex() {
        true => run(plan(Parts::Complex)?, &[&values.real()?, &values.imag()?]),
        false => run(plan(Parts::Real)?, &[values]),
    }
}
