//! The host's part of a check on a device, for as long as no row is under suspicion.
//!
//! The device forms the seed of each task, and sends a summary of its image:
//!
//! | Task | Seed | Summary |
//! |---|---|---|
//! | 0, 1, 2 | the direction with each [`Scaling`] | the number of suspects; the worst ratio of a gap to its row's size, and that row; whether the values and the image are finite; the least and greatest sizes of the rows, the terms and the columns |
//! | 3 | the plain direction without the columns of one row | whether anything reached that row |
//! | 4 | the seed of the sample | how many unseeded rows were reached |

use sparsa_base::element::DType;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;

use super::comparison::{Comparison, Matrix, Span, Tolerances};
use super::directions::Scaling;
use super::small_entries::Target;
use super::state::{CheckState, PROBE_STATE, Phase};
use crate::primitive::spmm::SpmmPlan;
use crate::program::DeviceForm;
use crate::program::device::{HostFunction, NumberArray};

/// The task of a check that has ended.
const FINISHED: usize = 5;

pub(super) fn form(plan: &SpmmPlan, precision: DType, finds_small_entries: bool) -> DeviceForm {
    let (tolerances, rows) = (Tolerances::of(precision), plan.shape()[0]);
    let request = move |numbers: &[f64]| {
        let state = CheckState::read(numbers);
        let task = task(state).filter(|_| state.row < rows);
        Ok(task.map(|task| vec![task as f64, state.row as f64]))
    };
    let decide = move |numbers: &[f64]| {
        let (state, mut out) = (CheckState::read(numbers), vec![0.0; PROBE_STATE]);
        let next =
            decided(state, &numbers[PROBE_STATE..], (rows, tolerances), finds_small_entries)?;
        Ok(next.map(|next| next.write(&mut out)).map(|()| out))
    };
    DeviceForm::Probe {
        matrix: plan.device_coordinates().into(),
        seeds: (0..3).map(|nth| seed(plan.clone(), tolerances, nth)).collect(),
        tolerance: tolerances.suspect,
        reach: tolerances.reach as usize,
        request: HostFunction(Box::new(request)),
        decide: HostFunction(Box::new(decide)),
    }
}

fn seed(plan: SpmmPlan, tolerances: Tolerances, nth: usize) -> NumberArray {
    let memo = plan.memo_for(&[nth, tolerances.bits as usize], None);
    let read = move || {
        let (ctx, mut out) = (&Context::alone(), memory::zeroed::<f64>(plan.shape()[1])?);
        if let Some(scaling) = Scaling::ALL[..2].get(nth) {
            scaling.unweighted(tolerances.bits, &mut out);
        } else {
            let matrix = Matrix {
                ctx,
                plan: &plan,
                lanes: plan.by_row(ctx)?.lanes,
                values: &[],
                tolerances,
            };
            matrix.seed_without(matrix.sampled_rows(), &mut out);
        }
        Ok(out)
    };
    NumberArray { memo, read: Box::new(read) }
}

fn task(state: CheckState) -> Option<usize> {
    match (state.phase, state.target) {
        _ if state.is_finished() => Some(FINISHED),
        (Phase::Compare, Target::Suspects) => Some(state.scaling as usize),
        (Phase::Isolate, Target::WorstRow) => Some(3),
        (Phase::Isolate, Target::Sample) => Some(4),
        _ => None,
    }
}

fn decided(
    mut state: CheckState,
    summary: &[f64],
    (count, tolerances): (usize, Tolerances),
    finds_small_entries: bool,
) -> Result<Option<CheckState>> {
    match *summary {
        [0.0] => Ok(Some(state.after_small_entries())),
        [0.0, ratio, row, values, image, ref sizes @ ..] if sizes.len() == 6 => {
            let span = |nth: usize| Span { least: sizes[2 * nth], most: sizes[2 * nth + 1] };
            let mut done = Comparison::empty(count, tolerances);
            (done.rows, done.terms) = (span(0), span(1));
            if state.scaling == Scaling::Plain {
                state.has_large_gap = false;
                (state.has_finite_values, state.has_finite_image) = (values != 0.0, image != 0.0);
            }
            let next = state.scaling.next(tolerances.suspect, &done, || Ok(span(2)))?;
            let worst = if ratio > 0.0 { row as usize } else { done.worst.1 };
            Ok(Some(state.after_comparison(next, worst, finds_small_entries)))
        }
        _ => Ok(None),
    }
}
