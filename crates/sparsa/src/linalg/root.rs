//! Roots of nonlinear systems.

use std::fmt;
use std::sync::Arc;

use sparsa_base::Context;
use sparsa_linalg::newton::{self, Newton, Phase, STATE};

use super::nonlinear::{Function, Refinement, as_matrix, decided, factorized, on_vectors};
use super::{Factorization, OnFailure, Stopping};
use crate::{Error, Pattern, Result, SparseTensor, Tensor, Tree, no_grad, sparse_jacobian};

/// The `x` near `x0` with `f(x) = 0`, by Newton's method with a line search, on the
/// [sparse Jacobian](sparse_jacobian) of `f`.
///
/// It is differentiable in whatever `f` captures: implicitly, in both modes, and up to the third
/// order. `f` gives as many elements as it takes, and both may be [trees](Tree). See [`Root`] for the settings.
///
/// ```
/// # use sparsa::linalg::root;
/// # use sparsa::{Tensor, grad};
/// let cube_root = |a: &Tensor| root(|x| x.pow(3)?.sub(a), &a.ones_like()?);
/// let slope = grad(|a| cube_root(a)?.sum(..), &Tensor::new([8.0])?)?;
/// assert!((slope.item::<f64>()? - 1.0 / 12.0).abs() < 1e-14);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn root<X: Tree, Y: Tree>(f: impl Fn(&X) -> Result<Y>, x0: &X) -> Result<X> {
    Root::new().find(f, x0)
}

/// [`root`] with settings.
#[derive(Debug, Clone, Default)]
pub struct Root {
    stopping: Stopping,
    pattern: Option<Pattern>,
    on_failure: OnFailure,
    guess: Option<Guess>,
}

/// A guess at the Jacobian.
#[derive(Clone)]
enum Guess {
    Factors(Factorization),
    Function(Arc<Jacobian>),
}

type Jacobian = dyn Fn(&Tensor) -> Result<SparseTensor> + Send + Sync;

