//! Preconditioners that are made once and serve many solves.

use std::fmt;

use sparsa_base::{Context, Operand};
use sparsa_core::program::Residuals;
use sparsa_linalg::Settings;
use sparsa_linalg::ops::{self, Block, Inversion};

use super::Factorization;
use crate::planned::run_with;
use crate::{AnyTensor, Result, SparseTensor, Tensor};

/// A preconditioner for [`Solver::preconditioned_by`](super::Solver::preconditioned_by). It comes from [`amg`],
/// from a [`Factorization`], or from a sparse matrix that approximates an inverse. Cloning shares it.
#[derive(Clone)]
pub struct ApproximateInverse {
    matrix: SparseTensor,
    kind: Kind,
    pub(super) state: Residuals,
}

#[derive(Clone)]
enum Kind {
    Given,
    Solver(Settings),
    Multigrid(Option<usize>, Option<(Tensor, Operand)>),
}

/// Smoothed-aggregation multigrid for `a`. The columns of `near_null` are vectors that `a` maps almost to
/// zero, such as rigid motions. `blocksize` is the number of unknowns at a node, by default that of a BSR matrix.
///
/// ```
/// # use sparsa::linalg::{Method, Solver, Stopping, amg};
/// # use sparsa::{SparseTensor, Tensor};
/// let a = SparseTensor::csr(&[0, 2, 4], &[0, 1, 0, 1], &Tensor::new([2.0, 1.0, 1.0, 2.0])?, None)?;
/// let levels = amg(&a, Some(&Tensor::new([1.0, -1.0])?), None)?;
/// let solver = Solver::new(Method::Cg(Stopping::new())).preconditioned_by(&levels);
/// assert!((solver.solve(&a, Tensor::new([3.0, 3.0])?)?.sum(..)?.item::<f64>()? - 2.0).abs() < 1e-9);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn amg(
    a: &SparseTensor,
    near_null: Option<&Tensor>,
    blocksize: Option<usize>,
) -> Result<ApproximateInverse> {
    let vectors = near_null.map(|own| own.detach().to_dtype(a.dtype())).transpose()?;
    let vectors = vectors.map(|own| (own.clone(), AnyTensor::from(own).planned()));
    let planned =
        ops::amg(&Context::default(), &a.structure, blocksize, vectors.as_ref().map(|own| &own.1))?;
    let made = ApproximateInverse { kind: Kind::Multigrid(blocksize, vectors), ..a.into() };
    let state = run_with(planned, &Vec::from_iter(made.operands()), &made.state)?.1;
    Ok(ApproximateInverse { state, ..made })
}

impl ApproximateInverse {
    pub(super) fn planned(&self) -> Block<'_> {
        let inversion = match &self.kind {
            Kind::Given => Inversion::Given,
            Kind::Solver(settings) => Inversion::Solver(*settings),
            Kind::Multigrid(blocksize, vectors) => {
                Inversion::Multigrid(*blocksize, vectors.as_ref().map(|own| &own.1))
            }
        };
        (&self.matrix.structure, inversion)
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = &Tensor> {
        let vectors =
            if let Kind::Multigrid(_, Some(own)) = &self.kind { Some(&own.0) } else { None };
        std::iter::once(self.matrix.values()).chain(vectors)
    }
}

impl From<&SparseTensor> for ApproximateInverse {
    fn from(inverse: &SparseTensor) -> Self {
        Self { matrix: inverse.detach(), kind: Kind::Given, state: Residuals::default() }
    }
}

impl From<&Factorization> for ApproximateInverse {
    fn from(own: &Factorization) -> Self {
        Self {
            matrix: own.matrix.detach(),
            kind: Kind::Solver(own.settings),
            state: own.factors.clone(),
        }
    }
}

impl From<&Self> for ApproximateInverse {
    fn from(own: &Self) -> Self {
        own.clone()
    }
}

impl fmt::Debug for ApproximateInverse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ApproximateInverse(shape={:?})", self.matrix.shape())
    }
}
