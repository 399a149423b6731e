//! Direct solvers: choosing a factorisation, and making sure that the factors are of use.

use std::f64::consts::LN_2;
use std::sync::{Arc, OnceLock};

use sparsa_factor::{Control, Factors, Failure, SymmetricAnalysis};

use super::error::{SolverError, exhausted};
use super::field::{Field, all_finite, dot, largest, norm, scramble};
use super::job::Job;
use super::matrix::{Matrix, entries};
use super::scales::{Scales, exponent, scale_for};
use crate::element::Complex64;
use crate::error::{ErrorKind, Result};
use crate::executor::{Context, parts};
use crate::kernel::spmm;
use crate::memory;

/// Right-hand sides that pass through the factors together.
pub(super) const BLOCK: usize = 32;
/// The least mean length of a column of a triangular factor for which threads help.
const PARALLEL_DEPTH: usize = 256;
/// The same for partial pivoting, whose fill is not known beforehand: the least number of entries.
const PARALLEL_ENTRIES: usize = 1 << 20;
/// The least number of multiplications that take long.
const LONG_WORK: f64 = 1e9;
/// The same for partial pivoting: the least order at which a full factor would.
const LONG_ORDER: usize = 1 << 11;
/// Solutions from factors with more growth than this get a step of iterative refinement.
const HARMLESS_GROWTH: f64 = 8.0;

/// The factors of the scaled matrix.
pub(super) struct Factored<T> {
    factors: Arc<dyn Factors<T>>,
    scales: Arc<Scales>,
    pivots: Pivots,
    verdict: OnceLock<Result<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pivots {
    /// On the diagonal, with triangular factors of this many entries.
    Diagonal(usize),
    Partial,
}

type Outcome<T> = sparsa_factor::Result<Box<dyn Factors<T>>>;

/// A pass over triangular factors with this analysis.
fn job_on<T>(analysis: &SymmetricAnalysis, matrix: Matrix<T>) -> Job {
    let depth = analysis.factor_len() / matrix.square.order();
    Job { long: analysis.work() >= LONG_WORK, parallel: depth >= PARALLEL_DEPTH }
}

impl<T: Field> Factored<T> {
    /// By Cholesky if that succeeds, and otherwise as [`Self::lu`].
    pub fn auto(ctx: &Context, matrix: Matrix<T>, determinant: bool) -> Result<Self> {
        match Self::cholesky(ctx, matrix) {
            Err(error) if matches!(error.kind(), ErrorKind::Solver(_)) => {
                Self::lu(ctx, matrix, determinant)
            }
            done => done,
        }
    }

    fn new(factors: Box<dyn Factors<T>>, scales: Arc<Scales>, pivots: Pivots) -> Self {
        Self { factors: factors.into(), scales, pivots, verdict: OnceLock::new() }
    }

    /// Runs `factorize` on the symmetric analysis, with `sides` triangular factors. There are none
    /// if it refuses a pivot.
    fn on_diagonal(
        ctx: &Context,
        (matrix, scales): (Matrix<T>, &Arc<Scales>),
        sides: f64,
        factorize: impl FnOnce(&Arc<SymmetricAnalysis>, Control) -> Outcome<T> + Send + 'static,
    ) -> Result<Option<Self>> {
        let analysis = matrix.square.symmetric(ctx)?.clone();
        let len = analysis.factor_len();
        memory::check(sides * len as f64, size_of::<T>())?;
        match job_on(&analysis, matrix).run(ctx, move |control| factorize(&analysis, control))? {
            Err(Failure::Pivot) => Ok(None),
            done => Ok(Some(Self::new(
                done.map_err(exhausted(len))?,
                scales.clone(),
                Pivots::Diagonal(len),
            ))),
        }
    }

    pub fn cholesky(ctx: &Context, matrix: Matrix<T>) -> Result<Self> {
        let (mut upper, roots) = matrix.hermitian()?;
        let scales = Arc::new(Scales::symmetric(roots)?);
        matrix.square.mirror()?.positions().enumerate().for_each(|(entry, (row, column))| {
            upper[entry] = scales.apply(upper[entry], row, column);
        });
        let found = Self::on_diagonal(ctx, (matrix, &scales), 1.0, move |analysis, control| {
            T::cholesky(analysis, &upper, control)
        });
        found?.ok_or_else(|| matrix.not_positive_definite())
    }

