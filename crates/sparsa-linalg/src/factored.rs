//! A factorised matrix whose results are checked against the matrix as it was given.
//!
//! The first factors are the fastest that seem to suit it. Where they fail a check, safer ones take over: LU in
//! double precision after a weighted matching, and then the same with the largest pivots. Each result starts from
//! the first factors again, so it does not depend on what was asked before.

use std::sync::OnceLock;

use sparsa_base::error::{ErrorKind, Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite};

use crate::backward_error::{System, gathered, scatter};
use crate::condition::{Precision, Probe, probe};
use crate::direct::THRESHOLD;
use crate::error::{is_numerical, is_singular};
use crate::matrix::Matrix;
use crate::pivoted::{Determinant, Kind, Pivoted};
use crate::scales::Scales;
use crate::square::once;

/// The pivot threshold of each of the safer factorisations.
const THRESHOLDS: [f64; 2] = [THRESHOLD, 1.0];

pub(super) struct Factored<T: Field> {
    /// None if they met a zero pivot, or were not worth trying.
    first: Option<Attempt<T>>,
    /// The values of the matrix in double precision, for the safer factors.
    wide: OnceLock<Vec<T::Double>>,
    safer: [Deferred<T::Double>; 2],
}

/// Factors, with the outcome of their probe once that is needed.
struct Attempt<T> {
    pivoted: Pivoted<T>,
    probe: OnceLock<Result<Probe>>,
}

/// Factors that are made when first needed. None is for a zero pivot.
type Deferred<W> = OnceLock<Option<Box<Attempt<W>>>>;

/// Safer factors, with the matrix in their precision.
type Safer<'a, W> = (&'a Attempt<W>, Matrix<'a, W>);

