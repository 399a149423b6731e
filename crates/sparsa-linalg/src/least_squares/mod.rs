//! Least squares, as the pseudo-inverse of the augmented system `[I B; Bᴴ −D] [r; x] = [f; g]` with a
//! diagonal `D ≥ 0`.
//!
//! Every derivative is another such solve. Conjugate gradients serve where they reach full accuracy
//! quickly, since the factors of a well conditioned, irregular matrix may be dense. Otherwise the system
//! is factorised. Either way a solution is returned only if its estimated error is small.

mod cgls;
mod equilibration;
mod factors;
mod normal;
mod rank;
mod system;
mod triangle;

use std::sync::OnceLock;

use cgls::{Failure, PROMPT};
use rank::Decomposition;
use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite, largest};
use system::{System, column_lengths, extremes};

use crate::csr::Csr;
use crate::matrix::Matrix;
use crate::method::Purpose;
use crate::scales::scale_for;
use crate::square::{Square, once};
use crate::vectors::copy;

/// A matrix with fewer entries is factorised at once.
const SMALL: usize = 1 << 11;
/// How many multiplications of a factorisation take as long as one entry in one step.
const STEP_COST: f64 = 15.0;

/// The least-squares problems of one matrix.
pub(super) struct Augmented<W> {
    /// These four are those of [`System`], whose `B` is the given one times `scale`.
    sides: [Csr<W>; 2],
    damping: Vec<f64>,
    lengths: Vec<f64>,
    precision: f64,
    scale: f64,
    /// The given system has this multiple of `I`, and `D` divided by it.
    unit: f64,
    /// Whether the damping exceeds the rounding of some column, and so gives full rank.
    is_damped: bool,
    member: Option<usize>,
    /// Without any scaling of `I`, and with all that may help. None if it does not serve.
    direct: [OnceLock<Option<Decomposition<W>>>; 2],
    has_full_rank: OnceLock<bool>,
}

