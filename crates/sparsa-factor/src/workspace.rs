//! Guards against faer's unchecked workspace allocations.
//!
//! On x86-64, a thread's first dense product allocates a workspace for packed operands, twice the
//! size of the machine's last-level caches, and the process aborts if that fails. So we first make
//! a fallible allocation of that size, and free it just before faer allocates.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::{LazyLock, Mutex};
use std::thread::sleep;
use std::time::Duration;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use crate::control::{Failure, Result};

/// An upper bound on the size of one workspace. faer does not report the size, and scales a cache's
/// size by core counts, so this has a margin.
static BYTES: LazyLock<usize> = LazyLock::new(|| match cfg!(target_arch = "x86_64") {
    true => last_level_caches().max(16 << 20) / 2 * 5,
    false => 16 << 20,
});

/// The address space that other threads may take meanwhile: glibc reserves 128 MiB to create a
/// thread's arena.
const ARENAS: usize = 256 << 20;

/// The total size in bytes of the L3 caches, or 0 where the system does not list them.
fn last_level_caches() -> usize {
    let cpus = std::fs::read_dir("/sys/devices/system/cpu").into_iter().flatten().flatten();
    let caches = cpus.filter_map(|cpu| {
        let read = |name| std::fs::read_to_string(cpu.path().join("cache/index3").join(name)).ok();
        let kilobytes: usize = read("size")?.trim().strip_suffix('K')?.parse().ok()?;
        Some((read("shared_cpu_list")?, kilobytes << 10))
    });
    caches.collect::<BTreeMap<_, _>>().values().sum()
}

/// Fails unless `bytes` more could be allocated now.
pub(crate) fn need_headroom(bytes: usize) -> Result<()> {
    let mut probe = Vec::<u8>::new();
    probe.try_reserve_exact(bytes).map_err(|_| Failure::Memory)?;
    black_box(&mut probe);
    Ok(())
}

thread_local! {
    /// Whether this thread has its workspace, and whether every thread of its pool is known to have
    /// one.
    static READY: [Cell<bool>; 2] = const { [Cell::new(false), Cell::new(false)] };
}

/// Gives each thread that `par` may use its workspace, if matrices of this `order` may need one.
pub(crate) fn prepare_for(order: usize, par: Par) -> Result<()> {
    if order <= 16 {
        return Ok(());
    }
    if par == Par::Seq {
        return prepare_thread();
    }
    if !READY.with(|[_, pool]| pool.get()) {
        rayon::broadcast(|_| prepare_thread()).into_iter().collect::<Result<()>>()?;
        READY.with(|[_, pool]| pool.set(true));
    }
    // A thread that steals one product while it waits inside another takes a second workspace.
    need_headroom(*BYTES)
}

fn prepare_thread() -> Result<()> {
    /// Smaller products need no workspace.
    const ORDER: usize = 24;
    if READY.with(|[own, _]| own.get()) {
        return Ok(());
    }
    // Threads take turns, so that no two count on the same free memory. The wait is bounded, since
    // a child of `fork` may inherit the lock from a thread that no longer exists.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = (0..1000)
        .find_map(|_| TURN.try_lock().inspect_err(|_| sleep(Duration::from_millis(1))).ok());
    need_headroom(*BYTES + ARENAS)?;
    let (zeros, mut out) = ([0f32; ORDER * ORDER], [0f32; ORDER * ORDER]);
    let zeros = MatRef::from_column_major_slice(&zeros, ORDER, ORDER);
    let out = MatMut::from_column_major_slice_mut(&mut out, ORDER, ORDER);
    matmul(out, Accum::Replace, zeros, zeros, 1.0, Par::Seq);
    READY.with(|[own, _]| own.set(true));
    Ok(())
}
