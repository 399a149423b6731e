//! Nonlinear least squares.

use sparsa_base::Context;
use sparsa_linalg::newton::{self, MARQUARDT_STATE, Marquardt, Phase};

use super::nonlinear::{Function, Refinement, as_matrix, decided, factorized, on_vectors};
use super::{Loss, OnFailure, Stopping};
use crate::{Pattern, Result, Tensor, Tree, grad, no_grad, sparse_hessian, sparse_jacobian};

/// The `x` near `x0` that minimises the sum of the squares of `f(x)`, by the Levenberg–Marquardt method on the
/// [sparse Jacobian](sparse_jacobian) of `f`.
///
/// It is differentiable in whatever `f` captures: implicitly, in both modes, and up to the third order. A minimiser
/// that is not isolated has no derivative. See [`LeastSquares`] for the settings.
///
/// ```
/// # use sparsa::linalg::least_squares;
/// # use sparsa::{Tensor, grad};
/// let mean = |data: &Tensor| least_squares(|x| data.sub(x), &Tensor::new(0.0)?);
/// let slopes = grad(mean, &Tensor::new([1.0, 2.0, 3.0, 4.0])?)?;
/// assert!((slopes.to_vec::<f64>()?[0] - 0.25).abs() < 1e-14);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn least_squares<X: Tree, Y: Tree>(f: impl Fn(&X) -> Result<Y>, x0: &X) -> Result<X> {
    LeastSquares::new().find(f, x0)
}

/// [`least_squares`] with settings.
#[derive(Debug, Clone, Default)]
pub struct LeastSquares {
    loss: Option<(Loss, f64)>,
    stopping: Stopping,
    pattern: Option<Pattern>,
    on_failure: OnFailure,
}

impl LeastSquares {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts residuals above `f_scale` less than by their squares.
    #[must_use]
    pub fn loss(self, loss: Loss, f_scale: f64) -> Self {
        Self { loss: Some((loss, f_scale)), ..self }
    }

    /// The search succeeds once each element of the gradient is at most `rtol` times its terms, and a full step
    /// would change the residuals by at most that fraction. By default `rtol` is the square root of the dtype's
    /// epsilon. The search fails after `maxiter` steps, by default 500.
    #[must_use]
    pub fn stopping(self, stopping: Stopping) -> Self {
        Self { stopping, ..self }
    }

    /// The pattern of the Jacobian. Giving it skips detection, and keeps its analysis from one call to the next.
    #[must_use]
    pub fn pattern(self, pattern: &Pattern) -> Self {
        Self { pattern: Some(pattern.clone()), ..self }
    }

    /// Chooses what becomes of a search that fails.
    #[must_use]
    pub fn on_failure(self, on_failure: OnFailure) -> Self {
        Self { on_failure, ..self }
    }

    /// Finds a minimiser as [`least_squares`] does, with these settings.
    pub fn find<X: Tree, Y: Tree>(&self, f: impl Fn(&X) -> Result<Y>, x0: &X) -> Result<X> {
        on_vectors("least_squares", f, x0, |f, x| self.minimize(f, x))
    }

    fn minimize(&self, f: &Function, mut x: Tensor) -> Result<Tensor> {
        let (ctx, len, Stopping { rtol, maxiter, .. }) =
            (&Context::default(), x.numel(), self.stopping);
        let ((loss, f_scale), on_failure) =
            (self.loss.unwrap_or((Loss::Linear, 1.0)), self.on_failure);
        let settings = Marquardt { loss, f_scale, rtol, maxiter, on_failure };
        let mut jacobian = sparse_jacobian(f).detached();
        if let Some(pattern) = &self.pattern {
            jacobian = jacobian.with_pattern(&as_matrix(pattern, len)?);
        }
        let mut state = Tensor::zeros(&[MARQUARDT_STATE + 2 * len], x.dtype().accumulator())?;
        let number = |state: &Tensor, place: i64| state.index(place)?.item::<f64>();
        no_grad(|| {
            while number(&state, 0)? as u8 != Phase::Done as u8 {
                let (matrix, residual) = (jacobian.at(&x)?.detach(), f(&x)?.detach());
                let decide = |state: &Tensor, trial: Option<&Tensor>| {
                    let operands = Vec::from_iter(
                        [state, matrix.values(), &x, &residual].into_iter().chain(trial),
                    );
                    decided(
                        newton::marquardt(ctx, &matrix.structure, trial.is_some(), settings),
                        &operands,
                    )
                };
                let moved = |state: &Tensor| {
                    x.sub(state.narrow(0, MARQUARDT_STATE as _, len as _)?.to_dtype(x.dtype())?)
                };
                state = decide(&state, None)?;
                while number(&state, 0)? as u8 == Phase::Searching as u8 {
                    state = decide(&state, Some(&f(&moved(&state)?)?.detach()))?;
                }
                x = moved(&state)?;
            }
            Result::<_>::Ok(())
        })?;
        let cost = |x: &Tensor| {
            let r = f(x)?;
            let near = match loss {
                Loss::Cauchy => {
                    return r.div(f_scale)?.square()?.log1p()?.sum(..)?.mul(f_scale * f_scale);
                }
                Loss::Huber => r.clamp(-f_scale, f_scale)?,
                _ => r.clone(),
            };
            near.mul(r.mul(2)?.sub(&near)?)?.sum(..)
        };
        if len > 0 && f(&x)?.is_tracked() {
            let hessian = no_grad(|| sparse_hessian(cost).detached().at(&x))?.detach();
            let factors =
                factorized(&hessian.replaced(hessian.values().mul(1.0 + number(&state, 2)?)?))?;
            x = Refinement { on_failure, is_minimum: true, keeps_value: true }.of(
                &|x| grad(cost, x),
                x,
                &factors,
            )?;
        }
        x.mul(1.0 + number(&state, 1)?)
    }
}
