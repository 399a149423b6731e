//! MINRES (Paige and Saunders).

use sparsa_base::error::{Error, Result};
use sparsa_core::field::Field;

use crate::krylov::iteration::{Iteration, KrylovMethod, MatrixClass};
use crate::matrix::vectors::{add, combine, copy, inner, length, sweep};

/// MINRES. It minimises the residual in the norm that the preconditioner defines.
#[derive(Debug, PartialEq)]
pub(crate) struct Minres;

impl KrylovMethod for Minres {
    const NAME: &'static str = "minres";
    const ACCEPTS: MatrixClass = MatrixClass::Hermitian;

    fn iterate<W: Field>(
        it: &mut Iteration<W>,
        x: &mut [W],
        residual: &mut [W],
        left: f64,
    ) -> Result<()> {
        let ([mut before, mut next, mut own, mut older, mut newer], ctx) = (it.vectors()?, it.ctx);
        let (mut latest, real) = (copy(residual)?, |number: f64| number.cast::<W>());
        let normed = |it: &mut Iteration<W>, vector: &mut [W], out: &mut [W]| {
            it.system.left_null_space.remove(vector);
            it.precondition(vector, out)?;
            match inner(ctx, vector, out)?.real() {
                // Once the Krylov space is exhausted, only rounding errors are left.
                square
                    if square < 0.0
                        && -square <= 1e-8 * length(ctx, vector)? * length(ctx, out)? =>
                {
                    Ok(0.0)
                }
                square if square < 0.0 => Err(Error::value(
                    "the preconditioner",
                    "indefinite",
                    "minres needs a positive definite one",
                )),
                square => Ok(square.sqrt()),
            }
        };
        let start = normed(it, &mut latest, &mut own)?;
        let (mut beta, mut previous, mut rest) = (start, f64::INFINITY, start);
        let (mut cosine, mut sine, mut lower, mut far) = (-1.0, 0.0, 0.0, 0.0);
        // The preconditioner's norm differs from the tested one, so aim a little lower than
        // required.
        while beta > 0.0 && it.proceeds(4.0 * left * rest / start)? {
            let alpha = it.quadratic_form(&own, &mut next)? / (beta * beta);
            combine(
                ctx,
                &mut next,
                real(1.0 / beta),
                &[(real(-alpha / beta), &latest), (real(-beta / previous), &before)],
            )?;
            let (near, diagonal) = (cosine * lower + sine * alpha, sine * lower - cosine * alpha);
            combine(
                ctx,
                &mut older,
                real(-far),
                &[(real(1.0 / beta), &own), (real(-near), &newer)],
            )?;
            (before, latest, next) = (latest, next, before);
            (previous, beta) = (beta, normed(it, &mut latest, &mut own)?);
            let pivot = diagonal.hypot(beta);
            if pivot == 0.0 {
                break;
            }
            (far, lower) = (sine * beta, -cosine * beta);
            (cosine, sine) = (diagonal / pivot, beta / pivot);
            sweep(ctx, x.len(), [&mut *x, &mut older], |_, [x, direction]| {
                direction.iter_mut().for_each(|value| *value = value.scaled(1.0 / pivot));
                add(x, real(cosine * rest), direction);
                []
            })?;
            (older, newer, rest) = (newer, older, rest * sine);
        }
        Ok(())
    }
}
