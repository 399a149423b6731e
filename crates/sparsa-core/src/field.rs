//! The four types that solvers compute in.

use std::ops::Neg;

use num_traits::NumAssign;
use sparsa_base::element::{Complex32, Complex64};
use sparsa_base::simd::Vectorised;
use sparsa_factor::Factorize;

/// A real or complex floating-point type.
pub trait Field: Vectorised + Factorize + NumAssign + Neg<Output = Self> {
    /// The real or complex type of double precision, whichever this type is.
    type Double: Field<Double = Self::Double>;
    /// The real or complex type of single precision, whichever this type is.
    type Single: Field;
    /// The gap between 1 and the next number.
    const EPSILON: f64;
    /// The least positive number that has all its digits.
    const TINY: f64;

    /// This number as a complex one in double precision, exactly.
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

    /// Not a number, in both parts.
    fn nan() -> Self {
        Self::from_complex(Complex64::new(f64::NAN, f64::NAN))
    }

    /// The real part.
    #[inline(always)]
    fn real(self) -> f64 {
        self.to_complex().re
    }

    /// The modulus.
    #[inline(always)]
    fn modulus(self) -> f64 {
        if Self::DTYPE.is_complex() { self.to_complex().norm() } else { self.size() }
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
    ($($type:ty, $double:ty, $single:ty, $real:ty, $to:expr, $from:expr;)+) => {$(
        impl Field for $type {
            type Double = $double;
            type Single = $single;
            const EPSILON: f64 = <$real>::EPSILON as f64;
            const TINY: f64 = <$real>::MIN_POSITIVE as f64;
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
    f32, f64, f32, f32, |x: f32| Complex64::from(f64::from(x)), |z: Complex64| z.re as f32;
    f64, f64, f32, f64, Complex64::from, |z: Complex64| z.re;
    Complex32, Complex64, Complex32, f32, |z: Complex32| Complex64::new(z.re.into(), z.im.into()),
        |z: Complex64| Complex32::new(z.re as f32, z.im as f32);
    Complex64, Complex64, Complex32, f64, Complex64::from, Complex64::from;
}

/// Runs `$body` with `$T` as the [`Field`] of `$dtype`.
#[macro_export]
macro_rules! with_field {
    ($dtype:expr, $T:ident => $body:expr) => {{
        use sparsa_base::element::{Complex32, Complex64};
        let dtype = $dtype;
        sparsa_base::with_element!(dtype, $T => $body, [F32: f32, F64: f64, C64: Complex32, C128: Complex64],
            else Err(sparsa_base::Error::dtype("an operand", dtype, "solvers have no kernel for it")))
    }};
}
pub use with_field;

/// Evaluates `$body` with `$T` naming `f32` or `f64`, or gives an error for any other dtype.
macro_rules! with_real {
    ($dtype:expr, $T:ident => $body:expr) => {{
        let dtype = $dtype;
        sparsa_base::with_element!(dtype, $T => $body, [F32: f32, F64: f64],
            else Err(sparsa_base::Error::dtype("the input", dtype, "a real floating type is needed")))
    }};
}
pub(crate) use with_real;

/// Whether no number is infinite or NaN.
pub fn all_finite<T: Field>(numbers: &[T]) -> bool {
    // Without an early exit the loop is vectorised.
    numbers.iter().fold(true, |all, number| all & number.to_complex().is_finite())
}

/// The largest [`Field::size`].
pub fn largest<T: Field>(numbers: &[T]) -> f64 {
    folded(numbers, |most, size| if size > most { size } else { most })
}

/// The sum of each [`Field::size`].
#[inline(always)]
pub fn sum_of_sizes<T: Field>(numbers: &[T]) -> f64 {
    folded(numbers, |sum, size| sum + size)
}

/// Folds the sizes from zero, in lanes so that the loop is vectorised.
#[inline(always)]
fn folded<T: Field>(numbers: &[T], join: impl Fn(f64, f64) -> f64) -> f64 {
    let ((chunks, rest), mut lanes) = (numbers.as_chunks::<8>(), [0.0; 8]);
    chunks.iter().for_each(|chunk| (0..8).for_each(|k| lanes[k] = join(lanes[k], chunk[k].size())));
    lanes.into_iter().chain(rest.iter().map(|number| number.size())).fold(0.0, join)
}

/// `Σ conj(left) · right`, in an order that depends on the length alone.
#[inline(always)]
pub fn dot<T: Field>(left: &[T], right: &[T]) -> T {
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
pub fn norm<T: Field>(numbers: &[T]) -> f64 {
    dot(numbers, numbers).to_complex().re.sqrt()
}

/// Fills `vector` with numbers of size 1 to 2 that look random, and are the same on every call.
pub fn scramble<T: Field>(vector: &mut [T]) {
    scramble_from(0, vector);
}

/// [`scramble`] with other numbers for each `seed`.
pub fn scramble_from<T: Field>(seed: usize, vector: &mut [T]) {
    let mut state = (seed as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    for number in vector {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        let uniform = f64::from((state >> 32) as i32) / f64::from(i32::MAX);
        *number = (uniform + uniform.signum()).cast();
    }
}
