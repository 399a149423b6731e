//! The robust losses, and the quadratic model of the cost at one point.

use std::str::FromStr;

use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::dot;

use super::Marquardt;
use super::system::{Patterns, System};
use crate::matrix::csr::Csr;

/// How a residual `r` counts. With `z = (r / f_scale)²`, its cost is `f_scale² ρ(z) / 2`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Loss {
    /// `ρ(z) = z`.
    #[default]
    Linear,
    /// `ρ(z) = z` up to 1, and then `2 √z − 1`.
    Huber,
    /// `ρ(z) = ln(1 + z)`.
    Cauchy,
}

impl FromStr for Loss {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "linear" => Ok(Self::Linear),
            "huber" => Ok(Self::Huber),
            "cauchy" => Ok(Self::Cauchy),
            _ => {
                Err(Error::value("loss", format!("{name:?}"), "it must be linear, huber or cauchy"))
            }
        }
    }
}

impl Marquardt {
    /// The slope of the cost of `residual` divided by it, and its curvature where that is positive.
    pub(super) fn weights(&self, residual: f64) -> [f64; 2] {
        let size = residual.abs() / self.f_scale;
        match self.loss {
            Loss::Huber if size > 1.0 => [size.recip(), 0.0],
            Loss::Linear | Loss::Huber => [1.0; 2],
            Loss::Cauchy => {
                let weight = (1.0 + size * size).recip();
                [weight, (weight * (2.0 * weight - 1.0)).max(0.0)]
            }
        }
    }

    /// How much the cost falls when a residual goes from `old` to `new`, in units of `unit²` and without cancellation.
    pub(super) fn gain(&self, old: f64, new: f64, unit: f64) -> f64 {
        let ([old, new], scale) = ([old, new].map(|own| own.abs() / unit), self.f_scale / unit);
        let squares = |a: f64, b: f64| (a - b) * (a + b);
        match self.loss {
            Loss::Linear => squares(old, new) / 2.0,
            Loss::Huber => {
                squares(old.min(scale), new.min(scale)) / 2.0
                    + scale * (old.max(scale) - new.max(scale))
            }
            Loss::Cauchy => {
                scale * scale * (squares(old, new) / (scale * scale + new * new)).ln_1p() / 2.0
            }
        }
    }
}

/// The problem at one point. Residuals are in units of `unit`, and each unknown is scaled so that its weighted
/// column has norm 1.
pub(super) struct Model<'a> {
    ctx: &'a Context<'a>,
    patterns: &'a Patterns,
    jacobian: Csr<f64>,
    /// The norms of the columns, or 1 for a column of zeros.
    pub norms: Vec<f64>,
    pub unit: f64,
    weights: Vec<[f64; 2]>,
    pub gradient: Vec<f64>,
    /// For each residual, the magnitude of its terms.
    terms: Vec<f64>,
    /// For each element of the gradient, the magnitudes of its terms, and of those of its residuals.
    bounds: Vec<[f64; 2]>,
    /// The weighted sums of the squares of the residuals, and of their terms.
    pub squares: [f64; 2],
}

