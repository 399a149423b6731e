//! Roots of nonlinear systems.

use sparsa_base::Context;
use sparsa_linalg::newton::{self, Newton, Phase, ROOT_ORDER, STATE};

use super::{OnFailure, Solver, Stopping};
use crate::planned::run;
use crate::transform::need_real_float;
use crate::{DType, Error, Pattern, Result, SparseTensor, Tensor, no_grad, sparse_jacobian};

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
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The search succeeds once the step of each unknown is at most `rtol` times that unknown, or the
    /// residual is down to rounding. By default `rtol` is the square root of the dtype's epsilon. The
    /// search fails after `maxiter` steps, by default 100.
    #[must_use]
    pub fn stopping(self, stopping: Stopping) -> Self {
        Self { stopping, ..self }
    }

    /// The pattern of the Jacobian, as a square matrix or in the shape of `x0` twice. Giving it skips
    /// detection, and keeps the analysis of its solves from one call to the next.
    #[must_use]
    pub fn pattern(self, pattern: &Pattern) -> Self {
        Self { pattern: Some(pattern.clone()), ..self }
    }

    /// Finds a root as [`root`] does, with these settings.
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
            y if y.numel() == len => {
                need_real_float("the function's output", &y)?;
                y.flatten()?.to_dtype(x.dtype())
            }
            y => Err(Error::mismatch(
                y.shape(),
                x0.shape(),
                "f must give as many elements as it takes",
            )),
        };
        need_real_float("x0", x0)?;
        let mut jacobian = sparse_jacobian(&flat).detached();
        if let Some(pattern) = &self.pattern {
            jacobian = jacobian.with_pattern(&flattened(pattern, x0)?);
        }
        let (mut x, mut state) =
            (x0.detach().flatten()?, Tensor::zeros(&[STATE], x0.dtype().accumulator())?);
        let mut judge = |trial: bool, [x, step, other, terms]: [&Tensor; 4]| {
            let plan = newton::newton(ctx, len, Newton { trial, rtol, maxiter })?;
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
                let step = factors.solve(&residual)?;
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
            let rows = run(newton::root_fork(ctx, len)?, &[&flat(&x)?])?.dense()?;
            let rows = Tensor::stack(&[factors.solve(rows.index(0)?)?, rows.index(1)?], 0)?;
            let rows = run(newton::root_step(ctx, rows.shape())?, &[&rows])?.dense()?;
            let step = run(newton::root_join(ctx, len)?, &[&rows])?.dense()?;
            x = x.sub(step.to_dtype(x.dtype())?)?;
        }
        run(newton::root(ctx, &[len])?, &[&x])?.dense()?.reshaped(x0.shape())
    }
}

/// `pattern` as a square matrix, if it has the shape of `x0` twice.
fn flattened(pattern: &Pattern, x0: &Tensor) -> Result<Pattern> {
    if x0.ndim() == 1 || pattern.shape() != x0.shape().repeat(2) {
        return Ok(pattern.clone());
    }
    let flags = Tensor::zeros(&pattern.0.values_shape(), DType::Bool)?;
    Ok(SparseTensor::new(pattern, &flags)?.reshape(&[x0.numel() as i64; 2])?.pattern())
}
