//! The state of a check, which travels between its steps as an array of numbers.

use super::directions::Scaling;
use super::small_entries::Target;
use crate::field::Field;

/// The length of the state. It starts as zeros, and its first number is the phase.
pub const PROBE_STATE: usize = 9;
/// The phase of a check that has passed. A lower phase needs another pass, and a higher one has failed.
pub const PROBE_PASSED: u8 = Phase::Passed as u8;
/// How many passes follow the first in a graph that cannot loop: one for the worst row, and one each to
/// scale, isolate and confirm.
pub const PROBE_STEPS_IN_GRAPH: usize = 4;

/// The seed that a check needs next, or how it ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// A direction without zeros, which shows the suspects.
    Compare,
    /// A direction without the columns of the rows that are its [`Target`].
    Isolate,
    /// The last seed times an inexact factor, to tell a small missing entry from rounding.
    Confirm,
    /// The first direction again. A compiler may have rounded the first pass differently.
    Repeat,
    /// The first direction times an exact factor, which exposes a derivative rule that is not linear.
    Rescale,
    Passed,
    Missing,
    Nonlinear,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct CheckState {
    pub phase: Phase,
    /// This and the next two are from the first comparison; see [`Findings`].
    pub has_large_gap: bool,
    pub has_finite_values: bool,
    pub has_finite_image: bool,
    /// The weights of the direction. While the target is the worst row, those of the next comparison, or
    /// `Plain` if none follows.
    pub scaling: Scaling,
    pub target: Target,
    /// The number of the isolating pass.
    pub round: usize,
    /// The row that is being examined.
    pub row: usize,
    /// That row's element of the last image.
    pub element: f64,
}

/// A row number is stored in two parts, each of which is exact in `f32`.
const ROW_SPLIT: usize = 1 << 24;

impl CheckState {
    pub fn read<T: Field>(numbers: &[T]) -> Self {
        use Phase::*;
        let whole = |place: usize| numbers[place].real() as usize;
        let phases = [Compare, Isolate, Confirm, Repeat, Rescale, Passed, Missing, Nonlinear];
        Self {
            phase: phases[whole(0).min(phases.len() - 1)],
            has_large_gap: whole(1) != 0,
            has_finite_values: whole(2) == 0,
            has_finite_image: whole(3) == 0,
            scaling: Scaling::ALL[whole(4) % Scaling::ALL.len()],
            target: Target::ALL[(whole(4) / Scaling::ALL.len()).min(Target::ALL.len() - 1)],
            round: whole(5),
            row: whole(6).saturating_mul(ROW_SPLIT).saturating_add(whole(7)),
            element: numbers[8].real(),
        }
    }

    pub fn write<T: Field>(&self, out: &mut [T]) {
        let [gap, values, image] =
            [self.has_large_gap, !self.has_finite_values, !self.has_finite_image].map(usize::from);
        let stage = self.target as usize * Scaling::ALL.len() + self.scaling as usize;
        let (high, low) = (self.row / ROW_SPLIT, self.row % ROW_SPLIT);
        let wholes = [self.phase as usize, gap, values, image, stage, self.round, high, low];
        let numbers = wholes.into_iter().map(|whole| whole as f64).chain([self.element]);
        out.iter_mut().zip(numbers).for_each(|(out, number)| *out = number.cast());
    }

    pub fn at(self, phase: Phase, row: usize, element: f64) -> Self {
        Self { phase, row, element, ..self }
    }

    /// Goes on to a comparison with the `next` scaling. Without one, the check `samples` the rows or ends.
    fn continued(self, next: Option<Scaling>, samples: bool) -> Self {
        let (phase, target) = match next {
            Some(_) => (Phase::Compare, Target::Suspects),
            None if samples => (Phase::Isolate, Target::Sample),
            None => return self.at(Phase::Passed, 0, 0.0),
        };
        Self { scaling: next.unwrap_or(self.scaling), target, round: 0, ..self }.at(phase, 0, 0.0)
    }

    /// What follows a comparison whose suspects are cleared. The row `worst` came closest to being one.
    pub fn after_comparison(
        self,
        next: Option<Scaling>,
        worst: usize,
        finds_small_entries: bool,
    ) -> Self {
        if finds_small_entries && self.scaling == Scaling::Plain {
            let (scaling, target) = (next.unwrap_or(Scaling::Plain), Target::WorstRow);
            return Self { scaling, target, ..self }.at(Phase::Isolate, worst, 0.0);
        }
        self.continued(next, finds_small_entries)
    }

    /// What follows a pass that has looked for small entries and found none.
    pub fn after_small_entries(self) -> Self {
        let is_sample = self.target == Target::Sample;
        let next = Some(self.scaling).filter(|&next| !is_sample && next != Scaling::Plain);
        self.continued(next, !is_sample)
    }

    pub fn is_finished(&self) -> bool {
        self.phase as u8 >= PROBE_PASSED
    }
}

/// A summary of several checks, such as those of both modes or of the members of a batch.
#[derive(Debug, Clone, Copy)]
pub struct Findings {
    /// Whether no check needs another pass.
    pub is_finished: bool,
    /// Whether a check found a missing entry, or a derivative rule that is not linear.
    pub has_failed: bool,
    /// Whether a first image is far from the product with the values. Rounding may explain that.
    pub has_large_gap: bool,
    /// Whether all values of the Jacobian are finite.
    pub has_finite_values: bool,
    /// Whether all first images are finite.
    pub has_finite_image: bool,
}

impl Findings {
    /// Summarises states that lie end to end.
    pub fn of(states: &[f64]) -> Self {
        let states = || states.chunks_exact(PROBE_STATE).map(CheckState::read);
        Self {
            is_finished: states().all(|state| state.is_finished()),
            has_failed: states().any(|state| state.phase as u8 > PROBE_PASSED),
            has_large_gap: states().any(|state| state.has_large_gap),
            has_finite_values: states().all(|state| state.has_finite_values),
            has_finite_image: states().all(|state| state.has_finite_image),
        }
    }
}
