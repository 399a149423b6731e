//! Element types: which Rust types they are, and how they combine.

use sparsa_base::DType;
use sparsa_base::element::{Complex32, Complex64, bf16, f16};
use sparsa_base::pattern::IndexSlice;
use sparsa_base::typing::{Conventions, Typing};
pub(crate) use sparsa_base::typing::{Kind, kind};

use crate::{Error, Result};

/// A Rust type that tensors can hold: `bool`, `u8`, `i8`, `i16`, `i32`, `i64`, [`f16`](struct@f16),
/// [`bf16`], `f32`, `f64`, [`Complex32`] or [`Complex64`].
pub trait Element: sealed::Element {
    /// The run-time name of this type.
    const DTYPE: DType;
}

/// A Rust type for indices and sizes: `i32`, `i64` or `usize`.
pub trait Integer: sealed::Integer {}

pub(crate) mod sealed {
    use super::IndexSlice;

    pub trait Element:
        bytemuck::NoUninit + bytemuck::CheckedBitPattern + std::fmt::Display
    {
    }

    pub trait Integer: Copy + TryInto<i64> {
        #[doc(hidden)]
        fn slice(values: &[Self]) -> IndexSlice<'_>;

        /// Saturates, so that what does not fit is out of every range.
        #[doc(hidden)]
        fn signed(self) -> i64 {
            self.try_into().unwrap_or(i64::MAX)
        }
    }
}

macro_rules! elements {
    ($($type:ty: $name:ident),+) => {$(
        impl sealed::Element for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$name;
        }
    )+};
}

elements! {
    bool: Bool, u8: U8, i8: I8, i16: I16, i32: I32, i64: I64,
    f16: F16, bf16: BF16, f32: F32, f64: F64, Complex32: C64, Complex64: C128
}

macro_rules! integers {
    ($($type:ty: $name:ident),+) => {$(
        impl Integer for $type {}
        impl sealed::Integer for $type {
            fn slice(values: &[Self]) -> IndexSlice<'_> {
                IndexSlice::$name(values)
            }
        }
    )+};
}

integers! { i32: I32, i64: I64, usize: Usize }

pub(crate) fn signed(values: &[impl Integer]) -> Vec<i64> {
    values.iter().map(|value| value.signed()).collect()
}

/// The sizes of a shape that may hold −1. Unlike an index, a size must not saturate.
pub(crate) fn sizes<I: Integer>(shape: &[I]) -> Result<Vec<i64>> {
    if let IndexSlice::Usize(sizes) = I::slice(shape) {
        sparsa_base::shape::check(sizes)?;
    }
    Ok(signed(shape))
}

pub(crate) fn is_differentiable(dtype: DType) -> bool {
    kind(dtype) >= Kind::Real
}

pub(crate) fn need_differentiable(argument: &'static str, dtype: DType) -> Result<()> {
    if is_differentiable(dtype) {
        return Ok(());
    }
    Err(Error::dtype(argument, dtype, "a floating-point or complex type is needed"))
}

pub(crate) fn need_real(dtype: DType) -> Result<()> {
    if dtype.is_complex() { Err(not_real(dtype)) } else { Ok(()) }
}

pub(crate) fn not_real(dtype: DType) -> Error {
    Error::dtype("the input", dtype, "a real type is needed")
}

/// The type of the parts of a complex type; any other type is its own.
pub(crate) fn real(dtype: DType) -> DType {
    match dtype {
        DType::C64 => DType::F32,
        DType::C128 => DType::F64,
        _ => dtype,
    }
}

/// The smallest complex type that is as precise as `dtype`.
pub(crate) fn complex(dtype: DType) -> DType {
    if real(dtype) == DType::F64 { DType::C128 } else { DType::C64 }
}

/// The type of a result from two tensors, by PyTorch's rules.
pub(crate) fn promote(left: DType, right: DType) -> DType {
    let rank = |dtype: DType| (kind(dtype), dtype.size(), dtype as u8);
    match if rank(left) <= rank(right) { (left, right) } else { (right, left) } {
        (DType::U8, DType::I8) => DType::I16,
        (DType::F16, DType::BF16) => DType::F32,
        (DType::F64, DType::C64) => DType::C128,
        (_, higher) => higher,
    }
}

/// The type of a result from a tensor and a plain number, which only matters by its kind.
pub(crate) fn promote_number(tensor: DType, number: DType) -> DType {
    match kind(number) {
        of_number if of_number <= kind(tensor) => tensor,
        Kind::Complex => complex(tensor),
        Kind::Real => Conventions::TORCH.default_float,
        _ => DType::I64,
    }
}

/// The type in which an operation on `dtype` runs, and the type of its result.
pub(crate) fn typed(typing: Typing, dtype: DType) -> [DType; 2] {
    typing.resolve(dtype, Conventions::TORCH)
}