/// The factors that give a determinant or an inverse.
enum Chosen<'a, T: Field> {
    First(&'a Attempt<T>),
    Safer(Safer<'a, T::Double>),
}

/// Keeps a numerical failure as a value, and passes on any other.
fn numerical<R>(result: Result<R>) -> Result<Result<R>> {
    match result {
        Err(error) if !is_numerical(&error) => Err(error),
        result => Ok(result),
    }
}

impl<W: Field> Attempt<W> {
    fn new(pivoted: Pivoted<W>) -> Self {
        Self { pivoted, probe: OnceLock::new() }
    }

    /// The probe of a matrix that the user gave in the type `T`, or its numerical failure.
    fn probe<T: Field>(&self, ctx: &Context, matrix: Matrix<W>) -> Result<&Result<Probe>> {
        once(&self.probe, || numerical(probe(ctx, matrix, &self.pivoted, Precision::of::<T>())))
    }
}

impl<T: Field> Factored<T> {
    /// Starts from these factors, or without any from the safer ones.
    pub fn new(first: Option<Pivoted<T>>) -> Self {
        Self { first: first.map(Attempt::new), wide: OnceLock::new(), safer: Default::default() }
    }

    /// By the first of Cholesky, LDLᴴ and LU that suits the matrix. With `pivots`, the factors show those.
    pub fn auto(ctx: &Context, matrix: Matrix<T>, pivots: bool) -> Result<Self> {
        match Self::cholesky(ctx, matrix) {
            Err(error) => match error.kind() {
                ErrorKind::Solver(SolverError::NotPositiveDefinite { .. }) => {
                    Self::ldl(ctx, matrix)
                }
                ErrorKind::Solver(_) => Self::lu(ctx, matrix, pivots),
                _ => Err(error),
            },
            done => done,
        }
    }

    pub fn cholesky(ctx: &Context, matrix: Matrix<T>) -> Result<Self> {
        Pivoted::cholesky(ctx, matrix).map(Some).map(Self::new)
    }

    pub fn ldl(ctx: &Context, matrix: Matrix<T>) -> Result<Self> {
        Pivoted::ldl(ctx, matrix).map(Self::new)
    }

    /// With `pivots`, the factors show those.
    pub fn lu(ctx: &Context, matrix: Matrix<T>, pivots: bool) -> Result<Self> {
        Pivoted::lu(ctx, matrix, pivots).map(Self::new)
    }

    /// That of the first factors.
    pub fn kind(&self) -> Option<Kind> {
        self.first.as_ref().map(|first| first.pivoted.kind)
    }

    /// About how many bytes it holds, for a matrix with so many `entries`.
    pub fn bytes(&self, entries: usize) -> usize {
        let safer = self.safer.iter().filter_map(|safer| safer.get()?.as_ref());
        self.first.iter().map(|first| first.pivoted.bytes(entries)).sum::<usize>()
            + safer.map(|safer| safer.pivoted.bytes(entries)).sum::<usize>()
            + self.wide.get().map_or(0, |wide| size_of_val(&wide[..]))
    }

    /// The safer factors of this `rank`, with their matrix. A zero pivot there means a singular matrix.
    fn safer<'a>(
        &'a self,
        ctx: &Context,
        matrix: Matrix<'a, T>,
        rank: usize,
    ) -> Result<Safer<'a, T::Double>> {
        let values =
            once(&self.wide, || memory::collected(matrix.values.iter().map(|value| value.cast())))?;
        let wide = Matrix { square: matrix.square, values, member: matrix.member };
        let make = || {
            Ok(Pivoted::weighted_lu(ctx, wide, THRESHOLDS[rank])?.map(Attempt::new).map(Box::new))
        };
        let attempt = once(&self.safer[rank], make)?.as_deref();
        Ok((attempt.ok_or_else(|| matrix.singular("a pivot is zero"))?, wide))
    }

    /// The safer factors that pass their probe, from this `rank` on, and their own rank.
    fn usable<'a>(
        &'a self,
        ctx: &Context,
        matrix: Matrix<'a, T>,
        rank: usize,
    ) -> Result<(usize, System<'a, T::Double>)> {
        for rank in rank..THRESHOLDS.len() {
            let (safer, wide) = self.safer(ctx, matrix, rank)?;
            match safer.probe::<T>(ctx, wide)? {
                Ok(_) => return Ok((rank, System::new(wide, &safer.pivoted, false)?)),
                Err(error) if is_singular(error) => return Err(error.clone()),
                Err(_) => {}
            }
        }
        Err(SolverError::Unstable { member: matrix.member }.into())
    }

    /// The first factors, if they pass their probe. Only Cholesky's can prove by themselves that the matrix is
    /// singular, since their pivots do not depend on its scaling.
    fn usable_first(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
    ) -> Result<Option<(&Attempt<T>, Probe)>> {
        let Some(first) = &self.first else { return Ok(None) };
        match first.probe::<T>(ctx, matrix)? {
            Ok(probe) => Ok(Some((first, *probe))),
            Err(error) if first.pivoted.kind == Kind::Cholesky => Err(error.clone()),
            Err(_) => Ok(None),
        }
    }

    /// Fails if the matrix is singular, or if no factors are accurate enough to tell.
    pub fn verify(&self, ctx: &Context, matrix: Matrix<T>) -> Result<()> {
        match self.usable_first(ctx, matrix)? {
            Some(_) => Ok(()),
            None => self.usable(ctx, matrix, 0).map(drop),
        }
    }

    /// Solves for the columns of the row-major `b`, each to a small componentwise backward error, or fails.
    pub fn solve(
        &self,
        ctx: &Context,
        (matrix, transposed): (Matrix<T>, bool),
        b: &[T],
        x: &mut [T],
    ) -> Result<()> {
        self.verify(ctx, matrix)?;
        let order = matrix.square.order();
        let mut unmet = match self.usable_first(ctx, matrix)? {
            Some((first, _)) if !b.is_empty() => {
                System::new(matrix, &first.pivoted, transposed)?.solve(ctx, b, x)?
            }
            _ => memory::collected(0..b.len() / order)?,
        };
        let mut rank = 0;
        while !unmet.is_empty() {
            if rank > 0 && !all_finite(&gathered::<T, T>(x, order, &unmet)?) {
                return Err(SolverError::Overflow { member: matrix.member }.into());
            }
            let (used, System { matrix: wide, pivoted, .. }) = self.usable(ctx, matrix, rank)?;
            let b = gathered::<T, T::Double>(b, order, &unmet)?;
            let mut found = memory::zeroed(b.len())?;
            let failed = System::new(wide, pivoted, transposed)?.solve(ctx, &b, &mut found)?;
            scatter(&found, &unmet, x);
            (unmet, rank) = (failed.into_iter().map(|k| unmet[k]).collect(), used + 1);
        }
        Ok(())
    }

    /// Like [`Self::solve`] without its check, for a preconditioner: it is then a linear map.
    pub fn approximate(
        &self,
        ctx: &Context,
        (matrix, transposed): (Matrix<T>, bool),
        b: &[T],
        x: &mut [T],
    ) -> Result<()> {
        match self.usable_first(ctx, matrix)? {
            Some((first, probe)) if probe.error <= T::EPSILON.sqrt() => {
                first.pivoted.substitute(ctx, transposed, b, x)
            }
            _ => self.solve(ctx, (matrix, transposed), b, x),
        }
    }

    /// Turns the standard normal columns of the row-major `z` into draws whose covariance is the inverse.
    pub fn sample(&self, ctx: &Context, matrix: Matrix<T>, z: &[T], x: &mut [T]) -> Result<()> {
        let (first, _) =
            self.usable_first(ctx, matrix)?.ok_or_else(|| matrix.not_positive_definite())?;
        first.pivoted.sample(ctx, matrix, z, x)
    }

    /// Factors for a result that cannot be refined. The first serve if they are `fit` and accurate by themselves.
    fn accurate<'a>(
        &'a self,
        ctx: &Context,
        matrix: Matrix<'a, T>,
        is_fit: impl Fn(&Pivoted<T>) -> Result<bool>,
    ) -> Result<Chosen<'a, T>> {
        if let Some(first) = &self.first
            && first.pivoted.kind != Kind::Partial
            && is_fit(&first.pivoted)?
        {
            let least_pivot = first.pivoted.determinant()?.least_pivot;
            let is_accurate = if first.pivoted.kind == Kind::Cholesky {
                // Only more precision can improve on these, which matters if a pivot may be all rounding errors.
                let noise = 64.0 * T::EPSILON * (matrix.square.order() as f64).sqrt();
                T::EPSILON == f64::EPSILON || least_pivot >= noise
            } else {
                // A small pivot means that the scales do not suit the matrix, or that it is ill conditioned.
                least_pivot >= T::EPSILON.powf(0.25).max(1e-3)
                    && matches!(first.probe::<T>(ctx, matrix)?, Ok(probe) if probe.error <= T::EPSILON.powf(0.7))
            };
            if is_accurate {
                return Ok(Chosen::First(first));
            }
        }
        for rank in 0..THRESHOLDS.len() {
            let (safer, wide) = self.safer(ctx, matrix, rank)?;
            // Some matrices without a usable inverse, such as triangular ones, have an accurate determinant.
            match safer.probe::<T>(ctx, wide)? {
                Ok(probe) if probe.error > T::EPSILON.sqrt() => {}
                Err(error) if !is_singular(error) => {}
                _ => return Ok(Chosen::Safer((safer, wide))),
            }
        }
        Err(SolverError::Unstable { member: matrix.member }.into())
    }

    /// The determinant. It fails as [`Self::verify`] does, but only if a pivot is below `suspect`.
    pub fn determinant(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        suspect: f64,
    ) -> Result<Determinant> {
        let found = match self.accurate(ctx, matrix, |_| Ok(true))? {
            Chosen::First(first) => first.pivoted.determinant()?,
            Chosen::Safer((safer, _)) => safer.pivoted.determinant()?,
        };
        if found.least_pivot < suspect {
            self.verify(ctx, matrix)?;
        }
        if !all_finite(&[found.phase]) {
            return Err(SolverError::Unstable { member: matrix.member }.into());
        }
        Ok(found)
    }

    /// Factors for entries of the inverse. The errors of those are small beside the largest entry of the scaled
    /// inverse, which says little of the others unless the scales are alike.
    fn for_inverse<'a>(&'a self, ctx: &Context, matrix: Matrix<'a, T>) -> Result<Chosen<'a, T>> {
        self.verify(ctx, matrix)?;
        self.accurate(ctx, matrix, |first| {
            Ok((first.kind == Kind::Cholesky || first.scales.spread() <= T::EPSILON.powf(-0.4))
                && (!matches!(first.kind, Kind::Cholesky | Kind::Ldl)
                    || matrix.has_hermitian_inverse()?))
        })
    }

    /// Scales that suit the inverse, and an estimate of the largest entry of the inverse under them.
    pub fn inverse_scales<'a>(
        &'a self,
        ctx: &Context,
        matrix: Matrix<'a, T>,
    ) -> Result<(&'a Scales, f64)> {
        let (scales, probe) = match self.for_inverse(ctx, matrix)? {
            Chosen::First(first) => (&first.pivoted.scales, first.probe::<T>(ctx, matrix)?),
            Chosen::Safer((safer, wide)) => (&safer.pivoted.scales, safer.probe::<T>(ctx, wide)?),
        };
        Ok((scales, probe.clone()?.size))
    }

    /// Writes the transposed inverse on the pattern.
    pub fn selected_inverse(&self, ctx: &Context, matrix: Matrix<T>, out: &mut [T]) -> Result<()> {
        match self.for_inverse(ctx, matrix)? {
            Chosen::First(first) => first.pivoted.selected_inverse(ctx, matrix, out),
            Chosen::Safer((safer, wide)) => {
                let mut found = memory::zeroed(out.len())?;
                safer.pivoted.selected_inverse(ctx, wide, &mut found)?;
                out.iter_mut().zip(found).for_each(|(out, value)| *out = value.cast());
                Ok(())
            }
        }
    }
}
