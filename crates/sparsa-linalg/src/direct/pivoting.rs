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
use crate::matrix::error::{is_numerical, keep_numerical, out_of_memory};
use crate::matrix::job::{Job, run_inline};
use crate::matrix::square::{RowOrder, entries};
use crate::matrix::vectors::slices;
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

/// How the multifrontal method is to factorise one matrix.
pub(crate) struct Recipe<T> {
    pivoting: Pivoting,
    scales: Arc<Scales>,
    /// The unscaled upper triangle of a symmetric matrix, until it is used.
    upper: Option<Vec<T>>,
    /// The order of the rows, unless it is the given one.
    matched: Option<Arc<RowOrder>>,
    /// What is added to the diagonal of the scaled matrix.
    shift: f64,
}

impl<T: Field> Recipe<T> {
    fn new(pivoting: Pivoting, scales: Scales, upper: Option<Vec<T>>) -> Self {
        Self { pivoting, scales: Arc::new(scales), upper, matched: None, shift: 0.0 }
    }

    /// For the Hermitian part. Fails unless the matrix is Hermitian with a positive diagonal.
    pub fn cholesky(ctx: &Context, matrix: Matrix<T>) -> Result<Self> {
        let (upper, ends) =
            (matrix.hermitian::<T>(ctx)?, &matrix.square.mirror()?.upper.starts[1..]);
        if ends.iter().any(|end| upper[end - 1].real() <= 0.0) {
            return Err(matrix.not_positive_definite());
        }
        let roots = memory::collected(ends.iter().map(|end| upper[end - 1].real().sqrt()))?;
        Ok(Self::new(Pivoting::Cholesky, Scales::symmetric(roots)?, Some(upper)))
    }

    /// For the Hermitian part, or if the matrix is complex symmetric for the symmetric part.
    pub fn ldl(ctx: &Context, matrix: Matrix<T>) -> Result<Self> {
        let (pivoting, upper) = match matrix.hermitian::<T>(ctx) {
            Err(error) if T::DTYPE.is_complex() && is_numerical(&error) => (
                Pivoting::Symmetric,
                keep_numerical(matrix.upper_triangle(ctx, false))?.or(Err(error))?,
            ),
            upper => (Pivoting::Ldl, upper?),
        };
        let scales = Scales::balanced(ctx, matrix, true)?;
        // Reject a structurally singular matrix now: its columns without a pivot would all be
        // delayed to the root.
        matrix.matched(ctx)?;
        Ok(Self::new(pivoting, scales, Some(upper)))
    }

    /// For the Hermitian part, with `shift` added to its diagonal after scaling.
    pub fn shifted(ctx: &Context, matrix: Matrix<T>, shift: f64) -> Result<Self> {
        Ok(Self { shift, ..Self::new(Pivoting::Ldl, Scales::balanced(ctx, matrix, false)?, None) })
    }

    /// LU with a threshold that favours the diagonal, or `None` if partial pivoting suits the pattern
    /// better. `needs_pivots` rules that out, since its factors give no determinant or selected inverse.
    pub fn lu(ctx: &Context, matrix: Matrix<T>, needs_pivots: bool) -> Result<Option<Self>> {
        let (square, len) = (matrix.square, matrix.values.len());
        let [has_diagonal, is_symmetric] = square.likeness()?;
        // Partial pivoting allocates for any row exchange, so each row costs the square of its length.
        if !(is_symmetric
            || needs_pivots
            || square.dense_rows()?.any(|row| row.1.saturating_mul(row.1) / 8 > len))
        {
            return Ok(None);
        }
        let recipe = Self::new(Pivoting::Lu(THRESHOLD), Scales::general(ctx, matrix)?, None);
        let matched = matrix.matched(ctx)?;
        Ok(Some(Self {
            matched: (!(is_symmetric && has_diagonal)).then(|| matched.clone()),
            ..recipe
        }))
    }

    fn kind(&self) -> FactorKind {
        match (self.pivoting, &self.matched) {
            (Pivoting::Cholesky, _) => FactorKind::Cholesky,
            (Pivoting::Ldl, _) => FactorKind::Ldl,
            (Pivoting::Symmetric, _) => FactorKind::Symmetric,
            (Pivoting::Lu(_), None) => FactorKind::Lu,
            (Pivoting::Lu(_), Some(_)) => FactorKind::Matched,
        }
    }

