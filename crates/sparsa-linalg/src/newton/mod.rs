//! The decisions of Newton's method. A front end evaluates the function and runs these loops, in which
//! [`newton`] gives each next state:
//!
//! ```text
//! until done:
//!     step = J(x)⁻¹ f(x)
//!     state = newton(state, x, step, f(x), |J| |x|)
//!     while searching:
//!         state = newton(state, x, step, J(x)⁻¹ f(x − length · step), |J| |x|, trial)
//!     x −= length · step
//! ```
//!
//! A solve that fails gives NaN. [`newton`] turns that into an error, unless the start is already a root.
//! A trial must shorten the step that the same Jacobian would take next (Deuflhard's natural
//! monotonicity test). Unlike a norm of the residual, that ignores how the equations are scaled.

mod chord;
mod marquardt;
mod members;
mod refinement;

pub use chord::{chord, chord_probe};
pub use marquardt::{Loss, MARQUARDT_STATE, Marquardt, marquardt};
pub use refinement::{ROOT_ORDER, root, root_fork, root_join, root_step};
use sparsa_base::array::Output;
use sparsa_base::error::{Error, Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::typing::Typing;
use sparsa_core::field::{all_finite, largest};
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::plan;
use sparsa_core::program::{Inputs, Primitive, Residuals, filling};

use self::members::for_each_member;
use crate::solver::options::{OnFailure, check_rtol};

/// The length of the state, an array that starts as zeros. It holds the [`Phase`], the length of the
/// step, the count of steps, and the last step's size, residual and backward error. After a
/// forgiven failure the phase is [`Phase::Done`] and the length is NaN.
pub const STATE: usize = 6;

/// What the method needs next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// A new step.
    Stepping,
    /// A trial of the step at its present length.
    Searching,
    /// Nothing: `x` is the root.
    Done,
    /// Another method, since the [`chord`] method has given up.
    Failed,
}

/// The primitive that judges a new step, or a trial of the line search. It leaves a state in any other
/// phase unchanged, so the members of a batch may be at different stages.
#[derive(Debug, Clone, Copy)]
pub struct Newton {
    /// Whether it judges a trial of the line search.
    pub trial: bool,
    /// The method succeeds once the step of each unknown is at most this fraction of that unknown. The
    /// default is the square root of the dtype's epsilon.
    pub rtol: Option<f64>,
    /// The method fails after this many steps. The default is 100.
    pub maxiter: Option<usize>,
    /// What happens if it fails.
    pub on_failure: OnFailure,
}

/// The Euclidean norm in units of `unit`.
fn length(vector: &[f64], unit: f64) -> f64 {
    vector.iter().map(|x| (x.abs() / unit).powi(2)).sum::<f64>().sqrt()
}

/// Gives the next state of Newton's method, from the state and four vectors of `len` elements.
pub fn newton(ctx: &Context, len: usize, newton: Newton) -> Result<Planned> {
    plan(ctx, "root", |b| {
        check_rtol(newton.rtol)?;
        b.typing = Typing::Accumulate;
        let inputs = [STATE, len, len, len, len].map(|len| b.dense(&[len]));
        Ok(b.step(newton, &inputs.each_ref(), vec![STATE]))
    })
}

impl Primitive for Newton {
    fn name(&self) -> &'static str {
        "newton"
    }

    fn is_constant(&self) -> bool {
        true
    }

    fn run(&self, _: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        let decide = |arrays: &[&[f64]], precision, member, out: &mut [f64]| {
            let state = std::array::from_fn(|k| arrays[0][k]);
            let next = match self.judge(state, [1, 2, 3, 4].map(|k| arrays[k]), precision, member) {
                Err(_) if self.on_failure == OnFailure::Nan => {
                    [f64::from(Phase::Done as u8), f64::NAN, 0.0, 0.0, 0.0, 0.0]
                }
                next => next?,
            };
            out.copy_from_slice(&next);
            Ok(())
        };
        filling(outputs, |out| for_each_member(inputs.arrays, out, &decide))
    }
}

impl Newton {
    /// `other` is the residual, or in a trial the step that would come next. `terms` is `|J| |x|`.
    fn judge(
        &self,
        state: [f64; STATE],
        [x, step, other, terms]: [&[f64]; 4],
        precision: f64,
        member: Option<usize>,
    ) -> Result<[f64; STATE]> {
        let [phase, part, steps, before, residual, error] = state;
        if phase as u8 != if self.trial { Phase::Searching } else { Phase::Stepping } as u8 {
            return Ok(state);
        }
        let (rtol, size, change) =
            (self.rtol.unwrap_or(precision.sqrt()), largest(x), largest(step));
        let worst = |parts: &[f64], wholes: &[f64]| {
            parts
                .iter()
                .zip(wholes)
                .fold(0.0, |most, (part, whole)| (part.abs() / whole.abs()).max(most))
        };
        // The backward error is the fraction by which the terms of an equation must change for it to hold.
        let (residual, error) =
            if self.trial { (residual, error) } else { (largest(other), worst(other, terms)) };
        let next = |phase: Phase, part, steps| {
            Ok([f64::from(phase as u8), part, steps, change, residual, error])
        };
        // Where rounding stops all progress, an unknown near zero need not be small beside its step.
        let is_slight = change <= 1e3 * precision;
        let is_rounding = (change <= rtol * size && error <= rtol)
            || (is_slight && change <= 1e3 * precision * size);
        let failed = |advice| match is_rounding {
            true => next(Phase::Done, 0.0, steps),
            false => {
                let (iterations, step) = (steps as usize, worst(step, x));
                Err(SolverError::NoRoot { member, iterations, residual, step, rtol, advice }.into())
            }
        };
        if self.trial {
            // A root at zero gives no scale. Rounding shows there as a residual that the step does not change.
            if is_slight && part >= 64.0 * precision && other == step {
                return next(Phase::Done, 0.0, steps);
            }
            // A step that is negligible beside the largest unknown cannot be judged by a norm.
            let is_better = length(other, change) < (1.0 - part / 4.0) * length(step, change);
            return match is_better || (change <= rtol * size && all_finite(other)) {
                true => next(Phase::Stepping, part, steps),
                false if part * change > precision * size && part > 1e-18 => {
                    next(Phase::Searching, part / 2.0, steps)
                }
                false => failed(
                    "no part of the step is an improvement: start nearer to a root, or raise rtol if rounding is the limit",
                ),
            };
        }
        let has_stalled = steps > 0.0 && change > 0.9 * before && residual > 0.5 * state[4];
        // Far from zero a step is small beside its unknown long before it converges, so steps must also shrink fast.
        let is_last = steps as usize >= self.maxiter.unwrap_or(100);
        let has_settled = change <= 0.01 * before || has_stalled || is_last;
        if !all_finite(other) {
            Err(Error::value("f(x0)", "not finite", "Newton's method needs a start at which it is"))
        } else if residual == 0.0 {
            next(Phase::Done, 0.0, steps)
        } else if !all_finite(step) {
            let cause = if all_finite(terms) { "has no inverse" } else { "is not finite" };
            let reason = format!("the Jacobian after {steps} steps {cause}; start from another x0");
            Err(SolverError::Singular { member, reason }.into())
        } else if (worst(step, x) <= rtol && has_settled)
            || (error <= 4.0 * precision && change <= rtol * size)
            || (has_stalled && is_rounding)
        {
            next(Phase::Done, 0.0, steps)
        } else if is_last {
            failed("raise maxiter, or start nearer to a root")
        } else {
            next(Phase::Searching, 1.0, steps + 1.0)
        }
    }
}
