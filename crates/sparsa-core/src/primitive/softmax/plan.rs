//! Segments: a partition of entries into groups, such as the rows of a matrix.

use std::sync::Arc;

use sparsa_base::cache::{Memo, Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::{Grouped, Indices, Positions, group};
use sparsa_base::pattern::Lanes;
use sparsa_base::remap::Remap;

use crate::primitive::spmm::SpmmPlan;
use crate::program::device::IndexArray;

/// Softmax and the functions that share its kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Softmax {
    /// Softmax.
    Plain,
    /// The logarithm of softmax.
    Log,
    /// The logarithm of each segment's sum of exponentials; −∞ for an empty one.
    LogSumExp,
    /// Softmax, except that a segment of nothing but −∞ gives zeros.
    Masked,
}

impl Softmax {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Plain => "softmax",
            Self::Log => "log_softmax",
            Self::LogSumExp => "logsumexp",
            Self::Masked => "masked_softmax",
        }
    }
}

/// A partition of entries into segments, some of which may be empty.
#[derive(Debug, Clone)]
pub struct Segments(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    offsets: Indices,
    /// The entries sorted by segment, or `None` if they are in that order already.
    order: Option<Indices>,
    sums: Remap,
    memo: Memo,
}

impl Segments {
    /// `count` segments, given the segment of each entry.
    pub fn new(ctx: &Context, count: usize, of_entry: Indices) -> Result<Self> {
        let Grouped { offsets, order, .. } = group(ctx, count, &of_entry, None)?;
        let sums = Remap::gather(count, of_entry).transposed();
        Ok(Self(Arc::new(Inner { offsets, order, sums, memo: Memo::default() })))
    }

    /// Segments of consecutive entries.
    pub(crate) fn from_offsets(offsets: Indices) -> Self {
        let sums =
            Remap::gather(offsets.len() - 1, Positions::Repeats(offsets.clone())).transposed();
        Self(Arc::new(Inner { offsets, order: None, sums, memo: Memo::default() }))
    }

    /// A segment for each lane, which holds its slots.
    pub(crate) fn of_lanes(lanes: &Lanes) -> Self {
        let (offsets, order, len) = (lanes.offsets().clone(), lanes.slots().cloned(), lanes.len());
        let slots = Positions::listed_or_all(order.clone(), len);
        let sums = Remap::between(len, slots, lanes.count(), Positions::Repeats(offsets.clone()));
        Self(Arc::new(Inner { offsets, order, sums, memo: Memo::default() }))
    }

    /// The number of segments.
    pub fn count(&self) -> usize {
        self.0.offsets.len() - 1
    }

    /// The number of entries.
    pub fn entries(&self) -> usize {
        self.0.offsets.at(self.count())
    }

    /// The segment of each entry, for a device form.
    pub(super) fn device_indices(&self) -> IndexArray {
        let segments = self.clone();
        IndexArray::of(self.count(), self.0.memo.clone(), move |ctx| segments.of_entries(ctx))
    }

    /// The number of entries in one segment.
    pub(crate) fn size(&self, segment: usize) -> usize {
        self.0.offsets.at(segment + 1) - self.0.offsets.at(segment)
    }

    /// The offsets of the segments, and the entries sorted by segment unless they are in that order
    /// already.
    pub(crate) fn members(&self) -> (&Indices, Option<&Indices>) {
        (&self.0.offsets, self.0.order.as_ref())
    }

    /// The remap that sums each segment.
    pub fn sums(&self) -> &Remap {
        &self.0.sums
    }

    /// The segment of each entry.
    pub fn of_entries(&self, ctx: &Context) -> Result<Indices> {
        self.0.sums.target_of_each(ctx)
    }

    /// The matrix with a row for each segment and a column for each entry.
    pub(crate) fn incidence(&self, ctx: &Context) -> Result<SpmmPlan> {
        let len = self.entries();
        let members =
            self.0.order.clone().map_or_else(|| Indices::tabulate(ctx, len, len, |k| k), Ok)?;
        Ok(SpmmPlan::from_rows(Lanes::new(ctx, [self.0.offsets.clone(), members], len)?))
    }
}

impl Weigh for Inner {
    fn weigh(&self, scale: &mut Scale) {
        self.offsets.weigh(scale);
        self.order.weigh(scale);
        self.sums.weigh(scale);
    }
}

impl Weigh for Segments {
    fn weigh(&self, scale: &mut Scale) {
        self.0.weigh(scale);
    }
}