    /// The values of the matrix under some `scales`, laid out for the multifrontal method.
    fn values(&mut self, ctx: &Context, matrix: Matrix<T>, scales: &Scales) -> Result<Vec<T>> {
        let mirror = matrix.square.reordered(ctx, self.matched.as_ref())?.mirror()?;
        let (rows, is_symmetric) = (&mirror.upper.rows, self.pivoting.is_symmetric());
        let mut values = match self.upper.take() {
            Some(upper) => upper,
            None if is_symmetric => {
                matrix.upper_triangle(ctx, self.pivoting != Pivoting::Symmetric)?
            }
            None => memory::zeroed(2 * rows.len())?,
        };
        let given = |row: usize| self.matched.as_ref().map_or(row, |matched| matched.rows[row]);
        mirror.for_each_column(ctx, &mut values, &|column, entries, out| {
            let rows = rows[entries.clone()].iter().map(|&row| row as usize);
            if is_symmetric {
                out.iter_mut()
                    .zip(rows)
                    .for_each(|(out, row)| *out = scales.apply(*out, row, column));
                return Ok(());
            }
            for ((out, row), &[own, image]) in
                out.as_chunks_mut().0.iter_mut().zip(rows).zip(&mirror.slots[entries])
            {
                *out = [
                    scales.apply(matrix.at(own), given(row), column),
                    scales.apply(matrix.at(image), given(column), row),
                ];
            }
            Ok(())
        })?;
        if self.shift != 0.0 {
            for (row, end) in mirror.upper.starts[1..].iter().enumerate() {
                values[end - 1] +=
                    (self.shift * (scales.0[0][row] / self.scales.0[0][row]).powi(2)).cast();
            }
        }
        Ok(values)
    }
}

impl<T: Field> ScaledFactors<T> {
    /// Factorises by the multifrontal method.
    ///
    /// A dense row has an entry in most columns. If those entries outweigh the diagonal, every
    /// column is delayed until the front of the dense row, which then holds the whole matrix. So
    /// dense rows are scaled down until only the weakest pivots are delayed.
    pub fn frontal(
        ctx: &Context,
        matrix: Matrix<T>,
        mut recipe: Recipe<T>,
    ) -> Result<Option<Self>> {
        let (kind, pivoting, scales) = (recipe.kind(), recipe.pivoting, recipe.scales.clone());
        let (matched, sides) = (recipe.matched.clone(), 1 + usize::from(pivoting.is_symmetric()));
        let analysis = matrix.square.reordered(ctx, matched.as_ref())?.symmetric(ctx)?;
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
            let (values, analysis) = (recipe.values(ctx, matrix, &scales)?, analysis.clone());
            match Job::on(&analysis).run(ctx, move |control| {
                T::frontal(&analysis, pivoting, delays, &values, control)
            })? {
                Ok(factors) => return Ok(Some(Self::new(factors, kind, scales, matched.clone()))),
                Err(Failure::Delays) => {}
                Err(Failure::Pivot) => break,
                Err(other) => return Err(out_of_memory(len)(other)),
            }
        }
        Ok(None)
    }

    /// [`Self::frontal`] for small matrices with one pattern, side by side. One that has no recipe, one of
    /// another kind than the first, or one that needs pivoting gets `None`.
    pub fn together(
        ctx: &Context,
        matrices: &[Matrix<T>],
        mut recipes: Vec<Option<Recipe<T>>>,
    ) -> Result<Vec<Option<Self>>> {
        let Some(first) = recipes.iter().flatten().next() else { return Ok(Vec::new()) };
        let (kind, pivoting, matched) = (first.kind(), first.pivoting, first.matched.clone());
        let (analysis, mut values) =
            (matrices[0].square.reordered(ctx, matched.as_ref())?.symmetric(ctx)?, Vec::new());
        for (&matrix, recipe) in matrices.iter().zip(&mut recipes) {
            recipe.take_if(|own| own.kind() != kind || !analysis.is_small());
            values.extend(
                recipe
                    .as_mut()
                    .map(|own| own.values(ctx, matrix, &own.scales.clone()))
                    .transpose()?,
            );
        }
        let made = run_inline(&ctx.serial(), |control| {
            T::together(analysis, pivoting, &slices(&values), control)
        });
        let mut made = made.map_err(out_of_memory(analysis.factor_len()))?.into_iter();
        let each = |recipe: Option<Recipe<T>>| {
            let scales = recipe?.scales;
            Some(Self::new(made.next()??, kind, scales, matched.clone()))
        };
        Ok(recipes.into_iter().map(each).collect())
    }

    /// The Cholesky factorisation of the Hermitian part. Fails unless that is positive definite.
    pub fn cholesky(ctx: &Context, matrix: Matrix<T>) -> Result<Self> {
        Self::frontal(ctx, matrix, Recipe::cholesky(ctx, matrix)?)?
            .ok_or_else(|| matrix.not_positive_definite())
    }

    /// See [`Recipe::ldl`].
    pub fn ldl(ctx: &Context, matrix: Matrix<T>) -> Result<Option<Self>> {
        Self::frontal(ctx, matrix, Recipe::ldl(ctx, matrix)?)
    }

    /// LU, by the method that suits the pattern. See [`Recipe::lu`].
    pub fn lu(ctx: &Context, matrix: Matrix<T>, needs_pivots: bool) -> Result<Option<Self>> {
        if let Some(recipe) = Recipe::lu(ctx, matrix, needs_pivots)? {
            return Self::frontal(ctx, matrix, recipe);
        }
        let (square, len, scales) =
            (matrix.square, matrix.values.len(), Scales::general(ctx, matrix)?);
        matrix.matched(ctx)?;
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
        let scales = Scales::of_exponents(&found.exponents)?
            .map_or_else(|| Scales::general(ctx, matrix), Ok)?;
        let recipe = Recipe::new(Pivoting::Lu(threshold), scales, None);
        Self::frontal(
            ctx,
            matrix,
            Recipe { matched: Some(matrix.square.in_order(found.rows)), ..recipe },
        )
    }
}
