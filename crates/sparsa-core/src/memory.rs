//! Allocation that fails with an error instead of an abort, and reusable memory for results.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc_zeroed};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use bytemuck::Pod;

use crate::error::{Error, ErrorKind, Result};
use crate::executor::{Context, parts};
pub(crate) use crate::memory_limit::limit;

/// Results start on a cache line, so that no vector load of a full row straddles two.
const ALIGN: usize = 64;
/// The allocator recycles smaller blocks by itself; larger ones go back to the system, and
/// faulting them in again can cost more than the kernel that fills them.
const SMALLEST_POOLED: usize = 32 << 10;
const POOL_BLOCKS: usize = 32;

/// Freed results, the oldest first. Never waited for: a child of `fork` may inherit it locked.
static POOL: Mutex<Vec<Box<[u8]>>> = Mutex::new(Vec::new());

/// Takes a global lock. A child of `fork` may inherit it taken, so waiting for it has an end.
pub fn lock_briefly<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    (0..100_000).find_map(|_| mutex.try_lock().inspect_err(|_| std::thread::yield_now()).ok())
}

/// Asks the allocator to give back the memory that it holds for reuse.
pub(crate) fn return_to_system() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The error for an allocation of so many bytes that has failed.
pub fn exhausted(bytes: f64) -> Error {
    ErrorKind::Memory { bytes }.into()
}

/// Refuses `count` items of `size` bytes if the machine cannot hold them.
pub fn check(count: f64, size: usize) -> Result<()> {
    let bytes = count * size as f64;
    if bytes > limit() { Err(exhausted(bytes)) } else { Ok(()) }
}

/// An empty vector with room for `capacity` items.
pub fn reserved<T>(capacity: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    reserve(&mut items, capacity)?;
    Ok(items)
}

/// The items as a vector.
pub fn collected<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut all = reserved(items.len())?;
    all.extend(items);
    Ok(all)
}

/// Appends `item`.
#[inline]
pub fn push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    if items.len() == items.capacity() {
        reserve(items, 1)?;
    }
    items.push(item);
    Ok(())
}

/// Sets the length, with copies of `item` in any new places.
pub(crate) fn resize<T: Clone>(items: &mut Vec<T>, len: usize, item: T) -> Result<()> {
    reserve(items, len.saturating_sub(items.len()))?;
    items.resize(len, item);
    Ok(())
}

/// The items as a vector, where their number is not known beforehand.
pub(crate) fn gathered<T>(mut items: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let mut all = reserved(items.size_hint().0)?;
    items.try_for_each(|item| push(&mut all, item))?;
    Ok(all)
}

/// Makes room for `more` items.
pub fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    if items.capacity() - items.len() >= more {
        return Ok(());
    }
    let count = items.len() as f64 + more as f64;
    check(count, size_of::<T>())?;
    items.try_reserve(more).map_err(|_| exhausted(count * size_of::<T>() as f64))?;
    prefer_huge_pages(items.as_mut_ptr().cast(), items.capacity() * size_of::<T>());
    Ok(())
}

/// A vector of `len` zeros. Large ones come from the system already zeroed.
pub fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>> {
    check(len as f64, size_of::<T>())?;
    let refused = || exhausted(len as f64 * size_of::<T>() as f64);
    let layout = Layout::array::<T>(len).map_err(|_| refused())?;
    if layout.size() == 0 {
        return Ok(vec![T::zeroed(); len]);
    }
    // SAFETY: the layout is not empty.
    let start = unsafe { alloc_zeroed(layout) };
    if start.is_null() {
        return Err(refused());
    }
    prefer_huge_pages(start, layout.size());
    // SAFETY: the block is from the global allocator with the layout of `len` items, and zero
    // bytes are a valid `Pod`.
    Ok(unsafe { Vec::from_raw_parts(start.cast(), len, len) })
}

type Filler<'a, T> = dyn Fn(usize, Range<usize>, &mut [T]) + Sync + 'a;

/// A vector that the threads fill together. It is as long as the `shares` in all, and `body` gets
/// the number of each with its part, which starts as zeros.
pub(crate) fn filled<T: Pod + Send>(
    ctx: &Context,
    shares: Vec<Range<usize>>,
    body: &Filler<T>,
) -> Result<Vec<T>> {
    let len = shares.iter().map(Range::len).sum();
    let mut items = reserved::<T>(len)?;
    ctx.map(parts(items.spare_capacity_mut(), shares, 1).enumerate(), |(task, (share, part))| {
        part.fill(MaybeUninit::zeroed());
        // SAFETY: every item has just been written, and zero bytes are a valid `Pod`.
        body(task, share, unsafe { &mut *(&raw mut *part as *mut [T]) });
        Ok(())
    })?;
    // SAFETY: the parts lie end to end from the start, and each task has initialised its own.
    unsafe { items.set_len(len) };
    Ok(items)
}

