//! The symbolic phase of SpGEMM: the pattern of `left @ right`, whose row `i` is the union of the
//! rows `k` of `right` for which `left` stores `(i, k)`.
//!
//! Those rows are compressed into 64-bit words of column flags, so that neighbouring columns join
//! in one step and come out sorted. One pass counts each row of the result, and a second writes it
//! in place.
#![allow(unsafe_code)]

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::{Rows, count_terms, greatest};
use crate::error::Result;
use crate::executor::{Context, parts};
use crate::indices::{Index, Indices};
use crate::pattern::Lanes;
use crate::{memory, with_width};

const BITS: usize = u64::BITS as usize;

/// The sorted rows of the pattern of `left @ right`, and the product's number of terms.
pub fn symbolic(ctx: &Context, left: &Lanes, right: &Lanes) -> Result<(Lanes, usize)> {
    let terms = count_terms(left, right);
    if memory::check(terms as f64, 8).is_err() {
        // The number of terms only bounds the result from above. Refuse early if the lower bound
        // does not fit either: each row is as long as the longest row in its union.
        let longest = |row| left.range(row).map(|e| right.range(left.indices().at(e)).len()).max();
        memory::check((0..left.count()).filter_map(longest).map(|len| len as f64).sum(), 8)?;
    }
    let runs = left.split(ctx, 1 + terms / left.len().max(1));
    with_width!(greatest(&[left, right]), I => {
        let product = &Product { left: Rows::<I>::new(left), right: Packed::new(right)? };
        let mut offsets = memory::zeroed::<usize>(left.count() + 1)?;
        ctx.map(parts(&mut offsets[1..], runs.clone(), 1), |(run, lengths)| {
            ctx.check_interrupt()?;
            ctx.isa.dispatch(Count { product, run, lengths })
        })?;
        let mut total = 0usize;
        for offset in &mut offsets {
            total = total.saturating_add(*offset);
            *offset = total;
        }
        // The values will take at least as much again.
        memory::check(total as f64, 2 * size_of::<I>())?;
        let mut indices = memory::zeroed::<I>(total)?;
        let entries = runs.iter().map(|run| offsets[run.start]..offsets[run.end]).collect();
        ctx.map(runs.iter().cloned().zip(parts(&mut indices, entries, 1)), |(run, (_, out))| {
            ctx.check_interrupt()?;
            ctx.isa.dispatch(Fill { product, run, out })
        })?;
        let offsets = Indices::from_slice(&offsets, total)?;
        // SAFETY: the offsets are running sums from 0 to `total`, the number of indices. `Fill`
        // writes as many indices as `Count` found, and each is a column of `right`.
        Ok((unsafe { Lanes::new_unchecked(offsets, I::share(indices), right.extent()) }, terms))
    })
}

/// Rows as sparse bit sets: each word flags the columns `64 · place..64 · (place + 1)` of its row,
/// and words of zeros are left out.
struct Packed<I> {
    offsets: Vec<I>,
    places: Vec<I>,
    words: Vec<u64>,
    /// The number of words in a full row.
    width: usize,
}

impl<I: Index> Packed<I> {
    fn new(lanes: &Lanes) -> Result<Self> {
        let (rows, mut offsets) = (Rows::<I>::new(lanes), memory::zeroed(lanes.count() + 1)?);
        let (mut places, mut words) = (memory::zeroed(lanes.len())?, memory::zeroed(lanes.len())?);
        let mut len = 0;
        for (row, end) in offsets[1..].iter_mut().enumerate() {
            let (mut place, mut word) = (usize::MAX, 0);
            for j in rows.row(row).1.iter().map(|j| j.get()) {
                let fresh = std::mem::replace(&mut place, j / BITS) != j / BITS;
                len += usize::from(fresh);
                word = word & u64::from(fresh).wrapping_sub(1) | 1 << (j % BITS);
                (places[len - 1], words[len - 1]) = (I::new(place), word);
            }
            *end = I::new(len);
        }
        Ok(Self { offsets, places, words, width: lanes.extent().div_ceil(BITS) })
    }
}

struct Product<'a, I: Clone> {
    left: Rows<'a, I>,
    right: Packed<I>,
}

