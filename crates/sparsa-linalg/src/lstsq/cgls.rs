//! CGLS: conjugate gradients on the normal equations of `[I B; Bᴴ −D] [r; x] = [f; g]`.
//!
//! Starting from zero, it finds the minimum-norm solution, and its search directions give an
//! estimate of the condition number. The *slope* is the residual of the normal equations,
//! `Bᴴ r − D x − g`.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, dot, norm, scramble};

use super::normal::Normal;
use super::system::{AugmentedSystem, Estimate};
use crate::matrix::scaling::extremes;
use crate::matrix::vectors::{add, combine, copy, length, sweep, weighted_square};

/// A factorisation is considered unless the iteration is on course to finish within this many
/// steps.
pub(super) const PROMPT: usize = 600;
/// The slope is recomputed from the residual once its squared norm has fallen by this factor.
const DRIFT: f64 = 1e-7;
/// The least backward error that an iteration aims at.
const FINEST: f64 = 8e-15;
/// Rows that are this many times smaller than others may be hidden in the norm of a residual.
const STIFF: f64 = 1e6;
/// The relative error allowed in a solution that truncates singular values at rounding level.
const BLURRED: f64 = 1e-4;

/// Why an iteration returned no solution.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CglsFailure {
    /// The iteration ran out of steps, or was on course to.
    Slow,
    /// The iteration met a vector that is null at the precision of the input.
    Deficient,
    /// The solution may be wrong, and more steps would not help.
    Doubtful,
}

/// The result of a successful iteration.
struct Iterate<W> {
    estimate: Estimate<W>,
    /// The trace of the inverse of the normal equations on the Krylov space, with the columns
    /// normalised.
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

impl<W: Field> AugmentedSystem<'_, W> {
    /// The minimum-norm solution, by iterations of at most `budget` steps each. With
    /// `may_truncate`, singular values that the rounding of the input can explain count as zero.
    pub fn iterated(
        &self,
        ctx: &Context,
        given: &[W],
        budget: usize,
        may_truncate: bool,
    ) -> Result<Result<Vec<W>, CglsFailure>> {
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
                Err(CglsFailure::Slow) => return Ok(Err(CglsFailure::Slow)),
                Err(_) => return Ok(Err(CglsFailure::Doubtful)),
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
            Err(CglsFailure::Doubtful)
        })
    }

    /// Solves for a random `g`, which has a component along every singular vector. This succeeds
    /// only at full rank, and returns the trace of the whole inverse.
    pub fn probe(&self, ctx: &Context, budget: usize) -> Result<Result<f64, CglsFailure>> {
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

    /// The largest magnitude in each row, with the columns normalised.
    fn row_sizes(&self) -> impl Iterator<Item = f64> {
        (0..self.rows()).map(|row| {
            let sizes = self.sides[0].row(row).map(|(at, value)| value.size() / self.lengths[at]);
            sizes.fold(0.0, f64::max)
        })
    }

    /// Whether an iteration may have ignored the equations of small rows, or drifted along null
    /// vectors.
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

    /// Whether `B x` is at rounding level in the small rows too.
    fn is_null(&self, ctx: &Context, x: &[W]) -> Result<bool> {
        let mut image = memory::zeroed(self.rows())?;
        self.sides[0].apply(ctx, x, &mut image)?;
        let [lightest, heaviest] = extremes(self.row_sizes());
        let squares = image.iter().zip(self.row_sizes()).filter(|pair| pair.1 > 0.0);
        let square = squares.map(|(own, size)| (own.size() * heaviest / size).powi(2)).sum::<f64>();
        Ok(heaviest <= STIFF * lightest
            && square.sqrt() <= 16.0 * self.rounding() * self.scaled_norm(x))
    }

    /// The norm of a slope, with the columns normalised.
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

    /// Joins `r` and `x` into a solution with an error estimate. That follows from the `trace` and
    /// the norm of the `slope`. If `is_plain` (no damping, and `g = 0`), the norm of `r` bounds it
    /// too.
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

    /// Iterates for at most `budget` steps, and gives up early if it is not on course to finish by
    /// then. If it meets a null vector, the failure comes with the best solution from before that.
    ///
    /// Most steps update the slope through the normal equations, in one pass over the matrix. That
    /// loses digits, so the slope is periodically recomputed from the residual, and only a
    /// recomputed slope can end the iteration.
    #[allow(clippy::type_complexity)]
    fn iterate(
        &self,
        ctx: &Context,
        given: &[W],
        budget: usize,
        goal: Goal,
    ) -> Result<Result<Iterate<W>, (CglsFailure, Option<Estimate<W>>)>> {
        let (forward, real) = (self.sides[0], |number: f64| number.cast::<W>());
        let (f, g) = given.split_at(self.rows());
        let (mut residual, mut image) = (copy(f)?, memory::zeroed(f.len())?);
        let zeros = || memory::zeroed::<W>(g.len());
        // The solution is `x + pending`. The residual does not yet include `pending`.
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
        // In single precision: the solution with the least bound on its error so far, that bound,
        // and its trace.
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
                    // The backward error, as that of a least-squares problem or of a consistent
                    // system.
                    Goal::Solution if is_plain => {
                        (steepness / left).min(8.0 * left / self.scaled_norm(&x))
                    }
                    Goal::Solution => steepness / (left + pull),
                    Goal::Reduction(_) => steepness / start,
                };
                if steepness == 0.0 || gap <= tolerance {
                    // With normalised columns, the trace is at least 1.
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
                    return Ok(Err((CglsFailure::Slow, None)));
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
                            weighted_square(direction, &self.lengths[block], 1.0).cast(),
                        ]
                    },
                )
            })?;
            let step = energy / curvature.real();
            if curvature.real() <= self.rounding().powi(2) * extent.real() {
                if !self.is_null(ctx, &direction)? {
                    return Ok(Err((CglsFailure::Doubtful, None)));
                }
                let (x, _, trace) = saved;
                if x.is_empty() {
                    return Ok(Err((CglsFailure::Deficient, None)));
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
                return Ok(Err((CglsFailure::Deficient, is_trusted.then_some(found))));
            }
            if !(step.is_finite() && step > 0.0) {
                return Ok(Err((CglsFailure::Doubtful, None)));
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
