//! The softmax of a group's scores, and its derivative.

use pulp::Simd;
use sparsa_base::error::Result;
use sparsa_base::memory::Buffer;
use sparsa_base::simd::lanes;
use sparsa_base::simd::real::Real;

use super::{AttentionPass, AttentionTask, Direction, Group, SLACK};
use crate::primitive::attention::Score;

/// The memory for [`Work`], which grows with the groups.
#[derive(Default)]
pub struct Buffers(Option<Buffer>);

/// The working arrays of one group. Each has the length [`Group::room`].
pub struct Work<'a, T> {
    /// The raw scores, before scaling.
    pub scores: &'a mut [T],
    /// Ends up holding the softmax weights, or the gradient of the bias if that is wanted.
    pub weights: &'a mut [T],
    /// Starts with the gradient of each weight, and ends with that of each score.
    pub gradients: &'a mut [T],
    /// The bias, which is −∞ where no entry is stored.
    pub bias: Option<&'a mut [T]>,
    /// The factors of dropout.
    pub kept: Option<&'a mut [T]>,
}

/// Which of the optional arrays of [`Work`] a group needs.
#[derive(Default)]
pub struct Extras {
    pub bias: bool,
    pub dropout: bool,
}

impl Buffers {
    /// Makes room for five arrays of this length.
    #[inline(always)]
    pub fn fit<T: Real>(&mut self, len: usize) -> Result<()> {
        if self.0.as_ref().is_none_or(|buffer| buffer.as_slice::<T>().len() < 5 * len) {
            // Padding takes part in the vector arithmetic too, where garbage such as subnormals can
            // be slow.
            self.0.insert(Buffer::new(8 * len, size_of::<T>())?).as_mut_slice::<u8>().fill(0);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn split<T: Real>(&mut self, len: usize, extras: Extras) -> Work<'_, T> {
        let mut rest = self.0.as_mut().map_or(&mut [][..], Buffer::as_mut_slice);
        let mut take =
            |len: usize| rest.split_off_mut(..len).expect("the buffers have been fitted");
        Work {
            scores: take(len),
            weights: take(len),
            gradients: take(len),
            bias: extras.bias.then(|| take(len)),
            kept: extras.dropout.then(|| take(len)),
        }
    }
}

/// [`Work`] as vectors.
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
    /// The softmax in a pass over the rows. In the backward pass it also computes the gradients of
    /// the scores, and writes the `statistics` if they are wanted.
    #[inline(always)]
    pub fn for_queries<S: Simd>(
        &mut self,
        simd: S,
        pass: &AttentionPass<T>,
        group: &impl Group<T>,
        task: &AttentionTask<T>,
        mut statistics: Option<&mut [T]>,
    ) {
        let (score, differentiates) = (pass.attention.score, pass.direction == Direction::Queries);
        let is_for_bias = pass.bias_gradient.is_some();
        let (stride, width) = (group.stride(), lanes::<T, S>());
        let given = Vectors::new(
            simd,
            score,
            self.scores,
            self.bias.as_deref_mut(),
            self.kept.as_deref_mut(),
        );
        let (weights, gradients) = (T::vectors::<S>(self.weights), T::vectors::<S>(self.gradients));
        let [zero, one, lowest] = [T::ZERO, T::from_real(1.0), T::NEG_INFINITY];
        let [zero, one, lowest] =
            [T::splat(simd, zero), T::splat(simd, one), T::splat(simd, lowest)];
        let each = stride.div_ceil(width);
        let mut places = [T::ZERO; SLACK];
        (0..SLACK).for_each(|place| places[place] = T::from_real(place as f64));
        let places = T::vector::<S>(&places);
        for (segment, range) in group.segments().enumerate() {
            // The last vector may have places beyond the segment.
            let (first, end) = (range.start / width, range.end.div_ceil(width));
            let is_inside = [
                T::splat(simd, T::from_real(((range.end + width - 1) % width + 1) as f64)),
                places,
            ];
            for vector in 0..each {
                if range.is_empty() {
                    if let Some(out) = statistics.as_deref_mut() {
                        group.keep(simd, task, segment, vector, [zero; 3], out);
                    }
                    continue;
                }
                let (last, mut peak, mut sum, mut mean) = (end - each + vector, lowest, zero, zero);
                macro_rules! down {
                    ($end:expr, |$at:ident| $body:block) => {
                        let mut $at = first + vector;
                        while $at < $end {
                            $body
                            $at += each;
                        }
                    };
                }
                down!(last, |at| {
                    weights[at] = given.logit(at);
                    peak = T::greater(simd, weights[at], peak);
                });
                weights[last] = T::if_greater(simd, is_inside, [given.logit(last), lowest]);
                peak = T::greater(simd, weights[last], peak);
                across_partners!(simd, stride, peak, |other| T::greater(simd, other, peak));
                // A row of nothing but −∞ gets weights of zero.
                peak = T::if_equal(simd, [peak, lowest], [zero, peak]);
                if differentiates {
                    gradients[last] = T::if_greater(simd, is_inside, [gradients[last], zero]);
                }
                down!(end, |at| {
                    weights[at] = T::exp_vector(simd, T::sub(simd, weights[at], peak));
                    sum = T::add(simd, sum, weights[at]);
                    if differentiates {
                        gradients[at] = given.dropped(at, gradients[at]);
                        mean = T::mul_add(simd, weights[at], gradients[at], mean);
                    }
                });
                across_partners!(simd, stride, sum, |other| T::add(simd, sum, other));
                let share = T::if_equal(simd, [sum, zero], [zero, T::div(simd, one, sum)]);
                if !differentiates {
                    down!(end, |at| {
                        weights[at] = given.dropped(at, T::mul(simd, weights[at], share));
                    });
                    continue;
                }
                across_partners!(simd, stride, mean, |other| T::add(simd, mean, other));
                mean = T::mul(simd, mean, share);
                down!(end, |at| {
                    let weight = T::mul(simd, weights[at], share);
                    let of_logit = T::mul(simd, weight, T::sub(simd, gradients[at], mean));
                    gradients[at] = T::mul(simd, of_logit, given.slope(at));
                    weights[at] = if is_for_bias { of_logit } else { given.dropped(at, weight) };
                });
                if let Some(out) = statistics.as_deref_mut() {
                    group.keep(simd, task, segment, vector, [peak, share, mean], out);
                }
            }
        }
    }

    /// The weights and the gradients of the scores in the pass over the columns, from the saved
    /// `statistics`.
    #[inline(always)]
    pub fn for_keys<S: Simd>(
        &mut self,
        simd: S,
        score: Score,
        group: &impl Group<T>,
        statistics: &[T],
    ) {
        let given = Vectors::new(
            simd,
            score,
            self.scores,
            self.bias.as_deref_mut(),
            self.kept.as_deref_mut(),
        );
        let (weights, gradients) = (T::vectors::<S>(self.weights), T::vectors::<S>(self.gradients));
        for at in 0..group.segments().last().map_or(0, |range| range.end.div_ceil(lanes::<T, S>()))
        {
            let [peak, share, mean] = group.statistics(simd, statistics, at);
            let power = T::exp_vector(simd, T::sub(simd, given.logit(at), peak));
            let weight = T::mul(simd, power, share);
            let centred = T::sub(simd, given.dropped(at, gradients[at]), mean);
            gradients[at] = T::mul(simd, T::mul(simd, weight, centred), given.slope(at));
            weights[at] = given.dropped(at, weight);
        }
    }
}
