//! The conjugate gradient method.

use sparsa_base::error::Result;
use sparsa_core::field::{Field, dot};

use crate::krylov::iteration::{Iteration, KrylovMethod, MatrixClass};
use crate::matrix::vectors::{add, inner, sweep};

/// Preconditioned conjugate gradients. A diagonal preconditioner is fused with the residual update.
#[derive(Debug, PartialEq)]
pub(crate) struct Cg;

impl KrylovMethod for Cg {
    const NAME: &'static str = "cg";
    const ACCEPTS: MatrixClass = MatrixClass::PositiveDefinite;

    fn iterate<W: Field>(
        it: &mut Iteration<W>,
        x: &mut [W],
        residual: &mut [W],
        mut left: f64,
    ) -> Result<()> {
        let ([mut direction, mut work], ctx, len) = (it.vectors()?, it.ctx, x.len());
        it.precondition(residual, &mut direction)?;
        let mut energy = inner(ctx, residual, &direction)?.real();
        while it.proceeds(left)? {
            let curvature = it.quadratic_form(&direction, &mut work)?;
            if curvature <= 0.0 || energy <= 0.0 {
                return Err(it.not_definite());
            }
            let (step, diagonal) = ((energy / curvature).cast::<W>(), it.diagonal());
            let [square, mut next] =
                sweep(ctx, len, [&mut *residual, &mut work], |block, [residual, work]| {
                    ctx.isa.run(
                        #[inline(always)]
                        || {
                            add(residual, -step, work);
                            let Some(diagonal) = diagonal else {
                                return [dot(residual, residual); 2];
                            };
                            work.iter_mut()
                                .zip(&*residual)
                                .zip(&diagonal[block])
                                .for_each(|((out, &r), &scale)| *out = r * scale);
                            [dot(residual, residual), dot(residual, work)]
                        },
                    )
                })?;
            left = it.weighted_norm(residual).unwrap_or(square.real().sqrt());
            if diagonal.is_none() && left > it.target {
                it.precondition(residual, &mut work)?;
                next = inner(ctx, residual, &work)?;
            }
            let kept = next.real() / std::mem::replace(&mut energy, next.real());
            sweep(ctx, len, [&mut *x, &mut direction], |block, [x, direction]| {
                ctx.isa.run(
                    #[inline(always)]
                    || {
                        for ((x, old), &new) in x.iter_mut().zip(direction).zip(&work[block]) {
                            (*x, *old) = (*x + step * *old, new + old.scaled(kept));
                        }
                        []
                    },
                )
            })?;
        }
        Ok(())
    }
}
