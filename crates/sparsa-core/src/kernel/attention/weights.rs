//! The softmax of a group's scores, and its derivative.

use pulp::Simd;

use super::{Group, STATISTICS};
use crate::error::Result;
use crate::kernel::real::Real;
use crate::kernel::simd::lanes;
use crate::memory::Buffer;
use crate::plan::Score;

/// A buffer has room for a multiple of this many partners.
pub const ROUNDED: usize = 8;

/// The memory for [`Work`], which grows with the groups.
#[derive(Default)]
pub struct Buffers(Option<Buffer>);

/// Arrays with `stride` elements for each partner.
pub struct Work<'a, T> {
    stride: usize,
    count: usize,
    /// Before they are scaled.
    pub scores: &'a mut [T],
    /// In the end the weights of the values, or in the pass for the queries the gradient of the bias.
    pub weights: &'a mut [T],
    /// At first the gradient of each weight, and in the end that of each score.
    pub gradients: &'a mut [T],
    /// It is −∞ where there is no entry.
    pub bias: Option<&'a mut [T]>,
    /// The factors of dropout.
    pub kept: Option<&'a mut [T]>,
    /// `stride` elements for each statistic.
    pub statistics: &'a mut [T],
}

impl Buffers {
    /// Makes room for a group of this size, whatever its numbers are.
    #[inline(always)]
    pub fn fit(&mut self, [count, stride]: [usize; 2]) -> Result<()> {
        let needed = (5 * count.next_multiple_of(ROUNDED) + STATISTICS) * stride;
        if self.0.as_ref().is_none_or(|buffer| buffer.as_slice::<f64>().len() < needed) {
            // Elements that belong to no head are computed on too, and garbage can be slow.
            self.0.insert(Buffer::new(2 * needed, 8)?).as_mut_slice::<u8>().fill(0);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn split<T: Real>(
        &mut self,
        [count, stride]: [usize; 2],
        has_bias: bool,
        drops: bool,
    ) -> Work<'_, T> {
        let mut rest = self.0.as_mut().map_or(&mut [][..], Buffer::as_mut_slice);
        let mut take =
            |len: usize| rest.split_off_mut(..len).expect("the buffers have been fitted");
        let len = count.next_multiple_of(ROUNDED) * stride;
        Work {
            stride,
            count,
            statistics: take(STATISTICS * stride),
            scores: take(len),
            weights: take(len),
            gradients: take(len),
            bias: has_bias.then(|| take(len)),
            kept: drops.then(|| take(len)),
        }
    }
}

/// [`Work`] as vectors.
struct Vectors<'a, T: Real, S: Simd> {
    simd: S,
    /// What scores above zero are multiplied by, and the others.
    slopes: [T::Vector<S>; 2],
    scores: &'a [T::Vector<S>],
    bias: Option<&'a [T::Vector<S>]>,
    kept: Option<&'a [T::Vector<S>]>,
}

