//! Factors of the augmented system, with `I` scaled down until it is as well conditioned as it must be
//! (Björck).

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite, largest, scramble};

use super::system::{System, extremes};
use super::triangle::Triangle;
use crate::error::is_numerical;
use crate::matrix::Matrix;
use crate::pivoted::Pivoted;
use crate::scales::scale_for;
use crate::square::{Square, entries};
use crate::vectors::add;

/// The ratio between the levels that [`Direct::searched`] tries.
const STEP: f64 = 128.0;

/// The factors of the system with its rows and columns scaled.
pub(super) struct Factors<W> {
    pivoted: Pivoted<W>,
    /// An unknown with the scale 0 is pinned: it stays zero, and its equation is dropped.
    scales: Vec<f64>,
}

/// What stands for the inverse of the system in refinement.
pub(super) enum Direct<W> {
    Sparse(Factors<W>),
    Narrow(Triangle<W>),
}

impl<W: Field> Direct<W> {
    /// The first factors that serve, of those that scale the rows above some level down to that level.
    /// The levels spread from the usual one of the `sizes` of the rows. Long columns may need a [`Triangle`].
    pub fn searched(
        ctx: &Context,
        bound: (System<W>, &Square),
        sizes: &[f64],
        pins: &[usize],
    ) -> Result<Option<Self>> {
        let mut present = memory::reserved(sizes.len())?;
        present.extend(sizes.iter().copied().filter(|&size| size > 0.0));
        let ([least, most], middle) = (extremes(sizes.iter().copied()), present.len() / 2);
        if present.is_empty() {
            return Ok(Factors::weighted(ctx, bound, |_| 1.0, pins)?.map(Self::Sparse));
        }
        let usual = *present.select_nth_unstable_by(middle, f64::total_cmp).1;
        let powers = (0..=2 * 32).map(|k: i32| if k % 2 == 0 { k / 2 } else { -1 - k / 2 });
        for level in powers.map(|power| usual * STEP.powi(power)) {
            let weight = |row: usize| (level / sizes[row]).min(1.0);
            if (least / STEP.powi(4)..most * STEP).contains(&level)
                && let Some(own) = Factors::weighted(ctx, bound, weight, pins)?
            {
                return Ok(Some(Self::Sparse(own)));
            }
            if level == usual
                && bound.1.hubs()?.any(|hub| hub.0 >= bound.0.rows())
                && let Some(own) = Triangle::new(ctx, bound.0, pins)?
            {
                return Ok(Some(Self::Narrow(own)));
            }
        }
        Ok(None)
    }

    /// About how many numbers it holds.
    pub fn len(&self) -> usize {
        match self {
            Self::Sparse(factors) => factors.pivoted.bytes(0) / size_of::<W>(),
            Self::Narrow(triangle) => triangle.len(),
        }
    }

    /// An approximate solution of the system, unless that is not finite.
    pub fn solve(&self, ctx: &Context, system: System<W>, given: &[W]) -> Result<Option<Vec<W>>> {
        match self {
            Self::Sparse(factors) => factors.solve(ctx, given),
            Self::Narrow(triangle) => triangle.solve(ctx, system, given),
        }
    }
}

impl<W: Field> Factors<W> {
    /// Factorises the scaled system with this `diagonal` in place of its own. None if it is singular.
    /// It also gives the scaled values.
    pub fn new(
        ctx: &Context,
        (system, square): (System<W>, &Square),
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
        match Pivoted::ldl(ctx, Matrix { square, values: &values, member: None }) {
            Err(error) if is_numerical(&error) => Ok(None),
            pivoted => Ok(pivoted?.map(|pivoted| (Self { pivoted, scales }, values))),
        }
    }

    /// Factors with each row of `I` scaled by the square of its `weight`, if refinement converges with
    /// them. The unknowns at `pins` stay zero.
    pub fn weighted(
        ctx: &Context,
        (system, square): (System<W>, &Square),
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
        // Refinement converges if a known solution comes back with a few digits.
        let (mut known, mut b) = (memory::zeroed(square.order())?, memory::zeroed(square.order())?);
        scramble(&mut known);
        Matrix { square, values: &values, member: None }.apply(ctx, false, &known, &mut b)?;
        let Some(mut x) = own.solve_scaled(ctx, &b)? else { return Ok(None) };
        add(&mut x, -W::one(), &known);
        Ok((largest(&x) < 1e-3).then_some(own))
    }

    fn solve_scaled(&self, ctx: &Context, b: &[W]) -> Result<Option<Vec<W>>> {
        let mut x = memory::zeroed(b.len())?;
        self.pivoted.substitute(ctx, false, b, &mut x)?;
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
