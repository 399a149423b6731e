//! LDLᴴ factors of the augmented system, with the block `I` scaled down until the system is
//! conditioned well enough (Björck).

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite, largest, scramble};

use super::qr::DenseQr;
use super::system::AugmentedSystem;
use crate::direct::scaled::ScaledFactors;
use crate::matrix::error::is_numerical;
use crate::matrix::scaling::{extremes, scale_for};
use crate::matrix::square::{SquarePattern, entries};
use crate::matrix::vectors::add;
use crate::matrix::view::Matrix;

/// The ratio between the levels that [`Factorization::searched`] tries.
const STEP: f64 = 128.0;

/// The LDLᴴ factors of the augmented system, with its rows and columns scaled.
pub(super) struct AugmentedLdl<W> {
    ldl: ScaledFactors<W>,
    /// The scale of each unknown. One with scale 0 is *pinned*: it stays zero, and its equation is
    /// dropped.
    scales: Vec<f64>,
}

/// The factorisation that iterative refinement uses as an approximate inverse of the system.
pub(super) enum Factorization<W> {
    Ldl(AugmentedLdl<W>),
    Qr(DenseQr<W>),
}

impl<W: Field> Factorization<W> {
    /// Searches for factors with which refinement converges. Each attempt scales the rows above
    /// some level down to that level, and the levels spread out from the median of the row `sizes`.
    /// Dense columns may need a [`DenseQr`].
    pub fn searched(
        ctx: &Context,
        problem: (AugmentedSystem<W>, &SquarePattern),
        sizes: &[f64],
        pins: &[usize],
    ) -> Result<Option<Self>> {
        let mut present = memory::reserved(sizes.len())?;
        present.extend(sizes.iter().copied().filter(|&size| size > 0.0));
        let ([least, most], middle) = (extremes(sizes.iter().copied()), present.len() / 2);
        if present.is_empty() {
            return Ok(AugmentedLdl::weighted(ctx, problem, |_| 1.0, pins)?.map(Self::Ldl));
        }
        let usual = *present.select_nth_unstable_by(middle, f64::total_cmp).1;
        let powers = (0..=2 * 32).map(|k: i32| if k % 2 == 0 { k / 2 } else { -1 - k / 2 });
        for level in powers.map(|power| usual * STEP.powi(power)) {
            let weight = |row: usize| (level / sizes[row]).min(1.0);
            if (least / STEP.powi(4)..most * STEP).contains(&level)
                && let Some(own) = AugmentedLdl::weighted(ctx, problem, weight, pins)?
            {
                return Ok(Some(Self::Ldl(own)));
            }
            if level == usual
                && problem.1.dense_rows()?.any(|dense_row| dense_row.0 >= problem.0.rows())
                && let Some(own) = DenseQr::new(ctx, problem.0, pins)?
            {
                return Ok(Some(Self::Qr(own)));
            }
        }
        Ok(None)
    }

    /// The approximate number of stored values.
    pub fn len(&self) -> usize {
        match self {
            Self::Ldl(factors) => factors.ldl.bytes(0) / size_of::<W>(),
            Self::Qr(qr) => qr.len(),
        }
    }

    /// An approximate solution of the system, unless that is not finite.
    pub fn solve(
        &self,
        ctx: &Context,
        system: AugmentedSystem<W>,
        given: &[W],
    ) -> Result<Option<Vec<W>>> {
        match self {
            Self::Ldl(factors) => factors.solve(ctx, given),
            Self::Qr(qr) => qr.solve(ctx, system, given),
        }
    }
}

impl<W: Field> AugmentedLdl<W> {
    /// Factorises the scaled system, with `diagonal(row, scale)` in place of its diagonal. Returns
    /// the factors and the scaled values, or `None` if the system is singular.
    pub fn new(
        ctx: &Context,
        (system, square): (AugmentedSystem<W>, &SquarePattern),
        scales: Vec<f64>,
        diagonal: impl Fn(usize, f64) -> f64,
    ) -> Result<Option<(Self, Vec<W>)>> {
        let lanes = square.rows(false)?;
        let mut values = memory::zeroed::<W>(lanes.len())?;
        for (row, &scale) in scales.iter().enumerate() {
            let mut others = system.row(row);
            for (column, slot) in entries(lanes, row) {
                values[slot] = match column == row {
                    true if scale == 0.0 => -W::one(),
                    true => diagonal(row, scale).cast(),
                    false => others
                        .next()
                        .map_or(W::ZERO, |entry| entry.1.scaled(scale * scales[column])),
                };
            }
        }
        match ScaledFactors::ldl(ctx, Matrix { square, values: &values, member: None }) {
            Err(error) if is_numerical(&error) => Ok(None),
            ldl => Ok(ldl?.map(|ldl| (Self { ldl, scales }, values))),
        }
    }

    /// Factors with each row of `I` scaled by the square of its `weight`, or `None` if refinement
    /// would not converge with them. The unknowns at `pins` stay zero.
    pub fn weighted(
        ctx: &Context,
        (system, square): (AugmentedSystem<W>, &SquarePattern),
        weight: impl Fn(usize) -> f64,
        pins: &[usize],
    ) -> Result<Option<Self>> {
        let (rows, mut scales) = (system.rows(), memory::reserved(square.order())?);
        scales.extend((0..rows).map(|row| 1.0 / scale_for(weight(row))));
        for (column, damping) in system.damping.iter().enumerate() {
            let sizes = system.sides[1].row(column).map(|(row, value)| value.size() * scales[row]);
            let size = sizes.fold(damping.sqrt(), f64::max);
            scales.push(if size > 0.0 { scale_for(size) } else { 0.0 });
        }
        pins.iter().for_each(|pin| scales[rows + pin] = 0.0);
        let diagonal = |row: usize, scale: f64| system.diagonal(row) * scale * scale;
        let Some((own, values)) = Self::new(ctx, (system, square), scales, diagonal)? else {
            return Ok(None);
        };
        // Refinement converges if a known solution is recovered to a few digits.
        let (mut known, mut b) = (memory::zeroed(square.order())?, memory::zeroed(square.order())?);
        scramble(&mut known);
        Matrix { square, values: &values, member: None }.apply(ctx, false, &known, &mut b)?;
        let Some(mut x) = own.solve_scaled(ctx, &b)? else { return Ok(None) };
        add(&mut x, -W::one(), &known);
        Ok((largest(&x) < 1e-3).then_some(own))
    }

    fn solve_scaled(&self, ctx: &Context, b: &[W]) -> Result<Option<Vec<W>>> {
        let mut x = memory::zeroed(b.len())?;
        self.ldl.substitute(ctx, false, b, &mut x)?;
        Ok(all_finite(&x).then_some(x))
    }

    /// An approximate solution of the system, unless that is not finite.
    pub fn solve(&self, ctx: &Context, given: &[W]) -> Result<Option<Vec<W>>> {
        let scaled = |vector: &[W]| {
            memory::collected(vector.iter().zip(&self.scales).map(|(own, &by)| own.scaled(by)))
        };
        self.solve_scaled(ctx, &scaled(given)?)?.map(|x| scaled(&x)).transpose()
    }
}
