//! The native part of `sparsa.Pattern`.

use numpy::{PyArray1, PyArray2, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyTuple};
use sparsa_base::pattern::SlidingWindow;
use sparsa_base::{Context, Error, Format, Layout, Operand, Pattern, Structure};

use crate::arguments::argument;
use crate::arrays;
use crate::arrays::{Array, exported, int64};
use crate::errors::Raise;
use crate::handle::Handle;
use crate::indices::{rows, vector};
use crate::threads::compute;

/// The Python function that wraps a native pattern in a `sparsa.Pattern`.
pub static WRAP: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
/// The Python function that converts a NumPy array to a tensor for the compiler.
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

/// Registers the functions behind the attributes `handle`, `transposed` and `incidence`. Those are native
/// because Dynamo reads a native attribute again for each call of a graph, but traces a property only once.
#[pyfunction]
pub fn serve_compiler(py: Python, wrap: Py<PyAny>, convert: Py<PyAny>) {
    WRAP.get_or_init(py, || wrap);
    CONVERT.get_or_init(py, || convert);
}

/// Calls one of the functions that [`serve_compiler`] registered.
pub fn call_registered<'py>(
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
    /// The id, layout, shape, block size, `nnz` and the shape of the values.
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

    /// A [reference](crate::handle) to the pattern, in an array that keeps the pattern alive.
    fn reference<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        arrays::reference(py, Handle::of_pattern(&self.pattern))
    }

    /// The whole pattern, as a saved graph stores it.
    fn in_full<'py>(&self, py: Python<'py>) -> PyResult<Vector<'py>> {
        Ok(PyArray1::from_vec(py, Handle::in_full(&self.pattern).raise()?))
    }

    /// The pattern that `reference` or `in_full` encoded, and an object that keeps references to it valid.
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

    #[staticmethod]
    fn window(sizes: [Bound<PyAny>; 5], threads: usize) -> PyResult<Self> {
        let size = |name, place: usize| argument::<usize>("window_mask", name, &sizes[place]);
        let (n, m) = (size("n", 0)?, size("m", 1)?);
        let (left, right, global_tokens) =
            (size("left", 2)?, size("right", 3)?, size("global_tokens", 4)?);
        let window = SlidingWindow { left, right, global_tokens };
        compute(sizes[0].py(), threads, |ctx| Pattern::window(ctx, n, m, window)).map(Self::from)
    }

    /// A reference to the pattern, as a tensor for the compiler.
    #[getter]
    fn handle(&self, py: Python) -> PyResult<&Py<PyAny>> {
        self.handle.get_or_try_init(py, || call_registered(py, &CONVERT, self.reference(py)?))
    }

    /// The `sparsa.Pattern` of the transpose. Its native part is kept, and with it its `handle`: Dynamo's
    /// guards compare tensors by address, and would confuse two short-lived ones.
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
        call_registered(py, &WRAP, native)
    }

    /// The pattern as the vector that a checkpoint stores.
    fn encoded<'py>(&self, py: Python<'py>, batch_dims: usize) -> PyResult<Vector<'py>> {
        Ok(PyArray1::from_vec(py, self.pattern.encoded(batch_dims).raise()?))
    }

    /// The pattern and the number of batch axes from an `encoded` vector, for values of this shape.
    #[staticmethod]
    fn decoded(py: Python, words: Array, values: Vec<usize>) -> PyResult<(Self, usize)> {
        let words = words.input()?.as_slice().raise()?;
        let decoded = compute(py, 1, |ctx| {
            Pattern::decoded(ctx, words, &values).map_err(|error| error.during("Pattern"))
        })?;
        Ok((decoded.0.into(), decoded.1))
    }

    /// Rebuilds a pickled pattern from its COO coordinates, or from its offsets and indices.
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

    /// The positions along `dim` that have entries, and the pattern without the other positions.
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
