//! Reading and creating NumPy arrays, without copies where their strides allow.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::Arc;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArray1, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use sparsa_base::indices::Indices;
use sparsa_base::memory::Buffer;
use sparsa_base::{DType, Input, memory};
use sparsa_core::program;

use crate::errors::Raise;
use crate::handle::Handle;

/// A contiguous, aligned array, kept alive while its memory is read.
pub struct Array<'py> {
    array: Bound<'py, PyUntypedArray>,
    /// A copy of the shape, since another thread may reshape the array in place while the GIL is released.
    shape: Vec<usize>,
    pub dtype: DType,
}

/// The core's dtype for a NumPy dtype. Unsigned integers wider than a byte map to the signed ones, which
/// wrap identically. NumPy has no bfloat16: it arrives as an extension type, or from PyTorch as a
/// two-byte void.
fn element_type(descr: &Bound<PyArrayDescr>) -> Option<DType> {
    if descr.is_native_byteorder() == Some(false) {
        return None;
    }
    Some(match (descr.kind(), descr.itemsize()) {
        (b'b', 1) => DType::Bool,
        (b'u', 1) => DType::U8,
        (b'i', 1) => DType::I8,
        (b'i' | b'u', 2) => DType::I16,
        (b'i' | b'u', 4) => DType::I32,
        (b'i' | b'u', 8) => DType::I64,
        (b'f', 2) => DType::F16,
        (b'V', 2) => DType::BF16,
        (b'f', 4) => DType::F32,
        (b'f', 8) => DType::F64,
        (b'c', 8) => DType::C64,
        (b'c', 16) => DType::C128,
        _ => return None,
    })
}

impl<'py> FromPyObject<'_, 'py> for Array<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let mut array = object.cast::<PyUntypedArray>()?.to_owned();
        let dtype = element_type(&array.dtype()).ok_or_else(|| {
            PyTypeError::new_err(format!("the type {} is not supported", array.dtype()))
        })?;
        if !array.is_c_contiguous() || !is_aligned(&array, dtype) {
            array = array.call_method0("copy")?.cast_into()?;
        }
        Ok(Self { shape: array.shape().to_vec(), array, dtype })
    }
}

fn is_aligned(array: &Bound<PyUntypedArray>, dtype: DType) -> bool {
    array.is_aligned() && data(array).addr().is_multiple_of(dtype.size().min(8))
}

fn data(array: &Bound<PyUntypedArray>) -> *const u8 {
    // SAFETY: the pointer is to a live array object.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

impl Array<'_> {
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn bytes(&self) -> &[u8] {
        if self.shape.contains(&0) {
            return &[];
        }
        let len = self.shape.iter().product::<usize>() * self.dtype.size();
        // SAFETY: the array is contiguous and outlives the slice. Python code that writes to it
        // meanwhile changes numbers, as it would for NumPy itself, but no index is trusted before
        // it has been copied.
        unsafe { std::slice::from_raw_parts(data(&self.array), len) }
    }

    pub fn input(&self) -> PyResult<Input<'_>> {
        Input::from_bytes(self.dtype, &self.shape, self.bytes()).raise()
    }
}

/// An array with any non-negative strides, kept alive while its memory is read.
pub struct Strided<'py> {
    array: Bound<'py, PyUntypedArray>,
    shape: Vec<usize>,
    /// In elements.
    strides: Vec<usize>,
    pub dtype: DType,
}

/// The dtype and the strides, in elements, of an array that can be read without a copy.
fn usable(array: &Bound<PyUntypedArray>) -> Option<(DType, Vec<usize>)> {
    let dtype = element_type(&array.dtype()).filter(|&dtype| is_aligned(array, dtype))?;
    let elements =
        |&bytes: &isize| usize::try_from(bytes).ok().filter(|bytes| bytes % dtype.size() == 0);
    let strides = array.strides().iter().map(|bytes| Some(elements(bytes)? / dtype.size()));
    Some((dtype, strides.collect::<Option<_>>()?))
}

/// The elements of `array`, whose type and strides are [`usable`].
fn elements<'a>(
    array: &'a Bound<PyUntypedArray>,
    dtype: DType,
    [shape, strides]: [Vec<usize>; 2],
) -> program::Array<'a> {
    let bytes = match program::Array::span(&shape, &strides) * dtype.size() {
        0 => &[],
        // SAFETY: the elements lie in one allocation, whose array outlives the slice. Python code
        // that writes to it meanwhile changes numbers, as it would for NumPy itself.
        len => unsafe { std::slice::from_raw_parts(data(array), len) },
    };
    program::Array::strided(dtype, shape, strides, bytes)
}

/// Whether `object` is exactly a `numpy.ndarray`, not a subclass.
pub fn is_plain(object: &Bound<PyAny>) -> bool {
    // SAFETY: NumPy's type object lives for ever.
    object.get_type_ptr() == unsafe { npyffi::get_type_object(object.py(), NpyTypes::PyArray_Type) }
}

