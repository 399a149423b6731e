//! Softmax, `exp(x − max x) / Σ exp(x − max x)`, its logarithm and logsumexp, over consecutive
//! segments of an array, such as the rows of a CSR matrix.
//!
//! Segments are often shorter than a vector, so the exponential runs over many of them at once.

use std::ops::Range;

use pulp::{Simd, WithSimd};
use sparsa_base::element::Scalar;
use sparsa_base::error::Result;
use sparsa_base::indices::Indices;
use sparsa_base::memory;
use sparsa_base::remap::scatter::pairwise;
use sparsa_base::simd::Isa;
use sparsa_base::simd::exponential::Exponential;

use super::Softmax;

/// Consecutive segments. `offsets` count from the start of the whole array.
#[derive(Clone)]
pub struct SegmentRange<'a> {
    pub offsets: &'a Indices,
    pub segments: Range<usize>,
}

impl SegmentRange<'_> {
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

/// Writes a number for each entry to `out`, or for [`Softmax::LogSumExp`] one for each segment.
pub fn forward<T: Exponential>(
    isa: Isa,
    kind: Softmax,
    span: SegmentRange,
    input: &[T],
    out: &mut [T],
) -> Result<()> {
    let reduces = kind == Softmax::LogSumExp;
    let mut scratch = memory::zeroed(if reduces { input.len() } else { span.segments.len() })?;
    let (out, totals) = if reduces { (&mut scratch[..], out) } else { (out, &mut scratch[..]) };
    isa.dispatch(Forward { kind, span, input, out, totals });
    Ok(())
}

struct Forward<'a, T> {
    kind: Softmax,
    span: SegmentRange<'a>,
    input: &'a [T],
    /// A number for each entry.
    out: &'a mut [T],
    /// A number for each segment: its maximum, and in the end its logsumexp if that is wanted.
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
                // An infinite maximum is also the logsumexp. Softmax and its logarithm are then
                // NaN.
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
pub fn backward<T: Exponential>(span: SegmentRange, probs: &[T], grad: &[T], out: &mut [T]) {
    for range in span.ranges() {
        let (probs, grad) = (&probs[range.clone()], &grad[range.clone()]);
        let mean = total(probs.len(), |k| probs[k] * grad[k]);
        for ((out, &prob), &grad) in out[range].iter_mut().zip(probs).zip(grad) {
            *out = prob * (grad - mean);
        }
    }
}
