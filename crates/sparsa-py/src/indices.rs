//! The index arrays that constructors are given.

use sparsa_base::pattern::IndexSlice;
use sparsa_base::{DType, Error, Input, Result};

/// Row `row` of an array whose rows have `len` indices.
fn indices(array: Input<'_>, row: usize, len: usize) -> Result<IndexSlice<'_>> {
    let range = row * len..(row + 1) * len;
    match array.dtype() {
        DType::I32 => array.as_slice().map(|all| IndexSlice::I32(&all[range])),
        _ => array.as_slice().map(|all| IndexSlice::I64(&all[range])),
    }
}

/// The rows of a COO index array, one for each dimension, and the number of entries.
pub fn rows(array: Input<'_>) -> Result<(Vec<IndexSlice<'_>>, usize)> {
    let &[ndim, len] = array.shape() else {
        return Err(Error::shape("indices", array.shape(), "[sparse_dim, nnz] is needed"));
    };
    Ok(((0..ndim).map(|dim| indices(array, dim, len)).collect::<Result<_>>()?, len))
}

pub fn vector(array: Input<'_>) -> Result<IndexSlice<'_>> {
    match *array.shape() {
        [len] => indices(array, 0, len),
        _ => Err(Error::shape("an index array", array.shape(), "a vector is needed")),
    }
}
