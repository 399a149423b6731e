//! Batching (`vmap`). Every primitive accepts extra leading axes, so none needs a batching rule.

use sparsa_base::error::Result;

use super::transform::check_flags;
use super::{Builder, Program, Type, Var};

impl Program {
    /// See [`Transform::Vmap`](super::Transform::Vmap).
    pub(super) fn batched(&self, size: usize, batched: &[bool]) -> Result<Self> {
        check_flags(batched, self.inputs)?;
        let leading = |size: usize, shape: &[usize]| [&[size], shape].concat();
        let typed = |kind: &Type, batched: bool| match batched {
            true => kind.with_shape(leading(size, kind.shape())),
            false => kind.clone(),
        };
        // An input that is not batched gets the axis too, with size 1 if the primitive broadcasts.
        let with_axis =
            |b: &mut Builder, (var, batched): &(Var, bool), broadcasts: bool| match *batched
                || b.type_of(var) == Type::State
            {
                true => var.clone(),
                false => b.expand(var, &leading(if broadcasts { 1 } else { size }, &var.shape)),
            };
        let mut b = Builder::default();
        let inputs = self.inputs().iter().zip(batched);
        let mut vars: Vec<_> =
            inputs.map(|(kind, &flag)| (b.input(typed(kind, flag)), flag)).collect();
        for step in &self.steps {
            let batched = step.inputs.iter().any(|&register| vars[register].1);
            let inputs = step.inputs.iter().map(|&register| match batched {
                true => with_axis(&mut b, &vars[register], step.primitive.broadcasts()),
                false => vars[register].0.clone(),
            });
            let inputs: Vec<_> = inputs.collect();
            let types = self.types[step.outputs.clone()].iter().map(|kind| typed(kind, batched));
            let outputs = b.call(step.primitive.clone(), &inputs, types.collect());
            vars.extend(outputs.into_iter().map(|output| (output, batched)));
        }
        let outputs =
            self.outputs.iter().map(|&register| with_axis(&mut b, &vars[register], false));
        let outputs: Vec<_> = outputs.collect();
        Ok(b.finish(self.name, &outputs))
    }
}
