//! Where kernels run: the threads, the instruction set, and how work is cut into tasks.
//!
//! Every sum is computed whole by one task, so the division into tasks never changes a result.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::error::{ErrorKind, Result};
use crate::float_mode::DefaultFloatMode;
use crate::simd::Isa;

/// A team of threads. Kernels take it as an argument so that they can share a host's pool
/// instead of fighting it for cores.
pub trait Executor: Sync {
    /// How many threads may be used.
    fn threads(&self) -> usize;

    /// Calls `work` on up to `workers` threads, with a different number below `workers` on each,
    /// and waits for them all. At least one call is made.
    fn team(&self, workers: usize, work: &(dyn Fn(usize) + Sync));
}

/// Runs everything on the calling thread.
#[derive(Debug, Clone, Copy)]
pub struct Serial;

impl Executor for Serial {
    fn threads(&self) -> usize {
        1
    }

    fn team(&self, _: usize, work: &(dyn Fn(usize) + Sync)) {
        work(0);
    }
}

/// Our own rayon pool, with the calling thread taking part. It is started on first use, and again
/// in a child of `fork`, where the parent's threads do not exist.
#[derive(Debug, Clone, Copy)]
pub struct Pool {
    threads: usize,
}

/// How long the calling thread spins for the other threads once its own tasks are done.
const PATIENCE: Duration = Duration::from_micros(50);

/// The rayon pool that all [`Pool`]s share, and the id of the process that started it.
static SHARED: Mutex<Option<(u32, Arc<rayon::ThreadPool>)>> = Mutex::new(None);

impl Pool {
    /// Uses at most `threads` threads.
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1) }
    }

    /// The rayon pool itself, for libraries that need one, unless threads cannot be started.
    pub fn rayon(&self) -> Option<Arc<rayon::ThreadPool>> {
        let mut shared = crate::lock::lock_briefly(&SHARED)?;
        let process = std::process::id();
        match shared.take() {
            Some((owner, pool)) if owner != process => std::mem::forget(pool),
            Some(kept) if kept.1.current_num_threads() >= self.threads => *shared = Some(kept),
            _ => {}
        }
        if shared.is_none() {
            let builder = rayon::ThreadPoolBuilder::new().num_threads(self.threads);
            // These threads belong to Sparsa, so their inherited floating-point mode is never
            // restored.
            let builder = builder.start_handler(|_| std::mem::forget(DefaultFloatMode::enter()));
            let pool = builder.thread_name(|index| format!("sparsa-{index}")).build().ok()?;
            *shared = Some((process, Arc::new(pool)));
        }
        shared.as_ref().map(|(_, pool)| pool.clone())
    }

    /// Abandons the current threads to the work that they are running. Later calls start new ones.
    pub fn retire() {
        if let Some(mut shared) = crate::lock::lock_briefly(&SHARED) {
            shared.take_if(|(owner, _)| *owner == std::process::id());
        }
    }
}

impl Default for Pool {
    /// As many threads as `SPARSA_NUM_THREADS` says, or else as the machine has.
    fn default() -> Self {
        static THREADS: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
            let asked = std::env::var("SPARSA_NUM_THREADS").ok().and_then(|n| n.parse().ok());
            asked.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
        });
        Self::new(*THREADS)
    }
}

impl Executor for Pool {
    fn threads(&self) -> usize {
        self.threads
    }

    fn team(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) {
        let Some(pool) = self.rayon() else { return work(0) };
        let busy = &AtomicUsize::new(workers.saturating_sub(1));
        pool.in_place_scope(|scope| {
            for worker in 1..workers {
                scope.spawn(move |_| {
                    work(worker);
                    busy.fetch_sub(1, Ordering::Relaxed);
                });
            }
            work(0);
            // The scope's own wait sleeps at once, and waking up usually takes longer than the last
            // task.
            let start = Instant::now();
            while busy.load(Ordering::Relaxed) > 0 && start.elapsed() < PATIENCE {
                std::thread::yield_now();
            }
        });
    }
}

/// Everything that a primitive needs to know about the machine.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The threads.
    pub executor: &'a dyn Executor,
    /// The instruction set.
    pub isa: Isa,
    /// The least work that is worth a task of its own, in units of roughly one stored entry of a
    /// narrow product. Work of less than two grains stays on the calling thread.
    pub grain: usize,
    /// Polled often by long computations, on any of their threads; they stop when it returns true.
    pub interrupted: Option<&'a (dyn Fn() -> bool + Sync)>,
}

impl Default for Context<'static> {
    /// The default [`Pool`] and the best instruction set.
    fn default() -> Self {
        static POOL: std::sync::LazyLock<Pool> = std::sync::LazyLock::new(Pool::default);
        // Waking a sleeping rayon worker takes tens of microseconds.
        Self { grain: 1 << 15, ..Self::new(&*POOL) }
    }
}

impl Context<'static> {
    /// A context that uses only the calling thread.
    pub fn alone() -> Self {
        Self::new(&Serial)
    }
}

impl<'a> Context<'a> {
    /// Runs on `executor` with the best instruction set.
    pub fn new(executor: &'a dyn Executor) -> Self {
        Self { executor, isa: Isa::best(), grain: 1 << 12, interrupted: None }
    }

    /// This context, restricted to the calling thread.
    #[must_use]
    pub fn serial(&self) -> Self {
        Self { executor: &Serial, ..*self }
    }

    /// Fails if the caller has asked to stop.
    #[inline]
    pub fn check_interrupt(&self) -> Result<()> {
        match self.interrupted {
            Some(interrupted) if interrupted() => Err(ErrorKind::Interrupted.into()),
            _ => Ok(()),
        }
    }

