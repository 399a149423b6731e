//! A factorised matrix whose results are checked against the matrix as it was given.
//!
//! The *first* factors are the fastest that seem to suit the matrix. If they fail a check,
//! *fallback* factors take over: LU in double precision after a weighted matching, first with
//! threshold pivoting and then with the largest pivots. Each result starts from the first factors
//! again, so it does not depend on what was computed before.

use std::any::Any;
use std::sync::OnceLock;

use sparsa_base::error::{Error, Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite};

use super::backward_error::{ScaledSystem, read_columns, write_columns};
use super::condition::{Precision, Probe, probe};
use super::pivoting::THRESHOLD;
use super::scaled::{Determinant, FactorKind, ScaledFactors};
use super::scales::Scales;
use crate::matrix::error::{is_singular, keep_numerical};
use crate::matrix::square::get_or_try_init;
use crate::matrix::view::Matrix;
use crate::solver::interface::{Prepared, Report, SolveTask};

/// The pivot threshold of each level of fallback.
const THRESHOLDS: [f64; 2] = [THRESHOLD, 1.0];

pub(crate) struct CheckedFactors<T: Field> {
    /// `None` if they met a zero pivot, or were not worth trying.
    first: Option<Attempt<T>>,
    /// The values of the matrix in double precision, for the fallbacks.
    wide: OnceLock<Vec<T::Double>>,
    fallbacks: [Deferred<T::Double>; 2],
    /// The factors that give entries of the inverse.
    for_inverse: OnceLock<Choice>,
}

/// Factors, with their trial solve and their determinant, each computed on first use.
struct Attempt<T> {
    factors: ScaledFactors<T>,
    probe: OnceLock<Result<Probe>>,
    determinant: OnceLock<Determinant>,
}

/// Factors that are computed on first use. They are `None` if they met a zero pivot.
type Deferred<W> = OnceLock<Option<Box<Attempt<W>>>>;

/// Fallback factors, with the matrix in their precision.
type Fallback<'a, W> = (&'a Attempt<W>, Matrix<'a, W>);

/// The level of the fallback that gives a result, or `None` for the first factors.
type Choice = Option<usize>;

