//! The Levenberg–Marquardt method. A front end evaluates the function and runs these loops, in which
//! [`marquardt`] gives each next state, and the step is part of the state:
//!
//! ```text
//! until done:
//!     state = marquardt(state, J(x), x, f(x))
//!     while searching:
//!         state = marquardt(state, J(x), x, f(x), f(x − step))
//!     x −= step
//! ```
//!
//! A point is a minimiser if each element of the gradient is small beside its own terms, and a step with almost no
//! damping would gain nothing. A saddle point passes those tests too. So last comes a *probe*: a short step in
//! which the directions of least curvature dominate. If that lowers the cost, the method goes on.

mod model;
mod system;

use std::sync::Arc;

pub use model::Loss;
use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::{Error, Result, SolverError, named};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_base::structure::Structure;
use sparsa_base::typing::Typing;
use sparsa_core::field::{all_finite, dot, largest, scramble};
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::plan;
use sparsa_core::primitive::spmm::SpmmPlan;
use sparsa_core::program::{Inputs, Primitive, Residuals, filling};

use self::model::Model;
use self::system::Patterns;
use super::Phase;
use super::members::for_each_member;
use crate::solver::options::{OnFailure, check_rtol};

/// The state starts as zeros. It has this many numbers, then the step, and then a scale for each unknown. Its
/// first number is the [`Phase`]. The second is NaN after a forgiven failure, and the third is NaN if the
/// minimiser is not isolated. Otherwise those two are zero.
pub const MARQUARDT_STATE: usize = size_of::<State>() / size_of::<f64>();
/// The damping of the first step.
const FIRST: f64 = 1e-4;
/// Below this damping the normal equations lose all digits.
const NORMAL: f64 = 1e-12;
/// The least damping, for the augmented system.
const LEAST: f64 = 2e-28;
/// The method stalls after this many steps that gain nothing for certain.
const PATIENCE: f64 = 12.0;

/// The numbers at the start of the state.
#[derive(Debug, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct State {
    phase: f64,
    failure: f64,
    degeneracy: f64,
    steps: f64,
    damping: f64,
    /// The factor on the damping after the next rejection.
    growth: f64,
    /// The largest residual at the start.
    start: f64,
    /// The model's gain for the step, and its first-order part, in units of the largest residual's square. A
    /// negative gain marks a probe.
    predicted: f64,
    slope: f64,
    /// That largest residual, if rounding has hidden the gain of the last step, and otherwise zero.
    blind: f64,
    /// The least gradient since the last certain gain, and the steps since that was reached.
    best: f64,
    stalls: f64,
}

/// The settings of the method.
#[derive(Debug, Clone, Copy)]
pub struct Marquardt {
    /// The loss of each residual.
    pub loss: Loss,
    /// The size at which a residual becomes an outlier.
    pub f_scale: f64,
    /// The tolerance of the tests. The default is the square root of the dtype's epsilon.
    pub rtol: Option<f64>,
    /// The method fails after this many steps. The default is 500.
    pub maxiter: Option<usize>,
    /// What happens if it fails.
    pub on_failure: OnFailure,
}

#[derive(Debug)]
struct Decide(Marquardt, Arc<Patterns>);

/// Gives the next state from the state, the Jacobian, `x` and the residual. In a `trial` the residual after the
/// step follows.
pub fn marquardt(
    ctx: &Context,
    jacobian: &Structure,
    trial: bool,
    settings: Marquardt,
) -> Result<Planned> {
    plan(ctx, "least_squares", |b| {
        check_rtol(settings.rtol)?;
        if !(settings.f_scale > 0.0 && settings.f_scale.is_finite()) {
            return Err(Error::value(
                "f_scale",
                settings.f_scale,
                "it must be positive and finite",
            ));
        }
        let (pattern, &[rows, columns]) = (&jacobian.pattern, &jacobian.shape()[..]) else {
            return Err(Error::shape("the Jacobian", &jacobian.shape(), "it must be a matrix"));
        };
        let make = || {
            Ok(Arc::new(Patterns::new(SpmmPlan::over(
                ctx,
                pattern,
                &[rows, 1],
                &[1, columns],
                false,
            )?)))
        };
        let (patterns, len) =
            (pattern.cached("marquardt", &[], &[], make)?, MARQUARDT_STATE + 2 * columns);
        b.typing = Typing::Accumulate;
        let mut inputs =
            vec![b.dense(&[len]), b.sparse(jacobian).flat(), b.dense(&[columns]), b.dense(&[rows])];
        inputs.extend(trial.then(|| b.dense(&[rows])));
        Ok(b.step(Decide(settings, patterns), &Vec::from_iter(&inputs), vec![len]))
    })
}

