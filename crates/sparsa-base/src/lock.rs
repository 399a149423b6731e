//! Locks that are safe to take in a child of `fork`.

use std::sync::{Mutex, MutexGuard};

/// Takes a global lock, or gives up after a bounded wait: a child of `fork` may inherit it locked.
pub fn lock_briefly<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    (0..100_000).find_map(|_| mutex.try_lock().inspect_err(|_| std::thread::yield_now()).ok())
}
