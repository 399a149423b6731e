//! SpGEMM, the product of two sparse matrices: `C(i, j) = Σₖ A(i, k) · B(k, j)`.
//!
//! The [`symbolic`] phase finds the pattern of `C`, once for a pair of patterns. The [`numeric`]
//! phase computes values on that pattern, or on a mask. A *term* is one multiplication.
//!
//! Under a mask, each entry `(i, k)` of `A` intersects row `k` of `B` with row `i` of the mask. That
//! costs about as much as the shorter of the two, so a hub is not walked once for each neighbour.

pub mod numeric;
pub mod symbolic;

use std::borrow::Cow;
use std::ops::Range;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::pattern::Lanes;

/// CSR arrays converted to one index type, so that the loops need not branch on it.
struct CsrArrays<'a, I: Clone> {
    offsets: Cow<'a, [I]>,
    indices: Cow<'a, [I]>,
}

impl<'a, I: Index> CsrArrays<'a, I> {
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
fn count_terms(ctx: &Context, left: &Lanes, right: &Lanes) -> Result<usize> {
    let shares = ctx.map(ctx.split(left.len(), left.len()), |share| {
        Ok(sparsa_base::with_indices!(left.indices(), inner => {
            inner[share].iter().fold(0usize, |terms, k| terms.saturating_add(right.range(k.get()).len()))
        }))
    });
    Ok(shares?.into_iter().fold(0, usize::saturating_add))
}

/// A bound on the multiplications of `left @ right` that fall on the positions of `mask`.
pub fn bound_masked_terms(left: &Lanes, right: &Lanes, mask: &Lanes) -> usize {
    let terms = (0..left.count()).flat_map(|row| {
        let wanted = mask.range(row).len();
        left.range(row).map(move |entry| right.range(left.indices().at(entry)).len().min(wanted))
    });
    terms.fold(0, usize::saturating_add)
}

/// Whether a binary search in a row of `long` entries, for each of `short` indices, is faster than
/// a linear pass.
#[inline(always)]
pub fn is_worth_searching(short: usize, long: usize) -> bool {
    /// The cost of a binary search, in steps of a linear pass.
    const SEARCH: usize = 32;
    long / SEARCH > short
}

/// Each index that two sorted rows share, in order, with its position in the `long` one.
#[inline(always)]
fn shared<'a, I: Index>(short: &'a [I], long: &'a [I]) -> impl Iterator<Item = (usize, usize)> {
    short.iter().filter_map(|j| {
        let position = long.binary_search_by_key(&j.get(), |other| other.get()).ok()?;
        Some((j.get(), position))
    })
}
