//! The loops over a run's entries that read the partners' rows: dot products and weighted sums.
//!
//! Narrow heads go several at a time, so that one reduction serves them all and the sums of a lane stay in
//! registers. Wide ones go one by one, and so do 16-bit floats, which are converted in registers.
#![allow(unsafe_code)]

use pulp::Simd;
use sparsa_base::element::{DType, Element};
use sparsa_base::simd::prefetch::prefetch;
use sparsa_base::simd::tile::{Tile, for_each_tile};
use sparsa_base::simd::{enabled, lanes};

use super::run::{AHEAD, Run, Segment, TOGETHER, Table};
use super::{Direction, Number, Saved, Target};
use crate::primitive::attention::Score;

/// The partners' rows on one side. Entry `e` has the row at `start + rows[e] · step`.
#[derive(Clone, Copy)]
struct Partners<T> {
    start: *const T,
    rows: *const usize,
    step: usize,
    head_step: usize,
    width: usize,
}

impl<T> Partners<T> {
    /// These rows from one head and feature on.
    #[inline(always)]
    fn at(self, head: usize, feature: usize) -> Self {
        Self { start: self.start.wrapping_add(head * self.head_step + feature), ..self }
    }

    /// # Safety
    /// The entry must be one of the batch, or at most [`AHEAD`] after one.
    #[inline(always)]
    unsafe fn row(self, entry: usize) -> *const T {
        // SAFETY: the list has that many more.
        self.start.wrapping_add(unsafe { *self.rows.add(entry) } * self.step)
    }
}

/// Calls the method `$method` for every tile of the features, on as many heads at a time as fit half the
/// registers. It leaves the last heads if they are fewer than four, and evaluates to the first of those.
macro_rules! over_narrow_heads {
    ($run:ident.$method:ident($simd:ident, $table:ident, $($argument:expr),+)) => {{
        for_each_tile!($simd, $table.width, among [4 2 1], at most S::REGISTER_COUNT / 8, |W, features| {
            let mut head = 0;
            macro_rules! take {
                ($R:literal, $tile:expr, $table_now:expr, $feature:expr) => {
                    while $run.heads - head >= $R {
                        // SAFETY: the heads and the tile lie inside a row, and the buffer has been checked.
                        unsafe { $run.$method::<S, W, $R>(&$tile, $table_now, [head, $feature], $($argument),+) };
                        head += $R;
                    }
                };
            }
            // Where the tile is a whole head and the next one follows, the addresses are constants.
            let whole = W * lanes::<T, S>();
            if const { !S::IS_SCALAR } && [$table.width, $table.head_step, features.len()] == [whole; 3] {
                let tile = Tile::<T, S, W>::new($simd, whole);
                let known = Partners { width: whole, head_step: whole, ..$table };
                if const { 16 * W <= S::REGISTER_COUNT } {
                    take!(8, tile, known, 0);
                }
                take!(4, tile, known, 0);
            }
            take!(4, Tile::<T, S, W>::new($simd, features.len()), $table, features.start);
        });
        $run.heads / 4 * 4
    }};
}

/// If the partners on one side are 16-bit floats, returns the result of `$method` for their type.
macro_rules! if_half {
    ($side:ident, $run:ident.$method:ident($($argument:expr),+)) => {
        if const { matches!(T::DTYPE, DType::F32) } {
            match $run.partners[$side].dtype {
                DType::F16 => return $run.$method::<S, T::F16>($($argument),+),
                DType::BF16 => return $run.$method::<S, T::Bf16>($($argument),+),
                _ => {}
            }
        }
    };
}

