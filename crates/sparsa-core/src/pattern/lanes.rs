//! Entries grouped by row or by column: what the kernels walk.

use std::ops::Range;
use std::sync::OnceLock;

use super::profile::Profile;
use crate::error::Result;
use crate::executor::Context;
use crate::indices::{Index, Indices, at_or_identity};
use crate::plan::Memos;
use crate::{memory, with_indices, with_width};

/// Entries grouped into lanes. Each has an index along its lane and a slot in the values.
///
/// Kernels rely on these invariants for memory safety: offsets rise from 0 to the number of
/// entries, every index is below `extent`, and the slots are a permutation.
#[derive(Debug, Clone)]
pub struct Lanes {
    offsets: Indices,
    indices: Indices,
    slots: Option<Indices>,
    extent: usize,
    profile: OnceLock<Profile>,
}

/// Offsets of the lanes of entries with the lane numbers `lane_of`.
fn offsets_of<I: Index>(count: usize, lane_of: &Indices, sorted: bool) -> Result<Vec<I>> {
    let mut offsets = memory::zeroed::<I>(count.saturating_add(1))?;
    // Sorted entries need only mark where each lane ends, and no store then waits for the last.
    with_indices!(lane_of, lanes => for (entry, lane) in lanes.iter().enumerate() {
        let end = &mut offsets[lane.get() + 1];
        *end = I::new(if sorted { entry } else { end.get() } + 1);
    });
    let mut total = 0;
    for offset in &mut offsets {
        total = if sorted { total.max(offset.get()) } else { total + offset.get() };
        *offset = I::new(total);
    }
    Ok(offsets)
}

impl Lanes {
    /// Entries that are already in slot order and meet the invariants.
    pub(crate) fn new(offsets: Indices, indices: Indices, extent: usize) -> Self {
        Self { offsets, indices, slots: None, extent, profile: OnceLock::new() }
    }

    /// The same entries in other slots.
    pub(crate) fn with_slots(self, slots: Option<Indices>) -> Self {
        Self { slots, ..self }
    }

    /// Groups entries, given in slot order, into `count` lanes. Their order within a lane stays.
    pub(crate) fn group(
        count: usize,
        lane_of: &Indices,
        extent: usize,
        indices: &Indices,
    ) -> Result<Self> {
        let (offsets, slots) = Self::order(count, lane_of)?;
        let indices = slots.as_ref().map_or(Ok(indices.clone()), |slots| indices.take(slots))?;
        Ok(Self::new(offsets, indices, extent).with_slots(slots))
    }

    /// The offsets of `count` lanes, and the entries in lane order unless they are so already.
    pub fn order(count: usize, lane_of: &Indices) -> Result<(Indices, Option<Indices>)> {
        with_width!(lane_of.len(), I => {
            let sorted = lane_of.is_sorted();
            let offsets = offsets_of::<I>(count, lane_of, sorted)?;
            if sorted {
                return Ok((I::share(offsets), None));
            }
            let mut next = memory::reserved(count)?;
            next.extend_from_slice(&offsets[..count]);
            let mut order = memory::zeroed::<I>(lane_of.len())?;
            with_indices!(lane_of, lanes => for (entry, lane) in lanes.iter().enumerate() {
                let place = &mut next[lane.get()];
                order[place.get()] = I::new(entry);
                *place += 1;
            });
            Ok((I::share(offsets), Some(I::share(order))))
        })
    }

    /// The same entries grouped the other way.
    fn crossed(&self) -> Result<Self> {
        let crossed = Self::group(self.extent, &self.indices, self.count(), &self.lane_of_each()?)?;
        let slots = match (&self.slots, crossed.slots) {
            (Some(slots), Some(order)) => Some(slots.take(&order)?),
            (slots, order) => order.or_else(|| slots.clone()),
        };
        Ok(Self { slots, ..crossed })
    }

    /// The number of lanes.
    pub fn count(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The length of a full lane.
    pub fn extent(&self) -> usize {
        self.extent
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.indices.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.indices.is_empty()
    }

    /// Where each lane starts, and where the last ends.
    pub fn offsets(&self) -> &Indices {
        &self.offsets
    }

    /// The index of each entry along its lane.
    pub fn indices(&self) -> &Indices {
        &self.indices
    }

    /// The slot of each entry, unless entries are in slot order.
    pub fn slots(&self) -> Option<&Indices> {
        self.slots.as_ref()
    }

    /// The slot of one entry.
    #[inline(always)]
    pub fn slot(&self, entry: usize) -> usize {
        at_or_identity(self.slots.as_ref(), entry)
    }

    /// The entries of one lane.
    #[inline(always)]
    pub fn range(&self, lane: usize) -> Range<usize> {
        with_indices!(&self.offsets, offsets => offsets[lane].get()..offsets[lane + 1].get())
    }

    /// The lane of each entry.
    pub fn lane_of_each(&self) -> Result<Indices> {
        expand_offsets(&self.offsets)
    }

    pub(crate) fn profile(&self) -> &Profile {
        self.profile.get_or_init(|| Profile::new(self))
    }

    /// Cuts the lanes into runs of equal work, where an entry costs `cost`.
    pub(crate) fn split(&self, ctx: &Context, cost: usize) -> Vec<Range<usize>> {
        split_offsets(ctx, &self.offsets, cost)
    }
}

/// The lane of each entry, given where the lanes start.
pub(crate) fn expand_offsets(offsets: &Indices) -> Result<Indices> {
    let count = offsets.len() - 1;
    with_width!(count, I => {
        // Marking the starts and summing the marks has no branch to mispredict on short lanes.
        let mut lanes = memory::zeroed::<I>(offsets.at(count))?;
        for start in offsets.iter().skip(1) {
            if let Some(mark) = lanes.get_mut(start) {
                *mark += 1;
            }
        }
        let mut lane = 0;
        for entry in &mut lanes {
            lane += *entry;
            *entry = lane;
        }
        Ok(I::share(lanes))
    })
}

/// Cuts lanes into runs of equal work, where an entry costs `cost` and a lane as much as two.
pub(crate) fn split_offsets(ctx: &Context, offsets: &Indices, cost: usize) -> Vec<Range<usize>> {
    let count = offsets.len() - 1;
    let before = |lane: usize| offsets.at(lane) + 2 * lane;
    let shares = ctx.split(before(count), before(count).saturating_mul(cost));
    let mut start = 0;
    let runs = shares.iter().map(|share| {
        let (mut low, mut high) = (start, count);
        while low < high {
            let middle = low.midpoint(high);
            if before(middle) < share.end { low = middle + 1 } else { high = middle }
        }
        std::mem::replace(&mut start, low)..low
    });
    runs.filter(|run| !run.is_empty()).collect()
}

/// Lanes as stored, and the lanes that cross them, built when first needed.
#[derive(Debug)]
pub(crate) struct Walks {
    native: Lanes,
    crossed: OnceLock<Lanes>,
    pub memos: Memos,
}

impl Walks {
    pub fn new(native: Lanes) -> Self {
        Self { native, crossed: OnceLock::new(), memos: Memos::default() }
    }

    pub fn native(&self) -> &Lanes {
        &self.native
    }

    pub fn crossed(&self) -> Result<&Lanes> {
        if let Some(crossed) = self.crossed.get() {
            return Ok(crossed);
        }
        let crossed = self.native.crossed()?;
        Ok(self.crossed.get_or_init(|| crossed))
    }
}
