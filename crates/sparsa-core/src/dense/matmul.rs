//! The dense matrix product.

use sparsa_base::array::{Input, Output};
use sparsa_base::element::{Complex32, Complex64, Element, Scalar};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::{memory, shape, with_element};
use sparsa_factor::{Dense, Factorize};

/// The least number of rows in a task. Each task packs the right operand anew.
const BAND_ROWS: usize = 256;
/// The least number of multiplications in a task.
const BAND_WORK: usize = 1 << 21;

type Kernel<T> = fn(Dense<T>, Dense<T>, &mut [T]) -> Result<()>;

/// The shape of the product over the last two axes, each operand transposed if its flag is set. Both have
/// the same rank, and their leading axes broadcast.
pub fn matmul_shape(shapes: [&[usize]; 2], transposed: [bool; 2]) -> Result<Vec<usize>> {
    let lead = shapes[0].len() - 2;
    let sizes = [0, 1].map(|side| shapes[side][lead + (side ^ usize::from(transposed[side]))]);
    Ok([&shape::broadcast(&shapes[0][..lead], &shapes[1][..lead])?[..], &sizes].concat())
}

/// The matrix product over the last two axes. `out` has the shape that [`matmul_shape`] gives.
pub fn matmul(
    ctx: &Context,
    operands: [Input; 2],
    transposed: [bool; 2],
    out: Output,
) -> Result<()> {
    with_element!(out.dtype(), T => multiply::<T>(ctx, operands, transposed, out, floating_product),
        [F32: f32, F64: f64, C64: Complex32, C128: Complex64],
        else with_element!(out.dtype(), T => multiply::<T>(ctx, operands, transposed, out, widened_product)))
}

/// The product of two floating-point matrices, on one thread.
pub(crate) fn floating_product<T: Factorize>(
    left: Dense<T>,
    right: Dense<T>,
    out: &mut [T],
) -> Result<()> {
    let bytes = size_of_val(right.values) as f64;
    T::product(left, right, out).map_err(|_| memory::exhausted(bytes))
}

/// The product of two matrices of any type, summed in its accumulator, on one thread.
pub(crate) fn widened_product<T: Element>(
    left: Dense<T>,
    right: Dense<T>,
    out: &mut [T],
) -> Result<()> {
    let at = |matrix: &Dense<T>, row: usize, column: usize| {
        matrix.values[if matrix.transposed {
            column * matrix.stride + row
        } else {
            row * matrix.stride + column
        }]
        .widen()
    };
    let mut sums = memory::zeroed::<T::Accumulator>(right.shape[1])?;
    for (i, row) in out.chunks_exact_mut(right.shape[1]).enumerate() {
        sums.fill(Scalar::ZERO);
        for k in 0..left.shape[1] {
            sums.iter_mut()
                .enumerate()
                .for_each(|(j, sum)| *sum = sum.plus(at(&left, i, k).times(at(&right, k, j))));
        }
        row.iter_mut().zip(&sums).for_each(|(out, &sum)| *out = T::narrow(sum));
    }
    Ok(())
}

/// Splits the product into bands of rows. They depend on the shapes alone, so the threads never
/// change a result.
fn multiply<T: Element>(
    ctx: &Context,
    operands: [Input; 2],
    transposed: [bool; 2],
    out: Output,
    kernel: Kernel<T>,
) -> Result<()> {
    let (lead, data) =
        (out.shape().len() - 2, [operands[0].as_slice::<T>()?, operands[1].as_slice()?]);
    let (batch, rows, cols) = (&out.shape()[..lead], out.shape()[lead], out.shape()[lead + 1]);
    let (depth, out) =
        (operands[0].shape()[lead + usize::from(!transposed[0])], out.into_slice::<T>()?);
    if depth == 0 || out.is_empty() {
        out.fill(T::zeroed());
        return Ok(());
    }
    let strides = operands.map(|operand| shape::strides(&operand.shape()[..lead]));
    let matrix = |side: usize, member: usize, top: usize, shape: [usize; 2]| {
        let ([height, stride], transposed) =
            ([0, 1].map(|axis| operands[side].shape()[lead + axis]), transposed[side]);
        let start = shape::offset(member, batch, &strides[side]) * height * stride
            + top * if transposed { 1 } else { stride };
        Dense { values: &data[side][start..], shape, stride, transposed }
    };
    // A task is a band of one large product, or several small ones.
    let band = BAND_ROWS.max(BAND_WORK / (depth * cols)).min(rows);
    let members = if band < rows { 1 } else { (BAND_WORK / 16 / (rows * depth * cols)).max(1) };
    let ctx = if out.len().saturating_mul(depth) < 2 * BAND_WORK / members.min(16) {
        ctx.serial()
    } else {
        *ctx
    };
    let tasks = out.chunks_mut(members * rows * cols).enumerate().flat_map(|(group, out)| {
        out.chunks_mut(members * band * cols)
            .enumerate()
            .map(move |(k, out)| (group * members, k * band, out))
    });
    let done = ctx.map(tasks, |(first, top, out)| {
        (first..).zip(out.chunks_mut(band * cols)).try_for_each(|(member, out)| {
            kernel(
                matrix(0, member, top, [out.len() / cols, depth]),
                matrix(1, member, 0, [depth, cols]),
                out,
            )
        })
    });
    done.map(drop)
}
