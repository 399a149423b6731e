//! Softmax, `exp(x − max x) / Σ exp(x − max x)`, its logarithm and logsumexp, over consecutive
//! segments of an array, such as the rows of a CSR matrix.
//!
//! Segments are often shorter than a vector, so the exponential runs over many of them at once.

use std::ops::Range;

use num_traits::Float;
use pulp::{Simd, WithSimd};

use super::remap::pairwise;
use super::simd::Isa;
use crate::element::Scalar;
use crate::indices::Indices;
use crate::plan::Softmax;

/// A float with an exponential that the compiler can vectorise.
pub trait Exponential: Scalar + Float {
    /// Adding this rounds to an integer, and leaves the biased exponent in the low bits.
    const ROUND: Self;
    /// The logarithm of the least normal number.
    const LOWEST: Self;
    /// The two parts of ln 2.
    const LN_2: [Self; 2];
    /// The coefficients of the exponential near zero.
    const TAYLOR: &[Self];

    /// `exp(self)` for `self <= 0` or NaN; results below the normal range are flushed to zero.
    fn exp_nonpositive<const FUSED: bool>(self) -> Self;
}

macro_rules! exponential {
    ($($float:ident, $degree:literal, $ln2_high:literal, $ln2_low:literal;)+) => {$(
        impl Exponential for $float {
            const ROUND: Self = (3u64 << (Self::MANTISSA_DIGITS - 2)) as Self + (Self::MAX_EXP - 1) as Self;
            const LOWEST: Self = (Self::MIN_EXP - 1) as Self * std::$float::consts::LN_2;
            const LN_2: [Self; 2] = [$ln2_high, $ln2_low];
            const TAYLOR: &[Self] = &{
                let (mut terms, mut k) = ([1.0; $degree + 1], 1);
                while k <= $degree {
                    terms[k] = terms[k - 1] / k as Self;
                    k += 1;
                }
                terms
            };

            #[inline(always)]
            fn exp_nonpositive<const FUSED: bool>(self) -> Self {
                let mul_add = |a: Self, b: Self, c: Self| if FUSED { a.mul_add(b, c) } else { a * b + c };
                let rounded = mul_add(self, std::$float::consts::LOG2_E, Self::ROUND);
                let power = rounded - Self::ROUND;
                let rest = mul_add(power, -Self::LN_2[1], mul_add(power, -Self::LN_2[0], self));
                let mut sum = Self::TAYLOR[$degree];
                for k in (0..$degree).rev() {
                    sum = mul_add(sum, rest, Self::TAYLOR[k]);
                }
                let result = sum * Self::from_bits(rounded.to_bits() << (Self::MANTISSA_DIGITS - 1));
                if self < Self::LOWEST { 0.0 } else { result }
            }
        }
    )+};
}

// ln 2 is split so that its high part times any power is exact.
exponential! {
    f32, 7, 0.693_359_4, -2.121_944_4e-4;
    f64, 13, 0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10;
}

/// Consecutive segments. `offsets` count from the start of the whole array.
#[derive(Clone)]
pub struct Span<'a> {
    pub offsets: &'a Indices,
    pub segments: Range<usize>,
}

impl Span<'_> {
    /// Each segment's range within the span's own entries.
    #[inline(always)]
    fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let (first, mut end) = (self.offsets.at(self.segments.start), 0);
        self.segments.clone().map(move |segment| {
            std::mem::replace(&mut end, self.offsets.at(segment + 1) - first)..end
        })
    }
}

#[inline(always)]
fn total<T: Scalar>(len: usize, term: impl Fn(usize) -> T) -> T {
    if len <= 64 {
        (0..len).fold(T::ZERO, |sum, k| sum.plus(term(k)))
    } else {
        pairwise(0..len, &term)
    }
}

/// Writes a number for each entry to `out`, or for `LogSumExp` one for each segment to `totals`.
/// `out` has an item for each entry and `totals` one for each segment in either case.
pub fn forward<T: Exponential>(
    isa: Isa,
    kind: Softmax,
    span: Span,
    input: &[T],
    out: &mut [T],
    totals: &mut [T],
) {
    isa.dispatch(Forward { kind, span, input, out, totals });
}

struct Forward<'a, T> {
    kind: Softmax,
    span: Span<'a>,
    input: &'a [T],
    out: &'a mut [T],
    totals: &'a mut [T],
}

impl<T: Exponential> WithSimd for Forward<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let Self { kind, span, input, out, totals } = self;
        for (range, peak) in span.ranges().zip(totals.iter_mut()) {
            let input = &input[range.clone()];
            *peak =
                input.iter().fold(T::neg_infinity(), |peak, &x| if x > peak { x } else { peak });
            if kind == Softmax::Masked && *peak == T::neg_infinity() {
                *peak = T::ZERO;
            }
            for (out, &x) in out[range].iter_mut().zip(input) {
                // An infinite peak is the logsumexp, but leaves the other two undefined.
                *out = if kind == Softmax::LogSumExp && x == *peak { T::ZERO } else { x - *peak };
            }
        }
        for x in out.iter_mut() {
            *x = if S::IS_SCALAR {
                x.exp_nonpositive::<false>()
            } else {
                x.exp_nonpositive::<true>()
            };
        }
        for (range, peak) in span.ranges().zip(totals) {
            let out = &mut out[range.clone()];
            let sum = total(out.len(), |k| out[k]);
            match kind {
                Softmax::Masked if sum == T::ZERO => {}
                Softmax::Plain | Softmax::Masked => out.iter_mut().for_each(|x| *x = *x / sum),
                Softmax::Log => {
                    let log = sum.ln();
                    out.iter_mut().zip(&input[range]).for_each(|(out, &x)| *out = x - *peak - log);
                }
                Softmax::LogSumExp => *peak = *peak + sum.ln(),
            }
        }
    }
}

/// `out = probs · (grad − Σ probs · grad)`: the Jacobian of softmax, which is symmetric.
pub fn backward<T: Exponential>(span: Span, probs: &[T], grad: &[T], out: &mut [T]) {
    for range in span.ranges() {
        let (probs, grad) = (&probs[range.clone()], &grad[range.clone()]);
        let mean = total(probs.len(), |k| probs[k] * grad[k]);
        for ((out, &prob), &grad) in out[range].iter_mut().zip(probs).zip(grad) {
            *out = prob * (grad - mean);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Exponential;

    #[test]
    fn the_exponential_is_right_to_a_few_units_in_the_last_place() {
        for step in 0..20_000 {
            let x = -f64::from(step) * 0.0353;
            for found in [x.exp_nonpositive::<true>(), x.exp_nonpositive::<false>()] {
                assert!((found / x.exp() - 1.0).abs() < 3.0 * f64::EPSILON, "{x}");
            }
            let x = (x / 8.2) as f32;
            for found in [x.exp_nonpositive::<true>(), x.exp_nonpositive::<false>()] {
                assert!((found / x.exp() - 1.0).abs() < 3.0 * f32::EPSILON, "{x}");
            }
        }
        assert_eq!(f32::NEG_INFINITY.exp_nonpositive::<true>(), 0.0);
        assert!(f64::NAN.exp_nonpositive::<true>().is_nan());
    }
}
