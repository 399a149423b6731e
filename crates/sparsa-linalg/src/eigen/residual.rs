//! Checks eigenpairs by their residuals against `A` and `M` as the user gave them.
//!
//! Each row of a residual may contain the rounding error of its own terms. The excess must be small
//! relative to the eigenvalue itself, so a huge entry elsewhere cannot loosen the test. A pair that
//! passes is exact for a matrix that differs by rounding plus a perturbation that is small relative
//! to its eigenvalue.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, dot, largest};

use super::basis::Basis;
use super::operator::Operator;
use super::pencil::{Pencil, PencilOperator, Sizes};
use super::problem::EigenProblem;
use super::singular::negative_partner;
use crate::matrix::vectors::{combine, copy, inner};

/// The relative rounding error of a row.
pub(super) const ROUNDING: f64 = 256.0 * f64::EPSILON;
/// Entries up to this many times larger than the smallest may leave their rounding error in any
/// row.
pub(super) const RANGE: f64 = 1e3;
/// The target for the relative residual, and the looser tolerance that is accepted if no search
/// reaches the target.
pub(super) const TOLERANCES: [f64; 2] = [1e-9, 1e-6];
/// A residual's component along a pair whose `θ` is this many times larger causes only a
/// second-order error.
const DOMINANT: f64 = 16.0;

/// The residual `(A − λ M) v`, with a bound on the rounding error of each row.
struct Residual<W> {
    vector: Vec<W>,
    rounding: Vec<f64>,
}

impl<W: Field> Pencil<W> {
    /// The norm of a residual, in the units of an eigenvalue. NaN becomes infinity.
    pub fn weighted_norm(&self, residual: &[W]) -> f64 {
        let squares =
            residual.iter().enumerate().map(|(row, own)| (own.size() * self.weight(row)).powi(2));
        let norm = squares.sum::<f64>().sqrt();
        if norm.is_nan() { f64::INFINITY } else { norm }
    }

    /// The residual that gives `value`, one of the `wanted`, the relative accuracy `tol`, and is small relative to
    /// a row. An error is about the residual's square over the `gap` to the pairs that are not known.
    pub fn allowed_by(&self, tol: f64, value: f64, wanted: &[f64], gap: f64) -> f64 {
        let (greatest, row) = (largest(wanted), self.sizes.rows[1].min(RANGE * self.sizes.rows[0]));
        let error = tol * value.abs().max(tol * greatest);
        (tol * value.abs()).max((error * gap.min(greatest)).sqrt().min(tol * row))
    }

    /// `(A − λ M) v`.
    pub fn shifted(&self, ctx: &Context, value: f64, vector: &[W]) -> Result<Vec<W>> {
        let (mut image, mut dual) = (memory::zeroed(vector.len())?, copy(vector)?);
        self.a.apply(ctx, vector, &mut image)?;
        self.m.iter().try_for_each(|m| m.apply(ctx, vector, &mut dual))?;
        combine(ctx, &mut image, W::one(), &[((-value).cast(), &dual)]).map(|_| image)
    }
}

impl<W: Field> Residual<W> {
    fn new(ctx: &Context, pencil: &Pencil<W>, value: f64, vector: &[W]) -> Result<Self> {
        let rounding = (0..vector.len()).map(|row| {
            let mass = pencil.m.as_ref().map_or(vector[row].size(), |m| m.abs_product(row, vector));
            ROUNDING * (pencil.a.abs_product(row, vector) + value.abs() * mass)
        });
        Ok(Self {
            vector: pencil.shifted(ctx, value, vector)?,
            rounding: memory::collected(rounding)?,
        })
    }

    /// The part of the residual that exceeds its rounding error.
    fn excess(&self) -> Result<Vec<W>> {
        let each = self.vector.iter().zip(&self.rounding);
        memory::collected(each.map(|(own, &rounding)| match own.size() <= rounding {
            true => W::ZERO,
            false => own.scaled(1.0 - rounding / own.size()),
        }))
    }

    /// The rounding error of the residual's inner product with `vector`.
    fn rounding_along(&self, vector: &[W]) -> f64 {
        vector.iter().zip(&self.rounding).map(|(own, rounding)| own.size() * rounding).sum()
    }

    /// Removes the component along an eigenvector, and returns its magnitude.
    fn deflate(&mut self, ctx: &Context, [vector, dual]: [&[W]; 2]) -> Result<f64> {
        let part = dot(vector, &self.vector);
        combine(ctx, &mut self.vector, W::one(), &[(-part, dual)])?;
        Ok(part.size())
    }
}

