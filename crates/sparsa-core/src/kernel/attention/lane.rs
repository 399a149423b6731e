//! All heads of one lane as a group. The heads of a partner are adjacent, and are read together.
#![allow(unsafe_code)]

use std::ops::Range;

use pulp::Simd;

use super::{Direction, Group, Pass, STATISTICS, Task};
use crate::error::Result;
use crate::indices::Index;
use crate::kernel::real::Real;
use crate::kernel::simd::lanes;
use crate::kernel::tile::{Tile, for_each_tile};
use crate::plan::Score;
use crate::{memory, with_indices};

/// How many entries ahead the rows of the partners are prefetched.
const AHEAD: usize = 6;
/// The size in bytes of the partners' rows from which that pays.
const FAR: usize = 1 << 19;

pub struct Lane<'a, T> {
    pass: &'a Pass<'a, T>,
    heads: usize,
    stride: usize,
    is_far: bool,
    lane: usize,
    entries: Range<usize>,
    /// The indices of the entries, and then `AHEAD` more.
    partners: Vec<usize>,
}

impl<'a, T: Real> Lane<'a, T> {
    #[inline(always)]
    pub fn new<S: Simd>(pass: &'a Pass<'a, T>) -> Self {
        let (heads, [width, value_width]) = (pass.attention.heads, pass.attention.widths);
        let is_far = pass.lanes.extent() * heads * (width + value_width) * size_of::<T>() > FAR;
        let stride = heads.next_multiple_of(lanes::<T, S>());
        Self { pass, heads, stride, is_far, lane: 0, entries: 0..0, partners: Vec::new() }
    }

    #[inline(always)]
    pub fn move_to(&mut self, lane: usize) -> Result<()> {
        (self.lane, self.entries) = (lane, self.pass.lanes.range(lane));
        let len = self.entries.len() + AHEAD;
        self.partners.clear();
        memory::reserve(&mut self.partners, len)?;
        with_indices!(self.pass.lanes.indices(), indices => {
            self.partners.extend(indices[self.entries.start..].iter().take(len).map(|index| index.get()));
        });
        self.partners.resize(len, 0);
        Ok(())
    }

    /// The rows of the partners on one side, once it is checked that all can be read.
    #[inline(always)]
    fn table(&self, task: &Task<T>, side: usize, buffer: &[T]) -> Table<T> {
        let (width, rows) = (self.pass.attention.widths[side], task.partners[side]);
        assert!(rows.len() >= self.pass.lanes.extent() * self.heads * width);
        assert!(buffer.len() >= self.entries.len() * self.stride);
        Table { start: rows.as_ptr(), width, row: self.heads * width }
    }

    /// The vector of `row` that holds the heads from `vector · lanes` on, with zeros after the last.
    #[inline(always)]
    fn across_heads<S: Simd>(&self, simd: S, row: &[T], vector: usize) -> T::Vector<S> {
        let own = &row[vector * lanes::<T, S>()..self.heads];
        // SAFETY: the mask holds no more than the slice.
        unsafe { T::load_masked(simd, T::mask(simd, own.len().min(lanes::<T, S>())), own.as_ptr()) }
    }

    /// Whether this side has one number for each head, and those are added to make a score.
    fn adds(&self, side: usize) -> bool {
        side == 0 && matches!(self.pass.attention.score, Score::Sum { .. })
    }

    /// The products of `R` heads from `head` on, over `features`, which are added to earlier ones.
    ///
    /// # Safety
    /// The table and the buffer must have been checked, and `own` must be a row like the table's.
    #[inline(always)]
    unsafe fn dot<S: Simd, const W: usize, const R: usize>(
        &self,
        tile: &Tile<T, S, W>,
        (table, own): (Table<T>, &[T]),
        [head, feature]: [usize; 2],
        buffer: &mut [T],
    ) {
        let corner = head * table.width + feature;
        // SAFETY: indices are below the extent, and the heads and the tile lie inside a row.
        unsafe {
            let mut held = [tile.zeros(); R];
            for (r, held) in held.iter_mut().enumerate() {
                *held = tile.load(own.as_ptr().add(corner + r * table.width));
            }
            for nth in 0..self.entries.len() {
                let [row, later] = [nth, nth + AHEAD]
                    .map(|k| *self.partners.get_unchecked(k) * table.row + corner);
                let mut products = [held[0][0]; 4];
                for r in 0..R {
                    if self.is_far {
                        tile.prefetch(table.start.wrapping_add(later + r * table.width));
                    }
                    products[r] =
                        tile.products(&held[r], &tile.load(table.start.add(row + r * table.width)));
                }
                let sums = if R == 4 {
                    T::sum_four(tile.simd, products)
                } else {
                    [T::sum(tile.simd, products[0]); 4]
                };
                let to = &mut *buffer.as_mut_ptr().add(nth * self.stride + head).cast::<[T; R]>();
                if feature == 0 {
                    to.copy_from_slice(&sums[..R]);
                } else {
                    (0..R).for_each(|r| to[r] = to[r].plus(sums[r]));
                }
            }
        }
    }

