//! Reading and writing sparse tensors: Matrix Market, FROSTT and SciPy's `.npz`.
//!
//! No size that a file states is believed until it has been compared with the length of the file
//! and with the machine's memory.

mod assemble;
mod fault;
mod market;
mod name;
mod text;

use std::path::Path;

use crate::element::DType;
use crate::error::{Result, named};
use crate::executor::Context;
use crate::memory::Buffer;
use crate::structure::Structure;
use name::FileType;

/// Deflate, which gzip and zip use, cannot shrink data by more than this factor.
const DEFLATE_RATIO: u64 = 1032;

/// A tensor that was read from a file: canonical, with duplicates summed and stored zeros kept.
#[derive(Debug)]
pub struct Loaded {
    /// The stored positions. There are no batch or dense dimensions.
    pub structure: Structure,
    /// The element type of the values.
    pub dtype: DType,
    /// The values, of shape [`Structure::values_shape`].
    pub values: Buffer,
}

/// Reads the tensor in the file at `path`, whose extension names the format.
///
/// Text formats give COO, with float64, int64 or complex128 values.
pub fn load(ctx: &Context, path: &Path) -> Result<Loaded> {
    named("load", || match FileType::of(path)? {
        FileType::Market => market::read(ctx, path),
    })
}
