//! The CSR or CSC arrays that the kernels read: lane `i`, a row or a column, holds the entries
//! `offsets[i]..offsets[i + 1]`.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::OnceLock;

use super::profile::Profile;
use super::{Entries, Format, IndexSlice, Pattern};
use crate::cache::{Memos, Scale, Weigh};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::indices::{Grouped, Indices, at_or_identity, group, offsets, transpose};
use crate::remap::scatter::{Distinct, Scatter};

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
    pub(super) profile: Profile,
}

fn broken(rule: &str) -> Error {
    Error::value("the index structure", "inconsistent", rule)
}

fn check_indices(ctx: &Context, indices: &Indices, extent: usize) -> Result<()> {
    if indices.are_below(ctx, extent) {
        return Ok(());
    }
    Err(broken("every index must be inside its dimension"))
}

impl Lanes {
    /// Lanes from offsets and indices in slot order, after checking the invariants.
    pub fn new(ctx: &Context, [offsets, indices]: [Indices; 2], extent: usize) -> Result<Self> {
        let ends = (offsets.iter().next(), offsets.iter().next_back());
        if ends != (Some(0), Some(indices.len())) || !offsets.is_sorted(ctx) {
            return Err(broken("offsets must rise from 0 to the number of indices"));
        }
        check_indices(ctx, &indices, extent)?;
        // SAFETY: both conditions have just been checked.
        Ok(unsafe { Self::new_unchecked(offsets, indices, extent) })
    }

    /// Lanes from offsets and indices in slot order, without checking them.
    ///
    /// # Safety
    /// `offsets` must start at 0, never fall, and end at `indices.len()`. Every index must be below
    /// `extent`.
    unsafe fn new_unchecked(offsets: Indices, indices: Indices, extent: usize) -> Self {
        Self { offsets, indices, slots: None, extent, profile: Profile::default() }
    }

