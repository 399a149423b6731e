//! The Taylor series of the exponential, applied to dense columns in several steps.

use sparsa_base::array::Output;
use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite, largest, sum_of_sizes};
use sparsa_core::primitive::spmm::kernel::sddmm::sddmm;
use sparsa_factor::Dense;

use super::growth::may_magnify;
use crate::matrix::csr::Csr;
use crate::matrix::error::out_of_memory;
use crate::matrix::scaling::scale_for;
use crate::matrix::vectors::{BLOCK, add, copy, sweep};
use crate::matrix::view::Matrix;

/// The largest norm of `A` per step. At this norm, 55 terms reach double precision.
pub(super) const STEP: f64 = 9.9;
/// The maximum number of elements in the states that a gradient stores, or in the terms of one
/// step.
pub(super) const KEPT: usize = 1 << 24;

/// The chain of differential equations `y₀′ = A y₀` and `yₖ′ = A yₖ + Vₖ yₖ₋₁`, where `links` holds
/// the `Vₖ`. The series is summed for `A − shift · I`.
pub(super) struct Chain<W> {
    pub matrix: Csr<W>,
    pub links: Vec<Csr<W>>,
    pub shift: W,
    pub steps: usize,
    /// The number of terms after which the series of a step is negligible, however the rows are
    /// scaled.
    pub terms: usize,
    pub tolerance: f64,
}

type ChainState<W> = Vec<Vec<W>>;

/// The number of terms that a series needs if `norm` bounds the growth of the powers from the
/// `first` on.
pub(super) fn terms_for(norm: f64, first: usize, tolerance: f64) -> usize {
    let terms = (1..)
        .scan(1.0, |term, order| Some(std::mem::replace(term, *term * norm / f64::from(order))));
    terms.take_while(|&term| term > tolerance).count().max(first)
}

/// Returns the shift, which is the mean of the diagonal; a bound on the growth per power of the
/// shifted matrix; and the first power for which that bound holds.
pub(super) fn measured<W: Field>(ctx: &Context, matrix: &Csr<W>) -> Result<(W, f64, usize)> {
    let diagonal = matrix.diagonal()?;
    let shift = diagonal
        .iter()
        .fold(W::ZERO, |sum, &value| sum + value)
        .scaled(1.0 / diagonal.len() as f64);
    let sizes = Csr::new(ctx, matrix.lanes(), |slot| matrix.values[slot].modulus())?;
    let extra = memory::collected(
        diagonal.iter().map(|&value| (value - shift).modulus() - value.modulus()),
    )?;
    let (mut power, mut next) =
        (memory::collected(std::iter::repeat_n(1.0, extra.len()))?, memory::zeroed(extra.len())?);
    let (mut logarithm, mut before, mut best) = (0.0, f64::INFINITY, f64::INFINITY);
    let mut first = 1;
    for p in 1..=9 {
        sizes.apply(ctx, &power, &mut next)?;
        next.iter_mut()
            .zip(&power)
            .zip(&extra)
            .for_each(|((next, power), extra)| *next += extra * power);
        let norm = largest(&next);
        logarithm += norm.ln();
        let root = (logarithm / f64::from(p)).exp();
        let bound = if p == 1 { root } else { root.max(before) };
        if bound < best {
            (best, first) = (bound, ((p - 1) * (p - 2)) as usize);
        }
        if best <= STEP || !norm.is_normal() || root > 0.99 * std::mem::replace(&mut before, root) {
            break;
        }
        power.iter_mut().zip(&next).for_each(|(power, next)| *power = next / norm);
    }
    Ok((shift, best, first))
}

impl<W: Field> Chain<W> {
    fn start(&self, first: Vec<W>) -> Result<ChainState<W>> {
        let rest = self.links.iter().map(|_| memory::zeroed(first.len())).collect::<Vec<_>>();
        std::iter::once(Ok(first)).chain(rest).collect()
    }

    fn growth(&self) -> W {
        W::from_complex((self.shift.to_complex() / self.steps as f64).exp())
    }

    /// Whether a `term` is negligible in each column of the `sum`. In the overall norm, a large
    /// column would hide a small one.
    fn is_small_in_each_column(&self, term: &[W], sum: &[W], margins: &mut [f64]) -> bool {
        let width = margins.len();
        margins.fill(0.0);
        if width > 1 {
            for (term, sum) in term.chunks_exact(width).zip(sum.chunks_exact(width)) {
                for ((margin, term), sum) in margins.iter_mut().zip(term).zip(sum) {
                    *margin += self.tolerance * sum.size() - term.size();
                }
            }
        }
        margins.iter().all(|&margin| margin >= 0.0)
    }