    /// The number of tasks into which to divide `work`, which is in the units of [`Self::grain`].
    #[inline]
    pub fn task_count(&self, work: usize) -> usize {
        // A task moves several cache lines between cores, so a thread gets a second one only if
        // each has about this much work.
        const AMPLE: usize = 1 << 15;
        let (threads, grain) = (self.executor.threads(), self.grain.max(1));
        if threads == 1 || work / grain <= threads {
            return (work / grain).clamp(1, threads);
        }
        let ample = AMPLE.clamp(grain, grain.saturating_mul(8));
        (work / ample / threads).clamp(1, 8) * threads
    }

    /// The outer and the inner context for a loop over `count` problems that cost `work` each. A
    /// few large problems run one after another on all threads; many problems take one thread each.
    pub fn nest(&self, count: usize, work: usize) -> (Self, Self) {
        let many = count >= self.executor.threads() || self.task_count(work) < 2;
        if count > 1 && many && self.task_count(work.saturating_mul(count)) > 1 {
            (*self, self.serial())
        } else {
            (self.serial(), *self)
        }
    }

    /// Divides `0..len` into equal ranges, one for each task. `work` is the total for all of them.
    pub fn split(&self, len: usize, work: usize) -> Vec<Range<usize>> {
        let tasks = self.task_count(work).min(len).max(1);
        let bound = |task: usize| (len as u128 * task as u128 / tasks as u128) as usize;
        (0..tasks).map(|task| bound(task)..bound(task + 1)).collect()
    }

    /// Runs `body` on every task, and returns the results in order or the first error.
    ///
    /// Each thread starts on its own run of neighbouring tasks, which keeps its cache warm from
    /// one call to the next, and then helps the others.
    pub fn map<T: Send, R: Send>(
        &self,
        tasks: impl IntoIterator<Item = T>,
        body: impl Fn(T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        self.map_listed(tasks.into_iter().collect(), &body)
    }

    /// The body of [`Self::map`]. It takes the closure by reference, so that each closure is
    /// compiled once instead of once for the serial branch and once for the threaded one.
    #[inline(never)]
    fn map_listed<T: Send, R: Send>(
        &self,
        tasks: Vec<T>,
        body: &(dyn Fn(T) -> Result<R> + Sync),
    ) -> Result<Vec<R>> {
        let _mode = DefaultFloatMode::enter();
        let mut results = Vec::with_capacity(tasks.len());
        if tasks.len() < 2 || self.executor.threads() < 2 {
            for task in tasks {
                results.push(body(task)?);
            }
            return Ok(results);
        }
        let cells: Vec<_> = tasks.into_iter().map(|task| Mutex::new((Some(task), None))).collect();
        self.share(cells.len(), &|task| {
            let mut cell = cells[task].lock().unwrap_or_else(PoisonError::into_inner);
            cell.1 = cell.0.take().map(body);
        });
        for cell in cells {
            let (_, result) = cell.into_inner().unwrap_or_else(PoisonError::into_inner);
            results.push(result.expect("every task has run")?);
        }
        Ok(results)
    }

    /// Whether `test` holds for every piece of `0..len`, where `work` is the total cost. A task
    /// stops at the first piece that fails.
    pub fn all(
        &self,
        len: usize,
        work: usize,
        test: &(dyn Fn(Range<usize>) -> bool + Sync),
    ) -> bool {
        const PIECE: usize = 1024;
        let passes = |share: Range<usize>| {
            share.clone().step_by(PIECE).all(|start| test(start..share.end.min(start + PIECE)))
        };
        // A test that fails usually does so on the first piece, which needs no threads.
        let first = len.min(PIECE);
        let rest = |share: Range<usize>| Ok(passes(first + share.start..first + share.end));
        passes(0..first)
            && (first == len
                || self
                    .map(self.split(len - first, work), rest)
                    .is_ok_and(|all| !all.contains(&false)))
    }

    fn share(&self, tasks: usize, run: &(dyn Fn(usize) + Sync)) {
        let workers = self.executor.threads().min(tasks);
        let bound = |worker: usize| worker * tasks / workers;
        let cursors: Vec<_> = (0..workers).map(|worker| AtomicUsize::new(bound(worker))).collect();
        self.executor.team(workers, &|worker| {
            let _mode = DefaultFloatMode::enter();
            for owner in (worker..workers).chain(0..worker) {
                loop {
                    let task = cursors[owner].fetch_add(1, Ordering::Relaxed);
                    if task >= bound(owner + 1) {
                        break;
                    }
                    run(task);
                }
            }
        });
    }
}

/// Pairs each of the consecutive `ranges` with its part of `data`, which has `width` items for
/// each position.
pub fn parts<T>(
    mut data: &mut [T],
    ranges: Vec<Range<usize>>,
    width: usize,
) -> impl Iterator<Item = (Range<usize>, &mut [T])> {
    ranges.into_iter().map(move |range| {
        let (part, rest) = std::mem::take(&mut data).split_at_mut(range.len() * width);
        data = rest;
        (range, part)
    })
}

/// A mutable slice that tasks share. Each task writes only its own items, in any order.
pub struct Disjoint<'a, T>(AtomicPtr<T>, PhantomData<&'a mut ()>);

impl<'a, T: Send> Disjoint<'a, T> {
    /// Borrows `items` for the tasks.
    pub fn new(items: &'a mut [T]) -> Self {
        Self(AtomicPtr::new(items.as_mut_ptr()), PhantomData)
    }

    /// The address of the first item. It may be used for items that no other task touches.
    pub fn start(&self) -> *mut T {
        self.0.load(Ordering::Relaxed)
    }
}
