//! Conjugate gradients on the normal equations of `[I B; Bᴴ −D] [r; x] = [f; g]`. From zero they find the
//! shortest solution, and their directions show how well conditioned the system is.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, dot, norm, scramble};

use super::normal::Normal;
use super::system::{Estimate, System, extremes};
use crate::vectors::{add, combine, copy, length, sweep};

/// The steps in which an iteration must promise to end, before a factorisation is considered.
pub(super) const PROMPT: usize = 600;
/// The slope is taken from the residual again once its square has fallen by this factor.
const DRIFT: f64 = 1e-7;
/// The least backward error that an iteration aims at.
const FINEST: f64 = 8e-15;
/// Rows that are this many times lighter than others may hide in the norm of a residual.
const STIFF: f64 = 1e6;
/// The relative error of a solution that leaves out null vectors which rounding has blurred.
const BLURRED: f64 = 1e-4;

/// Why an iteration has no solution.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Failure {
    /// It ran out of steps, or would have.
    Slow,
    /// It met a null vector, at the precision of the input.
    Deficient,
    /// Its solution may be wrong, and more steps would not help.
    Doubtful,
}

/// What an iteration has found.
struct Iterate<W> {
    estimate: Estimate<W>,
    /// The trace of the inverse of the normal equations on the space that was searched, with columns of length 1.
    trace: f64,
}

/// When an iteration ends.
#[derive(Clone, Copy)]
enum Goal {
    /// The solution is accurate, or as accurate as one iteration can make it.
    Solution,
    /// The slope has fallen by this factor.
    Reduction(f64),
}

