//! The memory of PyTorch's tensors, through DLPack's table of C functions. Going through
//! NumPy costs several microseconds more for each tensor.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::{ptr, slice};

use dlpk::sys::{
    DLDataType, DLDataTypeCode as Code, DLDeviceType, DLPackExchangeAPI, DLPackVersion, DLTensor,
};
use pyo3::exceptions::PyRuntimeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyType};
use sparsa_base::{DType, memory, shape};
use sparsa_core::program::Array;

use crate::results::Allocator;

const VERSION: DLPackVersion = DLPackVersion { major: 1, minor: 0 };

const TYPES: [(DType, Code); 12] = [
    (DType::F32, Code::kDLFloat),
    (DType::F64, Code::kDLFloat),
    (DType::F16, Code::kDLFloat),
    (DType::BF16, Code::kDLBfloat),
    (DType::C64, Code::kDLComplex),
    (DType::C128, Code::kDLComplex),
    (DType::I64, Code::kDLInt),
    (DType::I32, Code::kDLInt),
    (DType::I16, Code::kDLInt),
    (DType::I8, Code::kDLInt),
    (DType::U8, Code::kDLUInt),
    (DType::Bool, Code::kDLBool),
];

fn dlpack_dtype((dtype, code): (DType, Code)) -> DLDataType {
    DLDataType { code, bits: 8 * dtype.size() as u8, lanes: 1 }
}

/// The position of a tensor's elements in memory.
struct Located {
    dtype: DType,
    shape: Vec<usize>,
    strides: Vec<usize>,
    bytes: *mut [u8],
}

/// Reads and allocates a framework's tensors, if they have one of a few exact Python types.
pub struct Exchange {
    types: Vec<Py<PyType>>,
    allocator: Allocator,
    describe: unsafe extern "C" fn(*mut std::ffi::c_void, *mut DLTensor) -> i32,
}

impl Exchange {
    /// Uses the DLPack table that all `types` share, if they have one of a supported version. `results` is
    /// the module that allocates tensors.
    pub fn of(types: Vec<Bound<PyType>>, results: &Bound<PyAny>) -> Option<Self> {
        let capsule = types.first()?.getattr("__dlpack_c_exchange_api__").ok()?;
        let capsule = capsule.cast::<PyCapsule>().ok()?;
        let table = capsule.pointer_checked(Some(c"dlpack_exchange_api")).ok()?;
        // SAFETY: a capsule of this name holds a table that lives for ever and starts with its
        // version. The rest is read only if the major version is ours.
        let table = unsafe {
            if table.cast::<DLPackVersion>().read().major != VERSION.major {
                return None;
            }
            table.cast::<DLPackExchangeAPI>().as_ref()
        };
        let describe = table.dltensor_from_py_object_no_sync?;
        let allocator = Allocator::new(results, TYPES.map(|entry| entry.0)).ok()?;
        Some(Self { types: types.into_iter().map(Bound::unbind).collect(), allocator, describe })
    }

    /// Whether `object` has exactly one of the types.
    pub fn takes(&self, object: &Bound<PyAny>) -> bool {
        self.types.iter().any(|kind| kind.as_ptr() == object.get_type_ptr().cast())
    }

    /// The dtype of a tensor that has one of the types, and is neither sparse nor nested.
    pub fn dtype_of(&self, tensor: &Bound<PyAny>) -> Option<DType> {
        self.takes(tensor).then(|| Some(TYPES[self.allocator.kind_of(tensor)?].0))?
    }

    /// Where the elements of `tensor` are, if its storage holds them all. FSDP and offloading shrink
    /// storages, and DLPack does not report that.
    fn locate(&self, tensor: &Bound<PyAny>) -> Option<Located> {
        let (found, py) = (self.describe(tensor)?, tensor.py());
        let storage = tensor.call_method0(intern!(py, "untyped_storage")).ok()?;
        let held: usize = storage.call_method0(intern!(py, "nbytes")).ok()?.extract().ok()?;
        let offset: usize =
            tensor.call_method0(intern!(py, "storage_offset")).ok()?.extract().ok()?;
        let end = offset.checked_mul(found.dtype.size())?.checked_add(found.bytes.len())?;
        (found.bytes.is_empty() || end <= held).then_some(found)
    }

