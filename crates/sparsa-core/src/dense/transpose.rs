//! Transposing dense matrices, `out(j, i) = in(i, j)`, for operands that arrive column-major.
#![allow(unsafe_code)]

use bytemuck::Pod;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};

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
        transpose_block([SIDE; 2], (square.as_flattened(), SIDE), (&mut strip[first..], rows));
    }
    for (c, out) in strip.chunks_exact_mut(rows).enumerate() {
        (whole..rows).for_each(|r| out[r] = input[r * cols + c]);
    }
}

/// Transposes a small matrix of `rows` × `cols`. Each slice comes with the distance between its rows.
#[inline(always)]
pub fn transpose_block<T: Pod>(
    [rows, cols]: [usize; 2],
    (input, input_step): (&[T], usize),
    (out, out_step): (&mut [T], usize),
) {
    if rows == 0 || cols == 0 {
        return;
    }
    assert!(
        (rows - 1) * input_step + cols <= input.len() && (cols - 1) * out_step + rows <= out.len()
    );
    let (input, out) = (input.as_ptr(), out.as_mut_ptr());
    for c in (0..cols).step_by(4) {
        for r in (0..rows).step_by(4) {
            // SAFETY: the assertion covers the last element of both matrices.
            unsafe {
                let (from, to) = (input.add(r * input_step + c), out.add(c * out_step + r));
                if r + 4 <= rows && c + 4 <= cols {
                    let square = four_by_four(
                        [0, 1, 2, 3].map(|k| from.add(k * input_step).cast::<[T; 4]>().read()),
                    );
                    (0..4).for_each(|k| to.add(k * out_step).cast::<[T; 4]>().write(square[k]));
                    continue;
                }
                for (i, j) in
                    (0..4.min(rows - r)).flat_map(|i| (0..4.min(cols - c)).map(move |j| (i, j)))
                {
                    *to.add(j * out_step + i) = *from.add(i * input_step + j);
                }
            }
        }
    }
}

#[inline(always)]
fn four_by_four<T: Pod>(rows: [[T; 4]; 4]) -> [[T; 4]; 4] {
    #[cfg(target_arch = "x86_64")]
    if const { size_of::<T>() == 4 } {
        // SAFETY: a row is as large as a vector, and every x86-64 has these shuffles, which keep all bits.
        return unsafe {
            let [mut a, mut b, mut c, mut d] = std::mem::transmute_copy(&rows);
            std::arch::x86_64::_MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
            std::mem::transmute_copy(&[a, b, c, d])
        };
    }
    std::array::from_fn(|c| rows.map(|row| row[c]))
}
