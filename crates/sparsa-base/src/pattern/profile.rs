//! Statistics of a pattern, from which SpMM and SDDMM choose the order of the lanes and whether to
//! prefetch. Each is computed once, when a kernel first asks for it. A schedule for which there is
//! no memory is left out.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::{Bitmap, Cells, Ends, Lanes, Panels, ShortIndices};
use crate::cache::{Scale, Weigh};
use crate::error::Result;
use crate::executor::Context;
use crate::indices::{Index, Indices, are_scattered, offsets};
use crate::{memory, with_indices};

/// Lanes are reordered only within windows of this many, which keeps their entries close together.
pub const WINDOW: usize = 96;

/// The statistics. They depend on the pattern alone, never on values or threads.
#[derive(Debug, Default)]
pub(super) struct Profile {
    uses: AtomicU8,
    by_length: OnceLock<Option<Schedule>>,
    supernodes: OnceLock<Option<[Schedule; 2]>>,
    scattered: OnceLock<bool>,
    irregular: OnceLock<bool>,
    repeating: OnceLock<bool>,
    short_indices: OnceLock<Option<ShortIndices>>,
    cells: OnceLock<Cells>,
    bitmap: OnceLock<Option<Bitmap>>,
    ends: OnceLock<Ends>,
    strips: OnceLock<Vec<Strip>>,
    pieces: OnceLock<Option<Box<(Lanes, Indices)>>>,
    panels: OnceLock<Option<Panels>>,
}

/// A clone starts with no statistics.
impl Clone for Profile {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// Consecutive lanes, and the range of indices that they hold.
#[derive(Debug, Clone)]
pub struct Strip {
    /// The lanes.
    pub lanes: Range<usize>,
    /// The smallest range that holds their indices.
    pub indices: Range<usize>,
}

/// An order in which to visit lanes. None repeats, and those of one window precede the next's.
#[derive(Debug, Clone)]
pub struct Schedule(Vec<u32>);

impl Schedule {
    /// The scheduled lanes in `range`, which must consist of whole windows.
    #[inline]
    pub fn within(&self, range: &Range<usize>) -> &[u32] {
        let before = |end: usize| self.0.partition_point(|&lane| (lane as usize) < end);
        &self.0[before(range.start)..before(range.end)]
    }
}

impl Lanes {
    /// Whether kernels have used these lanes more often than one training step does. Schedules that
    /// leave results identical are built only then, since only then do they repay their cost.
    pub fn is_reused(&self) -> bool {
        self.profile
            .uses
            .fetch_update(Relaxed, Relaxed, |uses| (uses < 2).then_some(uses + 1))
            .is_err()
    }

    /// Whether neighbouring lanes often differ in length, so that the processor cannot predict
    /// where one ends. It is judged from a sample.
    pub fn is_irregular(&self) -> bool {
        *self
            .profile
            .irregular
            .get_or_init(|| self.often(|lane| self.range(lane).len() != self.range(lane - 1).len()))
    }

    /// Whether lanes are long, and often have the indices of the lane before. Only then are there
    /// [supernodes](Self::supernodes). It is judged from a sample.
    pub fn has_repeated_lanes(&self) -> bool {
        let judge = || self.len() >= 8 * self.count() && self.often(|lane| self.repeats(lane));
        *self.profile.repeating.get_or_init(judge)
    }

    /// Whether `test` holds for a quarter of a sample of the lanes after the first.
    pub fn often(&self, test: impl Fn(usize) -> bool) -> bool {
        let sample = (1..self.count()).step_by(self.count() / 384 * 6 + 1);
        4 * sample.clone().filter(|&lane| test(lane)).count() >= sample.len().max(1)
    }

    fn repeats(&self, lane: usize) -> bool {
        with_indices!(self.indices(), indices => {
            indices[self.range(lane)] == indices[self.range(lane - 1)]
        })
    }