    /// The weighted sums of `R` heads from `head` on, for the tile at `feature`.
    ///
    /// # Safety
    /// As for [`Self::dot`], with `out` for `own`.
    #[inline(always)]
    unsafe fn sum<S: Simd, const W: usize, const R: usize>(
        &self,
        tile: &Tile<T, S, W>,
        (table, out): (Table<T>, &mut [T]),
        [head, feature]: [usize; 2],
        buffer: &[T],
    ) {
        let (corner, mut sums) = (head * table.width + feature, [tile.zeros(); R]);
        // The other passes have just read these rows for their products.
        let prefetches = self.is_far && self.pass.direction == Direction::Forward;
        // SAFETY: as in `dot`.
        unsafe {
            for nth in 0..self.entries.len() {
                let [row, later] = [nth, nth + AHEAD]
                    .map(|k| *self.partners.get_unchecked(k) * table.row + corner);
                for (r, sums) in sums.iter_mut().enumerate() {
                    if prefetches {
                        tile.prefetch(table.start.wrapping_add(later + r * table.width));
                    }
                    let weight = *buffer.get_unchecked(nth * self.stride + head + r);
                    tile.add_scaled(
                        sums,
                        weight,
                        &tile.load(table.start.add(row + r * table.width)),
                    );
                }
            }
            for (r, sums) in sums.into_iter().enumerate() {
                tile.store(out.as_mut_ptr().add(corner + r * table.width), sums);
            }
        }
    }
}

/// Rows of `heads · width` numbers.
#[derive(Clone, Copy)]
struct Table<T> {
    start: *const T,
    width: usize,
    row: usize,
}

/// Calls the method `$method` for every tile of the features, on four heads at a time while it can.
macro_rules! over_heads {
    ($lane:ident.$method:ident($simd:ident, $table:ident, $row:expr, $buffer:expr)) => {
        for_each_tile!($simd, $table.width, among [4 2 1], at most S::REGISTER_COUNT / 8, |W, features| {
            let (tile, fours) = (Tile::<T, S, W>::new($simd, features.len()), $lane.heads / 4 * 4);
            // SAFETY: `table` has made its checks, and the row was cut to its length.
            unsafe {
                for head in (0..fours).step_by(4) {
                    $lane.$method::<S, W, 4>(&tile, ($table, $row), [head, features.start], $buffer);
                }
                for head in fours..$lane.heads {
                    $lane.$method::<S, W, 1>(&tile, ($table, $row), [head, features.start], $buffer);
                }
            }
        })
    };
}

impl<T: Real> Group<T> for Lane<'_, T> {
    #[inline(always)]
    fn size(&self) -> [usize; 2] {
        [self.entries.len(), self.stride]
    }

    fn has_gaps(&self) -> bool {
        false
    }

    #[inline(always)]
    fn entries(&self, mut visit: impl FnMut(usize, usize, usize)) {
        for (nth, entry) in self.entries.clone().enumerate() {
            let slot = self.pass.lanes.slot(entry);
            (0..self.heads).for_each(|head| visit(nth * self.stride + head, head, slot));
        }
    }

    #[inline(always)]
    fn members(&self, mut visit: impl FnMut(usize, usize, usize)) {
        (0..self.heads).for_each(|head| visit(head, self.lane, head));
    }

    #[inline(always)]
    fn statistic<S: Simd>(
        &self,
        simd: S,
        all: &[T],
        which: usize,
        [partner, vector]: [usize; 2],
    ) -> T::Vector<S> {
        self.across_heads(
            simd,
            &all[(self.partners[partner] * STATISTICS + which) * self.heads..],
            vector,
        )
    }

    #[inline(always)]
    fn products<S: Simd>(&mut self, simd: S, task: &Task<T>, side: usize, buffer: &mut [T]) {
        let (table, this) = (self.table(task, side, buffer), &*self);
        let own = &task.own[side][self.lane * table.row..][..table.row];
        if side == 0 && self.is_far && !task.statistics.is_empty() {
            for &partner in &self.partners[AHEAD..] {
                let first =
                    task.statistics.as_ptr().wrapping_add(partner * STATISTICS * self.heads);
                memory::prefetch(first);
                memory::prefetch(first.wrapping_add(STATISTICS * self.heads - 1));
            }
        }
        if self.adds(side) {
            let (each, buffer) = (self.stride / lanes::<T, S>(), T::vectors::<S>(buffer));
            for vector in 0..each {
                let own = self.across_heads(simd, own, vector);
                for (nth, &partner) in self.partners[..self.entries.len()].iter().enumerate() {
                    let other =
                        self.across_heads(simd, &task.partners[0][partner * table.row..], vector);
                    buffer[nth * each + vector] = T::add(simd, own, other);
                }
            }
        } else if table.width == 0 {
            buffer.fill(T::ZERO);
        } else {
            over_heads!(this.dot(simd, table, own, buffer));
        }
    }

    #[inline(always)]
    fn sums<S: Simd>(&mut self, simd: S, task: &mut Task<T>, side: usize, buffer: &[T]) {
        let (table, this) = (self.table(task, side, buffer), &*self);
        let out =
            &mut task.outputs[side][(self.lane - task.lanes.start) * table.row..][..table.row];
        if !self.adds(side) {
            return over_heads!(this.sum(simd, table, &mut *out, buffer));
        }
        for (vector, out) in out.chunks_mut(lanes::<T, S>()).enumerate() {
            let mut sum = T::splat(simd, T::ZERO);
            for weights in buffer.chunks_exact(self.stride).take(self.entries.len()) {
                sum = T::add(simd, sum, self.across_heads(simd, weights, vector));
            }
            // SAFETY: the mask holds as much as the slice.
            unsafe { T::store_masked(simd, T::mask(simd, out.len()), out.as_mut_ptr(), sum) };
        }
    }
}
