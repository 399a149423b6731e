//! Python's objects as the core's arguments.

use std::sync::Arc;

use numpy::PyUntypedArray;
use pyo3::exceptions::{PyMemoryError, PyOverflowError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PySlice, PyString, PyTuple};
use sparsa_base::{DType, Input, memory};
use sparsa_call::{Argument, FromArgument};

use crate::arrays::Array;
use crate::errors::Raise;

/// No operation takes sequences that are nested more deeply.
const DEEPEST: usize = 3;

/// The argument, if it is made of Python's own constants alone.
pub fn plain(value: &Bound<PyAny>, depth: usize) -> Option<Argument> {
    Some(if value.is_none() {
        Argument::None
    } else if let Ok(text) = value.cast::<PyString>() {
        Argument::Text(text.to_str().ok()?.into())
    } else if let Ok(flag) = value.cast::<PyBool>() {
        Argument::Bool(flag.is_true())
    } else if value.is_instance_of::<PyInt>() {
        Argument::Int(value.extract().ok()?)
    } else if let Ok(number) = value.cast::<PyFloat>() {
        Argument::Float(number.value())
    } else if value.is(value.py().Ellipsis()) {
        Argument::Ellipsis {}
    } else if value.is_instance_of::<PySlice>() {
        Argument::Slice([bound(value, "start")?, bound(value, "stop")?, bound(value, "step")?])
    } else if depth < DEEPEST
        && (value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>())
    {
        let items = value.try_iter().ok()?.map(|item| plain(&item.ok()?, depth + 1));
        Argument::List(items.collect::<Option<_>>()?)
    } else {
        return None;
    })
}

/// A bound of a slice, which may be any distance outside the dimension.
fn bound(slice: &Bound<PyAny>, name: &str) -> Option<Option<i64>> {
    let value = slice
        .getattr(name)
        .ok()
        .filter(|value| value.is_none() || value.is_instance_of::<PyInt>())?;
    value.extract().ok().or_else(|| Some(Some(if value.lt(0).ok()? { i64::MIN } else { i64::MAX })))
}

/// Any object. What no operation takes becomes an argument that says so when it is used.
pub fn any(value: &Bound<PyAny>, depth: usize) -> PyResult<Argument> {
    if let Some(plain) = plain(value, depth) {
        return Ok(plain);
    }
    let shown = || value.repr().map(|shown| shown.to_string()).unwrap_or_default();
    let array = match value.is_instance_of::<PyUntypedArray>().then(|| value.extract::<Array>()) {
        Some(Err(error)) if error.is_instance_of::<PyMemoryError>(value.py()) => return Err(error),
        found => found.and_then(Result::ok),
    };
    if let Some(array) = array.filter(|array| matches!(array.dtype, DType::Bool | DType::I64))
        && let Some(argument) = subscript(array.input()?)?
    {
        return Ok(argument);
    }
    if let Ok(flag) = value.extract::<bool>() {
        return Ok(Argument::Bool(flag));
    }
    // Listing a sequence first reserves its length, which a `range` need not have room for.
    if let Ok(len) = value.len() {
        if memory::reserved::<Argument>(len).is_err() {
            return Ok(Argument::Long(len));
        }
        if let (true, Ok(items)) =
            (depth < DEEPEST && !value.hasattr("nnz")?, value.extract::<Vec<Bound<PyAny>>>())
        {
            return items
                .iter()
                .map(|item| any(item, depth + 1))
                .collect::<PyResult<_>>()
                .map(Argument::List);
        }
    }
    Ok(match value.extract::<i64>() {
        Ok(number) => Argument::Int(number),
        Err(error) if error.is_instance_of::<PyOverflowError>(value.py()) => {
            Argument::Huge(value.str()?.to_string())
        }
        Err(_) => value.extract().map_or_else(|_| Argument::Other(shown()), Argument::Float),
    })
}

/// An array of booleans or of signed indices as an argument. A call outlives the array and may not
/// see it change, so this is a copy.
pub fn subscript(array: Input) -> PyResult<Option<Argument>> {
    fn copied<T: Copy, U: From<T>>(items: &[T]) -> PyResult<Arc<Vec<U>>> {
        let mut copy = memory::reserved(items.len()).raise_in("index")?;
        copy.extend(items.iter().map(|&item| U::from(item)));
        Ok(copy.into())
    }
    let shape = array.shape().to_vec();
    Ok(Some(match array.dtype() {
        DType::Bool => Argument::Mask { shape, items: copied(array.bytes())? },
        DType::I32 => Argument::Indices { shape, items: copied(array.as_slice::<i32>().raise()?)? },
        DType::I64 => Argument::Indices { shape, items: copied(array.as_slice::<i64>().raise()?)? },
        _ => return Ok(None),
    }))
}

pub fn all(values: &Bound<PyTuple>) -> PyResult<Vec<Argument>> {
    values.iter().map(|value| any(&value, 0)).collect()
}

/// Converts an argument, with an error that names the operation, the argument and its value.
pub fn argument<T: FromArgument>(
    operation: &'static str,
    name: &str,
    value: &Bound<PyAny>,
) -> PyResult<T> {
    any(value, 0)?.to(name).raise_in(operation)
}
