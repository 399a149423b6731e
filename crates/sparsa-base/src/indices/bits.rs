//! Bit sets with rank queries. They say which entries a filter keeps, or where an operand's entries
//! lie in a union.

use std::ops::Range;
use std::sync::Arc;

use crate::cache::{Scale, Weigh};
use crate::error::Result;
use crate::executor::Context;
use crate::memory;

pub(super) const WORD: usize = u64::BITS as usize;

/// One flag for each position. Clones share the memory.
#[derive(Debug, Clone)]
pub struct Bits {
    /// The flags, with one spare word, so that the end position has a rank too.
    words: Arc<Vec<u64>>,
    /// How many flags are set before each word, and in all.
    ranks: Arc<Vec<usize>>,
    len: usize,
}

impl Bits {
    fn new(words: Vec<u64>, len: usize) -> Result<Self> {
        debug_assert_eq!(words.len(), len / WORD + 1);
        let (mut ranks, mut rank) = (memory::reserved(words.len() + 1)?, 0);
        ranks.push(0);
        ranks.extend(words.iter().map(|word| {
            rank += word.count_ones() as usize;
            rank
        }));
        Ok(Self { words: words.into(), ranks: ranks.into(), len })
    }

    /// Builds `len` flags in parallel. `fill` gets a non-empty range, and writes a byte of 0 or 1
    /// for each of its flags. One flag costs `cost` eighths of a unit of [`Context::grain`].
    pub fn from_fn(
        ctx: &Context,
        len: usize,
        cost: usize,
        fill: &(dyn Fn(Range<usize>, &mut [u8]) + Sync),
    ) -> Result<Self> {
        const PIECE: usize = 16;
        let shares = ctx.split(len / WORD + 1, len.saturating_mul(cost) / 8);
        let words = memory::filled(ctx, shares, &|_, share, words: &mut [u64]| {
            let mut bytes = [[[0u8; 8]; 8]; PIECE];
            for (first, words) in share.step_by(PIECE).zip(words.chunks_mut(PIECE)) {
                let range = first * WORD..len.min((first + words.len()) * WORD);
                let flat = bytes.as_flattened_mut().as_flattened_mut();
                let (used, unused) = flat.split_at_mut(range.len());
                if !range.is_empty() {
                    fill(range, used);
                }
                unused.fill(0);
                // The product gathers the lowest bit of each of eight bytes in its highest byte.
                let packed = |eight| {
                    (u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
                };
                for (word, bytes) in words.iter_mut().zip(&bytes) {
                    *word = u64::from_le_bytes(bytes.map(packed));
                }
            }
        })?;
        Self::new(words, len)
    }

    /// The flags of the `items` that pass `test`.
    pub fn passing<T: Copy + Sync>(
        ctx: &Context,
        items: &[T],
        test: impl Fn(T) -> bool + Sync,
    ) -> Result<Self> {
        Self::from_fn(ctx, items.len(), 3, &|range, flags| {
            ctx.isa.run(
                #[inline(always)]
                || {
                    for (flag, &item) in flags.iter_mut().zip(&items[range]) {
                        *flag = test(item).into();
                    }
                },
            );
        })
    }

    /// `len` flags, set at `positions`, which may repeat.
    pub fn at(len: usize, positions: impl Iterator<Item = usize>) -> Result<Self> {
        let mut words = memory::zeroed::<u64>(len / WORD + 1)?;
        positions.for_each(|position| words[position / WORD] |= 1 << (position % WORD));
        Self::new(words, len)
    }

    /// The flags of all `parts`, end to end.
    pub(super) fn concat<'a>(parts: impl Iterator<Item = &'a Writer> + Clone) -> Result<Self> {
        let mut all = Writer::new(parts.clone().map(Writer::len).sum())?;
        for part in parts {
            part.words[..part.len / WORD].iter().for_each(|&word| all.push(word, WORD));
            all.push(part.last, part.len % WORD);
        }
        all.words[all.len / WORD] = all.last;
        Self::new(all.words, all.len)
    }

    /// The number of flags.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// How many are set.
    #[inline]
    pub fn count(&self) -> usize {
        self.ranks[self.words.len()]
    }

    /// Whether every flag is set.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.count() == self.len
    }

    /// A function that tells whether the flag at a position is set.
    pub fn test(&self) -> impl Fn(usize) -> bool + Copy {
        let words = &self.words[..];
        move |position| words[position / WORD] >> (position % WORD) & 1 == 1
    }

    /// The function that counts the flags that are set before a position.
    pub fn rank(&self) -> impl Fn(usize) -> usize + Copy {
        let (words, ranks) = (&self.words[..], &self.ranks[..]);
        move |position| {
            let below = words[position / WORD] & ((1 << (position % WORD)) - 1);
            ranks[position / WORD] + below.count_ones() as usize
        }
    }

    pub(super) fn words(&self) -> &[u64] {
        &self.words
    }

    /// The ranks of the flags that are set in `words`.
    pub(super) fn ranks_in(&self, words: &Range<usize>) -> Range<usize> {
        self.ranks[words.start]..self.ranks[words.end]
    }

    /// The positions that `words` cover.
    pub(super) fn positions_in(&self, words: &Range<usize>) -> Range<usize> {
        words.start * WORD..self.len.min(words.end * WORD)
    }
}

/// The positions of the bits that are set in a word, from the lowest.
#[inline(always)]
pub fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        position
    })
}

/// A builder that appends flags, up to a word at a time.
pub(super) struct Writer {
    words: Vec<u64>,
    /// The word that is not full yet.
    last: u64,
    len: usize,
}

impl Writer {
    /// A writer with capacity for `most` flags.
    pub fn new(most: usize) -> Result<Self> {
        Ok(Self { words: memory::zeroed(most / WORD + 1)?, last: 0, len: 0 })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Appends the lowest `count` bits of `word`, whose other bits are 0.
    #[inline(always)]
    pub fn push(&mut self, word: u64, count: usize) {
        let used = self.len % WORD;
        let joined = self.last | word << used;
        self.words[self.len / WORD] = joined;
        let spilled = word >> 1 >> (WORD - 1 - used);
        self.last = std::hint::select_unpredictable(used + count < WORD, joined, spilled);
        self.len += count;
    }

    /// Appends `count` copies of `flag`.
    #[inline(always)]
    pub fn repeat(&mut self, flag: bool, count: usize) {
        let word = u64::from(flag).wrapping_neg();
        (0..count / WORD).for_each(|_| self.push(word, WORD));
        self.push(word & ((1 << (count % WORD)) - 1), count % WORD);
    }
}

impl Weigh for Bits {
    fn weigh(&self, scale: &mut Scale) {
        self.words.weigh(scale);
        self.ranks.weigh(scale);
    }
}
