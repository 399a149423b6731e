//! The number of bytes that caches and the pool of freed results may hold together.

use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::limit::limit;

const SMALLEST_DEFAULT: usize = 512 << 20;

static BUDGET: LazyLock<AtomicUsize> =
    LazyLock::new(|| AtomicUsize::new((limit() as usize / 16).max(SMALLEST_DEFAULT)));

/// The most bytes that caches keep alive. By default that is a sixteenth of the machine's memory, or
/// its container's, and at least 512 MiB.
pub fn budget() -> usize {
    BUDGET.load(Relaxed)
}

/// Changes the [`budget`] without evicting anything.
pub(crate) fn store_budget(bytes: usize) {
    BUDGET.store(bytes, Relaxed);
}

/// The part of the budget that is set aside for the memory of freed results.
pub fn pool_share() -> usize {
    budget() / 2
}
