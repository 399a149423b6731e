//! Non-generic wrappers of the dense faer routines that other crates need.

use faer::dyn_stack::MemStack;
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use num_complex::Complex64;

use crate::control::{Failure, Result};
use crate::number::Number;
use crate::workspace;

/// A borrowed dense matrix, row-major or column-major.
#[derive(Debug, Clone, Copy)]
pub struct Dense<'a, T> {
    /// The elements, starting at the first.
    pub values: &'a [T],
    /// The numbers of rows and columns.
    pub shape: [usize; 2],
    /// The distance between rows, or between columns if the matrix is `transposed`.
    pub stride: usize,
    /// Whether the matrix is column-major.
    pub transposed: bool,
}

impl<'a, T> Dense<'a, T> {
    fn view(self) -> MatRef<'a, T> {
        let [rows, columns] = self.shape;
        match self.transposed {
            true => {
                MatRef::from_column_major_slice_with_stride(self.values, rows, columns, self.stride)
            }
            false => {
                MatRef::from_row_major_slice_with_stride(self.values, rows, columns, self.stride)
            }
        }
    }
}

pub(crate) fn product<T: Number>(left: Dense<T>, right: Dense<T>, out: &mut [T]) -> Result<()> {
    workspace::prepare_for(left.shape[0].max(right.shape[0]).max(right.shape[1]), Par::Seq)?;
    let out = MatMut::from_row_major_slice_mut(out, left.shape[0], right.shape[1]);
    matmul(out, Accum::Replace, left.view(), right.view(), T::one_impl(), Par::Seq);
    Ok(())
}

/// The ascending eigenvalues of a symmetric matrix of this `order`. Only the lower triangle of the
/// column-major `matrix` is read, and it is overwritten with the eigenvectors.
pub fn symmetric_eigen(order: usize, matrix: &mut [f64]) -> Result<Vec<f64>> {
    eigen(order, matrix)
}

/// [`symmetric_eigen`] for a Hermitian matrix. The vectors of a real one are real.
pub fn hermitian_eigen(order: usize, matrix: &mut [Complex64]) -> Result<Vec<f64>> {
    if matrix.iter().any(|own| own.im != 0.0) {
        return Ok(eigen(order, matrix)?.into_iter().map(|own| own.re).collect());
    }
    let mut real = crate::memory::filled(matrix.len(), 0.0)?;
    real.iter_mut().zip(&*matrix).for_each(|(real, own)| *real = own.re);
    let values = eigen(order, &mut real)?;
    matrix.iter_mut().zip(real).for_each(|(own, real)| own.re = real);
    Ok(values)
}

fn eigen<T: Number>(order: usize, matrix: &mut [T]) -> Result<Vec<T>> {
    workspace::prepare_for(order, Par::Seq)?;
    let (given, mut values) =
        (crate::memory::copied(matrix)?, crate::memory::filled(order, T::zero_impl())?);
    let request = self_adjoint_evd_scratch::<T>(
        order,
        ComputeEigenvectors::Yes,
        Par::Seq,
        Default::default(),
    );
    self_adjoint_evd(
        MatRef::from_column_major_slice(&given, order, order),
        faer::ColMut::from_slice_mut(&mut values).as_diagonal_mut(),
        Some(MatMut::from_column_major_slice_mut(matrix, order, order)),
        Par::Seq,
        MemStack::new(&mut crate::memory::scratch(request)?),
        Default::default(),
    )
    .map_err(|_| Failure::Pivot)?;
    Ok(values)
}
