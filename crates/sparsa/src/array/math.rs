//! Elementwise mathematics.

use num_complex::Complex;
use num_traits::{Float, One, Zero};
use sparsa_base::element::{Flag, Scalar};
use sparsa_base::{Context, DType, shape, with_element};
use sparsa_core::dense;
use sparsa_core::dense::{Arithmetic, CHEAP, COSTLY, complex_quotient};
use sparsa_core::primitive::product::Extreme;

use super::{Array, no_kernel, with_accumulator, with_ordered};
use crate::dtype::not_real;
use crate::{Complex32, Complex64, Error, Result};

/// A smooth function of one number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Function {
    Exp,
    Expm1,
    Log,
    Log1p,
    Sqrt,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Sigmoid,
    Softplus,
    Erf,
    Erfinv,
    Lgamma,
    /// The derivative of `Lgamma` of one order more than this.
    Polygamma(u8),
}

/// A function of one real number that is constant between its jumps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rounding {
    Floor,
    Ceil,
    Round,
    Trunc,
    Sign,
}

/// A function of two numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Atan2,
    Extreme(Extreme),
}

/// A comparison. `>` and `>=` are these with their operands swapped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
}

/// The operations that each accumulator type implements differently. Integers wrap.
trait Number: Scalar {
    type Magnitude: Scalar;
    fn magnitude(self) -> Self::Magnitude;
    fn power(self, exponent: Self) -> Self;
}

macro_rules! numbers {
    ($($type:ty, $real:ty: $magnitude:expr, $power:expr;)+) => {$(
        impl Number for $type {
            type Magnitude = $real;
            #[inline(always)]
            fn magnitude(self) -> $real {
                $magnitude(self)
            }
            #[inline(always)]
            fn power(self, exponent: Self) -> Self {
                $power(self, exponent)
            }
        }
    )+};
}

numbers! {
    i64, i64: i64::wrapping_abs, integer_power;
    f32, f32: f32::abs, real_power;
    f64, f64: f64::abs, real_power;
    Complex32, f32: Complex::norm, complex_power;
    Complex64, f64: Complex::norm, complex_power;
}

fn integer_power(base: i64, exponent: i64) -> i64 {
    (0..i64::BITS - exponent.leading_zeros()).rev().fold(1, |power: i64, bit| {
        power.times(power).times(if exponent >> bit & 1 == 1 { base } else { 1 })
    })
}

fn real_power<T: Float>(base: T, exponent: T) -> T {
    match exponent {
        _ if exponent == T::one() => base,
        _ if exponent == T::one() + T::one() => base * base,
        _ => base.powf(exponent),
    }
}

fn complex_power<T: Float>(base: Complex<T>, exponent: Complex<T>) -> Complex<T> {
    let whole =
        exponent.re.to_i16().filter(|_| exponent.im.is_zero() && exponent.re.fract().is_zero());
    match whole {
        Some(whole) => base.powi(whole.into()),
        None if base.is_zero() && exponent.re > T::zero() => base,
        None => (exponent * base.ln()).exp(),
    }
}

#[inline(always)]
pub(super) fn greater<T: PartialOrd>(x: T, y: T) -> T {
    if x > y || x.partial_cmp(&x).is_none() { x } else { y }
}

#[inline(always)]
pub(super) fn lesser<T: PartialOrd>(x: T, y: T) -> T {
    if x < y || x.partial_cmp(&x).is_none() { x } else { y }
}

/// Matches a [`Function`] to the methods that real and complex numbers share, or else to `$rest`.
macro_rules! functions {
    ($function:expr, $type:ty, { $($rest:tt)+ }) => {
        match $function {
            Function::Exp => <$type>::exp,
            Function::Log => <$type>::ln,
            Function::Sqrt => <$type>::sqrt,
            Function::Sin => <$type>::sin,
            Function::Cos => <$type>::cos,
            Function::Tan => <$type>::tan,
            Function::Asin => <$type>::asin,
            Function::Acos => <$type>::acos,
            Function::Atan => <$type>::atan,
            Function::Sinh => <$type>::sinh,
            Function::Cosh => <$type>::cosh,
            Function::Asinh => <$type>::asinh,
            Function::Acosh => <$type>::acosh,
            Function::Atanh => <$type>::atanh,
            $($rest)+
        }
    };
}

