//! The check of eigenpairs against the pencil as it was given.
//!
//! Each row of a residual may hold the rounding of its own terms. What exceeds that must be small beside the
//! eigenvalue itself, so a huge entry elsewhere excuses nothing. A pair that passes is exact for entries that
//! differ by rounding, together with a change that is small beside its value.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, dot};

use super::Request;
use super::lanczos::{Basis, Operator};
use super::pencil::{Bound, Pencil, Sizes};
use super::singular::mirrored;
use crate::csr::Csr;
use crate::vectors::{combine, copy, inner};

/// The relative rounding error of a row.
const ROUNDING: f64 = 256.0 * f64::EPSILON;
/// Entries that are up to this many times larger than the least may leave their rounding in any row.
const RANGE: f64 = 1e3;
/// The relative residual that a search aims at, and the one that is accepted where none reaches that.
const TOLERANCES: [f64; 2] = [1e-9, 1e-6];
/// A part of a residual along a pair whose `θ` is this many times larger is of the second order.
const DOMINANT: f64 = 16.0;

/// A row of `|matrix| |vector|`.
#[inline]
pub(super) fn terms<W: Field>(matrix: &Csr<W>, row: usize, vector: &[W]) -> f64 {
    matrix.row(row).map(|(column, value)| value.size() * vector[column].size()).sum()
}

/// `(A − λ M) v`, with the rounding that each of its rows may have.
struct Residual<W> {
    vector: Vec<W>,
    rounding: Vec<f64>,
}

impl<W: Field> Pencil<W> {
    /// The norm of a residual, in the units of an eigenvalue. It is infinite in place of NaN.
    pub fn weighted_norm(&self, residual: &[W]) -> f64 {
        let squares =
            residual.iter().enumerate().map(|(row, own)| (own.size() * self.weight(row)).powi(2));
        let norm = squares.sum::<f64>().sqrt();
        if norm.is_nan() { f64::INFINITY } else { norm }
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
            let mass = pencil.m.as_ref().map_or(vector[row].size(), |m| terms(m, row, vector));
            ROUNDING * (terms(&pencil.a, row, vector) + value.abs() * mass)
        });
        Ok(Self {
            vector: pencil.shifted(ctx, value, vector)?,
            rounding: memory::collected(rounding)?,
        })
    }

    /// What rounding does not explain.
    fn excess(&self) -> Result<Vec<W>> {
        let each = self.vector.iter().zip(&self.rounding);
        memory::collected(each.map(|(own, &rounding)| match own.size() <= rounding {
            true => W::ZERO,
            false => own.scaled(1.0 - rounding / own.size()),
        }))
    }

    /// The rounding of its inner product with a `vector`.
    fn rounding_along(&self, vector: &[W]) -> f64 {
        vector.iter().zip(&self.rounding).map(|(own, rounding)| own.size() * rounding).sum()
    }

    /// Takes out the part along an eigenvector, and gives its size.
    fn deflate(&mut self, ctx: &Context, [vector, dual]: [&[W]; 2]) -> Result<f64> {
        let part = dot(vector, &self.vector);
        combine(ctx, &mut self.vector, W::one(), &[(-part, dual)])?;
        Ok(part.size())
    }
}

/// The largest residual of the wanted pairs, as a multiple of each of the [`TOLERANCES`]. They come first in the `basis`.
pub(super) fn worst_residual<W: Field>(
    ctx: &Context,
    bound: &Bound<W>,
    request: &Request,
    [values, thetas]: [&[f64]; 2],
    basis: &Basis<W>,
) -> Result<[f64; 2]> {
    let (pencil, mut worst) = (bound.0, [0.0; 2]);
    let (Sizes { least_entry, rows: [least, _, greatest] }, precision) =
        (pencil.sizes, pencil.precision / 6.0);
    // An eigenvalue may be zero.
    let floor =
        ROUNDING * greatest.min(RANGE * least_entry) + ROUNDING.max(precision) * pencil.resolution;
    for (j, (&value, vector)) in values.iter().zip(&basis.vectors).enumerate().take(request.k) {
        let allowed = [0, 1].map(|k| {
            TOLERANCES[k].max([1.0, 32.0][k] * precision) * value.abs() + [1.0, 32.0][k] * floor
        });
        let mut error = pencil.weighted_norm(&pencil.shifted(ctx, value, vector)?);
        if error > allowed[0] {
            let residual = Residual::new(ctx, pencil, value, vector)?;
            // The rounding of the value itself reaches every row, but may not outweigh the least.
            let own = residual.rounding_along(vector).min(ROUNDING * RANGE * least);
            let plain = pencil.weighted_norm(&residual.excess()?);
            error = deflated(ctx, bound, request, ([values, thetas], basis), j, residual)?;
            error = error.min(plain - own);
        }
        let error = if value.is_finite() { error } else { f64::INFINITY };
        worst = [0, 1].map(|k| f64::max(worst[k], error / allowed[k].min(f64::MAX)));
    }
    Ok(worst)
}

/// The error of the value `j` that its `residual` allows, where the parts along far eigenvalues count for less.
fn deflated<W: Field>(
    ctx: &Context,
    bound: &Bound<W>,
    request: &Request,
    ([values, thetas], basis): ([&[f64]; 2], &Basis<W>),
    j: usize,
    mut residual: Residual<W>,
) -> Result<f64> {
    let dominant = || (0..values.len()).filter(|&i| thetas[i].abs() > DOMINANT * thetas[j].abs());
    let mut second_order = 0.0;
    for i in dominant() {
        second_order +=
            residual.deflate(ctx, basis.pair(i))?.powi(2) / (values[i] - values[j]).abs();
        if let Some(rows) = request.singular {
            let mirror = mirrored(&basis.vectors[i], rows)?;
            second_order += residual.deflate(ctx, [&mirror; 2])?.powi(2) / values[i];
        }
    }
    let excess = residual.excess()?;
    if bound.0.shift.is_none() {
        return Ok(second_order + bound.0.weighted_norm(&excess));
    }
    // The far eigenvalues of a shifted search are not known, but a solve divides by their distance.
    let mut error = memory::zeroed(excess.len())?;
    bound.solve(ctx, &excess, &mut error)?;
    for [vector, dual] in dominant().map(|i| basis.pair(i)) {
        let part = inner(ctx, dual, &error)?;
        combine(ctx, &mut error, W::one(), &[(-part, vector)])?;
    }
    let square = inner(ctx, bound.dual(ctx, &error)?.as_deref().unwrap_or(&error), &error)?;
    Ok(second_order + square.size().sqrt() / thetas[j].abs())
}
