//! A few eigenpairs or singular triplets.

use sparsa_base::Context;
use sparsa_linalg::ops::EigshInputs;
use sparsa_linalg::{EigsOptions, EigshOptions, SvdsOptions};

use super::{ApproximateInverse, OnFailure, Preconditioner, Which, WhichComplex};
use crate::planned::{run, run_with};
use crate::{AnyTensor, Complex64, DType, Result, SparseTensor, Tensor};

/// The `k` eigenvalues of the largest magnitude of a Hermitian matrix, ascending, and their vectors as
/// columns. [`Eigsh`] finds others.
pub fn eigsh(a: &SparseTensor, k: usize) -> Result<(Tensor, Tensor)> {
    Eigsh::new(k).pairs(a)
}

/// The `k` eigenvalues of the largest magnitude of any square matrix, and their unit vectors as columns. Both are
/// complex. [`Eigs`] finds others.
pub fn eigs(a: &SparseTensor, k: usize) -> Result<(Tensor, Tensor)> {
    Eigs::new(k).pairs(a)
}

/// `(U, S, Vh)` for the `k` greatest singular values, descending.
pub fn svds(a: &SparseTensor, k: usize) -> Result<(Tensor, Tensor, Tensor)> {
    Svds::new(k).triplets(a)
}

/// The values in the first row of what the core gives.
fn first_row(stacked: &Tensor) -> Result<Tensor> {
    stacked.narrow(-2, 0, 1)?.squeeze(-2)
}

macro_rules! shared_settings {
    ($part:expr) => {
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
            $part(&first_row(&self.stacked(a, false)?)?)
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
    tol: Option<f64>,
    start: Option<Tensor>,
    preconditioner: Option<Preconditioner>,
    blocks: Vec<ApproximateInverse>,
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
            tol: None,
            start: None,
            preconditioner: None,
            blocks: Vec::new(),
            maxiter: None,
            on_failure: OnFailure::Raise,
        }
    }

    /// Sets `M`, which is positive definite, unless there is a shift and `A` is definite. The default is the identity.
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

    /// Asks for values with this relative accuracy, and not for full precision.
    #[must_use]
    pub fn tol(self, tol: f64) -> Self {
        Self { tol: Some(tol), ..self }
    }

    /// Starts from this vector, or from its columns. It changes only the time that the search takes.
    #[must_use]
    pub fn v0(self, v0: &Tensor) -> Self {
        Self { start: Some(v0.detach()), ..self }
    }

    /// Finds the lowest values by LOBPCG, with this preconditioner for `A` and no factorisation.
    #[must_use]
    pub fn preconditioner(self, preconditioner: Preconditioner) -> Self {
        Self { preconditioner: Some(preconditioner), blocks: Vec::new(), ..self }
    }

    /// [`Self::preconditioner`] with one that is already made.
    #[must_use]
    pub fn preconditioned_by(self, inverse: impl Into<ApproximateInverse>) -> Self {
        self.block_diagonal([inverse.into()])
    }

    /// [`Self::preconditioned_by`] with one approximate inverse for each diagonal block.
    #[must_use]
    pub fn block_diagonal(self, blocks: impl IntoIterator<Item = ApproximateInverse>) -> Self {
        Self { blocks: blocks.into_iter().collect(), ..self }
    }

    shared_settings!(Tensor::real);

    /// The values, ascending, and as columns the vectors, for which `Vᴴ M V = I`.
    pub fn pairs(&self, a: &SparseTensor) -> Result<(Tensor, Tensor)> {
        let stacked = self.stacked(a, true)?;
        Ok((first_row(&stacked)?.real()?, stacked.narrow(-2, 1, a.shape()[a.ndim() - 1])?))
    }

    fn stacked(&self, a: &SparseTensor, vectors: bool) -> Result<Tensor> {
        let Self { k, sigma, which, maxiter, tol, preconditioner, on_failure, .. } = *self;
        let start = self
            .start
            .as_ref()
            .filter(|_| a.dtype().is_float() || a.dtype().is_complex())
            .map(|own| own.to_dtype(a.dtype()));
        let (m, start) = (self.mass.as_ref(), start.transpose()?.or(self.start.clone()));
        let (planned, blocks) =
            (start.clone().map(|own| AnyTensor::from(own).planned()), self.blocks.iter());
        let planned = sparsa_linalg::ops::eigsh(
            &Context::default(),
            &a.structure,
            EigshOptions { k, which, sigma, maxiter, tol, vectors, on_failure },
            EigshInputs {
                mass: m.map(|m| &m.structure),
                start: planned.as_ref(),
                preconditioner,
                blocks: &Vec::from_iter(blocks.clone().map(ApproximateInverse::planned)),
            },
        )?;
        let operands = std::iter::once(a).chain(m).map(SparseTensor::values).chain(&start);
        let operands =
            Vec::from_iter(operands.chain(blocks.flat_map(ApproximateInverse::operands)));
        run_with(
            planned,
            &operands,
            &self.blocks.first().map(|own| own.state.clone()).unwrap_or_default(),
        )?
        .0
        .dense()
    }
}

