//! Calls: planning them, transforming them, and running them on NumPy's arrays.

use std::sync::Arc;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use sparsa_base::cache::Key;
use sparsa_base::typing::{Conventions, Typing};
use sparsa_base::{DType, Operand, Result};
use sparsa_call::{Call, CallRequest, find_operation};
use sparsa_core::program::{Mode, Program, Residuals, Transform, Type};

use crate::arrays::Strided;
use crate::errors::Raise;
use crate::handle::Handle;
use crate::pattern::{Described, PyPattern};
use crate::threads::compute;
use crate::{arguments, arrays, device, pattern};

/// A program, with the operation and the transforms that made it. Calls are equal when they share
/// one program object.
#[pyclass(frozen, name = "Call", module = "sparsa._core")]
pub struct PyCall(pub Call);

/// Plans the operation `name`, or finds it in the cache. `to_subscript` converts each argument that the
/// operation declares as a subscript.
#[pyfunction]
#[pyo3(signature = (name, operands, arguments, threads, to_subscript = None))]
pub fn plan(
    name: &str,
    operands: Vec<Described>,
    arguments: &Bound<PyDict>,
    threads: usize,
    to_subscript: Option<&Bound<PyAny>>,
) -> PyResult<PyCall> {
    let (py, operation) = (arguments.py(), find_operation(name).raise()?);
    let operands = operands.into_iter().map(pattern::operand).collect();
    CallRequest::new(operation, operands, arguments::bound_any(operation, arguments, to_subscript)?)
        .cached()
        .or_else(|request| compute(py, threads, |ctx| request.plan(ctx)))
        .map(PyCall)
}

/// A handle to the residuals that a run has `left`, if the program has residuals.
pub fn residuals_handle(program: &Program, left: Residuals) -> Option<Arc<Handle>> {
    program.has_residuals().then(|| Handle::of_residuals(left))
}

/// The result of a run in Python: the outputs, and the reference to the residuals.
pub type Ran<'py> = (Vec<Bound<'py, PyAny>>, Option<Bound<'py, PyAny>>);

/// A transposed call, the original inputs that it reads, and those whose cotangents it returns.
type Transpose = (PyCall, Vec<usize>, Vec<usize>);

pub fn dtype_named(name: &str) -> PyResult<DType> {
    let found = DType::from_name(name).or_else(|| DType::from_name(name.strip_prefix('u')?));
    found.ok_or_else(|| PyTypeError::new_err(format!("values of type {name} are not supported")))
}

impl PyCall {
    fn transformed(&self, transform: Transform) -> PyResult<Self> {
        self.0.transformed(transform).map(Self).raise()
    }
}

#[pymethods]
impl PyCall {
    fn __hash__(&self) -> usize {
        Arc::as_ptr(self.0.program()).addr()
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.__hash__() == other.__hash__()
    }

