//! The least-squares solver: the pseudo-inverse of the augmented system
//! `[I B; Bᴴ −D] [r; x] = [f; g]`, with a diagonal `D ≥ 0`.
//!
//! Every derivative is another solve with that system. CGLS is used where it reaches full accuracy
//! quickly, since the factors of a well-conditioned, irregular matrix may be dense. Otherwise the
//! system is factorised. Either way, a solution is returned only if its estimated error is small.

use std::sync::{Arc, OnceLock};

use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite, largest};

use super::cgls::{CglsFailure, PROMPT};
use super::rank::Decomposition;
use super::system::{AugmentedSystem, column_lengths};
use crate::matrix::csr::Csr;
use crate::matrix::scaling::{extremes, scale_for};
use crate::matrix::square::{SquarePattern, get_or_try_init};
use crate::matrix::vectors::copy;
use crate::matrix::view::Matrix;
use crate::solver::interface::{ApproximateSolve, LinearSolver, Prepared, Report, SolveTask};
use crate::solver::options::{Purpose, SolveOptions};

/// A matrix with fewer entries is factorised without trying CGLS first.
const SMALL: usize = 1 << 11;
/// How many multiplications of a factorisation take as long as one entry in one CGLS step.
const STEP_COST: f64 = 15.0;

/// The solver for an augmented system, whose `B` is the user's matrix, or its adjoint if that is
/// wide.
#[derive(Debug, PartialEq)]
pub(super) struct LeastSquares {
    /// The number of rows of `B`.
    pub rows: usize,
    pub is_wide: bool,
}

impl<T: Field> LinearSolver<T> for LeastSquares {
    fn prepare(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        _: &[Arc<dyn ApproximateSolve<T>>],
    ) -> Result<Box<dyn Prepared<T>>> {
        Ok(Box::new(PreparedLeastSquares::<T::Double>::new(ctx, matrix, self.rows)?))
    }

    fn check(&self, matrix: Matrix<T>) -> Result<()> {
        matrix.check_finite_augmented(self.rows, self.is_wide)
    }
}

/// One matrix, prepared for least-squares solves with any right-hand side.
struct PreparedLeastSquares<W> {
    /// This field and the next three are those of [`AugmentedSystem`], whose `B` is the given `B`
    /// times `scale`.
    sides: [Csr<W>; 2],
    damping: Vec<f64>,
    lengths: Vec<f64>,
    precision: f64,
    scale: f64,
    /// The given system has `unit · I` and `D / unit` on its diagonal.
    unit: f64,
    /// Whether the damping exceeds the rounding of some column, and so gives full rank.
    is_damped: bool,
    member: Option<usize>,
    /// The results of [`Decomposition::plain`] and [`Decomposition::new`], each computed on first
    /// use.
    direct: [OnceLock<Option<Decomposition<W>>>; 2],
    has_full_rank: OnceLock<bool>,
}

/// The two ways to compute an answer of type `R`, either of which may fail.
struct Attempts<'a, W, R> {
    /// Iterates with a budget of steps. The second argument says that the rank is probably
    /// deficient.
    iterate: &'a dyn Fn(usize, bool) -> Result<Result<R, CglsFailure>>,
    direct: &'a dyn Fn(&Decomposition<W>) -> Result<Option<R>>,
}

impl<W: Field> PreparedLeastSquares<W> {
    /// Splits the augmented `matrix`, in which `B` has this many `rows`.
    fn new<T: Field>(ctx: &Context, matrix: Matrix<T>, rows: usize) -> Result<Self> {
        let (whole, order) = (
            Csr::<W>::new(ctx, matrix.square.rows(false)?, |slot| matrix.values[slot].cast())?,
            matrix.square.order(),
        );
        let mut sides =
            [whole.block(ctx, 0..rows, rows..order)?, whole.block(ctx, rows..order, 0..rows)?];
        let unit = whole.values[0].real();
        let lower = |row: usize| whole.values[whole.lanes().range(row).end - 1].size();
        let damp = (rows..order).next().map_or(0.0, |row| lower(row).sqrt() * unit.abs().sqrt());
        let scale = scale_for(largest(&sides[0].values).max(1e-100 * damp));
        sides
            .iter_mut()
            .flat_map(|side| &mut side.values)
            .for_each(|value| *value = value.scaled(scale));
        let damping = (rows..order).map(|row| (lower(row) * scale) * (unit.abs() * scale));
        let (damping, (direct, has_full_rank)) = (memory::collected(damping)?, Default::default());
        let mut own = Self {
            lengths: column_lengths(&sides[1], &damping)?,
            sides,
            damping,
            precision: T::EPSILON,
            scale,
            unit,
            is_damped: false,
            member: matrix.member,
            direct,
            has_full_rank,
        };
        let used = (0..order - rows).filter(|&column| own.has_entries(column));
        let shortest = extremes(used.map(|column| own.lengths[column]))[0];
        own.is_damped = damp * scale > own.system().rounding() * shortest;
        Ok(own)
    }

