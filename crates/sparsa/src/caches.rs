//! The memory that Sparsa keeps for reuse: plans, derived patterns and freed results.

use sparsa_base::{cache, memory};

/// What [`cache_info`] tells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheInfo {
    /// The bytes that the caches hold now.
    pub size: usize,
    /// The most that they may hold.
    pub budget: usize,
}

/// How full the caches are.
pub fn cache_info() -> CacheInfo {
    CacheInfo { size: cache::size(), budget: memory::budget() }
}

/// Limits all caches together to `bytes`. No result depends on it.
///
/// By default the limit is a sixteenth of the machine's memory, and at least 512 MiB.
pub fn set_cache_budget(bytes: usize) {
    cache::set_budget(bytes);
}

/// Frees all that the caches hold. It is computed again where it is needed.
///
/// ```
/// # use sparsa::{DType, Layout, SparseTensor};
/// let a = SparseTensor::eye(1000, 1000, DType::F32, Layout::Csr)?;
/// drop(a.matmul(&a)?);
/// assert!(sparsa::cache_info().size > 0);
/// sparsa::clear_caches();
/// assert_eq!(sparsa::cache_info().size, 0);
/// # Ok::<(), sparsa::Error>(())
/// ```
pub fn clear_caches() {
    cache::clear();
}
