//! Checking derivatives against finite differences. A front end implements [`Function`], which only
//! evaluates the user's function and its derivatives, and calls [`check`].
//!
//! Each input moves along a random direction. The central difference is compared with forward mode
//! number by number, and with reverse mode through a random cotangent. A higher order applies the same
//! check to the function that computes a derivative. Tangents and cotangents are inputs of that
//! function and move too, since a rule must be differentiable in them as well.
//!
//! Arrays are lists of real numbers here: a complex element counts as its two parts.

mod comparison;
mod settings;

use std::f64::consts::TAU;

use comparison::{Claim, Differences};
pub use settings::Settings;
use settings::Tolerance;
use sparsa_base::cache::mix;
use sparsa_base::element::DType;
use sparsa_base::error::Error;

/// An input or an output of the user's function.
#[derive(Debug, Clone, Copy)]
pub struct Leaf {
    /// Its dtype, which is floating or complex.
    pub dtype: DType,
    /// How many real numbers it holds.
    pub len: usize,
}

/// An argument for [`Function::evaluate`].
#[derive(Debug, Clone)]
pub struct Array {
    /// Whose shape and dtype it has, as a position in the function's inputs followed by its outputs.
    pub like: usize,
    /// Its numbers, in row-major order.
    pub numbers: Vec<f64>,
}

/// One differentiation of a function `g` with `inputs` arguments. The derived function takes those
/// arguments first.
#[derive(Debug, Clone, Copy)]
pub struct Derivative {
    /// If false, a tangent for each input follows, and the results are the tangents of `g`'s outputs.
    /// If true, a cotangent for each output follows, and the results are the gradients of `g`'s inputs,
    /// in PyTorch's convention for complex numbers.
    pub reverse: bool,
    /// The number of arguments of `g`.
    pub inputs: usize,
}

/// What an error of the user's function means for the check.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// A solver refused a matrix that is not Hermitian.
    NotHermitian,
    /// The point may lie outside the function's domain.
    Domain,
    /// The check must stop, as after an interrupt.
    Fatal,
}

/// The function whose derivatives are checked.
pub trait Function {
    /// An error of the front end or of the user's function.
    type Error;

    /// Applies the `derivatives` to the function in order, evaluates the result, and returns the numbers
    /// of all its outputs end to end. Only a tangent of the last derivative may be `None`, for zero. If
    /// the pattern of a sparse output differs from that at the start, the error is [`pattern_changed`].
    fn evaluate(
        &mut self,
        derivatives: &[Derivative],
        arguments: &[Option<&Array>],
    ) -> Result<Vec<f64>, Self::Error>;

    /// Classifies an error of [`evaluate`](Self::evaluate).
    fn failure(&self, error: &Self::Error) -> Failure;

    /// Converts an error of the core.
    fn error(&self, error: Error) -> Self::Error;
}

/// The error for a sparse output whose pattern depends on the input.
pub fn pattern_changed() -> Error {
    let reason = "an output's pattern changes near the input; fix the pattern with `sparse_mask`";
    Error::no_derivative(reason).during("gradcheck")
}

/// Checks the derivatives of `function` at `point`, which has the numbers of each of the `inputs`.
pub fn check<F: Function>(
    function: &mut F,
    settings: &Settings,
    point: Vec<Vec<f64>>,
    inputs: &[Leaf],
    outputs: &[Leaf],
) -> Result<(), F::Error> {
    let tolerance = settings
        .tolerance(inputs, outputs)
        .map_err(|error| function.error(error.during("gradcheck")))?;
    let leaves = [inputs, outputs].concat();
    let arguments = point.into_iter().enumerate().map(|(like, numbers)| Array { like, numbers });
    let stage = Stage {
        derivatives: Vec::new(),
        arguments: arguments.collect(),
        outputs: (inputs.len()..leaves.len()).collect(),
    };
    let inputs = inputs.len();
    Checker { function, settings, tolerance, leaves, inputs, draws: 0 }.check(&stage)
}

/// The user's function after some differentiations, with the point at which it is checked.
struct Stage {
    derivatives: Vec<Derivative>,
    arguments: Vec<Array>,
    /// The [`Array::like`] of each output.
    outputs: Vec<usize>,
}

impl Stage {
    fn derivatives_with(&self, reverse: bool) -> Vec<Derivative> {
        [&self.derivatives[..], &[Derivative { reverse, inputs: self.arguments.len() }]].concat()
    }

    /// The stage that computes this one's derivative from these tangents or cotangents.
    fn derived(&self, reverse: bool, seeds: Vec<Array>) -> Self {
        let gradients = || self.arguments.iter().map(|argument| argument.like).collect();
        Self {
            derivatives: self.derivatives_with(reverse),
            arguments: [self.arguments.clone(), seeds].concat(),
            outputs: if reverse { gradients() } else { self.outputs.clone() },
        }
    }

    /// The name of a mode applied to this stage, such as "reverse-over-forward".
    fn mode_name(&self, reverse: bool) -> String {
        let name = |each: &Derivative| if each.reverse { "reverse" } else { "forward" };
        self.derivatives_with(reverse).iter().rev().map(name).collect::<Vec<_>>().join("-over-")
    }
}

struct Checker<'a, F> {
    function: &'a mut F,
    settings: &'a Settings,
    tolerance: Tolerance,
    leaves: Vec<Leaf>,
    /// How many of the leaves are inputs.
    inputs: usize,
    /// How many random numbers have been drawn.
    draws: usize,
}

