//! The CSR or CSC arrays that the kernels read: lane `i`, a row or a column, holds the entries
//! `offsets[i]..offsets[i + 1]`.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::OnceLock;

use super::profile::Profile;
use super::{Entries, Format, IndexSlice, Pattern};
use crate::cache::{Scale, Weigh};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::indices::{Index, Indices, at_or_identity};
use crate::plan::Memos;
use crate::{memory, with_indices, with_width};

/// Entries grouped into lanes. Each has an index along its lane and a slot in the values.
///
/// Kernels rely on these invariants for memory safety: offsets rise from 0 to the number of
/// entries, every index is below `extent`, and the slots are a permutation. Every constructor
/// establishes them, or is `unsafe`.
#[derive(Debug, Clone)]
pub struct Lanes {
    offsets: Indices,
    indices: Indices,
    slots: Option<Indices>,
    extent: usize,
    profile: OnceLock<Profile>,
}

/// The offsets of `count` lanes, given the lane of each entry and whether those are `sorted`.
fn offsets_of<I: Index>(count: usize, lane_of: &Indices, sorted: bool) -> Result<Vec<I>> {
    let mut offsets = memory::zeroed::<I>(count.saturating_add(1))?;
    // Sorted entries record where each lane ends instead of counting, so that no store depends on
    // the one before.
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

fn broken(rule: &str) -> Error {
    Error::value("the index structure", "inconsistent", rule)
}

fn check_indices(indices: &Indices, extent: usize) -> Result<()> {
    // With no early exit, the loop vectorises.
    let most = with_indices!(indices, indices => indices.iter().copied().fold(0, Ord::max).get());
    if most < extent || indices.is_empty() {
        return Ok(());
    }
    Err(broken("every index must be inside its dimension"))
}

impl Lanes {
    /// Entries in slot order, if they meet the invariants.
    pub(crate) fn new(offsets: Indices, indices: Indices, extent: usize) -> Result<Self> {
        let ends = (offsets.iter().next(), offsets.iter().next_back());
        if ends != (Some(0), Some(indices.len())) || !offsets.is_sorted() {
            return Err(broken("offsets must rise from 0 to the number of indices"));
        }
        check_indices(&indices, extent)?;
        // SAFETY: both conditions have just been checked.
        Ok(unsafe { Self::new_unchecked(offsets, indices, extent) })
    }

    /// Entries in slot order, without a pass over them.
    ///
    /// # Safety
    /// `offsets` must start at 0, never fall, and end at `indices.len()`. Every index must be below
    /// `extent`.
    pub(crate) unsafe fn new_unchecked(offsets: Indices, indices: Indices, extent: usize) -> Self {
        Self { offsets, indices, slots: None, extent, profile: OnceLock::new() }
    }

    /// A copy of a user's arrays for `count` lanes, checked while it is made. Errors call the
    /// offsets `name`, and the dimension of the indices `dim`.
    pub(super) fn validate(
        [count, extent]: [usize; 2],
        (name, offsets): (&'static str, IndexSlice),
        (dim, indices): (usize, IndexSlice),
    ) -> Result<Self> {
        let offsets = offsets.validated_offsets(name, count, indices.len())?;
        let indices = indices.validated(dim, extent)?;
        // SAFETY: the two validations check exactly these conditions.
        Ok(unsafe { Self::new_unchecked(offsets, indices, extent) })
    }

    /// The same entries, for values that are in lane order.
    pub(crate) fn without_slots(self) -> Self {
        Self { slots: None, ..self }
    }

    /// The pattern of `positions`, which are distinct and one for each entry in lane order, and
    /// these lanes with the slots that the entries have in it.
    pub(crate) fn placed_at(
        self,
        ctx: &Context,
        positions: &Entries,
        format: Format,
    ) -> Result<(Pattern, Self)> {
        let (pattern, slots) = Pattern::with_slots(ctx, positions, format)?;
        // Without blocks, the sort gives each slot to at least one position. If there are as many
        // slots as positions, they are therefore a permutation.
        if format.block_len() != 1 || [positions.len(), pattern.nnz()] != [self.len(); 2] {
            return Err(broken("every entry needs a position of its own"));
        }
        Ok((pattern, Self { slots, ..self }))
    }

    /// Groups entries, given in slot order, into `count` lanes. Their order within a lane stays.
    pub(crate) fn group(
        count: usize,
        lane_of: &Indices,
        extent: usize,
        indices: &Indices,
    ) -> Result<Self> {
        if lane_of.len() != indices.len() {
            return Err(broken("every entry needs a lane and an index"));
        }
        check_indices(indices, extent)?;
        // SAFETY: both conditions have just been checked.
        unsafe { Self::group_unchecked(count, lane_of, extent, indices) }
    }

    /// # Safety
    /// `indices` must be as many as `lane_of`, and all below `extent`.
    unsafe fn group_unchecked(
        count: usize,
        lane_of: &Indices,
        extent: usize,
        indices: &Indices,
    ) -> Result<Self> {
        let (offsets, slots) = Self::order(count, lane_of)?;
        let indices = slots.as_ref().map_or(Ok(indices.clone()), |slots| indices.take(slots))?;
        Ok(Self { offsets, indices, slots, extent, profile: OnceLock::new() })
    }

    /// A stable counting sort by lane: the offsets of `count` lanes, and the permutation that lists
    /// the entries in lane order, unless they are so already.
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

    /// The transpose, as from CSR to CSC. Each entry keeps its slot.
    fn transposed(&self) -> Result<Self> {
        let lane_of = self.lane_of_each()?;
        // SAFETY: there is a lane number for each entry, and each is below the number of lanes.
        let transposed =
            unsafe { Self::group_unchecked(self.extent, &self.indices, self.count(), &lane_of)? };
        let slots = match (&self.slots, transposed.slots) {
            (Some(slots), Some(order)) => Some(slots.take(&order)?),
            (slots, order) => order.or_else(|| slots.clone()),
        };
        Ok(Self { slots, ..transposed })
    }

    /// The number of lanes.
    pub fn count(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The size of the dimension along a lane: the number of columns, if lanes are rows.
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

/// A matrix in both orientations: its native lanes, as stored, and their transpose, which is built
/// when first needed.
#[derive(Debug)]
pub(crate) struct Orientations {
    native: Lanes,
    transposed: OnceLock<Lanes>,
    pub memos: Memos,
}

impl Orientations {
    pub fn new(native: Lanes) -> Self {
        Self { native, transposed: OnceLock::new(), memos: Memos::default() }
    }

    pub fn native(&self) -> &Lanes {
        &self.native
    }

    pub fn transposed(&self) -> Result<&Lanes> {
        if let Some(transposed) = self.transposed.get() {
            return Ok(transposed);
        }
        let transposed = self.native.transposed()?;
        let transposed = self.transposed.get_or_init(|| transposed);
        crate::cache::grew(8 * (transposed.len() + transposed.count()));
        Ok(transposed)
    }
}

impl Weigh for Lanes {
    fn weigh(&self, scale: &mut Scale) {
        self.offsets.weigh(scale);
        self.indices.weigh(scale);
        self.slots.weigh(scale);
        self.profile.weigh(scale);
    }
}

impl Weigh for Orientations {
    fn weigh(&self, scale: &mut Scale) {
        self.native.weigh(scale);
        self.transposed.weigh(scale);
        self.memos.weigh(scale);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Layout;

    fn list(values: &[usize]) -> Indices {
        Indices::from_slice(values, 9).unwrap()
    }

    #[test]
    fn broken_offsets_and_indices_are_refused() {
        let new = |offsets, indices, extent| Lanes::new(list(offsets), list(indices), extent);
        assert!(new(&[0, 0, 2], &[2, 0], 3).is_ok());
        assert!(new(&[0], &[], 0).is_ok());
        for offsets in [&[][..], &[1, 2], &[0, 1], &[0, 3], &[0, 3, 2]] {
            assert!(new(offsets, &[2, 0], 3).is_err(), "{offsets:?}");
        }
        assert!(new(&[0, 2], &[3, 0], 3).is_err());
        assert!(new(&[0, 1], &[0], 0).is_err());

        let group = |indices| Lanes::group(2, &list(&[1, 0]), 3, &list(indices));
        assert!(group(&[2, 0]).is_ok());
        assert!(group(&[3, 0]).is_err());
        assert!(group(&[2, 0, 1]).is_err());
    }

    #[test]
    fn slots_that_are_no_permutation_are_refused() {
        let place = |cols: &[usize], format| {
            let lanes = Lanes::new(list(&[0, 2]), list(&[0, 1]), 2).unwrap();
            let positions = Entries::from_numbers(&[1, 4], cols.len(), |k| cols[k]).unwrap();
            lanes.placed_at(&Context::default(), &positions, format).map(|placed| placed.1.slots)
        };
        assert_eq!(place(&[3, 1], Layout::Csr.into()), Ok(Some(list(&[1, 0]))));
        for cols in [&[1][..], &[1, 1], &[3, 1, 1], &[3, 1, 0]] {
            assert!(place(cols, Layout::Csr.into()).is_err(), "{cols:?}");
        }
        assert!(place(&[1, 1], Format::new(Layout::Bsr, [1, 2]).unwrap()).is_err());
    }
}
