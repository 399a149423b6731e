//! Differentiable solves, determinants, least squares, eigenpairs and exponentials.
//!
//! The matrix is the last two dimensions of a [`SparseTensor`], and any others are a batch. All of
//! it is read, and its gradient lies on its pattern and is never symmetrised. Derivatives of any
//! order reuse the factorisation, and the symbolic analysis is kept with the pattern.
//!
//! A matrix that is singular, not finite or unfit for the method, and an iteration that does not
//! converge, give an error of the kind [`ErrorKind::Solver`](crate::ErrorKind::Solver).
//!
//! ```
//! use sparsa::linalg::{Method, solve};
//! use sparsa::{SparseTensor, Tensor, grad};
//!
//! // [[2, 1],
//! //  [·, 4]]
//! let a = SparseTensor::csr(&[0, 2, 3], &[0, 1, 1], &Tensor::new([2.0, 1.0, 4.0])?, None)?;
//! let b = Tensor::new([4.0, 8.0])?;
//! assert_eq!(solve(&a, &b, Method::Auto)?.to_vec::<f64>()?, [1.0, 2.0]);
//!
//! let (da, db) = grad(|(a, b)| solve(a, b, Method::Auto)?.sum(..), &(a, b))?;
//! assert_eq!(da.values().to_vec::<f64>()?, [-0.5, -1.0, -0.25]);
//! assert_eq!(db.to_vec::<f64>()?, [0.5, 0.125]);
//! # Ok::<(), sparsa::Error>(())
//! ```

mod dense;
mod least_squares;
mod nonlinear;
mod preconditioner;
mod root;
mod solver;
mod spectrum;

pub use least_squares::{LeastSquares, least_squares};
pub use preconditioner::{ApproximateInverse, amg};
pub use root::{Root, root};
pub use solver::{Factorization, SolveInfo, Solver};
pub use sparsa_base::error::SolverError;
use sparsa_base::error::named;
use sparsa_base::{Context, Operand};
use sparsa_core::ops::{Parts, Planned};
#[doc(inline)]
pub use sparsa_linalg::Method;
pub use sparsa_linalg::newton::Loss;
pub use sparsa_linalg::{OnFailure, Preconditioner, Stopping, Which, WhichComplex};
pub use spectrum::{Eigs, Eigsh, Svds, eigs, eigsh, svds};

use crate::planned::{run, run_on_parts};
use crate::{Error, Result, SparseTensor, Tensor, TensorOperand};

/// The part of a matrix that [`solve_triangular`] reads. The rest gets a zero gradient.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Triangle {
    /// The diagonal and what lies below it.
    Lower,
    /// The diagonal and what lies above it.
    Upper,
    /// What lies below the diagonal, which counts as ones.
    UnitLower,
    /// What lies above the diagonal, which counts as ones.
    UnitUpper,
}

fn solved(
    a: &SparseTensor,
    b: impl TensorOperand,
    plan: impl FnOnce(&Operand) -> Result<Planned>,
) -> Result<Tensor> {
    let b = b.value()?.tensor;
    run(plan(&b.planned())?, &[a.values(), b.values()])?.dense()
}

/// The dense `x` with `a @ x = b`.
///
/// `b` holds vectors if it has one dimension, or the shape of `a` without its last; otherwise it
/// holds matrices. Batch dimensions broadcast. A [`Solver`] has more settings.
pub fn solve(a: &SparseTensor, b: impl TensorOperand, method: Method) -> Result<Tensor> {
    Solver::new(method).solve(a, b)
}

/// Like [`solve`], by substitution in one triangle of `a`.
pub fn solve_triangular(
    a: &SparseTensor,
    b: impl TensorOperand,
    triangle: Triangle,
) -> Result<Tensor> {
    let upper = matches!(triangle, Triangle::Upper | Triangle::UnitUpper);
    let unit = matches!(triangle, Triangle::UnitLower | Triangle::UnitUpper);
    solved(a, b, |b| {
        sparsa_linalg::ops::solve_triangular(
            &Context::default(),
            &a.structure,
            b,
            sparsa_linalg::Triangular { upper, unit },
            OnFailure::Raise,
        )
    })
}

