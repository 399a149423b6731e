//! Keeping C code from reading a sparse tensor as a sequence.
#![allow(unsafe_code)]

use std::ffi::c_void;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyType;

/// The start of CPython's type object, which the stable ABI does not declare.
#[repr(C)]
struct TypeHead {
    _object: ffi::PyVarObject,
    /// The fields from `tp_name` to `tp_as_number`.
    _before: [usize; 10],
    /// `tp_as_sequence`, whose first slot is `sq_length`.
    sequence_slots: *mut *mut c_void,
}

/// Removes a class's `__len__` from the sequence protocol, but not from the mapping protocol. Python code
/// cannot do that. `len` works as
/// before, and `PySequence_Size` fails.
///
/// In `x[mask]`, PyTorch treats a sequence with fewer than 32 items as a tuple of indices, and never
/// calls its `__torch_function__`.
#[pyfunction]
pub fn hide_sequence_length(cls: &Bound<PyType>) -> PyResult<()> {
    let size: usize = cls.get_type().getattr("__basicsize__")?.extract()?;
    let start = cls.as_type_ptr();
    // SAFETY: a type object is larger than its head, and the GIL is held. A class made in Python has its
    // slots inside that object. The slot is written only if it lies there and holds what CPython says that
    // `sq_length` is, and CPython treats a null slot as absent.
    unsafe {
        let slot = (*start.cast::<TypeHead>()).sequence_slots;
        let inside = start.addr()..=start.addr() + size - size_of::<usize>();
        if inside.contains(&slot.addr())
            && slot.is_aligned()
            && *slot == ffi::PyType_GetSlot(start, ffi::Py_sq_length)
        {
            *slot = std::ptr::null_mut();
        }
    }
    Ok(())
}
