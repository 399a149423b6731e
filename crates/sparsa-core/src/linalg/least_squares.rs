//! Least squares, as the augmented system `[I B; Bᴴ −D] [r; x] = [f; g]` with a diagonal `D ≥ 0`.
//!
//! Every derivative is another such solve. Conjugate gradients serve where they reach full accuracy
//! quickly, since the factors of a well conditioned, irregular matrix may be dense. Otherwise the system
//! is factorised, with `I` scaled down until that is as well conditioned as it must be (Björck).

use std::sync::OnceLock;

use super::csr::Csr;
use super::error::{SolverError, is_numerical};
use super::factored::Factored;
use super::field::{Field, all_finite, dot, largest, scramble};
use super::matrix::Matrix;
use super::normal::Normal;
use super::scales::scale_for;
use super::square::{Square, entries, once};
use super::vectors::{add, combine, copy, length, sweep};
use crate::error::Result;
use crate::executor::Context;
use crate::memory;

/// The scales of `I` that are tried, beside columns of size 1.
const SCALES: [f64; 4] = [1.0, 1e-4, 1e-8, 1e-12];
/// The steps in which an iteration must promise to end, before a factorisation is considered.
const PROMPT: usize = 600;
/// The slope is taken from the residual again once its square has fallen by this factor.
const DRIFT: f64 = 1e-7;
/// A matrix with fewer entries is factorised at once.
const SMALL: usize = 1 << 11;
/// How many multiplications of a factorisation take as long as one entry in one step.
const STEP_COST: f64 = 15.0;

/// The scaled system, its factors, and the scale of each row.
struct Direct<W> {
    values: Vec<W>,
    factored: Factored<W>,
    scales: Vec<f64>,
}

pub(super) struct Augmented<W> {
    whole: Csr<W>,
    /// `B` and its adjoint, times `scale`, and `D` times its square.
    sides: [Csr<W>; 2],
    damping: Vec<f64>,
    scale: f64,
    /// The length of each of its columns, by which errors are measured.
    lengths: Vec<f64>,
    tolerance: f64,
    member: Option<usize>,
    /// With the first scale and with the best of the others. None if it is singular.
    direct: [OnceLock<Option<Direct<W>>>; 2],
    full_rank: OnceLock<()>,
}

/// How far an iteration got.
struct Progress {
    steps: usize,
    gap: f64,
}

impl<W: Field> Augmented<W> {
    /// `B` has this many `rows`.
    pub fn new<T: Field>(ctx: &Context, matrix: Matrix<T>, rows: usize) -> Result<Self> {
        let (whole, order) = (
            Csr::<W>::new(ctx, matrix.square.rows(false)?, |slot| matrix.values[slot].cast())?,
            matrix.square.order(),
        );
        let mut sides =
            [whole.block(ctx, 0..rows, rows..order)?, whole.block(ctx, rows..order, 0..rows)?];
        let scale = scale_for(largest(&sides[0].values).max(1e-150));
        sides
            .iter_mut()
            .flat_map(|side| &mut side.values)
            .for_each(|value| *value = value.scaled(scale));
        let damping = (rows..order)
            .map(|row| -whole.values[whole.lanes().range(row).end - 1].real() * scale * scale);
        let (damping, (direct, full_rank)) = (memory::collected(damping)?, Default::default());
        let square = |row: usize| {
            sides[1].row(row).map(|entry| entry.1.modulus().powi(2)).sum::<f64>() + damping[row]
        };
        let lengths =
            memory::collected((0..order - rows).map(|row| square(row).sqrt().max(1e-150)))?;
        let tolerance = (T::EPSILON / 256.0).max(2e-15);
        Ok(Self {
            whole,
            sides,
            damping,
            scale,
            lengths,
            tolerance,
            member: matrix.member,
            direct,
            full_rank,
        })
    }

    pub fn len(&self) -> usize {
        3 * self.whole.values.len()
    }

    /// CGLS, for at most `budget` steps. It gives up early if it does not promise to end by then.
    ///
    /// Most steps update the slope by the normal equations, in one pass over the matrix. That loses digits,
    /// so now and then it comes from the residual, and only such a slope can end the iteration.
    fn iterate(
        &self,
        ctx: &Context,
        given: &[W],
        budget: usize,
    ) -> Result<Result<Vec<W>, Progress>> {
        let ([forward, adjoint], real) = (&self.sides, |number: f64| number.cast::<W>());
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
                .zip(&self.lengths)
                .map(|(own, length)| (own.modulus() * length.powi(power)).powi(2))
                .sum::<f64>()
                .sqrt()
        };
        let pull = self.scale * measured(g, -1);
        let is_plain = pull == 0.0
            && self
                .damping
                .iter()
                .zip(0..)
                .all(|(&d, row)| d == 0.0 || adjoint.row(row).next().is_none());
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
                let terms = g.iter().zip(&x).zip(&self.damping);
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

