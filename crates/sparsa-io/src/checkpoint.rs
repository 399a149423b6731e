//! Checkpoints: named dense arrays in a safetensors file.
//!
//! The file's metadata has the format version under `sparsa`. A file without it, such as one from
//! PyTorch, is read as version 1. The format lacks complex128, so such an array is stored as float64
//! with a last axis of two parts, and `:complex128` after its name.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use sparsa_base::error::Result;
use sparsa_base::{DType, memory};

use crate::{fault, replace};

const VERSION: [&str; 2] = ["sparsa", "1"];
const COMPLEX: &str = ":complex128";
const DTYPES: [(DType, Dtype); 11] = [
    (DType::Bool, Dtype::BOOL),
    (DType::U8, Dtype::U8),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::C64, Dtype::C64),
];

/// One array of a checkpoint.
#[derive(Debug, Clone, Copy)]
pub struct Entry<'a> {
    /// Its key in the file.
    pub name: &'a str,
    /// Its element type.
    pub dtype: DType,
    /// Its shape.
    pub shape: &'a [usize],
    /// Its elements in row-major order, at any alignment.
    pub bytes: &'a [u8],
}

/// Writes entries with distinct names. If that fails, a file that was at `path` stays as it was.
pub fn write(path: &Path, entries: &[Entry]) -> Result<()> {
    let refused = |error: SafeTensorError| fault::malformed(path, None, error.to_string());
    if entries.iter().any(|entry| entry.name == "__metadata__" || entry.name.ends_with(COMPLEX)) {
        let reason = format!("a name cannot be `__metadata__` or end in `{COMPLEX}`");
        return Err(fault::malformed(path, None, reason));
    }
    let views = entries.iter().map(|&Entry { name, dtype, shape, bytes }| {
        let (name, dtype, shape) = match DTYPES.iter().find(|pair| pair.0 == dtype) {
            Some(&(_, stored)) => (name.to_owned(), stored, shape.to_vec()),
            None => (format!("{name}{COMPLEX}"), Dtype::F64, [shape, &[2]].concat()),
        };
        Ok((name, TensorView::new(dtype, shape, bytes).map_err(refused)?))
    });
    let views = views.collect::<Result<Vec<_>>>()?;
    memory::check(entries.iter().map(|entry| entry.bytes.len() as f64).sum(), 1)?;
    let metadata = HashMap::from([VERSION.map(String::from).into()]);
    let bytes = safetensors::serialize(views, Some(metadata)).map_err(refused)?;
    replace::replace(path, |mut file| {
        file.write_all(&bytes).map_err(|error| fault::system(path, error))
    })
}

/// Gives each entry of the file at `path` to `take`.
pub fn read(path: &Path, mut take: impl FnMut(Entry) -> Result<()>) -> Result<()> {
    let malformed = |reason: String| fault::malformed(path, None, reason);
    let bytes = fs::read(path).map_err(|error| fault::system(path, error))?;
    let (header, metadata) = SafeTensors::read_metadata(&bytes).map_err(|error| {
        malformed(format!("it is not a safetensors file, or is damaged or cut short ({error})"))
    })?;
    let [key, version] = VERSION;
    let stated = metadata.metadata().as_ref().and_then(|all| all.get(key));
    if let Some(stated) = stated.filter(|&stated| stated != version) {
        let stated = fault::quoted(stated.as_bytes());
        return Err(malformed(format!("its format is {stated}, and this Sparsa reads {version}")));
    }
    let data = &bytes[size_of::<u64>() + header..];
    for (name, info) in metadata.tensors() {
        let known = DTYPES.iter().find(|pair| pair.1 == info.dtype).map(|pair| pair.0);
        let (name, dtype, shape) = match (name.strip_suffix(COMPLEX), known, &info.shape[..]) {
            (Some(name), Some(DType::F64), [shape @ .., 2]) => (name, DType::C128, shape),
            (_, Some(dtype), shape) => (name.as_str(), dtype, shape),
            (_, None, _) => {
                let name = fault::quoted(name.as_bytes());
                return Err(malformed(format!(
                    "{name} has type {}, which Sparsa lacks",
                    info.dtype
                )));
            }
        };
        take(Entry { name, dtype, shape, bytes: &data[info.data_offsets.0..info.data_offsets.1] })?;
    }
    Ok(())
}
