//! Element types, and the types in which they accumulate.

use std::fmt::{self, Debug, Display};

use bytemuck::{Pod, Zeroable};
pub use half::{bf16, f16};
pub use num_complex::{Complex32, Complex64};

/// The type of a tensor's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// Booleans. They add as "or" and multiply as "and".
    Bool,
    /// 8-bit unsigned integers.
    U8,
    /// 8-bit integers.
    I8,
    /// 16-bit integers.
    I16,
    /// 32-bit integers.
    I32,
    /// 64-bit integers.
    I64,
    /// IEEE half precision.
    F16,
    /// Brain floating point.
    BF16,
    /// Single precision.
    F32,
    /// Double precision.
    F64,
    /// Complex numbers of two `f32`, which Rust calls `Complex32`.
    C64,
    /// Complex numbers of two `f64`, which Rust calls `Complex64`.
    C128,
}

/// Evaluates `$body` with `$T` naming the [`Element`] type of a [`DType`].
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!($dtype, $T => $body, [
            Bool: $crate::element::Flag, U8: u8, I8: i8, I16: i16, I32: i32, I64: i64,
            F16: $crate::element::f16, BF16: $crate::element::bf16, F32: f32, F64: f64,
            C64: $crate::element::Complex32, C128: $crate::element::Complex64
        ], else unreachable!("every element type is listed"))
    };
    ($dtype:expr, $T:ident => $body:expr, [$($name:ident: $type:ty),+], else $other:expr) => {
        match $dtype {
            $($crate::element::DType::$name => {
                type $T = $type;
                $body
            })+
            #[allow(unreachable_patterns)]
            _ => $other,
        }
    };
}

const NAMES: [(DType, &str); 12] = [
    (DType::Bool, "bool"),
    (DType::U8, "uint8"),
    (DType::I8, "int8"),
    (DType::I16, "int16"),
    (DType::I32, "int32"),
    (DType::I64, "int64"),
    (DType::F16, "float16"),
    (DType::BF16, "bfloat16"),
    (DType::F32, "float32"),
    (DType::F64, "float64"),
    (DType::C64, "complex64"),
    (DType::C128, "complex128"),
];

impl DType {
    /// The type that NumPy and PyTorch know by `name`.
    #[doc(hidden)]
    pub fn from_name(name: &str) -> Option<Self> {
        NAMES.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
    }

    /// The name that NumPy and PyTorch give this type.
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    /// The size of one element in bytes.
    #[inline]
    pub fn size(self) -> usize {
        with_element!(self, T => size_of::<T>())
    }

    /// The type in which sums and products of this type are computed.
    #[doc(hidden)]
    #[inline]
    pub fn accumulator(self) -> Self {
        with_element!(self, T => <T as Element>::Accumulator::DTYPE)
    }

    /// Whether this is a real floating-point type.
    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is a complex type.
    #[inline]
    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }
}

impl Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A boolean as stored: any byte is valid, and all but zero are true.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Pod, Zeroable)]
#[repr(transparent)]
pub struct Flag(pub u8);

/// A type that values can be stored in.
pub trait Element: Pod + Debug + PartialEq + Send + Sync {
    /// The tag of this type.
    const DTYPE: DType;
    /// The type in which it accumulates.
    type Accumulator: Scalar;
    /// Converts to the accumulator, exactly.
    fn widen(self) -> Self::Accumulator;
    /// Converts from the accumulator, rounding floats and wrapping integers.
    fn narrow(sum: Self::Accumulator) -> Self;
}

/// A type that kernels compute in. Integer arithmetic wraps.
pub trait Scalar: Element {
    /// Zero.
    const ZERO: Self;
    /// The number nearest to `value`.
    fn from_real(value: f64) -> Self;
    /// `self + other`.
    fn plus(self, other: Self) -> Self;
    /// `self * other`.
    fn times(self, other: Self) -> Self;
}

macro_rules! elements {
    ($($type:ty, $name:ident, $sum:ty, $widen:expr, $narrow:expr;)+) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$name;
            type Accumulator = $sum;
            #[inline(always)]
            fn widen(self) -> $sum {
                $widen(self)
            }
            #[inline(always)]
            fn narrow(sum: $sum) -> Self {
                $narrow(sum)
            }
        }
    )+};
}

elements! {
    Flag, Bool, i64, |x: Flag| i64::from(x.0 != 0), |x| Flag(u8::from(x != 0));
    u8, U8, i64, i64::from, |x| x as u8;
    i8, I8, i64, i64::from, |x| x as i8;
    i16, I16, i64, i64::from, |x| x as i16;
    i32, I32, i64, i64::from, |x| x as i32;
    i64, I64, i64, i64::from, i64::from;
    f16, F16, f32, f16::to_f32, f16::from_f32;
    bf16, BF16, f32, bf16::to_f32, bf16::from_f32;
    f32, F32, f32, f32::from, f32::from;
    f64, F64, f64, f64::from, f64::from;
    Complex32, C64, Complex32, Complex32::from, Complex32::from;
    Complex64, C128, Complex64, Complex64::from, Complex64::from;
}

macro_rules! scalars {
    ($($type:ty, $zero:expr, $real:expr, $plus:path, $times:path;)+) => {$(
        impl Scalar for $type {
            const ZERO: Self = $zero;
            #[inline(always)]
            fn from_real(value: f64) -> Self {
                $real(value)
            }
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    )+};
}

scalars! {
    i64, 0, |x| x as i64, i64::wrapping_add, i64::wrapping_mul;
    f32, 0.0, |x| x as f32, std::ops::Add::add, std::ops::Mul::mul;
    f64, 0.0, f64::from, std::ops::Add::add, std::ops::Mul::mul;
    Complex32, Complex32::ZERO, |x| Complex32::from(x as f32), std::ops::Add::add, std::ops::Mul::mul;
    Complex64, Complex64::ZERO, Complex64::from, std::ops::Add::add, std::ops::Mul::mul;
}