/// The ways to an answer of type `R`, each of which may fail.
struct Attempts<'a, W, R> {
    /// By an iteration with a budget of steps. The flag says that the rank is probably deficient.
    iterate: &'a dyn Fn(usize, bool) -> Result<Result<R, Failure>>,
    direct: &'a dyn Fn(&Decomposition<W>) -> Result<Option<R>>,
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

    /// About how many numbers it holds.
    pub fn len(&self) -> usize {
        let direct = self.direct.iter().filter_map(OnceLock::get).flatten();
        4 * self.sides[0].values.len() + direct.map(Decomposition::len).sum::<usize>()
    }

    fn has_entries(&self, column: usize) -> bool {
        !self.sides[1].lanes().range(column).is_empty()
    }

    fn system(&self) -> System<'_, W> {
        let (sides, precision) = (self.sides.each_ref(), self.precision);
        System { sides, damping: &self.damping, lengths: &self.lengths, precision }
    }

    /// For `f = 0` and no damping, the shortest `r` that brings `Bᴴ r` nearest to `g`, and the shortest `x` with
    /// `B x = −r`. Without full rank the system has no solution, and this is what its pseudo-inverse gives.
    fn nearest(
        &self,
        ctx: &Context,
        given: &[W],
        budget: usize,
    ) -> Result<Result<Vec<W>, Failure>> {
        let (system, rows) = (self.system(), self.sides[0].shape()[0]);
        let (damping, mut given) = (memory::zeroed(rows)?, copy(given)?);
        let (sides, lengths) =
            ([&self.sides[1], &self.sides[0]], column_lengths(&self.sides[0], &damping)?);
        given.rotate_left(rows);
        let adjoint = System { sides, damping: &damping, lengths: &lengths, ..system };
        let found = adjoint.iterated(ctx, &given, budget, true)?;
        let Ok(mut r) = found else { return Ok(found) };
        r.rotate_right(rows);
        r[rows..].fill(W::ZERO);
        Ok(system.iterated(ctx, &r, budget, true)?.map(|image| {
            r[rows..].iter_mut().zip(&image[rows..]).for_each(|(x, &own)| *x = -own);
            r
        }))
    }

    /// The first answer of the `attempts`, which are made in the order of their likely cost.
    fn first<R>(
        &self,
        ctx: &Context,
        square: &Square,
        attempts: Attempts<W, R>,
    ) -> Result<Option<R>> {
        let (bound, entries) = ((self.system(), square), square.slots.len());
        let (iterate, columns) = (attempts.iterate, self.damping.len());
        let direct = |made: &Option<_>| made.as_ref().map_or(Ok(None), attempts.direct);
        if entries >= SMALL {
            let mut found = iterate(PROMPT, false)?;
            if matches!(found, Err(Failure::Slow)) {
                let affordable = square.symmetric(ctx)?.work() / (STEP_COST * entries as f64);
                if affordable > 2.0 * PROMPT as f64 {
                    found = iterate(affordable as usize, false)?;
                }
            }
            if let Ok(answer) = found {
                return Ok(Some(answer));
            }
        }
        let plain = once(&self.direct[0], || Decomposition::plain(ctx, bound, self.is_damped))?;
        if let Some(answer) = direct(plain)? {
            return Ok(Some(answer));
        }
        // The other factorisations delay many pivots. This many steps are enough for a grid.
        if entries >= SMALL
            && let Ok(answer) =
                iterate((4 * PROMPT + 20 * columns.isqrt()).min(10 * columns), true)?
        {
            return Ok(Some(answer));
        }
        match direct(once(&self.direct[1], || Decomposition::new(ctx, bound, self.is_damped))?)? {
            None => Ok(iterate((4 * columns).max(4 * PROMPT), true)?.ok()),
            answer => Ok(answer),
        }
    }

    fn column(&self, ctx: &Context, square: &Square, given: &[W]) -> Result<Vec<W>> {
        let system = self.system();
        let may_be_inconsistent =
            largest(&given[..system.rows()]) == 0.0 && largest(&self.damping) == 0.0;
        let iterate = |budget: usize, is_suspect: bool| {
            let found = match is_suspect && may_be_inconsistent {
                true => Err(Failure::Deficient),
                false => system.iterated(ctx, given, budget, !self.is_damped)?,
            };
            match found {
                Err(Failure::Deficient) if may_be_inconsistent => self.nearest(ctx, given, budget),
                found => Ok(found),
            }
        };
        let direct = |direct: &Decomposition<W>| {
            let found = direct.solve(ctx, system, given)?;
            Ok(found.filter(|found| found.error <= system.target()).map(|found| found.solution))
        };
        let found = self.first(ctx, square, Attempts { iterate: &iterate, direct: &direct })?;
        found.ok_or_else(|| {
            let (subject, advice) = (
                "the least-squares solution",
                "the matrix is nearly rank deficient, or its weights differ too much; pass damp, or a larger one",
            );
            SolverError::Unresolved { member: self.member, subject, advice }.into()
        })
    }

    /// Refuses a matrix without full rank: the shortest solution jumps when its entries change.
    fn check_full_rank(&self, ctx: &Context, square: &Square) -> Result<()> {
        let decide = || {
            let is_zero = |column: usize| self.lengths[column] == 0.0 && self.has_entries(column);
            if self.is_damped || (0..self.lengths.len()).any(is_zero) {
                return Ok(self.is_damped);
            }
            let iterate = |budget: usize, _| {
                Ok(match self.system().probe(ctx, budget)? {
                    Err(Failure::Deficient) => Ok(false),
                    found => found.map(|_| true),
                })
            };
            let direct = |direct: &Decomposition<W>| Ok(Some(direct.nulls.is_empty()));
            Ok(self.first(ctx, square, Attempts { iterate: &iterate, direct: &direct })?
                == Some(true))
        };
        if *once(&self.has_full_rank, decide)? {
            return Ok(());
        }
        let reason = "it lacks full rank, so the solution has a derivative in b alone; pass damp, or detach A".into();
        Err(SolverError::Singular { member: self.member, reason }.into())
    }

    /// Solves for the columns of the row-major `b`.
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
        let (width, rows) = (b.len() / order, self.sides[0].shape()[0]);
        if purpose == Purpose::MatrixDerivative {
            self.check_full_rank(ctx, square)?;
        }
        for k in 0..width {
            let mut given =
                memory::collected(b[k..].iter().step_by(width).map(|value| turned(value.cast())))?;
            let out = x[k..].iter_mut().step_by(width);
            if !all_finite(&given) {
                out.for_each(|x| *x = T::nan());
                continue;
            }
            // An unknown that no equation has stays zero.
            for (g, &length) in given[rows..].iter_mut().zip(&self.lengths) {
                *g = g.scaled(if length > 0.0 { self.scale * self.unit } else { 0.0 });
            }
            let size = scale_for(largest(&given));
            given.iter_mut().for_each(|value| *value = value.scaled(size));
            let is_zero = largest(&given) == 0.0;
            let solution = if is_zero { given } else { self.column(ctx, square, &given)? };
            for (row, (x, value)) in out.zip(solution).enumerate() {
                let factor = if row < rows { 1.0 / self.unit } else { self.scale };
                *x = turned(value).scaled(1.0 / size).scaled(factor).cast();
            }
        }
        Ok(())
    }
}
