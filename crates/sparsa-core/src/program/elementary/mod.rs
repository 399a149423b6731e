//! The dense primitives that the transforms of a program add themselves: sums, products, constants,
//! broadcasts and views. All others are in [`primitive`](crate::primitive).

mod arithmetic;
mod movement;

pub use arithmetic::{BySign, Constant};
pub use movement::{Concat, Permute, Reshape, Split, View};
