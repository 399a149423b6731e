//! Converting Python objects to the arguments of operations.

use std::sync::Arc;

use numpy::PyUntypedArray;
use pyo3::exceptions::{PyMemoryError, PyOverflowError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PySlice, PyString, PyTuple};
use sparsa_base::{DType, Input, memory};
use sparsa_call::{Argument, FromArgument, Operation, ParameterKind};

use crate::arrays::Array;
use crate::errors::Raise;

/// No operation takes sequences that are nested more deeply.
const DEEPEST: usize = 3;

/// Converts `value` if it consists only of built-in Python constants, tuples and lists.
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
        Argument::Slice([limit(value, "start")?, limit(value, "stop")?, limit(value, "step")?])
    } else if depth < DEEPEST
        && (value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>())
    {
        let items = value.try_iter().ok()?.map(|item| plain(&item.ok()?, depth + 1));
        Argument::List(items.collect::<Option<_>>()?)
    } else {
        return None;
    })
}

/// The start, stop or step of a slice, clamped to `i64`: it may lie any distance outside the dimension.
fn limit(slice: &Bound<PyAny>, name: &str) -> Option<Option<i64>> {
    let value = slice
        .getattr(name)
        .ok()
        .filter(|value| value.is_none() || value.is_instance_of::<PyInt>())?;
    value.extract().ok().or_else(|| Some(Some(if value.lt(0).ok()? { i64::MIN } else { i64::MAX })))
}

/// Converts any object. One that no operation takes raises its error only when a planner reads it.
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
    // Extracting a sequence reserves memory for all its items, which aborts for a huge `range`.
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

/// Copies an array of booleans or signed indices into an argument. The call outlives the array, and must
/// not see later changes to it.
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

/// Puts the `named` arguments into the declared order of `operation`. `convert` gets each value, or each
/// item of a sequence of subscripts, and whether that is a subscript. If it gives `None`, so does this.
pub fn bound<'py>(
    operation: &'static Operation,
    named: &Bound<'py, PyDict>,
    convert: impl Fn(Bound<'py, PyAny>, bool) -> PyResult<Option<Argument>>,
) -> PyResult<Option<Vec<Argument>>> {
    let mut binder = operation.binder();
    for (name, value) in named {
        let (position, kind) = binder.find(name.cast::<PyString>()?.to_str()?).raise()?;
        let argument = match kind {
            ParameterKind::Subscripts => {
                let items = value.cast::<PyTuple>()?.iter().map(|item| convert(item, true));
                items.collect::<PyResult<Option<_>>>()?.map(Argument::List)
            }
            _ => convert(value, kind == ParameterKind::Subscript)?,
        };
        let Some(argument) = argument else { return Ok(None) };
        binder.bind(position, argument);
    }
    binder.finish().raise().map(Some)
}

/// [`bound`] for any objects. The function `to_subscript` first turns each subscript into a Python
/// constant or a NumPy array.
pub fn bound_any(
    operation: &'static Operation,
    named: &Bound<PyDict>,
    to_subscript: Option<&Bound<PyAny>>,
) -> PyResult<Vec<Argument>> {
    let arguments = bound(operation, named, |value, is_subscript| {
        let value = match to_subscript.filter(|_| is_subscript) {
            Some(function) => function.call1((value,))?,
            None => value,
        };
        any(&value, 0).map(Some)
    })?;
    Ok(arguments.expect("every object converts"))
}

/// Converts an argument, with an error that names the operation, the argument and its value.
pub fn argument<T: FromArgument>(
    operation: &'static str,
    name: &str,
    value: &Bound<PyAny>,
) -> PyResult<T> {
    any(value, 0)?.to(name).raise_in(operation)
}
