//! Kernels inside programs that XLA compiles.
//!
//! A program names a kernel by the number of a [`Ticket`]. While XLA builds the executable, the
//! handler trades that number for a share in the kernel, which the executable then owns. So a plan
//! lives until the last run has finished, whatever Python has dropped by then.

mod abi;
mod handler;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;

use crate::kernel::Kernel;
pub use handler::xla_capsules;

fn issued() -> MutexGuard<'static, BTreeMap<i64, Kernel>> {
    static ISSUED: Mutex<BTreeMap<i64, Kernel>> = Mutex::new(BTreeMap::new());
    ISSUED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A number that stands for a kernel while this object lives, and never for another.
#[pyclass(frozen, module = "sparsa._core")]
pub struct Ticket {
    #[pyo3(get)]
    number: i64,
}

#[pymethods]
impl Ticket {
    #[new]
    fn new(kernel: &Kernel) -> Self {
        static NEXT: AtomicI64 = AtomicI64::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        issued().insert(number, kernel.clone());
        Self { number }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        issued().remove(&self.number);
    }
}
