//! The product of two small dense matrices, in register tiles.
#![allow(unsafe_code)]

use pulp::Simd;

use super::{Vectorised, enabled, lanes};

/// The block size along the inner dimension, chosen so that a block stays in the L1 cache.
const DEPTH: usize = 128;
/// The rows of a product must be a multiple of this.
pub const ROWS: usize = 8;

/// A matrix whose element `(i, k)` is `data[i · steps[0] + k · steps[1]]`.
#[derive(Clone, Copy)]
pub struct Strided<'a, T> {
    /// The elements.
    pub data: &'a [T],
    /// The strides of the rows and of the columns.
    pub steps: [usize; 2],
}

/// `out = a · b`. The rows of `b` and `out` have `width` numbers, which fill whole vectors, and `out` has
/// a multiple of [`ROWS`] rows.
#[inline(always)]
pub fn gemm<T: Vectorised, S: Simd>(simd: S, a: Strided<T>, b: &[T], width: usize, out: &mut [T]) {
    let (rows, depth) = (out.len() / width, b.len() / width);
    assert!(width.is_multiple_of(lanes::<T, S>()) && rows.is_multiple_of(ROWS));
    if rows == 0 || depth == 0 {
        return out.fill(T::ZERO);
    }
    assert!((rows - 1) * a.steps[0] + (depth - 1) * a.steps[1] < a.data.len());
    // As a separate function, the loop has all registers for its tiles.
    enabled(
        simd,
        #[inline(always)]
        || {
            for start in (0..depth).step_by(DEPTH) {
                for column in (0..width).step_by(2 * lanes::<T, S>()) {
                    let tiles = Tiles {
                        a,
                        b,
                        width,
                        rows,
                        inner: [start, depth.min(start + DEPTH)],
                        column,
                    };
                    // SAFETY: the assertions cover every row and the whole inner dimension, and the
                    // vectors end within the width.
                    unsafe {
                        match (width - column > lanes::<T, S>(), S::REGISTER_COUNT >= 32) {
                            (true, true) => tiles.run::<S, 8, 2>(simd, out),
                            (true, false) => tiles.run::<S, 4, 2>(simd, out),
                            (false, _) => tiles.run::<S, 8, 1>(simd, out),
                        }
                    }
                }
            }
        },
    );
}

/// The tiles of all rows that start at `column`, for a range of the inner dimension.
struct Tiles<'a, T> {
    a: Strided<'a, T>,
    b: &'a [T],
    width: usize,
    rows: usize,
    inner: [usize; 2],
    column: usize,
}

impl<T: Vectorised> Tiles<'_, T> {
    /// # Safety
    /// `R` must divide the rows, and all three matrices must hold `W` vectors and the inner range.
    #[inline(always)]
    unsafe fn run<S: Simd, const R: usize, const W: usize>(&self, simd: S, out: &mut [T]) {
        let (Self { a, b, width, column, .. }, [start, end]) = (self, self.inner);
        for first in (0..self.rows).step_by(R) {
            // SAFETY: the caller vouches for every element.
            unsafe {
                let (corner, mut sums) = (
                    out.as_mut_ptr().add(first * width + column),
                    [[T::splat(simd, T::ZERO); W]; R],
                );
                if start > 0 {
                    for (r, sums) in sums.iter_mut().enumerate() {
                        *sums = corner.add(r * width).cast::<[T::Vector<S>; W]>().read_unaligned();
                    }
                }
                for k in start..end {
                    let row = b
                        .as_ptr()
                        .add(k * width + column)
                        .cast::<[T::Vector<S>; W]>()
                        .read_unaligned();
                    let scales = a.data.as_ptr().add(first * a.steps[0] + k * a.steps[1]);
                    for (r, sums) in sums.iter_mut().enumerate() {
                        let scale = T::splat(simd, *scales.add(r * a.steps[0]));
                        for (sum, &vector) in sums.iter_mut().zip(&row) {
                            *sum = T::mul_add(simd, scale, vector, *sum);
                        }
                    }
                }
                for (r, sums) in sums.into_iter().enumerate() {
                    corner.add(r * width).cast::<[T::Vector<S>; W]>().write_unaligned(sums);
                }
            }
        }
    }
}
