//! The greatest or least `k` elements of a line, among which unstored zeros may compete.

use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::memory;

/// A type whose numbers can be sorted as unsigned integers.
pub trait Ranked: Element {
    /// One.
    const ONE: Self;
    /// A sort key: it increases with the number, and equal numbers have equal keys. NaN has none.
    fn key(self) -> Option<u64>;
}

const SIGN: u64 = 1 << 63;

macro_rules! ranked {
    ($($type:ty: $one:expr, $key:expr;)+) => {$(
        impl Ranked for $type {
            const ONE: Self = $one;
            #[inline(always)]
            fn key(self) -> Option<u64> {
                $key(self.into())
            }
        }
    )+};
}

ranked! {
    i32: 1, |x: i64| Some(x as u64 ^ SIGN);
    i64: 1, |x: i64| Some(x as u64 ^ SIGN);
    f32: 1.0, float_key;
    f64: 1.0, float_key;
}

#[inline(always)]
fn float_key(x: f64) -> Option<u64> {
    // Adding zero turns −0 into +0.
    let bits = (x + 0.0).to_bits();
    (!x.is_nan()).then_some(bits ^ ((bits as i64 >> 63) as u64 | SIGN))
}

/// Which elements come first. Ties go to the lowest index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// NaN, and then the greatest.
    Descending,
    /// The least, with NaN last.
    Ascending,
    /// NaN, and then the least, as in `argmin`.
    AscendingAfterNan,
}

impl Order {
    /// A sort key, which is lower for elements that come first.
    #[inline(always)]
    fn key<T: Ranked>(self, x: T) -> u64 {
        let flip = if self == Self::Descending { u64::MAX } else { 0 };
        x.key().map_or(if self == Self::Ascending { u64::MAX } else { 0 }, |key| key ^ flip)
    }
}

/// One line of a sparse tensor along the dimension that is ranked.
pub struct SparseLine<F> {
    /// The number of stored entries.
    pub stored: usize,
    /// The length of the line, with its unstored zeros.
    pub extent: usize,
    /// Gives the index and the value of the `n`-th stored entry. The indices increase.
    pub entry: F,
}

/// One of the first `k` elements of a line.
pub struct RankedElement {
    /// The place among the `k`.
    pub rank: usize,
    /// The index in the line.
    pub index: usize,
    /// Which of the line's stored entries it is, unless it is an unstored zero.
    pub entry: Option<usize>,
}

/// A workspace for the stored entries of one line. Each has its sort key in the high 64 bits, and
/// its position in the low ones.
#[derive(Default)]
pub struct Candidates(Vec<u128>);

impl Candidates {
    /// Keeps the first `k` of `values` in `order`, sorted or not.
    #[inline(always)]
    pub fn choose<T: Ranked>(
        &mut self,
        values: impl ExactSizeIterator<Item = T>,
        order: Order,
        k: usize,
    ) -> Result<()> {
        let len = values.len();
        let all =
            values.zip(0..).map(|(x, entry): (T, u128)| u128::from(order.key(x)) << 64 | entry);
        self.0.clear();
        if k == 1 {
            self.0.extend(all.min());
            return Ok(());
        }
        memory::reserve(&mut self.0, len)?;
        self.0.extend(all);
        if k < self.0.len() {
            self.0.select_nth_unstable(k);
            self.0.truncate(k);
        }
        Ok(())
    }

    /// The entries that were chosen.
    pub fn entries(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|&candidate| candidate as u64 as usize)
    }

    /// Calls `emit` for the first `k` elements of `line` in `order`, counting its unstored zeros.
    #[inline(always)]
    pub fn with_zeros<T: Ranked>(
        &mut self,
        line: SparseLine<impl Fn(usize) -> (usize, T)>,
        order: Order,
        k: usize,
        mut emit: impl FnMut(RankedElement),
    ) -> Result<()> {
        let SparseLine { stored: len, extent, entry } = line;
        self.choose((0..len).map(|nth| entry(nth).1), order, k)?;
        self.0.sort_unstable();
        let zero = order.key(T::zeroed());
        let count = |test: fn(&u64, &u64) -> bool| {
            self.0.partition_point(|&candidate| test(&((candidate >> 64) as u64), &zero))
        };
        let stored = |nth| (entry(nth).0, Some(nth));
        let mut next = 0;
        let zeros = (0..extent).filter_map(|index| {
            if next == len || entry(next).0 != index {
                return Some((index, None));
            }
            next += 1;
            (order.key(entry(next - 1).1) == zero).then_some((index, Some(next - 1)))
        });
        let before = self.entries().take(count(u64::lt)).map(stored);
        let after = self.entries().skip(count(u64::le)).map(stored);
        for (rank, (index, entry)) in before.chain(zeros).chain(after).take(k).enumerate() {
            emit(RankedElement { rank, index, entry });
        }
        Ok(())
    }
}
