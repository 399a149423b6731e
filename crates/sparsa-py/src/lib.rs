//! The native module of the `sparsa` Python package: `sparsa._core`.
//!
//! `python/sparsa/_core.pyi` states its interface.

mod arrays;
mod dlpack;
mod eager;
mod errors;
mod files;
mod kernel;
mod linalg;
mod pattern;
mod planner;
mod plans;
mod program;
mod subscript;
mod threads;
mod xla;

#[pyo3::pymodule(name = "_core")]
mod module {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        eager::Eager,
        files::{load, save},
        kernel::Kernel,
        linalg::PyLinalg,
        pattern::{PyAssembly, PyPattern},
        planner::plan,
        plans::{PyProduct, PyRemap, PySegments},
        program::PyProgram,
        threads::{share_openmp, simd},
        xla::{Ticket, xla_capsules},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        super::threads::remember_process();
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
