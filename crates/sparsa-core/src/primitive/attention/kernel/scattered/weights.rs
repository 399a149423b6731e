//! The softmax of a run's scores, and its derivative.

use pulp::Simd;
use sparsa_base::error::Result;
use sparsa_base::memory::Buffer;
use sparsa_base::simd::real::Real;
use sparsa_base::simd::{Vectorised, enabled, lanes};

use super::run::{Run, Segment};
use super::{Direction, Pass, SLACK, STATISTICS, Saved};
use crate::primitive::attention::Score;
use crate::primitive::attention::kernel::exponentiate_each;

/// The memory for [`Work`], which grows with the runs.
#[derive(Default)]
pub struct Buffers(Option<Buffer>);

/// The working arrays of one run. Each has the length [`Run::room`].
pub struct Work<'a, T> {
    /// The raw scores, before scaling.
    pub scores: &'a mut [T],
    /// Ends up holding the softmax weights, or the gradient of the bias if that is wanted.
    pub weights: &'a mut [T],
    /// Starts with the gradient of each weight, and ends with that of each score. A forward pass has none.
    pub gradients: &'a mut [T],
    pub bias: Option<&'a mut [T]>,
    /// The factors of dropout.
    pub kept: Option<&'a mut [T]>,
    /// Three such arrays, for the partners' statistics in the pass over the columns.
    pub statistics: &'a mut [T],
}

impl Buffers {
    /// The arrays of this length that a pass needs.
    #[inline(always)]
    pub fn fitted<T: Real>(&mut self, pass: &Pass<T>, len: usize) -> Result<Work<'_, T>> {
        let (has_bias, has_dropout) =
            (pass.attention.bias.is_some(), pass.attention.dropout.is_some());
        let gathers =
            matches!((pass.saved, pass.direction), (Saved::Statistics(_), Direction::Keys));
        let statistics = if gathers { STATISTICS * len } else { 0 };
        let gradients = if pass.direction == Direction::Forward { 0 } else { len };
        let needed =
            (2 + usize::from(has_bias) + usize::from(has_dropout)) * len + gradients + statistics;
        if self.0.as_ref().is_none_or(|buffer| buffer.as_slice::<T>().len() < needed) {
            // Padding takes part in the vector arithmetic too, where garbage such as subnormals can
            // be slow.
            let grown =
                Buffer::new(needed + self.0.as_ref().map_or(0, |_| needed / 2), size_of::<T>())?;
            self.0.insert(grown).as_mut_slice::<u8>().fill(0);
        }
        let mut rest = self.0.as_mut().map_or(&mut [][..], Buffer::as_mut_slice);
        let mut take = |len: usize| rest.split_off_mut(..len).expect("there is room");
        Ok(Work {
            scores: take(len),
            weights: take(len),
            gradients: take(gradients),
            bias: has_bias.then(|| take(len)),
            kept: has_dropout.then(|| take(len)),
            statistics: take(statistics),
        })
    }
}

type VectorsMut<'a, T, S> = &'a mut [<T as Vectorised>::Vector<S>];

/// The parts of [`Work`] that the softmax only reads, as vectors.
struct Vectors<'a, T: Real, S: Simd> {
    simd: S,
    /// The factor of scores above zero, and that of the others.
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
        bias: Option<&'a mut [T]>,
        kept: Option<&'a mut [T]>,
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

/// Combines the elements of a vector that are a multiple of `$stride` apart, and gives each the result.
macro_rules! across_partners {
    ($simd:ident, $stride:ident, $vector:ident, |$other:ident| $combined:expr) => {
        let mut distance = lanes::<T, S>() / 2;
        while distance >= $stride {
            let $other = T::rotate($simd, $vector, distance);
            $vector = $combined;
            distance /= 2;
        }
    };
}