/// The largest residual of the wanted pairs, which come first in `basis`, as a multiple of each of
/// the [`TOLERANCES`].
pub(super) fn worst_residual<W: Field>(
    ctx: &Context,
    operator: &PencilOperator<W>,
    problem: &EigenProblem,
    [values, thetas]: [&[f64]; 2],
    basis: &Basis<W>,
) -> Result<[f64; 2]> {
    let (pencil, mut worst) = (operator.pencil, [0.0; 2]);
    let (Sizes { least_entry, rows: [least, _, greatest] }, precision) =
        (pencil.sizes, pencil.precision / 6.0);
    // An eigenvalue may be zero, so there is an absolute tolerance too.
    let floor =
        ROUNDING * greatest.min(RANGE * least_entry) + ROUNDING.max(precision) * pencil.resolution;
    for (j, (&value, vector)) in values.iter().zip(&basis.vectors).enumerate().take(problem.k) {
        let asked = problem
            .tol
            .map_or(0.0, |tol| pencil.allowed_by(tol, value, &values[..problem.k], f64::INFINITY));
        let floor = if pencil.buckles() { 0.0 } else { floor + asked };
        let allowed = [0, 1].map(|k| {
            let relative =
                TOLERANCES[k].max([1.0, 32.0][k] * precision).max(problem.tol.unwrap_or(0.0));
            relative * value.abs() + floor + [0.0, 31.0][k] * (floor - asked).max(0.0)
        });
        let mut error = pencil.weighted_norm(&pencil.shifted(ctx, value, vector)?);
        if pencil.buckles() {
            // In the norm of `A`, only a solve gives a residual the units of an eigenvalue.
            let residual = Residual::new(ctx, pencil, value, vector)?;
            error = deflated(ctx, operator, problem, ([values, thetas], basis), j, residual)?;
        } else if error > allowed[0] {
            let residual = Residual::new(ctx, pencil, value, vector)?;
            // The rounding error of the eigenvalue reaches every row, but may not outweigh the
            // smallest row.
            let own = residual.rounding_along(vector).min(ROUNDING * RANGE * least);
            let plain = pencil.weighted_norm(&residual.excess()?);
            error = deflated(ctx, operator, problem, ([values, thetas], basis), j, residual)?;
            error = error.min(plain - own);
        }
        let error = if value.is_finite() { error } else { f64::INFINITY };
        worst = [0, 1].map(|k| f64::max(worst[k], error / allowed[k].min(f64::MAX)));
    }
    Ok(worst)
}

/// A bound on the error of eigenvalue `j` from its `residual`, in which components along distant
/// eigenvalues count for less.
fn deflated<W: Field>(
    ctx: &Context,
    operator: &PencilOperator<W>,
    problem: &EigenProblem,
    ([values, thetas], basis): ([&[f64]; 2], &Basis<W>),
    j: usize,
    mut residual: Residual<W>,
) -> Result<f64> {
    let dominant = || (0..values.len()).filter(|&i| thetas[i].abs() > DOMINANT * thetas[j].abs());
    let mut second_order = 0.0;
    for i in dominant() {
        second_order +=
            residual.deflate(ctx, basis.pair(i))?.powi(2) / (values[i] - values[j]).abs();
        if let Some(rows) = problem.singular {
            let mirror = negative_partner(&basis.vectors[i], rows)?;
            second_order += residual.deflate(ctx, [&mirror; 2])?.powi(2) / values[i];
        }
    }
    let excess = residual.excess()?;
    if operator.pencil.shift.is_none() {
        return Ok(second_order + operator.pencil.weighted_norm(&excess));
    }
    // A shifted search does not know the distant eigenvalues, but a solve divides by their
    // distance.
    let mut error = memory::zeroed(excess.len())?;
    operator.solve(ctx, &excess, &mut error)?;
    for [vector, dual] in dominant().map(|i| basis.pair(i)) {
        let part = inner(ctx, dual, &error)?;
        combine(ctx, &mut error, W::one(), &[(-part, vector)])?;
    }
    let square = inner(ctx, operator.dual(ctx, &error)?.as_deref().unwrap_or(&error), &error)?;
    Ok(second_order + square.size().sqrt() / thetas[j].abs())
}