    fn has_entries(&self, column: usize) -> bool {
        !self.sides[1].lanes().range(column).is_empty()
    }

    fn system(&self) -> AugmentedSystem<'_, W> {
        let (sides, precision) = (self.sides.each_ref(), self.precision);
        AugmentedSystem { sides, damping: &self.damping, lengths: &self.lengths, precision }
    }

    /// The pseudo-inverse solution for `f = 0` without damping, where a rank-deficient system has
    /// no exact solution: the minimum-norm `r` that brings `Bᴴ r` nearest to `g`, and the
    /// minimum-norm `x` with `B x = −r`.
    fn nearest(
        &self,
        ctx: &Context,
        given: &[W],
        budget: usize,
    ) -> Result<Result<Vec<W>, CglsFailure>> {
        let (system, rows) = (self.system(), self.sides[0].shape()[0]);
        let (damping, mut given) = (memory::zeroed(rows)?, copy(given)?);
        let (sides, lengths) =
            ([&self.sides[1], &self.sides[0]], column_lengths(&self.sides[0], &damping)?);
        given.rotate_left(rows);
        let adjoint = AugmentedSystem { sides, damping: &damping, lengths: &lengths, ..system };
        let found = adjoint.iterated(ctx, &given, budget, true)?;
        let Ok(mut r) = found else { return Ok(found) };
        r.rotate_right(rows);
        r[rows..].fill(W::ZERO);
        Ok(system.iterated(ctx, &r, budget, true)?.map(|image| {
            r[rows..].iter_mut().zip(&image[rows..]).for_each(|(x, &own)| *x = -own);
            r
        }))
    }

    /// The first answer that one of the `attempts` finds. They are tried in the order of their
    /// likely cost.
    fn first_answer<R>(
        &self,
        ctx: &Context,
        square: &SquarePattern,
        attempts: Attempts<W, R>,
    ) -> Result<Option<R>> {
        let (bound, entries) = ((self.system(), square), square.slots.len());
        let (iterate, columns) = (attempts.iterate, self.damping.len());
        let direct = |made: &Option<_>| made.as_ref().map_or(Ok(None), attempts.direct);
        if entries >= SMALL {
            let mut found = iterate(PROMPT, false)?;
            if matches!(found, Err(CglsFailure::Slow)) {
                let affordable = square.symmetric(ctx)?.work() / (STEP_COST * entries as f64);
                if affordable > 2.0 * PROMPT as f64 {
                    found = iterate(affordable as usize, false)?;
                }
            }
            if let Ok(answer) = found {
                return Ok(Some(answer));
            }
        }
        let plain =
            get_or_try_init(&self.direct[0], || Decomposition::plain(ctx, bound, self.is_damped))?;
        if let Some(answer) = direct(plain)? {
            return Ok(Some(answer));
        }
        // The remaining factorisations delay many pivots, so iterate first. This budget is enough
        // for a grid.
        if entries >= SMALL
            && let Ok(answer) =
                iterate((4 * PROMPT + 20 * columns.isqrt()).min(10 * columns), true)?
        {
            return Ok(Some(answer));
        }
        match direct(get_or_try_init(&self.direct[1], || {
            Decomposition::new(ctx, bound, self.is_damped)
        })?)? {
            None => Ok(iterate((4 * columns).max(4 * PROMPT), true)?.ok()),
            answer => Ok(answer),
        }
    }

    /// Solves for one right-hand side.
    fn column(&self, ctx: &Context, square: &SquarePattern, given: &[W]) -> Result<Vec<W>> {
        let system = self.system();
        // `f = 0` in the solution for a wide matrix, but also in a gradient for a tall one.
        let may_be_inconsistent =
            largest(&given[..system.rows()]) == 0.0 && largest(&self.damping) == 0.0;
        let iterate = |budget: usize, is_suspect: bool| {
            let found = match is_suspect && may_be_inconsistent {
                true => Err(CglsFailure::Deficient),
                false => system.iterated(ctx, given, budget, !self.is_damped)?,
            };
            match found {
                Err(CglsFailure::Deficient) if may_be_inconsistent => {
                    self.nearest(ctx, given, budget)
                }
                found => Ok(found),
            }
        };
        let direct = |direct: &Decomposition<W>| {
            let found = direct.solve(ctx, system, given)?;
            Ok(found.filter(|found| found.error <= system.target()).map(|found| found.solution))
        };
        let found =
            self.first_answer(ctx, square, Attempts { iterate: &iterate, direct: &direct })?;
        found.ok_or_else(|| {
            let (subject, advice) = (
                "the least-squares solution",
                "the matrix is nearly rank deficient, or its weights differ too much; pass damp, or a larger one",
            );
            SolverError::Unresolved { member: self.member, subject, advice }.into()
        })
    }

    /// Fails if the matrix lacks full rank, since the minimum-norm solution is then discontinuous
    /// in its entries.
    fn check_full_rank(&self, ctx: &Context, square: &SquarePattern) -> Result<()> {
        let decide = || {
            let is_zero = |column: usize| self.lengths[column] == 0.0 && self.has_entries(column);
            if self.is_damped || (0..self.lengths.len()).any(is_zero) {
                return Ok(self.is_damped);
            }
            let iterate = |budget: usize, _| {
                Ok(match self.system().probe(ctx, budget)? {
                    Err(CglsFailure::Deficient) => Ok(false),
                    found => found.map(|_| true),
                })
            };
            let direct = |direct: &Decomposition<W>| Ok(Some(direct.nulls.is_empty()));
            Ok(self.first_answer(ctx, square, Attempts { iterate: &iterate, direct: &direct })?
                == Some(true))
        };
        // A matrix that stores nothing has no entry in which the solution could jump.
        if self.sides[0].values.is_empty() || *get_or_try_init(&self.has_full_rank, decide)? {
            return Ok(());
        }
        let reason = "it lacks full rank, so the solution has a derivative in b alone; pass damp, or detach A".into();
        Err(SolverError::Singular { member: self.member, reason }.into())
    }
}

