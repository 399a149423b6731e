//! The functions that XLA calls. They never touch Python, and never unwind.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicI64, Ordering};
use std::{ptr, slice};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use sparsa_base::float_mode::DefaultFloatMode;
use sparsa_base::{DType, Error, ErrorKind, Input, Output, Result, shape};

use super::abi;
use super::abi::{CallFrame, Header, Status};
use super::site::Site;

/// XLA writes the number that it gives to our state's type here.
static STATE_TYPE: AtomicI64 = AtomicI64::new(0);

struct StateInfo(abi::TypeInfo);
// SAFETY: its only pointer is null, and nobody writes to it.
unsafe impl Sync for StateInfo {}

static STATE_INFO: StateInfo =
    StateInfo(abi::TypeInfo { header: Header::of::<abi::TypeInfo>(), deleter: release });

/// The addresses that JAX registers, each under the name that JAX has for it.
#[pyfunction]
pub fn xla_capsules(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    let capsules = PyDict::new(py);
    for (name, address) in [
        ("type_id", STATE_TYPE.as_ptr().cast()),
        ("type_info", (&raw const STATE_INFO.0).cast_mut().cast()),
        ("instantiate", instantiate as *mut c_void),
        ("execute", execute as *mut c_void),
    ] {
        // SAFETY: the address is static, and the call returns a new reference or null.
        let capsule = unsafe {
            Bound::from_owned_ptr_or_err(py, pyo3::ffi::PyCapsule_New(address, ptr::null(), None))
        };
        capsules.set_item(name, capsule?)?;
    }
    Ok(capsules)
}

/// Plans the call while XLA builds an executable, and stores the plan as that call's state.
unsafe extern "C" fn instantiate(frame: *mut CallFrame) -> Status {
    let body = |frame: &CallFrame| {
        // SAFETY: the frame is XLA's.
        let [call, patterns] = unsafe { texts(&frame.attributes) }?;
        let mut state = state_of(frame, Box::into_raw(Box::new(Site::new(call, patterns)?)));
        // SAFETY: the state has the type that was registered. XLA hands it to `release` once.
        Ok(unsafe { ((*frame.api).set_state)(&mut state) })
    };
    // SAFETY: XLA passes a valid frame.
    unsafe { answer(frame, STATE_TYPE.load(Ordering::Relaxed), body) }
}

unsafe extern "C" fn release(state: *mut c_void) {
    // SAFETY: `instantiate` made this box, and its executable has no run left.
    drop(unsafe { Box::from_raw(state.cast::<Site>()) });
}

unsafe extern "C" fn execute(frame: *mut CallFrame) -> Status {
    let body = |frame: &CallFrame| {
        let mut state = state_of(frame, ptr::null_mut());
        let mut run =
            abi::RunId { header: Header::of::<abi::RunId>(), context: frame.context, id: 0 };
        // SAFETY: the table of functions lives as long as XLA does.
        let status = unsafe {
            let status = ((*frame.api).get_state)(&mut state);
            if status.is_null() { ((*frame.api).run_id)(&mut run) } else { status }
        };
        if !status.is_null() {
            return Ok(status);
        }
        // SAFETY: `instantiate` stored a site, which outlives the run, as the buffers do.
        let (site, arguments, results) = unsafe {
            (&*state.state.cast::<Site>(), views(&frame.arguments)?, views(&frame.results)?)
        };
        let inputs = arguments.iter().map(|view| {
            // SAFETY: nothing writes to an argument during the call.
            Input::from_bytes(view.dtype, &view.shape, unsafe { &*view.bytes })
        });
        let outputs = results.iter().map(|view| {
            // SAFETY: no aliasing is declared, so each result has memory of its own. A kernel
            // writes every byte before it reads it.
            Output::from_bytes(view.dtype, &view.shape, unsafe { &mut *view.bytes })
        });
        site.run(run.id, inputs.collect::<Result<_>>()?, outputs.collect::<Result<_>>()?)?;
        Ok(ptr::null_mut())
    };
    // SAFETY: XLA passes a valid frame.
    unsafe { answer(frame, 0, body) }
}

