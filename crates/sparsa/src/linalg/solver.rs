//! Solves with all their settings, and factors that serve many uses.

use std::fmt;

use sparsa_base::Context;
use sparsa_core::ops::Planned;
use sparsa_core::program::Residuals;
use sparsa_linalg::Settings;
use sparsa_linalg::ops::Extras;

use super::{Method, OnFailure, Preconditioner};
use crate::planned::run_with;
use crate::{AnyTensor, Complex64, Result, SparseTensor, Tensor, TensorOperand};

/// The settings of a solve or a factorisation.
///
/// ```
/// # use sparsa::linalg::{Method, Preconditioner, Solver, Stopping};
/// # use sparsa::{SparseTensor, Tensor};
/// let a = SparseTensor::csr(&[0, 2, 4], &[0, 1, 0, 1], &Tensor::new([2.0, 1.0, 1.0, 2.0])?, None)?;
/// let solver = Solver::new(Method::Cg(Stopping::new())).preconditioner(Preconditioner::Amg);
/// let x = solver.solve(&a, Tensor::new([3.0, 3.0])?)?;
/// assert!((x.sum(..)?.item::<f64>()? - 2.0).abs() < 1e-9);
/// # Ok::<(), sparsa::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Solver {
    settings: Settings,
    x0: Option<Tensor>,
    older: Option<Factorization>,
    inverse: Option<SparseTensor>,
}

impl Solver {
    /// Uses this method.
    pub fn new(method: Method) -> Self {
        Self { settings: method.into(), ..Self::default() }
    }

    /// Preconditions an iteration. The default is [`Preconditioner::Jacobi`].
    #[must_use]
    pub fn preconditioner(self, preconditioner: Preconditioner) -> Self {
        Self {
            settings: Settings { preconditioner: Some(preconditioner), ..self.settings },
            older: None,
            inverse: None,
            ..self
        }
    }

    /// Preconditions the iteration of [`Self::solve`] with the factors of a similar matrix, which gets no gradient.
    #[must_use]
    pub fn preconditioned_by(self, factors: &Factorization) -> Self {
        Self { older: Some(factors.clone()), inverse: None, ..self }
    }

    /// Preconditions the iteration of [`Self::solve`] by products with an approximate inverse, which gets no gradient.
    #[must_use]
    pub fn approximate_inverse(self, inverse: &SparseTensor) -> Self {
        Self { older: None, inverse: Some(inverse.clone()), ..self }
    }

    /// Starts the iteration of [`Self::solve`] here, and not at zero. It gets no gradient.
    #[must_use]
    pub fn x0(self, x0: &Tensor) -> Self {
        Self { x0: Some(x0.detach()), ..self }
    }

    /// Chooses what becomes of a matrix on which the arithmetic fails.
    #[must_use]
    pub fn on_failure(self, on_failure: OnFailure) -> Self {
        Self { settings: Settings { on_failure, ..self.settings }, ..self }
    }

    /// See [`solve`](super::solve).
    pub fn solve(&self, a: &SparseTensor, b: impl TensorOperand) -> Result<Tensor> {
        let (b, guess, older) =
            (b.value()?.tensor, self.x0.clone().map(AnyTensor::from), self.older.as_ref());
        let matrix = older.map(|older| &older.matrix).or(self.inverse.as_ref());
        let (shape, values) =
            (guess.as_ref().map(AnyTensor::planned), matrix.map(|matrix| matrix.values().detach()));
        let extras = Extras {
            adjoint: false,
            guess: shape.as_ref(),
            preconditioner: matrix
                .map(|own| (&own.structure, older.map(|older| older.settings.method))),
        };
        let planned = sparsa_linalg::ops::solve(
            &Context::default(),
            &a.structure,
            &b.planned(),
            self.settings,
            extras,
        )?;
        let operands: Vec<_> =
            [a.values(), b.values()].into_iter().chain(&self.x0).chain(&values).collect();
        run_with(planned, &operands, &older.map(|older| older.factors.clone()).unwrap_or_default())?
            .0
            .dense()
    }

    /// See [`factorize`](super::factorize). For an iteration it keeps the preconditioner.
    pub fn factorize(&self, a: &SparseTensor) -> Result<Factorization> {
        let planned =
            sparsa_linalg::ops::factorize(&Context::default(), &a.structure, self.settings)?;
        Ok(Factorization {
            factors: run_with(planned, &[a.detach().values()], &Residuals::default())?.1,
            ..self.bound(a)
        })
    }

