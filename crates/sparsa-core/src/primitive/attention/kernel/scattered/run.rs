//! Runs of lanes: their partners, their places in the buffer, and what one pass saves for the next.
//!
//! Each lane is a segment of the buffer, and starts at a multiple of the vector length. If there are few
//! heads, several entries share a vector.
#![allow(unsafe_code)]

use std::ops::{Deref, Range};

use pulp::Simd;
use sparsa_base::element::DType;
use sparsa_base::error::Result;
use sparsa_base::executor::Disjoint;
use sparsa_base::indices::Index;
use sparsa_base::simd::prefetch::{outgrows_caches, prefetch};
use sparsa_base::simd::real::Real;
use sparsa_base::simd::tile::Tile;
use sparsa_base::simd::{enabled, lanes};
use sparsa_base::{memory, with_indices};

use super::weights::Work;
use super::{Operand, Pass, SLACK, STATISTICS, Saved, Team};

/// How many entries ahead the rows of the partners are prefetched.
pub const AHEAD: usize = 12;
/// How many entries have their dot products computed together, if the heads are few or wide.
pub const TOGETHER: usize = 4;
/// Prefetching pays once all partners' rows together take more than this many bytes.
const FAR: usize = 1 << 20;
/// A run ends once its partners' rows take this many bytes, so that the nearer caches hold them.
const NEAR: usize = 48 << 10;
/// A batch ends with the run that brings it to this many entries.
const BATCH: usize = 2048;

/// One lane of a run.
#[derive(Clone, Copy)]
pub struct Segment {
    pub lane: usize,
    /// Where its entries start among those of the batch.
    pub entry: usize,
    /// Where its numbers start in the buffer.
    pub place: usize,
    /// The number of its entries.
    pub len: usize,
}

/// The rows of one team in an operand. Row `r` starts `r · step` after `start`, and its heads are
/// `head_step` apart.
#[derive(Clone, Copy)]
pub struct Table {
    pub start: *const u8,
    pub dtype: DType,
    /// `None` if the rows have no constant stride.
    pub step: Option<usize>,
    pub head_step: usize,
    pub width: usize,
}

impl Table {
    fn new<T: Real>(operand: &Operand<T>, team: Team) -> Self {
        Self {
            start: operand.head_bytes(team.member, team.first_head).as_ptr(),
            dtype: operand.dtype(),
            step: operand.rows().stride(),
            head_step: operand.even_heads().1,
            width: operand.width,
        }
    }
}

/// The next few runs of a task. They are listed together so that one can prefetch for the next.
pub struct Batch<'a, T> {
    pub pass: &'a Pass<'a, T>,
    pub team: Team,
    pub heads: usize,
    /// How many numbers of the buffer belong to one partner. They fill whole vectors, or divide one.
    pub stride: usize,
    pub is_far: bool,
    pub streams: bool,
    pub own: [Option<Table>; 2],
    pub partners: [Table; 2],
    /// A run ends once it has this many entries.
    enough: usize,
    segments: Vec<Segment>,
    /// The segments of each run, and the length of its buffer.
    runs: Vec<(Range<usize>, usize)>,
    /// The index of each entry, and then [`AHEAD`] zeros.
    indices: Vec<usize>,
    /// For a side whose rows have no constant stride, the offsets of those rows.
    offsets: [Vec<usize>; 2],
}

impl<'a, T: Real> Batch<'a, T> {
    #[inline(always)]
    pub fn new<S: Simd>(pass: &'a Pass<'a, T>, team: Team) -> Self {
        let (heads, [width, value_width]) = (pass.heads, pass.attention.widths());
        assert!(pass.own.iter().flatten().all(|own| own.dtype() == T::DTYPE));
        let row = heads * (width + value_width) * size_of::<T>();
        // Neighbouring lanes that share partners find them in the cache if they are in one run.
        let shared =
            if pass.lanes.is_scattered() { 0 } else { 4 * pass.lanes.len() / pass.lanes.count() };
        Self {
            pass,
            team,
            heads,
            stride: heads.next_power_of_two().min(heads.next_multiple_of(lanes::<T, S>())),
            is_far: pass.lanes.extent().saturating_mul(row) > FAR,
            streams: outgrows_caches(
                (pass.lanes.extent() + pass.lanes.count()).saturating_mul(row),
            ),
            own: pass.own.map(|operand| Some(Table::new(operand?, team))),
            partners: pass.partners.map(|operand| Table::new(operand, team)),
            enough: (NEAR / row).max(shared).clamp(16, 256),
            segments: Vec::new(),
            runs: Vec::new(),
            indices: Vec::new(),
            offsets: Default::default(),
        }
    }

