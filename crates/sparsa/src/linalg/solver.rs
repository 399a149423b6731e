//! Solves with all their settings, and factors that serve many uses.

use std::fmt;

use sparsa_base::Context;
use sparsa_core::ops::Planned;
use sparsa_core::program::Residuals;
use sparsa_linalg::Settings;
use sparsa_linalg::ops::{Extras, Fact, RADIX};

use super::{ApproximateInverse, Method, OnFailure, Preconditioner};
use crate::planned::run_with;
use crate::{AnyTensor, Complex64, DType, Result, SparseTensor, Tensor, TensorOperand};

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
    blocks: Vec<ApproximateInverse>,
}

/// The report of [`Solver::solve_ex`], with an element for each right-hand side.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SolveInfo {
    /// Whether the solution has passed its test.
    pub converged: Tensor,
    /// The steps that were taken, which are none for a direct method.
    pub iterations: Tensor,
    /// `‖b − A x‖ / ‖b‖`.
    pub residual: Tensor,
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
            blocks: Vec::new(),
            ..self
        }
    }

    /// Preconditions the iteration of [`Self::solve`] by a [`Factorization`], the result of
    /// [`amg`](super::amg), or a sparse approximate inverse. It gets no gradient.
    #[must_use]
    pub fn preconditioned_by(self, inverse: impl Into<ApproximateInverse>) -> Self {
        self.block_diagonal([inverse.into()])
    }

    /// [`Self::preconditioned_by`] with one approximate inverse for each diagonal block.
    #[must_use]
    pub fn block_diagonal(self, blocks: impl IntoIterator<Item = ApproximateInverse>) -> Self {
        Self { blocks: blocks.into_iter().collect(), ..self }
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
        self.solved(a, b.value()?.tensor, false)
    }

    /// [`Self::solve`] with a report. Running out of steps is no error, but differentiating such a solution is.
    pub fn solve_ex(&self, a: &SparseTensor, b: impl TensorOperand) -> Result<(Tensor, SolveInfo)> {
        let b = b.value()?.tensor;
        let is_vector = sparsa_linalg::ops::holds_vectors(a.shape(), b.shape());
        let all = self.solved(a, b, true)?;
        let rows = all.ndim() as i64 - if is_vector { 2 } else { 3 };
        let part = |k: i64| {
            let own = all.detach().index(k)?.real()?;
            own.narrow(rows, 0, own.shape()[rows as usize].min(1) as _)?.sum(rows)
        };
        let info = SolveInfo {
            converged: part(1)?.eq(0)?,
            iterations: part(2)?.to_dtype(DType::I64)?,
            residual: part(3)?,
        };
        Ok((all.index(0)?, info))
    }

    fn solved(&self, a: &SparseTensor, b: AnyTensor, reports: bool) -> Result<Tensor> {
        let guess = self.x0.clone().map(|guess| AnyTensor::from(guess).planned());
        let preconditioner = &Vec::from_iter(self.blocks.iter().map(ApproximateInverse::planned));
        let extras = Extras { adjoint: false, reports, guess: guess.as_ref(), preconditioner };
        let planned = sparsa_linalg::ops::solve(
            &Context::default(),
            &a.structure,
            &b.planned(),
            self.settings,
            extras,
        )?;
        let others =
            self.x0.iter().chain(self.blocks.iter().flat_map(ApproximateInverse::operands));
        let operands: Vec<_> = [a.values(), b.values()].into_iter().chain(others).collect();
        let kept = self.blocks.first().map(|block| block.state.clone());
        run_with(planned, &operands, &kept.unwrap_or_default())?.0.dense()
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
    pub(super) matrix: SparseTensor,
    pub(super) settings: Settings,
    pub(super) factors: Residuals,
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

    fn counts(&self, fact: Fact) -> Result<Vec<usize>> {
        let planned = sparsa_linalg::ops::fact(
            &Context::default(),
            &self.matrix.structure,
            self.settings,
            fact,
        )?;
        let values = self.matrix.values().detach();
        let wide = if values.dtype().size() == 2 { values.to_dtype(DType::F32)? } else { values };
        let digits =
            run_with(planned, &[&wide], &self.factors)?.0.dense()?.real()?.to_vec::<f64>()?;
        let (high, low) = digits.split_at(digits.len() / 2);
        Ok(high.iter().zip(low).map(|(&high, &low)| high as usize * RADIX + low as usize).collect())
    }

    /// The method that each matrix of the batch has got.
    pub fn methods(&self) -> Result<Vec<Method>> {
        if self.settings.method.is_iterative() {
            return Ok(vec![
                self.settings.method;
                self.matrix.shape().iter().rev().skip(2).product()
            ]);
        }
        Ok(self
            .counts(Fact::Method)?
            .into_iter()
            .map(|code| [Method::Cholesky, Method::Ldl, Method::Lu][code])
            .collect())
    }

    /// The entries of the factors of each matrix. They are not known for an iteration or partial pivoting.
    pub fn nnz(&self) -> Result<Vec<Option<usize>>> {
        if self.settings.method.is_iterative() {
            return Ok(vec![None; self.methods()?.len()]);
        }
        Ok(self
            .counts(Fact::Entries)?
            .into_iter()
            .map(|count| (count > 0).then_some(count))
            .collect())
    }

    /// The numbers of positive, negative and zero eigenvalues of each matrix, which must be Hermitian.
    pub fn inertia(&self) -> Result<Vec<[usize; 3]>> {
        let order = self.matrix.shape().last().copied().unwrap_or(0);
        let both = self.counts(Fact::Positive)?.into_iter().zip(self.counts(Fact::Negative)?);
        Ok(both
            .map(|(positive, negative)| [positive, negative, order - positive - negative])
            .collect())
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
