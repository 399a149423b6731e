//! Reading and writing files.

use std::path::Path;

use sparsa_base::Context;
use sparsa_io::Loaded;

use crate::array::Array;
use crate::{Result, SparseTensor, Tensor};

/// Reads a sparse tensor. The extension names the format: Matrix Market (`.mtx`, `.mm`) or FROSTT
/// (`.tns`), each optionally followed by `.gz`, or SciPy's `.npz`.
///
/// Text formats give COO, with `f64`, `i64` or complex values; a file that holds only a pattern
/// gives `f64` ones.
pub fn load(path: impl AsRef<Path>) -> Result<SparseTensor> {
    let Loaded { structure, dtype, values } = sparsa_io::load(&Context::default(), path.as_ref())?;
    let values = Tensor::constant(Array::new(dtype, &structure.values_shape(), values));
    Ok(SparseTensor::from_parts(structure, values))
}

/// Writes a sparse tensor in the format that the extension names; see [`load`].
pub fn save(path: impl AsRef<Path>, tensor: &SparseTensor) -> Result<()> {
    sparsa_io::save(
        &Context::default(),
        path.as_ref(),
        &tensor.structure,
        tensor.values.array.input()?,
    )
}