    /// Starts the next batch, with the lanes that `next` gives. It returns whether there were any.
    #[inline(always)]
    pub fn take<S: Simd>(&mut self, mut next: impl FnMut() -> Option<usize>) -> Result<bool> {
        let (all, mut entry) = (self.pass.lanes, 0);
        self.segments.clear();
        self.runs.clear();
        self.indices.clear();
        while entry + self.segments.len() < BATCH {
            let (first, mut place) = (self.segments.len(), 0);
            let end = entry + first / 4 + self.enough;
            while entry + self.segments.len() / 4 < end
                && let Some(lane) = next()
            {
                let entries = all.range(lane);
                let len = entries.len();
                memory::reserve(&mut self.indices, len + AHEAD)?;
                with_indices!(all.indices(), indices => {
                    self.indices.extend(indices[entries].iter().map(|index| index.get()));
                });
                self.segments.push(Segment { lane, entry, place, len });
                entry += len;
                place += (len * self.stride).next_multiple_of(lanes::<T, S>());
            }
            if self.segments.len() == first {
                break;
            }
            let room = place + ((TOGETHER - 1) * self.stride).next_multiple_of(SLACK);
            self.runs.push((first..self.segments.len(), room));
        }
        if self.runs.is_empty() {
            return Ok(false);
        }
        self.indices.resize(entry + AHEAD, 0);
        for side in (0..2).filter(|&side| self.partners[side].step.is_none()) {
            let (operand, offsets) = (self.pass.partners[side], &mut self.offsets[side]);
            offsets.clear();
            memory::reserve(offsets, entry + AHEAD)?;
            operand.rows().extend_offsets(&self.indices, offsets);
        }
        Ok(true)
    }

    #[inline(always)]
    pub fn runs(&self) -> impl Iterator<Item = Run<'_, T>> {
        self.runs.iter().map(|(own, room)| Run {
            batch: self,
            segments: &self.segments[own.clone()],
            later: &self.segments[own.start..],
            room: *room,
        })
    }

    /// A number for each entry, and [`AHEAD`] more, and the factor that turns it into the offset of its
    /// partner's row on one side.
    #[inline(always)]
    pub fn partner_rows(&self, side: usize) -> (&[usize], usize) {
        match self.partners[side].step {
            Some(step) => (&self.indices, step),
            None => (&self.offsets[side], 1),
        }
    }
}

/// A few lanes whose scores are computed together.
pub struct Run<'a, T> {
    batch: &'a Batch<'a, T>,
    pub segments: &'a [Segment],
    /// Those segments, and the rest of the batch.
    pub later: &'a [Segment],
    /// The length of the buffer: whole vectors, with room for [`TOGETHER`] entries from any entry on.
    pub room: usize,
}

impl<'a, T> Deref for Run<'a, T> {
    type Target = Batch<'a, T>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        self.batch
    }
}