impl<W: Field> System<'_, W> {
    /// The shortest solution, by iterations of at most `budget` steps each. With `may_truncate`, singular values
    /// that the rounding of the input explains count as zero.
    pub fn iterated(
        &self,
        ctx: &Context,
        given: &[W],
        budget: usize,
        may_truncate: bool,
    ) -> Result<Result<Vec<W>, Failure>> {
        let Iterate { mut estimate, trace } =
            match self.iterate(ctx, given, budget, Goal::Solution)? {
                Ok(found) => found,
                Err((_, Some(truncated))) if may_truncate && truncated.error <= BLURRED => {
                    return Ok(Ok(truncated.solution));
                }
                Err((failure, _)) => return Ok(Err(failure)),
            };
        if self.may_deceive(given, &estimate.solution, trace) {
            match self.probe(ctx, budget)? {
                Ok(whole) => estimate.error *= (whole / trace).max(1.0),
                Err(Failure::Slow) => return Ok(Err(Failure::Slow)),
                Err(_) => return Ok(Err(Failure::Doubtful)),
            }
        }
        if estimate.error > self.target() {
            let inverse = |given: &[W]| {
                let found = self.iterate(ctx, given, budget, Goal::Reduction(1e-9))?;
                Ok(found.ok().map(|found| found.estimate.solution))
            };
            estimate =
                self.refined(ctx, (given, estimate.solution), &inverse, None, self.target())?;
        }
        Ok(if estimate.error <= self.target() {
            Ok(estimate.solution)
        } else {
            Err(Failure::Doubtful)
        })
    }

    /// Solves for a random `g`, which has a part along every singular vector. That succeeds only at full
    /// rank, and gives the trace of the whole inverse.
    pub fn probe(&self, ctx: &Context, budget: usize) -> Result<Result<f64, Failure>> {
        let mut given = memory::zeroed::<W>(self.rows() + self.lengths.len())?;
        scramble(&mut given);
        given[..self.rows()].fill(W::ZERO);
        for (g, length) in given[self.rows()..].iter_mut().zip(self.lengths) {
            *g = g.scaled((g.size() - 1.0) * length);
        }
        let goal = Goal::Reduction(1e-4 / (self.lengths.len() as f64).sqrt());
        Ok(self
            .iterate(ctx, &given, budget, goal)?
            .map(|found| found.trace)
            .map_err(|failed| failed.0))
    }

    /// The size of each row, with columns of length 1.
    fn row_sizes(&self) -> impl Iterator<Item = f64> {
        (0..self.rows()).map(|row| {
            let sizes = self.sides[0].row(row).map(|(at, value)| value.size() / self.lengths[at]);
            sizes.fold(0.0, f64::max)
        })
    }

    /// Whether an iteration may have missed what light rows ask for, or drifted along null vectors.
    fn may_deceive(&self, given: &[W], solution: &[W], trace: f64) -> bool {
        let [shortest, longest] = extremes(self.lengths.iter().copied());
        if self.damping.iter().all(|&damping| damping * STIFF * STIFF >= longest * longest) {
            return false;
        }
        let ([lightest, heaviest], (r, x)) =
            (extremes(self.row_sizes()), solution.split_at(self.rows()));
        let slope = longest * (norm(r) + DRIFT.sqrt() * norm(&given[..self.rows()]));
        let drift = f64::EPSILON * slope * trace / (shortest * shortest);
        heaviest > STIFF * lightest || drift > self.target() * norm(x)
    }

    /// Whether `B x` is at the level of rounding in the light rows too.
    fn is_null(&self, ctx: &Context, x: &[W]) -> Result<bool> {
        let mut image = memory::zeroed(self.rows())?;
        self.sides[0].apply(ctx, x, &mut image)?;
        let [lightest, heaviest] = extremes(self.row_sizes());
        let squares = image.iter().zip(self.row_sizes()).filter(|pair| pair.1 > 0.0);
        let square = squares.map(|(own, size)| (own.size() * heaviest / size).powi(2)).sum::<f64>();
        Ok(heaviest <= STIFF * lightest
            && square.sqrt() <= 16.0 * self.rounding() * self.scaled_norm(x))
    }

    /// The norm of a slope, with columns of length 1.
    fn slope_norm(&self, slope: &[W]) -> f64 {
        let used = slope.iter().zip(self.lengths).filter(|pair| *pair.1 > 0.0);
        used.map(|(own, length)| (own.modulus() / length).powi(2)).sum::<f64>().sqrt()
    }

    /// Writes `Bᴴ r − D x − g`.
    fn slope(&self, ctx: &Context, [r, x, g]: [&[W]; 3], slope: &mut [W]) -> Result<()> {
        self.sides[1].apply(ctx, r, slope)?;
        let terms = g.iter().zip(x).zip(self.damping);
        slope.iter_mut().zip(terms).for_each(|(slope, ((&g, x), &d))| *slope -= g + x.scaled(d));
        Ok(())
    }

    /// `r` and `x` as a solution. Its error follows from the `trace`, and from the norm of its `slope` or, for a
    /// system that `is_plain`, from that of `r`.
    fn estimate(
        &self,
        [r, x, given]: [&[W]; 3],
        [slope, trace]: [f64; 2],
        is_plain: bool,
    ) -> Result<Estimate<W>> {
        let mut solution = memory::reserved(given.len())?;
        [r, x].into_iter().for_each(|part| solution.extend_from_slice(part));
        let ((f, g), root, left) = (given.split_at(self.rows()), trace.sqrt(), norm(r));
        let by_slope = root * (slope + f64::EPSILON * (left + self.slope_norm(g)));
        let of_r = if is_plain { by_slope.min(left) } else { by_slope }
            + f64::EPSILON * (norm(f) + self.scaled_norm(x));
        let errors = [of_r, root * of_r, root * of_r / extremes(self.lengths.iter().copied())[0]];
        Ok(Estimate { error: self.relative(errors, &solution, given), solution })
    }

    /// Iterates for at most `budget` steps. It gives up early if it does not promise to end by then. If it
    /// meets a null vector, its failure comes with the best solution from before that.
    ///
    /// Most steps update the slope by the normal equations, in one pass over the matrix. That loses digits,
    /// so now and then it comes from the residual, and only such a slope can end the iteration.
    #[allow(clippy::type_complexity)]
    fn iterate(
        &self,
        ctx: &Context,
        given: &[W],
        budget: usize,
        goal: Goal,
    ) -> Result<Result<Iterate<W>, (Failure, Option<Estimate<W>>)>> {
        let (forward, real) = (self.sides[0], |number: f64| number.cast::<W>());
        let (f, g) = given.split_at(self.rows());
        let (mut residual, mut image) = (copy(f)?, memory::zeroed(f.len())?);
        let zeros = || memory::zeroed::<W>(g.len());
        // The solution is `x` plus what is `pending`, which the residual does not have yet.
        let (mut x, mut pending, mut direction, mut slope) =
            (zeros()?, zeros()?, zeros()?, zeros()?);
        let (mut normal, mut bent) = (Normal::new(ctx, forward)?, zeros()?);
        let pull = self.slope_norm(g);
        let is_plain = pull == 0.0 && self.damping.iter().all(|&damping| damping == 0.0);
        let mut tolerance = match goal {
            Goal::Solution => (self.precision / 64.0).max(FINEST),
            Goal::Reduction(factor) => factor,
        };
        let (mut energy, mut halfway, mut best) = (f64::INFINITY, 1.0, f64::INFINITY);
        let (mut square, mut trusted, mut trace, mut start) = (0.0, 0.0, 0.0, 0.0);
        // In single precision: the solution with the least bound on its error so far, that bound, and its trace.
        let mut saved = (Vec::new(), f64::INFINITY, 0.0);
        for steps in 0.. {
            ctx.check_interrupt()?;
            let is_milestone = steps >= 16 && usize::is_power_of_two(steps) || steps >= budget;
            if square <= trusted || is_milestone {
                forward.apply(ctx, &pending, &mut image)?;
                let left = combine(ctx, &mut residual, W::one(), &[(-W::one(), &image)])?;
                add(&mut x, W::one(), &pending);
                pending.fill(W::ZERO);
                self.slope(ctx, [&residual, &x, g], &mut slope)?;
                square = length(ctx, &slope)?.powi(2);
                let steepness = self.slope_norm(&slope);
                start = if steps == 0 { steepness } else { start };
                let gap = match goal {
                    // The backward error, as that of a least-squares problem or of a consistent system.
                    Goal::Solution if is_plain => {
                        (steepness / left).min(8.0 * left / self.scaled_norm(&x))
                    }
                    Goal::Solution => steepness / (left + pull),
                    Goal::Reduction(_) => steepness / start,
                };
                if steepness == 0.0 || gap <= tolerance {
                    // With columns of length 1 no trace is less than 1.
                    let trace = f64::max(trace, 1.0);
                    let estimate =
                        self.estimate([&residual, &x, given], [steepness, trace], is_plain)?;
                    let is_final =
                        steepness == 0.0 || gap <= FINEST || matches!(goal, Goal::Reduction(_));
                    if is_final || estimate.error <= self.target() {
                        return Ok(Ok(Iterate { estimate, trace }));
                    }
                    tolerance = (0.5 * gap * self.target() / estimate.error).max(FINEST);
                }
                (best, trusted) =
                    (gap.min(best), square * DRIFT.max((0.75 * tolerance / gap).powi(2)));
            }
            if is_milestone {
                let needed = steps as f64 / 2.0 * (tolerance / 4.0 / best).ln()
                    / (best / halfway).ln().min(-1e-300);
                if steps >= budget || (budget <= PROMPT && steps > 32 && needed > budget as f64) {
                    return Ok(Err((Failure::Slow, None)));
                }
                halfway = best;
            }
            if self.precision > FINEST && best < 1e-3 && square * trace * trace < saved.1 / 4.0 {
                saved = (copy(&x)?, square * trace * trace, trace);
                add(&mut saved.0, W::one(), &pending);
            }
            combine(
                ctx,
                &mut direction,
                real(square / std::mem::replace(&mut energy, square)),
                &[(W::one(), &slope)],
            )?;
            normal.multiply(ctx, &direction)?;
            let [curvature, extent] = sweep(ctx, g.len(), [&mut bent], |block, [bent]| {
                let (direction, damping) =
                    (&direction[block.clone()], &self.damping[block.clone()]);
                ctx.isa.run(
                    #[inline(always)]
                    || {
                        bent.iter_mut()
                            .zip(direction)
                            .zip(damping)
                            .for_each(|((bent, p), &d)| *bent = p.scaled(d));
                        normal.read(block.clone(), bent);
                        [
                            dot(direction, bent),
                            weighted_square(direction, &self.lengths[block]).cast(),
                        ]
                    },
                )
            })?;
            let step = energy / curvature.real();
            if curvature.real() <= self.rounding().powi(2) * extent.real() {
                if !self.is_null(ctx, &direction)? {
                    return Ok(Err((Failure::Doubtful, None)));
                }
                let (x, _, trace) = saved;
                if x.is_empty() {
                    return Ok(Err((Failure::Deficient, None)));
                }
                forward.apply(ctx, &x, &mut residual)?;
                combine(ctx, &mut residual, -W::one(), &[(W::one(), f)])?;
                self.slope(ctx, [&residual, &x, g], &mut slope)?;
                let found = self.estimate(
                    [&residual, &x, given],
                    [self.slope_norm(&slope), trace],
                    is_plain,
                )?;
                let is_trusted = !self.may_deceive(given, &found.solution, trace);
                return Ok(Err((Failure::Deficient, is_trusted.then_some(found))));
            }
            if !(step.is_finite() && step > 0.0) {
                return Ok(Err((Failure::Doubtful, None)));
            }
            // The directions are conjugate, so each adds its own term to the inverse.
            trace += extent.real() / curvature.real();
            let [left] =
                sweep(ctx, g.len(), [&mut pending, &mut slope], |block, [pending, slope]| {
                    ctx.isa.run(
                        #[inline(always)]
                        || {
                            add(pending, real(step), &direction[block.clone()]);
                            add(slope, real(-step), &bent[block]);
                            [dot(slope, slope)]
                        },
                    )
                })?;
            square = left.real();
        }
        unreachable!("the budget ends the loop")
    }
}

/// `Σ |weight · value|²`, in lanes so that the loop is vectorised.
#[inline(always)]
fn weighted_square<W: Field>(values: &[W], weights: &[f64]) -> f64 {
    let mut sums = [0.0; 8];
    let mut add = |values: &[W], weights: &[f64]| {
        for ((sum, value), &weight) in sums.iter_mut().zip(values).zip(weights) {
            let scaled = value.scaled(weight);
            *sum += (scaled.conjugate() * scaled).real();
        }
    };
    let ((values, rest), (weights, others)) = (values.as_chunks::<8>(), weights.as_chunks::<8>());
    values.iter().zip(weights).for_each(|(values, weights)| add(values, weights));
    add(rest, others);
    sums.iter().sum()
}