fn state_of(frame: &CallFrame, site: *mut Site) -> abi::State {
    abi::State {
        header: Header::of::<abi::State>(),
        context: frame.context,
        stage: abi::INSTANTIATE,
        type_id: STATE_TYPE.as_ptr(),
        state: site.cast(),
    }
}

/// Describes the handler if XLA asks for that. Otherwise runs `body`, and reports how it failed.
///
/// # Safety
/// `frame` is the one that XLA passed.
unsafe fn answer(
    frame: *mut CallFrame,
    state_type: i64,
    body: impl FnOnce(&CallFrame) -> Result<Status>,
) -> Status {
    // SAFETY: the frame and its extension are valid during the call, and an extension of this
    // kind points to metadata for us to fill.
    let frame = unsafe {
        let extension = (*frame).header.extension;
        if !extension.is_null() && (*extension).kind == abi::METADATA_EXTENSION {
            let metadata = &mut *(*extension).metadata;
            metadata.version =
                abi::Version { header: Header::of::<abi::Version>(), numbers: abi::VERSION };
            (metadata.traits, metadata.state_type) = (0, state_type);
            return ptr::null_mut();
        }
        &*frame
    };
    let _mode = DefaultFloatMode::enter();
    let (code, message) = match catch_unwind(AssertUnwindSafe(|| body(frame))) {
        Ok(Ok(status)) => return status,
        Ok(Err(error)) => (code_of(&error), error.to_string()),
        Err(_) => (abi::INTERNAL, "a kernel of Sparsa panicked, which is a bug".into()),
    };
    let message = CString::new(message).unwrap_or_default();
    let mut error =
        abi::NewError { header: Header::of::<abi::NewError>(), message: message.as_ptr(), code };
    // SAFETY: XLA copies the message, and takes over the error that we return.
    unsafe { ((*frame.api).new_error)(&mut error) }
}

fn code_of(error: &Error) -> c_int {
    match error.kind() {
        ErrorKind::Memory { .. } => abi::RESOURCE_EXHAUSTED,
        _ => abi::INVALID_ARGUMENT,
    }
}

/// The two attributes, which XLA lists in the order of their names.
///
/// # Safety
/// `attributes` belongs to the frame of the running call.
unsafe fn texts(attributes: &abi::Attributes) -> Result<[&[u8]; 2]> {
    // SAFETY: each pointer is followed only once the count and kind before it are known.
    unsafe {
        if items(attributes.kinds, attributes.len) == [abi::STRING_ATTRIBUTE; 2] {
            let spans = [0, 1].map(|k| &*(*attributes.items.add(k)).cast::<abi::ByteSpan>());
            return Ok(spans.map(|span| items(span.start, span.len as i64)));
        }
    }
    Err(Error::value("the number of attributes", attributes.len, "two strings are needed"))
}

/// A row-major buffer of XLA's.
struct View {
    dtype: DType,
    shape: Vec<usize>,
    bytes: *mut [u8],
}

/// # Safety
/// `buffers` belongs to the frame of the running call.
unsafe fn views(buffers: &abi::Buffers) -> Result<Vec<View>> {
    let view = |&buffer: &*const abi::Buffer| {
        // SAFETY: XLA lists valid buffers, each with `rank` sizes.
        let (buffer, dims) = unsafe { (&*buffer, items((*buffer).dims, (*buffer).rank)) };
        let dtype = abi::element_type(buffer.dtype)
            .ok_or_else(|| Error::value("XLA's type", buffer.dtype, "it is not supported"))?;
        let shape: Vec<_> = dims.iter().map(|&size| size as usize).collect();
        let len = shape::count(&shape)? * dtype.size();
        let start = if len == 0 { ptr::dangling_mut() } else { buffer.data };
        Ok(View { dtype, shape, bytes: ptr::slice_from_raw_parts_mut(start, len) })
    };
    // SAFETY: the list has `len` items.
    unsafe { items(buffers.items, buffers.len) }.iter().map(view).collect()
}

/// # Safety
/// `start` points to `len` items, unless there are none.
unsafe fn items<'a, T>(start: *const T, len: i64) -> &'a [T] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { slice::from_raw_parts(start, len as usize) } }
}