/// The elements of an exact `ndarray` whose `dtype.kind` is among `kinds`, if they can be read without a
/// copy.
pub fn view<'a>(object: &'a Bound<PyAny>, kinds: &[u8]) -> Option<program::Array<'a>> {
    let array = object.cast::<PyUntypedArray>().ok().filter(|array| is_plain(array))?;
    let (dtype, strides) = usable(array).filter(|_| kinds.contains(&array.dtype().kind()))?;
    Some(elements(array, dtype, [array.shape().to_vec(), strides]))
}

impl<'py> FromPyObject<'_, 'py> for Strided<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let array = object.cast::<PyUntypedArray>()?.to_owned();
        if let Some((dtype, strides)) = usable(&array) {
            return Ok(Self { shape: array.shape().to_vec(), array, strides, dtype });
        }
        let Array { array, shape, dtype } = object.extract()?;
        Ok(Self { array, strides: sparsa_base::shape::strides(&shape), shape, dtype })
    }
}

impl<'py> Strided<'py> {
    pub fn descr(&self) -> Bound<'py, PyArrayDescr> {
        self.array.dtype()
    }

    pub fn array(&self) -> program::Array<'_> {
        elements(&self.array, self.dtype, [self.shape.clone(), self.strides.clone()])
    }
}

/// The NumPy dtype for one of the core's.
pub fn descr(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    match dtype {
        // Looking a dtype up by name takes longer than a small kernel.
        DType::F32 => Ok(numpy::dtype::<f32>(py)),
        DType::F64 => Ok(numpy::dtype::<f64>(py)),
        _ => PyArrayDescr::new(py, dtype.name()),
    }
}

/// The `base` object of an array. It owns the array's memory, and the handle that a reference refers to.
#[pyclass(frozen, name = "Handle", module = "sparsa._core")]
struct Memory {
    _buffer: Option<Buffer>,
    _handle: Option<Arc<Handle>>,
}

/// An array that owns `buffer`, with these `strides` or else in row-major order.
pub fn owned<'py>(
    buffer: Buffer,
    descr: Bound<'py, PyArrayDescr>,
    shape: &[usize],
    strides: Option<&[usize]>,
) -> PyResult<Bound<'py, PyAny>> {
    wrapped((buffer, None), descr, shape, strides)
}

fn wrapped<'py>(
    (mut buffer, handle): (Buffer, Option<Arc<Handle>>),
    descr: Bound<'py, PyArrayDescr>,
    shape: &[usize],
    strides: Option<&[usize]>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, bytes) = (descr.py(), buffer.as_mut_slice::<u8>());
    assert_eq!(
        Ok(bytes.len()),
        sparsa_base::shape::count(shape).map(|count| count * descr.itemsize())
    );
    let start = bytes.as_mut_ptr();
    let owner = Bound::new(py, Memory { _buffer: Some(buffer), _handle: handle })?;
    let steps = strides.map(|strides| sparsa_base::shape::distinct_strides(shape, Some(strides)));
    let mut steps: Option<Vec<_>> =
        steps.map(|steps| steps.iter().map(|step| (step * descr.itemsize()) as npy_intp).collect());
    let mut dims: Vec<_> = shape.iter().map(|&size| size as npy_intp).collect();
    // SAFETY: the memory has the array's size, does not move with its buffer, and belongs to the
    // array's base from here on. Both calls take over the reference that they are given.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descr.into_dtype_ptr(),
            dims.len() as c_int,
            dims.as_mut_ptr(),
            steps.as_mut().map_or(std::ptr::null_mut(), Vec::as_mut_ptr),
            start.cast(),
            NPY_ARRAY_WRITEABLE,
            std::ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), owner.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// An object that keeps `handle` alive, and cannot be pickled.
pub fn owner(py: Python<'_>, handle: Arc<Handle>) -> PyResult<Bound<'_, PyAny>> {
    Ok(Bound::new(py, Memory { _buffer: None, _handle: Some(handle) })?.into_any())
}

/// The reference to `handle`, in an array that keeps it alive.
pub fn reference(py: Python<'_>, handle: Arc<Handle>) -> PyResult<Bound<'_, PyAny>> {
    let (words, mut buffer) = (handle.reference(), Buffer::new(3, 8).raise()?);
    buffer.as_mut_slice().copy_from_slice(&words);
    wrapped((buffer, Some(handle)), numpy::dtype::<i64>(py), &[3], None)
}

/// A fresh `int64` array of `values`.
pub fn int64(
    py: Python<'_>,
    len: usize,
    values: impl Iterator<Item = usize>,
) -> PyResult<Bound<'_, PyArray1<i64>>> {
    let mut array = memory::reserved(len).raise()?;
    array.extend(values.map(|value| value as i64));
    Ok(PyArray1::from_vec(py, array))
}

/// A fresh `int64` copy of `indices`.
pub fn exported<'py>(py: Python<'py>, indices: &Indices) -> PyResult<Bound<'py, PyArray1<i64>>> {
    int64(py, indices.len(), indices.iter())
}
