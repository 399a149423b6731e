//! Decides whether a matrix is singular to working precision.
//!
//! Rounding hides the zero pivots of most singular matrices, so this solves for a random right-hand
//! side and examines the solution. The measure is a componentwise condition number: the factor by
//! which a relative change of the entries is amplified in the solution. Unlike the norm of the
//! inverse, it ignores mere scaling.

use sparsa_base::element::{DType, Scalar};
use sparsa_base::error::{Error, Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite, dot, largest, norm, scramble, scramble_from};

use super::backward_error::{ScaledSystem, tolerance};
use super::scaled::{FactorKind, ScaledFactors};
use crate::matrix::scaling::scale_for;
use crate::matrix::vectors::BLOCK;
use crate::matrix::view::Matrix;

/// A random vector is this close to orthogonal to a null vector about once in 10⁴ times.
const CHANCE: f64 = 1e-4;
/// A solution this many times larger than its condition number explains is large because of
/// scaling, which may hide a singular block.
const DISTORTED: f64 = 1e3;

/// The precision in which the user gave a matrix. Its factors may have more.
#[derive(Clone, Copy)]
pub(super) struct Precision {
    dtype: DType,
    /// The least condition number that counts as singular.
    limit: f64,
}

impl Precision {
    pub fn of<T: Field>() -> Self {
        // Single precision has so few digits that a margin would refuse useful answers.
        Self { dtype: T::DTYPE, limit: (1.0 / T::EPSILON).min(1.0 / (16.0 * f64::EPSILON)) }
    }

    fn singular<T: Field>(self, matrix: Matrix<T>) -> Error {
        matrix.singular(format!("it has no inverse in the precision of {}", self.dtype))
    }
}

/// What the trial solve has measured, for factors that passed it.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    /// The backward error of the trial solution before any refinement.
    pub error: f64,
    /// The largest unknown of the scaled system, which estimates the norm of the scaled inverse.
    pub size: f64,
}

fn normalized<W: Field>(mut vector: Vec<W>) -> Vec<W> {
    let scale = scale_for(largest(&vector));
    vector.iter_mut().for_each(|value| *value = value.scaled(scale));
    vector
}

/// `|A| |x|` for the scaled matrix.
fn terms<T: Field>(system: &ScaledSystem<T>, x: &[T::Double]) -> Result<Vec<f64>> {
    memory::collected((0..x.len()).map(|row| {
        system.scaled_row(row).map(|(column, value)| value.size() * x[column].size()).sum()
    }))
}

fn weighted_sum<W: Field>(weights: &[W], terms: &[f64]) -> f64 {
    weights.iter().zip(terms).map(|(weight, term)| weight.size() * term).sum()
}

/// The condition number of `‖x‖²`, which is `|y|ᵀ |A| |x| / ‖x‖²` where `Aᵀ y = conj(x)`.
fn of_norm<T: Field>(
    ctx: &Context,
    [system, transpose]: &[ScaledSystem<T>; 2],
    x: &[T::Double],
) -> Result<f64> {
    let y = transpose.substituted(ctx, &memory::collected(x.iter().map(|x| x.conjugate()))?)?;
    Ok(weighted_sum(&y, &terms(system, x)?) / dot(x, x).size())
}

/// Estimates the spectral radius of `|A⁻¹| |A|`, which is invariant under scaling. It perturbs the
/// equations at random, and then in the worst way for the unknown that moved most.
fn of_any_unknown<T: Field>(
    ctx: &Context,
    [system, transpose]: &[ScaledSystem<T>; 2],
    x: &[T::Double],
) -> Result<f64> {
    let solved = |system: &ScaledSystem<T>, b: &[T::Double]| {
        let mut x = system.substituted(ctx, b)?;
        system.refine(ctx, b, &mut x).map(|_| x)
    };
    let mut b = memory::zeroed::<T::Double>(x.len())?;
    scramble_from(1, &mut b);
    b.iter_mut().zip(terms(system, x)?).for_each(|(b, term)| *b = b.scaled(term));
    let moved = normalized(solved(system, &b)?);
    let growth = |k: usize| moved[k].size() / x[k].size().max(f64::TINY);
    let worst = (0..x.len()).max_by(|&a, &b| growth(a).total_cmp(&growth(b))).unwrap_or(0);
    b.fill(T::Double::ZERO);
    b[worst] = 1.0.cast();
    let (y, before) = (normalized(solved(transpose, &b)?), terms(system, &moved)?);
    for ((b, y), term) in b.iter_mut().zip(&y).zip(&before) {
        *b = y.conjugate().over(y.size().max(f64::TINY).cast()).scaled(*term);
    }
    Ok(weighted_sum(&y, &terms(system, &solved(system, &b)?)?) / weighted_sum(&y, &before))
}

/// Makes the trial solve. Fails if solutions from these factors would have no correct digit: then
/// the matrix is singular, or the factors are too inaccurate to tell.
pub(super) fn probe<T: Field>(
    ctx: &Context,
    matrix: Matrix<T>,
    factors: &ScaledFactors<T>,
    precision: Precision,
) -> Result<Probe> {
    let system = ScaledSystem::new(matrix, factors, false)?;
    let mut b = memory::zeroed::<T::Double>(matrix.square.order())?;
    scramble(&mut b);
    let mut x = system.substituted(ctx, &b)?;
    if !all_finite(&x) {
        return Err(precision.singular(matrix));
    }
    // Cholesky is backward stable whenever it succeeds, so its residual needs no check.
    let (len, rows) = (b.len(), if factors.kind == FactorKind::Cholesky { 0 } else { b.len() });
    let shares = ctx.split(rows.div_ceil(BLOCK), 4 * matrix.values.len());
    let of_block = |block: usize| {
        (block * BLOCK..len.min((block + 1) * BLOCK)).fold((0.0f64, 0.0), |(error, left), row| {
            let equation = system.equation(row, b[row], |column| x[column]);
            (error.max(equation.error), left + equation.residual.size().powi(2))
        })
    };
    let found = ctx.map(shares, |share| memory::collected(share.map(of_block)))?;
    let (error, left) =
        found.iter().flatten().fold((0.0f64, 0.0f64), |all, own| (all.0.max(own.0), all.1 + own.1));
    // A singular matrix leaves part of `b` unsolved, so a small residual suffices even if the
    // backward error is large.
    let is_met = error <= tolerance::<T>() || left.sqrt() <= CHANCE;
    let reached = if is_met { error } else { system.refine(ctx, &b, &mut x)? };
    let (size, x) = (largest(&x), normalized(x));
    let (unstable, limit) = (SolverError::Unstable { member: matrix.member }, precision.limit);
    if size * norm(&x) > CHANCE * limit {
        // Factors can distinguish a finite condition number from an infinite one only up to the
        // inverse of their backward error.
        let (systems, known) =
            ([system, ScaledSystem::new(matrix, factors, true)?], limit.min(0.5 / reached));
        let mut condition = of_norm(ctx, &systems, &x)?;
        if !(condition < known && size < DISTORTED * condition) {
            condition = of_any_unknown(ctx, &systems, &x)?;
        }
        if condition.is_nan() || condition >= known {
            let is_sure = condition.is_nan() || condition >= limit || reached <= tolerance::<T>();
            return Err(if is_sure { precision.singular(matrix) } else { unstable.into() });
        }
    }
    if is_met || reached <= tolerance::<T>() {
        Ok(Probe { error, size })
    } else {
        Err(unstable.into())
    }
}
