//! Non-generic wrappers of the dense faer routines that other crates need.

use faer::dyn_stack::MemStack;
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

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
    workspace::prepare_for(order, Par::Seq)?;
    let (given, mut values) = (crate::memory::copied(matrix)?, crate::memory::filled(order, 0.0)?);
    let request = self_adjoint_evd_scratch::<f64>(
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