    fn factorized(
        &self,
        ctx: &Context,
        square: &Square,
        tried: &[f64],
    ) -> Result<Option<Direct<W>>> {
        let (rows, lanes) = (self.sides[0].shape()[0], square.rows(false)?);
        let column = |k: usize| {
            self.sides[1]
                .row(k)
                .fold(self.damping[k].sqrt(), |most, entry| entry.1.size().max(most))
                / self.scale
        };
        let columns = memory::collected((0..self.damping.len()).map(|k| scale_for(column(k))))?;
        for alpha in tried.iter().map(|alpha| 1.0 / scale_for(alpha.sqrt())) {
            let scales: Vec<_> = std::iter::repeat_n(alpha, rows)
                .chain(columns.iter().map(|scale| scale / alpha))
                .collect();
            let mut values = memory::zeroed::<W>(lanes.len())?;
            for row in 0..lanes.count() {
                for ((column, slot), (_, value)) in entries(lanes, row).zip(self.whole.row(row)) {
                    values[slot] = value.scaled(scales[row] * scales[column]);
                }
            }
            let matrix = Matrix { square, values: &values, member: self.member };
            let factored = match Factored::ldl(ctx, matrix) {
                Err(error) if is_numerical(&error) => continue,
                factored => factored?,
            };
            // Refinement converges if a known solution comes back with a few digits.
            let (mut known, mut b, mut x) = (
                memory::zeroed::<W>(scales.len())?,
                memory::zeroed(scales.len())?,
                memory::zeroed(scales.len())?,
            );
            scramble(&mut known);
            matrix.apply(ctx, false, &known, &mut b)?;
            factored.solve(ctx, (matrix, false), &b, &mut x)?;
            add(&mut x, -W::one(), &known);
            if all_finite(&x) && largest(&x) < 1e-3 {
                return Ok(Some(Direct { values, factored, scales }));
            }
        }
        Ok(None)
    }

    fn refined(
        &self,
        ctx: &Context,
        square: &Square,
        direct: &Direct<W>,
        given: &[W],
    ) -> Result<Vec<W>> {
        let matrix = Matrix { square, values: &direct.values, member: self.member };
        let b =
            memory::collected(given.iter().zip(&direct.scales).map(|(b, &scale)| b.scaled(scale)))?;
        let (mut x, mut change, mut residual) =
            (memory::zeroed(b.len())?, memory::zeroed(b.len())?, copy(&b)?);
        let mut before = f64::INFINITY;
        loop {
            direct.factored.solve(ctx, (matrix, false), &residual, &mut change)?;
            let (size, moved) =
                (combine(ctx, &mut x, W::one(), &[(W::one(), &change)])?, length(ctx, &change)?);
            if !(moved > self.tolerance * size
                && moved < std::mem::replace(&mut before, moved) / 8.0)
            {
                return memory::collected(
                    x.iter().zip(&direct.scales).map(|(x, &scale)| x.scaled(scale)),
                );
            }
            matrix.apply(ctx, false, &x, &mut residual)?;
            combine(ctx, &mut residual, -W::one(), &[(W::one(), &b)])?;
        }
    }

    fn column(&self, ctx: &Context, square: &Square, given: &[W]) -> Result<Vec<W>> {
        let entries = self.whole.values.len();
        if entries >= SMALL {
            let mut found = self.iterate(ctx, given, PROMPT)?;
            if found.is_err() {
                let affordable = square.symmetric(ctx)?.work() / (STEP_COST * entries as f64);
                if affordable > 2.0 * PROMPT as f64 {
                    found = self.iterate(ctx, given, affordable as usize)?;
                }
            }
            if let Ok(solution) = found {
                return Ok(solution);
            }
        }
        if let Some(direct) = once(&self.direct[0], || self.factorized(ctx, square, &SCALES[..1]))?
        {
            return self.refined(ctx, square, direct, given);
        }
        // The other scales delay many pivots, and in vain if it lacks full rank. This is enough for a grid.
        if entries >= SMALL
            && let Ok(solution) =
                self.iterate(ctx, given, 4 * PROMPT + 20 * self.damping.len().isqrt())?
        {
            return Ok(solution);
        }
        if let Some(direct) = once(&self.direct[1], || self.factorized(ctx, square, &SCALES[1..]))?
        {
            return self.refined(ctx, square, direct, given);
        }
        // From zero, the iteration finds the shortest of many solutions.
        self.iterate(ctx, given, (4 * self.damping.len()).max(4 * PROMPT))?.map_err(|Progress { steps, gap }| {
            let reason = format!("it lacks full rank, and {steps} iterations leave a relative error of {gap:.1e}; pass damp");
            SolverError::Singular { member: self.member, reason }.into()
        })
    }

    /// Solves for the columns of the row-major `b`. A tangent is exact only at full rank.
    pub fn solve<T: Field>(
        &self,
        ctx: &Context,
        square: &Square,
        [transposed, is_tangent]: [bool; 2],
        b: &[T],
        x: &mut [T],
    ) -> Result<()> {
        let (order, turned) =
            (square.order(), |value: W| if transposed { value.conjugate() } else { value });
        if is_tangent {
            once(&self.full_rank, || {
                let mut any = memory::zeroed(order)?;
                scramble(&mut any);
                self.column(ctx, square, &any).map(drop)
            })?;
        }
        let width = b.len() / order;
        for k in 0..width {
            let mut given =
                memory::collected(b[k..].iter().step_by(width).map(|value| turned(value.cast())))?;
            let (scale, out) = (scale_for(largest(&given)), x[k..].iter_mut().step_by(width));
            if all_finite(&given) {
                given.iter_mut().for_each(|value| *value = value.scaled(scale));
                out.zip(self.column(ctx, square, &given)?)
                    .for_each(|(x, value)| *x = turned(value).scaled(1.0 / scale).cast());
            } else {
                out.for_each(|x| *x = T::nan());
            }
        }
        Ok(())
    }
}