/// Like [`zeroed`], for a vector that will be written in full: the threads share the page faults.
pub(crate) fn cleared<T: Pod + Send>(ctx: &Context, len: usize) -> Result<Vec<T>> {
    filled(ctx, ctx.split(len, len / 8), &|_, _, _| ())
}

/// Starts to bring the memory at `address` into the cache.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
}

/// How many rows ahead a loop over scattered rows prefetches.
pub(crate) const AHEAD: usize = 8;

/// Prefetches the start of a row. The processor follows a long one by itself.
#[inline(always)]
pub(crate) fn prefetch_row<T>(row: &[T]) {
    row.iter().step_by((64 / size_of::<T>()).max(1)).take(8).for_each(|item| prefetch(item));
}

/// Whether a kernel that touches so many bytes should write its result past the caches. They would not
/// keep it, and would first read every line that is written.
pub(crate) fn outgrows_caches(bytes: usize) -> bool {
    bytes > 32 << 20
}

/// Makes what this thread has written past the caches visible. It must come before any other use of that.
#[inline(always)]
pub(crate) fn finish_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// Advises the system to back a large block of memory that is about to be written with huge pages.
pub fn prepare_for_writing(block: &mut [u8]) {
    prefer_huge_pages(block.as_mut_ptr(), block.len());
}

#[cfg(target_os = "linux")]
fn prefer_huge_pages(start: *mut u8, len: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    if len >= 2 * HUGE_PAGE {
        let skip = start.align_offset(HUGE_PAGE);
        let whole = (len - skip) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the range lies in a live allocation, and this advice changes no contents.
        unsafe { libc::madvise(start.add(skip).cast(), whole, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages(_: *mut u8, _: usize) {}

/// Aligned memory for a result. It starts with arbitrary contents, and is reused when dropped.
#[derive(Debug)]
pub struct Buffer {
    block: Box<[u8]>,
    len: usize,
}

impl Buffer {
    /// Memory for `count` items of `size` bytes.
    pub fn new(count: usize, size: usize) -> Result<Self> {
        check(count as f64, size)?;
        let len = count * size;
        let needed = len + ALIGN;
        let block = match Self::recycled(needed) {
            Some(block) => block,
            None => zeroed(needed)?.into_boxed_slice(),
        };
        Ok(Self { block, len })
    }

    /// The most recently freed block that fits without much waste: it is the warmest.
    fn recycled(needed: usize) -> Option<Box<[u8]>> {
        if needed < SMALLEST_POOLED {
            return None;
        }
        let mut pool = POOL.try_lock().ok()?;
        let fits = needed..=needed + needed / 8;
        let found = pool.iter().rposition(|block| fits.contains(&block.len()))?;
        Some(pool.remove(found))
    }

    fn start(&self) -> usize {
        self.block.as_ptr().addr().wrapping_neg() % ALIGN
    }

    /// The contents as items of `T`.
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.block[self.start()..][..self.len])
    }

    /// The contents as items of `T`, to write.
    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        let start = self.start();
        bytemuck::cast_slice_mut(&mut self.block[start..][..self.len])
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.block.len() < SMALLEST_POOLED || self.block.len() > crate::cache::pool_share() {
            return;
        }
        let Ok(mut pool) = POOL.try_lock() else { return };
        pool.push(std::mem::take(&mut self.block));
        trim(&mut pool, crate::cache::pool_share());
    }
}

fn bytes_of(pool: &[Box<[u8]>]) -> usize {
    pool.iter().map(|block| block.len()).sum()
}

fn trim(pool: &mut Vec<Box<[u8]>>, most: usize) {
    while pool.len() > POOL_BLOCKS || bytes_of(pool) > most {
        pool.remove(0);
    }
}

/// Frees results that wait for reuse, until they take at `most` this many bytes.
pub(crate) fn trim_pool(most: usize) {
    lock_briefly(&POOL).into_iter().for_each(|mut pool| trim(&mut pool, most));
}

/// The bytes of the results that wait for reuse.
pub fn pooled_bytes() -> usize {
    lock_briefly(&POOL).map_or(0, |pool| bytes_of(&pool))
}
