//! The check that a pattern holds every entry of a Jacobian. A missing entry would be lost, or added to
//! another of its colour. A front end runs the passes, and this module decides:
//!
//! ```text
//! state = zeros
//! while state[0] < PROBE_PASSED:
//!     seed = next seed(state, values, reference);  image = J seed
//!     if state[0] == 0:  reference = image
//!     state = judge(state, values, reference, seed, image)
//! verdict(state)
//! ```
//!
//! The first pass goes in a random direction, and each row of its image must be what the values give.
//! That is usually all. A row that differs is only a suspect, since `f` may have cancelled its digits.
//! Further passes then seed none of its own columns, so that whatever reaches it is outside the pattern.
//! Where columns differ much in size, the whole is repeated in directions that undo their scales.

use sparsa_base::array::{Input, Output};
use sparsa_base::element::DType;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::{shape, with_element};

use super::scaling::Scaling;
use super::suspects::{Comparison, Matrix, Suspect, Tolerances};
use crate::field::Field;
use crate::primitive::spmm::SpmmPlan;

/// The length of the state of a check, which starts as zeros. Front ends read its first four numbers:
/// the phase; whether the first image is far from what the values give, if only by rounding; whether a
/// value is not finite; and whether an element of that image is not.
pub const PROBE_STATE: usize = 9;
/// The phase of a check that has passed. One in a lower phase needs another pass; higher ones have failed.
pub const PROBE_PASSED: u8 = Phase::Passed as u8;

/// A factor that is no ratio of small integers, so rounding errors do not follow it.
const INEXACT_FACTOR: f64 = 1.372_817_993_164_062_5;
/// A factor that rounding errors follow exactly.
const EXACT_FACTOR: f64 = -0.25;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// A pass in a direction with no zeros, which shows the suspects.
    Compare,
    /// The same direction without the columns of some suspects.
    Isolate,
    /// The last seed times [`INEXACT_FACTOR`], to tell a small missing entry from rounding.
    Confirm,
    /// The first direction once more. A compiler may have rounded the first pass in another way.
    Repeat,
    /// The first direction times [`EXACT_FACTOR`], which shows a derivative rule that is not linear.
    Rescale,
    Passed,
    Missing,
    Nonlinear,
}

#[derive(Debug, Clone, Copy)]
struct State {
    phase: Phase,
    /// What the first comparison found, as [`PROBE_STATE`] lists it.
    findings: [bool; 3],
    scaling: Scaling,
    /// The number of the isolating pass.
    round: usize,
    /// The row that is being examined, and its element of the last image.
    row: usize,
    element: f64,
}

/// A row is stored in two parts, each of which is exact in `f32`.
const ROW_SPLIT: usize = 1 << 24;

impl State {
    fn read<T: Field>(numbers: &[T]) -> Self {
        use Phase::*;
        let whole = |place: usize| numbers[place].real() as usize;
        let phases = [Compare, Isolate, Confirm, Repeat, Rescale, Passed, Missing, Nonlinear];
        Self {
            phase: phases[whole(0).min(phases.len() - 1)],
            findings: [1, 2, 3].map(|place| whole(place) != 0),
            scaling: Scaling::ALL[whole(4).min(Scaling::ALL.len() - 1)],
            round: whole(5),
            row: whole(6).saturating_mul(ROW_SPLIT).saturating_add(whole(7)),
            element: numbers[8].real(),
        }
    }

    fn write<T: Field>(&self, out: &mut [T]) {
        let [far, values, image] = self.findings.map(usize::from);
        let (phase, scaling) = (self.phase as usize, self.scaling as usize);
        let (high, low) = (self.row / ROW_SPLIT, self.row % ROW_SPLIT);
        let wholes = [phase, far, values, image, scaling, self.round, high, low];
        let numbers = wholes.into_iter().map(|whole| whole as f64).chain([self.element]);
        out.iter_mut().zip(numbers).for_each(|(out, number)| *out = number.cast());
    }

    fn at(self, phase: Phase, row: usize, element: f64) -> Self {
        Self { phase, row, element, ..self }
    }
}

/// How the passes of a check run.
#[derive(Debug, Clone, Copy)]
pub struct ProbeSettings {
    /// How many of the pattern's dimensions are those of the function's output.
    pub output_rank: usize,
    /// Whether the seeds are cotangents. The rows that are checked are then the Jacobian's columns.
    pub reverse: bool,
    /// The narrowest type in which the function is known to compute.
    pub precision: DType,
}

/// A step of a check, for each member of a batch: the next seed from three arrays, or the next state
/// from five.
#[derive(Debug, Clone)]
pub struct Probe {
    /// With a row for each element of an image.
    pub(crate) matrix: SpmmPlan,
    pub(crate) precision: DType,
}

impl Probe {
    pub fn run(&self, ctx: &Context, inputs: &[Input], out: Output) -> Result<()> {
        let members = shape::count(inputs[0].shape())? / PROBE_STATE;
        let (lanes, tolerances) = (self.matrix.by_row(ctx)?.lanes, Tolerances::of(self.precision));
        with_element!(out.dtype(), T => {
            let arrays = inputs.iter().map(Input::as_slice::<T>).collect::<Result<Vec<_>>>()?;
            let out = out.into_slice::<T>()?;
            let len = out.len() / members.max(1);
            for member in 0..members {
                let own = |k: usize| &arrays[k][member * (arrays[k].len() / members)..][..arrays[k].len() / members];
                let matrix = Matrix { ctx, plan: &self.matrix, lanes, values: own(1), tolerances };
                let (state, out) = (State::read(own(0)), &mut out[member * len..][..len]);
                if state.row >= lanes.count().max(1) {
                    return Err(Error::value("the state", "damaged", "a check starts from zeros"));
                }
                match arrays.len() {
                    3 => seed(&matrix, state, own(2), out)?,
                    _ => judge(&matrix, state, own(2), [own(3), own(4)])?.write(out),
                }
            }
            Ok(())
        }, [F32: f32, F64: f64], else Err(Error::dtype("the values", out.dtype(), "a real floating type is needed")))
    }
}

