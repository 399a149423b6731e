//! What detecting a pattern needs beyond the [rules of the primitives](crate::dependence): rules for the
//! convolutions and loops of a framework, and the conversion of the final sets into a pattern.

mod convolution;
mod loops;
mod pattern;

pub use convolution::{Convolution, Window};