impl<T: Real> Work<'_, T> {
    /// The arrays as vectors: those that are only read, and the weights, gradients and statistics.
    #[inline(always)]
    fn vectors<S: Simd>(
        &mut self,
        simd: S,
        run: &Run<T>,
    ) -> (Vectors<'_, T, S>, [VectorsMut<'_, T, S>; 3]) {
        let (bias, kept) = (self.bias.as_deref_mut(), self.kept.as_deref_mut());
        let given = Vectors::new(simd, run.pass.attention.score, self.scores, bias, kept);
        (given, [&mut *self.weights, self.gradients, self.statistics].map(T::vectors::<S>))
    }

    /// The softmax in a pass over the rows. In the backward pass it also computes the gradients of
    /// the scores, and saves the statistics if they are wanted.
    #[inline(always)]
    pub fn for_queries<S: Simd>(&mut self, simd: S, run: &Run<T>) {
        let (pass, stride, width) = (run.pass, run.stride, lanes::<T, S>());
        let (differentiates, each) = (pass.direction == Direction::Queries, stride.div_ceil(width));
        let is_for_bias = pass.bias_gradient.is_some();
        let (given, [weights, gradients, _]) = self.vectors(simd, run);
        let [zero, one, lowest] = [T::ZERO, T::from_real(1.0), T::NEG_INFINITY];
        let [zero, one, lowest] =
            [T::splat(simd, zero), T::splat(simd, one), T::splat(simd, lowest)];
        let mut places = [T::ZERO; SLACK];
        (0..SLACK).for_each(|place| places[place] = T::from_real(place as f64));
        let places = T::vector::<S>(&places);
        /// Evaluates `$body` for each vector of the heads of each lane that has entries. `$first` and
        /// `$last` are its places in the first and the last entry, `$place` is the lane and the vector, and
        /// `$count` is how many elements of the lane's last vector belong to the lane.
        macro_rules! for_each_lane {
            (|$first:ident, $last:ident, $count:pat, $place:ident| $body:block) => {
                for &Segment { lane, place, len, .. } in
                    run.segments.iter().filter(|own| own.len > 0)
                {
                    let end = place + len * stride;
                    for vector in 0..each {
                        let ($first, $last) =
                            (place / width + vector, end.div_ceil(width) - each + vector);
                        let $count = (end - 1) % width + 1;
                        let $place = [lane, vector];
                        $body
                    }
                }
            };
        }
        /// Evaluates `$body` for the places from `$first` on, one for each entry, that are below `$end`.
        macro_rules! down {
            ($first:expr, $end:expr, |$at:ident| $body:block) => {
                let mut $at = $first;
                while $at < $end {
                    $body
                    $at += each;
                }
            };
        }
        for_each_lane!(|first, last, count, place| {
            let (is_inside, mut peak) =
                ([T::splat(simd, T::from_real(count as i32 as f64)), places], lowest);
            down!(first, last, |at| {
                weights[at] = given.logit(at);
                peak = T::greater(simd, weights[at], peak);
            });
            weights[last] = T::if_greater(simd, is_inside, [given.logit(last), lowest]);
            peak = T::greater(simd, weights[last], peak);
            across_partners!(simd, stride, peak, |other| T::greater(simd, other, peak));
            // A row of nothing but −∞ gets weights of zero.
            peak = T::if_equal(simd, [peak, lowest], [zero, peak]);
            down!(first, last + 1, |at| {
                weights[at] = T::sub(simd, weights[at], peak);
            });
            if differentiates {
                gradients[last] = T::if_greater(simd, is_inside, [gradients[last], zero]);
                run.keep(simd, place, 0, peak);
            }
        });
        exponentiate_all::<T, S>(simd, &mut weights[..run.used().div_ceil(width)]);
        for_each_lane!(|first, last, _, place| {
            let (mut sum, mut mean) = (zero, zero);
            down!(first, last + 1, |at| {
                sum = T::add(simd, sum, weights[at]);
                if differentiates {
                    gradients[at] = given.dropped(at, gradients[at]);
                    mean = T::add(simd, mean, T::mul(simd, weights[at], gradients[at]));
                }
            });
            across_partners!(simd, stride, sum, |other| T::add(simd, sum, other));
            let share = T::if_equal(simd, [sum, zero], [zero, T::div(simd, one, sum)]);
            if !differentiates {
                down!(first, last + 1, |at| {
                    weights[at] = given.dropped(at, T::mul(simd, weights[at], share));
                });
                continue;
            }
            across_partners!(simd, stride, mean, |other| T::add(simd, mean, other));
            mean = T::mul(simd, mean, share);
            down!(first, last + 1, |at| {
                let weight = T::mul(simd, weights[at], share);
                let of_logit = T::mul(simd, weight, T::sub(simd, gradients[at], mean));
                gradients[at] = T::mul(simd, of_logit, given.slope(at));
                weights[at] = if is_for_bias { of_logit } else { given.dropped(at, weight) };
            });
            run.keep(simd, place, 1, share);
            run.keep(simd, place, 2, mean);
        });
    }

    /// The weights and the gradients of the scores in the pass over the columns, from the partners'
    /// statistics.
    #[inline(always)]
    pub fn for_keys<S: Simd>(&mut self, simd: S, run: &Run<T>) {
        let (given, [weights, gradients, statistics]) = self.vectors(simd, run);
        let (room, used) = (weights.len(), run.used().div_ceil(lanes::<T, S>()));
        let (weights, gradients) = (&mut weights[..used], &mut gradients[..used]);
        let [peaks, shares, means] = [0, 1, 2].map(|which| &statistics[which * room..][..used]);
        for at in 0..used {
            weights[at] = T::sub(simd, given.logit(at), peaks[at]);
        }
        exponentiate_all::<T, S>(simd, weights);
        for at in 0..used {
            let weight = T::mul(simd, weights[at], shares[at]);
            let centred = T::sub(simd, given.dropped(at, gradients[at]), means[at]);
            gradients[at] = T::mul(simd, T::mul(simd, weight, centred), given.slope(at));
            weights[at] = given.dropped(at, weight);
        }
    }
}

/// [`exponentiate_each`] as a function of its own, which has all the registers.
#[inline(always)]
fn exponentiate_all<T: Real, S: Simd>(simd: S, vectors: &mut [T::Vector<S>]) {
    enabled(
        simd,
        #[inline(always)]
        || exponentiate_each::<T, S>(simd, vectors),
    );
}
