//! The steps of Newton's method that touch values.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::typing::Typing;
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::plan;

use super::refinement::refining_step;
use super::{Newton, ROOT_ORDER, STATE};
use crate::solver::options::check_rtol;

/// A step that refines a root, or zeros with no derivative if the solve for it has failed.
pub fn root_step(ctx: &Context, shape: &[usize]) -> Result<Planned> {
    plan(ctx, "root", |b| {
        b.typing = Typing::Accumulate;
        let step = b.dense(shape);
        Ok(refining_step(b, &step))
    })
}

/// The next state of [`Newton`]'s method, from its state and four vectors of `len` elements.
pub fn newton(ctx: &Context, len: usize, newton: Newton) -> Result<Planned> {
    plan(ctx, "root", |b| {
        check_rtol(newton.rtol)?;
        b.typing = Typing::Accumulate;
        let inputs = [STATE, len, len, len, len].map(|len| b.dense(&[len]));
        Ok(b.step(newton, &inputs.each_ref(), vec![STATE]))
    })
}

/// A root as it is, with an error for the derivatives that are not exact.
pub fn root(ctx: &Context, shape: &[usize]) -> Result<Planned> {
    plan(ctx, "root", |b| {
        b.typing = Typing::Accumulate;
        let root = b.dense(shape);
        b.order_limited(&root, ROOT_ORDER, format!("it has those up to order {ROOT_ORDER}"))
    })
}
