//! Choosing a factorisation, and the pivoting that it needs.

use std::sync::Arc;

use sparsa_factor::{Failure, Pivoting};

use super::error::{SolverError, exhausted, is_numerical};
use super::factored::{Factored, HARMLESS_GROWTH, Kind};
use super::field::Field;
use super::job::Job;
use super::matrix::Matrix;
use super::scales::Scales;
use super::square::{Square, entries};
use crate::error::{Error, ErrorKind, Result};
use crate::executor::Context;
use crate::memory;

/// The least order at which a full factor takes long. The fill of partial pivoting is not known beforehand.
const LONG_ORDER: usize = 1 << 11;
/// The least number of entries for which threads help partial pivoting.
const PARALLEL_ENTRIES: usize = 1 << 20;

/// A pivot of LU is at least this part of its column's largest entry. A selected inverse cannot be refined,
/// and would lose digits to a smaller one.
const THRESHOLD: f64 = 0.1;

fn failed<T: Field>(matrix: Matrix<T>, len: usize) -> impl Fn(Failure) -> Error {
    move |failure| match failure {
        Failure::Pivot => matrix.singular("a pivot is zero"),
        other => exhausted(len)(other),
    }
}

impl<T: Field> Factored<T> {
    /// By the first of Cholesky, LDLᴴ and LU that suits the matrix. With `pivots`, the factors show those.
    pub fn auto(ctx: &Context, matrix: Matrix<T>, pivots: bool) -> Result<Self> {
        match Self::cholesky(ctx, matrix) {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Solver(SolverError::NotPositiveDefinite { .. })
                ) =>
            {
                Self::indefinite(ctx, matrix, pivots)
            }
            Err(error) if is_numerical(&error) => Self::lu(ctx, matrix, pivots),
            done => done,
        }
    }

    /// By LDLᴴ, unless that proves inaccurate. It scales rows and columns alike, which loses small entries
    /// of some saddle points that LU keeps.
    pub fn indefinite(ctx: &Context, matrix: Matrix<T>, pivots: bool) -> Result<Self> {
        let factored = Self::ldl(ctx, matrix)?;
        let is_accurate =
            factored.backward_error(ctx, matrix).is_ok_and(|error| error <= T::EPSILON.powf(0.7));
        if is_accurate && factored.is_sound(ctx, matrix) {
            Ok(factored)
        } else {
            Self::lu(ctx, matrix, pivots)
        }
    }

    /// With growth, only better pivots can tell a singular matrix from a delicate one.
    fn is_sound(&self, ctx: &Context, matrix: Matrix<T>) -> bool {
        let growth = self.factors.growth();
        growth <= HARMLESS_GROWTH
            || (growth <= T::EPSILON.powf(-0.3) && self.verify(ctx, matrix).is_ok())
    }

    /// By the multifrontal method, from the scaled `values` of the mirror of `square`.
    fn frontal(
        ctx: &Context,
        (matrix, square): (Matrix<T>, &Square),
        (pivoting, kind): (Pivoting, Kind),
        values: Vec<T>,
        scales: &Arc<Scales>,
    ) -> Result<Self> {
        let analysis = square.symmetric(ctx)?.clone();
        let len = analysis.factor_len() * if matches!(pivoting, Pivoting::Lu(_)) { 2 } else { 1 };
        memory::check(len as f64, size_of::<T>())?;
        match Job::on(&analysis)
            .run(ctx, move |control| T::frontal(&analysis, pivoting, &values, control))?
        {
            Err(Failure::Pivot) if kind == Kind::Cholesky => Err(matrix.not_positive_definite()),
            factors => Ok(Self::new(factors.map_err(failed(matrix, len))?, scales, kind)),
        }
    }

    fn hermitian(
        ctx: &Context,
        matrix: Matrix<T>,
        how: (Pivoting, Kind),
        mut upper: Vec<T>,
        scales: Scales,
    ) -> Result<Self> {
        matrix.square.mirror()?.upper.positions().enumerate().for_each(|(entry, (row, column))| {
            upper[entry] = scales.apply(upper[entry], row, column);
        });
        Self::frontal(ctx, (matrix, matrix.square), how, upper, &Arc::new(scales))
    }

    pub fn cholesky(ctx: &Context, matrix: Matrix<T>) -> Result<Self> {
        let (upper, ends) =
            (matrix.hermitian::<T>(ctx)?, &matrix.square.mirror()?.upper.starts[1..]);
        if ends.iter().any(|end| upper[end - 1].real() <= 0.0) {
            return Err(matrix.not_positive_definite());
        }
        let scales = Scales::symmetric(memory::collected(
            ends.iter().map(|end| upper[end - 1].real().sqrt()),
        )?)?;
        Self::hermitian(ctx, matrix, (Pivoting::Cholesky, Kind::Cholesky), upper, scales)
    }

    pub fn ldl(ctx: &Context, matrix: Matrix<T>) -> Result<Self> {
        let upper = matrix.hermitian::<T>(ctx)?;
        let scales = Scales::balanced(matrix, &upper)?;
        // Else every column without a pivot would be delayed up to the root.
        matrix.matched(ctx)?;
        Self::hermitian(ctx, matrix, (Pivoting::Ldl, Kind::Ldl), upper, scales)
    }

    /// LU, and again on other scales if the first have misled its pivots. With `pivots`, the factors show those.
    pub fn lu(ctx: &Context, matrix: Matrix<T>, pivots: bool) -> Result<Self> {
        let first = Self::scaled_lu(ctx, matrix, pivots, Scales::general(matrix)?)?;
        // A determinant needs no usable inverse, so a failed probe is left to whoever solves.
        let error = first.backward_error(ctx, matrix).unwrap_or(0.0);
        if error <= T::EPSILON.sqrt() {
            return Ok(first);
        }
        match Self::scaled_lu(ctx, matrix, pivots, Scales::geometric(matrix)?) {
            Ok(second) if second.backward_error(ctx, matrix).is_ok_and(|own| own < error) => {
                Ok(second)
            }
            Err(other) if !is_numerical(&other) => Err(other),
            _ => Ok(first),
        }
    }

    /// With a threshold that favours the diagonal, where the pattern suits that and it proves stable, and
    /// otherwise with partial pivoting.
    fn scaled_lu(ctx: &Context, matrix: Matrix<T>, pivots: bool, scales: Scales) -> Result<Self> {
        let (square, scales) = (matrix.square, Arc::new(scales));
        let matched = matrix.matched(ctx)?;
        let frontal = |kind: Kind, threshold: f64| {
            let (square, rows) = if kind == Kind::Lu {
                (square, None)
            } else {
                (matrix.reordered(ctx)?, Some(&matched.rows))
            };
            let mirror = square.mirror()?;
            let scaled = |slot: usize, row: usize, column| {
                scales.apply(matrix.at(slot), rows.map_or(row, |rows| rows[row]), column)
            };
            let mut pairs = memory::reserved(2 * mirror.slots.len())?;
            mirror.upper.positions().enumerate().for_each(|(entry, (row, column))| {
                let [own, image] = mirror.slots[entry];
                pairs.extend([scaled(own, row, column), scaled(image, column, row)]);
            });
            Self::frontal(ctx, (matrix, square), (Pivoting::Lu(threshold), kind), pairs, &scales)
        };
        let kind = if square.is_nearly_symmetric()? { Kind::Lu } else { Kind::Matched };
        if kind == Kind::Lu || pivots {
            let factored = frontal(kind, THRESHOLD)?;
            if factored.is_sound(ctx, matrix) {
                return Ok(factored);
            }
        }
        if pivots {
            return frontal(Kind::Matched, 1.0);
        }
        let (analysis, columns) = (square.lu(ctx)?.clone(), square.rows(true)?);
        let (len, mut values) = (matrix.values.len(), memory::reserved(matrix.values.len())?);
        for column in 0..columns.count() {
            values.extend(
                entries(columns, column)
                    .map(|(row, slot)| scales.apply(matrix.values[slot], row, column)),
            );
        }
        let job = Job { long: square.order() >= LONG_ORDER, parallel: len >= PARALLEL_ENTRIES };
        let factors = job.run(ctx, move |control| T::lu(&analysis, &values, control))?;
        Ok(Self::new(factors.map_err(failed(matrix, len))?, &scales, Kind::Partial))
    }
}
