//! Patterns.

use numpy::{PyArray1, PyArray2, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyTuple};
use sparsa_base::{Context, Error, Format, Layout, Operand, Pattern, Structure};

use crate::arguments::argument;
use crate::arrays;
use crate::arrays::{Array, exported, int64};
use crate::errors::Raise;
use crate::handle::Handle;
use crate::indices::{rows, vector};
use crate::threads::compute;

/// Gives a pattern its public wrapper.
pub static WRAP: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
/// Makes a compiler's own kind of array from one of NumPy's.
static CONVERT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// An operand as a pattern, a batch shape and a dense shape; with no pattern, a dense array.
pub type Described<'py> = (Option<Bound<'py, PyPattern>>, Vec<usize>, Vec<usize>);

pub fn operand((pattern, batch, dense): Described) -> Operand {
    match pattern {
        Some(pattern) => {
            Operand::Sparse(Structure { pattern: pattern.get().pattern.clone(), batch, dense })
        }
        None => Operand::Dense(dense),
    }
}

/// Says how the attributes that only a compiler reads are made. It evaluates a native attribute in
/// each call of a graph, where it would trace a Python property once.
#[pyfunction]
pub fn serve_compiler(py: Python, wrap: Py<PyAny>, convert: Py<PyAny>) {
    WRAP.get_or_init(py, || wrap);
    CONVERT.get_or_init(py, || convert);
}

pub fn through<'py>(
    py: Python<'py>,
    function: &PyOnceLock<Py<PyAny>>,
    value: impl IntoPyObject<'py>,
) -> PyResult<Py<PyAny>> {
    let function = function
        .get(py)
        .ok_or_else(|| pyo3::exceptions::PyAttributeError::new_err("no compiler is loaded"))?;
    function.call1(py, (value,))
}

/// The stored positions of a sparse tensor.
#[pyclass(frozen, weakref, name = "Pattern", module = "sparsa._core")]
pub struct PyPattern {
    pub pattern: Pattern,
    handle: PyOnceLock<Py<PyAny>>,
    transposed: PyOnceLock<Py<PyPattern>>,
}

impl From<Pattern> for PyPattern {
    fn from(pattern: Pattern) -> Self {
        Self { pattern, handle: PyOnceLock::new(), transposed: PyOnceLock::new() }
    }
}

type Vector<'py> = Bound<'py, PyArray1<i64>>;

