//! The types in which kernels on edges and routes compute.

use sparsa_base::element::{Complex32, Complex64};
use sparsa_base::error::Result;
use sparsa_base::simd::exponential::Exponential;
use sparsa_base::simd::{Isa, Vectorised};
use sparsa_factor::Dense;

use crate::dense;

/// An accumulator type. The planners keep each type from the methods that have no meaning for it.
pub trait Number: Vectorised {
    /// The least and the greatest value.
    const LIMITS: [Self; 2];

    /// `self > other`.
    fn exceeds(self, other: Self) -> bool;
    /// `self - other`.
    fn minus(self, other: Self) -> Self;
    /// `self / divisor`, for a real divisor.
    fn over(self, divisor: Self) -> Self;
    /// The real part.
    fn real(self) -> f64;
    /// Whether it is NaN.
    fn is_nan(self) -> bool {
        false
    }
    /// This number, or NaN if `other` is.
    fn or_nan(self, _other: Self) -> Self {
        self
    }
    /// Replaces numbers that are at most zero by their exponentials.
    fn exponentiate(_: Isa, _: &mut [Self]) {
        unreachable!("a softmax has real operands")
    }
    /// The dense matrix product.
    fn matmul(left: Dense<Self>, right: Dense<Self>, out: &mut [Self]) -> Result<()>;
}

macro_rules! floats {
    ($($real:ty, $complex:ty;)+) => {$(
        impl Number for $real {
            const LIMITS: [Self; 2] = [Self::NEG_INFINITY, Self::INFINITY];

            #[inline(always)]
            fn exceeds(self, other: Self) -> bool {
                self > other
            }
            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self - other
            }
            #[inline(always)]
            fn over(self, divisor: Self) -> Self {
                self / divisor
            }
            #[inline(always)]
            fn real(self) -> f64 {
                self.into()
            }
            #[inline(always)]
            fn is_nan(self) -> bool {
                <$real>::is_nan(self)
            }
            #[inline(always)]
            fn or_nan(self, other: Self) -> Self {
                if other.is_nan() { Self::NAN } else { self }
            }
            fn exponentiate(isa: Isa, numbers: &mut [Self]) {
                if !isa.has_vectors() {
                    return numbers.iter_mut().for_each(|x| *x = x.exp_nonpositive::<false>());
                }
                isa.run(#[inline(always)] || for x in numbers {
                    *x = x.exp_nonpositive::<true>();
                });
            }
            fn matmul(left: Dense<Self>, right: Dense<Self>, out: &mut [Self]) -> Result<()> {
                dense::floating_product(left, right, out)
            }
        }

        impl Number for $complex {
            const LIMITS: [Self; 2] = [Self::ZERO; 2];

            fn exceeds(self, other: Self) -> bool {
                self.re > other.re
            }
            fn minus(self, other: Self) -> Self {
                self - other
            }
            fn over(self, divisor: Self) -> Self {
                self / divisor.re
            }
            fn real(self) -> f64 {
                self.re.into()
            }
            fn matmul(left: Dense<Self>, right: Dense<Self>, out: &mut [Self]) -> Result<()> {
                dense::floating_product(left, right, out)
            }
        }
    )+};
}

floats! { f32, Complex32; f64, Complex64; }

impl Number for i64 {
    const LIMITS: [Self; 2] = [Self::MIN, Self::MAX];

    fn exceeds(self, other: Self) -> bool {
        self > other
    }
    fn minus(self, other: Self) -> Self {
        self.wrapping_sub(other)
    }
    fn over(self, divisor: Self) -> Self {
        self.checked_div(divisor).unwrap_or(0)
    }
    fn real(self) -> f64 {
        self as f64
    }
    fn matmul(left: Dense<Self>, right: Dense<Self>, out: &mut [Self]) -> Result<()> {
        dense::widened_product(left, right, out)
    }
}
