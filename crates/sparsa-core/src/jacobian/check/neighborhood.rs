//! The check that a pattern also holds *around* the point, which differentiating a Jacobian requires.
//!
//! An entry outside the pattern may be exactly zero at the point and still have a derivative, as the
//! entry `x[1]` of `x[0] * x[1]` has at `x[1] = 0`. The values are then right, but their derivative is
//! not. Detection rules that out. Where it is not available, a front end moves every differentiated
//! input of the function, captured ones included, by `t` times its [`displacement`]. That gives a family
//! of functions `f(x, t)`, and the usual [check](super) runs on two more Jacobians with the same pattern:
//!
//! | For derivatives of order | It checks the Jacobian of | Because |
//! |---|---|---|
//! | 1 | `∂f/∂t` at `t = 0` | no kink near the point matters, and no large constant entry hides a missing one |
//! | 2 and higher | `f` at `t = NEIGHBORHOOD_STEP` | one finite step shows all orders |
//!
//! If the rules of `f` cannot give `∂f/∂t`, the finite step serves for order 1 too. A [`guard`] holds
//! back the error until such a derivative is computed, so the values alone are never refused.

use sparsa_base::array::Output;
use sparsa_base::cache::{Memo, mix};
use sparsa_base::element::Complex64;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::typing::Typing;
use sparsa_base::{memory, shape};

use super::state::{PROBE_PASSED, PROBE_STATE};
use super::verdict::Verdict;
use crate::dense::Arithmetic;
use crate::field::{Field, with_field};
use crate::ops::Planned;
use crate::ops::planner::plan;
use crate::program::device::NumberArray;
use crate::program::{Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, filling};

/// The finite step `t`. An entry that grows as `t²` is then large enough to be seen in single precision.
pub const NEIGHBORHOOD_STEP: f64 = 1.0 / 32.0;

/// See [`displacement`].
#[derive(Debug, Clone)]
struct Displacement {
    len: usize,
    input: usize,
    memo: Memo,
}

impl Displacement {
    /// Two pseudo-random numbers from 1 to 2 for the element `k`.
    fn factors(&self, k: usize) -> [f64; 2] {
        let word = mix(mix(mix(2, self.input), k), k);
        [word >> 40, (word >> 16) & 0xff_ffff].map(|bits| 1.0 + bits as f64 / f64::from(1 << 24))
    }

    fn write<T: Field>(&self, point: &[T], out: &mut [T]) {
        let sizes = point.iter().map(|x| x.size()).filter(|size| size.is_finite());
        let (largest, negligible) = (sizes.fold(0.0, f64::max), T::EPSILON.sqrt());
        // An element that is zero, or only rounding error, says nothing about its natural scale.
        let unit = if largest > negligible { largest } else { 1.0 };
        for (k, (x, out)) in point.iter().zip(out).enumerate() {
            let size = if x.size() > negligible * unit { x.size().min(unit) } else { unit };
            let [re, im] = self.factors(k).map(|factor| size * factor);
            *out = Complex64::new(if x.real() < 0.0 { -re } else { re }, im).cast();
        }
    }
}

impl Primitive for Displacement {
    fn name(&self) -> &'static str {
        "displacement"
    }

    fn is_constant(&self) -> bool {
        true
    }

    fn device_form(&self) -> Option<DeviceForm> {
        let own = self.clone();
        let read = Box::new(move || memory::collected((0..own.len).map(|k| own.factors(k)[0])));
        Some(DeviceForm::Displacement { factors: NumberArray { memo: self.memo.clone(), read } })
    }

    fn run(&self, _: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            with_field!(out.dtype(), T => {
                let points = inputs.arrays[0].as_slice::<T>()?.chunks(self.len.max(1));
                let outs = out.into_slice::<T>()?.chunks_mut(self.len.max(1));
                points.zip(outs).for_each(|(point, out)| self.write(point, out));
                Ok(())
            })
        })
    }
}

/// Takes an input of this `shape` to the direction in which it moves. `input` numbers the inputs, so
/// that no two move alike. Each element is 1 to 2 times the size of the input's own, and points away from
/// zero, which keeps signs and the domains of `log` and `sqrt`.
pub fn displacement(ctx: &Context, shape: &[usize], input: usize) -> Result<Planned> {
    plan(ctx, "jacobian", |b| {
        b.typing = Typing::Accumulate;
        let (point, len) = (b.dense(shape), shape::count(shape)?);
        Ok(b.step(Displacement { len, input, memo: Memo::default() }, &[&point], shape.to_vec()))
    })
}

/// Zeros in the shape of its first input. Its second input is the final state of a check. If that has
/// failed, the derivative of this `order` raises its error.
#[derive(Debug, Clone, Copy)]
struct Guard {
    order: usize,
    verdict: Verdict,
}

impl Primitive for Guard {
    fn name(&self) -> &'static str {
        "guard"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Filled {
            value: 0.0,
            limit: (self.order == 0).then_some(PROBE_PASSED.into()),
        })
    }

    fn run(&self, _: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        if self.order == 0 {
            let scope = " near the point, since it is differentiated, so an entry counts even if it is \
                         zero at the point itself";
            self.verdict.judge(inputs.arrays[1], scope)?;
        }
        filling(outputs, |out| {
            out.into_bytes().fill(0);
            Ok(())
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let (array, state) = (&site.inputs[0], &site.inputs[1]);
        let derivative = Self { order: self.order.saturating_sub(1), ..*self };
        let slope = b.step(derivative, &[array, state], array.shape.clone());
        let product = tangents[0].as_ref().map(|t| b.arithmetic(Arithmetic::Mul, t, &slope));
        Ok(vec![product.transpose()?])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        cotangents: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        self.jvp(b, site, cotangents)
    }
}

/// The identity on an array of `shape`, whose derivatives of `order` and higher depend on a check.
///
/// With a `verdict`, the second operand is the final state of that check, and they raise if it failed.
/// Without one, the check could not run, and they always raise.
pub fn guard(
    ctx: &Context,
    shape: &[usize],
    order: usize,
    verdict: Option<Verdict>,
) -> Result<Planned> {
    plan(ctx, "jacobian", |b| {
        b.typing = Typing::Accumulate;
        let array = b.dense(shape);
        let Some(verdict) = verdict else {
            let reason = "the pattern must hold near the point, and that could not be checked, since f fails \
                          there, or hands a differentiated tensor that it captures to another thread or to an \
                          `autograd.Function`; make that tensor an argument, or let the pattern be detected";
            let most = order.checked_sub(1).ok_or_else(|| Error::no_derivative(reason))?;
            return b.order_limited(&array, most, reason.into());
        };
        let state = b.dense(&[PROBE_STATE]);
        let zeros = b.step(Guard { order, verdict }, &[&array, &state], shape.to_vec());
        b.arithmetic(Arithmetic::Add, &array, &zeros)
    })
}
