//! The one error type of the library.

mod solver;

use std::fmt::{self, Display};

pub use solver::SolverError;

use crate::element::DType;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The operation name of an error that has not been attributed to one yet.
const UNNAMED: &str = "sparsa";

/// What went wrong, and in which operation.
#[derive(Debug, Clone, PartialEq)]
pub struct Error {
    operation: &'static str,
    kind: Box<ErrorKind>,
}

/// The cause of an [`Error`]. Later versions may add causes and fields, and reword the texts.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument has the wrong shape.
    #[error("{argument} has shape {found:?}, but {expected}")]
    #[non_exhaustive]
    Shape {
        /// The argument at fault.
        argument: &'static str,
        /// Its shape.
        found: Vec<usize>,
        /// What the operation needs, as a clause.
        expected: String,
    },
    /// Two shapes do not go together.
    #[error("shapes {left:?} and {right:?} do not match: {rule}")]
    #[non_exhaustive]
    Mismatch {
        /// The first shape.
        left: Vec<usize>,
        /// The second shape.
        right: Vec<usize>,
        /// The rule that they break.
        rule: &'static str,
    },
    /// A dimension that the tensor does not have.
    #[error("dim {dim} is out of range for {ndim} dimensions")]
    #[non_exhaustive]
    Dim {
        /// The dimension asked for.
        dim: i64,
        /// The number of dimensions there are.
        ndim: usize,
    },
    /// An index outside its dimension.
    #[error("index {index} is out of range for dimension {dim} of size {size}")]
    #[non_exhaustive]
    Index {
        /// The index at fault.
        index: i64,
        /// The dimension that it indexes.
        dim: usize,
        /// The size of that dimension.
        size: usize,
    },
    /// An index expression that does not fit the tensor.
    #[error("{reason}")]
    #[non_exhaustive]
    Subscript {
        /// Why it does not fit.
        reason: String,
    },
    /// An argument has a value that the operation does not take.
    #[error("{argument} is {found}, but {expected}")]
    #[non_exhaustive]
    Value {
        /// The argument at fault.
        argument: String,
        /// Its value.
        found: String,
        /// What the operation needs, as a clause.
        expected: String,
    },
    /// An argument has an element type that the operation does not take.
    #[error("{argument} has type {found}, but {expected}")]
    #[non_exhaustive]
    Type {
        /// The argument at fault.
        argument: &'static str,
        /// Its element type.
        found: DType,
        /// What the operation needs, as a clause.
        expected: String,
    },
    /// An argument is dense where it must be sparse, or the reverse.
    #[error("{argument} must be {expected}")]
    #[non_exhaustive]
    Operand {
        /// The argument at fault.
        argument: &'static str,
        /// The kind of tensor that the operation needs.
        expected: &'static str,
    },
    /// An argument from a dynamically typed caller has the wrong type, or is `out_of_range` of it.
    #[doc(hidden)]
    #[error("{message}")]
    Argument { message: String, out_of_range: bool },
    /// The function does not send zero to zero, so its result is not sparse.
    #[error(
        "the result would be non-zero at unstored positions; use `map_values` to change the \
         stored values only, or `to_dense` first"
    )]
    NotSparse,
    /// A result or plan does not fit in memory.
    #[error("{bytes:.3e} bytes are needed, which is more than this process can allocate")]
    #[non_exhaustive]
    Memory {
        /// The size asked for, which may exceed every integer type.
        bytes: f64,
    },
    /// A derivative that cannot be given.
    #[error("no derivative is available: {reason}")]
    #[non_exhaustive]
    NoDerivative {
        /// Why not.
        reason: String,
    },
    /// A tangent or cotangent tree does not match the tree that it belongs to.
    #[error("at {path}: {reason}")]
    #[non_exhaustive]
    Tree {
        /// The path from the root of the tree to the mismatch.
        path: String,
        /// What does not match.
        reason: String,
    },
    /// A derivative disagrees with finite differences.
    #[error("{message}")]
    #[non_exhaustive]
    Gradcheck {
        /// The mode, order and input that were checked.
        check: String,
        /// The derivative that was computed.
        found: f64,
        /// Its numerical estimate.
        expected: f64,
        /// All of this as a sentence, with any advice.
        message: String,
    },
    /// A file could not be opened, read or written.
    #[error("{path}: {message}")]
    #[non_exhaustive]
    Io {
        /// The file.
        path: String,
        /// The class of the failure.
        kind: std::io::ErrorKind,
        /// The system's description of it.
        message: String,
    },
    /// A file's contents are malformed.
    #[error("{path}{}: {reason}", line.map(|line| format!(", line {line}")).unwrap_or_default())]
    #[non_exhaustive]
    Parse {
        /// The file.
        path: String,
        /// The line at fault, counted from 1, in a text format.
        line: Option<usize>,
        /// What is wrong there.
        reason: String,
    },
    /// A linear system cannot be solved.
    #[error(transparent)]
    Solver(SolverError),
    /// The caller asked a long computation to stop.
    #[error("interrupted")]
    Interrupted,
    /// Your own code failed; see [`Error::custom`].
    #[error("{message}")]
    #[non_exhaustive]
    Custom {
        /// The message.
        message: String,
    },
}