impl<T: Number> Run<'_, T> {
    /// The partners' rows on one side. It checks the length of the `buffer`, on which the loops rely.
    #[inline(always)]
    fn table<X: Element>(&self, side: usize, buffer: &[T]) -> Partners<X> {
        assert!(buffer.len() >= self.room && self.partners[side].dtype == X::DTYPE);
        let (Table { start, head_step, width, .. }, (rows, step)) =
            (self.partners[side], self.partner_rows(side));
        Partners { start: start.cast(), rows: rows.as_ptr(), step, head_step, width }
    }

    /// The address of one head of a lane's own row, and the distance to the next head.
    #[inline(always)]
    fn own_row(&self, side: usize, lane: usize, head: usize) -> (*const T, usize) {
        let (Some(table), Some(operand)) = (self.own[side], self.pass.own[side]) else {
            unreachable!("only a side with rows has products")
        };
        let row = table.step.map_or_else(|| operand.rows().offset(lane), |step| lane * step);
        (table.start.cast::<T>().wrapping_add(row + head * table.head_step), table.head_step)
    }

    /// Whether this side has one number for each head, and those are added to make a score.
    #[inline(always)]
    fn adds(&self, side: usize) -> bool {
        side == 0 && matches!(self.pass.attention.score, Score::Sum { .. })
    }

    /// Fills `buffer` with the dot products of the lanes' own rows and their partners' rows.
    #[inline(always)]
    pub fn products<S: Simd>(&self, simd: S, side: usize, buffer: &mut [T]) {
        if_half!(side, self.wide_products(simd, side, 0, buffer));
        let table = self.table::<T>(side, buffer);
        if table.width == 0 {
            return buffer.fill(T::ZERO);
        } else if self.adds(side) {
            return enabled(
                simd,
                #[inline(always)]
                || self.added_scores(simd, table, buffer),
            );
        }
        let is_narrow = self.heads >= 4 && table.width <= S::REGISTER_COUNT / 8 * lanes::<T, S>();
        let rest =
            if is_narrow { over_narrow_heads!(self.dots(simd, table, side, buffer)) } else { 0 };
        if rest < self.heads {
            self.wide_products::<S, T>(simd, side, rest, buffer);
        }
    }

    /// [`Self::products`] for the heads from `first` on, one by one.
    #[inline(always)]
    fn wide_products<S: Simd, X: Element<Accumulator = T>>(
        &self,
        simd: S,
        side: usize,
        first: usize,
        buffer: &mut [T],
    ) {
        assert!(!self.adds(side));
        let table = self.table::<X>(side, buffer);
        macro_rules! dots {
            ($heads:literal) => {
                enabled(
                    simd,
                    #[inline(always)]
                    || self.wide_dots::<S, X, $heads>(simd, table, side, first, buffer),
                )
            };
        }
        let shares =
            !S::IS_SCALAR && table.head_step == 0 && (self.heads - first).is_multiple_of(2);
        if shares { dots!(2) } else { dots!(1) }
    }

    /// Writes the sums of the partners' rows, weighted by `buffer`, to `out`.
    #[inline(always)]
    pub fn sums<S: Simd>(&self, simd: S, side: usize, buffer: &[T], out: &Target<T>) {
        if_half!(side, self.wide_sums(simd, side, 0, buffer, out));
        let table = self.table::<T>(side, buffer);
        if self.adds(side) {
            return self.totals(simd, buffer, out);
        }
        let is_narrow = self.heads >= 4 && table.width < 8 * lanes::<T, S>();
        let rest =
            if is_narrow { over_narrow_heads!(self.sum(simd, table, buffer, out)) } else { 0 };
        if rest < self.heads {
            self.wide_sums::<S, T>(simd, side, rest, buffer, out);
        }
    }

    /// [`Self::sums`] for the heads from `first` on, one by one.
    #[inline(always)]
    fn wide_sums<S: Simd, X: Element<Accumulator = T>>(
        &self,
        simd: S,
        side: usize,
        first: usize,
        buffer: &[T],
        out: &Target<T>,
    ) {
        let table = self.table::<X>(side, buffer);
        for_each_tile!(simd, table.width, among [8 4 2 1], at most 8, |W, features| {
            let tile = Tile::<T, S, W>::new(simd, features.len());
            for head in first..self.heads {
                // SAFETY: the head and the tile lie inside a row, and the buffer has been checked.
                unsafe { self.sum::<S, W, 1>(&tile, table, [head, features.start], buffer, out) };
            }
        });
    }

    /// The dot products of `R` heads from `head` on, over the tile at `feature`. They are added to
    /// those of earlier tiles.
    ///
    /// # Safety
    /// The heads and the tile must lie inside a row, and the buffer must have been checked.
    #[inline(always)]
    unsafe fn dots<S: Simd, const W: usize, const R: usize>(
        &self,
        tile: &Tile<T, S, W>,
        table: Partners<T>,
        [head, feature]: [usize; 2],
        side: usize,
        buffer: &mut [T],
    ) {
        let (table, stride, is_far) = (table.at(head, feature), self.stride, self.is_far);
        // SAFETY: the operands have a row for each lane and each index.
        unsafe {
            for (nth, &Segment { lane, entry, place, len }) in self.segments.iter().enumerate() {
                if is_far && let Some(later) = self.later.get(nth + AHEAD / 3) {
                    let (later, step) = self.own_row(side, later.lane, head);
                    (0..R).for_each(|r| tile.prefetch(later.wrapping_add(r * step + feature)));
                }
                let ((own, step), mut held) = (self.own_row(side, lane, head), [tile.zeros(); R]);
                for (r, held) in held.iter_mut().enumerate() {
                    *held = tile.load(own.add(r * step + feature));
                }
                let mut to = buffer.as_mut_ptr().add(place + head);
                for entry in entry..entry + len {
                    if is_far {
                        let later = table.row(entry + AHEAD);
                        (0..R).for_each(|r| tile.prefetch(later.wrapping_add(r * table.head_step)));
                    }
                    let (row, mut products) = (table.row(entry), [held[0][0]; R]);
                    for r in 0..R {
                        products[r] =
                            tile.products(&held[r], &tile.load(row.add(r * table.head_step)));
                    }
                    let mut sums = T::sum_each(tile.simd, products);
                    if feature > 0 {
                        (0..R).for_each(|r| sums[r] = sums[r].plus(*to.add(r)));
                    }
                    to.cast::<[T; R]>().write(sums);
                    to = to.add(stride);
                }
            }
        }
    }

    /// The dot products of the heads from `first` on, for [`TOGETHER`] entries and `R` heads at a time. `R`
    /// is 1, or 2 for heads that share their partners. Entries beyond a lane's end are overwritten by the
    /// next lane's, or never read.
    #[inline(always)]
    fn wide_dots<S: Simd, X: Element<Accumulator = T>, const R: usize>(
        &self,
        simd: S,
        table: Partners<X>,
        side: usize,
        first: usize,
        buffer: &mut [T],
    ) {
        let (width, stride, is_far, vector) =
            (table.width, self.stride, self.is_far, lanes::<T, S>());
        let (whole, full) = (width / vector * vector, Tile::<T, S, 1>::new(simd, vector));
        let last = (whole < width).then(|| Tile::<T, S, 1>::new(simd, width - whole));
        for &Segment { lane, entry, place, len } in self.segments {
            let (own, own_step) = self.own_row(side, lane, 0);
            for nth in (0..len).step_by(TOGETHER) {
                for head in (first..self.heads).step_by(R) {
                    let (table, own) = (table.at(head, 0), own.wrapping_add(head * own_step));
                    // There are two sets of sums: one for each head, or for the even and the odd vectors.
                    let (mut rows, mut sums) =
                        ([table.start; TOGETHER], [[T::splat(simd, T::ZERO); TOGETHER]; 2]);
                    // SAFETY: the list of rows and the buffer have room for these entries, and the tiles
                    // end with a head.
                    unsafe {
                        for (e, row) in rows.iter_mut().enumerate() {
                            *row = table.row(entry + nth + e);
                        }
                        if is_far && (head == first || table.head_step > 0) {
                            for e in AHEAD - TOGETHER..AHEAD {
                                let later = table.row(entry + nth + e);
                                for line in 0..(width * size_of::<X>()).div_ceil(64) {
                                    prefetch(later.wrapping_byte_add(64 * line));
                                }
                            }
                        }
                        macro_rules! add {
                            ($tile:expr, $feature:expr, $set:literal) => {
                                for r in 0..R {
                                    let own = $tile.vector(own.add(r * own_step + $feature), 0);
                                    for (sum, row) in
                                        sums[if R == 1 { $set } else { r }].iter_mut().zip(rows)
                                    {
                                        *sum = T::mul_add(
                                            simd,
                                            own,
                                            $tile.vector(row.add($feature), 0),
                                            *sum,
                                        );
                                    }
                                }
                            };
                        }
                        let mut feature = 0;
                        while feature + vector < whole {
                            add!(full, feature, 0);
                            add!(full, feature + vector, 1);
                            feature += 2 * vector;
                        }
                        if feature < whole {
                            add!(full, feature, 0);
                        }
                        if let Some(last) = &last {
                            add!(last, whole, 1);
                        }
                        if R == 1 {
                            let [even, odd] = &mut sums;
                            for (even, &odd) in even.iter_mut().zip(&*odd) {
                                *even = T::add(simd, *even, odd);
                            }
                        }
                        let to = buffer.as_mut_ptr().add(place + nth * stride + head);
                        for (r, &sums) in sums[..R].iter().enumerate() {
                            for (e, sum) in T::sum_each(simd, sums).into_iter().enumerate() {
                                *to.add(e * stride + r) = sum;
                            }
                        }
                    }
                }
            }
        }
    }

    /// The weighted sums of `R` heads from `head` on, for the tile at `feature`.
    ///
    /// # Safety
    /// As for [`Self::dots`].
    #[inline(always)]
    unsafe fn sum<S: Simd, const W: usize, const R: usize>(
        &self,
        tile: &Tile<T, S, W>,
        table: Partners<impl Element<Accumulator = T>>,
        [head, feature]: [usize; 2],
        buffer: &[T],
        out: &Target<T>,
    ) {
        let has_read_them = match self.pass.direction {
            Direction::Forward => false,
            Direction::Queries => true,
            Direction::Keys => matches!(self.pass.saved, Saved::Statistics(_)),
        };
        let (table, stride) = (table.at(head, feature), self.stride);
        let (is_far, streams, step) = (self.is_far && !has_read_them, self.streams, out.stride());
        let out = out.at(self.team.member, 0, self.team.first_head + head).wrapping_add(feature);
        // SAFETY: as in `dots`, and these heads of these lanes belong to this task alone.
        unsafe {
            for &Segment { lane, entry, place, len } in self.segments {
                let (mut sums, mut weights) =
                    ([tile.zeros(); R], buffer.as_ptr().add(place + head));
                for entry in entry..entry + len {
                    if is_far {
                        let later = table.row(entry + AHEAD);
                        (0..R).for_each(|r| tile.prefetch(later.wrapping_add(r * table.head_step)));
                    }
                    let row = table.row(entry);
                    for (r, sums) in sums.iter_mut().enumerate() {
                        tile.add_scaled(
                            sums,
                            *weights.add(r),
                            &tile.load(row.add(r * table.head_step)),
                        );
                    }
                    weights = weights.add(stride);
                }
                for (r, sums) in sums.into_iter().enumerate() {
                    tile.finish(out.add(lane * step + r * table.width), sums, streams);
                }
            }
        }
    }

    /// Fills `buffer` with the sums of the lanes' own numbers and their partners'. It writes whole vectors,
    /// so each entry overwrites the excess of the previous one.
    #[inline(always)]
    fn added_scores<S: Simd>(&self, simd: S, table: Partners<T>, buffer: &mut [T]) {
        let (stride, is_far) = (self.stride, self.is_far);
        assert!(self.heads == 1 || table.head_step.max(self.own_row(0, 0, 0).1) < 2);
        for head in (0..self.heads).step_by(lanes::<T, S>()) {
            let tile = Tile::<T, S, 1>::new(simd, lanes::<T, S>().min(self.heads - head));
            macro_rules! load {
                ($from:expr, $step:expr) => {
                    if $step == 0 {
                        T::splat(simd, *$from)
                    } else {
                        tile.vector($from.add(head), 0)
                    }
                };
            }
            for &Segment { lane, entry, place, len } in self.segments {
                // SAFETY: the tile ends with the heads, and the buffer has slack for a vector.
                unsafe {
                    let (own, step) = self.own_row(0, lane, 0);
                    let own = load!(own, step);
                    for nth in 0..len {
                        if is_far {
                            prefetch(table.row(entry + nth + AHEAD).wrapping_add(head));
                        }
                        let other = load!(table.row(entry + nth), table.head_step);
                        let to = buffer.as_mut_ptr().add(place + nth * stride + head);
                        to.cast::<T::Vector<S>>().write_unaligned(T::add(simd, own, other));
                    }
                }
            }
        }
    }

    /// Writes the sum of each lane's numbers in `buffer`, which has been checked, to `out`.
    #[inline(always)]
    fn totals<S: Simd>(&self, simd: S, buffer: &[T], out: &Target<T>) {
        let stride = self.stride;
        for head in (0..self.heads).step_by(lanes::<T, S>()) {
            let tile = Tile::<T, S, 1>::new(simd, lanes::<T, S>().min(self.heads - head));
            for &Segment { lane, place, len, .. } in self.segments {
                let mut sum = T::splat(simd, T::ZERO);
                // SAFETY: as in `added_scores` and `sum`.
                unsafe {
                    for nth in 0..len {
                        let from = buffer.as_ptr().add(place + nth * stride + head);
                        sum = T::add(simd, sum, tile.vector(from, 0));
                    }
                    tile.store(out.at(self.team.member, lane, self.team.first_head + head), [sum]);
                }
            }
        }
    }
}
