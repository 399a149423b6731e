//! The direct methods. Each scales a matrix, chooses a pivoting strategy, and factorises once.
//!
//! They return `None` at a zero pivot, which bad scaling can cause as well as a singular matrix.

use std::sync::Arc;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::Field;
use sparsa_factor::{Delays, Failure, Pivoting};

use super::scaled::{FactorKind, ScaledFactors};
use super::scales::Scales;
use super::weighted_matching::weighted;
use crate::matrix::error::out_of_memory;
use crate::matrix::job::Job;
use crate::matrix::square::{RowOrder, entries};
use crate::matrix::view::Matrix;

/// From this order on, LU with partial pivoting may take long. Its fill is not known in advance, so
/// this assumes dense factors.
const LONG_ORDER: usize = 1 << 11;
/// From this many entries on, threads speed up LU with partial pivoting.
const PARALLEL_ENTRIES: usize = 1 << 20;
/// An LU pivot is at least this fraction of the largest entry in its column. A selected inverse
/// cannot be refined, and would lose digits to a smaller threshold.
pub(super) const THRESHOLD: f64 = 0.1;
/// By how many bits, beyond the division by their length, dense rows are scaled down in successive
/// attempts.
const SHRINKS: [i32; 10] = [0, 10, 20, 30, 45, 60, 90, 150, 280, 500];

/// Gives the values of the matrix under some scales, laid out for the multifrontal method.
type Values<'a, T> = dyn Fn(&Scales) -> Result<Vec<T>> + 'a;

impl<T: Field> ScaledFactors<T> {
    /// Factorises by the multifrontal method, with the rows in the `matched` order if there is one.
    ///
    /// A dense row has an entry in most columns. If those entries outweigh the diagonal, every
    /// column is delayed until the front of the dense row, which then holds the whole matrix. So
    /// dense rows are scaled down until only the weakest pivots are delayed.
    fn frontal(
        ctx: &Context,
        matrix: Matrix<T>,
        matched: Option<&Arc<RowOrder>>,
        pivoting: Pivoting,
        scales: Scales,
        values: &Values<T>,
    ) -> Result<Option<Self>> {
        let square = matrix.square.reordered(ctx, matched)?;
        let (kind, sides) = match (pivoting, matched) {
            (Pivoting::Cholesky, _) => (FactorKind::Cholesky, 2),
            (Pivoting::Ldl, _) => (FactorKind::Ldl, 2),
            (Pivoting::Lu(_), None) => (FactorKind::Lu, 1),
            (Pivoting::Lu(_), Some(_)) => (FactorKind::Matched, 1),
        };
        let (analysis, scales) = (square.symmetric(ctx)?, Arc::new(scales));
        let len = analysis.factor_len() * 2 / sides;
        memory::check(len as f64, size_of::<T>())?;
        let dense_rows = matrix.square.dense_rows()?;
        let is_limited = kind != FactorKind::Cholesky && dense_rows.clone().next().is_some();
        let shrinks = SHRINKS.into_iter().filter(|&bits| 0.25f64.powi(bits) > T::TINY).map(Some);
        let limited = [None]
            .into_iter()
            .chain(shrinks)
            .filter(|_| is_limited)
            .map(|bits| (bits, Delays::Limited));
        for (bits, delays) in limited.chain([(None, Delays::Unlimited)]) {
            let scales = match bits {
                Some(bits) => Arc::new(scales.shrunk(dense_rows.clone(), bits, sides)?),
                None => scales.clone(),
            };
            let (values, analysis) = (values(&scales)?, analysis.clone());
            match Job::on(&analysis).run(ctx, move |control| {
                T::frontal(&analysis, pivoting, delays, &values, control)
            })? {
                Ok(factors) => return Ok(Some(Self::new(factors, kind, scales, matched.cloned()))),
                Err(Failure::Delays) => {}
                Err(Failure::Pivot) => break,
                Err(other) => return Err(out_of_memory(len)(other)),
            }
        }
        Ok(None)
    }

    /// Factorises the Hermitian matrix with this `upper` triangle.
    fn hermitian(
        ctx: &Context,
        matrix: Matrix<T>,
        pivoting: Pivoting,
        upper: Vec<T>,
        scales: Scales,
    ) -> Result<Option<Self>> {
        let unused = std::cell::Cell::new(Some(upper));
        Self::frontal(ctx, matrix, None, pivoting, scales, &|scales| {
            let mut upper = unused.take().map_or_else(|| matrix.hermitian(ctx), Ok)?;
            matrix.square.mirror()?.upper.positions().enumerate().for_each(
                |(entry, (row, column))| {
                    upper[entry] = scales.apply(upper[entry], row, column);
                },
            );
            Ok(upper)
        })
    }

