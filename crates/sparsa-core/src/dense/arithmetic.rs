//! Elementwise arithmetic, computed in each dtype's accumulator type. Integers wrap on overflow.

use std::ops::Div;

use num_complex::Complex;
use num_traits::Float;
use pulp::Simd;
use sparsa_base::array::{Input, Output};
use sparsa_base::element::{DType, Element, Scalar};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::simd::real::Real;
use sparsa_base::simd::{lanes, with_simd};
use sparsa_base::{shape, with_element};

use super::runs::{CHEAP, Runs, in_pieces, map, zip};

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
    if let (Arithmetic::Div, DType::F32 | DType::F64, [.., rows, width @ (2..)], [.., count, 1]) =
        (op, out.dtype(), out.shape(), inputs[1].shape())
        && inputs[0].shape() == out.shape()
        && (rows, shape::count(inputs[1].shape())?) == (count, *count)
    {
        return match out.dtype() {
            DType::F32 => divide_rows::<f32>(ctx, inputs, *width, out),
            _ => divide_rows::<f64>(ctx, inputs, *width, out),
        };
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

/// Divides each row of a batch of matrices by its own number, as a mean does.
fn divide_rows<T: Real + Div<Output = T>>(
    ctx: &Context,
    inputs: [Input; 2],
    width: usize,
    out: Output,
) -> Result<()> {
    let (input, divisors) = (inputs[0].as_slice::<T>()?, inputs[1].as_slice::<T>()?);
    in_pieces(ctx, out.into_slice::<T>()?, width, 2 * CHEAP, &|first, out| {
        let rows = out.chunks_exact_mut(width).zip(input[first * width..].chunks_exact(width));
        let divisors = divisors[first % divisors.len()..].iter().chain(divisors.iter().cycle());
        with_simd!(ctx.isa, simd => for ((out, row), &divisor) in rows.zip(divisors) {
            divide(simd, row, divisor, out);
        });
    })
}

/// Vectorised by hand, since for short rows the compiler would vectorise across the rows.
#[inline(always)]
fn divide<T: Real + Div<Output = T>, S: Simd>(simd: S, row: &[T], divisor: T, out: &mut [T]) {
    let (pieces, mut outs) =
        (row.chunks_exact(lanes::<T, S>()), out.chunks_exact_mut(lanes::<T, S>()));
    for (piece, out) in pieces.clone().zip(&mut outs) {
        let quotients = <T as Real>::div(simd, T::vector::<S>(piece), T::splat(simd, divisor));
        out.copy_from_slice(T::numbers::<S>(&quotients));
    }
    outs.into_remainder()
        .iter_mut()
        .zip(pieces.remainder())
        .for_each(|(out, &x)| *out = x / divisor);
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
