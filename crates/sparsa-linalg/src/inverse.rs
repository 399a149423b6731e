//! Products of inverses on a pattern, each from one more selected inversion.
//!
//! `A⁻¹ V A⁻¹` is how the inverse falls along `V`, which for a real matrix a tiny imaginary step gives
//! without any cancellation. A longer product is the corner of the inverse of the matrix that has `A` along
//! its diagonal and the `−Vᵢ` above that.
//!
//! No residual can check a part of an inverse. Its errors are small beside the largest entry of the scaled inverse.
//! Where undoing the scales could make them large, it is computed again from slightly changed values, and compared.

use sparsa_base::element::Complex64;
use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite, largest, scramble};

use crate::factored::Factored;
use crate::matrix::Matrix;
use crate::pivoted::Kind;
use crate::scales::{Scales, scale_for};
use crate::square::Square;

/// Scales that differ by less than this need no comparison.
const WELL_SCALED: f64 = 256.0;

/// A matrix under scales that suit its inverse, with directions of size 1 under those.
struct Scaled<'a, T: Field> {
    matrix: Matrix<'a, T>,
    scales: &'a Scales,
    /// The row and the column of each slot.
    coordinates: [Vec<i64>; 2],
    directions: &'a [&'a [T]],
    /// What brings each scaled direction to size 1.
    factors: Vec<f64>,
    /// The length of the step along each direction.
    step: f64,
}

