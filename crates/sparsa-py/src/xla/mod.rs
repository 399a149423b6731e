//! Calls inside programs that XLA compiles.
//!
//! A custom call has two attributes, both JSON: `call`, which is the description and its sizes, and
//! `patterns`, each in full or as a [reference](crate::handle). While XLA builds the executable, the
//! handler plans the call, and from then on the executable owns it.
//!
//! The arguments are the call's inputs and the results its outputs. Either may be followed by a
//! reference to residuals, as six 32-bit words, since JAX may have 64-bit types disabled.

mod abi;
mod handler;
mod site;

pub use handler::xla_capsules;
pub use site::xla_attributes;
