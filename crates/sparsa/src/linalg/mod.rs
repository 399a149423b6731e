//! Differentiable solves and determinants.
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

mod root;

use std::fmt;

pub use root::{Root, root};
use sparsa_core::error::named;
#[doc(inline)]
pub use sparsa_core::linalg::{Method, SolverError, Stopping};
use sparsa_core::ops::{Planned, Reduction};
use sparsa_core::plan::Extreme;
use sparsa_core::program::Residuals;
use sparsa_core::{Context, Operand, ops};

use crate::dims::Axes;
use crate::planned::{run, run_with};
use crate::{Complex64, Error, Result, SparseTensor, Tensor, TensorOperand};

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
    factors: &Residuals,
    plan: impl FnOnce(&Operand) -> Result<Planned>,
) -> Result<Tensor> {
    let b = b.value()?.tensor;
    run_with(plan(&b.planned())?, &[a.values(), b.values()], factors)?.0.dense()
}

/// The dense `x` with `a @ x = b`.
///
/// `b` holds vectors if it has one dimension, or the shape of `a` without its last; otherwise it
/// holds matrices. Batch dimensions broadcast.
pub fn solve(a: &SparseTensor, b: impl TensorOperand, method: Method) -> Result<Tensor> {
    solved(a, b, &Residuals::default(), |b| {
        ops::solve(&Context::default(), &a.structure, b, method)
    })
}

/// Like [`solve`], by substitution in one triangle of `a`.
pub fn solve_triangular(
    a: &SparseTensor,
    b: impl TensorOperand,
    triangle: Triangle,
) -> Result<Tensor> {
    let upper = matches!(triangle, Triangle::Upper | Triangle::UnitUpper);
    let unit = matches!(triangle, Triangle::UnitLower | Triangle::UnitUpper);
    solved(a, b, &Residuals::default(), |b| {
        ops::solve_triangular(&Context::default(), &a.structure, b, upper, unit)
    })
}

/// A matrix with its factors, which [`factorize`] makes. Cloning shares them.
#[derive(Clone)]
pub struct Factorization {
    matrix: SparseTensor,
    method: Method,
    factors: Residuals,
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
    let program = ops::factorize(&Context::default(), &a.structure, method)?;
    let factors = run_with(program, &[a.detach().values()], &Residuals::default())?.1;
    Ok(Factorization { matrix: a.clone(), method, factors })
}

impl Factorization {
    /// As [`solve`], and differentiable in both the matrix and `b`. If `b` has a wider type than
    /// the matrix, the matrix is factorised again in that type.
    pub fn solve(&self, b: impl TensorOperand) -> Result<Tensor> {
        let a = &self.matrix;
        solved(a, b, &self.factors, |b| {
            ops::solve(&Context::default(), &a.structure, b, self.method)
        })
    }
}

impl fmt::Debug for Factorization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Factorization(shape={:?}, method={:?})", self.matrix.shape(), self.method)
    }
}

/// The logarithm of the determinant, on the principal branch if `a` is complex.
///
/// A singular matrix, and a real one with a negative determinant, are errors; see [`slogdet`].
pub fn logdet(a: &SparseTensor) -> Result<Tensor> {
    run(ops::logdet(&Context::default(), &a.structure)?, &[a.values()])?.dense()
}

/// The sign of the determinant, of modulus 1, and the logarithm of its modulus.
///
/// A singular matrix gives 0 and −∞, and asking for its derivative is an error.
pub fn slogdet(a: &SparseTensor) -> Result<(Tensor, Tensor)> {
    let both = run(ops::slogdet(&Context::default(), &a.structure)?, &[a.values()])?.dense()?;
    let (sign, log) = (both.detach().index(0)?, both.index(1)?);
    if !both.dtype().is_complex() {
        return Ok((sign, log));
    }
    Ok((sign.mul(log.imag()?.mul(Complex64::I)?.exp()?)?, log.real()?))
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
}

/// The norm of each matrix in the last two dimensions.
pub fn matrix_norm(a: &SparseTensor, norm: MatrixNorm) -> Result<Tensor> {
    named("matrix_norm", || {
        let summed = match (norm, a.shape()) {
            (_, [] | [_]) => {
                return Err(Error::shape("the tensor", a.shape(), "two dimensions are needed"));
            }
            (MatrixNorm::Frobenius, _) | (_, [.., 0] | [.., 0, _]) => {
                return a.norm(2.0, [-2, -1])?.to_dense();
            }
            (MatrixNorm::One, _) => -2,
            (MatrixNorm::Infinity, _) => -1,
        };
        let greatest = Reduction::Extreme { extreme: Extreme::Max, stored: false };
        a.norm(1.0, summed)?.reduce(greatest, &Axes::list(&[-1]))?.to_dense()
    })
}