impl Primitive for Decide {
    fn name(&self) -> &'static str {
        "marquardt"
    }

    fn is_constant(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        let decide = |arrays: &[&[f64]], precision, member, out: &mut [f64]| {
            out.copy_from_slice(arrays[0]);
            let (numbers, vectors) = out.split_at_mut(MARQUARDT_STATE);
            let (state, trial) =
                (&mut bytemuck::cast_slice_mut::<_, State>(numbers)[0], arrays.get(4).copied());
            if state.phase
                != f64::from(if trial.is_some() { Phase::Searching } else { Phase::Stepping } as u8)
            {
                return Ok(());
            }
            let (step, scales) = vectors.split_at_mut(arrays[2].len());
            let point = [arrays[1], arrays[2], arrays[3]];
            let mut turn = Turn {
                ctx,
                settings: &self.0,
                patterns: &self.1,
                point,
                precision,
                member,
                state,
                step,
                scales,
            };
            let phase = if let Some(trial) = trial { turn.judge(trial) } else { turn.begin() };
            if !matches!(phase, Ok(Phase::Stepping | Phase::Searching)) {
                turn.step.fill(0.0);
            }
            (state.phase, state.failure) = match phase {
                Err(error) if self.0.on_failure.forgives(&error) => {
                    (f64::from(Phase::Done as u8), f64::NAN)
                }
                phase => (f64::from(phase? as u8), 0.0),
            };
            Ok(())
        };
        named("least_squares", || {
            filling(outputs, |out| for_each_member(inputs.arrays, out, &decide))
        })
    }

    fn weigh(&self, scale: &mut Scale) {
        self.1.weigh(scale);
    }
}

/// One decision for one member.
struct Turn<'a> {
    ctx: &'a Context<'a>,
    settings: &'a Marquardt,
    patterns: &'a Patterns,
    /// The values of the Jacobian, `x`, and the residual.
    point: [&'a [f64]; 3],
    precision: f64,
    member: Option<usize>,
    state: &'a mut State,
    step: &'a mut [f64],
    /// The norms of the columns, which may only halve in a step.
    scales: &'a mut [f64],
}

impl<'a> Turn<'a> {
    fn rtol(&self) -> f64 {
        self.settings.rtol.unwrap_or(self.precision.sqrt())
    }

    /// The damping that counts as none.
    fn floor(&self) -> f64 {
        NORMAL.max(self.precision / 10.0)
    }

    fn failure(&self, advice: &'static str) -> Error {
        SolverError::NoMinimum {
            member: self.member,
            iterations: self.state.steps as usize,
            advice,
        }
        .into()
    }

