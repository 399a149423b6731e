//! The budget of the caches, and a cache of Python objects that counts towards it.

use std::sync::Arc;

use pyo3::prelude::*;
use sparsa_base::cache::{Cache, Key, Scale, Weigh};
use sparsa_base::{cache, memory};

use crate::results;

/// The bytes that the caches hold, and their budget.
#[pyfunction]
pub fn cache_info(py: Python) -> (usize, usize) {
    (results::idle_bytes(py) + py.detach(cache::size), memory::budget())
}

#[pyfunction]
pub fn set_cache_budget(py: Python, bytes: usize) {
    results::forget();
    py.detach(|| cache::set_budget(bytes));
}

#[pyfunction]
pub fn clear_caches(py: Python) {
    results::forget();
    py.detach(cache::clear);
}

/// A cached Python object, and its size in bytes.
#[derive(Clone)]
struct Kept(Arc<Py<PyAny>>, usize);

impl Weigh for Kept {
    fn weigh(&self, scale: &mut Scale) {
        scale.add(self.1);
    }
}

/// A cache of Python objects. Entries are dropped with it, or evicted when the shared budget is full.
#[pyclass(frozen, name = "Cache", module = "sparsa._core")]
#[derive(Default)]
pub struct PyCache(Cache);

#[pymethods]
impl PyCache {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn find(&self, py: Python, key: Vec<usize>) -> Option<Py<PyAny>> {
        self.0.find::<Kept>(Key { kind: "object", words: &key }).map(|kept| kept.0.clone_ref(py))
    }

    fn keep(&self, py: Python, key: Vec<usize>, value: Py<PyAny>, bytes: usize) {
        py.detach(|| self.0.keep(Key { kind: "object", words: &key }, Kept(value.into(), bytes)));
    }
}
