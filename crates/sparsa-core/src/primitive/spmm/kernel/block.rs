//! SpMM and SDDMM for BSR and BSC: a row of `x`, loaded once, serves several rows of a block.
#![allow(unsafe_code)]

use std::ops::Range;

use pulp::{Simd, WithSimd};
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::simd::tile::{Tile, for_each_tile};
use sparsa_base::simd::{Vectorised, lanes};

use super::cost;
use crate::primitive::lanes::fill_by_lanes;
use crate::primitive::spmm::CsrView;

/// Rows of a block that are held in registers together.
const ROWS: usize = 4;

/// [`super::spmm`] on a matrix of blocks.
pub fn spmm<T: Vectorised>(
    ctx: &Context,
    view: CsrView,
    width: usize,
    values: &[T],
    x: &[T],
    out: &mut [T],
) -> Result<()> {
    let tasks = view.lanes.split(ctx, cost(width) * view.block.len());
    ctx.map(parts(out, tasks, view.block.rows * width), |(range, out)| {
        ctx.isa.dispatch(Task::<T, true> { view, range, width, given: values, x, out });
        Ok(())
    })
    .map(drop)
}

/// [`super::sddmm::sddmm`] on a matrix of blocks.
pub fn sddmm<T: Vectorised>(
    ctx: &Context,
    view: CsrView,
    width: usize,
    y: &[T],
    x: &[T],
    out: &mut [T],
) -> Result<()> {
    let len = view.block.len();
    fill_by_lanes(ctx, view.lanes, [len, cost(width) * len], out, |range, out| {
        out.fill(T::ZERO);
        ctx.isa.dispatch(Task::<T, false> { view, range, width, given: y, x, out });
        Ok(())
    })
}

/// The lanes `range` of a product. For SpMM, `given` is the values and `out` those lanes' rows of
/// the result. For SDDMM, `given` is `y` and `out` those lanes' blocks.
struct Task<'a, T, const SPMM: bool> {
    view: CsrView<'a>,
    range: Range<usize>,
    width: usize,
    given: &'a [T],
    x: &'a [T],
    out: &'a mut [T],
}

impl<T: Vectorised, const SPMM: bool> WithSimd for Task<'_, T, SPMM> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        for lane in self.range.clone() {
            // The sums of `ROWS` rows take half the registers. SDDMM rounds tile by tile, so its
            // last bits depend on these sizes.
            for_each_tile!(
                simd,
                self.width,
                among [4 2 1],
                at most if S::REGISTER_COUNT >= 32 { 4 } else { 2 },
                |W, features| self.tile::<S, W>(simd, lane, features)
            );
        }
    }
}

impl<T: Vectorised, const SPMM: bool> Task<'_, T, SPMM> {
    /// One pass over `lane`, for `features` that need `W` vectors.
    #[inline(always)]
    fn tile<S: Simd, const W: usize>(&mut self, simd: S, lane: usize, features: Range<usize>) {
        let tile = Tile::<T, S, W>::new(simd, features.len());
        for first in (0..self.view.block.rows).step_by(ROWS) {
            match self.view.block.rows - first {
                1 => self.rows::<S, W, 1>(&tile, &features, lane, first),
                2 => self.rows::<S, W, 2>(&tile, &features, lane, first),
                3 => self.rows::<S, W, 3>(&tile, &features, lane, first),
                _ => self.rows::<S, W, ROWS>(&tile, &features, lane, first),
            }
        }
    }

    /// The rows `first..first + R` of every block of `lane`.
    #[inline(always)]
    fn rows<S: Simd, const W: usize, const R: usize>(
        &mut self,
        tile: &Tile<T, S, W>,
        features: &Range<usize>,
        lane: usize,
        first: usize,
    ) {
        let (CsrView { lanes, block }, width) = (self.view, self.width);
        let of_row = |row: usize| row * width + features.start..row * width + features.end;
        // The rows that stay in registers: sums for SpMM, and rows of `y` for SDDMM.
        let mut held = [tile.zeros(); R];
        if !SPMM {
            for (r, held) in held.iter_mut().enumerate() {
                // SAFETY: the slice is the tile.
                *held = unsafe {
                    tile.load(self.given[of_row(lane * block.rows + first + r)].as_ptr())
                };
            }
        }
        let first_entry = lanes.offsets().at(self.range.start);
        for entry in lanes.range(lane) {
            let number = if SPMM { lanes.slot(entry) } else { entry - first_entry };
            let corner = number * block.len() + first * block.row_stride;
            let first_col = lanes.indices().at(entry) * block.cols;
            for c in 0..block.cols {
                // SAFETY: the slice is the tile.
                let other = unsafe { tile.load(self.x[of_row(first_col + c)].as_ptr()) };
                let first = corner + c * block.col_stride;
                let slots = first..first + (R - 1) * block.row_stride + 1;
                if SPMM {
                    let values = &self.given[slots];
                    for (r, held) in held.iter_mut().enumerate() {
                        // SAFETY: the slice ends with the value of the last row.
                        tile.add_scaled(
                            held,
                            unsafe { *values.get_unchecked(r * block.row_stride) },
                            &other,
                        );
                    }
                    continue;
                }
                let (out, mut products) = (&mut self.out[slots], [other[0]; ROWS]);
                for (product, held) in products.iter_mut().zip(&held) {
                    *product = tile.products(held, &other);
                }
                let dots = if R == 1 {
                    [T::sum(tile.simd, products[0]); ROWS]
                } else {
                    T::sum_four(tile.simd, products)
                };
                for (r, &dot) in dots[..R].iter().enumerate() {
                    // SAFETY: as above.
                    let out = unsafe { out.get_unchecked_mut(r * block.row_stride) };
                    *out = out.plus(dot);
                }
            }
        }
        if SPMM {
            for (r, held) in held.into_iter().enumerate() {
                let row = (lane - self.range.start) * block.rows + first + r;
                // SAFETY: the slice is the tile.
                unsafe { tile.store(self.out[of_row(row)].as_mut_ptr(), held) };
            }
        }
    }
}
