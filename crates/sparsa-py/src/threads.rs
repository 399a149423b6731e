//! Which threads the kernels run on.
//!
//! PyTorch's OpenMP workers spin after each of its operations and would starve a second pool, so
//! for its tensors the kernels run on those same workers.
#![allow(unsafe_code)]

use std::ffi::{c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use sparsa_base::executor::{Executor, Pool};
use sparsa_base::float_mode::DefaultFloatMode;
use sparsa_base::{Context, Isa};

use crate::errors::Raise;

type Parallel = unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);
type ThreadNumber = unsafe extern "C" fn() -> std::ffi::c_int;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

static OPENMP: OnceLock<(Parallel, ThreadNumber)> = OnceLock::new();
/// OpenMP hangs in a child of `fork`, so it is used only in the process that imported us, and only
/// if that process was not itself forked.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

pub fn watch_for_forks() {
    IS_FORKED.store(is_forked(), Ordering::Relaxed);
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            IS_FORKED.store(true, Ordering::Relaxed);
        }
        // SAFETY: the handler only stores to an atomic, and Python never unloads this library.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// Whether Linux says that this process has forked and has not run a new program since.
fn is_forked() -> bool {
    const PF_FORKNOEXEC: u32 = 0x40;
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    // The flags are the seventh field after the program's name, which may hold anything.
    let flags = stat.rsplit(')').next().and_then(|fields| fields.split_whitespace().nth(6));
    flags.and_then(|flags| flags.parse::<u32>().ok()).is_some_and(|f| f & PF_FORKNOEXEC != 0)
}

/// Looks for an OpenMP runtime among the dependencies of a library that is loaded already.
#[pyfunction]
pub fn share_openmp(library: std::ffi::CString) -> bool {
    #[cfg(unix)]
    // SAFETY: `RTLD_NOLOAD` runs no new code, and the handle is never closed. Every runtime that
    // exports these two names gives them the signatures of GNU's ABI.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if !handle.is_null() {
            let parallel: Option<Parallel> =
                std::mem::transmute(libc::dlsym(handle, c"GOMP_parallel".as_ptr()));
            let number: Option<ThreadNumber> =
                std::mem::transmute(libc::dlsym(handle, c"omp_get_thread_num".as_ptr()));
            if let Some(found) = parallel.zip(number) {
                OPENMP.get_or_init(|| found);
            }
        }
    }
    drop(library);
    OPENMP.get().is_some()
}

/// The instruction set that the kernels use.
#[pyfunction]
pub fn simd() -> &'static str {
    Isa::best().name()
}

/// Runs tasks on this many of PyTorch's OpenMP threads, or on our own pool if those are unavailable.
struct Host(usize);

struct Job<'a> {
    workers: usize,
    work: &'a (dyn Fn(usize) + Sync),
    number: ThreadNumber,
    panic: Mutex<Option<Box<dyn std::any::Any + Send>>>,
}

extern "C" fn run_job(job: *mut c_void) {
    // SAFETY: `team` passes a `Job` that outlives the parallel region.
    let job = unsafe { &*job.cast::<Job>() };
    // SAFETY: it takes no arguments, and may be called on any thread.
    let worker = unsafe { (job.number)() } as usize;
    if worker < job.workers
        && let Err(panic) = catch_unwind(AssertUnwindSafe(|| (job.work)(worker)))
        && let Ok(mut first) = job.panic.lock()
    {
        first.get_or_insert(panic);
    }
}

impl Executor for Host {
    fn threads(&self) -> usize {
        self.0
    }

    fn team(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) {
        let forked = IS_FORKED.load(Ordering::Relaxed);
        let Some(&(parallel, number)) = OPENMP.get().filter(|_| !forked) else {
            return Pool::new(self.0).team(workers, work);
        };
        let job = Job { workers, work, number, panic: Mutex::new(None) };
        // SAFETY: the call returns only when every thread has left `run_job`, which never unwinds.
        // The team always has the host's size, because a runtime resizes its pool to fit.
        unsafe { parallel(run_job, (&raw const job).cast_mut().cast(), self.0 as c_uint, 0) };
        if let Ok(Some(panic)) = job.panic.into_inner() {
            resume_unwind(panic);
        }
    }
}

/// Runs `body` without the GIL, on `threads` of the framework's threads, or for 0 on our own pool.
/// An exception from a signal handler, such as `KeyboardInterrupt`, stops a body that polls for it.
pub fn compute<T: Send>(
    py: Python,
    threads: usize,
    body: impl FnOnce(&Context) -> sparsa_base::Result<T> + Send,
) -> PyResult<T> {
    let (raised, caller) = (OnceLock::new(), std::thread::current().id());
    let last_poll = Mutex::new(None);
    // Only the calling thread can handle signals, and taking the GIL from a busy thread costs milliseconds.
    let is_due = || {
        std::thread::current().id() == caller
            && last_poll.lock().is_ok_and(|mut last| {
                let due = last.get_or_insert_with(Instant::now).elapsed() >= POLL_INTERVAL;
                due && last.take().is_some()
            })
    };
    let interrupted = || {
        if is_due()
            && let Err(error) = Python::attach(|py| py.check_signals())
        {
            raised.get_or_init(|| error);
        }
        raised.get().is_some()
    };
    let host = Host(threads);
    let ctx = match threads {
        0 => Context::default(),
        _ if OPENMP.get().is_some() => Context::new(&host),
        _ => Context { executor: &host, ..Context::default() },
    };
    let result = py.detach(|| {
        let _mode = DefaultFloatMode::enter();
        body(&Context { interrupted: Some(&interrupted), ..ctx })
    });
    raised.into_inner().map_or_else(|| result.raise(), Err)
}