    fn model(&self) -> Result<Model<'a>> {
        // A residual that tends to zero with all its unknowns has no scale but that of the start.
        let sizes =
            [largest(self.point[2]).max(f64::MIN_POSITIVE), self.precision * self.state.start];
        Model::new(self.ctx, self.settings, self.patterns, self.point, sizes)
    }

    /// Sets the step from its scaled form.
    fn set_step(&mut self, model: &Model, scaled: &[f64]) {
        let each = self.step.iter_mut().zip(scaled).zip(&model.norms);
        each.for_each(|((step, own), norm)| *step = own * model.unit / norm);
    }

    /// Adapts the damping to the `ratio` of a step's gain to the model's, by Nielsen's rule.
    fn adapt(&mut self, ratio: f64) {
        let state = &mut *self.state;
        // Less than no damping is of use only while the damping is what limits a step.
        let is_limited = state.predicted > 0.75 * state.slope && self.precision == f64::EPSILON;
        let least =
            if is_limited { LEAST } else { NORMAL.max(self.precision / 10.0).min(state.damping) };
        state.damping =
            (state.damping * (1.0 - (2.0 * ratio - 1.0).powi(3)).clamp(0.1, 10.0)).max(least);
        state.growth = 2.0;
    }

    /// Starts at a new point.
    fn begin(&mut self) -> Result<Phase> {
        let [values, _, residual] = self.point;
        if !(all_finite(residual) && all_finite(values)) {
            return Err(
                self.failure("f or its Jacobian is not finite there; start from another x0")
            );
        }
        if self.state.steps == 0.0 {
            let state = &mut *self.state;
            (state.damping, state.growth, state.start, state.best) =
                (FIRST, 2.0, largest(residual), f64::MAX);
        }
        if self.step.is_empty() {
            return Ok(Phase::Done);
        }
        let model = self.model()?;
        self.scales
            .iter_mut()
            .zip(&model.norms)
            .for_each(|(scale, norm)| *scale = norm.max(*scale / 2.0));
        if self.state.blind > 0.0 {
            // The slopes at both ends of the last step give its gain, without the rounding of the costs.
            let each = model.gradient.iter().zip(&model.norms).zip(&*self.step);
            let slope: f64 =
                each.map(|((own, norm), step)| own * (norm * step / self.state.blind)).sum();
            self.adapt(
                (self.state.slope + slope * model.unit / self.state.blind)
                    / 2.0
                    / self.state.predicted,
            );
            let size = largest(&model.gradient) * model.unit / self.state.start;
            let state = &mut *self.state;
            (state.best, state.stalls) = if size < 0.9 * state.best {
                (size, 0.0)
            } else {
                (state.best, state.stalls + 1.0)
            };
        }
        if let Some(phase) = self.conclude(&model, [self.rtol(), 8.0 * self.precision])? {
            return Ok(phase);
        }
        if self.state.steps as usize >= self.settings.maxiter.unwrap_or(500) {
            return Err(self.failure("raise maxiter or rtol, or start nearer to a minimiser"));
        }
        self.state.steps += 1.0;
        self.propose(&model)
    }

    /// Finds a step with the present damping or more.
    fn propose(&mut self, model: &Model) -> Result<Phase> {
        while self.state.damping < 1e20 && self.state.stalls < PATIENCE {
            let damping = self.state.damping;
            if let Some(system) = model.system(damping, self.scales, damping < NORMAL / 2.0)? {
                let step = system.solve(self.ctx, &model.gradient)?;
                let slope = dot(&model.gradient, &step);
                let predicted = slope - model.curvature(&step, damping)? / 2.0;
                self.set_step(model, &step);
                let moves = self
                    .step
                    .iter()
                    .zip(self.point[1])
                    .any(|(step, x)| step.abs() > self.precision / 2.0 * x.abs());
                if !moves && all_finite(&step) {
                    break;
                }
                if predicted > 0.0 && predicted.is_finite() {
                    (self.state.slope, self.state.predicted) = (slope, predicted);
                    return Ok(Phase::Searching);
                }
            }
            self.state.damping *= 10.0;
        }
        // The function may round far more than its terms suggest.
        let advice = "no step lowers the cost: f may not be smooth there, or rounding is the limit and rtol must be raised";
        self.conclude(model, [self.rtol().sqrt(), self.rtol()])?.ok_or_else(|| self.failure(advice))
    }

    /// If the point passes the tests with these `tolerances`, ends the method or starts its probe.
    fn conclude(&mut self, model: &Model, tolerances: [f64; 2]) -> Result<Option<Phase>> {
        if !model.is_stationary(tolerances) {
            return Ok(None);
        }
        let mut damping = self.floor().min(self.state.damping);
        let system = loop {
            match model.system(damping, &model.norms, damping < NORMAL / 2.0)? {
                Some(system) => break system,
                None if damping < 1.0 => damping *= 100.0,
                None => return Ok(None),
            }
        };
        let step = system.solve(self.ctx, &model.gradient)?;
        if !model.is_negligible(&step, tolerances) {
            self.state.damping = self.state.damping.min(damping.max(self.state.damping / 100.0));
            return Ok(None);
        }
        let mut probe = memory::zeroed(self.step.len())?;
        scramble(&mut probe);
        let probe = system.solve(self.ctx, &probe)?;
        let size = largest(&probe) / self.precision.powf(0.25);
        let probe = memory::collected(probe.into_iter().map(|own| own / size))?;
        let curvature = model.curvature(&probe, 1.0)?;
        self.state.degeneracy =
            if curvature > self.floor() / 100.0 * dot(&probe, &probe) { 0.0 } else { f64::NAN };
        // The rounding of heavy rows may hide a light one, which alone decides a direction that is still damped.
        let hides_a_row = self.state.degeneracy.is_nan()
            && !model.is_negligible(&step, [tolerances[0], 0.0])
            && model.has_residual_above(self.point[2], self.rtol());
        if hides_a_row
            && damping > LEAST
            && self.state.stalls < PATIENCE
            && tolerances[0] <= self.rtol()
        {
            self.state.damping = damping * FIRST;
            return Ok(None);
        }
        if model.squares[0] <= tolerances[1].powi(2) * model.squares[1] {
            return Ok(Some(Phase::Done));
        }
        self.set_step(model, &probe);
        self.state.predicted = -2.0 * dot(&model.gradient, &probe).abs()
            - tolerances[0].powi(2) * model.squares[0]
            - f64::from(f32::MIN_POSITIVE);
        Ok(Some(Phase::Searching))
    }

    /// Judges the step by the residual after it.
    fn judge(&mut self, trial: &[f64]) -> Result<Phase> {
        let [values, x, residual] = self.point;
        let (unit, lanes) = (
            largest(residual).max(f64::MIN_POSITIVE),
            self.patterns.jacobian.by_row(self.ctx)?.lanes,
        );
        let (mut gain, mut squares) = (0.0, 0.0);
        // A residual that has not changed adds no rounding, however large it is.
        for (row, (&old, &new)) in
            residual.iter().zip(trial).enumerate().filter(|(_, (old, new))| old != new)
        {
            let terms: f64 = lanes
                .range(row)
                .map(|at| (values[lanes.slot(at)] * x[lanes.indices().at(at)]).abs())
                .sum();
            gain += self.settings.gain(old, new, unit);
            squares +=
                (self.settings.weights(old)[0] * old / unit * (terms + old.abs()) / unit).powi(2);
        }
        let (noise, predicted) = (16.0 * self.precision * squares.sqrt(), self.state.predicted);
        let gain = if all_finite(trial) { gain } else { f64::NEG_INFINITY };
        self.state.blind = 0.0;
        if predicted < 0.0 {
            (self.state.damping, self.state.steps) = (FIRST, self.state.steps + 1.0);
            (self.state.best, self.state.stalls) = (f64::MAX, 0.0);
            return Ok(if gain > noise - predicted { Phase::Stepping } else { Phase::Done });
        }
        if (predicted <= 4.0 * noise || squares == 0.0) && gain >= -noise {
            self.state.blind = unit;
        } else if gain > 1e-4 * predicted {
            self.adapt(gain / predicted);
            (self.state.best, self.state.stalls) = (f64::MAX, 0.0);
        } else {
            self.state.damping *= self.state.growth;
            self.state.growth *= 2.0;
            return self.propose(&self.model()?);
        }
        Ok(Phase::Stepping)
    }
}
