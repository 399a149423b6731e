//! The greatest or least `k` elements of a line, among which unstored zeros may compete.

use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::memory;

/// A type whose numbers can be sorted as unsigned integers.
pub trait Ranked: Element {
    /// One.
    const ONE: Self;
    /// Rises with the number, and is equal for equal ones. NaN has none.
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
    // Adding zero takes the sign from -0.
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
    /// Lower for what comes first.
    #[inline(always)]
    fn key<T: Ranked>(self, x: T) -> u64 {
        let flip = if self == Self::Descending { u64::MAX } else { 0 };
        x.key().map_or(if self == Self::Ascending { u64::MAX } else { 0 }, |key| key ^ flip)
    }
}

/// The stored entries of one line, each as its key above its number. It is reused for the next line.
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

    /// Calls `emit` for the first `k` of the `extent` positions of a line, in order, with the rank,
    /// the index, and the entry if one is stored there. `entry` gives the index and the value of each
    /// of the `len` entries, whose indices rise.
    #[inline(always)]
    pub fn with_zeros<T: Ranked>(
        &mut self,
        (len, entry): (usize, impl Fn(usize) -> (usize, T)),
        (order, k, extent): (Order, usize, usize),
        mut emit: impl FnMut(usize, usize, Option<usize>),
    ) -> Result<()> {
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
        for (rank, (index, nth)) in before.chain(zeros).chain(after).take(k).enumerate() {
            emit(rank, index, nth);
        }
        Ok(())
    }
}
