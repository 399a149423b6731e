//! Transposing dense matrices, `out(j, i) = in(i, j)`, for operands that arrive column-major.

use bytemuck::Pod;

use crate::error::Result;
use crate::executor::{Context, parts};

/// The side of a cache block, within which both reads and writes use whole cache lines.
const SIDE: usize = 16;

/// Writes the transpose of each `rows` × `cols` matrix of `input` to `out`.
pub fn transpose<T: Pod + Send + Sync>(
    ctx: &Context,
    [rows, cols]: [usize; 2],
    input: &[T],
    out: &mut [T],
) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let strips = ctx.split(cols.div_ceil(SIDE), rows * cols / 2);
    let ranges: Vec<_> =
        strips.iter().map(|strips| strips.start * SIDE..cols.min(strips.end * SIDE)).collect();
    for (input, out) in input.chunks_exact(rows * cols).zip(out.chunks_exact_mut(rows * cols)) {
        ctx.map(parts(out, ranges.clone(), rows), |(range, out)| {
            for (col, strip) in range.step_by(SIDE).zip(out.chunks_mut(SIDE * rows)) {
                transpose_strip([rows, cols], &input[col..], strip);
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Makes up to [`SIDE`] leading columns of `input` the rows of `strip`. Going through a local
/// square keeps rows that are a power of two apart from evicting each other.
fn transpose_strip<T: Pod>([rows, cols]: [usize; 2], input: &[T], strip: &mut [T]) {
    let whole = if strip.len() == SIDE * rows { rows / SIDE * SIDE } else { 0 };
    let mut square = [[T::zeroed(); SIDE]; SIDE];
    for first in (0..whole).step_by(SIDE) {
        for (r, row) in square.iter_mut().enumerate() {
            row.copy_from_slice(&input[(first + r) * cols..][..SIDE]);
        }
        for c in 0..SIDE {
            let column: [T; SIDE] = std::array::from_fn(|r| square[r][c]);
            strip[c * rows + first..][..SIDE].copy_from_slice(&column);
        }
    }
    for (c, out) in strip.chunks_exact_mut(rows).enumerate() {
        (whole..rows).for_each(|r| out[r] = input[r * cols + c]);
    }
}
