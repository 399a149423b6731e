//! The factors of one matrix: making sure that they are of use, and using them.

use std::f64::consts::LN_2;
use std::sync::{Arc, OnceLock};

use sparsa_factor::{Control, Factors, is_odd};

use super::error::{SolverError, exhausted};
use super::field::{Field, all_finite, dot, largest, norm, scramble};
use super::job::{Job, briefly};
use super::matrix::Matrix;
use super::scales::{Scales, exponent, scale_for};
use super::square::entries;
use crate::element::Complex64;
use crate::error::Result;
use crate::executor::{Context, parts};
use crate::memory;

/// Right-hand sides that pass through the factors together.
const BLOCK: usize = 32;
/// Solutions from factors with more growth than this, or that fail their probe, get a step of iterative refinement.
pub(super) const HARMLESS_GROWTH: f64 = 8.0;
/// The least number of entries of the factors for which threads speed up one solve.
const PARALLEL_LEN: usize = 1 << 17;

/// The factors of the scaled matrix.
pub(super) struct Factored<T> {
    pub factors: Arc<dyn Factors<T>>,
    pub kind: Kind,
    scales: Arc<Scales>,
    verdict: OnceLock<Result<f64>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Cholesky,
    Ldl,
    /// Multifrontal, on a nearly symmetric pattern.
    Lu,
    /// Multifrontal, with the rows in their [matched](super::square::Matched) order.
    Matched,
    /// faer's, which does not show its pivots.
    Partial,
}

impl<T: Field> Factored<T> {
    pub fn new(factors: Box<dyn Factors<T>>, scales: &Arc<Scales>, kind: Kind) -> Self {
        Self { factors: factors.into(), scales: scales.clone(), kind, verdict: OnceLock::new() }
    }

    /// About how many numbers the factors of a matrix with `entries` entries hold. faer does not
    /// tell the fill of partial pivoting, so that is a guess.
    pub fn len(&self, entries: usize) -> usize {
        self.factors.len().unwrap_or(16 * entries)
    }