fn seed<T: Field>(matrix: &Matrix<T>, state: State, reference: &[T], out: &mut [T]) -> Result<()> {
    if state.phase as u8 >= PROBE_PASSED {
        out.fill(0.0.cast());
        return Ok(());
    }
    state.scaling.direction(matrix, out)?;
    if matches!(state.phase, Phase::Isolate | Phase::Confirm) {
        matrix.compare(out, reference, state.scaling)?.isolate(matrix, state.round, out)?;
    }
    let factor = match state.phase {
        Phase::Confirm => INEXACT_FACTOR,
        Phase::Rescale => EXACT_FACTOR,
        _ => return Ok(()),
    };
    out.iter_mut().for_each(|element| *element = element.scaled(factor));
    Ok(())
}

fn judge<T: Field>(
    matrix: &Matrix<T>,
    mut state: State,
    reference: &[T],
    [seed, image]: [&[T]; 2],
) -> Result<State> {
    if state.phase as u8 >= PROBE_PASSED {
        return Ok(state);
    }
    let is_plain = state.scaling == Scaling::Plain;
    let comparison = match state.phase {
        Phase::Compare => matrix.compare(seed, image, state.scaling)?,
        _ => {
            let mut direction = sparsa_base::memory::zeroed(seed.len())?;
            state.scaling.direction(matrix, &mut direction)?;
            matrix.compare(&direction, reference, state.scaling)?
        }
    };
    let element = |row: usize| image.get(row).map_or(0.0, |element| element.real());
    let far = comparison.suspects.iter().find(|row| is_plain && comparison.is_far(row, row.gap));
    match state.phase {
        Phase::Compare if is_plain => {
            state.findings =
                [far.is_some(), !comparison.are_values_finite, !comparison.is_image_finite];
        }
        Phase::Isolate => {
            // A scaled direction may overflow where the Jacobian does not.
            let reached = comparison.suspects.iter().filter(|suspect| {
                let outside = element(suspect.row);
                outside != 0.0
                    && (is_plain || outside.is_finite())
                    && matrix.is_unseeded(suspect.row, seed)
            });
            let is_proof = |suspect: &&Suspect| {
                let outside = element(suspect.row).abs();
                is_plain && (!outside.is_finite() || comparison.is_far(suspect, outside))
            };
            if let Some(suspect) = reached.clone().find(is_proof) {
                return Ok(state.at(Phase::Missing, suspect.row, 0.0));
            }
            let share = |suspect: &Suspect| element(suspect.row).abs() / suspect.size;
            if let Some(suspect) = reached.max_by(|a, b| share(a).total_cmp(&share(b))) {
                return Ok(state.at(Phase::Confirm, suspect.row, element(suspect.row)));
            }
            state.round += 1;
        }
        Phase::Confirm => {
            let change = (element(state.row) / INEXACT_FACTOR - state.element).abs();
            if change <= matrix.tolerances.repeatable * state.element.abs() {
                return Ok(state.at(Phase::Missing, state.row, 0.0));
            }
            state.round += 1;
        }
        Phase::Repeat => return Ok(state.at(Phase::Rescale, state.row, element(state.row))),
        Phase::Rescale => {
            let change = (element(state.row) / EXACT_FACTOR - state.element).abs();
            let floor = matrix.tolerances.underflow;
            if far.is_some_and(|suspect| change > (suspect.gap / 16.0).max(floor)) {
                return Ok(state.at(Phase::Nonlinear, state.row, 0.0));
            }
            return next_scaling(matrix, state, &comparison);
        }
        _ => {}
    }
    match far {
        _ if state.round < comparison.rounds() => Ok(state.at(Phase::Isolate, 0, 0.0)),
        Some(suspect) => Ok(state.at(Phase::Repeat, suspect.row, 0.0)),
        None => next_scaling(matrix, state, &comparison),
    }
}

fn next_scaling<T: Field>(matrix: &Matrix<T>, state: State, done: &Comparison) -> Result<State> {
    Ok(match state.scaling.next(matrix, done)? {
        Some(scaling) => State { scaling, round: 0, ..state }.at(Phase::Compare, 0, 0.0),
        None => state.at(Phase::Passed, 0, 0.0),
    })
}

/// The end of a check: a one for each member of a batch, or the error of a check that has failed.
#[derive(Debug, Clone, Copy)]
pub struct Verdict {
    /// As in [`ProbeSettings`].
    pub reverse: bool,
    /// Whether the pattern is the user's.
    pub is_given: bool,
}

impl Verdict {
    pub fn run(&self, state: Input, out: Output) -> Result<()> {
        with_element!(out.dtype(), T => {
            let mut states = state.as_slice::<T>()?.chunks_exact(PROBE_STATE);
            states.try_for_each(|numbers| self.of(State::read(numbers)))?;
            out.into_slice::<T>()?.fill(1.0);
            Ok(())
        }, [F32: f32, F64: f64], else Err(Error::dtype("the state", out.dtype(), "a real floating type is needed")))
    }

    fn of(&self, state: State) -> Result<()> {
        let line = format!("{} {}", if self.reverse { "column" } else { "row" }, state.row);
        let expected = match self.is_given {
            true => "the derivative must have no entries outside the given pattern",
            false => {
                "the derivative must have no entries outside the detected pattern; if what f captures has \
                 changed, call it once outside any graph and then compile or export again, and otherwise \
                 give a pattern"
            }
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