    /// The indices in 16 bits, if they fit.
    pub fn short_indices(&self) -> Option<&ShortIndices> {
        self.profile.short_indices.get_or_init(|| ShortIndices::new(self)).as_ref()
    }

    /// The entries in cells, for which [`Cells::pay`] must hold.
    pub fn cells(&self, ctx: &Context) -> Result<&Cells> {
        kept(&self.profile.cells, || Cells::new(ctx, self))
    }

    /// The positions as bits, if the indices of every lane strictly increase.
    pub fn bitmap(&self, ctx: &Context) -> Result<Option<&Bitmap>> {
        kept(&self.profile.bitmap, || Bitmap::new(ctx, self)).map(Option::as_ref)
    }

    /// Where the lanes end, as masks.
    pub fn ends(&self) -> Result<&Ends> {
        kept(&self.profile.ends, || Ends::new(self))
    }

    /// The lanes sorted by length within each window, if lengths are short and irregular. In that
    /// order the processor predicts where each lane ends; a misprediction costs as much as twenty
    /// entries.
    pub fn by_length(&self) -> Option<&Schedule> {
        let make = || u32::try_from(self.count()).ok().and_then(|_| by_length(self));
        self.profile.by_length.get_or_init(make).as_ref()
    }

    /// The first lane of each supernode, and the lanes outside them, if supernodes hold most
    /// entries. A supernode is three consecutive lanes of one window with the same indices, as in
    /// finite elements with several unknowns at a node.
    pub fn supernodes(&self) -> Option<&[Schedule; 2]> {
        let make = || u32::try_from(self.count()).ok().and_then(|_| supernodes(self));
        self.profile.supernodes.get_or_init(make).as_ref()
    }

    /// Whether indices have so little locality that the hardware cannot prefetch the dense rows.
    pub fn is_scattered(&self) -> bool {
        *self
            .profile
            .scattered
            .get_or_init(|| with_indices!(self.indices(), indices => are_scattered(indices)))
    }

    /// If one lane is so long that it would keep the other threads waiting: these lanes with the
    /// long ones split into pieces, and the offsets of each lane's pieces.
    pub fn pieces(&self) -> Result<Option<&(Self, Indices)>> {
        const PIECE: usize = 1 << 12;
        let make = || {
            let long = (8 * PIECE).max(self.len() / 16);
            let has_long = self.len() > long
                && with_indices!(self.offsets(), offsets => {
                    offsets.iter().zip(&offsets[1..]).fold(0, |most, (start, end)| (end - start).max(most)).get() > long
                });
            has_long.then(|| self.cut(PIECE).map(Box::new)).transpose()
        };
        kept(&self.profile.pieces, make).map(Option::as_deref)
    }

    /// The lanes as panels, if those are dense enough.
    pub fn panels(&self, ctx: &Context) -> Result<Option<&Panels>> {
        kept(&self.profile.panels, || Panels::new(ctx, self)).map(Option::as_ref)
    }

