//! The numbers that nodes get in a sampled subgraph.

use rustc_hash::FxHashMap;
use sparsa_base::error::Result;
use sparsa_base::memory;

/// A table with a place for every key replaces the hash map once it has at most this many places
/// for each key that may be added. Clearing it then costs less than hashing.
const SPARSEST_TABLE: usize = 64;

/// A map from keys below a bound to numbers. Its cost follows the keys in it, and not the bound.
pub(super) struct Numbering {
    bound: usize,
    hashed: FxHashMap<usize, usize>,
    /// Unless it is empty, each key's number plus one, or zero.
    table: Vec<u32>,
}

impl Numbering {
    pub fn new(bound: usize) -> Self {
        Self { bound, hashed: FxHashMap::default(), table: Vec::new() }
    }

    /// Makes room for `more` keys, when `used` numbers have been given out.
    pub fn reserve(&mut self, used: usize, more: usize) -> Result<()> {
        if !self.table.is_empty() {
            return Ok(());
        }
        let most = used + more;
        if self.bound / SPARSEST_TABLE < most && used + self.bound < u32::MAX as usize {
            self.table = memory::zeroed(self.bound)?;
            self.hashed.drain().for_each(|(key, number)| self.table[key] = number as u32 + 1);
            return Ok(());
        }
        self.hashed.try_reserve(more).map_err(|_| memory::exhausted(32.0 * most as f64))
    }

    /// The number of `key`, which becomes `next` if it has none. Room must have been reserved.
    #[inline(always)]
    pub fn get_or(&mut self, key: usize, next: usize) -> usize {
        let Some(place) = self.table.get_mut(key) else {
            return *self.hashed.entry(key).or_insert(next);
        };
        *place = std::hint::select_unpredictable(*place == 0, next as u32 + 1, *place);
        *place as usize - 1
    }

    /// The number of `key`, if it has one.
    #[inline]
    pub fn get(&self, key: usize) -> Option<usize> {
        match self.table.get(key) {
            Some(&place) => (place as usize).checked_sub(1),
            None => self.hashed.get(&key).copied(),
        }
    }
}
