//! The part of XLA's C interface that the handler uses, after `xla/ffi/api/c_api.h`.

use std::ffi::{c_char, c_int, c_void};

use sparsa_base::DType;

/// The version of that header. XLA refuses a handler whose version it no longer supports.
pub const VERSION: [c_int; 2] = [0, 3];

pub const METADATA_EXTENSION: c_int = 1;
pub const INSTANTIATE: c_int = 0;
pub const STRING_ATTRIBUTE: c_int = 4;

pub const INVALID_ARGUMENT: c_int = 3;
pub const RESOURCE_EXHAUSTED: c_int = 8;
pub const INTERNAL: c_int = 13;

/// The type that XLA knows by `code`. Wider unsigned integers wrap exactly as the signed ones do.
pub fn element_type(code: c_int) -> Option<DType> {
    Some(match code {
        1 => DType::Bool,
        2 => DType::I8,
        3 | 7 => DType::I16,
        4 | 8 => DType::I32,
        5 | 9 => DType::I64,
        6 => DType::U8,
        10 => DType::F16,
        11 => DType::F32,
        12 => DType::F64,
        15 => DType::C64,
        16 => DType::BF16,
        18 => DType::C128,
        _ => return None,
    })
}

/// An error that XLA owns, or null.
pub type Status = *mut c_void;

/// The first two fields of most structures.
#[repr(C)]
pub struct Header {
    size: usize,
    pub extension: *mut Extension,
}

impl Header {
    pub const fn of<T>() -> Self {
        Self { size: size_of::<T>(), extension: std::ptr::null_mut() }
    }
}

#[repr(C)]
pub struct Extension {
    size: usize,
    pub kind: c_int,
    next: *mut Extension,
    /// Present only if `kind` is [`METADATA_EXTENSION`].
    pub metadata: *mut Metadata,
}

#[repr(C)]
pub struct Version {
    pub header: Header,
    pub numbers: [c_int; 2],
}

#[repr(C)]
pub struct Metadata {
    size: usize,
    pub version: Version,
    pub traits: u32,
    pub state_type: i64,
}

#[repr(C)]
pub struct TypeInfo {
    pub header: Header,
    pub deleter: unsafe extern "C" fn(*mut c_void),
}

#[repr(C)]
pub struct Buffer {
    header: Header,
    pub dtype: c_int,
    pub data: *mut u8,
    pub rank: i64,
    pub dims: *const i64,
}

/// Arguments or results.
#[repr(C)]
pub struct Buffers {
    header: Header,
    pub len: i64,
    kinds: *const c_int,
    pub items: *const *const Buffer,
}

#[repr(C)]
pub struct ByteSpan {
    pub start: *const u8,
    pub len: usize,
}

#[repr(C)]
pub struct Attributes {
    header: Header,
    pub len: i64,
    pub kinds: *const c_int,
    names: *const c_void,
    pub items: *const *const c_void,
}

#[repr(C)]
pub struct CallFrame {
    pub header: Header,
    pub api: *const Api,
    pub context: *mut c_void,
    stage: c_int,
    pub arguments: Buffers,
    pub results: Buffers,
    pub attributes: Attributes,
}

#[repr(C)]
pub struct NewError {
    pub header: Header,
    pub message: *const c_char,
    pub code: c_int,
}

/// The arguments for setting a state, and for getting it.
#[repr(C)]
pub struct State {
    pub header: Header,
    pub context: *mut c_void,
    pub stage: c_int,
    pub type_id: *mut i64,
    pub state: *mut c_void,
}

#[repr(C)]
pub struct RunId {
    pub header: Header,
    pub context: *mut c_void,
    pub id: i64,
}

#[repr(C)]
pub struct Api {
    header: Header,
    version: Version,
    internal: *const c_void,
    pub new_error: unsafe extern "C" fn(*mut NewError) -> Status,
    unused: [*const c_void; 6],
    pub set_state: unsafe extern "C" fn(*mut State) -> Status,
    pub get_state: unsafe extern "C" fn(*mut State) -> Status,
    more_unused: [*const c_void; 7],
    pub run_id: unsafe extern "C" fn(*mut RunId) -> Status,
}
