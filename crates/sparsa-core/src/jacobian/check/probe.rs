//! The steps of a check: choosing the next seed, and judging its image.

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::element::DType;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::structure::Structure;
use sparsa_base::typing::Typing;
use sparsa_base::{memory, shape, with_element};

use super::comparison::{Comparison, Matrix, Span, Suspect, Tolerances};
use super::device;
use super::directions::Scaling;
use super::small_entries::Target;
use super::state::{CheckState, PROBE_STATE, Phase};
use crate::field::Field;
use crate::jacobian::coloring::as_matrix;
use crate::ops::Planned;
use crate::ops::planner::plan;
use crate::primitive::spmm::SpmmPlan;
use crate::program::{DeviceForm, Inputs, Primitive, Residuals, filling};

/// A factor that is no ratio of small integers, so rounding errors do not scale with it.
const INEXACT_FACTOR: f64 = 1.372_817_993_164_062_5;
/// A power of two, so rounding errors scale with it exactly.
const EXACT_FACTOR: f64 = -0.25;

/// How the passes of a check run.
#[derive(Debug, Clone, Copy)]
pub struct ProbeSettings {
    /// How many of the pattern's dimensions are those of the function's output.
    pub output_rank: usize,
    /// Whether the seeds are cotangents. The rows that are checked are then the Jacobian's columns.
    pub reverse: bool,
    /// The narrowest dtype in which the function is known to compute.
    pub precision: DType,
    /// Whether two more passes look for small entries. A pattern that has just been detected needs none.
    pub finds_small_entries: bool,
}

/// The primitive of [`probe`]. It checks each member of a batch on its own.
#[derive(Debug, Clone)]
struct Probe {
    /// The pattern, with a row for each element of an image.
    matrix: SpmmPlan,
    precision: DType,
    finds_small_entries: bool,
}

impl Primitive for Probe {
    fn name(&self) -> &'static str {
        "probe"
    }

    fn is_constant(&self) -> bool {
        true
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(device::form(&self.matrix, self.precision, self.finds_small_entries))
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| self.step(ctx, inputs.arrays, out))
    }

    fn weigh(&self, scale: &mut Scale) {
        self.matrix.weigh(scale);
    }
}

impl Probe {
    fn step(&self, ctx: &Context, inputs: &[Input], out: Output) -> Result<()> {
        let members = shape::count(inputs[0].shape())? / PROBE_STATE;
        let (lanes, tolerances) = (self.matrix.by_row(ctx)?.lanes, Tolerances::of(self.precision));
        with_element!(out.dtype(), T => {
            let arrays = inputs.iter().map(Input::as_slice::<T>).collect::<Result<Vec<_>>>()?;
            let out = out.into_slice::<T>()?;
            let len = out.len() / members.max(1);
            for member in 0..members {
                let own = |k: usize| &arrays[k][member * (arrays[k].len() / members)..][..arrays[k].len() / members];
                let matrix = Matrix { ctx, plan: &self.matrix, lanes, values: own(1), tolerances };
                let (state, out) = (CheckState::read(own(0)), &mut out[member * len..][..len]);
                if state.row >= lanes.count().max(1) {
                    return Err(Error::value("the state", "damaged", "a check starts from zeros"));
                }
                match arrays.len() {
                    3 => seed(&matrix, state, own(2), out)?,
                    _ if state.is_finished() => state.write(out),
                    _ if state.target != Target::Suspects => judge_small(&matrix, state, [own(3), own(4)]).write(out),
                    _ => judge(&matrix, state, own(2), [own(3), own(4)], self.finds_small_entries)?.write(out),
                }
            }
            Ok(())
        }, [F32: f32, F64: f64], else Err(Error::dtype("the values", out.dtype(), "a real floating type is needed")))
    }
}

fn seed<T: Field>(
    matrix: &Matrix<T>,
    state: CheckState,
    reference: &[T],
    out: &mut [T],
) -> Result<()> {
    if state.is_finished() {
        out.fill(0.0.cast());
        return Ok(());
    }
    match state.target {
        Target::Suspects => state.scaling.direction(matrix, out)?,
        Target::WorstRow => matrix.seed_without((state.row..matrix.lanes.count()).take(1), out),
        Target::Sample => matrix.seed_without(matrix.sampled_rows(), out),
    }
    if state.target == Target::Suspects && matches!(state.phase, Phase::Isolate | Phase::Confirm) {
        matrix.compare(out, reference, state.scaling == Scaling::Plain)?.isolate(
            matrix,
            state.round,
            out,
        )?;
    }
    let factor = match state.phase {
        Phase::Confirm => INEXACT_FACTOR,
        Phase::Rescale => EXACT_FACTOR,
        _ => return Ok(()),
    };
    out.iter_mut().for_each(|element| *element = element.scaled(factor));
    Ok(())
}

