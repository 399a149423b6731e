//! SpMM and SDDMM for BSR and BSC: a row of `x`, loaded once, serves several rows of a block.
//!
//! Dense arrays are stored as `X`, and are converted in registers if that is a 16-bit float.
#![allow(unsafe_code)]

use std::ops::Range;

use pulp::{Simd, WithSimd};
use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::simd::tile::{Tile, for_each_tile};
use sparsa_base::simd::{Vectorised, lanes};

use super::{Sddmm, Spmm, cost};
use crate::primitive::lanes::fill_by_lanes;
use crate::primitive::spmm::CsrView;

/// Rows of a block that are held in registers together.
const ROWS: usize = 4;

/// SpMM with a matrix of blocks.
pub fn spmm<X: Element<Accumulator = T>, T: Vectorised>(
    ctx: &Context,
    view: CsrView,
    width: usize,
    x: &[X],
    Spmm { values, out }: Spmm<X, T>,
) -> Result<()> {
    let tasks = view.lanes.split(ctx, cost(width) * view.block.len());
    ctx.map(parts(out, tasks, view.block.rows * width), |(range, out)| {
        ctx.isa.dispatch(BlockTask { view, range, width, x, product: Spmm { values, out } });
        Ok(())
    })
    .map(drop)
}

/// SDDMM on a pattern of blocks.
pub fn sddmm<X: Element<Accumulator = T>, T: Vectorised>(
    ctx: &Context,
    view: CsrView,
    width: usize,
    x: &[X],
    Sddmm { y, out }: Sddmm<X, T>,
) -> Result<()> {
    let len = view.block.len();
    fill_by_lanes(ctx, view.lanes, len, cost(width) * len, out, |range, out| {
        out.fill(T::ZERO);
        ctx.isa.dispatch(BlockTask { view, range, width, x, product: Sddmm { y, out } });
        Ok(())
    })
}

/// The lanes `range` of an [`Spmm`] or an [`Sddmm`], whose output covers just those lanes.
struct BlockTask<'a, X, P> {
    view: CsrView<'a>,
    range: Range<usize>,
    width: usize,
    x: &'a [X],
    product: P,
}

/// The inner loop of a [`BlockTask`].
trait BlockRows<T: Vectorised> {
    /// One pass over the rows `first..first + R` of every block of `lane`, for one tile of features.
    fn rows<S: Simd, const W: usize, const R: usize>(
        &mut self,
        tile: &Tile<T, S, W>,
        features: &Range<usize>,
        lane: usize,
        first: usize,
    );
}

impl<X: Element<Accumulator = T>, T: Vectorised, P> WithSimd for BlockTask<'_, X, P>
where
    Self: BlockRows<T>,
{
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

impl<X: Element<Accumulator = T>, T: Vectorised, P> BlockTask<'_, X, P>
where
    Self: BlockRows<T>,
{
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
}

/// Where the `features` of `row` lie in a dense array.
#[inline(always)]
fn of_row(row: usize, width: usize, features: &Range<usize>) -> Range<usize> {
    row * width + features.start..row * width + features.end
}

impl<X: Element<Accumulator = T>, T: Vectorised> BlockRows<T> for BlockTask<'_, X, Spmm<'_, X, T>> {
    #[inline(always)]
    fn rows<S: Simd, const W: usize, const R: usize>(
        &mut self,
        tile: &Tile<T, S, W>,
        features: &Range<usize>,
        lane: usize,
        first: usize,
    ) {
        let (CsrView { lanes, block }, width) = (self.view, self.width);
        let mut sums = [tile.zeros(); R];
        for entry in lanes.range(lane) {
            let corner = lanes.slot(entry) * block.len() + first * block.row_stride;
            let first_col = lanes.indices().at(entry) * block.cols;
            for c in 0..block.cols {
                // SAFETY: the slice is the tile.
                let x =
                    unsafe { tile.load(self.x[of_row(first_col + c, width, features)].as_ptr()) };
                let top = corner + c * block.col_stride;
                let values = &self.product.values[top..top + (R - 1) * block.row_stride + 1];
                for (r, sums) in sums.iter_mut().enumerate() {
                    // SAFETY: the slice ends with the value of the last row.
                    let value = unsafe { *values.get_unchecked(r * block.row_stride) };
                    tile.add_scaled(sums, value, &x);
                }
            }
        }
        for (r, sums) in sums.into_iter().enumerate() {
            let row = (lane - self.range.start) * block.rows + first + r;
            // SAFETY: the slice is the tile.
            unsafe {
                tile.store(self.product.out[of_row(row, width, features)].as_mut_ptr(), sums)
            };
        }
    }
}

impl<X: Element<Accumulator = T>, T: Vectorised> BlockRows<T>
    for BlockTask<'_, X, Sddmm<'_, X, T>>
{
    #[inline(always)]
    fn rows<S: Simd, const W: usize, const R: usize>(
        &mut self,
        tile: &Tile<T, S, W>,
        features: &Range<usize>,
        lane: usize,
        first: usize,
    ) {
        let (CsrView { lanes, block }, width) = (self.view, self.width);
        let mut ys = [tile.zeros(); R];
        for (r, y) in ys.iter_mut().enumerate() {
            let row = lane * block.rows + first + r;
            // SAFETY: the slice is the tile.
            *y = unsafe { tile.load(self.product.y[of_row(row, width, features)].as_ptr()) };
        }
        let first_entry = lanes.offsets().at(self.range.start);
        for entry in lanes.range(lane) {
            let corner = (entry - first_entry) * block.len() + first * block.row_stride;
            let first_col = lanes.indices().at(entry) * block.cols;
            for c in 0..block.cols {
                // SAFETY: the slice is the tile.
                let x =
                    unsafe { tile.load(self.x[of_row(first_col + c, width, features)].as_ptr()) };
                let top = corner + c * block.col_stride;
                let out = &mut self.product.out[top..top + (R - 1) * block.row_stride + 1];
                let mut products = [x[0]; ROWS];
                for (product, y) in products.iter_mut().zip(&ys) {
                    *product = tile.products(y, &x);
                }
                let dots = if R == 1 {
                    [T::sum(tile.simd, products[0]); ROWS]
                } else {
                    T::sum_four(tile.simd, products)
                };
                for (r, &dot) in dots[..R].iter().enumerate() {
                    // SAFETY: the slice ends with the slot of the last row.
                    let out = unsafe { out.get_unchecked_mut(r * block.row_stride) };
                    *out = out.plus(dot);
                }
            }
        }
    }
}
