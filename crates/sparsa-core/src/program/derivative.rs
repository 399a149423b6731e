//! Differentiating a program, by the rules of its primitives.
//!
//! A derivative takes the program's inputs and outputs, and recomputes any intermediate that its
//! rules read. Such intermediates are cheap: whatever is costly is an output, or a
//! [`State`](super::State), which is saved among the residuals.

use sparsa_base::error::{Error, Result};

use super::transform::check_flags;
use super::{Builder, Mode, Primitive, Program, Signature, Site, Step, Type, Unfused, Var};

/// An array for each register, where `None` stands for zero.
type Linear = Vec<Option<Var>>;

fn flagged(flags: &[bool]) -> impl Iterator<Item = usize> {
    (0..flags.len()).filter(|&place| flags[place])
}

impl Program {
    pub(super) fn derivative(
        &self,
        mode: &Mode,
        signature: Option<&Signature>,
    ) -> Result<(Self, Signature)> {
        let plain = self.with_definitions(&|primitive| !primitive.has_rules())?;
        let (inputs, outputs) = ((0..self.inputs).collect::<Vec<_>>(), &plain.outputs);
        let ends = [&inputs[..], outputs].concat();
        // Derivatives flow from the seeds among `sources` to the `targets`.
        let (sources, seeds, targets, moving) = match mode {
            Mode::Jvp { moving } => (&inputs, moving, outputs, moving),
            Mode::Vjp { wanted, given } => (outputs, given, &inputs, wanted),
        };
        check_flags(seeds, sources.len())?;
        check_flags(moving, self.inputs)?;
        let fits = |places: &[usize], len: usize| {
            places.is_sorted_by(|a, b| a < b) && places.iter().all(|&place| place < len)
        };
        if signature
            .is_some_and(|s| !(fits(&s.reads, ends.len()) && fits(&s.yields, targets.len())))
        {
            return Err(Error::value(
                "a derivative's signature",
                "damaged",
                "the plan needs another",
            ));
        }
        let known =
            |place: usize| signature.is_none_or(|signature| signature.reads.contains(&place));

        let mut b = Builder::default();
        let given: Vec<_> =
            ends.iter().map(|&register| b.input(plain.types[register].clone())).collect();
        let seeds: Vec<_> = flagged(seeds)
            .map(|k| (sources[k], b.input(plain.types[sources[k]].clone())))
            .collect();
        let mut kept: Vec<_> = (0..ends.len()).map(|k| signature.is_some() && known(k)).collect();
        kept.resize(ends.len() + seeds.len(), true);

        let mut primals: Linear = vec![None; plain.types.len()];
        let offered = (0..ends.len()).filter(|&place| known(place));
        offered.rev().for_each(|place| primals[ends[place]] = Some(given[place].clone()));
        let primals = plain.replay(&mut b, primals, &given[..self.inputs]);
        let mut linear: Linear = vec![None; plain.types.len()];
        for (register, seed) in seeds {
            b.accumulate(&mut linear[register], seed)?;
        }
        match mode {
            Mode::Jvp { .. } => plain.push_forward(&mut b, &primals, &mut linear)?,
            Mode::Vjp { wanted, .. } => plain.pull_back(&mut b, &primals, wanted, &mut linear)?,
        }

        let found = |place: usize| match mode {
            Mode::Vjp { wanted, .. } if !wanted[place] => None,
            _ => linear[targets[place]].clone(),
        };
        let nonzero: Vec<_> = (0..targets.len()).filter(|&place| found(place).is_some()).collect();
        let yields = signature.map_or(nonzero, |signature| signature.yields.clone());
        let results = yields.iter().map(|&place| {
            found(place).unwrap_or_else(|| b.full(0.0, plain.types[targets[place]].shape()))
        });
        let results: Vec<_> = results.collect();
        let (program, staying) = b.finish_pruned(self.name, &results, &kept);
        let reads: Vec<_> = flagged(&staying[..ends.len()]).collect();
        if !reads.iter().all(|&place| known(place)) {
            return Err(Error::no_derivative("an operand that it needs was not kept"));
        }
        Ok((program, Signature { reads, yields }))
    }
}

