//! Least squares, as the augmented system `[I B; Bᴴ −D] [r; x] = [f; g]` with a diagonal `D ≥ 0`.
//!
//! Every derivative is another such solve. Conjugate gradients serve where they reach full accuracy
//! quickly, since the factors of a well conditioned, irregular matrix may be dense. Otherwise the system
//! is factorised, with `I` scaled down until that is as well conditioned as it must be (Björck).

mod cgls;
mod normal;

use std::sync::OnceLock;

use cgls::{Cgls, PROMPT, Progress, column_lengths};

use super::csr::Csr;
use super::error::{SolverError, is_numerical};
use super::field::{Field, all_finite, largest, scramble};
use super::matrix::Matrix;
use super::method::Purpose;
use super::pivoted::Pivoted;
use super::scales::scale_for;
use super::square::{Square, entries, once};
use super::vectors::{add, combine, copy, length};
use crate::error::Result;
use crate::executor::Context;
use crate::memory;

/// The scales of `I` that are tried, beside columns of size 1.
const SCALES: [f64; 4] = [1.0, 1e-4, 1e-8, 1e-12];
/// A matrix with fewer entries is factorised at once.
const SMALL: usize = 1 << 11;
/// How many multiplications of a factorisation take as long as one entry in one step.
const STEP_COST: f64 = 15.0;

/// The scaled system, its factors, and the scale of each row.
struct Direct<W> {
    values: Vec<W>,
    factored: Pivoted<W>,
    scales: Vec<f64>,
}

pub(super) struct Augmented<W> {
    whole: Csr<W>,
    /// These five are those of [`Cgls`].
    sides: [Csr<W>; 2],
    damping: Vec<f64>,
    scale: f64,
    lengths: Vec<f64>,
    tolerance: f64,
    member: Option<usize>,
    /// With the first scale and with the best of the others. None if it is singular.
    direct: [OnceLock<Option<Direct<W>>>; 2],
    full_rank: OnceLock<()>,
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
        let lengths = column_lengths(&sides[1], &damping)?;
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

    fn cgls(&self) -> Cgls<'_, W> {
        let (sides, scale, tolerance) = (self.sides.each_ref(), self.scale, self.tolerance);
        Cgls { sides, damping: &self.damping, scale, lengths: &self.lengths, tolerance }
    }

    /// For `f = 0`, the shortest `r` that brings `Bᴴ r` nearest to `g`, and an `x` with `B x = −r`. That is what a wide
    /// matrix without full rank is asked for, although the system then has no solution.
    fn nearest(
        &self,
        ctx: &Context,
        given: &[W],
        budget: usize,
    ) -> Result<Result<Vec<W>, Progress>> {
        let (rows, damping) = (self.sides[0].shape()[0], memory::zeroed(self.sides[0].shape()[0])?);
        let (lengths, mut given) = (column_lengths(&self.sides[0], &damping)?, copy(given)?);
        given.rotate_left(rows);
        let sides = [&self.sides[1], &self.sides[0]];
        let found = Cgls { sides, damping: &damping, lengths: &lengths, ..self.cgls() }
            .iterate(ctx, &given, budget)?;
        let Ok(mut r) = found else { return Ok(found) };
        r.rotate_right(rows);
        r[rows..].fill(W::ZERO);
        Ok(self.cgls().iterate(ctx, &r, budget)?.map(|image| {
            r[rows..].iter_mut().zip(&image[rows..]).for_each(|(x, &own)| *x = -own);
            r
        }))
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
            let factored = match Pivoted::ldl(ctx, matrix) {
                Ok(Some(factored)) => factored,
                Err(error) if !is_numerical(&error) => return Err(error),
                _ => continue,
            };
            // Refinement converges if a known solution comes back with a few digits.
            let (mut known, mut b, mut x) = (
                memory::zeroed::<W>(scales.len())?,
                memory::zeroed(scales.len())?,
                memory::zeroed(scales.len())?,
            );
            scramble(&mut known);
            matrix.apply(ctx, false, &known, &mut b)?;
            factored.substitute(ctx, false, &b, &mut x)?;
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
            direct.factored.substitute(ctx, false, &residual, &mut change)?;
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

    fn column(
        &self,
        ctx: &Context,
        square: &Square,
        given: &[W],
        purpose: Purpose,
    ) -> Result<Vec<W>> {
        let is_wide = purpose == Purpose::Value
            && given[..self.sides[0].shape()[0]].iter().all(|&f| f == W::ZERO)
            && self.cgls().is_undamped();
        // Once the first factors have failed, the rank may be short.
        let patiently = |budget: usize| match is_wide {
            true => self.nearest(ctx, given, budget),
            false => self.cgls().iterate(ctx, given, budget),
        };
        let entries = self.whole.values.len();
        if entries >= SMALL {
            let mut found = self.cgls().iterate(ctx, given, PROMPT)?;
            if found.is_err() {
                let affordable = square.symmetric(ctx)?.work() / (STEP_COST * entries as f64);
                if affordable > 2.0 * PROMPT as f64 {
                    found = self.cgls().iterate(ctx, given, affordable as usize)?;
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
            && let Ok(solution) = patiently(4 * PROMPT + 20 * self.damping.len().isqrt())?
        {
            return Ok(solution);
        }
        if let Some(direct) = once(&self.direct[1], || self.factorized(ctx, square, &SCALES[1..]))?
        {
            return self.refined(ctx, square, direct, given);
        }
        // From zero, the iteration finds the shortest of many solutions.
        patiently((4 * self.damping.len()).max(4 * PROMPT))?.map_err(|Progress { steps, gap }| {
            let reason = format!("it lacks full rank, and {steps} iterations leave a relative error of {gap:.1e}; pass damp");
            SolverError::Singular { member: self.member, reason }.into()
        })
    }

    /// Solves for the columns of the row-major `b`. A derivative is exact only at full rank.
    pub fn solve<T: Field>(
        &self,
        ctx: &Context,
        square: &Square,
        (transposed, purpose): (bool, Purpose),
        b: &[T],
        x: &mut [T],
    ) -> Result<()> {
        let (order, turned) =
            (square.order(), |value: W| if transposed { value.conjugate() } else { value });
        let width = b.len() / order;
        // The cotangent of a tall matrix shows a short rank by itself, and that of a wide one has no `g`.
        let is_wide = || {
            b[self.sides[0].shape()[0] * width..].iter().all(|&g| g == T::ZERO)
                && b.iter().any(|&f| f != T::ZERO)
        };
        if purpose == Purpose::Tangent || (purpose == Purpose::Cotangent && is_wide()) {
            once(&self.full_rank, || {
                let mut any = memory::zeroed(order)?;
                scramble(&mut any);
                self.column(ctx, square, &any, purpose).map(drop)
            })?;
        }
        for k in 0..width {
            let mut given =
                memory::collected(b[k..].iter().step_by(width).map(|value| turned(value.cast())))?;
            let (scale, out) = (scale_for(largest(&given)), x[k..].iter_mut().step_by(width));
            if all_finite(&given) {
                given.iter_mut().for_each(|value| *value = value.scaled(scale));
                out.zip(self.column(ctx, square, &given, purpose)?)
                    .for_each(|(x, value)| *x = turned(value).scaled(1.0 / scale).cast());
            } else {
                out.for_each(|x| *x = T::nan());
            }
        }
        Ok(())
    }
}
