//! The limits that every file format shares.

use sparsa_base::error::Result;
use sparsa_base::memory;

/// Deflate, which gzip and zip use, cannot shrink data by more than this factor.
pub const DEFLATE_RATIO: u64 = 1032;
/// The most dimensions that a file may have, which is also the limit of NumPy.
pub const MOST_DIMS: usize = 64;

/// Fails unless there is memory for a compressor or decompressor, which panics if it gets none.
pub fn check_room_for_deflate() -> Result<()> {
    memory::reserved::<u8>(1 << 20).map(|room| drop(std::hint::black_box(room)))
}