/// Applies a function in double precision.
fn precisely<T: Float>(x: T, f: impl Fn(f64) -> f64) -> T {
    x.to_f64().and_then(|x| T::from(f(x))).unwrap_or_else(T::nan)
}

fn real_function<T: Float>(function: Function) -> fn(T) -> T {
    functions!(function, T, {
        Function::Tanh => T::tanh,
        Function::Expm1 => T::exp_m1,
        Function::Log1p => T::ln_1p,
        Function::Sigmoid => |x| (T::one() + (-x).exp()).recip(),
        Function::Softplus => |x| x.max(T::zero()) + (-x.abs()).exp().ln_1p(),
        Function::Erf => |x| precisely(x, libm::erf),
        Function::Erfinv => |x| precisely(x, dense::erfinv),
        Function::Lgamma => |x| precisely(x, libm::lgamma),
        Function::Polygamma(_) => unreachable!("it needs its order"),
    })
}

type ComplexFunction<T> = fn(Complex<T>) -> Complex<T>;

fn complex_function<T: Float>(function: Function) -> Option<ComplexFunction<T>> {
    Some(functions!(function, Complex<T>, {
        // Far from the imaginary axis the usual formula divides infinities.
        Function::Tanh => |z| match (z.re + z.re).cosh().is_infinite() {
            true => z.re.signum().into(),
            false => z.tanh(),
        },
        Function::Expm1 => |z| {
            let half = (z.im / (T::one() + T::one())).sin();
            Complex::new(z.re.exp_m1() * z.im.cos() - (half + half) * half, z.re.exp() * z.im.sin())
        },
        // The second factor undoes the rounding of the sum.
        Function::Log1p => |z| match z + T::one() {
            sum if sum.is_one() => z,
            sum if sum - T::one() == z => sum.ln(),
            sum => sum.ln() * complex_quotient(z, sum - T::one()),
        },
        Function::Sigmoid => |z| complex_quotient(Complex::one(), (-z).exp() + T::one()),
        _ => return None,
    }))
}

fn rounding_function<T: Float>(rounding: Rounding) -> fn(T) -> T {
    match rounding {
        Rounding::Floor => T::floor,
        Rounding::Ceil => T::ceil,
        Rounding::Round => |x| precisely(x, f64::round_ties_even),
        Rounding::Trunc => T::trunc,
        Rounding::Sign => |x| if x.is_zero() { x } else { x.signum() },
    }
}

impl Array {
    pub fn function(&self, function: Function) -> Result<Self> {
        let dtype = self.dtype();
        let complex = || {
            with_element!(dtype, T => {
                self.map(4 * COSTLY, complex_function::<T>(function).ok_or_else(|| not_real(dtype))?)
            }, [C64: f32, C128: f64], else Err(no_kernel(dtype)))
        };
        with_element!(dtype, T => match function {
            Function::Sqrt => self.map(2 * CHEAP, <T>::sqrt),
            Function::Polygamma(order) => {
                self.map(4 * COSTLY, |x: T| precisely(x, |x| dense::polygamma(order, x)))
            }
            _ => self.map(COSTLY, real_function::<T>(function)),
        }, [F32: f32, F64: f64], else complex())
    }

    pub fn round(&self, rounding: Rounding) -> Result<Self> {
        match self.dtype() {
            DType::I64 if rounding == Rounding::Sign => self.map(CHEAP, i64::signum),
            DType::I64 => Ok(self.clone()),
            dtype => {
                with_element!(dtype, T => self.map(COSTLY / 4, rounding_function::<T>(rounding)),
                [F32: f32, F64: f64], else Err(not_real(dtype)))
            }
        }
    }