impl fmt::Debug for Guess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Factors(_)) { "Factors" } else { "Function" })
    }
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

    /// Chooses what becomes of a search that fails.
    #[must_use]
    pub fn on_failure(self, on_failure: OnFailure) -> Self {
        Self { on_failure, ..self }
    }

    /// Steps with these `factors` of a matrix near the Jacobian, such as an earlier one. Where they do not serve,
    /// the exact Jacobian takes over, and the derivatives are exact either way.
    #[must_use]
    pub fn reusing(self, factors: &Factorization) -> Self {
        let factors = Factorization { matrix: factors.matrix.detach(), ..factors.clone() };
        Self { guess: Some(Guess::Factors(factors)), ..self }
    }

    /// As [`Self::reusing`], with a function that gives such a matrix for the [raveled](crate::ravel) unknowns.
    #[must_use]
    pub fn jacobian(
        self,
        jacobian: impl Fn(&Tensor) -> Result<SparseTensor> + Send + Sync + 'static,
    ) -> Self {
        Self { guess: Some(Guess::Function(Arc::new(jacobian))), ..self }
    }

    /// Finds a root as [`root`] does, with these settings.
    pub fn find<X: Tree, Y: Tree>(&self, f: impl Fn(&X) -> Result<Y>, x0: &X) -> Result<X> {
        on_vectors("root", f, x0, |f, start| {
            let square = |x: &Tensor| match f(x)? {
                y if y.shape() == x.shape() => Ok(y),
                y => Err(Error::mismatch(
                    y.shape(),
                    x.shape(),
                    "f must give as many elements as it takes",
                )),
            };
            self.solve(&square, &start)
        })
    }

    fn solve(&self, f: &Function, start: &Tensor) -> Result<Tensor> {
        let mut jacobian = sparse_jacobian(f).detached();
        if let Some(pattern) = &self.pattern {
            jacobian = jacobian.with_pattern(&as_matrix(pattern, start.numel())?);
        }
        let guessed = no_grad(|| match &self.guess {
            None => Ok(None),
            Some(Guess::Factors(factors)) => self.chord(f, start.clone(), factors),
            Some(Guess::Function(given)) => {
                let (x, factors, _) =
                    self.newton(f, &mut |x| given(x), start.clone(), OnFailure::Nan)?;
                self.chord(f, x, &factors)
            }
        })?;
        let refinement = Refinement {
            on_failure: self.on_failure,
            is_minimum: false,
            keeps_value: guessed.is_some(),
        };
        match guessed {
            Some(x) if !f(&x)?.is_tracked() => Ok(x),
            Some(x) => refinement.of(f, x.clone(), &factorized(&no_grad(|| jacobian.at(&x))?)?),
            None => {
                let search =
                    || self.newton(f, &mut |x| jacobian.at(x), start.clone(), self.on_failure);
                let (x, factors, has_failed) = no_grad(search)?;
                let x = refinement.of(f, x, &factors)?;
                if has_failed { x.mul(f64::NAN) } else { Ok(x) }
            }
        }
    }

    /// Newton's method from `x`: its end, its last factors, and whether it has failed.
    fn newton(
        &self,
        f: &Function,
        jacobian: &mut dyn FnMut(&Tensor) -> Result<SparseTensor>,
        mut x: Tensor,
        on_failure: OnFailure,
    ) -> Result<(Tensor, Factorization, bool)> {
        let (ctx, len, Stopping { rtol, maxiter, .. }) =
            (&Context::default(), x.numel(), self.stopping);
        let mut state = Tensor::zeros(&[STATE], x.dtype().accumulator())?;
        let mut judge = |trial: bool, [x, step, other, terms]: [&Tensor; 4]| {
            let plan = newton::newton(ctx, len, Newton { trial, rtol, maxiter, on_failure });
            state = decided(plan, &[&state, x, step, other, terms])?;
            let numbers = state.to_vec::<f64>()?;
            Result::<_>::Ok((numbers[0] as u8, numbers[1]))
        };
        loop {
            let (residual, matrix) = (f(&x)?.detach(), jacobian(&x)?.detach());
            let (factors, terms) =
                (factorized(&matrix)?, matrix.abs()?.matmul(x.abs()?)?.to_dtype(x.dtype())?);
            let solved = |b: &Tensor| factors.solve(b.detach())?.to_dtype(b.dtype());
            let step = solved(&residual)?;
            let (mut phase, mut length) = judge(false, [&x, &step, &residual, &terms])?;
            while phase == Phase::Searching as u8 {
                let next = solved(&f(&x.sub(step.mul(length)?)?)?)?;
                (phase, length) = judge(true, [&x, &step, &next, &terms])?;
            }
            if phase == Phase::Done as u8 {
                return Ok((x, factors, length.is_nan()));
            }
            x = x.sub(step.mul(length)?)?;
        }
    }

    /// The chord method from `x`. `None` if it gives up.
    fn chord(
        &self,
        f: &Function,
        mut x: Tensor,
        factors: &Factorization,
    ) -> Result<Option<Tensor>> {
        let (ctx, len) = (&Context::default(), x.numel());
        let (mut state, mut responses) =
            (Tensor::zeros(&[STATE], x.dtype().accumulator())?, Vec::new());
        loop {
            let residual = f(&x)?.detach();
            let step = factors.solve(&residual)?.to_dtype(x.dtype())?;
            let phase = loop {
                let operands =
                    Vec::from_iter([&state, &x, &step, &residual].into_iter().chain(&responses));
                state = decided(
                    newton::chord(ctx, len, !responses.is_empty(), self.stopping.rtol),
                    &operands,
                )?;
                match state.index(0)?.item::<f64>()? as u8 {
                    phase if phase != Phase::Searching as u8 => break phase,
                    _ => {
                        let probe = |number| {
                            decided(newton::chord_probe(ctx, len, number), &[&x])?
                                .to_dtype(x.dtype())
                        };
                        responses = (0..2)
                            .map(|k| f(&probe(k)?)?.detach().sub(&residual))
                            .collect::<Result<_>>()?;
                    }
                }
            };
            x = x.sub(step)?;
            if phase != Phase::Stepping as u8 {
                return Ok((phase == Phase::Done as u8).then_some(x));
            }
        }
    }
}
