//! The [`Group`] for scattered masks: all heads of a few consecutive lanes. The heads of a partner
//! are adjacent in memory, and are read together. Each lane is a segment of the buffer. If there
//! are few heads, several entries share a vector.
#![allow(unsafe_code)]

use std::ops::Range;

use pulp::Simd;
use sparsa_base::error::Result;
use sparsa_base::executor::Disjoint;
use sparsa_base::indices::Index;
use sparsa_base::simd::lanes;
use sparsa_base::simd::real::Real;
use sparsa_base::simd::tile::{Tile, for_each_tile};
use sparsa_base::{memory, with_indices};

use super::weights::Work;
use super::{AttentionPass, AttentionTask, Direction, Group, SLACK, STATISTICS};
use crate::primitive::attention::Score;

/// How many entries ahead the rows of the partners are prefetched.
const AHEAD: usize = 12;
/// Prefetching pays once all partners' rows together take more than this many bytes.
const FAR: usize = 1 << 20;
/// A run ends once its partners' rows take this many bytes, so that the L1 cache holds them.
const NEAR: usize = 24 << 10;

/// Where a lane's entries start among those of the run and in the buffer, and how many they are.
#[derive(Clone, Copy)]
struct Segment {
    entry: usize,
    place: usize,
    len: usize,
}

/// A run of consecutive lanes, with all their heads.
pub struct LaneRun<'a, T> {
    pass: &'a AttentionPass<'a, T>,
    heads: usize,
    stride: usize,
    is_far: bool,
    streams: bool,
    /// A run ends once it has this many entries.
    enough: usize,
    first: usize,
    segments: Vec<Segment>,
    room: usize,
    /// The indices of the entries, and then `AHEAD` more.
    partners: Vec<usize>,
    /// In the pass over the columns, the partners' statistics: three arrays, each laid out like the
    /// buffer.
    statistics: Vec<T>,
}

impl<'a, T: Real> LaneRun<'a, T> {
    #[inline(always)]
    pub fn new<S: Simd>(pass: &'a AttentionPass<'a, T>) -> Self {
        let (heads, [width, value_width]) = (pass.attention.heads, pass.attention.widths);
        let row = heads * (width + value_width) * size_of::<T>();
        Self {
            pass,
            heads,
            stride: heads.next_power_of_two().min(heads.next_multiple_of(lanes::<T, S>())),
            is_far: pass.lanes.extent() * row > FAR,
            streams: sparsa_base::simd::prefetch::outgrows_caches(
                (pass.lanes.extent() + pass.lanes.count()) * row,
            ),
            enough: (NEAR / row).clamp(16, 256),
            first: 0,
            segments: Vec::new(),
            room: 0,
            partners: Vec::new(),
            statistics: Vec::new(),
        }
    }

    /// Starts the next run, with lanes taken from the front of `left`.
    #[inline(always)]
    pub fn take<S: Simd>(&mut self, left: &mut Range<usize>) -> Result<()> {
        let (all, mut entry, mut place) = (self.pass.lanes, 0, 0);
        self.first = left.start;
        self.segments.clear();
        while entry + self.segments.len() / 4 < self.enough
            && let Some(lane) = left.next()
        {
            let len = all.range(lane).len();
            self.segments.push(Segment { entry, place, len });
            entry += len;
            place += (len * self.stride).next_multiple_of(lanes::<T, S>());
        }
        self.room = place + SLACK;
        self.partners.clear();
        memory::reserve(&mut self.partners, entry + AHEAD)?;
        with_indices!(all.indices(), indices => {
            let rest = &indices[all.offsets().at(self.first)..];
            self.partners.extend(rest[..rest.len().min(entry + AHEAD)].iter().map(|index| index.get()));
        });
        self.partners.resize(entry + AHEAD, 0);
        if self.pass.statistics.is_some() && self.statistics.len() < STATISTICS * self.room {
            self.statistics = memory::zeroed(2 * STATISTICS * self.room)?;
        }
        Ok(())
    }

