//! Allocation that fails with an error instead of an abort, and a pool of memory for results.
#![allow(unsafe_code)]

mod budget;
mod limit;
mod pool;

use std::alloc::{Layout, alloc_zeroed};
use std::mem::MaybeUninit;
use std::ops::Range;

use bytemuck::Pod;

pub(crate) use self::budget::store_budget;
pub use self::budget::{budget, pool_share};
pub use self::limit::limit;
pub(crate) use self::pool::trim_pool;
pub use self::pool::{Buffer, pooled_bytes};
use crate::error::{Error, ErrorKind, Result};
use crate::executor::{Context, parts};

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
#[inline]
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

/// Collects the items into a vector.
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

/// Resizes a vector, and fills new places with copies of `item`.
pub fn resize<T: Clone>(items: &mut Vec<T>, len: usize, item: T) -> Result<()> {
    reserve(items, len.saturating_sub(items.len()))?;
    items.resize(len, item);
    Ok(())
}

/// Collects items into a vector when their number is not known in advance.
pub fn gathered<T>(mut items: impl Iterator<Item = T>) -> Result<Vec<T>> {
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

/// A vector that is filled in parallel. `shares` are its consecutive parts, and `body` gets the
/// number of a part, its range and its items, which start as zeros.
pub fn filled<T: Pod + Send>(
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
pub fn cleared<T: Pod + Send>(ctx: &Context, len: usize) -> Result<Vec<T>> {
    filled(ctx, ctx.split(len, len / 8), &|_, _, _| ())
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