    /// A copy of a user's arrays for `count` lanes, checked while it is made. Errors call the
    /// offsets `name`, and the dimension of the indices `dim`.
    pub(super) fn validate(
        ctx: &Context,
        [count, extent]: [usize; 2],
        (name, offsets): (&'static str, IndexSlice),
        (dim, indices): (usize, IndexSlice),
    ) -> Result<Self> {
        let offsets = offsets.validated_offsets(ctx, name, count, indices.len())?;
        let indices = indices.validated(ctx, dim, extent)?;
        // SAFETY: the two validations check exactly these conditions.
        Ok(unsafe { Self::new_unchecked(offsets, indices, extent) })
    }

    /// These lanes without their slots, for values that are in lane order.
    pub fn without_slots(self) -> Self {
        Self { slots: None, ..self }
    }

    /// The pattern of `positions`, which are distinct and one for each entry in lane order, and
    /// these lanes with the slots that the entries have in it.
    pub fn placed_at(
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
    pub fn group(
        ctx: &Context,
        count: usize,
        lane_of: &Indices,
        extent: usize,
        indices: &Indices,
    ) -> Result<Self> {
        if lane_of.len() != indices.len() {
            return Err(broken("every entry needs a lane and an index"));
        }
        check_indices(ctx, indices, extent)?;
        let Grouped { offsets, order, carried } = group(ctx, count, lane_of, Some(indices))?;
        let indices = carried.unwrap_or_else(|| indices.clone());
        Ok(Self { offsets, indices, slots: order, extent, profile: Profile::default() })
    }

    /// The transpose, as from CSR to CSC. Each entry keeps its slot.
    pub fn transposed(&self, ctx: &Context) -> Result<Self> {
        let Grouped { offsets, order, carried } =
            transpose(ctx, [&self.offsets, &self.indices], self.extent)?;
        let slots = match (&self.slots, order) {
            (Some(slots), Some(order)) => Some(slots.take(ctx, &order)?),
            (slots, order) => order.or_else(|| slots.clone()),
        };
        let indices = carried.expect("a transpose carries the lanes");
        Ok(Self { offsets, indices, slots, extent: self.count(), profile: Profile::default() })
    }

    /// Splits long lanes into pieces of at most `most` entries. Also gives the offsets of each
    /// lane's pieces.
    pub(super) fn cut(&self, most: usize) -> Result<(Self, Indices)> {
        let pieces = |lane: usize| self.range(lane).len().div_ceil(most);
        let of_lane = offsets::of_lengths(self.count(), pieces)?;
        let mut starts = (0..self.count()).flat_map(|lane| self.range(lane).step_by(most));
        let count = offsets::total(&of_lane);
        let offsets =
            Indices::from_fn(count + 1, self.len(), |_| starts.next().unwrap_or(self.len()))?;
        Ok((Self { offsets, ..self.clone() }, of_lane))
    }

    /// The number of lanes.
    #[inline]
    pub fn count(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The size of the dimension along a lane: the number of columns, if lanes are rows.
    #[inline]
    pub fn extent(&self) -> usize {
        self.extent
    }

    /// The number of entries.
    #[inline]
    pub fn len(&self) -> usize {
        self.indices.len()
    }

    /// Whether there are no entries.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.indices.is_empty()
    }

    /// Where each lane starts, and where the last ends.
    #[inline]
    pub fn offsets(&self) -> &Indices {
        &self.offsets
    }

    /// The index of each entry along its lane.
    #[inline]
    pub fn indices(&self) -> &Indices {
        &self.indices
    }

    /// The offsets and the indices.
    pub fn arrays(&self) -> [Indices; 2] {
        [self.offsets.clone(), self.indices.clone()]
    }

    /// The slot of each entry, unless entries are in slot order.
    #[inline]
    pub fn slots(&self) -> Option<&Indices> {
        self.slots.as_ref()
    }

    /// The permutation of values from lane order into slot order, unless the two orders agree.
    pub fn scatter_to_slots(&self) -> Option<Scatter> {
        self.slots().map(|slots| Scatter::Distinct(Distinct(slots.clone())))
    }

    /// The slot of one entry.
    #[inline(always)]
    pub fn slot(&self, entry: usize) -> usize {
        at_or_identity(self.slots.as_ref(), entry)
    }

    /// The entries of one lane.
    #[inline(always)]
    pub fn range(&self, lane: usize) -> Range<usize> {
        offsets::span(&self.offsets, &(lane..lane + 1))
    }

    /// The lane of each entry.
    pub fn lane_of_each(&self, ctx: &Context) -> Result<Indices> {
        offsets::expand(ctx, &self.offsets)
    }

    /// Cuts the lanes into runs of equal work, where an entry costs `cost`.
    pub fn split(&self, ctx: &Context, cost: usize) -> Vec<Range<usize>> {
        offsets::split(ctx, &self.offsets, cost)
    }
}

/// A matrix in both orientations: its native lanes, as stored, and their transpose, which is built
/// when first needed.
#[derive(Debug)]
pub struct Orientations {
    native: Lanes,
    transposed: OnceLock<Lanes>,
    /// The memos of the plans on this matrix.
    pub memos: Memos,
}

impl Orientations {
    /// A matrix whose transpose has not been built yet.
    pub fn new(native: Lanes) -> Self {
        Self { native, transposed: OnceLock::new(), memos: Memos::default() }
    }

    /// The lanes as they are stored.
    #[inline]
    pub fn native(&self) -> &Lanes {
        &self.native
    }

    /// The lanes of the transpose, which are built on the first call.
    pub fn transposed(&self, ctx: &Context) -> Result<&Lanes> {
        if let Some(transposed) = self.transposed.get() {
            return Ok(transposed);
        }
        let transposed = self.native.transposed(ctx)?;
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
        let new = |offsets, indices, extent| {
            Lanes::new(&Context::alone(), [offsets, indices].map(list), extent)
        };
        assert!(new(&[0, 0, 2], &[2, 0], 3).is_ok());
        assert!(new(&[0], &[], 0).is_ok());
        for offsets in [&[][..], &[1, 2], &[0, 1], &[0, 3], &[0, 3, 2]] {
            assert!(new(offsets, &[2, 0], 3).is_err(), "{offsets:?}");
        }
        assert!(new(&[0, 2], &[3, 0], 3).is_err());
        assert!(new(&[0, 1], &[0], 0).is_err());

        let group = |indices| Lanes::group(&Context::alone(), 2, &list(&[1, 0]), 3, &list(indices));
        assert!(group(&[2, 0]).is_ok());
        assert!(group(&[3, 0]).is_err());
        assert!(group(&[2, 0, 1]).is_err());
    }

    #[test]
    fn slots_that_are_no_permutation_are_refused() {
        let place = |cols: &[usize], format| {
            let lanes = Lanes::new(&Context::alone(), [list(&[0, 2]), list(&[0, 1])], 2).unwrap();
            let positions = Entries::from_numbers(&Context::alone(), &[1, 4], &list(cols)).unwrap();
            lanes.placed_at(&Context::default(), &positions, format).map(|placed| placed.1.slots)
        };
        assert_eq!(place(&[3, 1], Layout::Csr.into()), Ok(Some(list(&[1, 0]))));
        for cols in [&[1][..], &[1, 1], &[3, 1, 1], &[3, 1, 0]] {
            assert!(place(cols, Layout::Csr.into()).is_err(), "{cols:?}");
        }
        assert!(place(&[1, 1], Format::new(Layout::Bsr, [1, 2]).unwrap()).is_err());
    }
}
