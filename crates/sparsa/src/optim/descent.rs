//! What all optimisers share: pairing gradients with parameters, decay, and taking a step whole.

use sparsa_base::Operand;

use super::memory::Memory;
use super::rows::{Patch, Touched};
use crate::setting::need_below;
use crate::transform::{Fit, Flat};
use crate::{Error, Result, Tensor, Tree};

/// The direction in which a parameter descends, from its gradient as real numbers.
type Rule<'a> = &'a dyn Fn(Tensor, &mut Memory) -> Result<Tensor>;

#[derive(Debug, Clone, Default)]
pub(super) struct Descent {
    pub rate: f64,
    pub weight_decay: f64,
    pub decoupled_weight_decay: f64,
    /// The shapes and patterns of the parameters, once a step has been taken.
    forms: Option<Vec<Operand>>,
    memories: Vec<Memory>,
}

/// What a step does to one parameter and its memory.
enum Change {
    None,
    Whole(Tensor, Memory),
    Rows(Patch),
}

impl Descent {
    pub fn new(rate: f64) -> Self {
        Self { rate, ..Self::default() }
    }

    /// Changes nothing unless every parameter can be updated.
    pub fn step<P: Tree>(
        &mut self,
        parameters: &mut P,
        gradients: &impl Tree,
        rule: Rule,
    ) -> Result<()> {
        let flat = Flat::of(parameters)?;
        let gradients = flat.paired("gradients", gradients, Fit::Rows)?;
        need_below("rate", self.rate, f64::INFINITY)?;
        need_below("weight_decay", self.weight_decay, f64::INFINITY)?;
        need_below("decoupled_weight_decay", self.decoupled_weight_decay, f64::INFINITY)?;
        let forms: Vec<_> = flat.leaves.iter().map(|leaf| leaf.planned()).collect();
        if self.forms.as_ref().is_some_and(|earlier| *earlier != forms) {
            let expected = "their shapes and patterns must stay the same; start a new optimiser";
            return Err(Error::value(
                "the tree of parameters",
                "not that of the last step",
                expected,
            ));
        }
        self.memories.resize(forms.len(), Memory::default());
        let each = flat.values().zip(gradients).zip(&self.memories);
        let changes = each.map(|((x, gradient), memory)| match gradient {
            None => Ok(Change::None),
            Some(gradient) => {
                self.change(x, gradient.values(), Touched::by(&gradient)?, memory, rule)
            }
        });
        let changes = changes.collect::<Result<Vec<_>>>()?;

        // Rows are written in place, for which the tree must let go of their tensors.
        let mut values: Vec<_> = flat.values().cloned().collect();
        let stand_in = Tensor::new(false)?;
        let held = values.iter().zip(&changes).map(|(x, change)| match change {
            Change::Rows(_) => stand_in.clone(),
            _ => x.clone(),
        });
        *parameters = Flat::rebuild(parameters, held.collect());
        drop(flat);
        let done = self.commit(&mut values, changes);
        *parameters = Flat::rebuild(parameters, values);
        done.map(|()| self.forms = Some(forms))
    }

    fn commit(&mut self, values: &mut [Tensor], changes: Vec<Change>) -> Result<()> {
        for ((x, memory), change) in values.iter_mut().zip(&mut self.memories).zip(&changes) {
            if let Change::Rows(_) = change {
                std::iter::once(x).chain(&mut memory.sums).try_for_each(|x| x.array.unshare())?;
            }
        }
        for ((x, memory), change) in values.iter_mut().zip(&mut self.memories).zip(changes) {
            match change {
                Change::None => {}
                Change::Whole(new, remembered) => (*x, *memory) = (new, remembered),
                Change::Rows(patch) => patch.write(x, memory),
            }
        }
        Ok(())
    }

    fn change(
        &self,
        x: &Tensor,
        gradient: &Tensor,
        touched: Option<Touched>,
        memory: &Memory,
        rule: Rule,
    ) -> Result<Change> {
        let is_leaf = x.is_leaf();
        if is_leaf {
            gradient.need_no_transform()?;
        }
        let [x, gradient] = [x, gradient].map(|x| if is_leaf { x.detach() } else { x.clone() });
        let (new, memory) = match touched {
            None => self.updated(&x, &gradient, memory.clone(), rule)?,
            Some(touched) => {
                let (rows, remembered) = touched.read(&x, memory)?;
                let (rows, remembered) = self.updated(&rows, &gradient, remembered, rule)?;
                let patch = Patch::new(touched, rows, remembered, memory)?;
                if patch.is_constant() {
                    return Ok(Change::Rows(patch));
                }
                patch.applied(&x, memory)?
            }
        };
        Ok(Change::Whole(if is_leaf { new.new_leaf() } else { new }, memory))
    }

    fn updated(
        &self,
        x: &Tensor,
        gradient: &Tensor,
        mut memory: Memory,
        rule: Rule,
    ) -> Result<(Tensor, Memory)> {
        let mut wide = x.to_dtype(x.dtype().accumulator())?;
        let mut gradient = gradient.to_dtype(wide.dtype())?;
        if self.weight_decay != 0.0 {
            gradient = gradient.add(wide.mul(self.weight_decay)?)?;
        }
        if self.decoupled_weight_decay != 0.0 {
            wide = wide.mul(1.0 - self.rate * self.decoupled_weight_decay)?;
        }
        memory.steps = memory.steps.saturating_add(1);
        let direction = match x.dtype().is_complex() {
            true => rule(gradient.view_as_real()?, &mut memory)?.view_as_complex()?,
            false => rule(gradient, &mut memory)?,
        };
        Ok((wide.sub(direction.mul(self.rate)?)?.to_dtype(x.dtype())?, memory))
    }
}
