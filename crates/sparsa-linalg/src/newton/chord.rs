//! The decisions of the chord method, which solves with the factors `F` of some guess at the Jacobian. It either
//! proves a root from the function alone, or gives up and leaves the work to Newton's method.
//!
//! ```text
//! state = chord(state, x, F⁻¹ f(x), f(x))
//! while stepping: x −= F⁻¹ f(x), and judge again
//! if searching:
//!     responses = f(chord_probe(x, 0)) − f(x), f(chord_probe(x, 1)) − f(x)
//!     state = chord(state, x, F⁻¹ f(x), f(x), responses)
//!     while stepping: x −= F⁻¹ f(x), and judge again with those responses
//! x −= F⁻¹ f(x) if done
//! ```
//!
//! Short steps prove nothing if `F` is far too large in some row. So each row of the residual must also be small
//! beside its terms `|J| |x|`, of which the responses to two small random changes are a lower bound.

use sparsa_base::array::Output;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::typing::Typing;
use sparsa_core::field::{all_finite, largest, scramble_from};
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::plan;
use sparsa_core::program::{Inputs, Primitive, Residuals, filling};

use super::members::for_each_member;
use super::{Phase, STATE};
use crate::solver::options::check_rtol;

/// Each step must be shorter than this fraction of the one before.
const CONTRACTION: f64 = 0.5;
/// The responses may fall short of the terms by about this factor.
const SLACK: f64 = 16.0;

/// The relative size of the change of a probe.
fn reach(precision: f64) -> f64 {
    precision.cbrt()
}

#[derive(Debug, Clone, Copy)]
enum Chord {
    /// Gives the next state, with this `rtol`.
    Judge(Option<f64>),
    /// Gives the point of the probe with this number.
    Probe(usize),
}

/// Gives the next state, which has the layout of Newton's, from it and three or five vectors of `len` elements.
pub fn chord(ctx: &Context, len: usize, has_responses: bool, rtol: Option<f64>) -> Result<Planned> {
    plan(ctx, "root", |b| {
        check_rtol(rtol)?;
        b.typing = Typing::Accumulate;
        let lens = std::iter::once(STATE)
            .chain(std::iter::repeat_n(len, if has_responses { 5 } else { 3 }));
        let inputs = Vec::from_iter(lens.map(|len| b.dense(&[len])));
        Ok(b.step(Chord::Judge(rtol), &Vec::from_iter(&inputs), vec![STATE]))
    })
}

/// Moves each of `len` unknowns a little.
pub fn chord_probe(ctx: &Context, len: usize, number: usize) -> Result<Planned> {
    plan(ctx, "root", |b| {
        b.typing = Typing::Accumulate;
        let x = b.dense(&[len]);
        Ok(b.step(Chord::Probe(number), &[&x], vec![len]))
    })
}

impl Primitive for Chord {
    fn name(&self) -> &'static str {
        "chord"
    }

    fn is_constant(&self) -> bool {
        true
    }

    fn run(&self, _: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            for_each_member(inputs.arrays, out, &|arrays, precision, _, out| {
                match *self {
                    Self::Judge(rtol) => {
                        judge(arrays, rtol.unwrap_or(precision.sqrt()), precision, out)
                    }
                    Self::Probe(number) => {
                        scramble_from(number + 1, out);
                        let least = precision.sqrt() * largest(arrays[0]);
                        let moved = |(out, &x): (&mut f64, &f64)| {
                            *out = x + *out * reach(precision) * (x.abs() + least) / 2.0
                        };
                        out.iter_mut().zip(arrays[0]).for_each(moved);
                    }
                }
                Ok(())
            })
        })
    }
}

fn judge(arrays: &[&[f64]], rtol: f64, precision: f64, out: &mut [f64]) {
    let &[state, x, step, residual, ref responses @ ..] = arrays else {
        unreachable!("it has four inputs")
    };
    out.copy_from_slice(state);
    let [is_new, is_resumed] =
        [Phase::Stepping, Phase::Searching].map(|phase| state[0] == f64::from(phase as u8));
    if !(is_new || (is_resumed && !responses.is_empty())) {
        return;
    }
    let (steps, size, change) = (state[2], largest(x), largest(step));
    let is_rounding = change <= 8.0 * precision * size;
    let contracts = is_resumed || steps == 0.0 || change <= CONTRACTION * state[3];
    let holds = |first: &[f64], second: &[f64]| {
        let terms = first.iter().zip(second).map(|(a, b)| a.abs().max(b.abs()) / reach(precision));
        all_finite(first)
            && all_finite(second)
            && residual
                .iter()
                .zip(terms)
                .all(|(own, terms)| own.abs() <= SLACK * rtol.max(precision) * terms)
    };
    let phase = match *responses {
        _ if !(all_finite(step) && all_finite(residual)) => Phase::Failed,
        _ if largest(residual) == 0.0 => Phase::Done,
        _ if !(contracts || is_rounding) => Phase::Failed,
        _ if !(is_rounding || (change <= rtol * size && steps > 0.0)) => Phase::Stepping,
        [first, second] if holds(first, second) => Phase::Done,
        [] => Phase::Searching,
        _ if is_rounding => Phase::Failed,
        _ => Phase::Stepping,
    };
    (out[0], out[2], out[3]) = (f64::from(phase as u8), steps + 1.0, change);
}
