//! The arguments of an operation as plain data, and their conversion to the types that planners take.

use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sparsa_base::element::DType;
use sparsa_base::error::{Error, ErrorKind, Result};
use sparsa_base::pattern::Layout;
use sparsa_core::ops::{Branch, Subscript};

/// An argument that is not an operand, as a dynamically typed caller gives it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Argument {
    /// `start:stop:step`.
    Slice([Option<i64>; 3]),
    Ellipsis {},
    /// An array of integers in row-major order.
    Indices {
        shape: Vec<usize>,
        items: Arc<Vec<i64>>,
    },
    /// An array of booleans in row-major order; all but 0 are true.
    Mask {
        shape: Vec<usize>,
        items: Arc<Vec<u8>>,
    },
    /// An integer that does not fit `i64`, in decimal.
    #[serde(skip)]
    Huge(String),
    /// A sequence with too many items to list.
    #[serde(skip)]
    Long(usize),
    /// The `repr` of any other object. No operation takes it.
    #[serde(skip)]
    Other(String),
    #[serde(untagged)]
    None,
    #[serde(untagged)]
    Bool(bool),
    #[serde(untagged)]
    Int(i64),
    #[serde(untagged)]
    Float(#[serde(with = "float")] f64),
    #[serde(untagged)]
    Text(String),
    #[serde(untagged)]
    List(Vec<Self>),
}

/// JSON has no infinity and no NaN, so those are stored by name, as `{"float": "inf"}`.
mod float {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Finite(f64),
        Named { float: String },
    }

    pub fn serialize<S: Serializer>(&number: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        match number.is_finite() {
            true => Stored::Finite(number),
            false => Stored::Named { float: number.to_string() },
        }
        .serialize(serializer)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<f64, D::Error> {
        match Stored::deserialize(deserializer)? {
            Stored::Finite(number) => Ok(number),
            Stored::Named { float } => float.parse().map_err(de::Error::custom),
        }
    }
}

impl Argument {
    /// Appends the argument to a cache key. Arrays and invalid arguments have no key.
    pub(crate) fn key(&self, words: &mut Vec<usize>) -> Option<()> {
        match self {
            Self::None => words.push(0),
            Self::Ellipsis {} => words.push(1),
            Self::Bool(flag) => words.push(2 + usize::from(*flag)),
            Self::Int(number) => words.extend([4, *number as usize]),
            Self::Float(number) => words.extend([5, number.to_bits() as usize]),
            Self::Text(text) => {
                words.extend([6, text.len()].into_iter().chain(text.bytes().map(usize::from)))
            }
            Self::Slice(bounds) => {
                words.push(7);
                bounds
                    .iter()
                    .try_for_each(|bound| bound.map_or(Self::None, Self::Int).key(words))?;
            }
            Self::List(items) => {
                words.extend([8, items.len()]);
                items.iter().try_for_each(|item| item.key(words))?;
            }
            _ => return None,
        }
        Some(())
    }

    /// Converts the argument, with an error that names the argument and its value.
    pub fn to<T: FromArgument>(&self, name: &str) -> Result<T> {
        T::from_argument(self).map_err(|fault| {
            let (message, out_of_range) = match (fault, self) {
                (Fault::Error(error), _) => return error,
                (_, Self::Long(len)) => {
                    return Error::custom(format!("{name} cannot have {len} items"));
                }
                (Fault::Value(expected), _) => return Error::value(name, self, expected),
                (Fault::Type(needed), _) => {
                    (format!("{name} cannot be {self}: {needed} is needed"), false)
                }
                (Fault::Range, _) => (format!("{name} is {self}, which is out of range"), true),
            };
            ErrorKind::Argument { message, out_of_range }.into()
        })
    }
}

/// Formats the argument as Python would, for error messages.
impl Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Bool(flag) => f.write_str(if *flag { "True" } else { "False" }),
            Self::Int(number) => number.fmt(f),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Text(text) => write!(f, "'{text}'"),
            Self::List(items) => {
                write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Slice(_) => f.write_str("a slice"),
            Self::Ellipsis {} => f.write_str("..."),
            Self::Indices { shape, .. } | Self::Mask { shape, .. } => {
                write!(f, "an array of shape {shape:?}")
            }
            Self::Long(len) => write!(f, "a sequence of {len} items"),
            Self::Huge(text) | Self::Other(text) => f.write_str(text),
        }
    }
}

/// Why an argument does not convert.
#[derive(Debug)]
pub enum Fault {
    /// Its type is wrong; this text says what is needed.
    Type(&'static str),
    /// It is a number that the type cannot hold.
    Range,
    /// Its value breaks the rule in this text.
    Value(String),
    /// The conversion has an error of its own.
    Error(Error),
}

/// A type that a planner takes.
pub trait FromArgument: Sized {
    /// Whether front ends convert it like an item between brackets.
    const IS_SUBSCRIPT: bool = false;

