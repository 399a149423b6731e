//! Propagates dependence sets through a program, to detect the sparsity pattern of a Jacobian.

use sparsa_base::array::Input;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;

use super::{Mode, Program, Transform, Type, View};
use crate::dependence::{Ids, Sets};

impl Program {
    /// The dependence sets of the outputs from those of the inputs, where `None` stands for empty
    /// sets. They are propagated through the program's forward derivative, so only linear
    /// primitives need a rule. `index` is the [input of indices](Self::index_input) if it is a constant;
    /// any other may point anywhere.
    pub fn dependence(
        &self,
        ctx: &Context,
        sets: &mut Sets,
        inputs: Vec<Option<Ids>>,
        index: Option<Input>,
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
        let mut is_index = vec![false; plain.types.len()];
        jvp.program.index_input().into_iter().for_each(|input| is_index[input] = true);
        for step in
            plain.steps.iter().filter(|step| matches!(step.primitive.view(), Some(View::Reshape)))
        {
            is_index[step.outputs.start] = is_index[step.inputs[0]];
        }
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
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            let last = step.inputs[step.inputs.len() - 1];
            let exact = match index.filter(|_| is_index[last]) {
                Some(index) => {
                    let index =
                        Input::from_bytes(index.dtype(), plain.types[last].shape(), index.bytes())?;
                    step.primitive.dependence_at(ctx, sets, (&inputs, index), shapes[0])?
                }
                None => None,
            };
            let general = || step.primitive.dependence(ctx, sets, &inputs, &shapes);
            let found = exact.map_or_else(general, |ids| Ok(vec![ids]))?;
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
