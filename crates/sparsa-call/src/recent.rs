//! The plans of operations that have no pattern to cache them. They hold only shapes, so a fixed number
//! of them take little memory.

use std::sync::Mutex;

use sparsa_base::cache::mix;
use sparsa_core::ops::Planned;

type Slot = Mutex<Option<(&'static str, Vec<usize>, Planned)>>;

/// A new plan replaces the one in its slot. Only `try_lock` is used, since the lock's holder may not
/// exist in a child of `fork`.
static SLOTS: [Slot; 512] = [const { Mutex::new(None) }; 512];

fn slot(name: &str, key: &[usize]) -> &'static Slot {
    let hash = key.iter().copied().fold(name.len() as u64, mix);
    &SLOTS[(hash >> 32) as usize % SLOTS.len()]
}

pub(crate) fn find(name: &str, key: &[usize]) -> Option<Planned> {
    let slot = slot(name, key).try_lock().ok()?;
    slot.as_ref().filter(|kept| kept.0 == name && kept.1 == key).map(|kept| kept.2.clone())
}

pub(crate) fn keep(name: &'static str, key: &[usize], planned: &Planned) {
    if let Ok(mut slot) = slot(name, key).try_lock() {
        *slot = Some((name, key.to_vec(), planned.clone()));
    }
}