/// Factorises `a` now, for any number of solves.
///
/// ```
/// # use sparsa::linalg::{Method, factorize};
/// # use sparsa::{SparseTensor, Tensor};
/// let a = SparseTensor::csr(&[0, 1, 2], &[0, 1], &Tensor::new([4.0, 16.0])?, None)?;
/// let factors = factorize(&a, Method::Cholesky)?;
/// let twice = factors.solve(factors.solve(Tensor::new([16.0, 512.0])?)?)?;
/// assert_eq!(twice.to_vec::<f64>()?, [1.0, 2.0]);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn factorize(a: &SparseTensor, method: Method) -> Result<Factorization> {
    Solver::new(method).factorize(a)
}

/// The logarithm of the determinant, on the principal branch if `a` is complex.
///
/// A singular matrix, and a real one with a negative determinant, are errors; see [`slogdet`].
pub fn logdet(a: &SparseTensor) -> Result<Tensor> {
    Solver::default().logdet(a)
}

/// The sign of the determinant, of modulus 1, and the logarithm of its modulus.
///
/// A singular matrix gives 0 and −∞, and asking for its derivative is an error.
pub fn slogdet(a: &SparseTensor) -> Result<(Tensor, Tensor)> {
    Solver::default().slogdet(a)
}

/// The entries of the inverse at the stored positions of `a`.
pub fn selected_inverse(a: &SparseTensor) -> Result<SparseTensor> {
    Solver::default().selected_inverse(a)
}

/// The shortest `x` that minimises `‖a x − b‖² + damp² ‖x‖²`, with the shapes of [`solve`].
///
/// The rank is decided at the precision of `a`. Without full rank there is a derivative in `b` alone. A solution
/// whose estimated error is too large is an error.
///
/// ```
/// # use sparsa::{SparseTensor, Tensor, linalg};
/// let a = SparseTensor::csr(&[0, 1, 2], &[0, 0], &Tensor::new([1.0, 1.0])?, None)?;
/// let mean = linalg::lstsq(&a, Tensor::new([1.0, 3.0])?, 0.0)?;
/// assert!((mean.item::<f64>()? - 2.0).abs() < 1e-14);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn lstsq(a: &SparseTensor, b: impl TensorOperand, damp: f64) -> Result<Tensor> {
    solved(a, b, |b| {
        sparsa_linalg::ops::lstsq(
            &Context::default(),
            &a.structure,
            b,
            Some(damp),
            OnFailure::Raise,
        )
    })
}

/// `exp(a) b`, with the shapes of [`solve`]. The exponential is never formed.
pub fn expm_multiply(a: &SparseTensor, b: impl TensorOperand) -> Result<Tensor> {
    solved(a, b, |b| sparsa_linalg::ops::expm_multiply(&Context::default(), &a.structure, b))
}

/// The norms that [`matrix_norm`] knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum MatrixNorm {
    /// The root of the sum of all squared magnitudes.
    Frobenius,
    /// The greatest sum of magnitudes of a column.
    One,
    /// The greatest sum of magnitudes of a row.
    Infinity,
    /// The greatest singular value.
    Two,
}

/// The norm of each matrix in the last two dimensions.
pub fn matrix_norm(a: &SparseTensor, norm: MatrixNorm) -> Result<Tensor> {
    named("matrix_norm", || {
        if a.ndim() < 2 {
            return Err(Error::shape("the tensor", a.shape(), "two dimensions are needed"));
        }
        let ord = match norm {
            MatrixNorm::Frobenius => None,
            MatrixNorm::One => Some(1.0),
            MatrixNorm::Infinity => Some(f64::INFINITY),
            MatrixNorm::Two => Some(2.0),
        };
        let ctx = Context::default();
        let plan =
            |parts| sparsa_linalg::matrix_norm(&ctx, &a.structure, parts, ord, [-2, -1], false);
        match norm {
            MatrixNorm::Two => run(plan(Parts::Real)?, &[a.values()])?.dense()?.real(),
            _ => run_on_parts(a.values(), plan)?.dense(),
        }
    })
}
