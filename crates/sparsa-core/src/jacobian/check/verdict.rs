//! Turning the final state of a check into its error.

use sparsa_base::array::{Input, Output};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::typing::Typing;

use super::state::{CheckState, PROBE_PASSED, PROBE_STATE, Phase};
use crate::field::{Field, with_field};
use crate::ops::Planned;
use crate::ops::planner::plan;
use crate::program::{DeviceForm, Inputs, Primitive, Residuals, filling};

/// What the error of a failed check needs to know.
#[derive(Debug, Clone, Copy)]
pub struct Verdict {
    /// Whether the check ran in reverse mode, where it examines columns and not rows.
    pub reverse: bool,
    /// Whether the pattern is the user's.
    pub is_given: bool,
}

impl Verdict {
    /// Fails if any of the `states` of a batch has failed. `scope` says where the pattern had to hold.
    pub(super) fn judge(&self, states: Input, scope: &str) -> Result<()> {
        with_field!(states.dtype(), T => {
            let mut states = states.as_slice::<T>()?.chunks_exact(PROBE_STATE);
            states.try_for_each(|numbers| self.judge_one(CheckState::read(numbers), scope))
        })
    }

    fn judge_one(&self, state: CheckState, scope: &str) -> Result<()> {
        let line = format!("{} {}", if self.reverse { "column" } else { "row" }, state.row);
        let rule = "the derivative must have no entries outside the";
        let expected = match self.is_given {
            true => format!("{rule} given pattern{scope}"),
            false => format!(
                "{rule} detected pattern{scope}; if what f captures has changed, call it once outside any \
                 graph and then compile or export again, and otherwise give a pattern"
            ),
        };
        match state.phase {
            Phase::Missing => {
                Err(Error::value("the pattern", format!("too small in {line}"), expected))
            }
            Phase::Nonlinear => Err(Error::no_derivative(format!(
                "two passes in one direction disagree in {line}, so a derivative rule of f is not linear, \
                 or f changes from one evaluation to the next"
            ))),
            _ => Ok(()),
        }
    }
}

impl Primitive for Verdict {
    fn name(&self) -> &'static str {
        "verdict"
    }

    fn is_constant(&self) -> bool {
        true
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Filled { value: 1.0, limit: Some(PROBE_PASSED.into()) })
    }

    fn run(&self, _: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        self.judge(inputs.arrays[0], "")?;
        filling(
            outputs,
            |out| with_field!(out.dtype(), T => out.into_slice::<T>().map(|out| out.fill(1.0.cast()))),
        )
    }
}

/// Takes the final state of a check to the number 1, or raises its error. A graph multiplies the values
/// by that number, so no compiler can drop the check while it keeps the values or their derivatives.
pub fn verdict(ctx: &Context, verdict: Verdict) -> Result<Planned> {
    plan(ctx, "jacobian", |b| {
        b.typing = Typing::Accumulate;
        let state = b.dense(&[PROBE_STATE]);
        Ok(b.step(verdict, &[&state], Vec::new()))
    })
}

/// The identity on an array of `shape`. Differentiating it raises an error with this `reason`.
pub fn underived(ctx: &Context, shape: &[usize], reason: String) -> Result<Planned> {
    plan(ctx, "jacobian", |b| {
        b.typing = Typing::Accumulate;
        let array = b.dense(shape);
        b.order_limited(&array, 0, reason)
    })
}