impl<T: Field<Double = W>, W: Field> Prepared<T> for PreparedLeastSquares<W> {
    fn bytes(&self, _: usize) -> usize {
        let direct = self.direct.iter().filter_map(OnceLock::get).flatten();
        let values = 4 * self.sides[0].values.len() + direct.map(Decomposition::len).sum::<usize>();
        values * size_of::<W>()
    }

    fn solve(&self, ctx: &Context, task: SolveTask<T>, x: &mut [T]) -> Result<Report> {
        let SolveOptions { transposed, purpose, .. } = task.options;
        let (square, b) = (task.matrix.square, task.b);
        let (order, conjugated) =
            (square.order(), |value: W| if transposed { value.conjugate() } else { value });
        let (width, rows) = (b.len() / order, self.sides[0].shape()[0]);
        if purpose == Purpose::MatrixDerivative {
            self.check_full_rank(ctx, square)?;
        }
        for k in 0..width {
            let mut given = memory::collected(
                b[k..].iter().step_by(width).map(|value| conjugated(value.cast())),
            )?;
            let out = x[k..].iter_mut().step_by(width);
            if !all_finite(&given) {
                out.for_each(|x| *x = T::nan());
                continue;
            }
            // An unknown that appears in no equation stays zero.
            for (g, &length) in given[rows..].iter_mut().zip(&self.lengths) {
                *g = g.scaled(if length > 0.0 { self.scale * self.unit } else { 0.0 });
            }
            let size = scale_for(largest(&given));
            given.iter_mut().for_each(|value| *value = value.scaled(size));
            let is_zero = largest(&given) == 0.0;
            let solution = if is_zero { given } else { self.column(ctx, square, &given)? };
            for (row, (x, value)) in out.zip(solution).enumerate() {
                let factor = if row < rows { 1.0 / self.unit } else { self.scale };
                *x = conjugated(value).scaled(1.0 / size).scaled(factor).cast();
            }
        }
        Ok(Report::default())
    }
}
