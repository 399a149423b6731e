//! The dense matrix product.

use faer::linalg::matmul::matmul;
use faer::traits::ComplexField;
use faer::{Accum, MatMut, MatRef, Par};
use sparsa_core::element::Scalar;
use sparsa_core::{Context, DType, shape, with_element};

use super::{Array, no_kernel};
use crate::{Complex32, Complex64, Result};

/// The least number of rows in a task. Each task packs the right operand anew.
const BAND_ROWS: usize = 256;
/// The least number of multiplications in a task.
const BAND_WORK: usize = 1 << 21;

type Kernel<T> = fn(MatRef<T>, MatRef<T>, &mut [T]);

impl Array {
    /// The product over the last two axes, each operand transposed if its flag is set. Both have
    /// the same rank, and their leading axes broadcast.
    pub fn matmul(&self, other: &Self, transposed: [bool; 2]) -> Result<Self> {
        let operands = [self, other];
        if self.dtype() == DType::I64 {
            return multiply(operands, transposed, wrapping);
        }
        with_element!(self.dtype(), T => multiply::<T>(operands, transposed, floating),
            [F32: f32, F64: f64, C64: Complex32, C128: Complex64], else Err(no_kernel(self.dtype())))
    }
}

fn floating<T: ComplexField>(left: MatRef<T>, right: MatRef<T>, out: &mut [T]) {
    let out = MatMut::from_row_major_slice_mut(out, left.nrows(), right.ncols());
    matmul(out, Accum::Replace, left, right, T::one_impl(), Par::Seq);
}

fn wrapping(left: MatRef<i64>, right: MatRef<i64>, out: &mut [i64]) {
    out.fill(0);
    for (i, row) in out.chunks_exact_mut(right.ncols()).enumerate() {
        for k in 0..left.ncols() {
            for (j, out) in row.iter_mut().enumerate() {
                *out = out.plus(left[(i, k)].times(right[(k, j)]));
            }
        }
    }
}

/// Tasks are bands of rows that depend on the shapes alone, so threads never change a result.
fn multiply<T: Scalar>(
    operands: [&Array; 2],
    transposed: [bool; 2],
    kernel: Kernel<T>,
) -> Result<Array> {
    let lead = operands[0].shape().len() - 2;
    let size = |side: usize, axis: usize| {
        operands[side].shape()[lead + (axis ^ usize::from(transposed[side]))]
    };
    let (rows, depth, cols) = (size(0, 0), size(0, 1), size(1, 1));
    let batches = operands.map(|operand| &operand.shape()[..lead]);
    let batch = shape::broadcast(batches[0], batches[1])?;
    let shape = [&batch[..], &[rows, cols]].concat();
    if depth == 0 || shape.contains(&0) {
        return Array::zeros(T::DTYPE, &shape);
    }
    let strides = batches.map(shape::strides);
    let matrix = |side: usize, member: usize| {
        let [height, width] = [0, 1].map(|axis| operands[side].shape()[lead + axis]);
        let start = shape::offset(member, &batch, &strides[side]) * height * width;
        let data = &operands[side].slice::<T>()[start..][..height * width];
        let matrix = MatRef::from_row_major_slice(data, height, width);
        if transposed[side] { matrix.transpose() } else { matrix }
    };
    let band = BAND_ROWS.max(BAND_WORK / (depth * cols)).min(rows);
    Array::build(T::DTYPE, &shape, |out: &mut [T]| {
        let small = out.len().saturating_mul(depth) < 2 * BAND_WORK;
        let ctx = if small { Context::default().serial() } else { Context::default() };
        let tasks = out.chunks_exact_mut(rows * cols).enumerate().flat_map(|(member, out)| {
            out.chunks_mut(band * cols).enumerate().map(move |(k, out)| (member, k * band, out))
        });
        ctx.map(tasks, |(member, top, out)| {
            kernel(matrix(0, member).subrows(top, out.len() / cols), matrix(1, member), out);
            Ok(())
        })
        .map(drop)
    })
}