#[pymethods]
impl PyPattern {
    /// The id, layout, shape, block size, count and the shape of the values.
    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let pattern = &self.pattern;
        let [rows, cols] = pattern.blocksize();
        let (shape, stored) =
            (PyTuple::new(py, pattern.shape())?, PyTuple::new(py, pattern.values_shape())?);
        (pattern.id(), pattern.layout().name(), shape, (rows, cols), pattern.nnz(), stored)
            .into_pyobject(py)
    }

    #[getter]
    fn id(&self) -> u64 {
        self.pattern.id()
    }

    /// Its reference, in an array that keeps it alive.
    fn reference<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        arrays::reference(py, Handle::of_pattern(&self.pattern))
    }

    /// All of it, as a saved graph holds it.
    fn in_full<'py>(&self, py: Python<'py>) -> PyResult<Vector<'py>> {
        Ok(PyArray1::from_vec(py, Handle::in_full(&self.pattern).raise()?))
    }

    /// The pattern from either of those, and an object that keeps it findable.
    #[staticmethod]
    fn resolve<'py>(
        py: Python<'py>,
        words: &Bound<'py, PyAny>,
    ) -> PyResult<(Self, Bound<'py, PyAny>)> {
        let (array, list): (Option<Array>, Vec<i64>) = match words.cast::<PyList>() {
            Ok(list) => (None, list.extract()?),
            Err(_) => (Some(words.extract()?), Vec::new()),
        };
        let words =
            array.as_ref().map_or(Ok(&list[..]), |array| array.input()?.as_slice().raise())?;
        let (pattern, handle) = compute(py, 1, |ctx| Handle::resolve(ctx, words))?;
        Ok((pattern.into(), arrays::owner(py, handle)?))
    }

    #[staticmethod]
    fn random(
        shape: &Bound<PyAny>,
        density: &Bound<PyAny>,
        seed: u64,
        threads: usize,
    ) -> PyResult<Self> {
        let (py, density) = (shape.py(), argument("random", "density", density)?);
        let shape: Vec<usize> = argument("random", "shape", shape)?;
        compute(py, threads, |ctx| Pattern::random(ctx, &shape, density, seed)).map(Self::from)
    }

    /// Its reference as the compiler's array.
    #[getter]
    fn handle(&self, py: Python) -> PyResult<&Py<PyAny>> {
        self.handle.get_or_try_init(py, || through(py, &CONVERT, self.reference(py)?))
    }

    /// The public wrapper of its transpose. The native part is kept, and with it the handle:
    /// guards tell arrays apart by address, and would take two short-lived ones for the same.
    #[getter]
    fn transposed(&self, py: Python) -> PyResult<Py<PyAny>> {
        let native = self.transposed.get_or_try_init(py, || {
            Py::new(
                py,
                Self::from(compute(py, 1, |ctx| {
                    sparsa_core::ops::transposed_pattern(ctx, &self.pattern)
                })?),
            )
        })?;
        through(py, &WRAP, native)
    }

    /// The vector that a checkpoint holds.
    fn encoded<'py>(&self, py: Python<'py>, batch_dims: usize) -> PyResult<Vector<'py>> {
        Ok(PyArray1::from_vec(py, self.pattern.encoded(batch_dims).raise()?))
    }

    /// The pattern and the number of batch axes from such a vector, for values of this shape.
    #[staticmethod]
    fn decoded(py: Python, words: Array, values: Vec<usize>) -> PyResult<(Self, usize)> {
        let words = words.input()?.as_slice().raise()?;
        let decoded = compute(py, 1, |ctx| {
            Pattern::decoded(ctx, words, &values).map_err(|error| error.during("Pattern"))
        })?;
        Ok((decoded.0.into(), decoded.1))
    }

    /// The pattern with the coordinates, or else the offsets and indices, that a pickle holds.
    #[staticmethod]
    fn restored(
        layout: &str,
        shape: &Bound<PyAny>,
        blocksize: &Bound<PyAny>,
        arrays: Vec<Array>,
    ) -> PyResult<Self> {
        const NAME: &str = "Pattern";
        let (py, shape) = (shape.py(), argument::<Vec<usize>>(NAME, "shape", shape)?);
        let format = format(layout, argument(NAME, "blocksize", blocksize)?).raise_in(NAME)?;
        let (slices, count) = match (format.layout(), &arrays[..]) {
            (Layout::Coo, [coordinates]) => rows(coordinates.input()?).raise_in(NAME)?,
            (Layout::Coo, _) => {
                return Err(Error::value(
                    "the number of index arrays",
                    arrays.len(),
                    "coo has one",
                ))
                .raise_in(NAME);
            }
            _ => (
                arrays
                    .iter()
                    .map(|array| vector(array.input()?).raise_in(NAME))
                    .collect::<PyResult<_>>()?,
                0,
            ),
        };
        let restored = |ctx: &Context| {
            Pattern::restored(ctx, &shape, format, &slices, count)
                .map_err(|error| error.during(NAME))
        };
        compute(py, 1, restored).map(Self::from)
    }

    fn fingerprint(&self, py: Python) -> u64 {
        py.detach(|| self.pattern.fingerprint())
    }

    fn equals(&self, other: &Self) -> bool {
        self.pattern == other.pattern
    }

    fn indices<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray2<i64>>> {
        let entries = compute(py, 1, |ctx| {
            self.pattern.entries(ctx).map_err(|error| error.during("indices"))
        })?;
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

    /// The positions along `dim` at which something is stored, and the pattern of those alone.
    fn compacted<'py>(
        &self,
        py: Python<'py>,
        dim: usize,
        threads: usize,
    ) -> PyResult<(Vector<'py>, Self)> {
        let (occupied, pattern) = compute(py, threads, |ctx| self.pattern.compacted(ctx, dim))?;
        Ok((exported(py, &occupied)?, pattern.into()))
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
}

/// The format with this layout name and block size.
pub fn format(layout: &str, blocksize: Option<[usize; 2]>) -> sparsa_base::Result<Format> {
    Format::new(layout.parse()?, blocksize.unwrap_or([1, 1]))
}
