//! The budget of the caches.

use pyo3::prelude::*;
use sparsa_core::cache;

/// The bytes that the caches hold, and the most that they may.
#[pyfunction]
pub fn cache_info(py: Python) -> (usize, usize) {
    py.detach(|| (cache::size(), cache::budget()))
}

#[pyfunction]
pub fn set_cache_budget(py: Python, bytes: usize) {
    py.detach(|| cache::set_budget(bytes));
}

#[pyfunction]
pub fn clear_caches(py: Python) {
    py.detach(cache::clear);
}
