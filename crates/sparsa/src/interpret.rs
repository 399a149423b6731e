//! Runs the programs that the core's planners return. Every step is a differentiable operation, so
//! no planned operation needs a derivative rule.

use sparsa_core::error::named;
use sparsa_core::program::{Action, Arithmetic, Program, Step};
use sparsa_core::{DType, Operand};

use crate::engine::apply;
use crate::primitive::{Linear, Movement, SegmentSoftmax, Solver, Trilinear};
use crate::{AnyTensor, Result, SparseTensor, Tensor, dtype};

/// Runs `program` on its operands' values, of which there is at least one.
pub(crate) fn run(program: Program, operands: &[&Tensor]) -> Result<AnyTensor> {
    named(program.name, || {
        let common =
            operands.iter().map(|operand| operand.dtype()).fold(DType::Bool, dtype::promote);
        let [working, result] = dtype::typed(program.typing, common);
        program.check(working)?;
        let registers = operands.iter().map(|operand| operand.to_dtype(working));
        let mut registers = registers.collect::<Result<Vec<_>>>()?;
        for step in &program.steps {
            let inputs: Vec<_> =
                step.inputs.iter().map(|&input| registers[input].clone()).collect();
            registers.push(perform(step, &inputs, working)?);
        }
        let values = registers[program.output].to_dtype(result)?;
        Ok(match program.result {
            Operand::Dense(_) => values.into(),
            Operand::Sparse(structure) => SparseTensor::from_parts(structure, values).into(),
        })
    })
}

/// Plans an operation on several tensors, and runs it.
pub(crate) fn plan_and_run(
    operands: &[AnyTensor],
    plan: impl FnOnce(&[Operand]) -> Result<Program>,
) -> Result<AnyTensor> {
    let planned: Vec<_> = operands.iter().map(AnyTensor::planned).collect();
    run(plan(&planned)?, &operands.iter().map(AnyTensor::values).collect::<Vec<_>>())
}

fn perform(Step { action, shape, .. }: &Step, inputs: &[Tensor], dtype: DType) -> Result<Tensor> {
    match action {
        Action::Reshape => inputs[0].reshaped(shape),
        Action::Permute(order) => Linear::Permute(order.clone()).apply(&inputs[0]),
        Action::Expand => inputs[0].expand(shape),
        Action::Sum(axes) => {
            let mut kept = inputs[0].shape().to_vec();
            axes.iter().for_each(|&axis| kept[axis] = 1);
            inputs[0].sum_to(&kept)?.reshaped(shape)
        }
        Action::Concat(axis) => Tensor::cat(inputs, *axis as i64),
        Action::Arithmetic(Arithmetic::Add) => inputs[0].add(&inputs[1]),
        Action::Arithmetic(Arithmetic::Sub) => inputs[0].sub(&inputs[1]),
        Action::Arithmetic(Arithmetic::Mul) => inputs[0].mul(&inputs[1]),
        Action::Arithmetic(Arithmetic::Div) => inputs[0].div(&inputs[1]),
        Action::Constant(numbers) => Tensor::from_slice(numbers, shape)?.to_dtype(dtype),
        Action::Remap { plan, outer, inner } => {
            let (plan, around, shape) = (plan.clone(), [*outer, *inner], shape.clone());
            Linear::Move(Movement { plan, around, shape }).apply(&inputs[0])
        }
        Action::Product(product, omit) => {
            apply(&Trilinear::new(product, *omit, shape, inputs), inputs)
        }
        Action::Linalg(plan) => Solver(plan.clone()).apply(inputs),
        Action::Softmax(segments, kind) => apply(&SegmentSoftmax(segments.clone(), *kind), inputs),
    }
}
