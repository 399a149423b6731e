//! Dtype promotion: the dtype in which an operation runs, and the dtype of its result.

use crate::element::DType;

/// A category of dtypes. Promotion goes from an earlier kind to a later one.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Kind {
    Boolean,
    Integer,
    Real,
    Complex,
}

/// The kind of a type.
pub fn kind(dtype: DType) -> Kind {
    match dtype {
        DType::Bool => Kind::Boolean,
        _ if dtype.is_float() => Kind::Real,
        _ if dtype.is_complex() => Kind::Complex,
        _ => Kind::Integer,
    }
}

/// How an operation treats the common dtype of its operands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Typing {
    /// It runs in that dtype.
    Same,
    /// It runs in that dtype's accumulator, and the result is converted back.
    Accumulate,
    /// Like `Accumulate`, except that 16-bit floats stay as they are: the kernels convert them.
    Product,
    /// Like `Accumulate`, but a result of integers or booleans stays in the widest integer.
    Count,
    /// Like `Accumulate`, with integers and booleans first converted to the default float.
    Fraction,
    /// Like `Fraction`, except that 16-bit floats stay as they are: the program converts what it reads.
    Widening,
    /// Like `Accumulate`, but the result holds indices, in the widest integer.
    Indices,
    /// A contraction that sums an index of one operand alone: `Count` where the framework's `einsum`
    /// calls its `sum` for that, and otherwise `Accumulate`.
    LoneSum,
}

/// The dtype rules in which frameworks differ.
#[derive(Debug, Clone, Copy)]
pub struct Conventions {
    /// The dtype to which integers are converted for a division or a mean.
    pub default_float: DType,
    /// The type in which integers are summed.
    pub widest_integer: DType,
    /// Whether integers are summed as in NumPy: unsigned ones stay unsigned, and `einsum` keeps their type.
    pub sums_as_numpy: bool,
}

impl Conventions {
    /// PyTorch's defaults, which the Rust API follows.
    pub const TORCH: Self =
        Self { default_float: DType::F32, widest_integer: DType::I64, sums_as_numpy: false };

    /// Whether a sum of `common` gets the widest unsigned dtype, because it may exceed the signed
    /// one. Unsigned dtypes wider than 8 bits are passed as the signed dtype of their size, with
    /// `unsigned` set.
    pub fn is_sum_unsigned(self, common: DType, unsigned: bool) -> bool {
        let has_room = self.widest_integer == DType::I64 && common != DType::I64;
        self.sums_as_numpy && (unsigned || common == DType::U8) && !has_room
    }
}

impl Typing {
    /// Resolves [`Self::LoneSum`] for a framework with these `conventions`.
    #[must_use]
    pub fn under(self, conventions: Conventions) -> Self {
        match self {
            Self::LoneSum if conventions.sums_as_numpy => Self::Accumulate,
            Self::LoneSum => Self::Count,
            other => other,
        }
    }

    /// The type in which an operation on `common` runs, and the type of its result.
    pub fn resolve(self, common: DType, conventions: Conventions) -> [DType; 2] {
        let is_exact = |dtype| kind(dtype) < Kind::Real;
        let result = match self {
            Self::Indices => {
                return [
                    Self::Accumulate.resolve(common, conventions)[0],
                    conventions.widest_integer,
                ];
            }
            Self::Count if is_exact(common) => conventions.widest_integer,
            Self::Fraction | Self::Widening if is_exact(common) => conventions.default_float,
            _ => common,
        };
        match self {
            Self::Same => [result; 2],
            Self::Product | Self::Widening if result.is_float() => [result; 2],
            _ if is_exact(result) => [conventions.widest_integer, result],
            _ => [result.accumulator(), result],
        }
    }
}