    /// With pivots on the diagonal where the pattern suits them and they prove stable, and
    /// otherwise with partial pivoting. With `determinant`, the factors can give that.
    pub fn lu(ctx: &Context, matrix: Matrix<T>, determinant: bool) -> Result<Self> {
        let (square, scales) = (matrix.square, Arc::new(Scales::general(matrix)?));
        if !matrix.diagonal()?.contains(&T::ZERO) && square.is_nearly_symmetric()? {
            let mirror = square.mirror()?;
            let mut pairs = memory::reserved(mirror.slots.len())?;
            mirror.positions().enumerate().for_each(|(entry, (row, column))| {
                let [own, image] = mirror.slots[entry].map(|slot| matrix.at(slot));
                pairs.push([scales.apply(own, row, column), scales.apply(image, column, row)]);
            });
            let found = Self::on_diagonal(ctx, (matrix, &scales), 2.0, move |analysis, control| {
                T::diagonal_lu(analysis, &pairs, control)
            });
            // With growth, only better pivots can tell a singular matrix from a delicate one.
            let is_sound = |factored: &Self| {
                factored.factors.growth() <= HARMLESS_GROWTH || factored.verify(matrix).is_ok()
            };
            if let Some(factored) = found?.filter(is_sound) {
                return Ok(factored);
            }
        }
        let Some(analysis) = square.lu(ctx)?.cloned() else {
            return Err(matrix.singular("so is every matrix with its pattern"));
        };
        let (columns, mut values) = (square.rows(true)?, memory::reserved(matrix.values.len())?);
        for column in 0..columns.count() {
            let entries = entries(columns, column);
            values
                .extend(entries.map(|(row, slot)| scales.apply(matrix.values[slot], row, column)));
        }
        let len = values.len();
        let job = Job {
            long: square.order() >= LONG_ORDER,
            parallel: !determinant && len >= PARALLEL_ENTRIES,
        };
        let factors = job.run(ctx, move |control| match determinant {
            true => T::lu_with_pivots(&analysis, &values),
            false => T::lu(&analysis, &values, control),
        })?;
        match factors {
            Err(Failure::Pivot) => Err(matrix.singular("a pivot is zero")),
            done => Ok(Self::new(done.map_err(exhausted(len))?, scales, Pivots::Partial)),
        }
    }

    /// About how many numbers the factors of a matrix with `entries` entries hold. faer does not
    /// tell the fill of partial pivoting, so that is a guess.
    pub fn len(&self, entries: usize) -> usize {
        match self.pivots {
            Pivots::Diagonal(len) => 2 * len,
            Pivots::Partial => 16 * entries,
        }
    }

    pub fn is_on_diagonal(&self) -> bool {
        self.pivots != Pivots::Partial
    }

    /// Fails if solutions from these factors would have no correct digit.
    pub fn verify(&self, matrix: Matrix<T>) -> Result<()> {
        self.verdict.get_or_init(|| self.probe(matrix)).clone()
    }

    /// Rounding hides the zero pivots of most singular matrices, so this solves for a random vector
    /// and looks at the answer.
    fn probe(&self, matrix: Matrix<T>) -> Result<()> {
        let (rows, failed) = (matrix.square.rows(false)?, exhausted(matrix.values.len()));
        let scaled_row = |row: usize| {
            entries(rows, row)
                .map(move |(j, slot)| (j, self.scales.apply(matrix.values[slot], row, j)))
        };
        let singular =
            || matrix.singular(format!("it has no inverse in the precision of {}", T::DTYPE));
        let mut b = memory::zeroed::<T>(rows.count())?;
        scramble(&mut b);
        let mut x = memory::collected(b.iter().copied())?;
        self.factors.solve(false, &mut x).map_err(&failed)?;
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
            self.factors.solve(true, &mut y).map_err(&failed)?;
            let terms = y.iter().enumerate().map(|(row, y)| {
                y.size() * scaled_row(row).map(|(j, a)| a.size() * x[j].size()).sum::<f64>()
            });
            let condition = terms.sum::<f64>() / dot(&x, &x).size();
            if condition.is_nan() || condition >= limit {
                return Err(singular());
            }
        }
        // Partial pivoting lets entries grow exponentially in rare cases.
        let is_solved = |(row, b): (usize, &T)| {
            let start = b.scaled(1.0 / size);
            let (gap, bound) = scaled_row(row)
                .fold((start, start.size()), |(gap, bound), (j, a)| {
                    (gap - a * x[j], bound + a.size())
                });
            gap.size() <= T::EPSILON.sqrt() * bound
        };
        if !self.is_on_diagonal() && !b.iter().enumerate().all(is_solved) {
            return Err(SolverError::Unstable { member: matrix.member }.into());
        }
        Ok(())
    }