/// The factors that a [`Choice`] refers to.
enum Chosen<'a, T: Field> {
    First(&'a Attempt<T>),
    Fallback(Fallback<'a, T::Double>),
}

/// The error for an operation that needs factors, if its method is iterative.
pub(crate) fn direct_method_needed() -> Error {
    Error::value("method", "an iteration", "it must be auto, cholesky, ldl or lu")
}

impl<W: Field> Attempt<W> {
    fn new(factors: ScaledFactors<W>) -> Self {
        Self { factors, probe: OnceLock::new(), determinant: OnceLock::new() }
    }

    /// The trial solve for a matrix that the user gave in the type `T`, or its numerical failure.
    fn probe<T: Field>(&self, ctx: &Context, matrix: Matrix<W>) -> Result<&Result<Probe>> {
        let precision = Precision::of::<T>();
        get_or_try_init(&self.probe, || {
            keep_numerical(probe(ctx, matrix, &self.factors, precision))
        })
    }

    fn determinant(&self) -> Result<Determinant> {
        get_or_try_init(&self.determinant, || self.factors.determinant()).copied()
    }
}

impl<T: Field> CheckedFactors<T> {
    /// Starts from the `first` factors, or if there are none from the fallbacks.
    pub fn new(first: Option<ScaledFactors<T>>) -> Self {
        let (wide, fallbacks, for_inverse) = Default::default();
        Self { first: first.map(Attempt::new), wide, fallbacks, for_inverse }
    }

    /// The factors behind `prepared`. Fails if its solver is not a direct method.
    pub fn of(prepared: &dyn Prepared<T>) -> Result<&Self> {
        (prepared as &dyn Any).downcast_ref().ok_or_else(direct_method_needed)
    }

    /// The kind of the first factors.
    pub fn kind(&self) -> Option<FactorKind> {
        self.first.as_ref().map(|first| first.factors.kind)
    }

    /// The fallback at this `level`. A zero pivot there means that the matrix is singular.
    fn fallback<'a>(
        &'a self,
        ctx: &Context,
        matrix: Matrix<'a, T>,
        level: usize,
    ) -> Result<Fallback<'a, T::Double>> {
        let widened = || memory::collected(matrix.values.iter().map(|value| value.cast()));
        let values = get_or_try_init(&self.wide, widened)?;
        let wide = Matrix { square: matrix.square, values, member: matrix.member };
        let make = || {
            let factors = ScaledFactors::weighted_lu(ctx, wide, THRESHOLDS[level])?;
            Ok(factors.map(Attempt::new).map(Box::new))
        };
        let attempt = get_or_try_init(&self.fallbacks[level], make)?.as_deref();
        Ok((attempt.ok_or_else(|| matrix.singular("a pivot is zero"))?, wide))
    }

    /// The first fallback from this `level` on that passes its trial solve, with its own level.
    fn usable_fallback<'a>(
        &'a self,
        ctx: &Context,
        matrix: Matrix<'a, T>,
        level: usize,
    ) -> Result<(usize, Fallback<'a, T::Double>)> {
        for level in level..THRESHOLDS.len() {
            let (attempt, wide) = self.fallback(ctx, matrix, level)?;
            match attempt.probe::<T>(ctx, wide)? {
                Ok(_) => return Ok((level, (attempt, wide))),
                Err(error) if is_singular(error) => return Err(error.clone()),
                Err(_) => {}
            }
        }
        Err(SolverError::Unstable { member: matrix.member }.into())
    }

    /// The first factors, if they pass their trial solve. Only Cholesky factors can prove by
    /// themselves that the matrix is singular, since their pivots do not depend on its scaling.
    fn usable_first(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
    ) -> Result<Option<(&ScaledFactors<T>, Probe)>> {
        let Some(first) = &self.first else { return Ok(None) };
        let is_cholesky = first.factors.kind == FactorKind::Cholesky;
        match first.probe::<T>(ctx, matrix)? {
            // So large a solution is due to singularity or to scaling, and better scales tell which.
            Ok(probe) if !is_cholesky && probe.size * T::EPSILON > 1.0 => Ok(None),
            Ok(probe) => Ok(Some((&first.factors, *probe))),
            Err(error) if is_cholesky => Err(error.clone()),
            Err(_) => Ok(None),
        }
    }

    /// Fails if the matrix is singular, or if no factors are accurate enough to tell.
    pub fn verify(&self, ctx: &Context, matrix: Matrix<T>) -> Result<()> {
        match self.usable_first(ctx, matrix)? {
            Some(_) => Ok(()),
            None => self.usable_fallback(ctx, matrix, 0).map(drop),
        }
    }

    /// The kind and the entries of the factors that a solve starts with.
    pub fn in_use(&self, ctx: &Context, matrix: Matrix<T>) -> Result<(FactorKind, Option<usize>)> {
        if let Some((first, _)) = self.usable_first(ctx, matrix)? {
            return Ok((first.kind, first.entries()));
        }
        let factors = &self.usable_fallback(ctx, matrix, 0)?.1.0.factors;
        Ok((factors.kind, factors.entries()))
    }

    /// The number of negative eigenvalues, if the first factors are Hermitian and pass their trial solve.
    pub fn negative_pivots(&self, ctx: &Context, matrix: Matrix<T>) -> Result<Option<usize>> {
        Ok(self.usable_first(ctx, matrix)?.and_then(|first| first.0.negative_pivots()))
    }

    /// Turns the standard normal columns of the row-major `z` into draws whose covariance is `A⁻¹`.
    pub fn sample(&self, ctx: &Context, matrix: Matrix<T>, z: &[T], x: &mut [T]) -> Result<()> {
        self.verify(ctx, matrix)?;
        let first = self.usable_first(ctx, matrix)?;
        first.ok_or_else(|| matrix.not_positive_definite())?.0.sample(ctx, matrix, z, x)
    }

    fn chosen<'a>(
        &'a self,
        ctx: &Context,
        matrix: Matrix<'a, T>,
        choice: Choice,
    ) -> Result<Chosen<'a, T>> {
        match (choice, &self.first) {
            (None, Some(first)) => Ok(Chosen::First(first)),
            _ => self.fallback(ctx, matrix, choice.unwrap_or(0)).map(Chosen::Fallback),
        }
    }

    /// Chooses factors for a result that cannot be refined. The first factors are chosen if they
    /// pass `is_fit` and are accurate without refinement.
    fn choose_accurate(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        is_fit: impl Fn(&ScaledFactors<T>) -> Result<bool>,
    ) -> Result<Choice> {
        if let Some(first) = &self.first
            && first.factors.kind != FactorKind::Partial
            && is_fit(&first.factors)?
        {
            let least_pivot = first.determinant()?.least_pivot;
            let is_accurate = if first.factors.kind == FactorKind::Cholesky {
                // Only more precision can improve on Cholesky, which matters if a pivot may be pure
                // rounding error.
                let noise = 64.0 * T::EPSILON * (matrix.order() as f64).sqrt();
                T::EPSILON == f64::EPSILON || least_pivot >= noise
            } else {
                // A small pivot means that the matrix is ill conditioned, or badly scaled.
                let allowed = T::EPSILON.powf(0.7).min(64.0 * T::EPSILON * matrix.order() as f64);
                least_pivot >= T::EPSILON.powf(0.25).max(1e-3)
                    && matches!(first.probe::<T>(ctx, matrix)?, Ok(probe) if probe.error <= allowed)
            };
            if is_accurate {
                return Ok(None);
            }
        }
        for level in 0..THRESHOLDS.len() {
            let (attempt, wide) = self.fallback(ctx, matrix, level)?;
            // A numerically singular matrix, such as a triangular one, may have an accurate
            // determinant.
            match attempt.probe::<T>(ctx, wide)? {
                Ok(probe) if probe.error > T::EPSILON.sqrt() => {}
                Err(error) if !is_singular(error) => {}
                _ => return Ok(Some(level)),
            }
        }
        Err(SolverError::Unstable { member: matrix.member }.into())
    }

    /// The determinant. If a pivot is below `suspect`, it also fails where [`Self::verify`] does.
    pub fn determinant(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        suspect: f64,
    ) -> Result<Determinant> {
        let choice = self.choose_accurate(ctx, matrix, |_| Ok(true))?;
        let found = match self.chosen(ctx, matrix, choice)? {
            Chosen::First(first) => first.determinant()?,
            Chosen::Fallback((attempt, _)) => attempt.determinant()?,
        };
        if found.least_pivot < suspect {
            self.verify(ctx, matrix)?;
        }
        if !all_finite(&[found.phase]) {
            return Err(SolverError::Unstable { member: matrix.member }.into());
        }
        Ok(found)
    }

    /// The factors for entries of the inverse. Their errors are small relative to the largest entry
    /// of the scaled inverse, which bounds the unscaled errors well only if the scales are alike.
    fn for_inverse<'a>(&'a self, ctx: &Context, matrix: Matrix<'a, T>) -> Result<Chosen<'a, T>> {
        let is_fit = |first: &ScaledFactors<T>| {
            let is_hermitian = matches!(first.kind, FactorKind::Cholesky | FactorKind::Ldl);
            let is_symmetric = is_hermitian || first.kind == FactorKind::Symmetric;
            Ok((first.kind == FactorKind::Cholesky
                || first.scales.spread() <= T::EPSILON.powf(-0.4))
                && (!is_symmetric || matrix.has_symmetric_inverse(is_hermitian)?))
        };
        let choice = get_or_try_init(&self.for_inverse, || {
            self.verify(ctx, matrix)?;
            self.choose_accurate(ctx, matrix, is_fit)
        })?;
        self.chosen(ctx, matrix, *choice)
    }

    /// Scales that suit the inverse, and an estimate of the largest entry of the scaled inverse.
    pub(super) fn inverse_scales<'a>(
        &'a self,
        ctx: &Context,
        matrix: Matrix<'a, T>,
    ) -> Result<(&'a Scales, f64)> {
        let (scales, probe) = match self.for_inverse(ctx, matrix)? {
            Chosen::First(first) => (&first.factors.scales, first.probe::<T>(ctx, matrix)?),
            Chosen::Fallback((own, wide)) => (&own.factors.scales, own.probe::<T>(ctx, wide)?),
        };
        Ok((scales, probe.clone()?.size))
    }

    /// Writes `A⁻ᵀ` on the pattern of `A`.
    pub fn selected_inverse(&self, ctx: &Context, matrix: Matrix<T>, out: &mut [T]) -> Result<()> {
        match self.for_inverse(ctx, matrix)? {
            Chosen::First(first) => first.factors.selected_inverse(ctx, matrix, out),
            Chosen::Fallback((attempt, wide)) => {
                let mut found = memory::zeroed(out.len())?;
                attempt.factors.selected_inverse(ctx, wide, &mut found)?;
                out.iter_mut().zip(found).for_each(|(out, value)| *out = value.cast());
                Ok(())
            }
        }
    }
}

