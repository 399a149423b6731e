//! A framework's own tensors in and out, through DLPack's table of C functions. Going by way of
//! NumPy costs several microseconds more for each tensor.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr;

use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyType};
use sparsa_core::memory::Buffer;
use sparsa_core::{DType, Input};

const VERSION: [u32; 2] = [1, 0];
const HOST: [i32; 2] = [1, 0];
const FLOAT: u8 = 2;

#[repr(C)]
struct Described {
    data: *mut u8,
    device: [i32; 2],
    ndim: i32,
    kind: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// DLPack's managed tensor, followed by what it points to.
#[repr(C)]
struct Owned {
    version: [u32; 2],
    context: *mut c_void,
    free: unsafe extern "C" fn(*mut Owned),
    flags: u64,
    tensor: Described,
    shape: [i64; 2],
    strides: [i64; 2],
    buffer: Buffer,
}

unsafe extern "C" fn free(owned: *mut Owned) {
    // SAFETY: the framework calls this once, with the box that `Tensors::adopt` gave it.
    drop(unsafe { Box::from_raw(owned) });
}

type Adopt = unsafe extern "C" fn(*mut Owned, *mut *mut PyObject) -> c_int;
type Describe = unsafe extern "C" fn(*mut PyObject, *mut Described) -> c_int;

#[repr(C)]
struct Table {
    version: [u32; 2],
    unused: [*const c_void; 3],
    adopt: Option<Adopt>,
    describe: Option<Describe>,
}

/// A vector or a row-major matrix of `f32` or `f64` in the host's memory.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub dtype: DType,
    pub is_vector: bool,
    /// A vector is one column.
    pub shape: [usize; 2],
    bytes: &'a [u8],
}

impl View<'_> {
    /// The first `rank` dimensions, unless the memory is misaligned or those are not all of it.
    pub fn input(&self, rank: usize) -> Option<Input<'_>> {
        Input::from_bytes(self.dtype, &self.shape[..rank], self.bytes).ok()
    }
}

/// The way to and from tensors of some types.
pub struct Tensors {
    types: Vec<Py<PyType>>,
    adopt: Adopt,
    describe: Describe,
}

impl Tensors {
    /// The table that all `types` share, if they have one that we know.
    pub fn of(types: Vec<Bound<PyType>>) -> Option<Self> {
        let capsule = types.first()?.getattr("__dlpack_c_exchange_api__").ok()?;
        let capsule = capsule.cast::<PyCapsule>().ok()?;
        let table = capsule.pointer_checked(Some(c"dlpack_exchange_api")).ok()?.cast::<Table>();
        // SAFETY: a capsule of this name holds a table that lives for ever and starts with its
        // version. The rest is read only if the major version is ours.
        let table = unsafe {
            if table.cast::<u32>().read() != VERSION[0] {
                return None;
            }
            table.as_ref()
        };
        let types = types.into_iter().map(Bound::unbind).collect();
        Some(Self { types, adopt: table.adopt?, describe: table.describe? })
    }

    /// The memory of `tensor`, if it is of one of the types and lies as a [`View`] must.
    pub fn view<'a>(&self, tensor: &'a Bound<PyAny>) -> Option<View<'a>> {
        self.types.iter().find(|kind| kind.as_ptr() == tensor.get_type_ptr().cast())?;
        // SAFETY: zeros are a valid description, and the object is of the table's type. The sizes
        // and strides that it fills in stay valid while the GIL is held.
        let (found, sizes, strides) = unsafe {
            let mut found: Described = std::mem::zeroed();
            if (self.describe)(tensor.as_ptr(), &mut found) != 0 {
                drop(PyErr::take(tensor.py()));
                return None;
            }
            if !matches!(found.ndim, 1 | 2) || found.strides.is_null() {
                return None;
            }
            let axes = |first| std::slice::from_raw_parts(first, found.ndim as usize);
            let (sizes, strides) = (axes(found.shape), axes(found.strides));
            (found, sizes, strides)
        };
        let dtype = match (found.device[0] == HOST[0], found.kind, found.bits, found.lanes) {
            (true, FLOAT, 32, 1) => DType::F32,
            (true, FLOAT, 64, 1) => DType::F64,
            _ => return None,
        };
        let shape = [sizes[0], sizes.get(1).copied().unwrap_or(1)];
        let mut axes = sizes.iter().zip(strides).zip([shape[1], 1]);
        if found.data.is_null()
            || !axes.all(|((&size, &found), needed)| size == 1 || found == needed)
        {
            return None;
        }
        let shape = shape.map(|size| size as usize);
        let len = shape[0] * shape[1] * dtype.size();
        // SAFETY: the elements are contiguous, and the tensor that holds them outlives the slice.
        // As for the framework's own kernels, no other thread may resize it meanwhile.
        let bytes =
            unsafe { std::slice::from_raw_parts(found.data.add(found.byte_offset as usize), len) };
        Some(View { dtype, is_vector: sizes.len() == 1, shape, bytes })
    }

    /// The tensor with the type and rank of `like`, and `rows` rows, that `buffer` holds.
    pub fn adopt<'py>(
        &self,
        py: Python<'py>,
        mut buffer: Buffer,
        like: &View,
        rows: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (bytes, width) = (buffer.as_mut_slice::<u8>(), like.shape[1]);
        assert_eq!(bytes.len(), rows * width * like.dtype.size());
        let tensor = Described {
            data: bytes.as_mut_ptr(),
            device: HOST,
            ndim: if like.is_vector { 1 } else { 2 },
            kind: FLOAT,
            bits: 8 * like.dtype.size() as u8,
            lanes: 1,
            shape: ptr::null(),
            strides: ptr::null(),
            byte_offset: 0,
        };
        let owned = Box::into_raw(Box::new(Owned {
            version: VERSION,
            context: ptr::null_mut(),
            free,
            flags: 0,
            tensor,
            shape: [rows as i64, width as i64],
            strides: [width.max(1) as i64, 1],
            buffer,
        }));
        let mut object = ptr::null_mut();
        // SAFETY: all that the description points to lives in the box, or does not move with it.
        // The framework takes the box over, and gives a new reference or sets an exception.
        unsafe {
            (*owned).tensor.shape = (&raw const (*owned).shape).cast();
            (*owned).tensor.strides = (&raw const (*owned).strides).cast();
            match (self.adopt)(owned, &mut object) {
                0 => Bound::from_owned_ptr_or_err(py, object),
                _ => Err(PyErr::fetch(py)),
            }
        }
    }
}
