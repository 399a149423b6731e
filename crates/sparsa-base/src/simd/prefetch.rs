//! Instructions that control the processor's caches: prefetches, and the fence for non-temporal stores.
#![allow(unsafe_code)]

/// Starts to bring the memory at `address` into the cache.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
}

/// How many rows ahead a loop over scattered rows prefetches.
pub const AHEAD: usize = 8;

/// Prefetches the start of a row. The hardware prefetcher handles the rest of a long row.
#[inline(always)]
pub fn prefetch_row<T>(row: &[T]) {
    row.iter().step_by((64 / size_of::<T>()).max(1)).take(8).for_each(|item| prefetch(item));
}

/// Whether a kernel that touches so many bytes should use non-temporal stores. The caches would not
/// keep its result, and an ordinary store first reads the line that it writes.
#[inline]
pub fn outgrows_caches(bytes: usize) -> bool {
    bytes > 32 << 20
}

/// Orders this thread's non-temporal stores. It must come before any other use of the memory that
/// they wrote.
#[inline(always)]
pub fn finish_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
