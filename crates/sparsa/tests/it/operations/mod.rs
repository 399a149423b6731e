//! What the table of operations cannot check: known answers, structures and dtypes.

mod constructors;
mod dense;
mod dtypes;
mod elementwise;
mod graphs;
mod indexing;
mod layouts;
mod masks;
mod products;
mod promotion;
mod reductions;
