//! A program as device forms, with a small program for each step that the host runs.

use std::collections::BTreeMap;
use std::ops::Range;

use sparsa_base::error::Result;

use super::DeviceForm;
use crate::program::{Builder, Primitive, Program, Step, Type, Unfused, Var};

/// A program for a device. Its inputs fill the first registers.
pub struct DeviceProgram {
    /// The type of each register.
    pub types: Vec<Type>,
    /// The steps in order.
    pub steps: Vec<DeviceStep>,
    /// The register of each output.
    pub outputs: Vec<usize>,
}

/// One step of a [`DeviceProgram`].
///
/// No register holds a state. A step that reads one takes the arrays from which that is made, after its
/// own, and its program for the host makes the state or finds it among the residuals.
pub struct DeviceStep {
    /// What the step computes, unless it needs the host.
    pub form: Option<DeviceForm>,
    /// The step as a program, if it has no form or its form may decline. The first input is an empty
    /// array, which gives the working type.
    pub on_host: Option<Program>,
    /// The registers that the step reads.
    pub inputs: Vec<usize>,
    /// The registers that the step fills.
    pub outputs: Range<usize>,
    /// The inputs that are not needed after this step.
    pub freed: Vec<usize>,
}

impl Unfused {
    fn is_array(&self, register: usize) -> bool {
        self.types[register] != Type::State
    }

    fn maker(&self, state: usize) -> &Step {
        let found = self.steps.iter().find(|step| step.outputs.contains(&state));
        found.expect("no input of a program is a state")
    }

    fn arrays_read(&self, step: &Step) -> Vec<usize> {
        let (mut arrays, states): (Vec<_>, Vec<_>) =
            step.inputs.iter().partition(|&&register| self.is_array(register));
        arrays.extend(states.into_iter().flat_map(|state| self.arrays_read(self.maker(state))));
        arrays
    }

    /// Adds `step` to `b`, after the steps that make its states.
    fn rebuild(&self, b: &mut Builder, step: &Step, vars: &mut BTreeMap<usize, Var>) {
        for register in &step.inputs {
            if !vars.contains_key(register) {
                self.rebuild(b, self.maker(*register), vars);
            }
        }
        let inputs: Vec<_> = step.inputs.iter().map(|register| vars[register].clone()).collect();
        let types = self.types[step.outputs.clone()].to_vec();
        vars.extend(step.outputs.clone().zip(b.call(step.primitive.clone(), &inputs, types)));
    }
}

impl Program {
    /// This program for a front end that `implements` the forms of some names.
    pub fn lowered(&self, implements: impl Fn(&str) -> bool) -> Result<DeviceProgram> {
        let form = |primitive: &dyn Primitive| {
            primitive.device_form().filter(|form| implements(form.name()))
        };
        let all = self.with_definitions(&|primitive| form(primitive).is_none())?;
        let (mut is_needed, mut steps) = (vec![false; all.types.len()], Vec::new());
        all.outputs.iter().for_each(|&register| is_needed[register] = true);
        for step in all.steps.iter().rev() {
            let arrays = step.outputs.clone().take_while(|&register| all.is_array(register));
            let outputs = step.outputs.start..step.outputs.start + arrays.count();
            if !is_needed[outputs.clone()].contains(&true) {
                continue;
            }
            let (form, inputs) = (form(&*step.primitive), all.arrays_read(step));
            let mut freed = inputs.clone();
            freed.retain(|&register| !std::mem::replace(&mut is_needed[register], true));
            let on_host = form.as_ref().is_none_or(DeviceForm::may_decline).then(|| {
                let mut b = Builder::default();
                b.input(Type::Values(vec![0]));
                let given = inputs.iter().map(|&input| (input, b.input(all.types[input].clone())));
                let mut vars = given.collect();
                all.rebuild(&mut b, step, &mut vars);
                let made: Vec<_> = outputs.clone().map(|output| vars[&output].clone()).collect();
                b.finish(self.name, &made)
            });
            steps.push(DeviceStep { form, on_host, inputs, outputs, freed });
        }
        steps.reverse();
        Ok(DeviceProgram { types: all.types, steps, outputs: all.outputs })
    }
}
