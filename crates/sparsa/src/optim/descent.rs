//! The logic that all optimisers share: pairing gradients with parameters, weight decay, and atomic
//! steps.

use sparsa_base::Operand;

use super::rows::{Patch, Touched};
use super::state::ParameterState;
use crate::setting::need_below;
use crate::transform::{Fit, Flat};
use crate::{Error, Result, Tensor, Tree};

/// The direction in which a parameter descends, from its gradient as real numbers.
type Rule<'a> = &'a dyn Fn(Tensor, &mut ParameterState) -> Result<Tensor>;

#[derive(Debug, Clone, Default)]
pub(super) struct Descent {
    pub rate: f64,
    pub weight_decay: f64,
    pub decoupled_weight_decay: f64,
    /// The shapes and patterns of the parameters, once a step has been taken.
    pub forms: Option<Vec<Operand>>,
    pub states: Vec<ParameterState>,
}

/// What a step does to one parameter and its state.
enum Change {
    None,
    Whole(Tensor, ParameterState),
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
        self.states.resize(forms.len(), ParameterState::default());
        flat.values().zip(&mut self.states).try_for_each(|(x, state)| state.follow(x))?;
        let each = flat.values().zip(gradients).zip(&self.states);
        let changes = each.map(|((x, gradient), state)| match gradient {
            None => Ok(Change::None),
            Some(gradient) => {
                self.change(x, gradient.values(), Touched::by(&gradient)?, state, rule)
            }
        });
        let changes = changes.collect::<Result<Vec<_>>>()?;

        // Rows are written in place, so the tree must first release its references to their
        // tensors.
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
        for ((x, state), change) in values.iter_mut().zip(&mut self.states).zip(&changes) {
            if let Change::Rows(_) = change {
                std::iter::once(x).chain(&mut state.sums).try_for_each(|x| x.array.unshare())?;
            }
        }
        for ((x, state), change) in values.iter_mut().zip(&mut self.states).zip(changes) {
            match change {
                Change::None => {}
                Change::Whole(new, remembered) => (*x, *state) = (new, remembered),
                Change::Rows(patch) => patch.write(x, state),
            }
        }
        Ok(())
    }

    fn change(
        &self,
        x: &Tensor,
        gradient: &Tensor,
        touched: Option<Touched>,
        state: &ParameterState,
        rule: Rule,
    ) -> Result<Change> {
        let is_leaf = x.is_leaf();
        if is_leaf {
            gradient.need_no_transform()?;
        }
        let [x, gradient] = [x, gradient].map(|x| if is_leaf { x.detach() } else { x.clone() });
        let (new, state) = match touched {
            None => self.updated(&x, &gradient, state.clone(), rule)?,
            Some(touched) => {
                let (rows, remembered) = touched.read(&x, state)?;
                let (rows, remembered) = self.updated(&rows, &gradient, remembered, rule)?;
                let patch = Patch::new(touched, rows, remembered, state)?;
                if patch.is_constant() {
                    return Ok(Change::Rows(patch));
                }
                patch.applied(&x, state)?
            }
        };
        Ok(Change::Whole(if is_leaf { new.new_leaf() } else { new }, state))
    }

    fn updated(
        &self,
        x: &Tensor,
        gradient: &Tensor,
        mut state: ParameterState,
        rule: Rule,
    ) -> Result<(Tensor, ParameterState)> {
        let mut wide = x.to_dtype(x.dtype().accumulator())?;
        let mut gradient = gradient.to_dtype(wide.dtype())?;
        if self.weight_decay != 0.0 {
            gradient = gradient.add(wide.mul(self.weight_decay)?)?;
        }
        if self.decoupled_weight_decay != 0.0 {
            wide = wide.mul(1.0 - self.rate * self.decoupled_weight_decay)?;
        }
        state.steps = state.steps.saturating_add(1);
        let direction = match x.dtype().is_complex() {
            true => rule(gradient.view_as_real()?, &mut state)?.view_as_complex()?,
            false => rule(gradient, &mut state)?,
        };
        Ok((wide.sub(direction.mul(self.rate)?)?.to_dtype(x.dtype())?, state))
    }
}
