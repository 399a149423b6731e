//! Optimisers, for [`Tree`]s of dense and sparse parameters.
//!
//! A step replaces each parameter by a new tensor. A sparse one keeps its pattern, and a leaf made
//! by `requires_grad` becomes a new leaf. Any other is updated by ordinary operations, so a
//! transform can differentiate through the steps. For settings that differ between parameters, use
//! one optimiser for each group.
//!
//! ```
//! # use sparsa::{Tensor, grad, optim::Adam};
//! let mut w = Tensor::new([0.0, 0.0])?;
//! let (target, mut adam) = (Tensor::new([1.0, -1.0])?, Adam::new(0.1));
//! for _ in 0..200 {
//!     let gradient = grad(|w| w.mse_loss(&target), &w)?;
//!     adam.step(&mut w, &gradient)?;
//! }
//! assert!(w.mse_loss(&target)?.item::<f64>()? < 1e-6);
//! # Ok::<(), sparsa::Error>(())
//! ```

use sparsa_core::Operand;
use sparsa_core::error::named;

use crate::setting::need_below;
use crate::transform::{Fit, Flat};
use crate::{Error, Result, Tensor, Tree};

/// What an optimiser remembers about one parameter.
#[derive(Debug, Clone, Default)]
struct Memory {
    steps: i32,
    sums: Vec<Tensor>,
}

/// The direction in which a parameter descends, from its gradient as real numbers.
type Rule<'a> = &'a dyn Fn(Tensor, &mut Memory) -> Result<Tensor>;

/// What all optimisers share.
#[derive(Debug, Clone)]
struct Descent {
    rate: f64,
    weight_decay: f64,
    /// The shapes and patterns of the parameters, once a step has been taken.
    forms: Option<Vec<Operand>>,
    memories: Vec<Memory>,
}

impl Descent {
    fn new(rate: f64) -> Self {
        Self { rate, weight_decay: 0.0, forms: None, memories: Vec::new() }
    }

    fn step<P: Tree>(
        &mut self,
        parameters: &mut P,
        gradients: &impl Tree,
        rule: Rule,
    ) -> Result<()> {
        let flat = Flat::of(parameters)?;
        let values = self.advance(&flat, flat.pair("gradients", gradients, Fit::Exact)?, rule)?;
        *parameters = Flat::rebuild(parameters, values);
        Ok(())
    }

    /// Changes nothing unless every parameter can be updated.
    fn advance(
        &mut self,
        flat: &Flat,
        gradients: Vec<Option<Tensor>>,
        rule: Rule,
    ) -> Result<Vec<Tensor>> {
        need_below("rate", self.rate, f64::INFINITY)?;
        need_below("weight_decay", self.weight_decay, f64::INFINITY)?;
        let forms: Vec<_> = flat.leaves.iter().map(|leaf| leaf.planned()).collect();
        if self.forms.as_ref().is_some_and(|earlier| *earlier != forms) {
            let expected = "their shapes and patterns must stay the same; start a new optimiser";
            return Err(Error::value(
                "the tree of parameters",
                "not that of the last step",
                expected,
            ));
        }
        let mut memories = self.memories.clone();
        memories.resize(forms.len(), Memory::default());
        let updated =
            flat.values().zip(gradients).zip(&mut memories).map(|((x, gradient), memory)| {
                match gradient {
                    None => Ok(x.clone()),
                    Some(gradient) if x.is_leaf() => {
                        gradient.need_no_transform()?;
                        self.update(&x.detach(), &gradient.detach(), memory, rule)?.requires_grad()
                    }
                    Some(gradient) => self.update(x, &gradient, memory, rule),
                }
            });
        let updated = updated.collect::<Result<_>>()?;
        (self.forms, self.memories) = (Some(forms), memories);
        Ok(updated)
    }