    /// The Cholesky factorisation of the Hermitian part. Fails unless that is positive definite.
    pub fn cholesky(ctx: &Context, matrix: Matrix<T>) -> Result<Self> {
        let (upper, ends) =
            (matrix.hermitian::<T>(ctx)?, &matrix.square.mirror()?.upper.starts[1..]);
        if ends.iter().any(|end| upper[end - 1].real() <= 0.0) {
            return Err(matrix.not_positive_definite());
        }
        let scales = Scales::symmetric(memory::collected(
            ends.iter().map(|end| upper[end - 1].real().sqrt()),
        )?)?;
        Self::hermitian(ctx, matrix, Pivoting::Cholesky, upper, scales)?
            .ok_or_else(|| matrix.not_positive_definite())
    }

    /// `L D Lᴴ` of the Hermitian part.
    pub fn ldl(ctx: &Context, matrix: Matrix<T>) -> Result<Option<Self>> {
        let upper = matrix.hermitian::<T>(ctx)?;
        let scales = Scales::balanced(matrix, &upper)?;
        // Reject a structurally singular matrix now: its columns without a pivot would all be
        // delayed to the root.
        matrix.matched(ctx)?;
        Self::hermitian(ctx, matrix, Pivoting::Ldl, upper, scales)
    }

    /// Multifrontal LU, with a `threshold` that favours the diagonal.
    fn threshold_lu(
        ctx: &Context,
        matrix: Matrix<T>,
        matched: Option<&Arc<RowOrder>>,
        threshold: f64,
        scales: Scales,
    ) -> Result<Option<Self>> {
        let square = matrix.square.reordered(ctx, matched)?;
        let mirror = square.mirror()?;
        Self::frontal(ctx, matrix, matched, Pivoting::Lu(threshold), scales, &|scales| {
            let scaled = |slot: usize, row: usize, column| {
                scales.apply(
                    matrix.at(slot),
                    matched.map_or(row, |matched| matched.rows[row]),
                    column,
                )
            };
            let mut pairs = memory::reserved(2 * mirror.slots.len())?;
            mirror.upper.positions().enumerate().for_each(|(entry, (row, column))| {
                let [own, image] = mirror.slots[entry];
                pairs.extend([scaled(own, row, column), scaled(image, column, row)]);
            });
            Ok(pairs)
        })
    }

    /// LU, by the method that suits the pattern. `needs_pivots` rules out faer's partial pivoting,
    /// whose factors give no determinant or selected inverse.
    pub fn lu(ctx: &Context, matrix: Matrix<T>, needs_pivots: bool) -> Result<Option<Self>> {
        let (square, scales) = (matrix.square, Scales::general(matrix)?);
        let matched = matrix.matched(ctx)?;
        if square.is_nearly_symmetric()? {
            return Self::threshold_lu(ctx, matrix, None, THRESHOLD, scales);
        }
        // Partial pivoting allocates for any row exchange, so each row costs the square of its
        // length.
        let len = matrix.values.len();
        if needs_pivots
            || square
                .dense_rows()?
                .any(|dense_row| dense_row.1.saturating_mul(dense_row.1) / 8 > len)
        {
            return Self::threshold_lu(ctx, matrix, Some(matched), THRESHOLD, scales);
        }
        let (analysis, columns) = (square.lu(ctx)?.clone(), square.rows(true)?);
        let mut values = memory::reserved(len)?;
        for column in 0..columns.count() {
            values.extend(
                entries(columns, column)
                    .map(|(row, slot)| scales.apply(matrix.values[slot], row, column)),
            );
        }
        let job = Job { long: square.order() >= LONG_ORDER, parallel: len >= PARALLEL_ENTRIES };
        match job.run(ctx, move |control| T::lu(&analysis, &values, control))? {
            Ok(factors) => {
                Ok(Some(Self::new(factors, FactorKind::Partial, Arc::new(scales), None)))
            }
            Err(Failure::Pivot) => Ok(None),
            Err(other) => Err(out_of_memory(len)(other)),
        }
    }

    /// LU after a maximum-weight matching. Its pivots hardly depend on how the matrix was scaled.
    /// But its row order depends on the values, and so may need a new symbolic analysis.
    pub fn weighted_lu(ctx: &Context, matrix: Matrix<T>, threshold: f64) -> Result<Option<Self>> {
        let Some(found) = weighted(ctx, matrix)? else { return Ok(None) };
        let scales =
            Scales::of_exponents(&found.exponents)?.map_or_else(|| Scales::general(matrix), Ok)?;
        Self::threshold_lu(
            ctx,
            matrix,
            Some(&matrix.square.in_order(found.rows)),
            threshold,
            scales,
        )
    }
}
