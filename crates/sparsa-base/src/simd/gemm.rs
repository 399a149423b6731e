//! The product of two small dense matrices, in register tiles. Their rows may lie anywhere.
#![allow(unsafe_code)]

use std::ops::Range;

use pulp::Simd;

use super::prefetch::prefetch;
use super::{Vectorised, enabled, lanes};

/// The block size along the inner dimension, chosen so that a block stays in the L1 cache.
const DEPTH: usize = 64;
/// The rows of a product must be a multiple of this.
pub const ROWS: usize = 4;

/// Where the rows of a matrix start: a stride, or a list of offsets.
pub trait Rows: Copy {
    /// Whether the hardware cannot foresee the rows, so that they are worth prefetching.
    const IS_LISTED: bool;

    /// The greatest offset among the first `count` rows, of which there is at least one.
    fn last(self, count: usize) -> usize;

    /// The offset of a row.
    ///
    /// # Safety
    /// [`Self::last`] must have returned for more rows than `row`.
    unsafe fn start(self, row: usize) -> usize;
}

impl Rows for usize {
    const IS_LISTED: bool = false;

    #[inline(always)]
    fn last(self, count: usize) -> usize {
        (count - 1) * self
    }

    #[inline(always)]
    unsafe fn start(self, row: usize) -> usize {
        row * self
    }
}

/// A stride that is known when compiling.
#[derive(Clone, Copy)]
pub struct Every<const STRIDE: usize>;

impl<const STRIDE: usize> Rows for Every<STRIDE> {
    const IS_LISTED: bool = false;

    #[inline(always)]
    fn last(self, count: usize) -> usize {
        STRIDE.last(count)
    }

    #[inline(always)]
    unsafe fn start(self, row: usize) -> usize {
        row * STRIDE
    }
}

impl Rows for &[usize] {
    const IS_LISTED: bool = true;

    #[inline(always)]
    fn last(self, count: usize) -> usize {
        self[..count].iter().fold(0, |last, &start| last.max(start))
    }

    #[inline(always)]
    unsafe fn start(self, row: usize) -> usize {
        // SAFETY: `last` has checked the length.
        unsafe { *self.get_unchecked(row) }
    }
}

/// Whether a product replaces its output or is added to it.
#[derive(Clone, Copy, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Accumulate {
    Replace,
    Add,
}

/// `a · b`, for `a` of `rows × depth` and `b` of `depth × width`. Each matrix is its elements and its
/// [`Rows`], and `a` also has a stride for its columns. The width must fill whole vectors, and `rows`
/// be a multiple of [`ROWS`].
#[inline(always)]
pub fn gemm<T: Vectorised, S: Simd, const STEP: usize>(
    simd: S,
    [rows, depth, width]: [usize; 3],
    a: (&[T], impl Rows, Every<STEP>),
    b: (&[T], impl Rows),
    out: (&mut [T], impl Rows),
    accumulate: Accumulate,
) {
    assert!(width.is_multiple_of(lanes::<T, S>()) && rows.is_multiple_of(ROWS));
    if rows == 0 || width == 0 {
        return;
    }
    assert!(out.1.last(rows) + width <= out.0.len());
    assert!(depth == 0 || a.1.last(rows) + (depth - 1) * STEP < a.0.len());
    assert!(depth == 0 || b.1.last(depth) + width <= b.0.len());
    let operands = Operands {
        a: (a.0.as_ptr(), a.1, a.2),
        b: (b.0.as_ptr(), b.1),
        out: (out.0.as_mut_ptr(), out.1),
        rows,
        width,
    };
    // As a separate function, the loop has all registers for its tiles.
    enabled(
        simd,
        #[inline(always)]
        move || {
            for start in (0..depth.max(1)).step_by(DEPTH) {
                let (inner, mut row) = (start..depth.min(start + DEPTH), 0);
                let adds = start > 0 || accumulate == Accumulate::Add;
                while row < rows {
                    // SAFETY: the assertions cover all three matrices, and the rows that are left
                    // can always be cut into these heights.
                    row += unsafe {
                        match (const { S::REGISTER_COUNT >= 32 }, rows - row) {
                            (true, 8..) => operands.strip::<S, 8>(simd, row, &inner, adds),
                            (false, 6 | 10..) => operands.strip::<S, 6>(simd, row, &inner, adds),
                            _ => operands.strip::<S, 4>(simd, row, &inner, adds),
                        }
                    };
                }
            }
        },
    );
}

/// The matrices of [`gemm`], after their bounds have been checked.
struct Operands<T, A, B, C, const STEP: usize> {
    a: (*const T, A, Every<STEP>),
    b: (*const T, B),
    out: (*mut T, C),
    rows: usize,
    width: usize,
}

impl<T: Vectorised, A: Rows, B: Rows, C: Rows, const STEP: usize> Operands<T, A, B, C, STEP> {
    /// Computes `R` rows from `first` on, over a range of the inner dimension, and returns `R`.
    ///
    /// # Safety
    /// The matrices must hold those rows and that range.
    #[inline(always)]
    unsafe fn strip<S: Simd, const R: usize>(
        &self,
        simd: S,
        first: usize,
        inner: &Range<usize>,
        adds: bool,
    ) -> usize {
        // SAFETY: the caller vouches for the rows, and each tile ends within the width.
        unsafe {
            if A::IS_LISTED {
                for row in first + R..self.rows.min(first + 2 * R) {
                    for k in inner.clone().step_by(64 / size_of::<T>()) {
                        prefetch(self.a.0.add(self.a.1.start(row) + k * STEP));
                    }
                }
            }
            let mut column = 0;
            while column + 2 * lanes::<T, S>() <= self.width {
                self.tile::<S, R, 2>(simd, [first, column], inner, adds);
                column += 2 * lanes::<T, S>();
            }
            if column < self.width {
                self.tile::<S, R, 1>(simd, [first, column], inner, adds);
            }
        }
        R
    }

    /// # Safety
    /// As for [`Self::strip`], with `W` vectors from `column` on.
    #[inline(always)]
    unsafe fn tile<S: Simd, const R: usize, const W: usize>(
        &self,
        simd: S,
        [first, column]: [usize; 2],
        inner: &Range<usize>,
        adds: bool,
    ) {
        let Self { a, b, out, .. } = *self;
        // SAFETY: the caller vouches for every element.
        unsafe {
            let place = |r: usize| out.0.add(out.1.start(first + r) + column);
            let (mut sums, mut scales) = ([[T::splat(simd, T::ZERO); W]; R], [a.0; R]);
            for r in 0..R {
                scales[r] = a.0.wrapping_add(a.1.start(first + r));
                if adds {
                    sums[r] = place(r).cast::<[T::Vector<S>; W]>().read_unaligned();
                }
            }
            macro_rules! add {
                ($k:expr) => {
                    let row = b.0.add(b.1.start($k) + column).cast::<[T::Vector<S>; W]>();
                    let row = row.read_unaligned();
                    for r in 0..R {
                        let scale = T::splat(simd, *scales[r].add($k * STEP));
                        for (sum, &vector) in sums[r].iter_mut().zip(&row) {
                            *sum = T::mul_add(simd, scale, vector, *sum);
                        }
                    }
                };
            }
            let mut k = inner.start;
            while k + 2 <= inner.end {
                add!(k);
                add!(k + 1);
                k += 2;
            }
            if k < inner.end {
                add!(k);
            }
            for (r, sums) in sums.into_iter().enumerate() {
                place(r).cast::<[T::Vector<S>; W]>().write_unaligned(sums);
            }
        }
    }
}