    /// Where DLPack says that the elements of `tensor` are, if they are aligned, of a supported dtype, and
    /// in host memory.
    fn describe(&self, tensor: &Bound<PyAny>) -> Option<Located> {
        if !self.takes(tensor) {
            return None;
        }
        let mut found = MaybeUninit::<DLTensor>::zeroed();
        // SAFETY: the object is of the table's type. Its device and type codes may be newer than
        // our enums, so they are compared as numbers first. The sizes and strides stay valid while
        // the GIL is held.
        let (found, shape, strides) = unsafe {
            if (self.describe)(tensor.as_ptr().cast(), found.as_mut_ptr()) != 0 {
                drop(PyErr::take(tensor.py()));
                return None;
            }
            let device = (&raw const (*found.as_ptr()).device.device_type).cast::<u32>().read();
            let code = (&raw const (*found.as_ptr()).dtype.code).cast::<u8>().read();
            if device != DLDeviceType::kDLCPU as u32 || code > Code::kDLBool as u8 {
                return None;
            }
            let found = found.assume_init();
            let axes = |first: *mut i64| match found.ndim as usize {
                0 => Some(Vec::new()),
                _ if first.is_null() => None,
                ndim => {
                    slice::from_raw_parts(first, ndim).iter().map(|&n| n.try_into().ok()).collect()
                }
            };
            (found, axes(found.shape)?, axes(found.strides)?)
        };
        let dtype = TYPES.into_iter().find(|&entry| dlpack_dtype(entry) == found.dtype)?.0;
        let start = found.data.cast::<u8>().wrapping_add(found.byte_offset as usize);
        let bytes = match Array::span(&shape, &strides) * dtype.size() {
            0 => ptr::slice_from_raw_parts_mut(ptr::dangling_mut(), 0),
            _ if found.data.is_null() || !start.addr().is_multiple_of(dtype.size().min(8)) => {
                return None;
            }
            len => ptr::slice_from_raw_parts_mut(start, len),
        };
        Some(Located { dtype, shape, strides, bytes })
    }

    /// The elements of `tensor`, if they can be located.
    pub fn view<'a>(&self, tensor: &'a Bound<PyAny>) -> Option<Array<'a>> {
        let Located { dtype, shape, strides, bytes } = self.locate(tensor)?;
        // SAFETY: the elements lie in one allocation, whose tensor outlives the slice. As for the
        // framework's own kernels, no other thread may resize it meanwhile.
        Some(Array::strided(dtype, shape, strides, unsafe { &*bytes }))
    }

    /// Lets `write` change the memory of `targets` while it reads that of `source`, unless any two overlap.
    /// The caller may hold no view of a target.
    pub fn overwrite<const N: usize, R>(
        &self,
        targets: &[Bound<PyAny>; N],
        source: &Bound<PyAny>,
        write: impl FnOnce([&mut [u8]; N], &[u8]) -> R,
    ) -> Option<R> {
        let located = targets.iter().chain([source]).map(|tensor| Some(self.locate(tensor)?.bytes));
        let all: Vec<_> = located.collect::<Option<_>>()?;
        let mut sorted = all.clone();
        sorted.sort_by_key(|bytes| bytes.addr());
        let are_disjoint = sorted.is_sorted_by(|a, b| a.addr() + a.len() <= b.addr());
        let changed: [_; N] = std::array::from_fn(|k| all[k]);
        // SAFETY: as in `view`, and no two slices overlap.
        are_disjoint.then(|| unsafe { write(changed.map(|bytes| &mut *bytes), &*all[N]) })
    }

    /// Allocates an uninitialised tensor, which may reuse the memory of an earlier result.
    pub fn fresh<'py>(
        &self,
        py: Python<'py>,
        operation: &'static str,
        dtype: DType,
        (shape, strides): (&[usize], Option<&[usize]>),
    ) -> PyResult<Unfilled<'py>> {
        let kind = TYPES.iter().position(|entry| entry.0 == dtype).expect("every type is listed");
        let strides = shape::distinct_strides(shape, strides);
        let (tensor, bytes) =
            self.allocator.allocate(py, operation, (kind, dtype.size()), shape, &strides)?;
        match self.describe(&tensor) {
            Some(found) if found.bytes.len() == bytes => {
                Ok(Unfilled { tensor, bytes: found.bytes })
            }
            _ => Err(PyRuntimeError::new_err("PyTorch allocated a result that cannot be written")),
        }
    }
}

/// An uninitialised result, to which no other code has a reference yet.
pub struct Unfilled<'py> {
    tensor: Bound<'py, PyAny>,
    bytes: *mut [u8],
}

impl<'py> Unfilled<'py> {
    /// The tensor's memory, whose contents are arbitrary.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory belongs to the tensor, of which this is the only holder.
        let bytes = unsafe { &mut *self.bytes };
        memory::prepare_for_writing(bytes);
        bytes
    }

    pub fn into_tensor(self) -> Bound<'py, PyAny> {
        self.tensor
    }
}