impl<'a> Model<'a> {
    /// Each residual's terms count as at least `least`.
    pub fn new(
        ctx: &'a Context<'a>,
        own: &Marquardt,
        patterns: &'a Patterns,
        [values, x, residual]: [&[f64]; 3],
        [unit, least]: [f64; 2],
    ) -> Result<Self> {
        let mut jacobian =
            Csr::new(ctx, patterns.jacobian.by_row(ctx)?.lanes, |slot| values[slot])?;
        let (lanes, weights) = (
            jacobian.lanes().clone(),
            memory::collected(residual.iter().map(|&r| own.weights(r)))?,
        );
        let term = |row: usize| (jacobian.abs_product(row, x) + residual[row].abs() + least) / unit;
        let terms = jacobian.per_row(ctx, term)?;
        let mut sums = memory::zeroed::<[f64; 4]>(x.len())?;
        for (row, &[weight, _]) in weights.iter().enumerate() {
            let r = residual[row] / unit;
            for (column, value) in jacobian.row(row) {
                let parts = [value, r, r.abs() * value.signum(), terms[row] * value.signum()];
                sums[column]
                    .iter_mut()
                    .zip(parts)
                    .for_each(|(sum, part)| *sum += weight * value * part);
            }
        }
        let norms = memory::collected(
            sums.iter().map(|own| if own[0] > 0.0 { own[0].sqrt() } else { 1.0 }),
        )?;
        jacobian
            .values
            .iter_mut()
            .zip(lanes.indices().iter())
            .for_each(|(value, column)| *value /= norms[column]);
        let gradient = memory::collected(sums.iter().zip(&norms).map(|(own, norm)| own[1] / norm))?;
        let bounds = memory::collected(
            sums.iter().zip(&norms).map(|(own, norm)| [own[2] / norm, own[3] / norm]),
        )?;
        let total = |of: &dyn Fn(usize) -> f64| {
            (0..terms.len()).map(|row| weights[row][0] * of(row).powi(2)).sum()
        };
        let squares = [total(&|row| residual[row] / unit), total(&|row| terms[row])];
        Ok(Self { ctx, patterns, jacobian, norms, unit, weights, gradient, terms, bounds, squares })
    }

    /// Whether each element of the gradient would vanish if the Jacobian changed by the fraction `relative`, and
    /// the residuals by the fraction `rounding` of their terms.
    pub fn is_stationary(&self, [relative, rounding]: [f64; 2]) -> bool {
        self.gradient
            .iter()
            .zip(&self.bounds)
            .all(|(own, bounds)| own.abs() <= relative * bounds[0] + rounding * bounds[1])
    }

    /// Whether the scaled `step` would gain no more than such changes can.
    pub fn is_negligible(&self, step: &[f64], [relative, rounding]: [f64; 2]) -> bool {
        dot(&self.gradient, step)
            <= relative.powi(2) * self.squares[0] + rounding.powi(2) * self.squares[1]
    }

    /// Whether a residual exceeds this `fraction` of its own terms.
    pub fn has_residual_above(&self, residual: &[f64], fraction: f64) -> bool {
        residual
            .iter()
            .zip(&self.terms)
            .any(|(own, terms)| own.abs() / self.unit > fraction * terms)
    }

    /// The square root of each residual's curvature. That of an outlier is at most zero, so with the `damping` it
    /// rises to the weight of iteratively reweighted least squares.
    fn roots(&self, damping: f64) -> Result<Vec<f64>> {
        let share = (100.0 * damping.sqrt()).clamp(1e-4, 1.0);
        memory::collected(
            self.weights
                .iter()
                .map(|&[weight, curvature]| (curvature + share * (weight - curvature)).sqrt()),
        )
    }

    /// The system with this `damping`, times the square of each of `scales` over its column's norm.
    pub fn system(
        &self,
        damping: f64,
        scales: &[f64],
        precise: bool,
    ) -> Result<Option<System<'a>>> {
        let diagonal = scales
            .iter()
            .zip(&self.norms)
            .map(|(scale, norm)| damping * (scale / norm).clamp(1.0, 1e50).powi(2));
        let parts = [&self.roots(damping)?[..], &memory::collected(diagonal)?];
        self.patterns.factorize(self.ctx, &self.jacobian, parts, damping, precise)
    }

    /// The model's second derivative along the scaled `step`.
    pub fn curvature(&self, step: &[f64], damping: f64) -> Result<f64> {
        let mut image = memory::zeroed(self.terms.len())?;
        self.jacobian.apply(self.ctx, step, &mut image)?;
        Ok(image.iter().zip(self.roots(damping)?).map(|(own, root)| (own * root).powi(2)).sum())
    }
}
