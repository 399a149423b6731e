//! Optimisers in checkpoints.
//!
//! Each setting is a float64 number under its name. Parameter `K` has `K.steps`, the `K.shape` of its
//! values, a `K.pattern` if it is sparse, and its running sums `K.sums.0` and so on.

use sparsa_base::Operand;

use super::descent::Descent;
use super::state::ParameterState;
use super::{Adam, Sgd};
use crate::checkpoint::{Entries, State, refusal};
use crate::transform::joined;
use crate::{Result, Tensor, Tree, Walker};

macro_rules! saved {
    ($optimizer:ty, |$own:ident| $($key:literal: $setting:expr),+) => {
        /// [`save_tree`](crate::save_tree) stores its settings and its state. Transforms pass over it.
        impl Tree for $optimizer {
            fn walk(&self, walker: &mut Walker) -> Self {
                walker.state(self)
            }
        }

        impl State for $optimizer {
            fn save(&self, name: &str, entries: &mut Entries) -> Result<()> {
                let $own = self;
                $(entries.put(&joined(name, $key), Tensor::new($setting)?)?;)+
                self.descent.save(name, entries)
            }

            fn load(&mut self, name: &str, entries: &mut Entries) -> Result<()> {
                let $own = self;
                $($setting = entries.take(&joined(name, $key))?.item()?;)+
                $own.descent.load(name, entries)
            }
        }
    };
}

saved!(Sgd, |own| "rate": own.descent.rate, "weight_decay": own.descent.weight_decay,
    "momentum": own.momentum);
saved!(Adam, |own| "rate": own.descent.rate, "weight_decay": own.descent.weight_decay,
    "decoupled_weight_decay": own.descent.decoupled_weight_decay, "eps": own.eps,
    "betas.0": own.betas[0], "betas.1": own.betas[1]);

impl Descent {
    fn save(&self, name: &str, entries: &mut Entries) -> Result<()> {
        for (number, (form, state)) in self.forms.iter().flatten().zip(&self.states).enumerate() {
            let name = joined(name, number);
            if let Operand::Sparse(structure) = form {
                entries.put_pattern(&name, structure)?;
            }
            let shape: Vec<_> = form.values_shape().iter().map(|&size| size as i64).collect();
            entries.put(&joined(&name, "shape"), Tensor::from_slice(&shape, &[shape.len()])?)?;
            entries.put(&joined(&name, "steps"), Tensor::new([state.steps])?)?;
            for (place, sum) in state.sums.iter().enumerate() {
                entries.put(&format!("{name}.sums.{place}"), sum.clone())?;
            }
        }
        Ok(())
    }

    fn load(&mut self, name: &str, entries: &mut Entries) -> Result<()> {
        let mut parameters = Vec::new();
        while entries.has(&joined(&joined(name, parameters.len()), "shape")) {
            parameters.push(parameter(&joined(name, parameters.len()), entries)?);
        }
        let (forms, states): (Vec<_>, _) = parameters.into_iter().unzip();
        (self.forms, self.states) = ((!forms.is_empty()).then_some(forms), states);
        Ok(())
    }
}

fn parameter(name: &str, entries: &mut Entries) -> Result<(Operand, ParameterState)> {
    let mut counts = |key| {
        let name = joined(name, key);
        let counts = entries.take_words(&name)?.into_iter().map(usize::try_from);
        counts.collect::<Result<Vec<_>, _>>().map_err(|_| refusal(&name, "it cannot be negative"))
    };
    let (shape, steps) = (counts("shape")?, counts("steps")?);
    let &[steps] = &steps[..] else { return Err(refusal(name, "it needs one count of steps")) };
    let mut state = ParameterState { steps: steps.try_into().unwrap_or(i32::MAX), sums: vec![] };
    while entries.has(&format!("{name}.sums.{}", state.sums.len())) {
        state.sums.push(entries.take(&format!("{name}.sums.{}", state.sums.len()))?);
    }
    match entries.has(&joined(name, "pattern")) {
        true => Ok((Operand::Sparse(entries.take_pattern(name, &shape)?), state)),
        false => Ok((Operand::Dense(shape), state)),
    }
}