impl<T: Real> Run<'_, T> {
    /// The length of the part of the buffer that the lanes take.
    #[inline(always)]
    pub fn used(&self) -> usize {
        self.segments.last().map_or(0, |last| last.place + last.len * self.stride)
    }

    /// Calls `visit` with each entry's place in the buffer, and its slot.
    #[inline(always)]
    fn slots(&self, segments: &[Segment], mut visit: impl FnMut(usize, usize)) {
        let all = self.pass.lanes;
        for &Segment { lane, place, .. } in segments {
            for (nth, entry) in all.range(lane).enumerate() {
                visit(place + nth * self.stride, all.slot(entry));
            }
        }
    }

    /// Calls `visit` with the place in the buffer, the head within the team and the slot of each score.
    #[inline(always)]
    pub fn entries(&self, mut visit: impl FnMut(usize, usize, usize)) {
        self.slots(
            self.segments,
            #[inline(always)]
            |place, slot| (0..self.heads).for_each(|head| visit(place + head, head, slot)),
        );
    }

    /// The address of a slot's weights in the array `all` that is handed over. Its gradients follow them.
    #[inline(always)]
    fn handed(&self, all: *mut T, slot: usize) -> *mut T {
        all.wrapping_add((self.team.number * self.pass.lanes.len() + slot) * 2 * self.heads)
    }

    /// Stores the weights and gradients of `work` in `all`, for the pass over the columns.
    #[inline(always)]
    pub fn hand_over<S: Simd>(&self, simd: S, all: &Disjoint<T>, work: &Work<T>) {
        let (all, heads) = (all.start(), self.heads);
        for head in (0..heads).step_by(lanes::<T, S>()) {
            let tile = Tile::<T, S, 1>::new(simd, lanes::<T, S>().min(heads - head));
            self.slots(
                self.segments,
                #[inline(always)]
                |place, slot| {
                    let to = self.handed(all, slot);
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
    pub fn receive<S: Simd>(&self, _: S, all: &Disjoint<T>, work: &mut Work<T>) {
        let (all, heads) = (all.start(), self.heads);
        let later = &self.later[self.segments.len()..];
        self.slots(
            &later[..later.len().min(self.segments.len())],
            #[inline(always)]
            |_, slot| prefetch(self.handed(all, slot)),
        );
        for head in (0..heads).step_by(lanes::<T, S>()) {
            self.slots(
                self.segments,
                #[inline(always)]
                |place, slot| {
                    for (array, start) in [(&mut *work.weights, 0), (&mut *work.gradients, heads)] {
                        let to = array[place + head..][..lanes::<T, S>()].as_mut_ptr();
                        // SAFETY: the array has slack for a vector, and this pass does not write to it.
                        unsafe {
                            let from = self.handed(all, slot).add(start + head);
                            to.copy_from_nonoverlapping(from, lanes::<T, S>());
                        }
                    }
                },
            );
        }
    }

    /// The address of one row's statistics in `all`, which has so many `rows` for each team.
    #[inline(always)]
    fn statistics(&self, all: *mut T, rows: usize, row: usize) -> *mut T {
        all.wrapping_add((self.team.number * rows + row) * STATISTICS * self.heads)
    }

    /// Saves statistic number `which` for one `vector` of the heads of a lane, if the pass saves any.
    #[inline(always)]
    pub fn keep<S: Simd>(
        &self,
        simd: S,
        [lane, vector]: [usize; 2],
        which: usize,
        statistic: T::Vector<S>,
    ) {
        let Saved::Statistics(all) = self.pass.saved else { return };
        let head = vector * lanes::<T, S>();
        let tile = Tile::<T, S, 1>::new(simd, lanes::<T, S>().min(self.heads - head));
        let out = self.statistics(all.start(), self.pass.lanes.count(), lane);
        // SAFETY: the tile ends with the heads, and this lane belongs to this task alone.
        unsafe { tile.store(out.add(which * self.heads + head), [statistic]) };
    }

    /// Gathers the partners' statistics into three arrays that are laid out like the buffer. It copies
    /// whole vectors, so each entry overwrites the excess of the previous one.
    #[inline(always)]
    pub fn gather_statistics<S: Simd>(&self, simd: S, all: &Disjoint<T>, out: &mut [T]) {
        let (heads, room, stride) = (self.heads, self.room, self.stride);
        assert!(out.len() >= STATISTICS * room);
        let first = self.statistics(all.start(), self.pass.lanes.extent(), 0);
        let (out, step) = (out.as_mut_ptr(), STATISTICS * heads);
        let is_far = self.is_far;
        for head in (0..heads).step_by(lanes::<T, S>()) {
            let (out, first) = (out.wrapping_add(head), first.wrapping_add(head).cast_const());
            enabled(
                simd,
                #[inline(always)]
                move || {
                    for &Segment { entry, place, len, .. } in self.segments {
                        let (rows, mut to) =
                            (&self.indices[entry..][..len + AHEAD], out.wrapping_add(place));
                        for nth in 0..len {
                            let [from, later] =
                                [nth, nth + AHEAD].map(|nth| first.wrapping_add(rows[nth] * step));
                            if is_far {
                                prefetch(later);
                                prefetch(later.wrapping_add(step - heads));
                            }
                            for which in 0..STATISTICS {
                                // SAFETY: indices are below the extent, and both arrays have slack for a vector.
                                unsafe {
                                    to.add(which * room).copy_from_nonoverlapping(
                                        from.add(which * heads),
                                        lanes::<T, S>(),
                                    );
                                }
                            }
                            to = to.wrapping_add(stride);
                        }
                    }
                },
            );
        }
    }
}
