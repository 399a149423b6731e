//! Elementwise arithmetic, in the accumulator of each type. Integers wrap.

use num_complex::Complex;
use num_traits::Float;

use super::runs::{CHEAP, Runs, map, zip};
use crate::array::{Input, Output};
use crate::element::{Element, Scalar};
use crate::error::Result;
use crate::executor::Context;
use crate::with_element;

/// An elementwise operation on two arrays.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    /// `x + y`.
    Add,
    /// `x - y`.
    Sub,
    /// `x * y`.
    Mul,
    /// `x / y`.
    Div,
}

impl Arithmetic {
    /// The name of the operation.
    pub fn name(self) -> &'static str {
        ["add", "sub", "mul", "div"][self as usize]
    }
}

/// `out = left op right`, where both broadcast to the shape of `out`.
pub fn arithmetic(ctx: &Context, op: Arithmetic, inputs: [Input; 2], out: Output) -> Result<()> {
    fn widened<T: Element>(
        f: impl Fn(T::Accumulator, T::Accumulator) -> T::Accumulator,
    ) -> impl Fn(T, T) -> T {
        move |x, y| T::narrow(f(x.widen(), y.widen()))
    }
    let runs = Runs::broadcast(out.shape(), inputs.map(|input| input.shape()));
    with_element!(out.dtype(), T => {
        let given = (&runs, [inputs[0].as_slice::<T>()?, inputs[1].as_slice()?]);
        let out = out.into_slice::<T>()?;
        match op {
            Arithmetic::Add => zip(ctx, given, out, CHEAP, widened::<T>(Scalar::plus)),
            Arithmetic::Sub => zip(ctx, given, out, CHEAP, widened::<T>(|x, y| x.plus(y.negated()))),
            Arithmetic::Mul => zip(ctx, given, out, CHEAP, widened::<T>(Scalar::times)),
            Arithmetic::Div => zip(ctx, given, out, 2 * CHEAP, widened::<T>(Signed::over)),
        }
    })
}

/// `out = -input`.
pub fn negate(ctx: &Context, input: Input, out: Output) -> Result<()> {
    with_element!(out.dtype(), T => {
        let negated = |x: T| <T as Element>::narrow(x.widen().negated());
        map(ctx, input.as_slice()?, out.into_slice()?, CHEAP, negated)
    })
}

trait Signed: Scalar {
    fn negated(self) -> Self;
    fn over(self, divisor: Self) -> Self;
}

macro_rules! signed {
    ($($type:ty: $negated:expr, $over:expr;)+) => {$(
        impl Signed for $type {
            #[inline(always)]
            fn negated(self) -> Self {
                $negated(self)
            }
            #[inline(always)]
            fn over(self, divisor: Self) -> Self {
                $over(self, divisor)
            }
        }
    )+};
}

signed! {
    i64: i64::wrapping_neg, |x: i64, y| x.checked_div(y).unwrap_or(0);
    f32: std::ops::Neg::neg, std::ops::Div::div;
    f64: std::ops::Neg::neg, std::ops::Div::div;
    Complex<f32>: std::ops::Neg::neg, complex_quotient;
    Complex<f64>: std::ops::Neg::neg, complex_quotient;
}

/// Scales the divisor first, so that its squared magnitude neither overflows nor underflows.
pub fn complex_quotient<T: Float>(x: Complex<T>, y: Complex<T>) -> Complex<T> {
    let scale = y.re.abs().max(y.im.abs());
    if y.im.is_zero() { x.unscale(y.re) } else { x.unscale(scale) / y.unscale(scale) }
}