impl<I: Index> Product<'_, I> {
    /// Visits each `(place, word)` of the rows of `right` whose union is `row` of the result.
    #[inline(always)]
    fn visit(&self, row: usize, mut visit: impl FnMut(usize, u64)) {
        let Packed { offsets, places, words, .. } = &self.right;
        for k in self.left.row(row).1 {
            let range = offsets[k.get()].get()..offsets[k.get() + 1].get();
            for (place, &word) in places[range.clone()].iter().zip(&words[range]) {
                visit(place.get(), word);
            }
        }
    }

    /// Whether a row of `left` has the same columns as the one before it, and so the same result.
    /// That is common in finite elements with several unknowns at each node.
    #[inline(always)]
    fn repeats(&self, row: usize, run: &Range<usize>) -> bool {
        row > run.start && self.left.row(row).1.iter().eq(self.left.row(row - 1).1)
    }
}

/// The first pass: the length of each row of the result in `run`.
struct Count<'a, I: Clone> {
    product: &'a Product<'a, I>,
    run: Range<usize>,
    lengths: &'a mut [usize],
}

impl<I: Index> WithSimd for Count<'_, I> {
    type Output = Result<()>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> Result<()> {
        let Self { product, run, lengths } = self;
        // Each word is stamped with the row that wrote it last, so that none needs clearing.
        let mut seen = memory::zeroed::<[u64; 2]>(product.right.width)?;
        let mut len = 0;
        for (row, length) in run.clone().zip(lengths) {
            if !product.repeats(row, &run) {
                len = 0;
                product.visit(row, |place, word| {
                    let [writer, old] = seen[place];
                    let old = old & u64::from(writer != row as u64).wrapping_sub(1);
                    len += (word & !old).count_ones() as usize;
                    seen[place] = [row as u64, old | word];
                });
            }
            *length = len;
        }
        Ok(())
    }
}

/// The second pass: the sorted columns of those rows, one row after another.
struct Fill<'a, I: Clone> {
    product: &'a Product<'a, I>,
    run: Range<usize>,
    out: &'a mut [I],
}

impl<I: Index> WithSimd for Fill<'_, I> {
    type Output = Result<()>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> Result<()> {
        let Self { product, run, out } = self;
        // A bit set in two levels: `words` has a bit for each column, and `groups` a bit for each
        // word that is not zero. `used` lists the groups that are not zero, and only it needs
        // sorting.
        let mut words = memory::zeroed::<u64>(product.right.width)?;
        let mut groups = memory::zeroed::<u64>(words.len().div_ceil(BITS))?;
        let mut used = memory::zeroed::<I>(groups.len() + 1)?;
        let mut places = [0u32; BITS + BURST];
        let mut written = 0..0;
        for row in run.clone() {
            let mut end = written.end;
            if product.repeats(row, &run) {
                out.copy_within(written.clone(), end);
                written = end..end + written.len();
                continue;
            }
            let mut count = 0;
            product.visit(row, |place, word| {
                words[place] |= word;
                let group = &mut groups[place / BITS];
                used[count] = I::new(place / BITS);
                count += usize::from(*group == 0);
                *group |= 1 << (place % BITS);
            });
            used[..count].sort_unstable();
            for group in used[..count].iter().map(|group| group.get()) {
                let count = list(std::mem::take(&mut groups[group]), 0, &mut places);
                for place in places[..count].iter().map(|&place| group * BITS + place as usize) {
                    end += list(std::mem::take(&mut words[place]), place * BITS, &mut out[end..]);
                }
            }
            written = written.end..end;
        }
        Ok(())
    }
}

/// By how much [`list`] is unrolled.
const BURST: usize = 4;

/// Writes `first` plus the position of each set bit of `word`, and returns their number. Where
/// `out` has room, it writes on to a multiple of [`BURST`], which spares a mispredicted branch; the
/// caller overwrites or ignores the excess.
#[inline(always)]
fn list<I: Index>(mut word: u64, first: usize, out: &mut [I]) -> usize {
    let count = word.count_ones() as usize;
    let mut write = |out: &mut I| {
        *out = I::new(first + word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
    };
    match out.get_mut(..count.next_multiple_of(BURST)) {
        Some(out) => {
            for burst in out.as_chunks_mut::<BURST>().0 {
                burst.iter_mut().for_each(&mut write);
            }
        }
        None => out[..count].iter_mut().for_each(write),
    }
    count
}
