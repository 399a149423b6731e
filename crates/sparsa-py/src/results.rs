//! Memory for results that are PyTorch tensors.
//!
//! PyTorch can resize only a storage that it has allocated, so it allocates every result. Page faults on a
//! large new block can cost more than the kernel that fills it. So this module tracks the storages of large
//! results, and reuses the memory of one that is no longer referenced for a new result.
#![allow(unsafe_code)]

use std::sync::Mutex;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sparsa_base::{DType, memory, shape};

use crate::errors::Raise;

/// For smaller results, reuse costs more than the system's allocator does.
const SMALLEST_TRACKED: usize = 256 << 10;
const MOST_TRACKED: usize = 64;
/// A result that is still in use after this many later allocations is no longer tracked.
const LONGEST_WAIT: usize = 1024;

struct Tracked {
    storage: Py<PyAny>,
    bytes: usize,
    /// How many large results have been allocated after this one.
    age: usize,
}

impl Tracked {
    /// Whether Python has no other reference to the storage. A tensor may still use it.
    fn seems_idle(&self, py: Python) -> bool {
        // SAFETY: the object is alive, and the GIL is held.
        unsafe { pyo3::ffi::Py_REFCNT(self.storage.bind(py).as_ptr()) == 1 }
    }
}

/// The tracked storages, oldest first. Only `try_lock` is safe: the lock's holder may need the GIL, or
/// not exist in a child of `fork`.
static TRACKED: Mutex<Vec<Tracked>> = Mutex::new(Vec::new());

fn bytes_of(tracked: &[Tracked]) -> usize {
    tracked.iter().map(|each| each.bytes).sum()
}

/// The bytes of the storages that are available for reuse.
pub fn idle_bytes(py: Python) -> usize {
    let Ok(tracked) = TRACKED.try_lock() else { return 0 };
    tracked.iter().filter(|each| each.seems_idle(py)).map(|each| each.bytes).sum()
}

/// Stops tracking all storages.
pub fn forget() {
    TRACKED.try_lock().into_iter().for_each(|mut tracked| tracked.clear());
}

/// The functions of `sparsa._backends.torch.storage`.
pub struct Allocator {
    empty: Py<PyAny>,
    /// None if this PyTorch cannot move memory between storages.
    recycle: Option<Py<PyAny>>,
    dtypes: Vec<Py<PyAny>>,
    /// The layout of dense tensors.
    strided: Py<PyAny>,
}

impl Allocator {
    pub fn new(module: &Bound<PyAny>, dtypes: impl IntoIterator<Item = DType>) -> PyResult<Self> {
        let torch = module.py().import("torch")?;
        let dtypes = dtypes.into_iter().map(|dtype| Ok(torch.getattr(dtype.name())?.unbind()));
        Ok(Self {
            empty: module.getattr("empty")?.unbind(),
            recycle: module.getattr("recycle")?.extract()?,
            dtypes: dtypes.collect::<PyResult<_>>()?,
            strided: torch.getattr("strided")?.unbind(),
        })
    }

    /// The index of a tensor's dtype among the allocator's dtypes, unless it is sparse or nested.
    pub fn kind_of(&self, tensor: &Bound<PyAny>) -> Option<usize> {
        let (py, get) = (tensor.py(), |name| tensor.getattr(name).ok());
        let is_dense = get(intern!(py, "layout"))?.is(&self.strided)
            && !get(intern!(py, "is_nested"))?.is_truthy().ok()?;
        let dtype = get(intern!(py, "dtype")).filter(|_| is_dense)?;
        self.dtypes.iter().position(|known| dtype.is(known))
    }

    /// Returns an uninitialised tensor and its size in bytes. The dtype is given as its index among the
    /// allocator's dtypes, and its item size.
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
        // The latest storage of this size is the most likely to be in the CPU's cache. Failing that, one of
        // nearly this size is freed, so that the system's allocator can reuse it.
        let is_alike =
            |each: &Tracked| each.bytes.abs_diff(bytes) <= bytes / 8 && each.seems_idle(py);
        let exact = tracked.iter().rposition(|each| each.bytes == bytes && is_alike(each));
        let found = exact.or_else(|| tracked.iter().position(is_alike));
        let storage = tensor.call_method0(intern!(py, "untyped_storage"))?.unbind();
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
