//! Reading and writing sparse tensors: Matrix Market, FROSTT, SciPy's `.npz`, and checkpoints.
//!
//! This crate serves the `sparsa` crate and the Python package; it is not a stable API.
//!
//! No size that a file states is believed until it has been compared with the length of the file
//! and with the machine's memory.

mod assemble;
pub mod checkpoint;
mod fault;
mod flatten;
mod frostt;
mod limits;
mod market;
mod name;
mod npz;
mod replace;
mod text;

use std::path::Path;

pub use assemble::Loaded;
use limits::MOST_DIMS;
use name::FileType;
use sparsa_base::array::Input;
use sparsa_base::error::{Error, Result, named};
use sparsa_base::executor::Context;
use sparsa_base::float_mode::DefaultFloatMode;
use sparsa_base::structure::Structure;
use text::Lines;

/// Reads the tensor in the file at `path`, whose extension names the format.
///
/// Text formats give COO, with float64, int64 or complex128 values. An `.npz` file keeps its
/// element type, and its layout if that is CSR, CSC or BSR.
pub fn load(ctx: &Context, path: &Path) -> Result<Loaded> {
    let _mode = DefaultFloatMode::enter();
    named("load", || match FileType::of(path)? {
        FileType::Market { .. } => Lines::parse(path, |lines| market::read(ctx, lines)),
        FileType::Frostt { .. } => Lines::parse(path, |lines| frostt::read(ctx, lines)),
        FileType::Npz => npz::read(ctx, path),
    })
}

/// Writes the tensor with this `structure` and these `values` in the format that the extension of
/// `path` names. If that fails, a file that was at `path` stays as it was.
///
/// Batch and dense dimensions are written as sparse ones. Every value is written exactly, except
/// that text keeps only the sign of a NaN.
pub fn save(ctx: &Context, path: &Path, structure: &Structure, values: Input) -> Result<()> {
    let _mode = DefaultFloatMode::enter();
    named("save", || {
        let file_type = FileType::of(path)?;
        let needed = structure.values_shape();
        if values.shape() != needed {
            return Err(Error::shape("values", values.shape(), format!("{needed:?} is needed")));
        }
        if structure.ndim() > MOST_DIMS {
            let expected = format!("a file holds at most {MOST_DIMS} dimensions");
            return Err(Error::shape("the tensor", &structure.shape(), expected));
        }
        match file_type {
            FileType::Market { gzip } => market::write(ctx, path, gzip, structure, values),
            FileType::Frostt { gzip } => frostt::write(ctx, path, gzip, structure, values),
            FileType::Npz => npz::write(ctx, path, structure, values),
        }
    })
}
