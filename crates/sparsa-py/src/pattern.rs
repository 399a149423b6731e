//! Patterns, and the indices that build them.

use numpy::{PyArray1, PyArray2, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sparsa_core::ops::Assembly;
use sparsa_core::plan::{Product, SpmmPlan};
use sparsa_core::{Error, Format, Layout, Pattern, Structure};

use crate::arrays::{Array, exported, int64, tied};
use crate::errors::{Raise, argument};
use crate::plans::PyProduct;
use crate::program::PyProgram;
use crate::threads::compute;

/// The stored positions of a sparse tensor.
#[pyclass(frozen, weakref, name = "Pattern", module = "sparsa._core")]
pub struct PyPattern {
    pub pattern: Pattern,
    #[pyo3(get)]
    id: i64,
}

impl From<Pattern> for PyPattern {
    fn from(pattern: Pattern) -> Self {
        Self { id: pattern.id() as i64, pattern }
    }
}

type Vector<'py> = Bound<'py, PyArray1<i64>>;

#[pymethods]
impl PyPattern {
    /// The layout, shape, block size, count and the shape of the values.
    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let pattern = &self.pattern;
        let [rows, cols] = pattern.blocksize();
        let (shape, stored) =
            (PyTuple::new(py, pattern.shape())?, PyTuple::new(py, pattern.values_shape())?);
        (pattern.layout().name(), shape, (rows, cols), pattern.nnz(), stored).into_pyobject(py)
    }

    /// The id in an array that keeps this pattern alive.
    fn handle<'py>(this: &Bound<'py, Self>) -> Vector<'py> {
        tied(&this.get().id, this.clone().into_any())
    }

    fn fingerprint(&self, py: Python) -> u64 {
        py.detach(|| self.pattern.fingerprint())
    }

    fn equals(&self, other: &Self) -> bool {
        self.pattern == other.pattern
    }

    fn indices<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray2<i64>>> {
        let entries = self.pattern.entries().raise_in("indices")?;
        let shape = [self.pattern.ndim(), entries.len()];
        int64(py, shape[0] * shape[1], entries.coords().iter().flat_map(|coords| coords.iter()))?
            .reshape(shape)
    }

    /// The offsets, or else the indices, of a compressed layout.
    fn compressed<'py>(
        &self,
        py: Python<'py>,
        by_column: bool,
        offsets: bool,
    ) -> PyResult<Vector<'py>> {
        let names = [["col_indices", "crow_indices"], ["row_indices", "ccol_indices"]];
        let lanes = self
            .pattern
            .compressed(by_column)
            .raise_in(names[usize::from(by_column)][usize::from(offsets)])?;
        exported(py, if offsets { lanes.offsets() } else { lanes.indices() })
    }

    /// The dense dimensions of values of this shape.
    fn dense_shape<'py>(
        &self,
        values: Vec<usize>,
        batch_dims: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let count = argument("with_values", "batch_dims", batch_dims)?;
        PyTuple::new(
            batch_dims.py(),
            Structure::new(self.pattern.clone(), &values, count).raise_in("with_values")?.dense,
        )
    }

    /// The product with this matrix, or with its transpose.
    fn product(&self, py: Python, transposed: bool) -> PyResult<PyProduct> {
        let plan = py.detach(|| SpmmPlan::of_blocks(&self.pattern)).raise_in("matmul")?;
        Ok(PyProduct(Product::Spmm(if transposed { plan.transposed() } else { plan })))
    }
}

/// The format with this layout name and block size.
pub fn format(layout: &str, blocksize: Option<[usize; 2]>) -> sparsa_core::Result<Format> {
    Format::new(layout.parse()?, blocksize.unwrap_or([1, 1]))
}

/// Sorted indices that wait for values.
#[pyclass(frozen, name = "Assembly", module = "sparsa._core")]
pub struct PyAssembly {
    assembly: Assembly,
    name: &'static str,
}

#[pymethods]
impl PyAssembly {
    #[staticmethod]
    #[pyo3(signature = (reusable, indices, shape, layout, blocksize, threads=1))]
    fn coordinates(
        py: Python,
        reusable: bool,
        indices: Array,
        shape: &Bound<PyAny>,
        layout: &str,
        blocksize: &Bound<PyAny>,
        threads: usize,
    ) -> PyResult<Self> {
        let name = if reusable { "Assembly" } else { "coo_tensor" };
        let shape: Option<Vec<usize>> = argument(name, "shape", shape)?;
        let format = format(layout, argument(name, "blocksize", blocksize)?).raise_in(name)?;
        let &[ndim, len] = indices.shape() else {
            return Err(Error::shape("indices", indices.shape(), "[sparse_dim, nnz] is needed"))
                .raise_in(name);
        };
        let coords =
            (0..ndim).map(|dim| indices.indices(dim, len)).collect::<PyResult<Vec<_>>>()?;
        let assembly = compute(py, threads, |ctx| {
            Assembly::coordinates(ctx, &coords, len, shape.as_deref(), format)
                .map_err(|error| error.during(name))
        })?;
        Ok(Self { assembly, name })
    }

    #[staticmethod]
    fn compressed(
        py: Python,
        layout: &str,
        arrays: [Array; 2],
        shape: &Bound<PyAny>,
        values: Vec<usize>,
    ) -> PyResult<Self> {
        let layout: Layout = layout.parse().raise()?;
        let name =
            ["coo_tensor", "csr_tensor", "csc_tensor", "bsr_tensor", "bsc_tensor"][layout as usize];
        let shape: Option<Vec<usize>> = argument(name, "shape", shape)?;
        let [offsets, indices] = arrays.each_ref().map(|array| match *array.shape() {
            [len] => array.indices(0, len),
            _ => Err(Error::shape("an index array", array.shape(), "a vector is needed"))
                .raise_in(name),
        });
        let arrays = [offsets?, indices?];
        let assembly = py.detach(|| {
            Assembly::compressed(
                &sparsa_core::Context::default().serial(),
                layout,
                arrays,
                shape.as_deref(),
                &values,
            )
        });
        Ok(Self { assembly: assembly.raise_in(name)?, name })
    }

    #[getter]
    fn pattern(&self) -> PyPattern {
        self.assembly.pattern().clone().into()
    }

    fn program(&self, values: Vec<usize>, batch_dims: &Bound<PyAny>) -> PyResult<PyProgram> {
        let (py, batch_dims) = (batch_dims.py(), argument(self.name, "batch_dims", batch_dims)?);
        compute(py, 0, |ctx| self.assembly.program(ctx, self.name, &values, batch_dims))
            .map(PyProgram)
    }
}
