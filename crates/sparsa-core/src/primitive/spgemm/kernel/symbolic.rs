//! The symbolic phase of SpGEMM: the pattern of `left @ right`, whose row `i` is the union of the
//! rows `k` of `right` for which `left` stores `(i, k)`.
//!
//! A short union is sorted in vectors. For the others those rows are compressed into 64-bit words of
//! column flags, so that neighbouring columns join in one step and come out sorted.

use std::ops::Range;

use pulp::Simd;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::window::Window;
use sparsa_base::indices::{Index, Indices, offsets};
use sparsa_base::memory::Buffer;
use sparsa_base::pattern::Lanes;
use sparsa_base::simd::with_simd;
use sparsa_base::{memory, with_width};

use super::{CsrArrays, count_terms, greatest};

const BITS: usize = u64::BITS as usize;
/// The most terms of a row that is sorted in vectors.
const SHORT: usize = 64;
/// How many columns are copied at once. Lists have this much spare room, since a copy may run past
/// their end.
const BURST: usize = 16;

/// What a pass over the rows of the product finds.
#[derive(Clone, Copy, PartialEq)]
enum SymbolicPass {
    /// Only their lengths, to see whether the result fits in memory.
    Count,
    /// Their lengths and their columns.
    List,
}

/// The sorted rows of the pattern of `left @ right`, and the product's number of terms.
pub fn symbolic(ctx: &Context, left: &Lanes, right: &Lanes) -> Result<(Lanes, usize)> {
    let terms = count_terms(ctx, left, right)?;
    let may_not_fit = memory::check(terms as f64, 16).is_err();
    if may_not_fit {
        // The number of terms only bounds the result from above. Refuse early if the lower bound
        // does not fit either: each row is as long as the longest row in its union.
        let longest = |row| left.range(row).map(|e| right.range(left.indices().at(e)).len()).max();
        memory::check((0..left.count()).filter_map(longest).map(|len| len as f64).sum(), 8)?;
    }
    let runs = left.split(ctx, 1 + terms / left.len().max(1));
    let mut lengths = memory::zeroed::<usize>(left.count())?;
    let found = with_width!(greatest(&[left, right]), I => {
        let product = PatternProduct { left: CsrArrays::<I>::new(left), right: CsrArrays::new(right), packed: Packed::new(ctx, right)? };
        let sweep = |pass: SymbolicPass, lengths: &mut [usize]| {
            ctx.map(parts(lengths, runs.clone(), 1), |(run, lengths)| {
                ctx.check_interrupt()?;
                with_simd!(ctx.isa, simd => product.rows(simd, run, lengths, pass)).map(I::share)
            })
        };
        if may_not_fit {
            sweep(SymbolicPass::Count, &mut lengths)?;
            // The values will take at least as much again.
            memory::check(lengths.iter().map(|&len| len as f64).sum(), 2 * size_of::<I>())?;
        }
        sweep(SymbolicPass::List, &mut lengths)?
    });
    let offsets = offsets::of_lengths(lengths.len(), |row| lengths[row])?;
    let pieces: Vec<_> = found.iter().map(|piece| (piece, 0..piece.len(), 0)).collect();
    let indices = Indices::concat(ctx, &pieces, right.extent())?;
    Ok((Lanes::new(ctx, [offsets, indices], right.extent())?, terms))
}

/// Rows as sparse bit sets: each word flags the columns `64 · place..64 · (place + 1)` of its row,
/// and words of zeros are left out.
struct Packed<I> {
    /// Where the words of each row end. They start where its entries do.
    ends: Vec<I>,
    places: Vec<I>,
    words: Buffer,
    /// The number of words in a full row.
    width: usize,
}

impl<I: Index> Packed<I> {
    fn new(ctx: &Context, lanes: &Lanes) -> Result<Self> {
        let (rows, mut ends) = (CsrArrays::<I>::new(lanes), memory::zeroed(lanes.count())?);
        let (mut places, mut words) =
            (memory::cleared(ctx, lanes.len())?, Buffer::new(lanes.len(), 8)?);
        let runs = lanes.split(ctx, 1);
        let shares: Vec<_> = runs.iter().map(|run| offsets::span(lanes.offsets(), run)).collect();
        let entries = parts(&mut places, shares.clone(), 1).zip(parts(
            words.as_mut_slice::<u64>(),
            shares,
            1,
        ));
        ctx.map(
            parts(&mut ends, runs, 1).zip(entries),
            |((run, ends), ((share, places), (_, words)))| {
                for ((entries, columns), end) in run.map(|row| rows.row(row)).zip(ends) {
                    let (mut len, mut place, mut word) =
                        (entries.start - share.start, usize::MAX, 0);
                    for j in columns.iter().map(|j| j.get()) {
                        let fresh = std::mem::replace(&mut place, j / BITS) != j / BITS;
                        len += usize::from(fresh);
                        word = word & u64::from(fresh).wrapping_sub(1) | 1 << (j % BITS);
                        (places[len - 1], words[len - 1]) = (I::new(place), word);
                    }
                    *end = I::new(share.start + len);
                }
                Ok(())
            },
        )?;
        Ok(Self { ends, places, words, width: lanes.extent().div_ceil(BITS) })
    }
}

struct PatternProduct<'a, I: Clone> {
    left: CsrArrays<'a, I>,
    right: CsrArrays<'a, I>,
    packed: Packed<I>,
}

/// A set of columns in two levels: `words` has a bit for each column, and `groups` a bit for each word
/// that is not zero. `used` lists the groups that are not zero, and only it needs sorting.
struct ColumnSet<I> {
    words: Vec<u64>,
    groups: Vec<u64>,
    used: Vec<I>,
}

