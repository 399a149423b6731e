//! The budget of the caches, and a cache of Python's objects within it.

use std::sync::Arc;

use pyo3::prelude::*;
use sparsa_base::cache::{Cache, Key, Scale, Weigh};
use sparsa_base::{cache, memory};

use crate::results;

/// The bytes that the caches hold, and the most that they may.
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

/// An object, and the bytes that it holds.
#[derive(Clone)]
struct Kept(Arc<Py<PyAny>>, usize);

impl Weigh for Kept {
    fn weigh(&self, scale: &mut Scale) {
        scale.add(self.1);
    }
}

/// Objects that live no longer than this one, and only while the budget has room for them.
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
