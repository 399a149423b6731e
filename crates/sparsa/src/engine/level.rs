//! Levels: the identities of running transforms, ordered by age.

use std::cell::Cell;
use std::cmp::Ordering;
use std::sync::atomic::{self, AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock};

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

thread_local! {
    /// Levels older than this are hidden on this thread.
    static FLOOR: Cell<u64> = const { Cell::new(0) };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Forward,
    Reverse,
}

/// A newer level is greater. A transform started inside another is therefore greater than it.
#[derive(Clone)]
pub(crate) struct Level(Arc<Inner>);

struct Inner {
    id: u64,
    mode: Mode,
    open: AtomicBool,
}

impl Level {
    fn new(id: u64, mode: Mode) -> Self {
        Self(Arc::new(Inner { id, mode, open: AtomicBool::new(true) }))
    }

    /// The level of `requires_grad` and `backward`: the oldest, and always open.
    pub fn base() -> &'static Self {
        static BASE: LazyLock<Level> = LazyLock::new(|| Level::new(0, Mode::Reverse));
        &BASE
    }

    pub fn mode(&self) -> Mode {
        self.0.mode
    }

    /// A tensor that outlives a transform keeps its trace, which from then on is ignored.
    pub fn is_open(&self) -> bool {
        self.0.open.load(atomic::Ordering::Relaxed)
    }

    pub fn is_visible(&self) -> bool {
        self.is_open() && self.0.id >= FLOOR.get()
    }
}

impl Ord for Level {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.id.cmp(&other.0.id)
    }
}

impl PartialOrd for Level {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Level {
    fn eq(&self, other: &Self) -> bool {
        self.0.id == other.0.id
    }
}

impl Eq for Level {}

/// Keeps a new level open until it is dropped.
pub(crate) struct Scope(Level);

impl Scope {
    pub fn open(mode: Mode) -> Self {
        Self(Level::new(NEXT_ID.fetch_add(1, atomic::Ordering::Relaxed), mode))
    }

    pub fn level(&self) -> &Level {
        &self.0
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        self.0.0.open.store(false, atomic::Ordering::Relaxed);
    }
}

/// Runs `body` without recording: what it computes on this thread is a constant to
/// [`backward`](crate::Tensor::backward) and to every enclosing transform, in either mode.
/// Transforms that start inside it work as usual.
///
/// ```
/// # use sparsa::{Tensor, no_grad};
/// let w = Tensor::new(3.0)?.requires_grad()?;
/// assert!(w.square()?.is_tracked());
/// assert!(!no_grad(|| w.square())?.is_tracked());
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn no_grad<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(u64);
    impl Drop for Restore {
        fn drop(&mut self) {
            FLOOR.set(self.0);
        }
    }
    let _restore = Restore(FLOOR.replace(NEXT_ID.load(atomic::Ordering::Relaxed)));
    body()
}
