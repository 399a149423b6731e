//! The threads of a long step, and the ways in which it can fail.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use faer::Par;
use faer::sparse::FaerError;

/// Why a factorisation or one of its uses failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// Memory ran out.
    Memory,
    /// A pivot is zero, or for Cholesky not positive.
    Pivot,
    /// Delayed pivots have made the fronts larger than [`Delays::Limited`] allows.
    Delays,
    /// The stop flag of the [`Control`] was set.
    Stopped,
}

impl From<FaerError> for Failure {
    fn from(_: FaerError) -> Self {
        Self::Memory
    }
}

/// A result whose error is a [`Failure`].
pub type Result<T> = std::result::Result<T, Failure>;

/// A caller's thread pool: `team(n, work)` calls `work` on up to `n` threads, and waits for them.
pub type Team<'a> = dyn Fn(usize, &(dyn Fn(usize) + Sync)) + Sync + 'a;

/// The threads and the stop flag of a computation.
#[derive(Clone, Copy)]
pub struct Control<'a> {
    /// The maximum number of threads.
    pub threads: usize,
    /// The caller's threads, which work on independent subtrees only. With `None`, the current
    /// rayon pool is used, and shares large dense products too.
    pub team: Option<&'a Team<'a>>,
    /// Set to cancel the computation. The loops of this crate poll it; those of faer do not.
    pub stop: &'a AtomicBool,
}

impl Control<'_> {
    pub(crate) fn parallelism(self) -> Par {
        if self.threads > 1 && self.team.is_none() { Par::rayon(self.threads) } else { Par::Seq }
    }

    /// Calls `work` on up to `most` threads.
    pub(crate) fn share(self, most: usize, work: &(dyn Fn() + Sync)) {
        match (self.threads.min(most), self.team) {
            (..=1, _) => work(),
            (threads, Some(team)) => team(threads, &|_| work()),
            (threads, None) => rayon::in_place_scope(|scope| {
                (1..threads).for_each(|_| scope.spawn(|_| work()));
                work();
            }),
        }
    }

    pub(crate) fn check(self) -> Result<()> {
        if self.stop.load(Ordering::Relaxed) { Err(Failure::Stopped) } else { Ok(()) }
    }
}

/// Releases the threads that wait for work if this thread panics, by setting their failure.
pub(crate) struct Abandon<'a>(pub &'a OnceLock<Failure>);

impl Drop for Abandon<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.get_or_init(|| Failure::Stopped);
        }
    }
}