    pub fn signbit(&self) -> Result<Self> {
        with_element!(self.dtype(), T => self.map(CHEAP, |x: T| Flag(num_traits::AsPrimitive::<f64>::as_(x).is_sign_negative().into())),
            [I64: i64, F32: f32, F64: f64], else Err(not_real(self.dtype())))
    }

    pub fn cumsum(&self, axis: usize, backwards: bool) -> Result<Self> {
        let (len, inner) = (self.shape()[axis], shape::count(&self.shape()[axis + 1..])?);
        with_accumulator!(self.dtype(), T => Self::build(self.dtype(), self.shape(), |out: &mut [T]| {
            out.copy_from_slice(self.slice());
            for block in out.chunks_exact_mut(len.saturating_mul(inner).max(1)) {
                for step in inner..block.len() {
                    let (to, from) = if backwards { (block.len() - 1 - step, block.len() - 1 - step + inner) } else { (step, step - inner) };
                    block[to] = block[to].plus(block[from]);
                }
            }
            Ok(())
        }))
    }

    pub fn negate(&self) -> Result<Self> {
        Self::compute(self.dtype(), self.shape(), |out| {
            dense::negate(&Context::default(), self.input()?, out)
        })
    }

    pub fn abs(&self) -> Result<Self> {
        with_accumulator!(self.dtype(), T => self.map(CHEAP, <T as Number>::magnitude))
    }

    pub fn conj(&self) -> Result<Self> {
        with_element!(self.dtype(), T => self.map(CHEAP, |z: T| z.conj()),
            [C64: Complex32, C128: Complex64], else Ok(self.clone()))
    }

    fn arithmetic(&self, op: Arithmetic, other: &Self) -> Result<Self> {
        let (shape, inputs) =
            (shape::broadcast(self.shape(), other.shape())?, [self.input()?, other.input()?]);
        Self::compute(self.dtype(), &shape, |out| {
            dense::arithmetic(&Context::default(), op, inputs, out)
        })
    }

    pub fn binary(&self, op: Binary, other: &Self) -> Result<Self> {
        let dtype = self.dtype();
        if (op, dtype) == (Binary::Pow, DType::I64)
            && let Some(negative) = other.slice::<i64>().iter().find(|&&exponent| exponent < 0)
        {
            return Err(Error::value("an exponent", negative, "integers have no negative powers"));
        }
        match op {
            Binary::Add => self.arithmetic(Arithmetic::Add, other),
            Binary::Sub => self.arithmetic(Arithmetic::Sub, other),
            Binary::Mul => self.arithmetic(Arithmetic::Mul, other),
            Binary::Div => self.arithmetic(Arithmetic::Div, other),
            Binary::Pow => with_accumulator!(dtype, T => self.zip(other, COSTLY, <T>::power)),
            Binary::Atan2 => with_element!(dtype, T => self.zip(other, COSTLY, <T>::atan2),
                [F32: f32, F64: f64], else Err(not_real(dtype))),
            Binary::Extreme(Extreme::Max) => {
                with_ordered!(dtype, T => self.zip(other, CHEAP, greater::<T>))
            }
            Binary::Extreme(Extreme::Min) => {
                with_ordered!(dtype, T => self.zip(other, CHEAP, lesser::<T>))
            }
        }
    }

    pub fn compare(&self, comparison: Comparison, other: &Self) -> Result<Self> {
        let (dtype, flag) = (self.dtype(), |holds: bool| Flag(holds.into()));
        match comparison {
            Comparison::Equal | Comparison::Unequal => {
                let wanted = comparison == Comparison::Equal;
                with_accumulator!(dtype, T => self.zip(other, CHEAP, |x: T, y| flag((x == y) == wanted)))
            }
            Comparison::Less => {
                with_ordered!(dtype, T => self.zip(other, CHEAP, |x: T, y| flag(x < y)))
            }
            Comparison::AtMost => {
                with_ordered!(dtype, T => self.zip(other, CHEAP, |x: T, y| flag(x <= y)))
            }
        }
    }
}
