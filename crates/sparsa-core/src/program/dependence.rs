//! Propagates dependence sets through a program, to detect the sparsity pattern of a Jacobian.

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;

use super::{Mode, Program, Transform, Type};
use crate::dependence::{Ids, Sets};

impl Program {
    /// The dependence sets of the outputs from those of the inputs, where `None` stands for empty
    /// sets. They are propagated through the program's forward derivative, so only linear
    /// primitives need a rule.
    pub fn dependence(
        &self,
        ctx: &Context,
        sets: &mut Sets,
        inputs: Vec<Option<Ids>>,
    ) -> Result<Vec<Option<Ids>>> {
        let moving = inputs.iter().map(Option::is_some).collect();
        let jvp = self.transformed(&Transform::Derivative(Mode::Jvp { moving }, None))?;
        let plain = jvp.program.unfused()?;
        let mut registers = vec![None; jvp.signature.reads.len()];
        registers.extend(inputs.into_iter().filter(Option::is_some));
        for (ids, kind) in registers.iter().zip(&plain.types) {
            if let Some(ids) = ids.as_ref().filter(|ids| ids.shape() != kind.shape()) {
                return Err(Error::shape("the sets", ids.shape(), "the plan needs another"));
            }
        }
        registers.resize(plain.types.len(), None);
        for step in plain.steps.iter().filter(|step| !step.primitive.is_constant()) {
            if step.inputs.iter().all(|&register| registers[register].is_none()) {
                continue;
            }
            let inputs = step.inputs.iter().map(|&register| {
                registers[register]
                    .clone()
                    .map_or_else(|| Ids::empty(plain.types[register].shape()), Ok)
            });
            let shapes: Vec<_> =
                plain.types[step.outputs.clone()].iter().map(Type::shape).collect();
            let found = step.primitive.dependence(
                ctx,
                sets,
                &inputs.collect::<Result<Vec<_>>>()?,
                &shapes,
            )?;
            registers[step.outputs.clone()]
                .iter_mut()
                .zip(found)
                .for_each(|(slot, ids)| *slot = Some(ids));
        }
        let mut outputs = vec![None; self.outputs.len()];
        for (&place, &register) in jvp.signature.yields.iter().zip(&plain.outputs) {
            outputs[place].clone_from(&registers[register]);
        }
        Ok(outputs)
    }
}
