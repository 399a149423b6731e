//! Runs the long steps of a factorisation so that the caller can be interrupted.
//!
//! faer's orderings and factorisations never poll for an interrupt. A step that may be long
//! therefore owns its data and runs on its own thread, while the caller waits and polls. An
//! interrupted caller sets a stop flag and returns at once. Our own loops stop at the flag; a call
//! into faer runs to its end, and its result is dropped.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use sparsa_base::error::Result;
use sparsa_base::executor::{Context, Pool};
use sparsa_base::float_mode::DefaultFloatMode;
use sparsa_base::memory;
use sparsa_factor::{Control, SymmetricAnalysis};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A step with at least this many multiplications counts as long.
const LONG_WORK: f64 = 1e9;
const STACK_BYTES: usize = 8 << 20;

/// The estimated cost of a step, which decides where it runs.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Job {
    /// Whether the step may take long enough for a person to notice.
    pub long: bool,
    /// Whether threads help.
    pub parallel: bool,
}

/// Runs a short step without interrupt handling, on the threads of `ctx`.
pub(crate) fn run_inline<R>(ctx: &Context, body: impl FnOnce(Control) -> R) -> R {
    let _mode = DefaultFloatMode::enter();
    let team = |workers: usize, work: &(dyn Fn(usize) + Sync)| {
        ctx.executor.team(workers, &|worker| {
            let _mode = DefaultFloatMode::enter();
            work(worker);
        });
    };
    body(Control {
        threads: ctx.executor.threads(),
        team: Some(&team),
        stop: &AtomicBool::new(false),
    })
}

impl Job {
    /// The job of a numeric factorisation or selected inversion with this analysis.
    pub fn on(analysis: &SymmetricAnalysis) -> Self {
        Self { long: analysis.work() >= LONG_WORK, parallel: true }
    }

    /// Runs `body`. A long parallel job runs in our rayon pool, which faer's products can share.
    pub fn run<R: Send + 'static>(
        self,
        ctx: &Context,
        body: impl FnOnce(Control) -> R + Send + 'static,
    ) -> Result<R> {
        ctx.check_interrupt()?;
        if !self.long {
            return Ok(run_inline(&if self.parallel { *ctx } else { ctx.serial() }, body));
        }
        let threads = ctx.executor.threads();
        let pool = (self.parallel && threads > 1).then(|| Pool::new(threads).rayon()).flatten();
        let has_pool = pool.is_some();
        let work = move |stop: &AtomicBool| {
            let _mode = DefaultFloatMode::enter();
            match pool {
                Some(pool) => pool.install(|| body(Control { threads, team: None, stop })),
                None => body(Control { threads: 1, team: None, stop }),
            }
        };
        if ctx.interrupted.is_none() {
            return Ok(work(&AtomicBool::new(false)));
        }
        // Nothing is sent: the sender is dropped when the work ends, or panics.
        let ((running, ended), stop) = (channel::<()>(), Arc::new(AtomicBool::new(false)));
        let builder = std::thread::Builder::new().name("sparsa-job".into()).stack_size(STACK_BYTES);
        let flag = stop.clone();
        let thread = builder.spawn(move || {
            let _running = running;
            work(&flag)
        });
        let thread = thread.map_err(|_| memory::exhausted(STACK_BYTES as f64))?;
        while ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            ctx.check_interrupt().inspect_err(|_| {
                stop.store(true, Ordering::Relaxed);
                if has_pool {
                    Pool::retire();
                }
            })?;
        }
        Ok(thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupted_caller_leaves_its_job_behind_and_keeps_its_threads() {
        let (pool, job) = (Pool::new(2), Job { long: true, parallel: true });
        let mut left_behind = Vec::new();
        // More jobs than the pool has threads, none of which ends before it is let go.
        for _ in 0..3 {
            let started = Arc::new(AtomicBool::new(false));
            let interrupted = || started.load(Ordering::Relaxed);
            let ctx = Context { interrupted: Some(&interrupted), ..Context::new(&pool) };
            let ((release, released), (report, stopped)) = (channel(), channel());
            let flag = started.clone();
            let outcome = job.run(&ctx, move |control| {
                flag.store(true, Ordering::Relaxed);
                released.recv().map(|()| report.send(control.stop.load(Ordering::Relaxed)))
            });
            assert_eq!(outcome.unwrap_err().kind(), &sparsa_base::ErrorKind::Interrupted);
            left_behind.push((release, stopped));
        }
        let ctx = Context { interrupted: Some(&|| false), ..Context::new(&pool) };
        assert_eq!(job.run(&ctx, |control| control.threads), Ok(2));
        assert_eq!(ctx.map(0..4, Ok), Ok(vec![0, 1, 2, 3]));
        for (release, stopped) in left_behind {
            release.send(()).unwrap();
            assert_eq!(stopped.recv(), Ok(true));
        }
    }
}