impl<F: Function> Checker<'_, F> {
    /// Standard normal numbers for each of these leaves, by the Box-Muller transform.
    fn random(&mut self, likes: impl Iterator<Item = usize>) -> Vec<Array> {
        let mut uniform = || {
            self.draws += 1;
            let word = (0..3).fold(self.settings.seed, |word, _| mix(word, self.draws));
            (word >> 11) as f64 / (1u64 << 53) as f64
        };
        let mut normal = |_| (-2.0 * (1.0 - uniform()).ln()).sqrt() * (TAU * uniform()).cos();
        let array = |like: usize| Array {
            like,
            numbers: (0..self.leaves[like].len).map(&mut normal).collect(),
        };
        likes.map(array).collect()
    }

    fn check(&mut self, stage: &Stage) -> Result<(), F::Error> {
        let Settings { order, forward, reverse, .. } = *self.settings;
        let directions = self.random(stage.arguments.iter().map(|argument| argument.like));
        let cotangents = self.random(stage.outputs.iter().copied());
        let weights: Vec<_> = cotangents.iter().flat_map(|each| &each.numbers).copied().collect();
        let mut gradients = Vec::new();
        if reverse {
            let arguments: Vec<_> = stage.arguments.iter().chain(&cotangents).map(Some).collect();
            gradients = self.function.evaluate(&stage.derivatives_with(true), &arguments)?;
        }
        for input in 0..self.inputs {
            // Each tangent or cotangent moves along with one input, so it costs no evaluation of its own.
            let is_moved = |k: usize| k % self.inputs == input;
            let tangents: Vec<_> = directions
                .iter()
                .enumerate()
                .map(|(k, each)| is_moved(k).then_some(each))
                .collect();
            let mut claims = Vec::new();
            if forward {
                let arguments: Vec<_> =
                    stage.arguments.iter().map(Some).chain(tangents.iter().copied()).collect();
                let slopes = self.function.evaluate(&stage.derivatives_with(false), &arguments)?;
                claims.extend(slopes.into_iter().enumerate().map(|(k, x)| (Claim::Element(k), x)));
            }
            if reverse {
                let moves = directions.iter().zip(&tangents).flat_map(|(direction, tangent)| {
                    direction.numbers.iter().map(move |number| tangent.map(|_| number))
                });
                let terms = gradients.iter().zip(moves).filter_map(|(g, number)| Some(g * number?));
                claims.push((Claim::Projection(&weights), terms.sum()));
            }
            self.confirm(stage, input, &tangents, claims)?;
        }
        if stage.derivatives.len() + 1 < order {
            if forward {
                self.check(&stage.derived(false, directions))?;
            }
            if reverse {
                self.check(&stage.derived(true, cotangents))?;
            }
        }
        Ok(())
    }

    /// Fails unless each claimed slope along `tangents` agrees with finite differences at some step.
    fn confirm(
        &mut self,
        stage: &Stage,
        input: usize,
        tangents: &[Option<&Array>],
        mut claims: Vec<(Claim, f64)>,
    ) -> Result<(), F::Error> {
        let first = self.differences(stage, tangents, self.tolerance.step);
        let first = first.map_err(|error| match self.function.failure(&error) {
            Failure::NotHermitian => self.function.error(not_hermitian()),
            _ => error,
        })?;
        claims.retain(|(claim, found)| !claim.agrees(*found, &first, &self.tolerance));
        for factor in self.tolerance.other_steps {
            if claims.is_empty() {
                break;
            }
            let step = factor * self.tolerance.step;
            let near = self.differences(stage, tangents, step);
            let far = |near: Differences| {
                self.differences(stage, tangents, 2.0 * step).map(|far| near.extrapolated(&far))
            };
            match near.and_then(far) {
                Ok(finer) => claims.retain(|(claim, found)| {
                    !(claim.agrees(*found, &finer, &self.tolerance)
                        && claim.is_resolved(&finer, &self.tolerance))
                }),
                Err(error) if self.function.failure(&error) == Failure::Fatal => return Err(error),
                // A step that leaves the function's domain is no evidence either way.
                Err(_) => {}
            }
        }
        let Some((claim, found)) = claims.first() else { return Ok(()) };
        let mode = stage.mode_name(matches!(claim, Claim::Projection(_)));
        let error = self.tolerance.disagreement(&mode, input, *found, claim.slope(&first));
        Err(self.function.error(error.during("gradcheck")))
    }

    fn differences(
        &mut self,
        stage: &Stage,
        tangents: &[Option<&Array>],
        step: f64,
    ) -> Result<Differences, F::Error> {
        let mut outputs_at = |step: f64| {
            let mut moved = stage.arguments.clone();
            for (argument, tangent) in moved.iter_mut().zip(tangents) {
                let moves = tangent.iter().flat_map(|tangent| &tangent.numbers);
                argument.numbers.iter_mut().zip(moves).for_each(|(x, t)| *x += step * t);
            }
            self.function.evaluate(&stage.derivatives, &moved.iter().map(Some).collect::<Vec<_>>())
        };
        Ok(Differences::central(&outputs_at(step)?, &outputs_at(-step)?, step))
    }
}

/// Explains why a solver refuses a moved input although it took the input itself.
fn not_hermitian() -> Error {
    let expected = "the function needs a Hermitian matrix; make it pass (A + Aᴴ) / 2 to the solver, in Python \
                    `(A + A.mT.conj()) / 2`, or check with the method lu";
    Error::value("each entry of the input", "moved on its own", expected).during("gradcheck")
}