impl Error {
    /// An error of your own, for a custom operation or a function under a transform to return.
    pub fn custom(message: impl Display) -> Self {
        ErrorKind::Custom { message: message.to_string() }.into()
    }

    /// The operation that failed.
    pub fn operation(&self) -> &'static str {
        self.operation
    }

    /// The cause.
    pub fn kind(&self) -> &ErrorKind {
        &self.kind
    }

    /// Attributes the error to `operation`. The outermost caller does so last, since its name is
    /// the one that the user wrote.
    #[must_use]
    pub fn during(self, operation: &'static str) -> Self {
        Self { operation, ..self }
    }
}

/// Constructors for Sparsa's own crates, which are not part of the API.
#[doc(hidden)]
impl Error {
    /// Attributes the error to `operation`, unless it names an operation already.
    pub fn or_during(self, operation: &'static str) -> Self {
        if self.operation == UNNAMED { self.during(operation) } else { self }
    }

    pub fn shape(argument: &'static str, found: &[usize], expected: impl Into<String>) -> Self {
        ErrorKind::Shape { argument, found: found.to_vec(), expected: expected.into() }.into()
    }

    pub fn mismatch(left: &[usize], right: &[usize], rule: &'static str) -> Self {
        ErrorKind::Mismatch { left: left.to_vec(), right: right.to_vec(), rule }.into()
    }

    pub fn value(argument: impl Display, found: impl Display, expected: impl Into<String>) -> Self {
        let (argument, found) = (argument.to_string(), found.to_string());
        ErrorKind::Value { argument, found, expected: expected.into() }.into()
    }

    pub fn dtype(argument: &'static str, found: DType, expected: impl Into<String>) -> Self {
        ErrorKind::Type { argument, found, expected: expected.into() }.into()
    }

    pub fn operand(argument: &'static str, expected: &'static str) -> Self {
        ErrorKind::Operand { argument, expected }.into()
    }

    pub fn index(index: i64, dim: usize, size: usize) -> Self {
        ErrorKind::Index { index, dim, size }.into()
    }

    pub fn subscript(reason: String) -> Self {
        ErrorKind::Subscript { reason }.into()
    }

    pub fn no_derivative(reason: impl Into<String>) -> Self {
        ErrorKind::NoDerivative { reason: reason.into() }.into()
    }

    pub fn tree(path: impl Into<String>, reason: impl Into<String>) -> Self {
        ErrorKind::Tree { path: path.into(), reason: reason.into() }.into()
    }

    pub fn io(path: impl Display, error: &std::io::Error) -> Self {
        let (kind, message) = (error.kind(), error.to_string());
        ErrorKind::Io { path: path.to_string(), kind, message }.into()
    }

    pub fn parse(path: impl Display, line: Option<usize>, reason: impl Into<String>) -> Self {
        ErrorKind::Parse { path: path.to_string(), line, reason: reason.into() }.into()
    }

    pub fn gradcheck(check: String, found: f64, expected: f64, message: String) -> Self {
        ErrorKind::Gradcheck { check, found, expected, message }.into()
    }
}

/// Runs `body`, and attributes its error to `operation`.
pub fn named<T>(operation: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    body().map_err(|error| error.during(operation))
}

impl From<ErrorKind> for Error {
    fn from(kind: ErrorKind) -> Self {
        Self { operation: UNNAMED, kind: Box::new(kind) }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.operation, self.kind)
    }
}

impl std::error::Error for Error {}
