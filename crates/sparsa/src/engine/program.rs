//! Running the core's programs under the autodiff engine. The core gives their derivatives as
//! programs too.

use sparsa_base::Context;
use sparsa_base::remap::Remap;
use sparsa_core::program;
use sparsa_core::program::{Builder, Program, Residuals, Transform, Transformed, Type};

use super::sparsity::mark_outputs;
use super::{Cotangent, Link, Mode, Node, Reverse, newest_level};
use crate::array::Array;
use crate::{Result, Tensor};

/// Runs a program, and traces it at every level that an input depends on.
pub(crate) fn apply_program(
    program: &Program,
    inputs: &[Tensor],
    given: &Residuals,
) -> Result<(Vec<Tensor>, Residuals)> {
    let moved = super::perturbation::moved(inputs)?;
    let inputs = moved.as_deref().unwrap_or(inputs);
    if program.steps().is_empty() {
        let outputs = program.outputs().iter().map(|&input| inputs[input].unchanged());
        return Ok((outputs.collect(), Residuals::default()));
    }
    let Some(level) = newest_level(inputs) else {
        let (ctx, arrays) =
            (Context::default(), inputs.iter().map(|input| input.array.for_program()));
        let (outputs, left) = program.run(&ctx, arrays.collect(), given)?;
        let outputs = outputs
            .into_iter()
            .map(|output| Array::from_program(&ctx, output).map(Tensor::constant));
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        mark_outputs(program, inputs, &mut outputs)?;
        return Ok((outputs, left));
    };
    let (primals, links): (Vec<_>, Vec<_>) = inputs.iter().map(|input| input.split(level)).unzip();
    let (mut outputs, left) = apply_program(program, &primals, given)?;
    let (ends, traced) =
        ([&primals[..], &outputs].concat(), links.iter().map(Option::is_some).collect());
    let derivative = |mode| {
        let derivative = program.transformed(&Transform::Derivative(mode, None))?;
        let read = derivative.signature.reads.iter().map(|&place| ends[place].clone());
        Result::<_>::Ok((read.collect::<Vec<_>>(), derivative))
    };
    if level.mode() == Mode::Forward {
        let (mut operands, jvp) = derivative(program::Mode::Jvp { moving: traced })?;
        operands.extend(links.into_iter().filter_map(|link| link?.tangent()));
        let tangents = apply_program(&jvp.program, &operands, &left)?.0;
        for (&place, tangent) in jvp.signature.yields.iter().zip(tangents) {
            outputs[place] = outputs[place].traced(level, Link::Tangent(tangent));
        }
    } else {
        let (parents, count) =
            (links.into_iter().map(|link| link?.node()).collect::<Vec<_>>(), outputs.len());
        for (place, output) in outputs.iter_mut().enumerate() {
            let given = (0..count).map(|each| each == place).collect();
            let (read, vjp) = derivative(program::Mode::Vjp { wanted: traced.clone(), given })?;
            let rule = reverse(vjp, read, left.clone(), inputs.len());
            *output = output.traced(level, Link::Node(Node::new(parents.clone(), Some(rule))));
        }
    }
    Ok((outputs, left))
}

fn reverse(vjp: Transformed, read: Vec<Tensor>, residuals: Residuals, inputs: usize) -> Reverse {
    Box::new(move |cotangent| {
        let mut terms: Vec<_> = (0..inputs).map(|_| None).collect();
        if let (Some(movement), &[input]) = (Movement::of(&vjp.program), &vjp.signature.yields[..])
        {
            terms[input] = Some(Cotangent::Scattered(movement, cotangent.clone()));
            return Ok(terms);
        }
        // The core's reverse rule is the transpose. The adjoint is that with the cotangent and the
        // result conjugated.
        let operands = [&read[..], &[cotangent.conj()?]].concat();
        let found = apply_program(&vjp.program, &operands, &residuals)?.0;
        for (&input, term) in vjp.signature.yields.iter().zip(found) {
            terms[input] = Some(Cotangent::Whole(term.conj()?));
        }
        Ok(terms)
    })
}

/// A remap of the middle axis of `[outer, _, inner]`, which the tape may join with others.
#[derive(Clone)]
pub(crate) struct Movement {
    pub plan: Remap,
    /// `[outer, inner]`.
    pub around: [usize; 2],
    /// The shape of the result.
    pub shape: Vec<usize>,
}

impl Movement {
    /// The remap that is all that `program` does, if there is one.
    fn of(program: &Program) -> Option<Self> {
        let (mut steps, types) = (program.moving_steps(), program.types());
        let (step, None, [_]) = (steps.next()?, steps.next(), program.inputs()) else {
            return None;
        };
        let (plan, &[outer, _, inner]) =
            (step.primitive.as_remap()?, types[step.inputs[0]].shape())
        else {
            return None;
        };
        Some(Self {
            plan: plan.clone(),
            around: [outer, inner],
            shape: types[program.outputs()[0]].shape().to_vec(),
        })
    }

    pub fn apply(self, values: &Tensor) -> Result<Tensor> {
        let (mut b, [outer, inner]) = (Builder::default(), self.around);
        let input = b.input(Type::Values(values.shape().to_vec()));
        let moved = b.remapped(&self.plan, &input.reshaped([outer, self.plan.sources(), inner]));
        let program = b.finish("backward", &[moved.reshaped(self.shape)]);
        Ok(apply_program(&program, std::slice::from_ref(values), &Residuals::default())?
            .0
            .remove(0))
    }
}