    fn update(
        &self,
        x: &Tensor,
        gradient: &Tensor,
        memory: &mut Memory,
        rule: Rule,
    ) -> Result<Tensor> {
        let wide = x.to_dtype(x.dtype().accumulator())?;
        let mut gradient = gradient.to_dtype(wide.dtype())?;
        if self.weight_decay != 0.0 {
            gradient = gradient.add(wide.mul(self.weight_decay)?)?;
        }
        memory.steps = memory.steps.saturating_add(1);
        let direction = match x.dtype().is_complex() {
            true => rule(gradient.view_as_real()?, memory)?.view_as_complex()?,
            false => rule(gradient, memory)?,
        };
        wide.sub(direction.mul(self.rate)?)?.to_dtype(x.dtype())
    }
}

impl Memory {
    /// Decays the running sum with this number, which starts at zero, and adds `term` to it.
    fn accumulate(&mut self, number: usize, decay: f64, term: Tensor) -> Result<Tensor> {
        match self.sums.get_mut(number) {
            Some(sum) => *sum = sum.mul(decay)?.add(term)?,
            None => self.sums.push(term),
        }
        Ok(self.sums[number].clone())
    }
}

macro_rules! shared_settings {
    () => {
        /// Adds `weight_decay` times each parameter to its gradient. The default is 0.
        #[must_use]
        pub fn weight_decay(mut self, weight_decay: f64) -> Self {
            self.descent.weight_decay = weight_decay;
            self
        }

        /// Changes the learning rate for the steps to come.
        pub fn set_rate(&mut self, rate: f64) {
            self.descent.rate = rate;
        }
    };
}

/// Gradient descent, optionally with momentum, as PyTorch's `SGD`.
#[derive(Debug, Clone)]
pub struct Sgd {
    descent: Descent,
    momentum: f64,
}

impl Sgd {
    /// Descends at this learning rate.
    pub fn new(rate: f64) -> Self {
        Self { descent: Descent::new(rate), momentum: 0.0 }
    }

    /// Carries this part of each direction into the next. The default is 0.
    #[must_use]
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    shared_settings!();

    /// Takes one step. `gradients` is shaped like `parameters`; `None` leaves a part as it is.
    pub fn step(&mut self, parameters: &mut impl Tree, gradients: &impl Tree) -> Result<()> {
        let momentum = self.momentum;
        let rule = |gradient, memory: &mut Memory| match momentum {
            0.0 => Ok(gradient),
            _ => memory.accumulate(0, momentum, gradient),
        };
        named("Sgd::step", || {
            need_below("momentum", momentum, f64::INFINITY)?;
            self.descent.step(parameters, gradients, &rule)
        })
    }
}

/// Adam, as PyTorch's. The parts of a complex number are separate parameters.
#[derive(Debug, Clone)]
pub struct Adam {
    descent: Descent,
    betas: [f64; 2],
    eps: f64,
}

impl Adam {
    /// Descends at this learning rate.
    pub fn new(rate: f64) -> Self {
        Self { descent: Descent::new(rate), betas: [0.9, 0.999], eps: 1e-8 }
    }

    /// The decay of the averages of the gradient and of its square: 0.9 and 0.999 by default.
    #[must_use]
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self { betas: [first, second], ..self }
    }

    /// What is added to the divisor. The default is 1e-8.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    shared_settings!();

    /// Takes one step. `gradients` is shaped like `parameters`; `None` leaves a part as it is.
    pub fn step(&mut self, parameters: &mut impl Tree, gradients: &impl Tree) -> Result<()> {
        let (betas, eps) = (self.betas, self.eps);
        let rule = |gradient: Tensor, memory: &mut Memory| {
            let mut average = |number: usize, term| {
                let beta = betas[number];
                let weight = (1.0 - beta) / (1.0 - beta.powi(memory.steps));
                memory.accumulate(number, beta, term)?.mul(weight)
            };
            average(0, gradient.clone())?.div(average(1, gradient.square()?)?.sqrt()?.add(eps)?)
        };
        named("Adam::step", || {
            betas.iter().try_for_each(|&beta| need_below("a beta", beta, 1.0))?;
            need_below("eps", eps, f64::INFINITY)?;
            self.descent.step(parameters, gradients, &rule)
        })
    }
}