impl<'a, T: Real, S: Simd> Vectors<'a, T, S> {
    #[inline(always)]
    fn new(
        simd: S,
        score: Score,
        scores: &'a mut [T],
        [bias, kept]: [Option<&'a mut [T]>; 2],
    ) -> Self {
        let [above, below] = score.slopes().map(T::from_real);
        let slopes = [T::splat(simd, above), T::splat(simd, below)];
        let [bias, kept] = [bias, kept].map(|array| array.map(|array| &*T::vectors::<S>(array)));
        Self { simd, slopes, scores: T::vectors::<S>(scores), bias, kept }
    }

    #[inline(always)]
    fn slope(&self, at: usize) -> T::Vector<S> {
        T::if_greater(self.simd, [self.scores[at], T::splat(self.simd, T::ZERO)], self.slopes)
    }

    /// The input of the softmax.
    #[inline(always)]
    fn logit(&self, at: usize) -> T::Vector<S> {
        let scaled = T::mul(self.simd, self.scores[at], self.slope(at));
        match self.bias {
            Some(bias) => T::add(self.simd, scaled, bias[at]),
            None => scaled,
        }
    }

    #[inline(always)]
    fn dropped(&self, at: usize, vector: T::Vector<S>) -> T::Vector<S> {
        match self.kept {
            Some(kept) => T::mul(self.simd, vector, kept[at]),
            None => vector,
        }
    }
}

impl<T: Real> Work<'_, T> {
    /// Where the partners are keys: the weights, or if it `differentiates`, the gradients and statistics.
    #[inline(always)]
    pub fn for_queries<S: Simd>(&mut self, simd: S, score: Score, differentiates: bool) {
        let (each, count) = (self.stride / lanes::<T, S>(), self.count);
        let given = Vectors::new(
            simd,
            score,
            self.scores,
            [self.bias.as_deref_mut(), self.kept.as_deref_mut()],
        );
        let (weights, gradients) = (T::vectors::<S>(self.weights), T::vectors::<S>(self.gradients));
        let (zero, lowest) = (T::splat(simd, T::ZERO), T::splat(simd, T::NEG_INFINITY));
        for vector in 0..each {
            let (places, mut peak, mut sum) =
                ((0..count).map(|partner| partner * each + vector), lowest, zero);
            for at in places.clone() {
                weights[at] = given.logit(at);
                peak = T::if_greater(simd, [weights[at], peak], [weights[at], peak]);
            }
            // A row of nothing but −∞ gets weights of zero.
            peak = T::if_equal(simd, [peak, lowest], [zero, peak]);
            for at in places.clone() {
                weights[at] = T::exp_vector(simd, T::sub(simd, weights[at], peak));
                sum = T::add(simd, sum, weights[at]);
            }
            let share = T::if_equal(
                simd,
                [sum, zero],
                [zero, T::div(simd, T::splat(simd, T::from_real(1.0)), sum)],
            );
            if !differentiates {
                for at in places {
                    weights[at] = given.dropped(at, T::mul(simd, weights[at], share));
                }
                continue;
            }
            let mut mean = zero;
            for at in places.clone() {
                (weights[at], gradients[at]) =
                    (T::mul(simd, weights[at], share), given.dropped(at, gradients[at]));
                mean = T::mul_add(simd, weights[at], gradients[at], mean);
            }
            for at in places {
                weights[at] = T::mul(simd, weights[at], T::sub(simd, gradients[at], mean));
                gradients[at] = T::mul(simd, weights[at], given.slope(at));
            }
            for (which, statistic) in [peak, share, mean].into_iter().enumerate() {
                T::vectors::<S>(self.statistics)[which * each + vector] = statistic;
            }
        }
    }

    /// Where the partners are queries, with these `statistics`: the weights and the gradients.
    #[inline(always)]
    pub fn for_keys<S: Simd>(
        &mut self,
        simd: S,
        score: Score,
        group: &impl Group<T>,
        statistics: &[T],
    ) {
        let each = self.stride / lanes::<T, S>();
        let given = Vectors::new(
            simd,
            score,
            self.scores,
            [self.bias.as_deref_mut(), self.kept.as_deref_mut()],
        );
        let (weights, gradients) = (T::vectors::<S>(self.weights), T::vectors::<S>(self.gradients));
        for partner in 0..self.count {
            for vector in 0..each {
                let (at, place) = (partner * each + vector, [partner, vector]);
                let power = T::exp_vector(
                    simd,
                    T::sub(simd, given.logit(at), group.statistic(simd, statistics, 0, place)),
                );
                let weight = T::mul(simd, power, group.statistic(simd, statistics, 1, place));
                let centred = T::sub(
                    simd,
                    given.dropped(at, gradients[at]),
                    group.statistic(simd, statistics, 2, place),
                );
                gradients[at] = T::mul(simd, T::mul(simd, weight, centred), given.slope(at));
                weights[at] = given.dropped(at, weight);
            }
        }
    }
}
