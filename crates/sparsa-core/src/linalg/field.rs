//! The four types that solvers compute in.

use std::ops::Neg;

use num_traits::NumAssign;
use sparsa_factor::Factorize;

use crate::element::{Complex32, Complex64};
use crate::kernel::simd::Vectorised;

/// A real or complex floating-point type.
pub(super) trait Field: Vectorised + Factorize + NumAssign + Neg<Output = Self> {
    /// The same kind of number in double precision.
    type Double: Field;
    /// The gap between 1 and the next number.
    const EPSILON: f64;

    /// The same number, exactly.
    fn to_complex(self) -> Complex64;
    /// The nearest number. A real type drops the imaginary part.
    fn from_complex(number: Complex64) -> Self;

    /// The nearest number of another type.
    #[inline(always)]
    fn cast<U: Field>(self) -> U {
        U::from_complex(self.to_complex())
    }

    /// The conjugate.
    #[inline(always)]
    fn conjugate(self) -> Self {
        Self::from_complex(self.to_complex().conj())
    }

    /// The product with a real number.
    #[inline(always)]
    fn scaled(self, factor: f64) -> Self {
        Self::from_complex(self.to_complex() * factor)
    }

    /// The larger magnitude of the two parts. Unlike the modulus it cannot overflow.
    #[inline(always)]
    fn size(self) -> f64 {
        let Complex64 { re, im } = self.to_complex();
        if Self::DTYPE.is_complex() { re.abs().max(im.abs()) } else { re.abs() }
    }

    /// `self / divisor`, without the overflow of the textbook formula for complex numbers.
    #[inline(always)]
    fn over(self, divisor: Self) -> Self {
        if !Self::DTYPE.is_complex() {
            return self / divisor;
        }
        let size = divisor.size();
        Self::from_complex((self.to_complex() / size) / (divisor.to_complex() / size))
    }
}

macro_rules! fields {
    ($($type:ty, $double:ty, $real:ty, $to:expr, $from:expr;)+) => {$(
        impl Field for $type {
            type Double = $double;
            const EPSILON: f64 = <$real>::EPSILON as f64;
            #[inline(always)]
            fn to_complex(self) -> Complex64 {
                $to(self)
            }
            #[inline(always)]
            fn from_complex(number: Complex64) -> Self {
                $from(number)
            }
        }
    )+};
}

fields! {
    f32, f64, f32, |x: f32| Complex64::from(f64::from(x)), |z: Complex64| z.re as f32;
    f64, f64, f64, Complex64::from, |z: Complex64| z.re;
    Complex32, Complex64, f32, |z: Complex32| Complex64::new(z.re.into(), z.im.into()),
        |z: Complex64| Complex32::new(z.re as f32, z.im as f32);
    Complex64, Complex64, f64, Complex64::from, Complex64::from;
}

/// Whether no number is infinite or NaN.
pub(super) fn all_finite<T: Field>(numbers: &[T]) -> bool {
    // Without an early exit the loop is vectorised.
    numbers.iter().fold(true, |all, number| all & number.to_complex().is_finite())
}

/// The largest [`Field::size`].
pub(super) fn largest<T: Field>(numbers: &[T]) -> f64 {
    numbers.iter().fold(0.0, |most, number| number.size().max(most))
}

/// `Σ conj(left) · right`, in an order that depends on the length alone.
pub(super) fn dot<T: Field>(left: &[T], right: &[T]) -> T {
    let mut sums = [T::ZERO; 8];
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<8>(), right.as_chunks::<8>());
    let mut add = |left: &[T], right: &[T]| {
        for ((sum, left), &right) in sums.iter_mut().zip(left).zip(right) {
            *sum += left.conjugate() * right;
        }
    };
    left.iter().zip(right).for_each(|(left, right)| add(left, right));
    add(left_rest, right_rest);
    sums.into_iter().fold(T::ZERO, |total, sum| total + sum)
}

/// The Euclidean norm.
pub(super) fn norm<T: Field>(numbers: &[T]) -> f64 {
    dot(numbers, numbers).to_complex().re.sqrt()
}

/// Fills `vector` with numbers of size 1 to 2 that look random, and are the same on every call.
pub(super) fn scramble<T: Field>(vector: &mut [T]) {
    let mut state = 0u64;
    for number in vector {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        let uniform = f64::from((state >> 32) as i32) / f64::from(i32::MAX);
        *number = (uniform + uniform.signum()).cast();
    }
}
