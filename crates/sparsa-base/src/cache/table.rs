//! The cache of one owner, such as a pattern.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use rustc_hash::FxHashMap;

use super::{Scale, Weigh, budget};

/// What a cache can hold.
pub trait Cacheable: Any + Weigh + Send + Sync {}

impl<T: Any + Weigh + Send + Sync> Cacheable for T {}

/// The most entries that one cache holds among the *unproven*: those that were never reused. A
/// stream of new subscripts or operands then takes little memory, however large the budget is.
const MOST_UNPROVEN: usize = 32;

/// Counts uses, which orders the entries of all caches by age.
static CLOCK: AtomicU64 = AtomicU64::new(0);

/// The hashes of evicted unproven entries. An entry that is inserted again counts as reused, so a
/// loop that uses many entries keeps them all from its second pass on.
static GHOSTS: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];

fn ghost(hash: u64) -> &'static AtomicU64 {
    &GHOSTS[(hash >> 32) as usize % GHOSTS.len()]
}

/// The key of an entry within its owner's cache.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    /// The kind of value, such as `"union"`.
    pub kind: &'static str,
    /// Its settings, and the ids of other operands.
    pub words: &'a [usize],
}

pub(super) struct Entry {
    kind: &'static str,
    words: Vec<usize>,
    /// The other operands of the key. Once one is dropped, the entry can never be looked up again.
    needs: Vec<Weak<dyn Cacheable>>,
    value: Arc<dyn Cacheable>,
}

impl Entry {
    pub fn is_reachable(&self) -> bool {
        self.needs.iter().all(|other| other.strong_count() > 0)
    }
}

impl Weigh for Entry {
    fn weigh(&self, scale: &mut Scale) {
        scale.add(512 + 8 * self.words.len());
        self.value.weigh(scale);
    }
}

/// An entry with its record of use.
#[derive(Clone)]
pub(super) struct Record {
    pub entry: Arc<Entry>,
    pub last_used: u64,
    /// Whether it has been needed more than once.
    pub proven: bool,
}

#[derive(Default)]
struct Slots {
    by_hash: FxHashMap<u64, Record>,
    /// Entries that came in unproven, the oldest first.
    newcomers: VecDeque<u64>,
}

pub(super) struct Table {
    serial: u64,
    /// Memory that the owner keeps alive anyway, and which is therefore not charged to the entries.
    pub free: Option<Weak<dyn Cacheable>>,
    slots: Mutex<Slots>,
}

impl Table {
    fn lock(&self) -> MutexGuard<'_, Slots> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn hash(&self, key: Key) -> u64 {
        let words = key.kind.bytes().map(usize::from).chain(key.words.iter().copied());
        words.fold(self.serial, mix)
    }

    pub fn slots(&self) -> Vec<(u64, Record)> {
        self.lock().by_hash.iter().map(|(&hash, slot)| (hash, slot.clone())).collect()
    }

    /// Dropping an entry may free a pattern, so that happens outside the lock.
    pub fn evict(&self, hash: u64) {
        let evicted = self.lock().by_hash.remove(&hash);
        if evicted.is_some() {
            ghost(hash).store(hash, Relaxed);
        }
    }

    pub fn clear(&self) {
        let slots = std::mem::take(&mut *self.lock());
        drop(slots);
    }
}

/// Values that live no longer than their owner, and only while the budget has room for them.
#[derive(Default)]
pub struct Cache(OnceLock<Arc<Table>>);

impl Cache {
    /// The value that was kept under `key`.
    pub fn find<T: Cacheable + Clone>(&self, key: Key) -> Option<T> {
        let table = self.0.get()?;
        let (hash, mut slots) = (table.hash(key), table.lock());
        let slot = slots.by_hash.get_mut(&hash)?;
        let Entry { kind, words, value, .. } = &*slot.entry;
        let value = (&**value as &dyn Any)
            .downcast_ref()
            .filter(|_| *kind == key.kind && words == key.words);
        let value: T = value.cloned()?;
        (slot.last_used, slot.proven) = (CLOCK.fetch_add(1, Relaxed), true);
        Some(value)
    }

    /// Inserts `value` under `key`, as an entry that is known to be reused.
    pub fn keep(&self, key: Key, value: impl Cacheable) {
        self.insert(key, Arc::new(value), Vec::new(), None, true);
    }

    /// Inserts `value` for as long as everything in `needs` is alive. Memory that `free` holds is
    /// not charged.
    pub fn insert(
        &self,
        key: Key,
        value: Arc<dyn Cacheable>,
        needs: Vec<Weak<dyn Cacheable>>,
        free: Option<Weak<dyn Cacheable>>,
        proven: bool,
    ) {
        let mut is_new = false;
        let table = self.0.get_or_init(|| {
            is_new = true;
            let serial = mix(1, CLOCK.fetch_add(1, Relaxed) as usize);
            Arc::new(Table { serial, free, slots: Mutex::default() })
        });
        if is_new {
            budget::register(table);
        }
        let entry = Arc::new(Entry { kind: key.kind, words: key.words.to_vec(), needs, value });
        let (hash, mut scale) = (table.hash(key), Scale::default());
        table.free.iter().filter_map(Weak::upgrade).for_each(|free| free.weigh(&mut scale));
        scale.take(|_| true);
        entry.weigh(&mut scale);

        let proven = proven || ghost(hash).load(Relaxed) == hash;
        let mut slots = table.lock();
        let replaced = slots
            .by_hash
            .insert(hash, Record { entry, last_used: CLOCK.fetch_add(1, Relaxed), proven });
        slots.newcomers.extend((!proven).then_some(hash));
        let oldest = (slots.newcomers.len() > MOST_UNPROVEN).then(|| slots.newcomers.pop_front());
        let oldest = oldest
            .flatten()
            .filter(|hash| slots.by_hash.get(hash).is_some_and(|slot| !slot.proven));
        drop((slots, replaced));
        oldest.into_iter().for_each(|hash| table.evict(hash));
        budget::grew(scale.take(|_| true).unwrap_or(0));
    }

    /// Drops every entry.
    pub fn clear(&self) {
        self.0.get().into_iter().for_each(|table| table.clear());
    }
}

/// One step of a hash that is the same in every process and on every machine.
#[inline(always)]
pub fn mix(state: u64, word: usize) -> u64 {
    let state = (state ^ word as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    state ^ (state >> 29)
}
