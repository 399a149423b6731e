//! The dense product for block layouts: a row loaded once serves several rows of a block.
#![allow(unsafe_code)]

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::dense::cost;
use super::simd::{Vectorised, lanes};
use super::tile::Tile;
use crate::error::Result;
use crate::executor::{Context, parts};
use crate::plan::Walk;

/// Rows of a block that are held in registers together.
const ROWS: usize = 4;

/// See [`super::dense::sums`].
pub fn sums<T: Vectorised>(
    ctx: &Context,
    walk: Walk,
    width: usize,
    values: &[T],
    cross: &[T],
    out: &mut [T],
) -> Result<()> {
    let tasks = walk.lanes.split(ctx, cost(width) * walk.block.len());
    ctx.map(parts(out, tasks, walk.block.own * width), |(range, out)| {
        ctx.isa.dispatch(Task::<T, true> { walk, range, width, given: values, cross, out });
        Ok(())
    })
    .map(drop)
}

/// See [`super::dense::dots`].
pub fn dots<T: Vectorised>(
    ctx: &Context,
    walk: Walk,
    width: usize,
    own: &[T],
    cross: &[T],
    out: &mut [T],
) -> Result<()> {
    let len = walk.block.len();
    super::fill_by_lanes(ctx, walk.lanes, [len, cost(width) * len], out, |range, out| {
        out.fill(T::ZERO);
        ctx.isa.dispatch(Task::<T, false> { walk, range, width, given: own, cross, out });
        Ok(())
    })
}

/// With `SUM`, `given` is the values and `out` the run's rows. Without, `given` is the own rows
/// and `out` the run's blocks.
struct Task<'a, T, const SUM: bool> {
    walk: Walk<'a>,
    range: Range<usize>,
    width: usize,
    given: &'a [T],
    cross: &'a [T],
    out: &'a mut [T],
}

impl<T: Vectorised, const SUM: bool> WithSimd for Task<'_, T, SUM> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        for lane in self.range.clone() {
            let mut start = 0;
            while start < self.width {
                let vectors = (self.width - start).div_ceil(lanes::<T, S>());
                start += match vectors {
                    4.. if const { T::TUNED && !S::IS_SCALAR && S::REGISTER_COUNT >= 32 } => {
                        self.tile::<S, 4>(simd, lane, start)
                    }
                    2.. if const { T::TUNED && !S::IS_SCALAR } => {
                        self.tile::<S, 2>(simd, lane, start)
                    }
                    _ => self.tile::<S, 1>(simd, lane, start),
                };
            }
        }
    }
}

impl<T: Vectorised, const SUM: bool> Task<'_, T, SUM> {
    /// Does up to `W` vectors of features from `start`, and returns how many features that was.
    #[inline(always)]
    fn tile<S: Simd, const W: usize>(&mut self, simd: S, lane: usize, start: usize) -> usize {
        let features = start..self.width.min(start + W * lanes::<T, S>());
        let tile = Tile::<T, S, W>::new(simd, features.len());
        for first in (0..self.walk.block.own).step_by(ROWS) {
            match self.walk.block.own - first {
                1 => self.rows::<S, W, 1>(&tile, &features, lane, first),
                2 => self.rows::<S, W, 2>(&tile, &features, lane, first),
                3 => self.rows::<S, W, 3>(&tile, &features, lane, first),
                _ => self.rows::<S, W, ROWS>(&tile, &features, lane, first),
            }
        }
        features.len()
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
        let (Walk { lanes, block }, width) = (self.walk, self.width);
        let of_row = |row: usize| row * width + features.start..row * width + features.end;
        let mut held = [tile.zeros(); R];
        if !SUM {
            for (r, held) in held.iter_mut().enumerate() {
                // SAFETY: the slice is the tile.
                *held =
                    unsafe { tile.load(self.given[of_row(lane * block.own + first + r)].as_ptr()) };
            }
        }
        let first_entry = lanes.offsets().at(self.range.start);
        for entry in lanes.range(lane) {
            let number = if SUM { lanes.slot(entry) } else { entry - first_entry };
            let corner = number * block.len() + first * block.own_stride;
            let first_cross = lanes.indices().at(entry) * block.cross;
            for c in 0..block.cross {
                // SAFETY: the slice is the tile.
                let other = unsafe { tile.load(self.cross[of_row(first_cross + c)].as_ptr()) };
                for (r, held) in held.iter_mut().enumerate() {
                    let slot = corner + r * block.own_stride + c * block.cross_stride;
                    if SUM {
                        tile.add_scaled(held, self.given[slot], &other);
                    } else {
                        self.out[slot] =
                            self.out[slot].plus(T::sum(tile.simd, tile.products(held, &other)));
                    }
                }
            }
        }
        if SUM {
            for (r, held) in held.into_iter().enumerate() {
                let row = (lane - self.range.start) * block.own + first + r;
                // SAFETY: the slice is the tile.
                unsafe { tile.store(self.out[of_row(row)].as_mut_ptr(), held) };
            }
        }
    }
}
