//! Keeping all caches within one memory budget.
//!
//! Caches report what they add. When that reaches a small share of the budget, an audit weighs all
//! entries from the most recently used on, and evicts those that no longer fit.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use super::table::Table;
use super::{Scale, Weigh};
use crate::memory::{self, budget, pool_share};

/// This many of the newest entries are exempt from the limit on entries that were never reused.
const NEWEST: usize = 16;

/// Every cache that has held an entry.
static TABLES: Mutex<Vec<Weak<Table>>> = Mutex::new(Vec::new());
/// How many more bytes may be added before the next audit.
static ALLOWANCE: AtomicUsize = AtomicUsize::new(0);

/// Sets the [`budget`], and evicts what exceeds it.
pub fn set_budget(bytes: usize) {
    memory::store_budget(bytes);
    memory::trim_pool(pool_share());
    audit();
}

/// The bytes that caches keep alive now.
pub fn size() -> usize {
    audit() + memory::pooled_bytes()
}

/// Empties every cache.
pub fn clear() {
    live_tables().iter().for_each(|table| table.clear());
    memory::trim_pool(0);
    memory::return_to_system();
}

/// Reports that a value has been cached, or that a cached value has built a lazy part of itself.
pub fn grew(bytes: usize) {
    if ALLOWANCE.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_err() {
        audit();
    }
}

pub(super) fn register(table: &Arc<Table>) {
    let Some(mut tables) = crate::lock::lock_briefly(&TABLES) else { return };
    if tables.len() == tables.capacity() {
        tables.retain(|table| table.strong_count() > 0);
        let live = tables.len();
        tables.reserve(live);
    }
    tables.push(Arc::downgrade(table));
}

fn live_tables() -> Vec<Arc<Table>> {
    let tables = crate::lock::lock_briefly(&TABLES);
    tables.iter().flat_map(|tables| tables.iter()).filter_map(Weak::upgrade).collect()
}

/// Evicts what does not fit, and returns the bytes that stay.
fn audit() -> usize {
    let (tables, mut scale, mut slots) = (live_tables(), Scale::default(), Vec::new());
    // The scale identifies values by their addresses, so they must stay alive while it is in use.
    let free: Vec<_> = tables.iter().filter_map(|table| table.free.as_ref()?.upgrade()).collect();
    free.weigh(&mut scale);
    scale.take(|_| true);
    for table in &tables {
        slots.extend(table.slots().into_iter().map(|(hash, slot)| (table, hash, slot)));
    }
    slots.sort_unstable_by_key(|(_, _, slot)| std::cmp::Reverse(slot.last_used));

    // An audit takes time for each entry, so with many of them it comes more rarely.
    let limit = budget() - pool_share();
    let (probation, allowance) = (limit / 64, (4096 * slots.len()).clamp(limit / 64, limit / 4));
    let (mut total, mut unproven) = (0, 0);
    for (rank, (table, hash, slot)) in slots.iter().enumerate() {
        let on_probation = !slot.proven && rank >= NEWEST;
        slot.entry.weigh(&mut scale);
        let fits = |bytes| {
            slot.entry.is_reachable()
                && total + bytes <= limit - allowance
                && !(on_probation && unproven + bytes > probation)
        };
        match scale.take(fits) {
            Some(bytes) => {
                (total, unproven) = (total + bytes, unproven + bytes * usize::from(on_probation))
            }
            None => table.evict(*hash),
        }
    }
    ALLOWANCE.store(allowance, Relaxed);
    total
}