    /// The lanes as strips of equal work: as many as there can be while their ranges of indices,
    /// all together, stay small beside the entries.
    pub fn strips(&self, ctx: &Context) -> Result<&[Strip]> {
        kept(&self.profile.strips, || strips(ctx, self)).map(Vec::as_slice)
    }
}

/// The value in `place`, which `make` gives on the first call that succeeds.
fn kept<T>(place: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = place.get() {
        return Ok(value);
    }
    let value = make()?;
    Ok(place.get_or_init(|| value))
}

fn strips(ctx: &Context, all: &Lanes) -> Result<Vec<Strip>> {
    const MOST: usize = 64;
    const FEWEST_ENTRIES: usize = 1 << 13;
    let count = 1 << (all.len() / FEWEST_ENTRIES).clamp(1, MOST).ilog2();
    if count == 1 {
        return Ok(vec![Strip { lanes: 0..all.count(), indices: 0..all.extent() }]);
    }
    let threads = if ctx.task_count(all.len() / 8) > 1 { *ctx } else { ctx.serial() };
    let mut strips = threads.map(offsets::into(all.offsets(), count), |lanes| {
        let entries = offsets::span(all.offsets(), &lanes);
        let indices = with_indices!(all.indices(), indices => {
            ctx.isa.run(#[inline(always)] || bounds(&indices[entries]))
        });
        Ok(Strip { lanes, indices })
    })?;
    let joined = |pair: &[Strip]| {
        let held = pair.iter().map(|strip| strip.indices.clone()).filter(|held| !held.is_empty());
        Strip {
            lanes: pair[0].lanes.start..pair[pair.len() - 1].lanes.end,
            indices: held.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0),
        }
    };
    let allowed = (all.len() / 2).max(2 * all.extent());
    while strips.iter().map(|strip| strip.indices.len()).sum::<usize>() > allowed {
        strips = strips.chunks(2).map(joined).collect();
    }
    Ok(strips)
}

/// The smallest range that holds `indices`.
#[inline(always)]
fn bounds<I: Index>(indices: &[I]) -> Range<usize> {
    let Some(&first) = indices.first() else { return 0..0 };
    let (low, high) =
        indices.iter().fold((first, first), |(low, high), &at| (low.min(at), high.max(at)));
    low.get()..high.get() + 1
}

fn by_length(lanes: &Lanes) -> Option<Schedule> {
    const LONG: usize = 32;
    // Beyond this many entries the data comes from main memory, which is fast only when it is read
    // in order.
    const MOST: usize = 1 << 21;
    let count = lanes.count();
    if count < 8 * WINDOW || lanes.len() > MOST.min(LONG * count) || !lanes.is_irregular() {
        return None;
    }
    let lengths = (0..count).map(|lane| lanes.range(lane).len().min(LONG) as u8);
    let lengths = memory::collected(lengths).ok()?;
    let mut order = memory::zeroed(count).ok()?;
    for (window, (order, lengths)) in
        order.chunks_mut(WINDOW).zip(lengths.chunks(WINDOW)).enumerate()
    {
        let mut next = [0u8; LONG + 1];
        lengths.iter().for_each(|&length| next[usize::from(length)] += 1);
        next.iter_mut().fold(0, |total, place| total + std::mem::replace(place, total));
        for (lane, &length) in lengths.iter().enumerate() {
            let place = &mut next[usize::from(length)];
            order[usize::from(*place)] = (window * WINDOW + lane) as u32;
            *place += 1;
        }
    }
    Some(Schedule(order))
}

fn supernodes(lanes: &Lanes) -> Option<[Schedule; 2]> {
    if !lanes.has_repeated_lanes() {
        return None;
    }
    let ([mut firsts, mut others], mut lane, mut covered) = ([Vec::new(), Vec::new()], 0, 0);
    while lane < lanes.count() {
        let fits = lane % WINDOW + 3 <= WINDOW && lane + 3 <= lanes.count();
        if fits && lanes.repeats(lane + 1) && lanes.repeats(lane + 2) {
            memory::push(&mut firsts, lane as u32).ok()?;
            covered += 3 * lanes.range(lane).len();
            lane += 3;
        } else {
            memory::push(&mut others, lane as u32).ok()?;
            lane += 1;
        }
    }
    (2 * covered > lanes.len()).then_some([firsts, others].map(Schedule))
}

impl Weigh for Profile {
    fn weigh(&self, scale: &mut Scale) {
        let supernodes = self.supernodes.get().into_iter().flatten().flatten();
        let schedules = self.by_length.get().into_iter().flatten().chain(supernodes);
        schedules.for_each(|lanes| lanes.0.weigh(scale));
        self.panels.weigh(scale);
        self.short_indices.weigh(scale);
        self.cells.weigh(scale);
        self.bitmap.weigh(scale);
        self.ends.weigh(scale);
        self.pieces.get().into_iter().flatten().for_each(|pieces| pieces.weigh(scale));
    }
}