    /// The row of the matrix that is each row of the factors, unless those are the same.
    fn rows<'a>(&self, ctx: &Context, matrix: Matrix<'a, T>) -> Result<Option<&'a [usize]>> {
        (self.kind == Kind::Matched).then(|| Ok(&matrix.matched(ctx)?.rows[..])).transpose()
    }

    /// Runs a pass over the factors, on as many threads as help it.
    fn pass<R>(
        &self,
        ctx: &Context,
        body: impl FnOnce(Control) -> sparsa_factor::Result<R>,
    ) -> Result<R> {
        let len = self.factors.len().unwrap_or(0);
        briefly(&if len >= PARALLEL_LEN { *ctx } else { ctx.serial() }, body)
            .map_err(exhausted(len))
    }

    /// Overwrites `columns`, laid end to end, with their solutions for the scaled matrix.
    fn solve_scaled(
        &self,
        ctx: &Context,
        (matrix, transposed): (Matrix<T>, bool),
        columns: &mut [T],
    ) -> Result<()> {
        let Some(rows) = self.rows(ctx, matrix)? else {
            return self.pass(ctx, |control| self.factors.solve(transposed, columns, control));
        };
        let mut moved = memory::collected(columns.iter().copied())?;
        let places = (0..moved.len())
            .step_by(rows.len())
            .flat_map(|start| rows.iter().map(move |row| start + row));
        if !transposed {
            moved.iter_mut().zip(places.clone()).for_each(|(moved, place)| *moved = columns[place]);
        }
        self.pass(ctx, |control| self.factors.solve(transposed, &mut moved, control))?;
        match transposed {
            true => places.zip(moved).for_each(|(place, value)| columns[place] = value),
            false => columns.copy_from_slice(&moved),
        }
        Ok(())
    }

    /// Fails if solutions from these factors would have no correct digit.
    pub fn verify(&self, ctx: &Context, matrix: Matrix<T>) -> Result<()> {
        self.backward_error(ctx, matrix).map(drop)
    }

    /// The same, and by what part of themselves the entries would have to change to make a solution exact.
    pub fn backward_error(&self, ctx: &Context, matrix: Matrix<T>) -> Result<f64> {
        if let Some(verdict) = self.verdict.get() {
            return verdict.clone();
        }
        let verdict = self.probe(ctx, matrix);
        self.verdict.get_or_init(|| verdict).clone()
    }

    /// Rounding hides the zero pivots of most singular matrices, so this solves for a random vector
    /// and looks at the answer.
    fn probe(&self, ctx: &Context, matrix: Matrix<T>) -> Result<f64> {
        let rows = matrix.square.rows(false)?;
        let scaled_row = |row: usize| {
            entries(rows, row)
                .map(move |(j, slot)| (j, self.scales.apply(matrix.values[slot], row, j)))
        };
        let singular =
            || matrix.singular(format!("it has no inverse in the precision of {}", T::DTYPE));
        let mut b = memory::zeroed::<T>(rows.count())?;
        scramble(&mut b);
        let mut x = memory::collected(b.iter().copied())?;
        self.solve_scaled(ctx, (matrix, false), &mut x)?;
        if !all_finite(&x) {
            return Err(singular());
        }
        let size = largest(&x);
        x.iter_mut().for_each(|x| *x = x.scaled(1.0 / size));
        // Single precision has so few digits that a margin would refuse useful answers.
        let limit = (1.0 / T::EPSILON).min(1.0 / (16.0 * f64::EPSILON))
            / (self.factors.growth() / HARMLESS_GROWTH).max(1.0);
        // A random vector is this close to orthogonal to a null vector about once in 10⁴ times.
        if size * norm(&x) > 1e-4 * limit {
            // With Aᵀ y = conj(x), the relative change of ‖x‖² per relative change of the entries
            // is |y|ᵀ |A| |x| / ‖x‖². Unlike a norm of the inverse, that ignores mere scaling.
            let mut y = memory::collected(x.iter().map(|x| x.conjugate()))?;
            self.solve_scaled(ctx, (matrix, true), &mut y)?;
            let terms = y.iter().enumerate().map(|(row, y)| {
                y.size() * scaled_row(row).map(|(j, a)| a.size() * x[j].size()).sum::<f64>()
            });
            let condition = terms.sum::<f64>() / dot(&x, &x).size();
            if condition.is_nan() || condition >= limit {
                return Err(singular());
            }
        }
        let mut worst = 0.0;
        for (row, b) in b.iter().enumerate().filter(|_| self.kind != Kind::Cholesky) {
            let start = b.scaled(1.0 / size);
            let (gap, bound, terms) = scaled_row(row).fold(
                (start, start.size(), start.size()),
                |(gap, bound, terms), (j, a)| {
                    (gap - a * x[j], bound + a.size(), terms + a.size() * x[j].size())
                },
            );
            // Any pivoting lets entries grow exponentially in rare cases.
            if gap.size() > T::EPSILON.sqrt() * bound {
                return Err(SolverError::Unstable { member: matrix.member }.into());
            }
            worst = (gap.size() / terms).max(worst);
        }
        Ok(worst)
    }

    /// Solves for the columns of the row-major `b`.
    pub fn solve(
        &self,
        ctx: &Context,
        (matrix, transposed): (Matrix<T>, bool),
        b: &[T],
        x: &mut [T],
    ) -> Result<()> {
        let substitute = |b: &[T], x: &mut [T]| {
            let scales =
                [transposed, !transposed].map(|side| Some(&self.scales.0[usize::from(side)][..]));
            by_blocks(ctx, (matrix.square.order(), scales), b, x, &|ctx, columns| {
                self.solve_scaled(ctx, (matrix, transposed), columns)
            })
        };
        substitute(b, x)?;
        let is_inexact =
            matches!(self.verdict.get(), Some(Ok(error)) if *error > T::EPSILON.powf(0.7));
        if (self.factors.growth() <= HARMLESS_GROWTH && !is_inexact) || b.is_empty() {
            return Ok(());
        }
        let (mut residual, mut change) = (memory::zeroed(b.len())?, memory::zeroed(b.len())?);
        matrix.apply(ctx, transposed, x, &mut residual)?;
        residual.iter_mut().zip(b).for_each(|(product, &b)| *product = b - *product);
        substitute(&residual, &mut change)?;
        x.iter_mut().zip(change).for_each(|(x, change)| *x += change);
        Ok(())
    }

    /// Turns the standard normal columns of the row-major `z` into draws whose covariance is the inverse.
    pub fn sample(&self, ctx: &Context, matrix: Matrix<T>, z: &[T], x: &mut [T]) -> Result<()> {
        by_blocks(
            ctx,
            (matrix.square.order(), [None, Some(&self.scales.0[1])]),
            z,
            x,
            &|ctx, columns| {
                let is_definite =
                    self.pass(ctx, |control| self.factors.sample(columns, control))?;
                if is_definite { Ok(()) } else { Err(matrix.not_positive_definite()) }
            },
        )
    }

    /// The determinant, as a number of modulus 1 and the logarithm of its modulus.
    ///
    /// Fails as [`Self::verify`] does, but only if a pivot is below `suspect`: some matrices without
    /// a usable inverse, such as triangular ones, have an accurate determinant.
    pub fn determinant(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        suspect: f64,
    ) -> Result<(Complex64, f64)> {
        let mut twos = -self.scales.0.iter().flatten().map(|&scale| exponent(scale)).sum::<i64>();
        let (mut product, mut least) = (Complex64::ONE, f64::INFINITY);
        let known = self.factors.determinant(&mut |pivot| {
            least = least.min(pivot.size());
            product *= pivot.to_complex();
            twos += exponent(product.size());
            product *= scale_for(product.size());
        });
        let known = known.map_err(exhausted(matrix.square.order()))?;
        if least < suspect {
            self.verify(ctx, matrix)?;
        }
        if let Some(rows) = self.rows(ctx, matrix)?
            && is_odd(rows).map_err(exhausted(rows.len()))?
        {
            product = -product;
        }
        let modulus = product.norm();
        if !(known && modulus.is_normal()) {
            return Err(SolverError::Unstable { member: matrix.member }.into());
        }
        Ok((product / modulus, modulus.ln() + twos as f64 * LN_2))
    }

    /// Writes the transposed inverse on the pattern. The factors must show their pivots.
    pub fn selected_inverse(&self, ctx: &Context, matrix: Matrix<T>, out: &mut [T]) -> Result<()> {
        let (rows, len) = (self.rows(ctx, matrix)?, self.len(0));
        let square = if rows.is_some() { matrix.reordered(ctx)? } else { matrix.square };
        memory::check(2.0 * len as f64, size_of::<T>())?;
        let factors = self.factors.clone();
        let pairs = Job::on(square.symmetric(ctx)?)
            .run(ctx, move |control| factors.selected_inverse(control))?;
        let pairs = pairs.map_err(exhausted(len))?.expect("multifrontal factors were asked for");
        let mirror = square.mirror()?;
        mirror.upper.positions().enumerate().for_each(|(entry, (row, column))| {
            for (side, (row, column)) in [(row, column), (column, row)].into_iter().enumerate() {
                if let Some(out) = out.get_mut(mirror.slots[entry][side]) {
                    *out = self.scales.apply(
                        pairs[entry][side],
                        rows.map_or(row, |rows| rows[row]),
                        column,
                    );
                }
            }
        });
        Ok(())
    }
}

