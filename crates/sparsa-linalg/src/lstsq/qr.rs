//! The dense factor `R` of a QR factorisation, for a tall matrix with few columns.
//!
//! Sparse factors of such a matrix are either dense in its rows, or are those of the normal
//! equations, which square the condition number. Refinement with `Rᴴ R` converges as long as the
//! condition number itself is moderate.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite, dot, norm, scramble};

use super::system::AugmentedSystem;
use crate::matrix::vectors::{add, combine, copy};

/// The maximum number of columns.
const COLUMNS: usize = 1024;
/// The least singular value, with normalised columns, for which refinement is sure to converge.
const LEAST: f64 = 1e-13;

pub(super) struct DenseQr<W> {
    /// The rows of `R`, for the scaled columns. Its diagonal is real.
    values: Vec<W>,
    /// The scale of each column, which is 0 if it is pinned.
    scales: Vec<f64>,
}

impl<W: Field> DenseQr<W> {
    /// Factorises by Givens rotations, row by row. `None` if there are too many columns, or if they
    /// are too ill conditioned.
    pub fn new(ctx: &Context, system: AugmentedSystem<W>, pins: &[usize]) -> Result<Option<Self>> {
        let width = system.lengths.len();
        if width > COLUMNS {
            return Ok(None);
        }
        let inverse = |&length: &f64| if length > 0.0 { length.recip() } else { 0.0 };
        let mut scales = memory::collected(system.lengths.iter().map(inverse))?;
        pins.iter().for_each(|&pin| scales[pin] = 0.0);
        let (mut values, mut new) =
            (memory::zeroed::<W>(width * width)?, memory::zeroed::<W>(width)?);
        for (k, (&scale, damping)) in scales.iter().zip(system.damping).enumerate() {
            values[k * (width + 1)] = if scale > 0.0 { damping.sqrt() * scale } else { 1.0 }.cast();
        }
        for row in 0..system.rows() {
            ctx.check_interrupt()?;
            system.sides[0].row(row).for_each(|(at, value)| new[at] = value.scaled(scales[at]));
            for (k, own) in values.chunks_exact_mut(width).enumerate() {
                let first = std::mem::replace(&mut new[k], W::ZERO);
                if first != W::ZERO {
                    let length = own[k].real().hypot(first.modulus());
                    let (cosine, sine) = (own[k].real() / length, first.over(length.cast()));
                    own[k] = length.cast();
                    for (own, new) in own[k + 1..].iter_mut().zip(&mut new[k + 1..]) {
                        (*own, *new) = (
                            own.scaled(cosine) + sine.conjugate() * *new,
                            new.scaled(cosine) - sine * *own,
                        );
                    }
                }
            }
        }
        let (own, mut growth) = (Self { values, scales }, 1.0);
        scramble(&mut new);
        for _ in 0..3 {
            let size = norm(&new);
            new.iter_mut().for_each(|value| *value = value.scaled(1.0 / size));
            own.substitute(&mut new);
            growth = norm(&new);
        }
        Ok((growth * LEAST * LEAST <= 1.0).then_some(own))
    }

    /// The number of stored values.
    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Overwrites `x` with `(Rᴴ R)⁻¹ x`.
    fn substitute(&self, x: &mut [W]) {
        // Conjugating `x` lets both passes read `R` as it is stored.
        let rows = || self.values.chunks_exact(self.scales.len()).enumerate();
        x.iter_mut().for_each(|x| *x = x.conjugate());
        for (k, row) in rows() {
            x[k] = x[k].over(row[k]);
            let factor = -x[k];
            add(&mut x[k + 1..], factor, &row[k + 1..]);
        }
        for (k, row) in rows().rev() {
            x[k] = (x[k] - dot(&row[k + 1..], &x[k + 1..])).over(row[k]);
        }
        x.iter_mut().for_each(|x| *x = x.conjugate());
    }

    /// An approximate solution of the system, unless that is not finite.
    pub fn solve(
        &self,
        ctx: &Context,
        system: AugmentedSystem<W>,
        given: &[W],
    ) -> Result<Option<Vec<W>>> {
        let ((f, g), mut solution) = (given.split_at(system.rows()), copy(given)?);
        let (r, x) = solution.split_at_mut(f.len());
        let scale =
            |x: &mut [W]| x.iter_mut().zip(&self.scales).for_each(|(x, &by)| *x = x.scaled(by));
        system.sides[1].apply(ctx, f, x)?;
        add(x, -W::one(), g);
        scale(x);
        self.substitute(x);
        scale(x);
        system.sides[0].apply(ctx, x, r)?;
        combine(ctx, r, -W::one(), &[(W::one(), f)])?;
        Ok(all_finite(&solution).then_some(solution))
    }
}
