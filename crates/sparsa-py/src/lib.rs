//! The native module of the `sparsa` Python package: `sparsa._core`.
//!
//! `python/sparsa/_core.pyi` states its interface.

mod arguments;
mod arrays;
mod assembly;
mod caches;
mod call;
mod device;
mod dlpack;
mod errors;
mod files;
mod gradcheck;
mod graph;
mod handle;
mod indices;
mod jacobian;
mod operands;
mod pattern;
mod results;
mod sampling;
mod sequence;
mod sparsity;
mod special;
mod tables;
mod tensors;
mod threads;
mod voxels;
mod xla;

// Reading a tensor's metadata and borrowing an array rely on the GIL to keep other threads out.
#[pyo3::pymodule(name = "_core", gil_used = true)]
mod module {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        assembly::PyAssembly,
        caches::{PyCache, cache_info, clear_caches, set_cache_budget},
        call::{PyCall, plan},
        device::{
            PyDeviceProgram, PyDeviceStep, PyHostFunction, PyHostStep, PyIndexArray, PyNumberArray,
            PyPlanData, PyTermList,
        },
        files::{load, save},
        gradcheck::{gradcheck, pattern_changed},
        graph::{PyInferred, infer, restore, takes_indices},
        jacobian::{PyDerivative, PyPlan, checks_are_finished},
        pattern::{PyPattern, serve_compiler},
        sampling::{PyNeighborSampler, partition},
        sequence::hide_sequence_length,
        sparsity::{PyRelation, PySets},
        special::{erf, erfinv},
        tables::{adamw_rows, table_rows},
        tensors::Tensors,
        threads::{share_openmp, simd},
        voxels::voxels,
        xla::{xla_attributes, xla_capsules},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        super::threads::watch_for_forks();
        module.add("DEVICE_FORMS", super::device::declared_forms(module.py())?)?;
        super::jacobian::add_constants(module)?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
