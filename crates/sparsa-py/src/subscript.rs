//! Python's index expressions as the core's.

use pyo3::exceptions::{PyIndexError, PyOverflowError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyInt, PySlice};
use sparsa_core::ops::Subscript;
use sparsa_core::{DType, memory};

use crate::arrays::Array;
use crate::errors::{Raise, argument};

fn as_array<'py>(item: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    item.py().import("sparsa._indices")?.call_method1("subscript_array", (item,))
}

fn copied<T: Copy>(items: &[T]) -> PyResult<Vec<T>> {
    let mut copy = memory::reserved(items.len()).raise_in("index")?;
    copy.extend_from_slice(items);
    Ok(copy)
}

/// A bound of a slice, which may be any distance outside the dimension.
fn bound(slice: &Bound<PyAny>, name: &str) -> PyResult<Option<i64>> {
    let value = slice.getattr(name)?;
    match value.extract::<Option<i64>>() {
        Err(error) if error.is_instance_of::<PyOverflowError>(slice.py()) => {
            Ok(Some(if value.lt(0)? { -i64::MAX - 1 } else { i64::MAX }))
        }
        // A traced number is refused in the same words as a traced array.
        Err(_) => match as_array(&value) {
            Err(error) if error.is_instance_of::<PyValueError>(slice.py()) => Err(error),
            _ => argument("index", name, &value),
        },
        found => found,
    }
}

pub fn subscript(item: &Bound<PyAny>) -> PyResult<Subscript> {
    let py = item.py();
    if item.is_none() {
        return Ok(Subscript::NewAxis);
    }
    if item.is(py.Ellipsis()) {
        return Ok(Subscript::Ellipsis);
    }
    if item.is_instance_of::<PyInt>() && !item.is_instance_of::<PyBool>() {
        return argument("index", "an index", item).map(Subscript::At);
    }
    if item.is_instance_of::<PySlice>() {
        let step = bound(item, "step")?.unwrap_or(1);
        return Ok(Subscript::Slice {
            start: bound(item, "start")?,
            stop: bound(item, "stop")?,
            step,
        });
    }
    let converted = as_array(item)?;
    let array: Array = converted.extract()?;
    let shape = array.shape().to_vec();
    match array.dtype {
        DType::Bool => Ok(Subscript::Mask { shape, flags: copied(array.bytes())? }),
        DType::I64 => {
            Ok(Subscript::Array { shape, indices: copied(array.input()?.as_slice().raise()?)? })
        }
        other => {
            Err(PyIndexError::new_err(format!("index: an array of {other} cannot be an index")))
        }
    }
}
