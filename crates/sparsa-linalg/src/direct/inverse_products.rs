//! Products `A⁻¹ V₁ A⁻¹ ⋯ Vₘ A⁻¹` on the pattern of `A`, each from one more selected inversion.
//!
//! `A⁻¹ V A⁻¹` is minus the derivative of the inverse along `V`. For a real matrix, complex-step
//! differentiation gives it without cancellation. A longer product is the corner block of the
//! inverse of the block bidiagonal matrix with `A` on its diagonal and the `−Vᵢ` above.
//!
//! Part of an inverse cannot be checked by a residual. Its errors are small relative to the largest
//! entry of the scaled inverse. Where undoing the scaling could make them large, the product is
//! recomputed from slightly perturbed values and compared.

use sparsa_base::element::Complex64;
use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite, largest, scramble};

use super::checked::CheckedFactors;
use super::methods::{DirectMethod, Lu};
use super::scaled::FactorKind;
use super::scales::Scales;
use crate::matrix::scaling::scale_for;
use crate::matrix::square::SquarePattern;
use crate::matrix::view::Matrix;

/// With scales that differ by less than this factor, the result is not recomputed.
const WELL_SCALED: f64 = 256.0;

/// A matrix under scales that suit its inverse, with the directions `Vᵢ` normalised under those
/// scales.
struct ScaledProduct<'a, T: Field> {
    matrix: Matrix<'a, T>,
    scales: &'a Scales,
    /// The row and the column of each slot.
    coordinates: [Vec<i64>; 2],
    directions: &'a [&'a [T]],
    /// The slots of the result that are used, if not all are.
    wanted: Option<&'a [bool]>,
    /// The factor that brings the largest entry of each scaled direction near 1.
    normalizers: Vec<f64>,
    /// The length of the step along each direction.
    step: f64,
}