/// Whether the `image` of a confirming pass repeats the element of the state. Rounding errors do not.
fn is_confirmed<T: Field>(matrix: &Matrix<T>, state: CheckState, image: &[T]) -> bool {
    image.get(state.row).is_some_and(|element| {
        let change = (element.real() / INEXACT_FACTOR - state.element).abs();
        change <= matrix.tolerances.repeatable * state.element.abs()
    })
}

/// Judges a pass that looks for [small entries](super::small_entries).
fn judge_small<T: Field>(matrix: &Matrix<T>, state: CheckState, pass: [&[T]; 2]) -> CheckState {
    let (image, is_sample) = (pass[1], state.target == Target::Sample);
    if state.phase == Phase::Isolate {
        let rows =
            if is_sample { 0..image.len() } else { state.row..image.len().min(state.row + 1) };
        if let Some(row) = matrix.most_reached(rows, pass) {
            return state.at(Phase::Confirm, row, image[row].real());
        }
    } else if is_confirmed(matrix, state, image) {
        return state.at(Phase::Missing, state.row, 0.0);
    }
    state.after_small_entries()
}

fn judge<T: Field>(
    matrix: &Matrix<T>,
    mut state: CheckState,
    reference: &[T],
    [seed, image]: [&[T]; 2],
    finds_small_entries: bool,
) -> Result<CheckState> {
    let is_plain = state.scaling == Scaling::Plain;
    let comparison = match state.phase {
        Phase::Compare => matrix.compare(seed, image, is_plain)?,
        _ => {
            let mut direction = memory::zeroed(seed.len())?;
            state.scaling.direction(matrix, &mut direction)?;
            matrix.compare(&direction, reference, is_plain)?
        }
    };
    let element = |row: usize| image.get(row).map_or(0.0, |element| element.real());
    let far = comparison.suspects.iter().find(|row| is_plain && comparison.is_far(row, row.gap));
    match state.phase {
        Phase::Compare if is_plain => {
            state.has_large_gap = far.is_some();
            state.has_finite_values = comparison.are_values_finite;
            state.has_finite_image = comparison.is_image_finite;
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
            if is_confirmed(matrix, state, image) {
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
            return next_stage(matrix, state, &comparison, finds_small_entries);
        }
        _ => {}
    }
    match far {
        _ if state.round < comparison.rounds() => Ok(state.at(Phase::Isolate, 0, 0.0)),
        Some(suspect) => Ok(state.at(Phase::Repeat, suspect.row, 0.0)),
        None => next_stage(matrix, state, &comparison, finds_small_entries),
    }
}

/// What follows once the suspects of the comparison `done` are cleared.
fn next_stage<T: Field>(
    matrix: &Matrix<T>,
    state: CheckState,
    done: &Comparison,
    finds_small_entries: bool,
) -> Result<CheckState> {
    let columns = || Ok(matrix.column_sizes()?.into_iter().fold(Span::EMPTY, Span::with));
    let next = state.scaling.next(matrix.tolerances.suspect, done, columns)?;
    Ok(state.after_comparison(next, done.worst.1, finds_small_entries))
}

/// One step of a [check](super). Its operands are the state, the Jacobian and the reference image, and it
/// gives the next seed. If it `judges`, that seed and its image follow, and it gives the next state.
pub fn probe(
    ctx: &Context,
    jacobian: &Structure,
    settings: ProbeSettings,
    judges: bool,
) -> Result<Planned> {
    plan(ctx, "jacobian", |b| {
        let (pattern, ProbeSettings { output_rank, reverse, precision, finds_small_entries }) =
            (&jacobian.pattern, settings);
        let shapes = pattern.shape().split_at_checked(output_rank);
        let Some((output, input)) = shapes.filter(|_| jacobian.ndim() == pattern.ndim()) else {
            return Err(Error::shape("the Jacobian", &jacobian.shape(), "the check needs another"));
        };
        let matrix = as_matrix(ctx, pattern, [output, input])?;
        let matrix = if reverse { matrix.transposed() } else { matrix };
        let [rows, columns] = matrix.shape();
        b.typing = Typing::Accumulate;
        let mut inputs = vec![b.dense(&[PROBE_STATE]), b.sparse(jacobian).flat(), b.dense(&[rows])];
        if judges {
            inputs.extend([b.dense(&[columns]), b.dense(&[rows])]);
        }
        let len = if judges { PROBE_STATE } else { columns };
        Ok(b.step(
            Probe { matrix, precision, finds_small_entries },
            &inputs.iter().collect::<Vec<_>>(),
            vec![len],
        ))
    })
}