impl<'a, T: Field> Scaled<'a, T> {
    fn new(
        ctx: &Context,
        matrix: Matrix<'a, T>,
        factored: &'a Factored<T>,
        directions: &'a [&'a [T]],
    ) -> Result<Self> {
        let ((scales, inverse_size), coordinates) =
            (factored.inverse_scales(ctx, matrix)?, matrix.square.plan.coordinates()?);
        // Far below the matrix, a direction has no say in the choice of pivots, and its square does not show.
        let step = (0.5f64.powi(250) * scale_for(inverse_size.max(1.0)))
            .max(0.5f64.powi(500 / directions.len().max(1) as i32));
        let mut scaled =
            Self { matrix, scales, coordinates, directions, factors: Vec::new(), step };
        let size = |values: &[T]| {
            (0..values.len())
                .fold(0.0, |most, slot| scaled.at(values[slot].cast(), slot).size().max(most))
        };
        scaled.factors = directions.iter().map(|values| scale_for(size(values))).collect();
        Ok(scaled)
    }

    /// Scales the number in a slot. That also takes a transposed inverse back from the scaled matrix.
    fn at(&self, value: T::Double, slot: usize) -> T::Double {
        let [row, column] = self.coordinates.each_ref().map(|axis| axis[slot] as usize);
        self.scales.apply(value, row, column)
    }

    /// Takes a result back to the units of the given matrix and directions.
    fn unscaled(&self, value: T::Double, slot: usize) -> T::Double {
        self.factors.iter().fold(self.at(value, slot), |value, factor| value.scaled(1.0 / factor))
    }

    /// The transposed inverse of a scaled matrix, on its pattern.
    fn inverted<W: Field>(&self, ctx: &Context, square: &Square, values: &[W]) -> Result<Vec<W>> {
        let (matrix, mut inverse) =
            (Matrix { square, values, member: self.matrix.member }, memory::zeroed(values.len())?);
        // Without first factors it takes the weighted matching, which the scales no longer show a need for.
        let factored = if self.scales.spread() <= T::EPSILON.powf(-0.4).max(1e6) {
            Factored::lu(ctx, matrix, true)?
        } else {
            Factored::new(None)
        };
        factored.selected_inverse(ctx, matrix, &mut inverse).map(|()| inverse)
    }

    /// The product for the scaled matrix, after each entry has changed by the part of itself that `change` gives.
    fn product(&self, ctx: &Context, change: impl Fn(usize) -> f64) -> Result<Vec<T::Double>> {
        let (Matrix { square, values, .. }, count) = (self.matrix, self.directions.len());
        let (len, [rows, columns]) = (values.len(), &self.coordinates);
        let entry = |slot: usize| self.at(values[slot].cast(), slot).scaled(1.0 + change(slot));
        let step = |k: usize, slot: usize| {
            -self
                .at(self.directions[k][slot].cast(), slot)
                .scaled(self.factors[k])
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
            // The first block holds zeros, and asks for the corner.
            let (order, blocks) = (square.order(), 2 * count + 2);
            let place =
                |block: usize| if block == 0 { [count, 0] } else { [(block - 1) / 2, block / 2] };
            let square = Square::of(ctx, order * (count + 1), blocks * len, |slot| {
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

    /// The largest of `each` slot's number in the user's units, among the slots that a caller may want. Those are
    /// all, the entries of the matrix, or their mirror images, since a planner may have added zeros for the others.
    fn largest(&self, each: impl Fn(usize) -> T::Double) -> Result<[f64; 3]> {
        let (matrix, mut most) = (self.matrix, [0.0f64; 3]);
        for &[first, second] in &matrix.square.mirror()?.slots {
            for (slot, image) in [(first, second), (second, first)]
                .into_iter()
                .filter(|pair| pair.0 < matrix.values.len())
            {
                let (size, is_wanted) = (
                    self.at(each(slot), slot).size(),
                    [true, matrix.at(slot) != T::ZERO, matrix.at(image) != T::ZERO],
                );
                (0..3)
                    .filter(|&set| is_wanted[set])
                    .for_each(|set| most[set] = most[set].max(size));
            }
        }
        Ok(most)
    }

    /// Fails if the errors of the `found` product are large beside its largest entry, and only because of the scales.
    fn check(&self, ctx: &Context, found: &[T::Double]) -> Result<()> {
        let (scaled_size, sizes) = (largest(found).max(1.0), self.largest(|slot| found[slot])?);
        let is_within =
            |errors: [f64; 3], share: f64| (0..3).all(|set| errors[set] <= share * sizes[set]);
        if is_within(self.largest(|_| scaled_size.cast())?, T::EPSILON.powf(-0.25)) {
            return Ok(());
        }
        let mut changes = memory::zeroed::<f64>(found.len())?;
        scramble(&mut changes);
        let mut gaps = self.product(ctx, |slot| 32.0 * f64::EPSILON * changes[slot])?;
        gaps.iter_mut().zip(found).for_each(|(gap, &found)| *gap -= found);
        let allowed = T::EPSILON.sqrt().max(16.0 * largest(&gaps) / scaled_size);
        // What the square of the step leaves in an entry that is zero does not count.
        gaps.iter_mut()
            .filter(|gap| gap.size() < 1e-100 * scaled_size)
            .for_each(|gap| *gap = 0.0.cast());
        if is_within(self.largest(|slot| gaps[slot])?, allowed) {
            Ok(())
        } else {
            Err(SolverError::Cancellation { member: self.matrix.member }.into())
        }
    }
}

/// Writes `(A⁻¹ V₁ A⁻¹ ⋯ Vₘ A⁻¹)ᵀ` on the pattern of `A`, which the `directions` share.
pub(super) fn sample<T: Field>(
    ctx: &Context,
    matrix: Matrix<T>,
    factored: &Factored<T>,
    directions: &[&[T]],
    out: &mut [T],
) -> Result<()> {
    if !directions.iter().all(|direction| all_finite(direction)) {
        out.fill(T::nan());
        return Ok(());
    }
    let is_checked = factored.inverse_scales(ctx, matrix)?.0.spread() > WELL_SCALED;
    if directions.is_empty() {
        factored.selected_inverse(ctx, matrix, out)?;
        // The largest entries of a definite inverse lie on its diagonal, where nothing cancels.
        if !is_checked || factored.kind() == Some(Kind::Cholesky) {
            return Ok(());
        }
    }
    let scaled = Scaled::new(ctx, matrix, factored, directions)?;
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
