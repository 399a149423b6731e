//! Bad, extreme and large inputs, and unusual floating-point modes.

mod errors;
mod extremes;
mod float_mode;
mod scale;