/// The settings of [`eigs`]. Only a simple eigenvalue and its vector have derivatives.
///
/// ```
/// # use sparsa::linalg::{Eigs, WhichComplex};
/// # use sparsa::{SparseTensor, Tensor};
/// let turn = SparseTensor::csr(&[0, 1, 2], &[1, 0], &Tensor::new([2.0, -2.0])?, None)?;
/// let value = Eigs::new(1).which(WhichComplex::LargestImaginary).values(&turn)?;
/// assert!((value.imag()?.item::<f64>()? - 2.0).abs() < 1e-12);
/// # Ok::<(), sparsa::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Eigs {
    k: usize,
    sigma: Option<Complex64>,
    which: WhichComplex,
    maxiter: Option<usize>,
    on_failure: OnFailure,
}

impl Eigs {
    /// Asks for `k` pairs.
    pub fn new(k: usize) -> Self {
        Self {
            k,
            sigma: None,
            which: WhichComplex::default(),
            maxiter: None,
            on_failure: OnFailure::Raise,
        }
    }

    /// Factorises `A − σ I`, and by default finds the eigenvalues nearest to `σ`.
    #[must_use]
    pub fn sigma(self, sigma: impl Into<Complex64>) -> Self {
        Self { sigma: Some(sigma.into()), ..self }
    }

    /// Chooses the part of the spectrum.
    #[must_use]
    pub fn which(self, which: WhichComplex) -> Self {
        Self { which, ..self }
    }

    shared_settings!(|values: &Tensor| Ok(values.clone()));

    /// The values, best first, and as columns their unit vectors.
    pub fn pairs(&self, a: &SparseTensor) -> Result<(Tensor, Tensor)> {
        let stacked = self.stacked(a, true)?;
        Ok((first_row(&stacked)?, stacked.narrow(-2, 1, a.shape()[a.ndim() - 1])?))
    }

    fn stacked(&self, a: &SparseTensor, vectors: bool) -> Result<Tensor> {
        let Self { k, sigma, which, maxiter, on_failure } = *self;
        let is_real = !a.dtype().is_complex();
        let options = EigsOptions { k, which, sigma, maxiter, is_real, vectors, on_failure };
        let dtype = if matches!(a.dtype(), DType::F32 | DType::C64 | DType::F16 | DType::BF16) {
            DType::C64
        } else {
            DType::C128
        };
        run(
            sparsa_linalg::ops::eigs(&Context::default(), &a.structure, options)?,
            &[&a.values().to_dtype(dtype)?],
        )?
        .dense()
    }
}

/// The settings of [`svds`].
#[derive(Debug, Clone)]
pub struct Svds {
    k: usize,
    which: Which,
    maxiter: Option<usize>,
    on_failure: OnFailure,
}

impl Svds {
    /// Asks for `k` triplets.
    pub fn new(k: usize) -> Self {
        Self { k, which: Which::default(), maxiter: None, on_failure: OnFailure::Raise }
    }

    /// Chooses [`Which::LargestMagnitude`], the default, or [`Which::SmallestMagnitude`], which factorises.
    #[must_use]
    pub fn which(self, which: Which) -> Self {
        Self { which, ..self }
    }

    shared_settings!(Tensor::real);

    /// `(U, S, Vh)`, descending.
    pub fn triplets(&self, a: &SparseTensor) -> Result<(Tensor, Tensor, Tensor)> {
        let stacked = self.stacked(a, true)?;
        let [rows, columns] = [2, 1].map(|back| a.shape()[a.ndim() - back]);
        Ok((
            stacked.narrow(-2, 1, rows)?,
            first_row(&stacked)?.real()?,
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
                    which: self.which,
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