    /// Whether each element of a `term` is small relative to that of the `sum`, so that no large
    /// row hides a small one.
    fn is_small_everywhere(&self, ctx: &Context, term: &[W], sum: &[W]) -> bool {
        let tolerance = (16.0 * self.tolerance).max(1e-11);
        let is_small = |(term, sum): (&[W], &[W])| {
            let each = term.iter().zip(sum);
            ctx.isa.run(
                #[inline(always)]
                || {
                    each.fold(true, |all, (term, sum)| {
                        all & (term.size() <= tolerance * sum.size())
                    })
                },
            )
        };
        term.chunks(BLOCK).zip(sum.chunks(BLOCK)).all(is_small)
    }

    /// Advances `state` by one step. The series ends after two negligible terms. `kept` receives
    /// the terms of the series of the last `yₖ`, without the factor of the shift.
    fn step(
        &self,
        ctx: &Context,
        state: &mut ChainState<W>,
        mut kept: Option<&mut Vec<W>>,
    ) -> Result<()> {
        let (len, mut terms) = (
            state[0].len(),
            state.iter().map(|block| copy(block)).collect::<Result<ChainState<W>>>()?,
        );
        let (mut product, mut linked) =
            (memory::zeroed(len)?, memory::zeroed(if self.links.is_empty() { 0 } else { len })?);
        let mut margins = memory::zeroed(len / self.matrix.shape()[0])?;
        let mut was_small = vec![false; state.len()];
        for order in 1.. {
            ctx.check_interrupt()?;
            if let Some(kept) = &mut kept {
                memory::reserve(kept, len)?;
                kept.extend_from_slice(&terms[terms.len() - 1]);
            }
            let (factor, mut is_done) =
                (1.0 / (order * self.steps) as f64, order > self.links.len());
            for k in (0..state.len()).rev() {
                self.matrix.apply(ctx, &terms[k], &mut product)?;
                if k > 0 {
                    self.links[k - 1].apply(ctx, &terms[k - 1], &mut linked)?;
                    add(&mut product, W::one(), &linked);
                }
                let [term, sum] =
                    sweep(ctx, len, [&mut terms[k], &mut state[k]], |block, [term, sum]| {
                        ctx.isa.run(
                            #[inline(always)]
                            || {
                                for ((term, sum), &product) in
                                    term.iter_mut().zip(&mut *sum).zip(&product[block])
                                {
                                    *term = (product - self.shift * *term).scaled(factor);
                                    *sum += *term;
                                }
                                [&*term, sum].map(|part| sum_of_sizes(part).cast::<W>())
                            },
                        )
                    })?;
                let is_small = !sum.real().is_finite()
                    || (term.real() <= self.tolerance * sum.real()
                        && self.is_small_in_each_column(&terms[k], &state[k], &mut margins)
                        && (order >= self.terms
                            || self.is_small_everywhere(ctx, &terms[k], &state[k])));
                is_done &= std::mem::replace(&mut was_small[k], is_small) && is_small;
            }
            if is_done {
                break;
            }
        }
        let growth = self.growth();
        state.iter_mut().flatten().for_each(|value| *value *= growth);
        Ok(())
    }

    /// Writes the last `yₖ` after all steps, starting from the columns of the row-major `given`. A
    /// column that is not finite gives NaN.
    pub fn carry<T: Field>(
        &mut self,
        ctx: &Context,
        (matrix, given): (Matrix<T>, &[T]),
        out: &mut [T],
    ) -> Result<()> {
        let width = given.len() / self.matrix.shape()[0];
        // Scale each column to between 1 and 2⁵⁰⁰, so that no term overflows or underflows before
        // the result does.
        let size = |k: usize| {
            let mut column = given[k..].iter().step_by(width);
            column
                .try_fold(0.0, |most, value| all_finite(&[*value]).then(|| value.size().max(most)))
        };
        let sizes = memory::collected((0..width).map(size))?;
        let scale = |size: f64| {
            scale_for(if size < 1.0 { size } else { (size * 0.5f64.powi(500)).max(1.0) })
        };
        let scales = memory::collected(sizes.iter().map(|size| size.map(scale)))?;
        let run = |chain: &Self| {
            let each = |at: usize| {
                scales[at % width].map_or(W::ZERO, |scale| given[at].cast::<W>().scaled(scale))
            };
            let mut state = chain.start(memory::collected((0..given.len()).map(each))?)?;
            (0..chain.steps).try_for_each(|_| chain.step(ctx, &mut state, None))?;
            Result::<_>::Ok(state.pop().unwrap_or_default())
        };
        let result = run(self)?;
        // The largest elements of a column at the start and at the end.
        let ends = |k: usize| {
            let end =
                result[k..].iter().step_by(width).fold(0.0, |most, value| value.size().max(most));
            sizes[k].filter(|&size| size > 0.0).map(|size| (k, size * scale(size), end))
        };
        let growth = (0..width).filter_map(ends).map(|(_, start, end)| (end / start).ln());
        if self.links.is_empty()
            && may_magnify(matrix, given, growth.fold(f64::INFINITY, f64::min))?
        {
            // A different number of steps has different rounding errors, so the difference
            // estimates them.
            self.steps += 1;
            let (other, tolerance) = (run(self)?, (64.0 * T::EPSILON).max(1e-7));
            let is_accurate = |(k, start, end): (usize, f64, f64)| {
                let mut pairs = result[k..].iter().zip(&other[k..]).step_by(width);
                !pairs.any(|(&own, &other)| (own - other).size() > tolerance * (end + 1e-4 * start))
            };
            if !(0..width).filter_map(ends).all(is_accurate) {
                let advice =
                    "it is far from normal, and magnifies rounding errors beyond the result";
                return Err(SolverError::Unresolved {
                    member: matrix.member,
                    subject: "the exponential",
                    advice,
                }
                .into());
            }
        }
        for ((out, value), scale) in out.iter_mut().zip(&result).zip(scales.iter().cycle()) {
            *out = scale.map_or(Ok(T::nan()), |scale| {
                let value = value.scaled(1.0 / scale).cast();
                matrix.check_result(&[], &[value]).map(|()| value)
            })?;
        }
        Ok(())
    }

