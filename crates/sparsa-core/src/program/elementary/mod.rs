//! The dense primitives that the transforms of a program add themselves: sums, products, constants,
//! broadcasts and views. All others are in [`primitive`](crate::primitive).

mod arithmetic;
mod broadcast;
mod concat;
mod view;

pub use view::{Reshape, View};
