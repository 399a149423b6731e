//! Operations by name, for dynamically typed callers and for stored graphs.
//!
//! Each [`Operation`] is declared once, in `operations/`: its name, operands, arguments, planner,
//! shape rule and properties. A [`CallRequest`] binds one to operands and arguments, and planning it
//! gives a [`Call`]: a program that remembers the request and the transforms applied since.
//!
//! A program's steps change between releases, but requests and transforms do not. So a compiled or
//! exported graph stores those, as a [`Description`].

mod argument;
mod call;
mod declaration;
mod description;
mod inference;
mod operations;
mod parameter;
mod recent;
mod request;
mod shape_rules;
mod symbolic;
#[cfg(test)]
mod tests;

pub use argument::{Argument, Fault, FromArgument};
pub use call::Call;
pub use declaration::{Operation, Properties};
pub use description::{Description, Form};
pub use inference::{Inferred, PatternSource};
pub use operations::find_operation;
pub use parameter::{ArgumentBinder, Parameter, ParameterKind};
pub use request::CallRequest;
pub use symbolic::SizeSource;