impl<T: Field> Prepared<T> for CheckedFactors<T> {
    /// Brings each column to a small componentwise backward error, or fails.
    fn solve(&self, ctx: &Context, task: SolveTask<T>, x: &mut [T]) -> Result<Report> {
        let (matrix, b, transposed) = (task.matrix, task.b, task.options.transposed);
        self.verify(ctx, matrix)?;
        let order = matrix.order();
        let mut unmet = match self.usable_first(ctx, matrix)? {
            Some((first, _)) if !b.is_empty() => {
                ScaledSystem::new(matrix, first, transposed)?.solve(ctx, b, x)?
            }
            _ => memory::collected(0..b.len() / order)?,
        };
        let mut level = 0;
        while !unmet.is_empty() {
            if level > 0 && !all_finite(&read_columns::<T, T>(x, order, &unmet)?) {
                return Err(SolverError::Overflow { member: matrix.member }.into());
            }
            let (used, (attempt, wide)) = self.usable_fallback(ctx, matrix, level)?;
            let b = read_columns::<T, T::Double>(b, order, &unmet)?;
            let mut found = memory::zeroed(b.len())?;
            let system = ScaledSystem::new(wide, &attempt.factors, transposed)?;
            let failed = system.solve(ctx, &b, &mut found)?;
            write_columns(&found, &unmet, x);
            (unmet, level) = (failed.into_iter().map(|k| unmet[k]).collect(), used + 1);
        }
        Ok(Report::default())
    }

    /// Substitutes without refinement if the first factors are accurate, so that it is a linear
    /// map.
    fn approximate(&self, ctx: &Context, task: SolveTask<T>, x: &mut [T]) -> Result<()> {
        match self.usable_first(ctx, task.matrix)? {
            Some((first, probe)) if probe.error <= T::EPSILON.sqrt() => {
                first.substitute(ctx, task.options.transposed, task.b, x)
            }
            _ => self.solve(ctx, task, x).map(drop),
        }
    }

    fn bytes(&self, entries: usize) -> usize {
        let fallbacks = self.fallbacks.iter().filter_map(|fallback| fallback.get()?.as_ref());
        self.first.iter().map(|first| first.factors.bytes(entries)).sum::<usize>()
            + fallbacks.map(|attempt| attempt.factors.bytes(entries)).sum::<usize>()
            + self.wide.get().map_or(0, |wide| size_of_val(&wide[..]))
    }
}