    /// Adds `∫ left(1 − t) right(t)ᵀ dt` on the pattern to `out`, in CSR order. `self` is the right
    /// chain.
    pub fn integrate(
        &self,
        ctx: &Context,
        left: &Self,
        [g, b]: [Vec<W>; 2],
        out: &mut [W],
    ) -> Result<()> {
        let (len, mut part) = (b.len(), memory::zeroed(out.len())?);
        // The right states are needed in reverse. If they are many, store only checkpoints and
        // recompute the rest.
        let stride = if self.steps * len * (self.links.len() + 1) > KEPT {
            self.steps.isqrt() + 1
        } else {
            self.steps
        };
        let advance = |mut state: ChainState<W>, count: usize, every: usize| {
            let mut states = memory::reserved(count)?;
            for _ in 1..count {
                states.push(state.iter().map(|block| copy(block)).collect::<Result<_>>()?);
                (0..every).try_for_each(|_| self.step(ctx, &mut state, None))?;
            }
            states.push(state);
            Result::<Vec<ChainState<W>>>::Ok(states)
        };
        let (mut behind, mut series) = (left.start(g)?, [Vec::new(), Vec::new()]);
        for (number, mark) in advance(self.start(b)?, self.steps.div_ceil(stride), stride)?
            .into_iter()
            .enumerate()
            .rev()
        {
            for mut state in
                advance(mark, stride.min(self.steps - number * stride), 1)?.into_iter().rev()
            {
                series.iter_mut().for_each(Vec::clear);
                left.step(ctx, &mut behind, Some(&mut series[0]))?;
                self.step(ctx, &mut state, Some(&mut series[1]))?;
                let [height, width] = series.each_ref().map(|terms| terms.len() / len);
                // The left terms are combined with the weights `∫ (1 − t)ⁱ tʲ dt`, and the terms of
                // each series become the features of one SDDMM.
                let beta = |i: usize, j: usize| {
                    (1..=j)
                        .fold(1.0 / (i + 1) as f64, |beta, k| beta * k as f64 / (i + 1 + k) as f64)
                };
                let mixing: Vec<W> =
                    (0..height * width).map(|k| beta(k / width, k % width).cast()).collect();
                let (mut mixed, mut features) =
                    (memory::zeroed(len * width)?, memory::zeroed(len * width)?);
                let terms = Dense {
                    values: &series[0],
                    shape: [len, height],
                    stride: len,
                    transposed: true,
                };
                let mixing = Dense {
                    values: &mixing,
                    shape: [height, width],
                    stride: width,
                    transposed: false,
                };
                W::product(terms, mixing, &mut mixed).map_err(out_of_memory(len))?;
                let shape = [len, width];
                sparsa_core::dense::copy(
                    ctx,
                    bytemuck::cast_slice(&series[1]),
                    vec![1, len],
                    Output::new(&mut features, &shape)?,
                )?;
                sddmm(
                    ctx,
                    self.matrix.view(),
                    len / self.matrix.shape()[0] * width,
                    &mixed,
                    &features,
                    &mut part,
                )?;
                add(out, self.growth().scaled(1.0 / self.steps as f64), &part);
            }
        }
        Ok(())
    }
}