    /// The index of each entry of a segment, and its place in the buffer.
    #[inline(always)]
    fn places(&self, segment: &Segment) -> impl Iterator<Item = (usize, usize)> {
        let (partners, first, stride) =
            (&self.partners[segment.entry..][..segment.len], segment.place, self.stride);
        partners.iter().enumerate().map(move |(nth, &partner)| (partner, first + nth * stride))
    }

    /// Calls `visit` with each entry's number, and its place in the buffer.
    #[inline(always)]
    fn for_each_entry(&self, mut visit: impl FnMut(usize, usize)) {
        let first = self.pass.lanes.offsets().at(self.first);
        for &Segment { entry, place, len } in &self.segments {
            for nth in 0..len {
                visit(first + entry + nth, place + nth * self.stride);
            }
        }
    }

    /// The address of an entry's weights in the array `all` that is handed over. Its gradients
    /// follow them.
    #[inline(always)]
    fn handed(&self, all: *mut T, member: usize, entry: usize) -> *mut T {
        all.wrapping_add(
            (member * self.pass.lanes.len() + self.pass.lanes.slot(entry)) * 2 * self.heads,
        )
    }

    /// Stores the weights and gradients of `work` in `all`, for the pass over the columns.
    #[inline(always)]
    pub fn hand_over<S: Simd>(&self, simd: S, all: &Disjoint<T>, member: usize, work: &Work<T>) {
        let (all, heads) = (all.start(), self.heads);
        for head in (0..heads).step_by(lanes::<T, S>()) {
            let tile = Tile::<T, S, 1>::new(simd, lanes::<T, S>().min(heads - head));
            self.for_each_entry(
                #[inline(always)]
                |entry, place| {
                    let to = self.handed(all, member, entry);
                    // SAFETY: the tile ends with the heads, and slots are a permutation of the entries, so
                    // these numbers belong to this task alone.
                    unsafe {
                        tile.store(to.add(head), [T::vector::<S>(&work.weights[place + head..])]);
                        tile.store(
                            to.add(heads + head),
                            [T::vector::<S>(&work.gradients[place + head..])],
                        );
                    }
                },
            );
        }
    }

