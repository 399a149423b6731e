//! Buffers for results. Freed ones are kept in a pool, so that the next call takes no page faults.

use std::sync::Mutex;

use bytemuck::Pod;

use super::{check, pool_share, zeroed};
use crate::error::Result;
use crate::lock::lock_briefly;

/// Results start on a cache line, so that no vector load of a full row straddles two.
const ALIGN: usize = 64;
/// The allocator recycles smaller blocks by itself; larger ones go back to the system, and
/// faulting them in again can cost more than the kernel that fills them.
const SMALLEST_POOLED: usize = 32 << 10;
const POOL_BLOCKS: usize = 32;

/// Freed results, the oldest first. Nothing blocks on this lock, since a child of `fork` may
/// inherit it locked.
static POOL: Mutex<Vec<Box<[u8]>>> = Mutex::new(Vec::new());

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

    /// The most recently freed block that fits without much waste, which is the likeliest to be in
    /// the cache.
    fn recycled(needed: usize) -> Option<Box<[u8]>> {
        if needed < SMALLEST_POOLED {
            return None;
        }
        let mut pool = POOL.try_lock().ok()?;
        let fits = needed..=needed + needed / 8;
        let found = pool.iter().rposition(|block| fits.contains(&block.len()))?;
        Some(pool.remove(found))
    }

    #[inline]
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
        if self.block.len() < SMALLEST_POOLED || self.block.len() > pool_share() {
            return;
        }
        let Ok(mut pool) = POOL.try_lock() else { return };
        pool.push(std::mem::take(&mut self.block));
        trim(&mut pool, pool_share());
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
