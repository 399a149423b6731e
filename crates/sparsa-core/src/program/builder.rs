//! Recording the steps of a program: how planners and derivative rules are written.

use std::collections::BTreeMap;
use std::sync::Arc;

use sparsa_base::error::Result;

use super::elementary::Reshape;
use super::lazy::lazy_registers;
use super::{Primitive, Program, Site, Step, Type};

/// A register of the program that is being built. Reshaping is free until a step needs the new
/// shape.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Var {
    register: usize,
    /// The shape in which it is read.
    pub shape: Vec<usize>,
}

impl Var {
    /// This array in another shape with equally many elements.
    #[must_use]
    pub fn reshaped(&self, shape: impl Into<Vec<usize>>) -> Self {
        Self { register: self.register, shape: shape.into() }
    }
}

/// A program under construction. Each primitive's module adds the methods that record it as a step.
#[derive(Debug, Default)]
pub struct Builder {
    inputs: usize,
    types: Vec<Type>,
    steps: Vec<Step>,
    /// The reshapes made so far. Steps fuse only if they read the same register.
    settled: BTreeMap<Var, usize>,
}

impl Builder {
    fn var(&self, register: usize) -> Var {
        Var { register, shape: self.types[register].shape().to_vec() }
    }

    /// Declares the next input, which must be done before the first step. Only a program that will
    /// be inlined into another may take a state.
    pub fn input(&mut self, kind: Type) -> Var {
        assert!(self.steps.is_empty());
        self.inputs += 1;
        self.types.push(kind);
        self.var(self.inputs - 1)
    }

    /// The type of `var` in its present shape.
    pub fn type_of(&self, var: &Var) -> Type {
        self.types[var.register].with_shape(var.shape.clone())
    }

    /// A register that holds `var` in its present shape. It adds a reshape step if one is needed.
    fn settle(&mut self, var: &Var) -> usize {
        if self.types[var.register].shape() == var.shape {
            return var.register;
        }
        if let Some(register) = self.settled.get(var) {
            return *register;
        }
        self.settled.insert(var.clone(), self.types.len());
        let outputs = self.types.len()..self.types.len() + 1;
        self.types.push(self.type_of(var));
        self.steps.push(Step { primitive: Arc::new(Reshape), inputs: vec![var.register], outputs });
        self.types.len() - 1
    }

    /// Adds a step with outputs of these types.
    pub fn call(
        &mut self,
        primitive: Arc<dyn Primitive>,
        inputs: &[Var],
        outputs: Vec<Type>,
    ) -> Vec<Var> {
        let inputs = inputs.iter().map(|input| self.settle(input)).collect();
        let registers = self.types.len()..self.types.len() + outputs.len();
        self.types.extend(outputs);
        self.steps.push(Step { primitive, inputs, outputs: registers.clone() });
        registers.map(|register| self.var(register)).collect()
    }

    /// Adds a step with one output, in the working type.
    pub fn step(&mut self, primitive: impl Primitive, inputs: &[&Var], shape: Vec<usize>) -> Var {
        let inputs: Vec<_> = inputs.iter().copied().cloned().collect();
        self.call(Arc::new(primitive), &inputs, vec![Type::Values(shape)]).remove(0)
    }

    /// Adds a step with one output, which has the dtype of its one `input`.
    pub(super) fn step_keeping_dtype(
        &mut self,
        primitive: impl Primitive,
        input: &Var,
        shape: Vec<usize>,
    ) -> Var {
        let kind = self.type_of(&input.reshaped(shape));
        self.call(Arc::new(primitive), std::slice::from_ref(input), vec![kind]).remove(0)
    }

    /// Adds the steps of `program`, with those that are `chosen` replaced by their definitions.
    pub(crate) fn inline(
        &mut self,
        program: &Program,
        mut vars: Vec<Var>,
        chosen: &dyn Fn(&dyn Primitive) -> bool,
    ) -> Result<Vec<Var>> {
        for step in &program.steps {
            let inputs: Vec<_> =
                step.inputs.iter().map(|&register| vars[register].clone()).collect();
            let types = program.types[step.outputs.clone()].to_vec();
            let outputs = self.call(step.primitive.clone(), &inputs, types);
            let (call, site) = (self.steps.len() - 1, Site { inputs: &inputs, outputs: &outputs });
            let defined = if chosen(&*step.primitive) {
                step.primitive.definition(self, site)?
            } else {
                None
            };
            if defined.is_some() {
                self.steps.remove(call);
            }
            vars.extend(defined.unwrap_or(outputs));
        }
        Ok(program.outputs.iter().map(|&register| vars[register].clone()).collect())
    }

