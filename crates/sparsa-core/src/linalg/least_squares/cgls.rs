//! Conjugate gradients on the normal equations of `[I B; Bᴴ −D] [r; x] = [f; g]`.

use super::super::csr::Csr;
use super::super::field::{Field, dot};
use super::super::vectors::{add, combine, copy, length, sweep};
use super::normal::Normal;
use crate::error::Result;
use crate::executor::Context;
use crate::memory;

/// The steps in which an iteration must promise to end, before a factorisation is considered.
pub(super) const PROMPT: usize = 600;
/// The slope is taken from the residual again once its square has fallen by this factor.
const DRIFT: f64 = 1e-7;

pub(super) struct Cgls<'a, W> {
    /// `B` and its adjoint, times `scale`, and `D` times its square.
    pub sides: [&'a Csr<W>; 2],
    pub damping: &'a [f64],
    pub scale: f64,
    /// The length of each of its columns, by which errors are measured.
    pub lengths: &'a [f64],
    pub tolerance: f64,
}

/// How far an iteration got.
pub(super) struct Progress {
    pub steps: usize,
    pub gap: f64,
}

/// The length of each column of a matrix with this `adjoint` and this `damping`.
pub(super) fn column_lengths<W: Field>(adjoint: &Csr<W>, damping: &[f64]) -> Result<Vec<f64>> {
    let square = |row: usize| {
        adjoint.row(row).map(|entry| entry.1.modulus().powi(2)).sum::<f64>() + damping[row]
    };
    memory::collected((0..damping.len()).map(|row| square(row).sqrt().max(1e-150)))
}

impl<W: Field> Cgls<'_, W> {
    /// Whether only empty columns are damped.
    pub fn is_undamped(&self) -> bool {
        self.damping
            .iter()
            .zip(0..)
            .all(|(&d, row)| d == 0.0 || self.sides[1].row(row).next().is_none())
    }

    /// Iterates for at most `budget` steps. It gives up early if it does not promise to end by then.
    ///
    /// Most steps update the slope by the normal equations, in one pass over the matrix. That loses digits,
    /// so now and then it comes from the residual, and only such a slope can end the iteration.
    pub fn iterate(
        &self,
        ctx: &Context,
        given: &[W],
        budget: usize,
    ) -> Result<Result<Vec<W>, Progress>> {
        let ([forward, adjoint], real) = (self.sides, |number: f64| number.cast::<W>());
        let (f, g) = given.split_at(forward.shape()[0]);
        let (mut residual, mut image) = (copy(f)?, memory::zeroed(f.len())?);
        let zeros = || memory::zeroed::<W>(g.len());
        // The solution is `x` plus what is `pending`, which the residual does not have yet.
        let (mut x, mut pending, mut direction, mut slope) =
            (zeros()?, zeros()?, zeros()?, zeros()?);
        let (mut normal, mut bent) = (Normal::new(ctx, forward)?, zeros()?);
        let measured = |vector: &[W], power: i32| {
            vector
                .iter()
                .zip(self.lengths)
                .map(|(own, length)| (own.modulus() * length.powi(power)).powi(2))
                .sum::<f64>()
                .sqrt()
        };
        let pull = self.scale * measured(g, -1);
        let is_plain = pull == 0.0 && self.is_undamped();
        let (mut energy, mut halfway, mut best) = (f64::INFINITY, 1.0, f64::INFINITY);
        let (mut square, mut trusted) = (0.0, 0.0);
        for steps in 0.. {
            ctx.check_interrupt()?;
            let is_milestone = steps >= 16 && usize::is_power_of_two(steps) || steps >= budget;
            if square <= trusted || is_milestone {
                forward.apply(ctx, &pending, &mut image)?;
                let left = combine(ctx, &mut residual, W::one(), &[(-W::one(), &image)])?;
                add(&mut x, W::one(), &pending);
                pending.fill(W::ZERO);
                adjoint.apply(ctx, &residual, &mut slope)?;
                let terms = g.iter().zip(&x).zip(self.damping);
                slope
                    .iter_mut()
                    .zip(terms)
                    .for_each(|(slope, ((g, x), &d))| *slope -= g.scaled(self.scale) + x.scaled(d));
                square = length(ctx, &slope)?.powi(2);
                // The backward error, as that of a least-squares problem or of a consistent system.
                let gap = (measured(&slope, -1) / (left + pull)).min(if is_plain {
                    8.0 * left / measured(&x, 1)
                } else {
                    1.0
                });
                if square == 0.0 || gap <= 4.0 * self.tolerance {
                    residual.extend(x.iter().map(|x| x.scaled(self.scale)));
                    return Ok(Ok(residual));
                }
                (best, trusted) =
                    (gap.min(best), square * DRIFT.max((3.0 * self.tolerance / gap).powi(2)));
            }
            if is_milestone {
                let needed = steps as f64 / 2.0 * (self.tolerance / best).ln()
                    / (best / halfway).ln().min(-1e-300);
                if steps >= budget || (budget <= PROMPT && steps > 32 && needed > budget as f64) {
                    return Ok(Err(Progress { steps, gap: best }));
                }
                halfway = best;
            }
            combine(
                ctx,
                &mut direction,
                real(square / std::mem::replace(&mut energy, square)),
                &[(W::one(), &slope)],
            )?;
            normal.multiply(ctx, &direction)?;
            let [curvature] = sweep(ctx, g.len(), [&mut bent], |block, [bent]| {
                let (direction, damping) =
                    (&direction[block.clone()], &self.damping[block.clone()]);
                ctx.isa.run(
                    #[inline(always)]
                    || {
                        bent.iter_mut()
                            .zip(direction)
                            .zip(damping)
                            .for_each(|((bent, p), &d)| *bent = p.scaled(d));
                        normal.read(block, bent);
                        [dot(direction, bent)]
                    },
                )
            })?;
            let step = energy / curvature.real();
            if !(step.is_finite() && step > 0.0) {
                return Ok(Err(Progress { steps, gap: best }));
            }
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