impl<'a, T: Field> ScaledProduct<'a, T> {
    fn new(
        ctx: &Context,
        matrix: Matrix<'a, T>,
        factors: &'a CheckedFactors<T>,
        directions: &'a [&'a [T]],
        wanted: Option<&'a [bool]>,
    ) -> Result<Self> {
        let ((scales, inverse_size), coordinates) =
            (factors.inverse_scales(ctx, matrix)?, matrix.square.plan.coordinates()?);
        // A step this small does not affect the choice of pivots, and its square is negligible.
        let step = (0.5f64.powi(250) * scale_for(inverse_size.max(1.0)))
            .max(0.5f64.powi(500 / directions.len().max(1) as i32));
        let mut scaled =
            Self { matrix, scales, coordinates, directions, wanted, normalizers: Vec::new(), step };
        let size = |values: &[T]| {
            (0..values.len())
                .fold(0.0, |most, slot| scaled.at(values[slot].cast(), slot).size().max(most))
        };
        scaled.normalizers = directions.iter().map(|values| scale_for(size(values))).collect();
        Ok(scaled)
    }

    /// Multiplies `value` by the row and column scales of `slot`. This both scales an entry of the
    /// matrix and unscales an entry of the transposed inverse.
    fn at(&self, value: T::Double, slot: usize) -> T::Double {
        let [row, column] = self.coordinates.each_ref().map(|axis| axis[slot] as usize);
        self.scales.apply(value, row, column)
    }

    /// Converts a result back to the units of the given matrix and directions.
    fn unscaled(&self, value: T::Double, slot: usize) -> T::Double {
        self.normalizers
            .iter()
            .fold(self.at(value, slot), |value, factor| value.scaled(1.0 / factor))
    }

    /// The transposed inverse of a scaled matrix, on its pattern.
    fn inverted<W: Field>(
        &self,
        ctx: &Context,
        square: &SquarePattern,
        values: &[W],
    ) -> Result<Vec<W>> {
        let (matrix, mut inverse) =
            (Matrix { square, values, member: self.matrix.member }, memory::zeroed(values.len())?);
        // Scaling has hidden that the matrix needs the weighted matching, so a badly scaled one
        // goes straight to the fallback factors.
        let factors = if self.scales.spread() <= T::EPSILON.powf(-0.4).max(1e6) {
            Lu { needs_pivots: true }.factorize(ctx, matrix)?
        } else {
            CheckedFactors::new(None)
        };
        factors.selected_inverse(ctx, matrix, &mut inverse).map(|()| inverse)
    }

    /// The product for the scaled matrix, with each entry perturbed by the relative amount
    /// `change(slot)`.
    fn product(&self, ctx: &Context, change: impl Fn(usize) -> f64) -> Result<Vec<T::Double>> {
        let (Matrix { square, values, .. }, count) = (self.matrix, self.directions.len());
        let (len, [rows, columns]) = (values.len(), &self.coordinates);
        let entry = |slot: usize| self.at(values[slot].cast(), slot).scaled(1.0 + change(slot));
        let step = |k: usize, slot: usize| {
            -self
                .at(self.directions[k][slot].cast(), slot)
                .scaled(self.normalizers[k])
                .scaled(self.step)
        };
        let mut corner = if count == 0 {
            self.inverted(ctx, square, &memory::collected((0..len).map(entry))?)?
        } else if count == 1 && !T::DTYPE.is_complex() {
            let values = memory::collected(
                (0..len).map(|slot| Complex64::new(entry(slot).real(), step(0, slot).real())),
            )?;
            memory::collected(
                self.inverted(ctx, square, &values)?.iter().map(|value| value.im.cast()),
            )?
        } else {
            // Block 0 stores explicit zeros, so that selected inversion computes the corner block.
            let (order, blocks) = (square.order(), 2 * count + 2);
            let place =
                |block: usize| if block == 0 { [count, 0] } else { [(block - 1) / 2, block / 2] };
            let square = SquarePattern::of(ctx, order * (count + 1), blocks * len, |slot| {
                let [top, left] = place(slot / len);
                [
                    top * order + rows[slot % len] as usize,
                    left * order + columns[slot % len] as usize,
                ]
            })?;
            let values = memory::collected((0..blocks * len).map(|slot| match slot / len {
                0 => 0.0.cast(),
                block if block % 2 == 1 => entry(slot % len),
                block => step(block / 2 - 1, slot % len),
            }))?;
            self.inverted(ctx, &square, &values)?
        };
        corner.truncate(len);
        corner.iter_mut().for_each(|value| *value = value.scaled(self.step.powi(-(count as i32))));
        Ok(corner)
    }

    /// The largest magnitude of `each(slot)` among the wanted slots, after undoing the scaling.
    fn largest(&self, each: impl Fn(usize) -> T::Double) -> f64 {
        let slots = 0..self.matrix.values.len();
        let wanted = slots.filter(|&slot| self.wanted.is_none_or(|wanted| wanted[slot]));
        wanted.fold(0.0, |most, slot| self.at(each(slot), slot).size().max(most))
    }

    /// Fails if, only because of the scaling, the errors of the product `found` are large relative
    /// to its largest wanted entry.
    fn check(&self, ctx: &Context, found: &[T::Double]) -> Result<()> {
        let (scaled_size, size) = (largest(found).max(1.0), self.largest(|slot| found[slot]));
        if self.largest(|_| scaled_size.cast()) <= T::EPSILON.powf(-0.25) * size {
            return Ok(());
        }
        let mut changes = memory::zeroed::<f64>(found.len())?;
        scramble(&mut changes);
        let mut gaps = self.product(ctx, |slot| 32.0 * f64::EPSILON * changes[slot])?;
        gaps.iter_mut().zip(found).for_each(|(gap, &found)| *gap -= found);
        let allowed = T::EPSILON.sqrt().max(16.0 * largest(&gaps) / scaled_size);
        // Ignore the second-order term of the step in entries that should be zero.
        gaps.iter_mut()
            .filter(|gap| gap.size() < 1e-100 * scaled_size)
            .for_each(|gap| *gap = 0.0.cast());
        if self.largest(|slot| gaps[slot]) <= allowed * size {
            Ok(())
        } else {
            Err(SolverError::Cancellation { member: self.matrix.member }.into())
        }
    }
}

/// Writes `(A⁻¹ V₁ A⁻¹ ⋯ Vₘ A⁻¹)ᵀ` on the pattern of `A`, which the `directions` share. The
/// accuracy is checked in the `wanted` slots, or if that is `None` in all.
pub(super) fn inverse_product<T: Field>(
    ctx: &Context,
    matrix: Matrix<T>,
    factors: &CheckedFactors<T>,
    directions: &[&[T]],
    wanted: Option<&[bool]>,
    out: &mut [T],
) -> Result<()> {
    if !directions.iter().all(|direction| all_finite(direction)) {
        out.fill(T::nan());
        return Ok(());
    }
    let is_checked = factors.inverse_scales(ctx, matrix)?.0.spread() > WELL_SCALED;
    if directions.is_empty() {
        factors.selected_inverse(ctx, matrix, out)?;
        // The largest entries of a positive definite inverse lie on its diagonal, where nothing
        // cancels.
        if !is_checked || factors.kind() == Some(FactorKind::Cholesky) {
            return Ok(());
        }
    }
    let scaled = ScaledProduct::new(ctx, matrix, factors, directions, wanted)?;
    let found = if directions.is_empty() {
        memory::collected(
            out.iter()
                .enumerate()
                .map(|(slot, value)| value.cast::<T::Double>().over(scaled.at(1.0.cast(), slot))),
        )?
    } else {
        scaled.product(ctx, |_| 0.0)?
    };
    if is_checked && directions.iter().all(|direction| largest(direction) > 0.0) {
        scaled.check(ctx, &found)?;
    }
    out.iter_mut()
        .zip(found)
        .enumerate()
        .for_each(|(slot, (out, value))| *out = scaled.unscaled(value, slot).cast());
    Ok(())
}
