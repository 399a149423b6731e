//! Optimisers, for [`Tree`]s of dense and sparse parameters.
//!
//! A step replaces each parameter by a new tensor. A sparse one keeps its pattern, and a leaf made
//! by `requires_grad` becomes a new leaf. Any other is updated by ordinary operations, so a
//! transform can differentiate through the steps. For settings that differ between parameters, use
//! one optimiser for each group.
//!
//! A dense parameter may get a *row-sparse* gradient: a [`SparseTensor`](crate::SparseTensor) whose one
//! sparse dimension is the first, as from [`sparse_grad`](crate::sparse_grad). Then only those rows of the
//! parameter and of its running sums move and decay, while the count of steps stays shared. They are written
//! in place, unless a clone holds the same memory or a transform differentiates the step.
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

#[cfg(feature = "io")]
mod checkpoint;
mod descent;
mod lbfgs;
mod rows;
mod state;

use descent::Descent;
pub use lbfgs::{Lbfgs, Minimum};
use sparsa_base::error::named;
use sparsa_core::dense::{AdamOperand, AdamW};
use state::ParameterState;

use crate::setting::need_below;
use crate::{Error, Result, Tensor, Tree};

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
        let rule = |gradient, state: &mut ParameterState| match momentum {
            0.0 => Ok(gradient),
            _ => {
                let [velocity] = state.running(&gradient)?;
                *velocity = velocity.mul(momentum)?.add(gradient)?;
                Ok(velocity.clone())
            }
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

    /// Shrinks each parameter by the rate times this, beside its step, as AdamW does. The default is 0.
    #[must_use]
    pub fn decoupled_weight_decay(mut self, weight_decay: f64) -> Self {
        self.descent.decoupled_weight_decay = weight_decay;
        self
    }

    shared_settings!();

    /// Takes one step. `gradients` is shaped like `parameters`; `None` leaves a part as it is.
    pub fn step(&mut self, parameters: &mut impl Tree, gradients: &impl Tree) -> Result<()> {
        let (betas, eps) = (self.betas, self.eps);
        let rule = |gradient: Tensor, state: &mut ParameterState| {
            // The rate and the decay are applied as for every optimiser.
            let step = f64::from(state.steps);
            let settings = AdamW { lr: 1.0, betas, eps, weight_decay: 0.0, maximize: false, step };
            let [mean, square] = state.running(&gradient)?;
            settings.update(|number| number).apply(&gradient, mean, square)
        };
        named("Adam::step", || {
            betas.iter().try_for_each(|&beta| need_below("a beta", beta, 1.0))?;
            need_below("eps", eps, f64::INFINITY)?;
            self.descent.step(parameters, gradients, &rule)
        })
    }
}

#[doc(hidden)]
impl AdamOperand for Tensor {
    type Scalar = f64;
    type Error = Error;

    fn plus(&self, other: &Self) -> Result<Self> {
        self.add(other)
    }

    fn minus(&self, other: &Self) -> Result<Self> {
        self.sub(other)
    }

    fn times(&self, other: &Self) -> Result<Self> {
        self.mul(other)
    }

    fn over(&self, other: &Self) -> Result<Self> {
        self.div(other)
    }

    fn root(&self) -> Result<Self> {
        self.sqrt()
    }

    fn scaled(&self, factor: f64) -> Result<Self> {
        self.mul(factor)
    }

    fn shifted(&self, term: f64) -> Result<Self> {
        self.add(term)
    }
}