    /// Factors that are found when they are needed.
    fn bound(&self, a: &SparseTensor) -> Factorization {
        Factorization { matrix: a.clone(), settings: self.settings, factors: Residuals::default() }
    }

    /// See [`logdet`](super::logdet). The method must be direct.
    pub fn logdet(&self, a: &SparseTensor) -> Result<Tensor> {
        self.bound(a).logdet()
    }

    /// See [`slogdet`](super::slogdet). The method must be direct.
    pub fn slogdet(&self, a: &SparseTensor) -> Result<(Tensor, Tensor)> {
        self.bound(a).slogdet()
    }

    /// See [`selected_inverse`](super::selected_inverse). The method must be direct.
    pub fn selected_inverse(&self, a: &SparseTensor) -> Result<SparseTensor> {
        self.bound(a).selected_inverse()
    }
}

/// A matrix with its factors, which [`factorize`](super::factorize) makes. Cloning shares them.
///
/// Each result is differentiable in the matrix. If an operand has a wider type than the matrix, that is
/// factorised again in that type.
#[derive(Clone)]
pub struct Factorization {
    matrix: SparseTensor,
    settings: Settings,
    factors: Residuals,
}

impl Factorization {
    fn run(&self, planned: Planned, other: Option<&AnyTensor>) -> Result<AnyTensor> {
        let operands: Vec<_> =
            std::iter::once(self.matrix.values()).chain(other.map(AnyTensor::values)).collect();
        Ok(run_with(planned, &operands, &self.factors)?.0)
    }

    fn solved(&self, b: &AnyTensor, adjoint: bool) -> Result<Tensor> {
        let extras = Extras { adjoint, ..Extras::default() };
        self.run(
            sparsa_linalg::ops::solve(
                &Context::default(),
                &self.matrix.structure,
                &b.planned(),
                self.settings,
                extras,
            )?,
            Some(b),
        )?
        .dense()
    }

    /// As [`solve`](super::solve).
    pub fn solve(&self, b: impl TensorOperand) -> Result<Tensor> {
        self.solved(&b.value()?.tensor, false)
    }

    /// Solves with the conjugate transpose of the matrix, from the same factors.
    pub fn solve_adjoint(&self, b: impl TensorOperand) -> Result<Tensor> {
        self.solved(&b.value()?.tensor, true)
    }

    /// Turns standard normal `z`, which is shaped like a right-hand side, into draws whose covariance is the
    /// inverse. The matrix must be positive definite.
    pub fn sample(&self, z: impl TensorOperand) -> Result<Tensor> {
        let z = z.value()?.tensor;
        self.run(
            sparsa_linalg::ops::sample(
                &Context::default(),
                &self.matrix.structure,
                &z.planned(),
                self.settings.on_failure,
            )?,
            Some(&z),
        )?
        .dense()
    }

    /// As [`logdet`](super::logdet).
    pub fn logdet(&self) -> Result<Tensor> {
        self.run(
            sparsa_linalg::ops::logdet(&Context::default(), &self.matrix.structure, self.settings)?,
            None,
        )?
        .dense()
    }

    /// As [`slogdet`](super::slogdet).
    pub fn slogdet(&self) -> Result<(Tensor, Tensor)> {
        let both = self
            .run(
                sparsa_linalg::ops::slogdet(
                    &Context::default(),
                    &self.matrix.structure,
                    self.settings,
                )?,
                None,
            )?
            .dense()?;
        let (sign, log) = (both.detach().index(0)?, both.index(1)?);
        if !both.dtype().is_complex() {
            return Ok((sign, log));
        }
        Ok((sign.mul(log.imag()?.mul(Complex64::I)?.exp()?)?, log.real()?))
    }

    /// As [`selected_inverse`](super::selected_inverse).
    pub fn selected_inverse(&self) -> Result<SparseTensor> {
        self.run(
            sparsa_linalg::ops::selected_inverse(
                &Context::default(),
                &self.matrix.structure,
                self.settings,
            )?,
            None,
        )?
        .sparse()
    }
}

impl fmt::Debug for Factorization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Factorization(shape={:?}, method={:?})",
            self.matrix.shape(),
            self.settings.method
        )
    }
}
