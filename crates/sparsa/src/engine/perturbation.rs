//! Moving every differentiated input of a function, also those that it captures.
//!
//! While [`with_moved_inputs`] runs, each operand that depends on an enclosing transform is replaced by a
//! detached and shifted copy. No result then depends on those transforms, so an operand that does must
//! have come from outside the function.

use std::cell::RefCell;
use std::sync::Arc;

use sparsa_base::Context;
use sparsa_core::jacobian::check::neighborhood::displacement;

use super::{Level, Trace};
use crate::planned::run;
use crate::{Result, Tensor};

struct Perturbation {
    /// The levels older than this one are the enclosing transforms.
    boundary: Level,
    step: Tensor,
    /// The shift of each input so far, found by its newest trace at an enclosing level.
    shifts: Vec<(Arc<Trace>, Tensor)>,
}

thread_local! {
    static ACTIVE: RefCell<Option<Perturbation>> = const { RefCell::new(None) };
}

/// Evaluates `f(x)` with each tensor that depends on a level older than `boundary` moved by `step` times
/// its [`displacement`].
pub(crate) fn with_moved_inputs(
    f: &dyn Fn(&Tensor) -> Result<Tensor>,
    x: &Tensor,
    step: &Tensor,
    boundary: &Level,
) -> Result<Tensor> {
    struct Restore(Option<Perturbation>);
    impl Drop for Restore {
        fn drop(&mut self) {
            ACTIVE.set(self.0.take());
        }
    }
    let own = Perturbation { boundary: boundary.clone(), step: step.clone(), shifts: Vec::new() };
    let _restore = Restore(ACTIVE.replace(Some(own)));
    // `x` moves first, so it is moved even where `f` uses it on another thread.
    let moved = moved(std::slice::from_ref(x))?;
    f(moved.as_ref().map_or(x, |moved| &moved[0]))
}

/// The operands of an operation after moving them, or `None` outside [`with_moved_inputs`].
pub(super) fn moved(operands: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
    if operands.iter().all(|operand| operand.trace.is_none()) {
        return Ok(None);
    }
    // Taking it out keeps the operations that do the moving from coming back here.
    let Some(mut perturbation) = ACTIVE.take() else { return Ok(None) };
    let moved: Result<_> = operands.iter().map(|operand| perturbation.apply(operand)).collect();
    ACTIVE.set(Some(perturbation));
    moved.map(Some)
}

impl Perturbation {
    fn apply(&mut self, operand: &Tensor) -> Result<Tensor> {
        let visible = operand.traces().filter(|trace| trace.level.is_visible());
        let (inner, outer): (Vec<_>, Vec<_>) =
            visible.partition(|trace| trace.level > self.boundary);
        let Some(&identity) = outer.first() else { return Ok(operand.clone()) };
        let known = self.shifts.iter().position(|(trace, _)| Arc::ptr_eq(trace, identity));
        let input = known.unwrap_or(self.shifts.len());
        if known.is_none() {
            let plan = displacement(&Context::default(), operand.shape(), input)?;
            let direction = run(plan, &[&operand.detach()])?.dense()?;
            self.shifts
                .push((identity.clone(), direction.mul(&self.step)?.to_dtype(operand.dtype())?));
        }
        let retraced =
            |tensor: Tensor, trace: &&Arc<Trace>| tensor.traced(&trace.level, trace.link.clone());
        inner.iter().rev().fold(operand.detach(), retraced).add(&self.shifts[input].1)
    }
}
