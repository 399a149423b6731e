//! The check that a pattern holds every entry of a Jacobian. A missing entry would be lost, or added to
//! another entry of its colour.
//!
//! Each step is a primitive, so the check also runs inside compiled graphs. A front end runs this loop:
//!
//! ```text
//! state = zeros(PROBE_STATE)
//! while state[0] < PROBE_PASSED:
//!     seed = probe(state, values, reference)
//!     image = J @ seed                          # one derivative pass
//!     if state[0] == 0: reference = image
//!     state = probe(state, values, reference, seed, image)
//! verdict(state)
//! ```
//!
//! The first seed is a random direction, and each row of its image must equal the product of the values
//! with it. A row that differs is only a *suspect*, since the function may
//! have lost its digits to cancellation. Further passes then seed none of that row's own columns, so
//! whatever reaches the row comes from outside the pattern. Where columns differ much in size, all this
//! is repeated in directions that undo their scales. Two more isolating passes look for entries that are
//! too small to make a suspect (`small_entries.rs`).

mod comparison;
mod device;
mod directions;
pub mod neighborhood;
mod probe;
mod small_entries;
mod state;
mod verdict;

pub use comparison::PRECISIONS;
pub use probe::{ProbeSettings, probe};
pub use state::{Findings, PROBE_PASSED, PROBE_STATE, PROBE_STEPS_IN_GRAPH};
pub use verdict::{Verdict, underived, verdict};
