//! Which steps of the Lanczos method orthogonalise against the whole basis.
//!
//! Orthogonality is lost only as fast as the pairs converge. So a search that takes many steps may leave most
//! of them to the recurrence. Two consecutive full steps restore it, and measure what was lost.

/// The most steps that are left out in a row.
const LONGEST: usize = 8;
/// The losses, relative to the operator, above which fewer steps are left out, and above which the search
/// has to start again with none left out.
const TOLERATED: [f64; 2] = [4e-15, 1e-13];

pub(super) struct Schedule {
    is_allowed: bool,
    /// The number of steps that are left out after each two full ones.
    gap: usize,
    /// The number of steps since those began.
    phase: usize,
    has_skipped: bool,
    /// Whether too much has been lost.
    pub is_spoilt: bool,
}

impl Schedule {
    pub fn new(is_allowed: bool) -> Self {
        Self { is_allowed, gap: 0, phase: 0, has_skipped: false, is_spoilt: false }
    }

    /// Whether the next step is a full one. So is the first after a restart.
    pub fn is_full(&mut self, has_restarted: bool) -> bool {
        self.phase = if has_restarted || self.phase > self.gap { 0 } else { self.phase + 1 };
        self.has_skipped |= self.phase >= 2;
        self.phase < 2
    }

    /// Makes the next two steps full ones, as those before a restart have to be.
    pub fn hasten(&mut self) {
        self.phase = usize::MAX;
    }

    /// Takes the largest component that a full step has found along the earlier vectors.
    pub fn measured(&mut self, loss: f64) {
        if self.is_allowed && self.phase == 0 {
            self.is_spoilt |= std::mem::take(&mut self.has_skipped) && loss > TOLERATED[1];
            self.gap = if loss <= TOLERATED[0] { LONGEST.min(self.gap + 1) } else { self.gap / 2 };
        }
    }
}