    #[getter]
    fn name(&self) -> &'static str {
        self.0.program().name()
    }

    /// The pattern, batch shape and dense shape of the operation's result, if that is sparse.
    #[getter]
    pub fn result<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let Operand::Sparse(result) = &self.0.planned().result else { return Ok(None) };
        let (batch, dense) = (PyTuple::new(py, &result.batch)?, PyTuple::new(py, &result.dense)?);
        (PyPattern::from(result.pattern.clone()), batch, dense).into_pyobject(py).map(Some)
    }

    /// The shape of each output.
    #[getter]
    fn shapes<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        let program = self.0.program();
        program
            .outputs()
            .iter()
            .map(|&output| PyTuple::new(py, program.types()[output].shape()))
            .collect()
    }

    /// The dtype of each output, or `None` where that is the working dtype.
    #[getter]
    fn dtypes(&self) -> Vec<Option<&'static str>> {
        let program = self.0.program();
        let own = |&output: &usize| match program.types()[output] {
            Type::Fixed(dtype, _) => Some(dtype.name()),
            _ => None,
        };
        program.outputs().iter().map(own).collect()
    }

    /// The input that holds indices, if there is one.
    #[getter]
    fn index_input(&self) -> Option<usize> {
        self.0.program().index_input()
    }

    /// The first input that has the working dtype.
    #[getter]
    fn lead(&self) -> usize {
        device::lead(self.0.program().inputs())
    }

    /// Whether the operation's result may share memory with an operand.
    #[getter]
    fn may_alias(&self) -> bool {
        self.0.operation().properties.may_alias
    }

    /// Whether the caller keeps the residuals of a run, to pass them to later calls.
    #[getter]
    fn keeps_state(&self) -> bool {
        self.0.operation().properties.keeps_state
    }

    /// Whether a framework that is tracing should record its own operations in place of the call.
    #[getter]
    fn inlined_when_traced(&self) -> bool {
        self.0.operation().properties.inlined_when_traced
    }

    /// Whether the program moves no element.
    #[getter]
    fn is_view(&self) -> bool {
        self.0.program().is_view()
    }

    /// Whether any step reads a pattern. A framework can run a call without such steps itself.
    #[getter]
    fn is_sparse(&self) -> bool {
        self.0.program().steps().iter().any(|step| !step.primitive.is_dense())
    }

    #[getter]
    fn is_product(&self) -> bool {
        self.0.planned().is_product
    }

    #[getter]
    fn has_residuals(&self) -> bool {
        self.0.program().has_residuals()
    }

    #[getter]
    fn reads(&self) -> Vec<usize> {
        self.0.signature().map(|signature| signature.reads.clone()).unwrap_or_default()
    }

    #[getter]
    fn yields(&self) -> Vec<usize> {
        self.0.signature().map(|signature| signature.yields.clone()).unwrap_or_default()
    }

    /// The names of the working dtype, to which the operands are converted, and of the result's dtype.
    fn types<'a>(
        &self,
        common: &'a str,
        default_float: &str,
        widest_int: &str,
        sums_as_numpy: bool,
    ) -> PyResult<(&'a str, &'a str)> {
        let conventions = Conventions {
            default_float: dtype_named(default_float)?,
            widest_integer: dtype_named(widest_int)?,
            sums_as_numpy,
        };
        let dtype = dtype_named(common)?;
        let (planned, unsigned) = (self.0.planned(), dtype.name() != common);
        let types = planned.types(dtype, unsigned, conventions).raise()?;
        let [working, result] = types.map(|found| found.map_or(common, |dtype| dtype.name()));
        if planned.typing == Typing::Count && conventions.is_sum_unsigned(dtype, unsigned) {
            return Ok((working, if result == "int64" { "uint64" } else { "uint32" }));
        }
        Ok((working, result))
    }

    fn jvp(&self, moving: Vec<bool>) -> PyResult<Self> {
        self.transformed(Transform::Derivative(Mode::Jvp { moving }, None))
    }

    fn vjp(&self, wanted: Vec<bool>, given: Vec<bool>) -> PyResult<Self> {
        self.transformed(Transform::Derivative(Mode::Vjp { wanted, given }, None))
    }

    fn vmap(&self, size: usize, batched: Vec<bool>) -> PyResult<Self> {
        self.transformed(Transform::Vmap { size, batched })
    }

    /// The transpose of the call in its `linear` inputs, or `None` if it is not linear in them.
    fn transposed(&self, linear: Vec<bool>, given: Vec<bool>) -> PyResult<Option<Transpose>> {
        let found = self.0.transposed(&linear, &given).raise()?;
        Ok(found.map(|(call, signature)| (Self(call), signature.reads, signature.yields)))
    }

    /// The JSON description that a graph stores, with the sizes and patterns that are passed separately.
    fn describe(&self, py: Python) -> PyResult<(String, Vec<usize>, Vec<PyPattern>)> {
        let (description, sizes, patterns) = compute(py, 1, |ctx| self.0.describe(ctx))?;
        Ok((
            description.to_json().raise()?,
            sizes,
            patterns.into_iter().map(PyPattern::from).collect(),
        ))
    }

    /// The program for a device that has the forms that are keys of `forms`. It is cached by the identity
    /// of that dictionary.
    fn lowered<'py>(&self, forms: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyAny>> {
        device::lowered(&self.0, forms)
    }

    /// Keeps residuals in the first pattern's cache, until newer ones replace them or they are evicted.
    fn keep(&self, reference: Vec<i64>) {
        let key = Key { kind: "latest residuals", words: &[] };
        self.0
            .owner()
            .into_iter()
            .for_each(|owner| owner.cache().keep(key, Handle::residuals_of(&reference)));
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        arrays: Vec<Strided<'py>>,
        residuals: Vec<i64>,
        threads: usize,
    ) -> PyResult<Ran<'py>> {
        run(py, self.0.program(), &arrays, &residuals, threads)
    }
}

/// Runs a program on NumPy's arrays, with the residuals that `residuals` refers to.
pub fn run<'py>(
    py: Python<'py>,
    program: &Program,
    arrays: &[Strided<'py>],
    residuals: &[i64],
    threads: usize,
) -> PyResult<Ran<'py>> {
    let inputs = arrays.iter().map(Strided::array).collect();
    let given = Handle::residuals_of(residuals);
    let (outputs, left) = compute(py, threads, |ctx| {
        let (outputs, left) = program.run(ctx, inputs, &given)?;
        let owned = outputs
            .into_iter()
            .map(|output| Ok((output.dtype(), output.shape().to_vec(), output.into_owned(ctx)?)));
        Ok((owned.collect::<Result<Vec<_>>>()?, residuals_handle(program, left)))
    })?;
    let outputs = outputs.into_iter().map(|(dtype, shape, (buffer, strides))| {
        // Several NumPy dtypes map to one of the core's, so an input's dtype is reused.
        let like = arrays.iter().find(|array| array.dtype == dtype).map(Strided::descr);
        let descr = like.map_or_else(|| arrays::descr(py, dtype), Ok)?;
        arrays::owned(buffer, descr, &shape, strides.as_deref())
    });
    Ok((
        outputs.collect::<PyResult<_>>()?,
        left.map(|handle| arrays::reference(py, handle)).transpose()?,
    ))
}