impl Builder {
    /// Adds the derivative of `function` at `inputs`, from the `seeds` that `mode` names, without fused
    /// kernels. It gives the tangent of the result, or the cotangent of each input that is wanted.
    pub fn derivative_of<'a>(
        &mut self,
        function: impl FnOnce(&mut Self, &[Var]) -> Result<Var>,
        inputs: &'a [Var],
        mode: &Mode,
        seeds: impl IntoIterator<Item = &'a Var>,
    ) -> Result<Vec<Var>> {
        self.derivative_of_many(|b, own| Ok(vec![function(b, own)?]), inputs, mode, seeds)
    }

    /// A reverse rule for a `primitive`: the transpose of its forward rule.
    pub fn transposed_jvp(
        &mut self,
        primitive: &dyn Primitive,
        site: Site,
        given: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Linear> {
        // The rule is linear in the tangents, so any arrays of their shapes can stand for them.
        let (inputs, ends) = (site.inputs.len(), site.inputs.len() + site.outputs.len());
        let all: Vec<_> = [site.inputs, site.outputs]
            .concat()
            .into_iter()
            .chain(flagged(wanted).map(|k| site.inputs[k].clone()))
            .collect();
        let rule = |b: &mut Self, own: &[Var]| {
            let mut rest = own[ends..].iter().cloned();
            let tangents: Linear =
                wanted.iter().map(|&wanted| wanted.then(|| rest.next()).flatten()).collect();
            let found = primitive.jvp(
                b,
                Site { inputs: &own[..inputs], outputs: &own[inputs..ends] },
                &tangents,
            )?;
            let each = found.into_iter().zip(&own[inputs..]).take(given.len());
            Ok(each
                .map(|(tangent, like)| tangent.unwrap_or_else(|| b.full(0.0, &like.shape)))
                .collect())
        };
        let mode = Mode::Vjp {
            wanted: (0..all.len()).map(|k| k >= ends).collect(),
            given: given.iter().map(Option::is_some).collect(),
        };
        let mut found =
            self.derivative_of_many(rule, &all, &mode, given.iter().flatten())?.into_iter();
        Ok(wanted.iter().map(|&wanted| wanted.then(|| found.next()).flatten()).collect())
    }

    fn derivative_of_many<'a>(
        &mut self,
        function: impl FnOnce(&mut Self, &[Var]) -> Result<Vec<Var>>,
        inputs: &'a [Var],
        mode: &Mode,
        seeds: impl IntoIterator<Item = &'a Var>,
    ) -> Result<Vec<Var>> {
        let mut inner = Self::default();
        let own: Vec<_> = inputs.iter().map(|input| inner.input(self.type_of(input))).collect();
        let results = function(&mut inner, &own)?;
        let yields =
            if let Mode::Vjp { wanted, .. } = mode { flagged(wanted).collect() } else { vec![0] };
        let signature = Signature { reads: (0..inputs.len()).collect(), yields };
        let derivative = inner.finish("", &results).derivative(mode, Some(&signature))?.0;
        self.inline(&derivative, inputs.iter().chain(seeds).cloned().collect(), &|_| true)
    }
}

impl Unfused {
    /// The primal value of every register: the one in `known` if it is there, and otherwise
    /// recomputed from `inputs`.
    fn replay(&self, b: &mut Builder, mut known: Linear, inputs: &[Var]) -> Linear {
        // A view can be inverted, so an output also gives the array that it is a view of.
        for step in self.steps.iter().rev().filter(|step| step.primitive.view().is_some()) {
            let (input, output) = (step.inputs[0], known[step.outputs.start].clone());
            if let (None, Some(output), true) = (&known[input], output, input >= inputs.len()) {
                known[input] = step
                    .primitive
                    .view()
                    .map(|view| view.undo(b, &output, self.types[input].shape()));
            }
        }
        for (known, input) in known.iter_mut().zip(inputs) {
            known.get_or_insert_with(|| input.clone());
        }
        for step in &self.steps {
            let types = self.types[step.outputs.clone()].to_vec();
            let outputs =
                b.call(step.primitive.clone(), &vars(&known, step.inputs.iter().copied()), types);
            for (known, output) in known[step.outputs.clone()].iter_mut().zip(outputs) {
                known.get_or_insert(output);
            }
        }
        known
    }

    fn is_differentiable(&self, step: &Step) -> bool {
        let mut types = self.types[step.outputs.clone()].iter();
        !step.primitive.is_constant() && types.any(|kind| matches!(kind, Type::Values(_)))
    }

    fn push_forward(&self, b: &mut Builder, primals: &Linear, tangents: &mut Linear) -> Result<()> {
        for step in self.steps.iter().filter(|step| self.is_differentiable(step)) {
            let given: Linear =
                step.inputs.iter().map(|&register| tangents[register].clone()).collect();
            if given.iter().any(Option::is_some) {
                let (inputs, outputs) = site(primals, step);
                let found =
                    step.primitive.jvp(b, Site { inputs: &inputs, outputs: &outputs }, &given)?;
                for ((slot, tangent), output) in
                    tangents[step.outputs.clone()].iter_mut().zip(found).zip(&outputs)
                {
                    *slot = tangent.map(|tangent| b.expand(&tangent, &output.shape));
                }
            }
        }
        Ok(())
    }

    fn pull_back(
        &self,
        b: &mut Builder,
        primals: &Linear,
        wanted: &[bool],
        cotangents: &mut Linear,
    ) -> Result<()> {
        let mut active = wanted.to_vec();
        active.resize(self.types.len(), false);
        for step in &self.steps {
            let reached = !step.primitive.is_constant()
                && step.inputs.iter().any(|&register| active[register]);
            for register in step.outputs.clone() {
                active[register] = reached && matches!(self.types[register], Type::Values(_));
            }
        }
        for step in self.steps.iter().rev() {
            let given = cotangents[step.outputs.clone()].to_vec();
            let wanted: Vec<_> = step.inputs.iter().map(|&register| active[register]).collect();
            if !(given.iter().any(Option::is_some) && wanted.contains(&true)) {
                continue;
            }
            let (inputs, outputs) = site(primals, step);
            let found = step.primitive.vjp(
                b,
                Site { inputs: &inputs, outputs: &outputs },
                &given,
                &wanted,
            )?;
            for ((&register, cotangent), input) in step.inputs.iter().zip(found).zip(&inputs) {
                if let Some(cotangent) = cotangent.filter(|_| active[register]) {
                    let cotangent = b.sum_to(&cotangent, &input.shape);
                    b.accumulate(&mut cotangents[register], cotangent)?;
                }
            }
        }
        Ok(())
    }
}

fn vars(known: &Linear, registers: impl Iterator<Item = usize>) -> Vec<Var> {
    registers.map(|r| known[r].clone().expect("a register is filled before it is read")).collect()
}

fn site(primals: &Linear, step: &Step) -> (Vec<Var>, Vec<Var>) {
    (vars(primals, step.inputs.iter().copied()), vars(primals, step.outputs.clone()))
}
