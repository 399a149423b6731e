//! A few eigenpairs or singular triplets.

use sparsa_base::Context;
use sparsa_linalg::{EigshOptions, SvdsOptions};

use super::{OnFailure, Which};
use crate::planned::run;
use crate::{Result, SparseTensor, Tensor};

/// The `k` eigenvalues of the largest magnitude of a Hermitian matrix, ascending, and their vectors as
/// columns. [`Eigsh`] finds others.
pub fn eigsh(a: &SparseTensor, k: usize) -> Result<(Tensor, Tensor)> {
    Eigsh::new(k).pairs(a)
}

/// `(U, S, Vh)` for the `k` greatest singular values, descending.
pub fn svds(a: &SparseTensor, k: usize) -> Result<(Tensor, Tensor, Tensor)> {
    Svds::new(k).triplets(a)
}

/// The real values in the first row of what the core gives.
fn first_row(stacked: &Tensor) -> Result<Tensor> {
    stacked.narrow(-2, 0, 1)?.squeeze(-2)?.real()
}

macro_rules! shared_settings {
    () => {
        /// Fails after this many products or solves. The default is 20 for each row, and at least 10,000.
        #[must_use]
        pub fn maxiter(self, maxiter: usize) -> Self {
            Self { maxiter: Some(maxiter), ..self }
        }

        /// Chooses what becomes of a matrix on which the arithmetic fails.
        #[must_use]
        pub fn on_failure(self, on_failure: OnFailure) -> Self {
            Self { on_failure, ..self }
        }

        /// The values alone.
        pub fn values(&self, a: &SparseTensor) -> Result<Tensor> {
            first_row(&self.stacked(a, false)?)
        }
    };
}

/// The settings of the eigenproblem `A v = λ M v`.
///
/// A derivative at a repeated eigenvalue is given if it exists, as that of the sum of the equal values does.
///
/// ```
/// # use sparsa::linalg::{Eigsh, Which};
/// # use sparsa::{SparseTensor, Tensor, grad};
/// let a = SparseTensor::csr(&[0, 1, 2, 3], &[0, 1, 2], &Tensor::new([3.0, 1.0, 2.0])?, None)?;
/// let lowest = Eigsh::new(1).which(Which::Smallest);
/// let slopes = grad(|a| lowest.values(a)?.sum(..), &a)?.values().to_vec::<f64>()?;
/// assert!((slopes[1] - 1.0).abs() < 1e-12);
/// # Ok::<(), sparsa::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Eigsh {
    k: usize,
    mass: Option<SparseTensor>,
    sigma: Option<f64>,
    which: Which,
    maxiter: Option<usize>,
    on_failure: OnFailure,
}

impl Eigsh {
    /// Asks for `k` pairs.
    pub fn new(k: usize) -> Self {
        Self {
            k,
            mass: None,
            sigma: None,
            which: Which::default(),
            maxiter: None,
            on_failure: OnFailure::Raise,
        }
    }

    /// Sets `M`, which is positive definite. The default is the identity.
    #[must_use]
    pub fn mass(self, m: &SparseTensor) -> Self {
        Self { mass: Some(m.clone()), ..self }
    }

    /// Factorises `A − σ M`, and by default finds the eigenvalues nearest to `σ`.
    #[must_use]
    pub fn sigma(self, sigma: f64) -> Self {
        Self { sigma: Some(sigma), ..self }
    }

    /// Chooses the end of the spectrum.
    #[must_use]
    pub fn which(self, which: Which) -> Self {
        Self { which, ..self }
    }

    shared_settings!();

    /// The values, ascending, and as columns the vectors, for which `Vᴴ M V = I`.
    pub fn pairs(&self, a: &SparseTensor) -> Result<(Tensor, Tensor)> {
        let stacked = self.stacked(a, true)?;
        Ok((first_row(&stacked)?, stacked.narrow(-2, 1, a.shape()[a.ndim() - 1])?))
    }

    fn stacked(&self, a: &SparseTensor, vectors: bool) -> Result<Tensor> {
        let Self { k, sigma, which, maxiter, on_failure, .. } = *self;
        let m = self.mass.as_ref();
        let planned = sparsa_linalg::ops::eigsh(
            &Context::default(),
            &a.structure,
            m.map(|m| &m.structure),
            EigshOptions { k, which, sigma, maxiter, vectors, on_failure },
        )?;
        run(planned, &std::iter::once(a).chain(m).map(SparseTensor::values).collect::<Vec<_>>())?
            .dense()
    }
}

/// The settings of [`svds`].
#[derive(Debug, Clone)]
pub struct Svds {
    k: usize,
    maxiter: Option<usize>,
    on_failure: OnFailure,
}

impl Svds {
    /// Asks for `k` triplets.
    pub fn new(k: usize) -> Self {
        Self { k, maxiter: None, on_failure: OnFailure::Raise }
    }

    shared_settings!();

    /// `(U, S, Vh)`, descending.
    pub fn triplets(&self, a: &SparseTensor) -> Result<(Tensor, Tensor, Tensor)> {
        let stacked = self.stacked(a, true)?;
        let [rows, columns] = [2, 1].map(|back| a.shape()[a.ndim() - back]);
        Ok((
            stacked.narrow(-2, 1, rows)?,
            first_row(&stacked)?,
            stacked.narrow(-2, 1 + rows, columns)?.mt()?,
        ))
    }

    fn stacked(&self, a: &SparseTensor, vectors: bool) -> Result<Tensor> {
        run(
            sparsa_linalg::ops::svds(
                &Context::default(),
                &a.structure,
                SvdsOptions {
                    k: self.k,
                    maxiter: self.maxiter,
                    vectors,
                    on_failure: self.on_failure,
                },
            )?,
            &[a.values()],
        )?
        .dense()
    }
}