    /// Fills `work` with the weights and gradients that the pass over the rows stored. It copies
    /// whole vectors, so each entry overwrites the excess of the previous one.
    #[inline(always)]
    pub fn receive<'b, S: Simd>(
        &self,
        simd: S,
        all: &Disjoint<T>,
        member: usize,
        work: Work<'b, T>,
    ) -> Work<'b, T> {
        let (all, heads, last) = (all.start(), self.heads, self.pass.lanes.len() - 1);
        for head in (0..heads).step_by(lanes::<T, S>()) {
            let tile = Tile::<T, S, 1>::new(simd, lanes::<T, S>().min(heads - head));
            self.for_each_entry(
                #[inline(always)]
                |entry, place| {
                    let [from, later] = [entry, last.min(entry + 2 * self.enough)]
                        .map(|entry| self.handed(all, member, entry));
                    for (array, start) in
                        [(&mut *work.weights, head), (&mut *work.gradients, heads + head)]
                    {
                        sparsa_base::simd::prefetch::prefetch(later.wrapping_add(start));
                        // SAFETY: the tile ends with the heads, and this pass writes to none of them.
                        let vector = unsafe { tile.vector(from.add(start), 0) };
                        array[place + head..][..lanes::<T, S>()]
                            .copy_from_slice(T::numbers::<S>(&vector));
                    }
                },
            );
        }
        work
    }

    /// Gathers the partners' statistics. It copies whole vectors, so each entry overwrites the
    /// excess of the previous one.
    #[inline(always)]
    fn gather_statistics<S: Simd>(&mut self, all: &[T]) {
        let (heads, room) = (self.heads, self.room);
        assert!(all.len() >= self.pass.lanes.extent() * STATISTICS * heads + SLACK);
        assert!(self.statistics.len() >= STATISTICS * room);
        let out = self.statistics.as_mut_ptr();
        if self.is_far {
            for &partner in &self.partners[AHEAD..] {
                let first = all.as_ptr().wrapping_add(partner * STATISTICS * heads);
                sparsa_base::simd::prefetch::prefetch(first);
                sparsa_base::simd::prefetch::prefetch(first.wrapping_add(STATISTICS * heads - 1));
            }
        }
        for head in (0..heads).step_by(lanes::<T, S>()) {
            for segment in &self.segments {
                for (partner, place) in self.places(segment) {
                    for which in 0..STATISTICS {
                        // SAFETY: indices are below the extent, and both arrays have slack for a vector.
                        unsafe {
                            let from =
                                all.as_ptr().add((partner * STATISTICS + which) * heads + head);
                            out.add(which * room + place + head)
                                .copy_from_nonoverlapping(from, lanes::<T, S>());
                        }
                    }
                }
            }
        }
    }

    /// The partners' rows on one side. It checks the lengths on which the unchecked loops rely.
    #[inline(always)]
    fn table(&self, task: &AttentionTask<T>, side: usize, buffer: &[T]) -> PartnerRows<T> {
        let (width, rows) = (self.pass.attention.widths[side], task.partners[side]);
        assert!(rows.len() >= self.pass.lanes.extent() * self.heads * width);
        assert!(buffer.len() >= self.room);
        PartnerRows { start: rows.as_ptr(), width, row: self.heads * width }
    }

    /// Whether this side has one number for each head, and those are added to make a score.
    fn adds(&self, side: usize) -> bool {
        side == 0 && matches!(self.pass.attention.score, Score::Sum { .. })
    }

    /// The dot products of `R` heads from `head` on, over the tile at `feature`. They are added to
    /// those of earlier tiles.
    ///
    /// # Safety
    /// The table and the buffer must have been checked, and `own` must have a row for each segment.
    #[inline(always)]
    unsafe fn dot<S: Simd, const W: usize, const R: usize>(
        &self,
        tile: &Tile<T, S, W>,
        table: PartnerRows<T>,
        own: &[T],
        head: usize,
        feature: usize,
        buffer: &mut [T],
    ) {
        let (corner, stride, is_far) = (head * table.width + feature, self.stride, self.is_far);
        // SAFETY: indices are below the extent, and the heads and the tile lie inside a row.
        unsafe {
            let (start, partners) = (table.start.add(corner), self.partners.as_ptr());
            for (lane, &Segment { entry, place, len }) in self.segments.iter().enumerate() {
                if is_far {
                    let later = (lane + AHEAD / 4) * table.row + corner;
                    table.prefetch::<S, W, R>(tile, own.as_ptr().wrapping_add(later));
                }
                let mut held = [tile.zeros(); R];
                for (r, held) in held.iter_mut().enumerate() {
                    *held =
                        tile.load(own.as_ptr().add(lane * table.row + corner + r * table.width));
                }
                let mut to = buffer.as_mut_ptr().add(place + head);
                for entry in entry..entry + len {
                    if is_far {
                        table.prefetch::<S, W, R>(
                            tile,
                            start.add(*partners.add(entry + AHEAD) * table.row),
                        );
                    }
                    let (row, mut products) =
                        (start.add(*partners.add(entry) * table.row), [held[0][0]; R]);
                    for r in 0..R {
                        products[r] = tile.products(&held[r], &tile.load(row.add(r * table.width)));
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

    /// The weighted sums of `R` heads from `head` on, for the tile at `feature`.
    ///
    /// # Safety
    /// As for [`Self::dot`], with `out` for `own`.
    #[inline(always)]
    unsafe fn sum<S: Simd, const W: usize, const R: usize>(
        &self,
        tile: &Tile<T, S, W>,
        table: PartnerRows<T>,
        out: &mut [T],
        head: usize,
        feature: usize,
        buffer: &[T],
    ) {
        let (corner, stride) = (head * table.width + feature, self.stride);
        let has_read_them = match self.pass.direction {
            Direction::Forward => false,
            Direction::Queries => true,
            Direction::Keys => self.pass.handed.is_none(),
        };
        let is_far = self.is_far && !has_read_them;
        // SAFETY: as in `dot`.
        unsafe {
            let (start, partners) = (table.start.add(corner), self.partners.as_ptr());
            for (lane, &Segment { entry, place, len }) in self.segments.iter().enumerate() {
                let (mut sums, mut weights) =
                    ([tile.zeros(); R], buffer.as_ptr().add(place + head));
                for entry in entry..entry + len {
                    if is_far {
                        table.prefetch::<S, W, R>(
                            tile,
                            start.add(*partners.add(entry + AHEAD) * table.row),
                        );
                    }
                    let row = start.add(*partners.add(entry) * table.row);
                    for (r, sums) in sums.iter_mut().enumerate() {
                        tile.add_scaled(
                            sums,
                            *weights.add(r),
                            &tile.load(row.add(r * table.width)),
                        );
                    }
                    weights = weights.add(stride);
                }
                for (r, sums) in sums.into_iter().enumerate() {
                    tile.finish(
                        out.as_mut_ptr().add(lane * table.row + corner + r * table.width),
                        sums,
                        self.streams,
                    );
                }
            }
        }
    }
}

/// A dense array whose rows have `row = heads · width` numbers.
#[derive(Clone, Copy)]
struct PartnerRows<T> {
    start: *const T,
    width: usize,
    row: usize,
}

impl<T: Real> PartnerRows<T> {
    #[inline(always)]
    fn prefetch<S: Simd, const W: usize, const R: usize>(
        self,
        tile: &Tile<T, S, W>,
        row: *const T,
    ) {
        for r in 0..R {
            tile.prefetch(row.wrapping_add(r * self.width));
        }
    }
}

/// Calls the method `$method` for every tile of the features, on as many heads at a time as fit half the
/// registers.
macro_rules! over_heads {
    ($run:ident.$method:ident($simd:ident, $table:ident, $rows:expr, $buffer:expr)) => {
        for_each_tile!($simd, $table.width, among [4 2 1], at most S::REGISTER_COUNT / 8, |W, features| {
            let (tile, mut head) = (Tile::<T, S, W>::new($simd, features.len()), 0);
            macro_rules! take {
                ($R:literal, $table_now:expr) => {
                    while $run.heads - head >= $R {
                        // SAFETY: `table` has made its checks, and the rows were cut to their length.
                        unsafe { $run.$method::<S, W, $R>(&tile, $table_now, $rows, head, features.start, $buffer) };
                        head += $R;
                    }
                };
            }
            // Where the tile is a whole head, its width is a constant, and so are the addresses.
            if const { !S::IS_SCALAR } && $table.width == W * lanes::<T, S>() && features.len() == $table.width && features.start == 0 {
                let known = PartnerRows { width: W * lanes::<T, S>(), ..$table };
                if const { 16 * W <= S::REGISTER_COUNT } {
                    take!(8, known);
                }
                take!(4, known);
            }
            take!(4, $table);
            take!(1, $table);
        })
    };
}

impl<T: Real> Group<T> for LaneRun<'_, T> {
    #[inline(always)]
    fn room(&self) -> usize {
        self.room
    }

    #[inline(always)]
    fn stride(&self) -> usize {
        self.stride
    }

    #[inline(always)]
    fn segments(&self) -> impl Iterator<Item = Range<usize>> {
        self.segments.iter().map(|&Segment { place, len, .. }| place..place + len * self.stride)
    }

    fn has_gaps(&self) -> bool {
        false
    }

    #[inline(always)]
    fn entries(&self, mut visit: impl FnMut(usize, usize, usize)) {
        self.for_each_entry(
            #[inline(always)]
            |entry, place| {
                let slot = self.pass.lanes.slot(entry);
                (0..self.heads).for_each(|head| visit(place + head, head, slot));
            },
        );
    }

    #[inline(always)]
    fn keep<S: Simd>(
        &self,
        simd: S,
        task: &AttentionTask<T>,
        segment: usize,
        vector: usize,
        statistics: [T::Vector<S>; STATISTICS],
        out: &mut [T],
    ) {
        let (row, head) = (self.first + segment - task.lanes.start, vector * lanes::<T, S>());
        let tile = Tile::<T, S, 1>::new(simd, lanes::<T, S>().min(self.heads - head));
        let out = &mut out[row * STATISTICS * self.heads..][..STATISTICS * self.heads];
        for (which, statistic) in statistics.into_iter().enumerate() {
            // SAFETY: the tile ends with the heads, or before.
            unsafe { tile.store(out.as_mut_ptr().add(which * self.heads + head), [statistic]) };
        }
    }

    #[inline(always)]
    fn statistics<S: Simd>(&self, _: S, _: &[T], vector: usize) -> [T::Vector<S>; STATISTICS] {
        let own = &self.statistics[vector * lanes::<T, S>()..][..2 * self.room + lanes::<T, S>()];
        // SAFETY: the slice ends with the last of the three.
        [0, 1, 2].map(|which| unsafe {
            own.as_ptr().add(which * self.room).cast::<T::Vector<S>>().read_unaligned()
        })
    }

    #[inline(always)]
    fn products<S: Simd>(
        &mut self,
        simd: S,
        task: &AttentionTask<T>,
        side: usize,
        own: &[T],
        buffer: &mut [T],
    ) {
        if let (0, Some(all)) = (side, task.statistics) {
            self.gather_statistics::<S>(all);
        }
        let (table, this) = (self.table(task, side, buffer), &*self);
        let own = &own[self.first * table.row..][..self.segments.len() * table.row];
        if table.width == 0 {
            return buffer.fill(T::ZERO);
        } else if !self.adds(side) {
            return over_heads!(this.dot(simd, table, own, buffer));
        }
        for head in (0..self.heads).step_by(lanes::<T, S>()) {
            let tile = Tile::<T, S, 1>::new(simd, lanes::<T, S>().min(self.heads - head));
            for (segment, own) in self.segments.iter().zip(own.chunks_exact(table.row)) {
                // SAFETY: the tile ends with the heads, and the buffer has slack for a vector.
                unsafe {
                    let own = tile.vector(own.as_ptr().add(head), 0);
                    for (partner, place) in self.places(segment) {
                        let other = tile.vector(table.start.add(partner * table.row + head), 0);
                        let to = buffer.as_mut_ptr().add(place + head).cast::<T::Vector<S>>();
                        to.write_unaligned(T::add(simd, own, other));
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn sums<S: Simd>(
        &mut self,
        simd: S,
        task: &AttentionTask<T>,
        side: usize,
        buffer: &[T],
        out: &mut [T],
    ) {
        let (table, this) = (self.table(task, side, buffer), &*self);
        let out = &mut out[(self.first - task.lanes.start) * table.row..]
            [..self.segments.len() * table.row];
        if !self.adds(side) {
            return over_heads!(this.sum(simd, table, &mut *out, buffer));
        }
        for head in (0..self.heads).step_by(lanes::<T, S>()) {
            let tile = Tile::<T, S, 1>::new(simd, lanes::<T, S>().min(self.heads - head));
            for (segment, out) in self.segments.iter().zip(out.chunks_exact_mut(table.row)) {
                let mut sum = T::splat(simd, T::ZERO);
                // SAFETY: as in `products`.
                unsafe {
                    for (_, place) in self.places(segment) {
                        sum = T::add(simd, sum, tile.vector(buffer.as_ptr().add(place + head), 0));
                    }
                    tile.store(out.as_mut_ptr().add(head), [sum]);
                }
            }
        }
    }
}
