//! SpGEMM, the product of two sparse matrices: `C(i, j) = Σₖ A(i, k) · B(k, j)`.
//!
//! The [`symbolic`] phase finds the pattern of `C`, once for a pair of patterns. The [`numeric`]
//! phase computes values on that pattern, or on a mask. A *term* is one multiplication.

pub mod numeric;
pub mod symbolic;

use std::borrow::Cow;
use std::ops::Range;

use crate::indices::Index;
use crate::pattern::Lanes;

/// CSR arrays converted to one index type, so that the loops need not branch on it.
struct Rows<'a, I: Clone> {
    offsets: Cow<'a, [I]>,
    indices: Cow<'a, [I]>,
}

impl<'a, I: Index> Rows<'a, I> {
    fn new(lanes: &'a Lanes) -> Self {
        Self { offsets: I::view(lanes.offsets()), indices: I::view(lanes.indices()) }
    }

    /// The entries of a row, and their indices.
    #[inline(always)]
    fn row(&self, row: usize) -> (Range<usize>, &[I]) {
        let range = self.offsets[row].get()..self.offsets[row + 1].get();
        (range.clone(), &self.indices[range])
    }
}

/// A bound on every offset and index of `all`, which decides the index type.
fn greatest(all: &[&Lanes]) -> usize {
    all.iter().map(|lanes| lanes.len().max(lanes.extent())).max().unwrap_or(0)
}

/// How many multiplications the product of `left` and `right` has.
pub fn count_terms(left: &Lanes, right: &Lanes) -> usize {
    crate::with_indices!(left.indices(), inner => {
        inner.iter().fold(0usize, |terms, k| terms.saturating_add(right.range(k.get()).len()))
    })
}