    /// Converts `argument`.
    fn from_argument(argument: &Argument) -> Result<Self, Fault>;
}

macro_rules! conversions {
    ($($type:ty, $needed:literal: { $($pattern:pat $(if $guard:expr)? => $value:expr,)+ })+) => {$(
        impl FromArgument for $type {
            fn from_argument(argument: &Argument) -> Result<Self, Fault> {
                match argument {
                    $($pattern $(if $guard)? => $value,)+
                    _ => Err(Fault::Type($needed)),
                }
            }
        }
    )+};
}

/// Implements [`FromArgument`] for types that are parsed from their names.
macro_rules! from_name {
    ($($type:ty),+) => {$(
        impl $crate::argument::FromArgument for $type {
            fn from_argument(
                argument: &$crate::argument::Argument,
            ) -> Result<Self, $crate::argument::Fault> {
                let $crate::argument::Argument::Text(name) = argument else {
                    return Err($crate::argument::Fault::Type("a string"));
                };
                name.parse().map_err($crate::argument::Fault::Error)
            }
        }
    )+};
}

pub(crate) use from_name;

/// One dimension or several.
#[derive(Default)]
pub(crate) struct Dims(pub Vec<i64>);

/// An array of booleans in row-major order.
pub(crate) struct Flags {
    pub shape: Vec<usize>,
    pub items: Arc<Vec<u8>>,
}

conversions! {
    bool, "a bool": { &Argument::Bool(flag) => Ok(flag), }
    String, "a string": { Argument::Text(text) => Ok(text.clone()), }
    i64, "an integer": {
        &Argument::Int(number) => Ok(number),
        &Argument::Bool(flag) => Ok(flag.into()),
        Argument::Huge(_) => Err(Fault::Range),
        Argument::Indices { shape, items } if shape.is_empty() && items.len() == 1 => Ok(items[0]),
    }
    usize, "an integer": {
        &Argument::Int(number) => number.try_into().map_err(|_| Fault::Range),
        &Argument::Bool(flag) => Ok(flag.into()),
        Argument::Huge(digits) => digits.parse().map_err(|_| Fault::Range),
        one @ Argument::Indices { .. } => i64::from_argument(one)?.try_into().map_err(|_| Fault::Range),
    }
    f64, "a number": {
        &Argument::Float(number) => Ok(number),
        &Argument::Int(number) => Ok(number as f64),
        &Argument::Bool(flag) => Ok(u8::from(flag).into()),
        Argument::Huge(digits) => digits.parse().map_err(|_| Fault::Range),
    }
    Dims, "an integer or a sequence of them": {
        list @ Argument::List(_) => FromArgument::from_argument(list).map(Dims),
        Argument::Indices { shape, items } if shape.len() < 2 => Ok(Dims(items.to_vec())),
        one @ (Argument::Int(_) | Argument::Bool(_) | Argument::Huge(_)) => {
            i64::from_argument(one).map(|dim| Dims(vec![dim]))
        },
    }
    Flags, "an array of booleans": {
        Argument::Mask { shape, items } => Ok(Flags { shape: shape.clone(), items: items.clone() }),
    }
    Layout, "the name of a layout": {
        Argument::Text(name) => name.parse().map_err(|_| Fault::Value("it must be coo, csr, csc, bsr or bsc".into())),
    }
    DType, "the name of a type": {
        Argument::Text(name) => DType::from_name(name).ok_or(Fault::Type("the name of a type")),
    }
    Branch, "whether a number is zero": {
        Argument::None => Ok(Branch::Tensor),
        &Argument::Bool(is_zero) => Ok(if is_zero { Branch::Zero } else { Branch::Number }),
    }
    Subscript, "an index": {
        Argument::None => Ok(Subscript::NewAxis),
        Argument::Ellipsis {} => Ok(Subscript::Ellipsis),
        &Argument::Int(index) => Ok(Subscript::At(index)),
        Argument::Huge(_) => Err(Fault::Range),
        &Argument::Slice([start, stop, step]) => Ok(Subscript::Slice { start, stop, step: step.unwrap_or(1) }),
        Argument::Indices { shape, items } => Ok(Subscript::Array { shape: shape.clone(), indices: items.clone() }),
        Argument::Mask { shape, items } => Ok(Subscript::Mask { shape: shape.clone(), flags: items.clone() }),
        Argument::List(parts) if matches!(parts[..], [Argument::List(_), Argument::Indices { .. }]) => {
            let Argument::Indices { items, .. } = &parts[1] else { return Err(Fault::Range) };
            Ok(Subscript::SparseMask { shape: FromArgument::from_argument(&parts[0])?, coords: items.clone() })
        },
    }
}

impl<T: FromArgument> FromArgument for Option<T> {
    fn from_argument(argument: &Argument) -> Result<Self, Fault> {
        if *argument == Argument::None { Ok(None) } else { T::from_argument(argument).map(Some) }
    }
}

impl<T: FromArgument> FromArgument for Vec<T> {
    fn from_argument(argument: &Argument) -> Result<Self, Fault> {
        match argument {
            Argument::List(items) => items.iter().map(T::from_argument).collect(),
            Argument::Indices { shape, items } if shape.len() == 1 => {
                items.iter().map(|&item| T::from_argument(&Argument::Int(item))).collect()
            }
            _ => Err(Fault::Type("a sequence")),
        }
    }
}

impl<T: FromArgument> FromArgument for [T; 2] {
    fn from_argument(argument: &Argument) -> Result<Self, Fault> {
        let items = Vec::from_argument(argument)?;
        items.try_into().map_err(|_| Fault::Value("two numbers are needed".into()))
    }
}