impl<I: Index> PatternProduct<'_, I> {
    /// The length of each row of the result in `run`, and their columns if `pass` lists them.
    #[inline(always)]
    fn rows<S: Simd>(
        &self,
        simd: S,
        run: Range<usize>,
        lengths: &mut [usize],
        pass: SymbolicPass,
    ) -> Result<Vec<I>> {
        let groups = self.packed.width.div_ceil(BITS);
        let mut set = ColumnSet {
            words: memory::zeroed(groups * BITS)?,
            groups: memory::zeroed(groups)?,
            used: memory::zeroed(groups + 1)?,
        };
        let (mut out, mut written, mut before) = (Vec::new(), 0..0, None);
        for (row, length) in run.zip(lengths) {
            let inner = self.left.row(row).1;
            // Rows with the same columns are common in finite elements with several unknowns at a node.
            let repeats = before.replace(inner).is_some_and(|before| before.iter().eq(inner));
            let terms = match repeats {
                true => written.len(),
                false => inner.iter().map(|k| self.right.row(k.get()).0.len()).sum(),
            };
            let start = if pass == SymbolicPass::List { written.end } else { 0 };
            let needed = start + terms.min(self.packed.width * BITS) + BURST;
            if out.len() < needed {
                let more = needed - out.len() + 1024;
                memory::reserve(&mut out, more)?;
                out.resize(out.len() + more, I::new(0));
            }
            *length = match terms {
                _ if repeats => {
                    out.copy_within(written, start);
                    terms
                }
                ..=16 => self.sorted::<S, 16>(simd, inner, &mut out[start..]),
                17..=32 => self.sorted::<S, 32>(simd, inner, &mut out[start..]),
                33..=SHORT => self.sorted::<S, SHORT>(simd, inner, &mut out[start..]),
                _ => self.flagged(simd, inner, terms, &mut set, &mut out[start..]),
            };
            written = start..start + *length;
        }
        out.truncate(written.end);
        Ok(out)
    }

    /// Writes the union of the rows `inner`, which have at most `N` entries in all, and returns its
    /// length. This is a rank sort: a column's place is the number of distinct columns below it.
    #[inline(always)]
    fn sorted<S: Simd, const N: usize>(&self, simd: S, inner: &[I], out: &mut [I]) -> usize {
        let (mut all, mut len) = ([I::new(0); SHORT + BURST], 0);
        for k in inner {
            let (entries, columns) = self.right.row(k.get());
            match self.right.indices[entries.start..].first_chunk::<BURST>() {
                Some(burst) if columns.len() <= BURST => all[len..][..BURST].copy_from_slice(burst),
                _ => all[len..][..columns.len()].copy_from_slice(columns),
            }
            len += columns.len();
        }
        let (window, mut smaller, mut firsts) = (Window::<I, N>::new(&all, len), [0; N], 0);
        for (nth, smaller) in smaller[..len].iter_mut().enumerate() {
            let [below, equal] = window.compare(simd, all[nth]);
            (*smaller, firsts) = (below, firsts | equal & equal.wrapping_neg());
        }
        for (&column, smaller) in all.iter().zip(&smaller[..len]) {
            out[(smaller & firsts).count_ones() as usize] = column;
        }
        u64::count_ones(firsts) as usize
    }

    /// Writes the union of the rows `inner`, however long, and returns its length. It uses `set` as
    /// a workspace, and leaves it empty.
    #[inline(always)]
    fn flagged<S: Simd>(
        &self,
        simd: S,
        inner: &[I],
        terms: usize,
        set: &mut ColumnSet<I>,
        out: &mut [I],
    ) -> usize {
        let (Packed { ends, places, .. }, words) =
            (&self.packed, self.packed.words.as_slice::<u64>());
        let (flags, groups, used) = (&mut set.words[..], &mut set.groups[..], &mut set.used[..]);
        // With few groups it is quicker to look at all words afterwards than to note which are set.
        let (scans, mut count) = (4 * groups.len() <= terms, 0);
        for k in inner {
            let range = self.right.offsets[k.get()].get()..ends[k.get()].get();
            let row = places[range.clone()].iter().map(|place| place.get()).zip(&words[range]);
            if scans {
                row.for_each(|(place, word)| flags[place] |= word);
                continue;
            }
            for (place, word) in row {
                flags[place] |= word;
                used[count] = I::new(place / BITS);
                count += usize::from(groups[place / BITS] == 0);
                groups[place / BITS] |= 1 << (place % BITS);
            }
        }
        used[..count].sort_unstable();
        let mut end = 0;
        for (nth, noted) in used[..if scans { groups.len() } else { count }].iter().enumerate() {
            let group = if scans { nth } else { noted.get() };
            let flags = &mut flags[group * BITS..][..BITS];
            let mut set = match scans {
                true => !Window::<u64, BITS>::new(flags, BITS).compare(simd, 0)[1],
                false => std::mem::take(&mut groups[group]),
            };
            while set != 0 {
                let place = set.trailing_zeros() as usize;
                end += list(
                    std::mem::take(&mut flags[place]),
                    (group * BITS + place) * BITS,
                    &mut out[end..],
                );
                set &= set - 1;
            }
        }
        end
    }
}

/// Writes `first` plus the position of each set bit of `word`, and returns their number. It writes on
/// to a multiple of four, which spares a mispredicted branch; the caller overwrites or ignores the
/// excess.
#[inline(always)]
fn list<I: Index>(mut word: u64, first: usize, out: &mut [I]) -> usize {
    let count = word.count_ones() as usize;
    for four in out.as_chunks_mut::<4>().0 {
        for out in four {
            *out = I::new(first + word.trailing_zeros() as usize);
            word &= word.wrapping_sub(1);
        }
        if word == 0 {
            break;
        }
    }
    count
}