    /// Solves for the columns of the row-major `b`.
    pub fn solve(
        &self,
        ctx: &Context,
        (matrix, transposed): (Matrix<T>, bool),
        b: &[T],
        x: &mut [T],
    ) -> Result<()> {
        self.substitute(ctx, transposed, b, x)?;
        if self.factors.growth() <= HARMLESS_GROWTH || b.is_empty() {
            return Ok(());
        }
        let (plan, width) = (&matrix.square.plan, b.len() / matrix.square.order());
        let view = if transposed { plan.by_column(ctx)? } else { plan.by_row(ctx)? };
        let (mut residual, mut change) = (memory::zeroed(b.len())?, memory::zeroed(b.len())?);
        spmm::spmm(ctx, view, width, matrix.values, x, &mut residual)?;
        residual.iter_mut().zip(b).for_each(|(product, &b)| *product = b - *product);
        self.substitute(ctx, transposed, &residual, &mut change)?;
        x.iter_mut().zip(change).for_each(|(x, change)| *x += change);
        Ok(())
    }

    fn substitute(&self, ctx: &Context, transposed: bool, b: &[T], x: &mut [T]) -> Result<()> {
        let [before, after] =
            [transposed, !transposed].map(|side| &self.scales.0[usize::from(side)]);
        let (order, width) = (before.len(), b.len() / before.len());
        let blocks = (0..width).step_by(BLOCK).map(|first| first..width.min(first + BLOCK));
        let mut columns = memory::zeroed::<T>(b.len())?;
        let inside = if ctx.task_count(4 * b.len()) > 1 { *ctx } else { ctx.serial() };
        inside.map(parts(&mut columns, blocks.clone().collect(), order), |(block, columns)| {
            ctx.check_interrupt()?;
            for (row, (b, &scale)) in b.chunks_exact(width).zip(before).enumerate() {
                for (k, b) in b[block.clone()].iter().enumerate() {
                    columns[k * order + row] = b.scaled(scale);
                }
            }
            self.factors.solve(transposed, columns).map_err(exhausted(columns.len()))
        })?;
        for block in blocks {
            for (row, (x, &scale)) in x.chunks_exact_mut(width).zip(after).enumerate() {
                block.clone().for_each(|k| x[k] = columns[k * order + row].scaled(scale));
            }
        }
        Ok(())
    }

    /// The determinant, as a number of modulus 1 and the logarithm of its modulus.
    ///
    /// Fails as [`Self::verify`] does, but only if a pivot is below `suspect`: some matrices without
    /// a usable inverse, such as triangular ones, have an accurate determinant.
    pub fn determinant(&self, matrix: Matrix<T>, suspect: f64) -> Result<(Complex64, f64)> {
        let mut twos = -self.scales.0.iter().flatten().map(|&scale| exponent(scale)).sum::<i64>();
        let (mut product, mut least) = (Complex64::ONE, f64::INFINITY);
        let known = self.factors.determinant(&mut |pivot| {
            least = least.min(pivot.size());
            product *= pivot.to_complex();
            twos += exponent(product.size());
            product *= scale_for(product.size());
        });
        if least < suspect {
            self.verify(matrix)?;
        }
        let modulus = product.norm();
        if !(known && modulus.is_normal()) {
            return Err(SolverError::Unstable { member: matrix.member }.into());
        }
        Ok((product / modulus, modulus.ln() + twos as f64 * LN_2))
    }

    /// Writes the transposed inverse on the pattern, if selected inversion applies, and says
    /// whether it does.
    pub fn selected_inverse(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        out: &mut [T],
    ) -> Result<bool> {
        let Pivots::Diagonal(len) = self.pivots else { return Ok(false) };
        memory::check(4.0 * len as f64, size_of::<T>())?;
        let (job, factors) = (job_on(matrix.square.symmetric(ctx)?, matrix), self.factors.clone());
        let pairs = job.run(ctx, move |control| factors.selected_inverse(control))?;
        let Some(pairs) = pairs.map_err(exhausted(len))? else { return Ok(false) };
        let mirror = matrix.square.mirror()?;
        mirror.positions().enumerate().for_each(|(entry, (row, column))| {
            for (side, (row, column)) in [(row, column), (column, row)].into_iter().enumerate() {
                if let Some(out) = out.get_mut(mirror.slots[entry][side]) {
                    *out = self.scales.apply(pairs[entry][side], row, column);
                }
            }
        });
        Ok(true)
    }
}
