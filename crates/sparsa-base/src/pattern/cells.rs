//! Cache blocking of a fairly dense matrix, such as a pruned weight.
//!
//! A *band* is [`BAND`] consecutive lanes. A *cell* is the part of a band in one range of indices,
//! which is so narrow that the dense rows for those indices stay in the L1 cache. A *segment* is the
//! part of one lane in a cell. The values stay where they are.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::Lanes;
use crate::cache::{Scale, Weigh};
use crate::error::Result;
use crate::executor::Context;
use crate::indices::{Grouped, Index, Indices, at_or_identity, group};
use crate::memory;

/// How many lanes a band has.
pub const BAND: usize = 128;
/// Segments are sorted by their lengths up to this one.
const LONG: usize = 63;

/// Consecutive entries of one lane.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Segment {
    /// The first entry.
    pub start: u32,
    /// The lane, counted from the first of its band.
    pub lane: u16,
    /// The number of entries.
    pub len: u16,
}

/// One cell. Kernels rely on its segments lying in their lanes, and on `base` plus each of `indices`
/// being below the extent.
#[derive(Debug, Clone, Copy)]
pub struct Cell<'a> {
    /// The segments, by rising length, so that the processor predicts where each ends.
    pub segments: &'a [Segment],
    /// What each of `indices` is counted from.
    pub base: usize,
    /// The indices of all segments' entries, in the order of the segments.
    pub indices: &'a [u8],
}

/// The cells of one band.
#[derive(Debug)]
pub struct Band {
    segments: Vec<Segment>,
    indices: Vec<u8>,
    /// Where each cell's segments and indices start, and where the last ends.
    starts: Vec<[u32; 2]>,
    /// A cell has `1 << shift` indices.
    shift: u32,
}

/// The bands of a matrix.
#[derive(Debug)]
pub struct Cells(Vec<Band>);

impl Cells {
    /// Whether `lanes` have so many entries that cells repay the copies of the dense operands, and
    /// that a segment repays loading and storing its sums.
    pub fn pay(lanes: &Lanes) -> bool {
        let (count, extent) = (lanes.count(), lanes.extent());
        matches!(lanes.indices(), Indices::Narrow(_))
            && u32::try_from(lanes.len()).is_ok()
            && extent > 128
            && lanes.len() / 8 > count.saturating_add(extent)
            && lanes.len() > count.saturating_mul(extent) / 40
    }

    pub(super) fn new(ctx: &Context, lanes: &Lanes) -> Result<Self> {
        assert!(Self::pay(lanes));
        // In a thinner matrix, longer segments gain more than the misses in the cache cost.
        let shift = if lanes.len() > lanes.count() * lanes.extent() / 16 { 7 } else { 8 };
        let threads = if ctx.task_count(lanes.len()) > 1 { *ctx } else { ctx.serial() };
        let bands = threads.map((0..lanes.count()).step_by(BAND), |first| {
            Band::new(&ctx.serial(), lanes, first..lanes.count().min(first + BAND), shift)
        })?;
        crate::cache::grew(2 * lanes.len());
        Ok(Self(bands))
    }

    /// The bands in order. All have equally many cells.
    #[inline]
    pub fn bands(&self) -> &[Band] {
        &self.0
    }
}

impl Band {
    fn new(ctx: &Context, lanes: &Lanes, own: Range<usize>, shift: u32) -> Result<Self> {
        let (all, count) = (u32::view(lanes.indices()), lanes.extent().div_ceil(1 << shift));
        let (mut found, mut ends) = (Vec::new(), Vec::new());
        for (lane, entries) in own.map(|lane| lanes.range(lane)).enumerate() {
            for (nth, indices) in all[entries.clone()].chunks(u16::MAX.into()).enumerate() {
                let (first, mut start) = (entries.start + nth * usize::from(u16::MAX), 0);
                for &end in segment_ends(indices, shift, &mut ends)? {
                    let (lane, len) = (lane as u16, end - start);
                    let segment = Segment { start: (first + usize::from(start)) as u32, lane, len };
                    memory::push(&mut found, segment)?;
                    start = end;
                }
            }
        }
        let key = |segment: Segment| {
            (all[segment.start as usize] >> shift) as usize * (LONG + 1)
                + LONG.min(segment.len.into())
        };
        let keys = Indices::from_fn(found.len(), count * (LONG + 1), |k| key(found[k]))?;
        let Grouped { offsets, order, .. } = group(ctx, count * (LONG + 1), &keys, None)?;
        let sorted = (0..found.len()).map(|k| found[at_or_identity(order.as_ref(), k)]);
        let segments = memory::collected(sorted)?;

        let mut indices = memory::reserved(found.iter().map(|own| usize::from(own.len)).sum())?;
        let mut starts = memory::zeroed::<[u32; 2]>(count + 1)?;
        for cell in 0..count {
            let [start, end] = [cell, cell + 1].map(|cell| offsets.at(cell * (LONG + 1)));
            for segment in &segments[start..end] {
                let own = &all[segment.start as usize..][..segment.len.into()];
                indices.extend(own.iter().map(|&index| index as u8));
            }
            starts[cell + 1] = [end as u32, indices.len() as u32];
        }
        Ok(Self { segments, indices, starts, shift })
    }

    /// The number of cells.
    #[inline]
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// The cell with this number.
    #[inline]
    pub fn cell(&self, nth: usize) -> Cell<'_> {
        let part = |of: usize| self.starts[nth][of] as usize..self.starts[nth + 1][of] as usize;
        Cell {
            segments: &self.segments[part(0)],
            base: (nth << self.shift) & !usize::from(u8::MAX),
            indices: &self.indices[part(1)],
        }
    }
}

/// The end of each run of `indices` that lies in one cell, found without a branch.
fn segment_ends<'a>(indices: &[u32], shift: u32, ends: &'a mut Vec<u16>) -> Result<&'a [u16]> {
    memory::resize(ends, ends.len().max(indices.len()), 0)?;
    let mut count = 0;
    for (entry, pair) in indices.windows(2).enumerate() {
        ends[count] = entry as u16 + 1;
        count += usize::from((pair[0] ^ pair[1]) >> shift != 0);
    }
    ends[count] = indices.len() as u16;
    Ok(&ends[..=count])
}

impl Weigh for Cells {
    fn weigh(&self, scale: &mut Scale) {
        for Band { segments, indices, starts, .. } in &self.0 {
            scale.add(size_of_val(&segments[..]) + size_of_val(&starts[..]));
            indices.weigh(scale);
        }
    }
}