type Pass<'a, T> = dyn Fn(&Context, &mut [T]) -> Result<()> + Sync + 'a;

/// Gives `pass` the columns of the row-major `b` in blocks, and writes what it makes of them to `x`. The
/// rows are scaled `before` and `after`.
fn by_blocks<T: Field>(
    ctx: &Context,
    (order, [before, after]): (usize, [Option<&[f64]>; 2]),
    b: &[T],
    x: &mut [T],
    pass: &Pass<T>,
) -> Result<()> {
    let (width, scale) = (b.len() / order, |scales: Option<&[f64]>, row: usize| {
        scales.map_or(1.0, |scales| scales[row])
    });
    if width == 1 {
        x.iter_mut().zip(b).enumerate().for_each(|(row, (x, b))| *x = b.scaled(scale(before, row)));
        pass(ctx, x)?;
        x.iter_mut().enumerate().for_each(|(row, x)| *x = x.scaled(scale(after, row)));
        return Ok(());
    }
    let blocks = (0..width).step_by(BLOCK).map(|first| first..width.min(first + BLOCK));
    let (mut columns, (outside, inside)) =
        (memory::zeroed::<T>(b.len())?, ctx.nest(blocks.len(), 4 * BLOCK * order));
    outside.map(parts(&mut columns, blocks.clone().collect(), order), |(block, columns)| {
        ctx.check_interrupt()?;
        for (row, b) in b.chunks_exact(width).enumerate() {
            for (k, b) in b[block.clone()].iter().enumerate() {
                columns[k * order + row] = b.scaled(scale(before, row));
            }
        }
        pass(&inside, columns)
    })?;
    for block in blocks {
        for (row, x) in x.chunks_exact_mut(width).enumerate() {
            block.clone().for_each(|k| x[k] = columns[k * order + row].scaled(scale(after, row)));
        }
    }
    Ok(())
}
