//! One level of a cycle: Chebyshev smoothing around a correction from the next coarser level.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::Field;

use crate::matrix::csr::Csr;
use crate::matrix::vectors::sweep;

/// The smoother damps the eigenvalues above this fraction of the largest.
const SMOOTHED: f64 = 1.0 / 6.0;

/// What a level needs beside its matrix.
pub(super) struct Smoother<S> {
    /// `D⁻¹` divided by a bound on the eigenvalues of `D⁻¹ A`, for a diagonal `D` that is at least that of `A`.
    pub scales: Vec<S>,
    /// The prolongation from the next coarser level, and its adjoint, the restriction.
    pub transfer: Option<[Csr<S>; 2]>,
}

/// Solves approximately on the next coarser level.
pub(super) type Coarse<'a, S> = dyn FnMut(&[S], &mut [S]) -> Result<()> + 'a;

impl<S: Field> Smoother<S> {
    pub fn adjoint(&self, ctx: &Context) -> Result<Self> {
        let transfer = self
            .transfer
            .as_ref()
            .map(|[up, down]| Result::<_>::Ok([down.adjoint(ctx)?, up.adjoint(ctx)?]));
        let scales = memory::collected(self.scales.iter().map(|scale| scale.conjugate()))?;
        Ok(Self { scales, transfer: transfer.transpose()? })
    }

    pub fn cast<U: Field>(&self, ctx: &Context) -> Result<Smoother<U>> {
        let transfer = self
            .transfer
            .as_ref()
            .map(|[up, down]| Result::<_>::Ok([up.cast(ctx)?, down.cast(ctx)?]));
        Ok(Smoother {
            scales: memory::collected(self.scales.iter().map(|scale| scale.cast()))?,
            transfer: transfer.transpose()?,
        })
    }

    pub fn stored_values(&self) -> usize {
        self.scales.len()
            + self.transfer.iter().flatten().map(|matrix| matrix.values.len()).sum::<usize>()
    }

    /// The orders of this level and of the next.
    pub fn orders(&self) -> [usize; 2] {
        [self.scales.len(), self.transfer.as_ref().map_or(0, |[up, _]| up.shape()[1])]
    }

    /// Approximates `x = matrix⁻¹ b`. The scratch vectors have the [`Self::orders`], the second twice.
    pub fn cycle(
        &self,
        ctx: &Context,
        matrix: &Csr<S>,
        [product, coarse_b, coarse_x]: [&mut [S]; 3],
        (b, x): (&[S], &mut [S]),
        coarse: &mut Coarse<S>,
    ) -> Result<()> {
        // Two Jacobi steps, with the Chebyshev weights for the range of eigenvalues that must be damped.
        let weights: [S; 2] = [1.0, -1.0]
            .map(|sign| (2.0 / (1.0 + SMOOTHED + sign * (1.0 - SMOOTHED) * 0.5f64.sqrt())).cast());
        // `out = f(out, other, b, scale)`
        macro_rules! update {
            ($out:expr, $other:expr, $f:expr) => {{
                let other: &[S] = $other;
                let [] = sweep(ctx, b.len(), [$out], |block, [out]| {
                    let terms =
                        other[block.clone()].iter().zip(&b[block.clone()]).zip(&self.scales[block]);
                    ctx.isa.run(
                        #[inline(always)]
                        || {
                            out.iter_mut().zip(terms).for_each(|(out, ((&other, &b), &scale))| {
                                *out = $f(*out, other, b, scale)
                            })
                        },
                    );
                    []
                })?;
            }};
        }
        let smooth = |x: &mut [S], product: &mut [S], weights: &[S]| {
            for &weight in weights {
                matrix.apply(ctx, x, product)?;
                update!(&mut *x, product, |x: S, product: S, b: S, scale: S| x + weight
                    * scale
                    * (b - product));
            }
            Result::<()>::Ok(())
        };
        update!(&mut *x, b, |_, _, b: S, scale: S| weights[0] * scale * b);
        smooth(x, product, &weights[1..])?;
        if let Some([up, down]) = &self.transfer {
            matrix.apply(ctx, x, product)?;
            update!(&mut *product, b, |product: S, _, b: S, _| b - product);
            down.apply(ctx, product, coarse_b)?;
            coarse(coarse_b, coarse_x)?;
            up.apply(ctx, coarse_x, product)?;
            update!(&mut *x, product, |x: S, change: S, _, _| x + change);
        }
        smooth(x, product, &weights)
    }
}
