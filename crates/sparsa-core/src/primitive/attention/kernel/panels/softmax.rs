//! The softmax of a panel's scores, and its derivative. Every array is `[keys, PANEL]`, so a vector holds
//! several queries, and no sum crosses its elements.

use pulp::Simd;
use sparsa_base::pattern::PANEL;
use sparsa_base::simd::lanes;
use sparsa_base::simd::real::Real;

use crate::primitive::attention::kernel::exponentiate_each;

/// A number for each query of a panel, in as many of the vectors as that takes.
type PerQuery<T, S> = [<T as sparsa_base::simd::Vectorised>::Vector<S>; PANEL];

/// Replaces `scores` by their exponentials, less each query's greatest. Returns the reciprocal of each
/// query's sum, or zero if all its scores are −∞. It calls `meanwhile` with the number of each key.
#[inline(always)]
pub fn exponentiate<T: Real, S: Simd>(
    simd: S,
    scores: &mut [T],
    meanwhile: impl Fn(usize),
) -> [T; PANEL] {
    let (each, scores) = (PANEL / lanes::<T, S>(), T::vectors::<S>(scores));
    let (zero, lowest) = (T::splat(simd, T::ZERO), T::splat(simd, T::NEG_INFINITY));
    let (mut peaks, mut sums): (PerQuery<T, S>, PerQuery<T, S>) = ([lowest; PANEL], [zero; PANEL]);
    for row in scores.chunks_exact(each) {
        for v in 0..each {
            peaks[v] = T::greater(simd, row[v], peaks[v]);
        }
    }
    for peak in &mut peaks[..each] {
        *peak = T::if_equal(simd, [*peak, lowest], [zero, *peak]);
    }
    for (key, row) in scores.chunks_exact_mut(each).enumerate() {
        meanwhile(key);
        for v in 0..each {
            row[v] = T::sub(simd, row[v], peaks[v]);
        }
        exponentiate_each::<T, S>(simd, row);
        for v in 0..each {
            sums[v] = T::add(simd, sums[v], row[v]);
        }
    }
    let mut shares = [T::ZERO; PANEL];
    for (shares, &sum) in shares.chunks_exact_mut(lanes::<T, S>()).zip(&sums) {
        let share = T::div(simd, T::splat(simd, T::from_real(1.0)), sum);
        shares.copy_from_slice(T::numbers::<S>(&T::if_equal(simd, [sum, zero], [zero, share])));
    }
    shares
}

/// From the exponentials, their `shares` and the gradients of the weights, computes the weights and the
/// gradients of the scores in their place.
#[inline(always)]
pub fn differentiate<T: Real, S: Simd>(
    simd: S,
    shares: &[T; PANEL],
    weights: &mut [T],
    gradients: &mut [T],
) {
    let (each, zero) = (PANEL / lanes::<T, S>(), T::splat(simd, T::ZERO));
    let (weights, gradients) = (T::vectors::<S>(weights), T::vectors::<S>(gradients));
    let (mut factors, mut means): (PerQuery<T, S>, PerQuery<T, S>) = ([zero; PANEL], [zero; PANEL]);
    for (weights, gradients) in weights.chunks_exact(each).zip(gradients.chunks_exact(each)) {
        for v in 0..each {
            means[v] = T::mul_add(simd, weights[v], gradients[v], means[v]);
        }
    }
    for v in 0..each {
        factors[v] = T::vector::<S>(&shares[v * lanes::<T, S>()..]);
        means[v] = T::mul(simd, means[v], factors[v]);
    }
    for (weights, gradients) in weights.chunks_exact_mut(each).zip(gradients.chunks_exact_mut(each))
    {
        for v in 0..each {
            weights[v] = T::mul(simd, weights[v], factors[v]);
            gradients[v] = T::mul(simd, weights[v], T::sub(simd, gradients[v], means[v]));
        }
    }
}
