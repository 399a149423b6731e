//! Indices in 16 bits, for products whose speed is bound by the memory that the matrix takes.

use std::ops::Range;

use super::Lanes;
use crate::cache::{Scale, Weigh};
use crate::indices::Indices;
use crate::memory;

/// This many consecutive entries share a base.
const CHUNK: usize = 1024;

/// The index of each entry as its distance from a base. That fits if the matrix has at most 65,536
/// columns, or if its entries lie in a band of about that width.
#[derive(Debug)]
pub struct ShortIndices {
    bases: Vec<u32>,
    distances: Vec<u16>,
}

impl ShortIndices {
    /// `None` if the indices do not fit, or if there is no memory for them.
    pub(super) fn new(lanes: &Lanes) -> Option<Self> {
        let Indices::Narrow(indices) = lanes.indices() else { return None };
        let mut bases = Vec::new();
        for chunk in indices.chunks(CHUNK) {
            let (low, high) = (chunk.iter().copied().min()?, chunk.iter().copied().max()?);
            u16::try_from(high - low).ok()?;
            memory::push(&mut bases, low).ok()?;
        }
        let mut distances = memory::reserved(indices.len()).ok()?;
        for (chunk, base) in indices.chunks(CHUNK).zip(&bases) {
            distances.extend(chunk.iter().map(|index| (index - base) as u16));
        }
        crate::cache::grew(size_of_val(&distances[..]));
        Some(Self { bases, distances })
    }

    /// Cuts `entries` into pieces that share a base. Gives each piece's first entry, its base, and
    /// the distances of its indices from that base.
    #[inline]
    pub fn pieces(&self, entries: Range<usize>) -> impl Iterator<Item = (usize, usize, &[u16])> {
        (entries.start / CHUNK..entries.end.div_ceil(CHUNK)).map(move |chunk| {
            let own = entries.start.max(chunk * CHUNK)..entries.end.min((chunk + 1) * CHUNK);
            (own.start, self.bases[chunk] as usize, &self.distances[own])
        })
    }
}

impl Weigh for ShortIndices {
    fn weigh(&self, scale: &mut Scale) {
        self.bases.weigh(scale);
        self.distances.weigh(scale);
    }
}
