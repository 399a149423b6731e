//! The direct methods: each scales a matrix, chooses how to pivot, and factorises it once.
//!
//! They give None if they meet a zero pivot, which bad scaling can cause as well as a singular matrix.

use std::sync::Arc;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::Field;
use sparsa_factor::{Delays, Failure, Pivoting};

use crate::error::exhausted;
use crate::job::Job;
use crate::matching::weighted;
use crate::matrix::Matrix;
use crate::pivoted::{Kind, Pivoted};
use crate::scales::Scales;
use crate::square::{Matched, entries};

/// The least order at which a full factor takes long. The fill of partial pivoting is not known beforehand.
const LONG_ORDER: usize = 1 << 11;
/// The least number of entries for which threads help partial pivoting.
const PARALLEL_ENTRIES: usize = 1 << 20;
/// A pivot of LU is at least this part of its column's largest entry. A selected inverse cannot be refined,
/// and would lose digits to a smaller one.
pub(super) const THRESHOLD: f64 = 0.1;
/// By how many bits the hubs are scaled down, beyond their length, in one attempt after another.
const SHRINKS: [i32; 10] = [0, 10, 20, 30, 45, 60, 90, 150, 280, 500];

/// The scaled values that the multifrontal method takes.
type Values<'a, T> = dyn Fn(&Scales) -> Result<Vec<T>> + 'a;

impl<T: Field> Pivoted<T> {
    /// By the multifrontal method, with the rows in the `matched` order if there is one.
    ///
    /// A hub has an entry in most columns. If those outweigh the diagonal, the columns are all delayed until the
    /// hub's own front, which is then dense. So hubs are scaled down until only the weakest pivots are delayed.
    fn frontal(
        ctx: &Context,
        matrix: Matrix<T>,
        matched: Option<&Arc<Matched>>,
        pivoting: Pivoting,
        scales: Scales,
        values: &Values<T>,
    ) -> Result<Option<Self>> {
        let square =
            matched.map_or(Ok(matrix.square), |matched| matrix.square.reordered(ctx, matched))?;
        let (kind, sides) = match (pivoting, matched) {
            (Pivoting::Cholesky, _) => (Kind::Cholesky, 2),
            (Pivoting::Ldl, _) => (Kind::Ldl, 2),
            (Pivoting::Lu(_), None) => (Kind::Lu, 1),
            (Pivoting::Lu(_), Some(_)) => (Kind::Matched, 1),
        };
        let (analysis, scales) = (square.symmetric(ctx)?, Arc::new(scales));
        let len = analysis.factor_len() * 2 / sides;
        memory::check(len as f64, size_of::<T>())?;
        let hubs = matrix.square.hubs()?;
        let is_limited = kind != Kind::Cholesky && hubs.clone().next().is_some();
        let shrinks = SHRINKS.into_iter().filter(|&bits| 0.25f64.powi(bits) > T::TINY).map(Some);
        let limited = [None]
            .into_iter()
            .chain(shrinks)
            .filter(|_| is_limited)
            .map(|bits| (bits, Delays::Limited));
        for (bits, delays) in limited.chain([(None, Delays::Unlimited)]) {
            let scales = match bits {
                Some(bits) => Arc::new(scales.shrunk(hubs.clone(), bits, sides)?),
                None => scales.clone(),
            };
            let (values, analysis) = (values(&scales)?, analysis.clone());
            match Job::on(&analysis).run(ctx, move |control| {
                T::frontal(&analysis, pivoting, delays, &values, control)
            })? {
                Ok(factors) => return Ok(Some(Self::new(factors, kind, scales, matched.cloned()))),
                Err(Failure::Delays) => {}
                Err(Failure::Pivot) => break,
                Err(other) => return Err(exhausted(len)(other)),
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

    /// Cholesky's factorisation of the Hermitian part. It fails unless that is positive definite.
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
        // Else every column without a pivot would be delayed up to the root.
        matrix.matched(ctx)?;
        Self::hermitian(ctx, matrix, Pivoting::Ldl, upper, scales)
    }

    /// Multifrontal LU, with a `threshold` that favours the diagonal.
    fn threshold_lu(
        ctx: &Context,
        matrix: Matrix<T>,
        matched: Option<&Arc<Matched>>,
        threshold: f64,
        scales: Scales,
    ) -> Result<Option<Self>> {
        let square =
            matched.map_or(Ok(matrix.square), |matched| matrix.square.reordered(ctx, matched))?;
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

    /// LU, by the method that suits the pattern. With `pivots`, the factors show those.
    pub fn lu(ctx: &Context, matrix: Matrix<T>, pivots: bool) -> Result<Option<Self>> {
        let (square, scales) = (matrix.square, Scales::general(matrix)?);
        let matched = matrix.matched(ctx)?;
        if square.is_nearly_symmetric()? {
            return Self::threshold_lu(ctx, matrix, None, THRESHOLD, scales);
        }
        // Partial pivoting leaves room for any exchange of rows, which fills the square of each row's length.
        let len = matrix.values.len();
        if pivots || square.hubs()?.any(|hub| hub.1.saturating_mul(hub.1) / 8 > len) {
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
            Ok(factors) => Ok(Some(Self::new(factors, Kind::Partial, Arc::new(scales), None))),
            Err(Failure::Pivot) => Ok(None),
            Err(other) => Err(exhausted(len)(other)),
        }
    }

    /// LU with the largest product on the diagonal. Its pivots hardly depend on how the matrix was scaled, but
    /// the order of the rows depends on the values, and so may need an analysis of its own.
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
