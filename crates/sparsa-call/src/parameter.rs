//! The declared parameters of an operation, and the binding of named arguments to them.
//!
//! Callers give arguments by name. Requests, cache keys and stored graphs hold them in the order of
//! the declaration, with `None` for those that were omitted.

use sparsa_base::error::{Error, ErrorKind, Result};
use sparsa_core::ops::Subscript;

use crate::argument::{Argument, Fault, FromArgument};

/// How a front end converts the value of a parameter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ParameterKind {
    /// As it is.
    Value,
    /// By its framework's rules for an item between brackets.
    Subscript,
    /// A sequence of such items. They are stored one after another, so this parameter is the last.
    Subscripts,
}

/// One named argument of an operation.
#[derive(Debug, Clone, Copy)]
pub struct Parameter {
    /// Its name, which is `_` for an unused position in stored graphs.
    pub name: &'static str,
    /// How a front end converts it.
    pub kind: ParameterKind,
    /// Whether it has a default, which `None` also selects.
    pub is_optional: bool,
}

/// A type that a declaration may give to an argument. It covers one parameter, or a group of them.
pub(crate) trait Declared: Sized {
    fn parameters(name: &'static str, is_optional: bool) -> Vec<Parameter>;

    /// Converts the first of the `unread` arguments, and advances past them.
    fn read(unread: &mut &[Argument], name: &str, default: Option<Self>) -> Result<Self>;
}

impl<T: FromArgument> Declared for T {
    fn parameters(name: &'static str, is_optional: bool) -> Vec<Parameter> {
        let kind = if T::IS_SUBSCRIPT { ParameterKind::Subscript } else { ParameterKind::Value };
        vec![Parameter { name, kind, is_optional }]
    }

    fn read(unread: &mut &[Argument], name: &str, default: Option<Self>) -> Result<Self> {
        match (unread.split_off_first().unwrap_or(&Argument::None), default) {
            (Argument::None, Some(default)) => Ok(default),
            (argument, _) => argument.to(name),
        }
    }
}

/// All items between the brackets of `a[…]`.
pub(crate) struct Subscripts(pub Vec<Subscript>);

impl Declared for Subscripts {
    fn parameters(name: &'static str, is_optional: bool) -> Vec<Parameter> {
        vec![Parameter { name, kind: ParameterKind::Subscripts, is_optional }]
    }

    fn read(unread: &mut &[Argument], _: &str, _: Option<Self>) -> Result<Self> {
        let items = std::mem::take(unread).iter().map(|item| item.to("an index"));
        items.collect::<Result<_>>().map(Self)
    }
}

/// A position that stored graphs fill and no planner reads. It is declared as `_: Unused = Unused`.
pub(crate) struct Unused;

impl FromArgument for Unused {
    fn from_argument(_: &Argument) -> Result<Self, Fault> {
        Ok(Self)
    }
}

/// The [`Parameter`]s of a list of `name: Type` and `name: Type = default`.
macro_rules! parameters {
    ($($name:tt: $type:ty $(= $default:expr)?),* $(,)?) => {{
        let groups: &[Vec<$crate::parameter::Parameter>] = &[$(
            <$type as $crate::parameter::Declared>::parameters(
                stringify!($name),
                !concat!($(stringify!($default))?).is_empty(),
            )
        ),*];
        groups.concat()
    }};
}

/// Converts the `unread` arguments into local variables, for the list that [`parameters!`] takes.
macro_rules! read_arguments {
    ($unread:expr; $($name:tt: $type:ty $(= $default:expr)?),* $(,)?) => {$(
        let default: Option<$type> = None;
        $(let default = default.or(Some($default));)?
        let $name = <$type as $crate::parameter::Declared>::read($unread, stringify!($name), default)?;
    )*};
}

/// Lets several operations declare the same parameters as one argument of the type `$group`.
macro_rules! parameter_group {
    ($group:ty, ($($list:tt)*) => $value:expr) => {
        impl $crate::parameter::Declared for $group {
            fn parameters(_: &'static str, _: bool) -> Vec<$crate::parameter::Parameter> {
                $crate::parameter::parameters!($($list)*)
            }

            fn read(
                unread: &mut &[$crate::argument::Argument],
                _: &str,
                _: Option<Self>,
            ) -> sparsa_base::Result<Self> {
                $crate::parameter::read_arguments!(unread; $($list)*);
                Ok($value)
            }
        }
    };
}

pub(crate) use {parameter_group, parameters, read_arguments};

/// Puts named arguments into the order of an operation's parameters.
#[derive(Debug)]
pub struct ArgumentBinder {
    operation: &'static str,
    parameters: &'static [Parameter],
    arguments: Vec<Argument>,
    /// A bit for each parameter that has been bound.
    bound: u64,
}

impl ArgumentBinder {
    pub(crate) fn new(operation: &'static str, parameters: &'static [Parameter]) -> Self {
        let arguments = vec![Argument::None; parameters.len()];
        Self { operation, parameters, arguments, bound: 0 }
    }

    fn error(&self, message: String) -> Error {
        Error::from(ErrorKind::Argument { message, out_of_range: false }).during(self.operation)
    }

    /// The position and kind of the parameter `name`.
    pub fn find(&self, name: &str) -> Result<(usize, ParameterKind)> {
        let named = || self.parameters.iter().enumerate().filter(|(_, each)| each.name != "_");
        let found = named().find(|(_, each)| each.name == name);
        found.map(|(position, parameter)| (position, parameter.kind)).ok_or_else(|| {
            let names: Vec<_> = named().map(|(_, each)| each.name).collect();
            let names = if names.is_empty() { "none".into() } else { names.join(", ") };
            self.error(format!("there is no argument '{name}'; it takes {names}"))
        })
    }

    /// Binds the parameter at a `position` that [`Self::find`] gave.
    pub fn bind(&mut self, position: usize, argument: Argument) {
        self.bound |= 1 << position;
        self.arguments[position] = argument;
    }

    /// The arguments in their declared order, or an error if a required one is missing.
    pub fn finish(mut self) -> Result<Vec<Argument>> {
        for (position, parameter) in self.parameters.iter().enumerate() {
            if !parameter.is_optional && self.bound >> position & 1 == 0 {
                return Err(self.error(format!("the argument '{}' is missing", parameter.name)));
            }
        }
        if let Some(last) = self.parameters.last().filter(|p| p.kind == ParameterKind::Subscripts) {
            let Some(Argument::List(items)) = self.arguments.pop() else {
                return Err(self.error(format!("{} must be a sequence of indices", last.name)));
            };
            self.arguments.extend(items);
        }
        Ok(self.arguments)
    }
}
