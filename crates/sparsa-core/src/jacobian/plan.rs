//! The plan of a sparse derivative: a coloured pattern, and the strategy by which its passes run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::pattern::Pattern;

use super::coloring::{Coloring, JacobianMode, Pass};

/// The derivative that the user asked for.
#[derive(Debug, Clone, Copy)]
pub struct Derivative {
    /// Whether it is a Hessian, which is the Jacobian of a gradient and so symmetric.
    pub is_hessian: bool,
    /// The requested mode.
    pub mode: JacobianMode,
}

/// What the automatic differentiation of a front end offers.
#[derive(Debug, Clone, Copy)]
pub struct Capabilities {
    /// Whether it can run many seeds as one batch, as `vmap` does.
    pub can_batch: bool,
    /// Whether its forward-mode rules are as reliable as its reverse-mode rules. PyTorch's are not.
    pub trusts_forward_mode: bool,
}

/// One way to run the passes. There are several, since a derivative rule of the user's function may
/// lack a mode or a batched form.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Strategy {
    /// The mode for which the pattern is coloured.
    pub mode: JacobianMode,
    /// Whether the seeds run as a batch, and not one by one.
    pub is_batched: bool,
}

impl Derivative {
    /// The strategies to try, in order of preference. There is at least one.
    pub fn strategies(self, capabilities: Capabilities) -> Vec<Strategy> {
        use JacobianMode::{Auto, Forward, Reverse};
        let fallbacks = if self.mode == Auto { &[Reverse, Forward][..] } else { &[] };
        // A Hessian takes as many passes in either mode, so it starts with the more reliable one.
        let prefers_reverse =
            self.mode == Auto && self.is_hessian && !capabilities.trusts_forward_mode;
        let first = (!prefers_reverse).then_some(&self.mode);
        let preferred = first.into_iter().chain(fallbacks);
        let mut strategies: Vec<_> =
            preferred.map(|&mode| Strategy { mode, is_batched: capabilities.can_batch }).collect();
        if capabilities.can_batch {
            let modes = if self.mode == Auto { fallbacks } else { &[self.mode] };
            strategies.extend(modes.iter().map(|&mode| Strategy { mode, is_batched: false }));
        }
        strategies
    }
}

/// The passes that compute a derivative for inputs of one shape. Clones share one plan, and plans
/// compare by identity.
#[derive(Debug, Clone)]
pub struct Plan(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// The pattern as it was detected or given, before a Hessian added mirror images.
    source: Pattern,
    coloring: Coloring,
    input: Vec<usize>,
    output: Vec<usize>,
    strategy: Strategy,
    is_noisy: AtomicBool,
    is_eager_only: AtomicBool,
}

impl PartialEq for Plan {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Plan {
    /// Colours `pattern`, whose shape is that of the function's output followed by `input`.
    pub fn new(
        ctx: &Context,
        derivative: Derivative,
        pattern: &Pattern,
        input: &[usize],
        strategy: Strategy,
    ) -> Result<Self> {
        let (output, mut coloring);
        if derivative.is_hessian {
            output = input;
            coloring = Coloring::of_hessian(ctx, pattern, input)?;
            if strategy.mode == JacobianMode::Reverse {
                coloring.reverse_passes();
            }
        } else {
            output = &pattern.shape()[..pattern.ndim().saturating_sub(input.len())];
            coloring = Coloring::of_jacobian(ctx, pattern, [output, input], strategy.mode)?;
        }
        Ok(Self(Arc::new(Shared {
            source: pattern.clone(),
            coloring,
            input: input.to_vec(),
            output: output.to_vec(),
            strategy,
            is_noisy: false.into(),
            is_eager_only: false.into(),
        })))
    }

    /// The pattern of the result.
    pub fn pattern(&self) -> &Pattern {
        self.0.coloring.pattern()
    }

    /// The shape of the function's input.
    pub fn input(&self) -> &[usize] {
        &self.0.input
    }

    /// The shape of the function's output; for a Hessian, that of the gradient.
    pub fn output(&self) -> &[usize] {
        &self.0.output
    }

    /// How the passes run.
    pub fn strategy(&self) -> Strategy {
        self.0.strategy
    }

    /// The passes, whose results add up to the values.
    pub fn passes(&self) -> &[Pass] {
        self.0.coloring.passes()
    }

    /// The number of seeds in all passes.
    pub fn colors(&self) -> usize {
        self.0.coloring.colors()
    }

    /// For each check that the result needs, whether it runs in reverse mode. A missing entry spoils its
    /// row in forward mode and its column in reverse mode, so every mode in use has its own check.
    pub fn checked_modes(&self) -> Vec<bool> {
        let mut modes: Vec<_> = self.passes().iter().map(|pass| pass.reverse).collect();
        modes.dedup();
        if modes.is_empty() { vec![self.strategy().mode == JacobianMode::Reverse] } else { modes }
    }

    /// Whether any pass or check runs in forward mode.
    pub fn uses_forward_mode(&self) -> bool {
        self.checked_modes().contains(&false)
    }

    /// Whether the batched strategies failed their check where this one passed. The front end's
    /// transforms then give wrong derivatives for this function, so it cannot be batched or traced.
    pub fn is_eager_only(&self) -> bool {
        self.0.is_eager_only.load(Ordering::Relaxed)
    }

    pub(super) fn mark_eager_only(&self) {
        self.0.is_eager_only.store(true, Ordering::Relaxed);
    }

    /// Whether the check showed a large gap with every strategy. The cause is then cancellation in the
    /// function, and such a gap is no reason to search again.
    pub(super) fn is_noisy(&self) -> bool {
        self.0.is_noisy.load(Ordering::Relaxed)
    }

    pub(super) fn mark_noisy(&self) {
        self.0.is_noisy.store(true, Ordering::Relaxed);
    }

    /// Whether it was made from this pattern.
    pub(super) fn has_source(&self, pattern: &Pattern) -> bool {
        self.0.source == *pattern
    }
}