    /// The program with these outputs. Steps that they do not need are removed, and pairs of steps
    /// that have a fused kernel are fused.
    pub fn finish(self, name: &'static str, outputs: &[Var]) -> Program {
        let all = vec![true; self.inputs];
        self.finish_pruned(name, outputs, &all).0
    }

    /// [`Self::finish`], which also removes the inputs that are neither needed nor `kept`. It
    /// returns for each input whether it remains.
    pub(super) fn finish_pruned(
        mut self,
        name: &'static str,
        outputs: &[Var],
        kept: &[bool],
    ) -> (Program, Vec<bool>) {
        let outputs: Vec<_> = outputs.iter().map(|output| self.settle(output)).collect();
        let mut live = kept.to_vec();
        live.resize(self.types.len(), false);
        outputs.iter().for_each(|&register| live[register] = true);
        let mut needed: Vec<Placed> = Vec::new();
        for step in self.steps.into_iter().rev() {
            if !live[step.outputs.clone()].contains(&true) {
                continue;
            }
            step.inputs.iter().for_each(|&register| live[register] = true);
            prepend(&mut needed, step);
        }

        let (mut numbers, mut types) = (vec![usize::MAX; self.types.len()], Vec::new());
        let mut renumber = |numbers: &mut [usize], register: usize| {
            numbers[register] = types.len();
            types.push(self.types[register].clone());
            types.len()
        };
        live.truncate(self.inputs);
        let staying = (0..self.inputs).filter(|&register| live[register]);
        let inputs = staying.fold(0, |_, register| renumber(&mut numbers, register));
        let (mut steps, mut end) = (Vec::with_capacity(needed.len()), inputs);
        for (step, filled) in needed.into_iter().rev() {
            let (inputs, start) = (step.inputs.iter().map(|&r| numbers[r]).collect(), end);
            end = filled.into_iter().fold(end, |_, register| renumber(&mut numbers, register));
            steps.push(Step { primitive: step.primitive, inputs, outputs: start..end });
        }
        let outputs: Vec<_> = outputs.iter().map(|&register| numbers[register]).collect();
        let (lazy, transformed) =
            (lazy_registers(&steps, &outputs, types.len()), Default::default());
        let (widens, memo) = (false, Default::default());
        (Program { name, inputs, types, steps, outputs, lazy, widens, transformed, memo }, live)
    }
}

/// A step with the registers that it fills, which for a fused one need not be consecutive.
type Placed = (Step, Vec<usize>);

/// Puts `step` before the `later` steps, which are listed in reverse order. If it can be fused with
/// one of the next few that does not depend on it, the fused step takes that one's place, and the
/// steps that do depend on it move behind.
fn prepend(later: &mut Vec<Placed>, step: Step) {
    const REACH: usize = 8;
    let (mut derived, mut waiting): (Vec<_>, _) = (step.outputs.clone().collect(), Vec::new());
    for place in (0..later.len()).rev().take(REACH) {
        let (next, filled) = &later[place];
        if next.inputs.iter().any(|register| derived.contains(register)) {
            derived.extend(filled);
            waiting.push(place);
        } else if let Some(fusion) = step.primitive.fused(&step, next) {
            let fused = Step { primitive: fusion.primitive, inputs: fusion.inputs, outputs: 0..0 };
            later[place] = (fused, fusion.outputs);
            let moved: Vec<_> = waiting.into_iter().map(|own| later.remove(own)).collect();
            later.splice(place..place, moved.into_iter().rev());
            return;
        }
    }
    let filled = step.outputs.clone().collect();
    later.push((step, filled));
}

impl Program {
    /// This program with each fused kernel replaced by its definition.
    pub(super) fn unfused(&self) -> Result<Unfused> {
        self.with_definitions(&|_| true)
    }

    /// This program with each `chosen` primitive replaced by its definition, if it has one.
    pub(super) fn with_definitions(
        &self,
        chosen: &dyn Fn(&dyn Primitive) -> bool,
    ) -> Result<Unfused> {
        let mut b = Builder::default();
        let inputs = self.inputs().iter().map(|kind| b.input(kind.clone())).collect();
        let outputs = b.inline(self, inputs, chosen)?;
        let outputs = outputs.iter().map(|output| b.settle(output)).collect();
        Ok(Unfused { types: b.types, steps: b.steps, outputs })
    }
}

/// A program after definitions have been inlined. The output registers of the replaced steps
/// remain, but no step fills them.
#[derive(Debug)]
pub(super) struct Unfused {
    /// The type of each register. The inputs are those of the program.
    pub types: Vec<Type>,
    /// The steps in order.
    pub steps: Vec<Step>,
    /// The register of each output.
    pub outputs: Vec<usize>,
}
