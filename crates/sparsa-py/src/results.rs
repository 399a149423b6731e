//! Memory for results that are PyTorch's tensors.
//!
//! PyTorch can resize only a storage that it has allocated, so it allocates every result. Faulting a large
//! block in again can cost more than the kernel that fills it. So this keeps references to the storages of
//! large results, and gives the memory of one that nothing else holds any more to a new result.
#![allow(unsafe_code)]

use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sparsa_base::{DType, memory, shape};

use crate::errors::Raise;

/// For smaller results, reuse costs more than the system's allocator does.
const SMALLEST_TRACKED: usize = 256 << 10;
const MOST_TRACKED: usize = 64;
/// A result that is still in use after so many later ones is no longer waited for.
const LONGEST_WAIT: usize = 1024;

struct Tracked {
    storage: Py<PyAny>,
    bytes: usize,
    /// How many large results have been allocated since.
    age: usize,
}

impl Tracked {
    /// Whether Python has no other reference to the storage. A tensor may still use it.
    fn seems_idle(&self, py: Python) -> bool {
        // SAFETY: the object is alive, and the GIL is held.
        unsafe { pyo3::ffi::Py_REFCNT(self.storage.bind(py).as_ptr()) == 1 }
    }
}

/// The oldest first. Never waited for: its holder may need the GIL, or be absent in a child of `fork`.
static TRACKED: Mutex<Vec<Tracked>> = Mutex::new(Vec::new());

fn bytes_of(tracked: &[Tracked]) -> usize {
    tracked.iter().map(|each| each.bytes).sum()
}

/// The bytes of the results that wait for reuse.
pub fn idle_bytes(py: Python) -> usize {
    let Ok(tracked) = TRACKED.try_lock() else { return 0 };
    tracked.iter().filter(|each| each.seems_idle(py)).map(|each| each.bytes).sum()
}

/// Lets go of all storages.
pub fn forget() {
    TRACKED.try_lock().into_iter().for_each(|mut tracked| tracked.clear());
}

/// The functions of `sparsa._backends.torch.storage`.
pub struct Allocator {
    empty: Py<PyAny>,
    /// None if this PyTorch cannot move memory between storages.
    recycle: Option<Py<PyAny>>,
    dtypes: Vec<Py<PyAny>>,
}

impl Allocator {
    pub fn new(module: &Bound<PyAny>, dtypes: impl IntoIterator<Item = DType>) -> PyResult<Self> {
        let torch = module.py().import("torch")?;
        let dtypes = dtypes.into_iter().map(|dtype| Ok(torch.getattr(dtype.name())?.unbind()));
        Ok(Self {
            empty: module.getattr("empty")?.unbind(),
            recycle: module.getattr("recycle")?.extract()?,
            dtypes: dtypes.collect::<PyResult<_>>()?,
        })
    }

    /// A tensor with arbitrary contents, and its bytes. The type is given by its place among the
    /// allocator's, and its size.
    pub fn allocate<'py>(
        &self,
        py: Python<'py>,
        operation: &'static str,
        (kind, size): (usize, usize),
        shape: &[usize],
        strides: &[usize],
    ) -> PyResult<(Bound<'py, PyAny>, usize)> {
        memory::check(shape::volume(shape), size).raise_in(operation)?;
        let bytes = shape::count(shape).raise_in(operation)? * size;
        let form = (PyTuple::new(py, shape)?, PyTuple::new(py, strides)?, &self.dtypes[kind]);
        let refused = |_| Err(memory::exhausted(bytes as f64)).raise_in(operation);
        let tensor = self.empty.bind(py).call1(form).or_else(refused)?;
        let recycle = self.recycle.as_ref().filter(|_| bytes >= SMALLEST_TRACKED);
        let Some((recycle, mut tracked)) =
            recycle.and_then(|f| Some((f, TRACKED.try_lock().ok()?)))
        else {
            return Ok((tensor, bytes));
        };
        tracked.retain_mut(|each| {
            each.age += 1;
            each.age < LONGEST_WAIT
        });
        // The latest is the warmest. One of nearly this size goes back to the system's allocator, for that to reuse.
        let is_alike =
            |each: &Tracked| each.bytes.abs_diff(bytes) <= bytes / 8 && each.seems_idle(py);
        let exact = tracked.iter().rposition(|each| each.bytes == bytes && is_alike(each));
        let found = exact.or_else(|| tracked.iter().position(is_alike));
        let storage = tensor.call_method0(pyo3::intern!(py, "untyped_storage"))?.unbind();
        if let Some(old) = found.map(|place| tracked.remove(place)) {
            recycle.bind(py).call1((&storage, old.storage))?;
        }

        let room = memory::pool_share().saturating_sub(memory::pooled_bytes());
        let fits = |all: &[Tracked]| all.len() < MOST_TRACKED && bytes_of(all) + bytes <= room;
        while !fits(&tracked)
            && let Some(idle) = tracked.iter().position(|each| each.seems_idle(py))
        {
            tracked.remove(idle);
        }
        if fits(&tracked) {
            tracked.push(Tracked { storage, bytes, age: 0 });
        }
        Ok((tensor, bytes))
    }
}
