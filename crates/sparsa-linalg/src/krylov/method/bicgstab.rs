//! BiCGSTAB (van der Vorst).

use sparsa_base::error::Result;
use sparsa_core::field::{Field, all_finite, scramble};

use crate::krylov::iteration::{Iteration, KrylovMethod, MatrixClass};
use crate::matrix::vectors::{coefficients, combine, inner};

/// The minimising step treats the cosine between a residual and its product with the matrix as at
/// least this large, which keeps the other coefficients accurate (Sleijpen and van der Vorst).
const LEAST_COSINE: f64 = 0.7;

/// BiCGSTAB, preconditioned from the right.
#[derive(Debug, PartialEq)]
pub(crate) struct Bicgstab;

impl KrylovMethod for Bicgstab {
    const NAME: &'static str = "bicgstab";
    const ACCEPTS: MatrixClass = MatrixClass::General;

    fn iterate<W: Field>(
        it: &mut Iteration<W>,
        x: &mut [W],
        residual: &mut [W],
        mut left: f64,
    ) -> Result<()> {
        let ([mut direction, mut image, mut update, mut smoothed, mut shadow], ctx) =
            (it.vectors()?, it.ctx);
        // The usual shadow vector, the first residual, breaks down on sparse right-hand sides.
        scramble(&mut shadow);
        let one = W::one();
        let (mut previous, mut step, mut omega) = (one, one, one);
        while it.proceeds(left)? {
            let rho = inner(ctx, &shadow, residual)?;
            let kept = rho.over(previous) * step.over(omega);
            combine(ctx, &mut direction, kept, &[(one, residual), (-kept * omega, &image)])?;
            it.precondition(&direction, &mut update)?;
            it.apply(&update, &mut image)?;
            (previous, step) = (rho, rho.over(inner(ctx, &shadow, &image)?));
            if !all_finite(&[step]) {
                break;
            }
            combine(ctx, x, one, &[(step, &update)])?;
            left = combine(ctx, residual, one, &[(-step, &image)])?;
            if left <= it.target {
                break;
            }
            it.precondition(residual, &mut update)?;
            it.apply(&update, &mut smoothed)?;
            let products = coefficients(ctx, &[&smoothed, residual], &smoothed)?;
            let length = products[0].real().sqrt();
            let cosine = products[1].to_complex().conj() / (length * left);
            let cosine = match cosine.norm() {
                0.0 => LEAST_COSINE.into(),
                modulus => cosine * (LEAST_COSINE / modulus).max(1.0),
            };
            omega = W::from_complex(cosine * (left / length));
            if !all_finite(&[omega]) {
                break;
            }
            combine(ctx, x, one, &[(omega, &update)])?;
            left = combine(ctx, residual, one, &[(-omega, &smoothed)])?;
        }
        Ok(())
    }
}
