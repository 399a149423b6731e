//! Roots of nonlinear systems.

use sparsa_base::Context;
use sparsa_linalg::{Newton, Phase, ROOT_ORDER, STATE};

use super::{OnFailure, Solver, Stopping};
use crate::planned::run;
use crate::{Error, Pattern, Result, Tensor, no_grad, sparse_jacobian};

/// The `x` near `x0` with `f(x) = 0`, by Newton's method with a line search, on the
/// [sparse Jacobian](sparse_jacobian) of `f`.
///
/// It is differentiable in whatever `f` captures: implicitly, in both modes, and up to the third
/// order. `f` gives as many elements as it takes. See [`Root`] for the settings.
///
/// ```
/// # use sparsa::linalg::root;
/// # use sparsa::{Tensor, grad};
/// let cube_root = |a: &Tensor| root(|x| x.pow(3)?.sub(a), &a.ones_like()?);
/// let slope = grad(|a| cube_root(a)?.sum(..), &Tensor::new([8.0])?)?;
/// assert!((slope.item::<f64>()? - 1.0 / 12.0).abs() < 1e-14);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn root(f: impl Fn(&Tensor) -> Result<Tensor>, x0: &Tensor) -> Result<Tensor> {
    Root::new().find(f, x0)
}

/// [`root`] with settings.
#[derive(Debug, Clone, Default)]
pub struct Root {
    stopping: Stopping,
    pattern: Option<Pattern>,
}

impl Root {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// It succeeds once the step of each unknown is at most `rtol` times that unknown, by default the
    /// square root of the type's precision, or the residual is down to rounding. It fails after `maxiter` steps, by default 100.
    #[must_use]
    pub fn stopping(self, stopping: Stopping) -> Self {
        Self { stopping, ..self }
    }

    /// The pattern of the Jacobian of the flattened function, which skips detection and keeps the
    /// analysis of its solves from one call to the next.
    #[must_use]
    pub fn pattern(self, pattern: &Pattern) -> Self {
        Self { pattern: Some(pattern.clone()), ..self }
    }

    /// As [`root`].
    pub fn find(&self, f: impl Fn(&Tensor) -> Result<Tensor>, x0: &Tensor) -> Result<Tensor> {
        let blamed = |error: Error| match error.operation() {
            "factorize" | "solve" | "sparse_jacobian" => error.during("root"),
            _ => error.or_during("root"),
        };
        self.newton(f, x0).map_err(blamed)
    }

    fn newton(&self, f: impl Fn(&Tensor) -> Result<Tensor>, x0: &Tensor) -> Result<Tensor> {
        let (ctx, len, Stopping { rtol, maxiter, .. }) =
            (&Context::default(), x0.numel(), self.stopping);
        let flat = |x: &Tensor| match f(&x.reshaped(x0.shape())?)? {
            y if y.numel() == len => y.flatten(),
            y => Err(Error::mismatch(
                y.shape(),
                x0.shape(),
                "f must give as many elements as it takes",
            )),
        };
        let mut jacobian = sparse_jacobian(&flat);
        if let Some(pattern) = &self.pattern {
            jacobian = jacobian.with_pattern(pattern);
        }
        let (mut x, mut state) =
            (x0.detach().flatten()?, Tensor::zeros(&[STATE], x0.dtype().accumulator())?);
        let mut judge = |trial: bool, [x, step, other, terms]: [&Tensor; 4]| {
            let plan = sparsa_linalg::ops::newton(ctx, len, Newton { trial, rtol, maxiter })?;
            state = run(plan, &[&state, x, step, other, terms])?.dense()?;
            let numbers = state.to_vec::<f64>()?;
            Result::<_>::Ok((numbers[0] as u8, numbers[1]))
        };
        let solver = Solver::default().on_failure(OnFailure::Nan);
        let factors = no_grad(|| {
            loop {
                let (residual, matrix) = (flat(&x)?, jacobian.at(&x)?.detach());
                let (factors, terms) =
                    (solver.factorize(&matrix)?, matrix.abs()?.matmul(x.abs()?)?);
                let step = factors.solve(&residual)?.to_dtype(x.dtype())?;
                let (mut phase, mut length) = judge(false, [&x, &step, &residual, &terms])?;
                while phase == Phase::Searching as u8 {
                    let next = factors.solve(flat(&x.sub(step.mul(length)?)?)?)?;
                    (phase, length) = judge(true, [&x, &step, &next, &terms])?;
                }
                if phase == Phase::Done as u8 {
                    break Result::<_>::Ok(factors);
                }
                x = x.sub(step.mul(length)?)?;
            }
        })?;
        for _ in 0..ROOT_ORDER {
            let step =
                run(sparsa_linalg::ops::root_step(ctx, &[len])?, &[&factors.solve(flat(&x)?)?])?
                    .dense()?;
            x = x.sub(step.to_dtype(x.dtype())?)?;
        }
        run(sparsa_linalg::ops::root(ctx, &[len])?, &[&x])?.dense()?.reshaped(x0.shape())
    }
}
