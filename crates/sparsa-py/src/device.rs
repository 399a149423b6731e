//! Programs as device forms, for devices that cannot run our kernels. No form is named here.

use numpy::PyArray1;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyTuple};
use sparsa_base::cache::{Memo, Scale, Slot, Weigh};
use sparsa_base::indices::{Grouped, Index, Indices};
use sparsa_base::{DType, memory, with_indices};
use sparsa_call::Call;
use sparsa_core::program::device::{
    DeviceProgram, DeviceStep, FormField, HostFunction, IndexArray, NumberArray, TermChunk,
    TermList,
};
use sparsa_core::program::{DeviceForm, Program, Type};

use crate::arrays::Strided;
use crate::call::{Ran, run};
use crate::errors::Raise;
use crate::threads::compute;

type Vector<'py, T> = Bound<'py, PyArray1<T>>;

/// The names of the fields of each device form, by the name of the form.
pub fn declared_forms(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    DeviceForm::DECLARED.iter().copied().into_py_dict(py)
}

/// The dictionary in a slot.
fn dictionary<'py>(py: Python<'py>, slot: &Slot) -> Bound<'py, PyDict> {
    if slot.content.get().is_none() {
        // Made first, since allocating may run Python code, which must not happen inside the lock.
        let fresh = PyDict::new(py).unbind();
        slot.content.get_or_init(|| Box::new(fresh));
    }
    let kept = slot.content.get().and_then(|content| content.downcast_ref::<Py<PyDict>>());
    kept.expect("only this function fills a slot").bind(py).clone()
}

/// The `DeviceProgram` of a call, for a device that has the forms that are keys of `forms`.
pub fn lowered<'py>(call: &Call, forms: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyAny>> {
    let (py, program) = (forms.py(), call.program());
    let (kept, key) = (dictionary(py, &program.memo), forms.as_ptr().addr());
    if let Some(pair) = kept.get_item(key)? {
        return pair.get_item(0);
    }
    let DeviceProgram { types, steps, outputs } =
        program.lowered(|name| matches!(forms.contains(name), Ok(true))).raise()?;
    let mut matrix = None;
    if let Some(owner) = call.owner().filter(|_| steps.iter().any(|step| step.on_host.is_some())) {
        let memo = owner.cached("sent", &[], &[], || Ok(Sent(Memo::default()))).raise()?.0;
        matrix = Some((Py::new(py, PyPlanData(memo))?, owner.nnz()));
    }
    let needs_host = steps.iter().any(|step| step.form.is_none());
    let steps = steps.into_iter().map(|step| PyDeviceStep::new(py, step, &types));
    let steps = PyList::new(py, steps.collect::<PyResult<Vec<_>>>()?)?.unbind();
    let (widens, lead, inputs) = (program.widens(), lead(&types), program.inputs().len());
    let made = PyDeviceProgram { steps, outputs, widens, lead, inputs, needs_host, matrix, types };
    let made = made.into_bound_py_any(py)?;
    // Holding the dictionary keeps its address from being reused.
    kept.set_item(key, (&made, forms))?;
    Ok(made)
}

/// The memo of the values of a pattern that have been sent to the host.
#[derive(Clone)]
struct Sent(Memo);

impl Weigh for Sent {
    fn weigh(&self, _: &mut Scale) {}
}

/// The first of the registers of these `types` that has the working dtype.
pub fn lead(types: &[Type]) -> usize {
    types.iter().position(|kind| matches!(kind, Type::Values(_))).unwrap_or(0)
}

/// A program for a device. Its inputs fill the first registers.
#[pyclass(frozen, name = "DeviceProgram", module = "sparsa._core")]
pub struct PyDeviceProgram {
    #[pyo3(get)]
    steps: Py<PyList>,
    /// The register of each output.
    #[pyo3(get)]
    outputs: Vec<usize>,
    /// Whether 16-bit floats are converted to `float32` before the steps, and back after them.
    #[pyo3(get)]
    widens: bool,
    /// The first input that has the working dtype.
    #[pyo3(get)]
    lead: usize,
    /// The number of inputs.
    #[pyo3(get)]
    inputs: usize,
    /// Whether a step has no form.
    #[pyo3(get)]
    needs_host: bool,
    /// If a step may run on the host: a cache of the first sparse operand's pattern, and its entries.
    #[pyo3(get)]
    matrix: Option<(Py<PyPlanData>, usize)>,
    types: Vec<Type>,
}

#[pymethods]
impl PyDeviceProgram {
    /// The shape of the array in a register.
    fn shape(&self, register: usize) -> PyResult<&[usize]> {
        self.types.get(register).map(Type::shape).ok_or_else(|| PyIndexError::new_err(register))
    }
}

/// One step of a `DeviceProgram`.
#[pyclass(frozen, get_all, name = "DeviceStep", module = "sparsa._core")]
pub struct PyDeviceStep {
    /// The name of the form, or `"host"` for a step without one.
    form: &'static str,
    /// The step for the host, if it has no form or its form may decline.
    on_host: Option<Py<PyHostStep>>,
    /// The fields of the form, as keyword arguments.
    fields: Py<PyDict>,
    /// The registers that the step reads.
    inputs: Vec<usize>,
    /// The first of the consecutive registers that the step fills.
    first_output: usize,
    /// The shape of each output.
    shapes: Vec<Py<PyTuple>>,
    /// The inputs that are not needed after this step.
    freed: Vec<usize>,
}

impl PyDeviceStep {
    fn new(py: Python, step: DeviceStep, types: &[Type]) -> PyResult<Self> {
        let DeviceStep { form, on_host, inputs, outputs, freed } = step;
        let name = form.as_ref().map_or("host", DeviceForm::name);
        let on_host = on_host.map(|program| Py::new(py, PyHostStep(program))).transpose()?;
        let (fields, first_output) = (PyDict::new(py), outputs.start);
        for (key, value) in form.into_iter().flat_map(DeviceForm::into_fields) {
            fields.set_item(key, converted(py, value)?)?;
        }
        let shapes = types[outputs].iter().map(|kind| Ok(PyTuple::new(py, kind.shape())?.unbind()));
        let shapes = shapes.collect::<PyResult<_>>()?;
        Ok(Self {
            form: name,
            on_host,
            fields: fields.unbind(),
            inputs,
            first_output,
            shapes,
            freed,
        })
    }
}

/// A step that the host runs. Its first input is an empty array of the working dtype.
#[pyclass(frozen, name = "HostStep", module = "sparsa._core")]
pub struct PyHostStep(Program);

#[pymethods]
impl PyHostStep {
    /// The shape of each output, and its dtype unless that is the working dtype.
    #[getter]
    fn outputs(&self) -> Vec<(&[usize], Option<&'static str>)> {
        let types = self.0.outputs().iter().map(|&output| &self.0.types()[output]);
        let own =
            |kind: &Type| (!matches!(kind, Type::Values(_))).then(|| kind.dtype(DType::F32).name());
        types.map(|kind| (kind.shape(), own(kind))).collect()
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        arrays: Vec<Strided<'py>>,
        residuals: Vec<i64>,
        threads: usize,
    ) -> PyResult<Ran<'py>> {
        run(py, &self.0, &arrays, &residuals, threads)
    }
}

/// A decision of the core on a few numbers. `None` leaves the step to the host.
#[pyclass(frozen, name = "HostFunction", module = "sparsa._core")]
pub struct PyHostFunction(HostFunction);

#[pymethods]
impl PyHostFunction {
    fn __call__(&self, numbers: Vec<f64>) -> PyResult<Option<Vec<f64>>> {
        (self.0.0)(&numbers).raise()
    }
}

fn converted(py: Python, field: FormField) -> PyResult<Py<PyAny>> {
    let base = |memo: &Memo| PyClassInitializer::from(PyPlanData(memo.clone()));
    match field {
        FormField::None => Ok(py.None()),
        FormField::Bool(flag) => flag.into_py_any(py),
        FormField::Signed(number) => number.into_py_any(py),
        FormField::Unsigned(number) => number.into_py_any(py),
        FormField::Float(number) => number.into_py_any(py),
        FormField::Text(text) => text.into_py_any(py),
        FormField::List(items) => {
            let items = items.into_iter().map(|item| converted(py, item));
            items.collect::<PyResult<Vec<_>>>()?.into_py_any(py)
        }
        FormField::Indices(array) => {
            Py::new(py, base(&array.memo).add_subclass(PyIndexArray(array))).map(Py::into_any)
        }
        FormField::Numbers(array) => {
            Py::new(py, base(&array.memo).add_subclass(PyNumberArray(array))).map(Py::into_any)
        }
        FormField::Function(function) => PyHostFunction(function).into_py_any(py),
        FormField::Terms(list) => {
            Py::new(py, base(&list.memo).add_subclass(PyTermList(list))).map(Py::into_any)
        }
    }
}

/// An array of a plan, which is listed on demand, with a cache for its copies on devices.
#[pyclass(frozen, subclass, name = "PlanData", module = "sparsa._core")]
pub struct PyPlanData(Memo);

#[pymethods]
impl PyPlanData {
    /// A dictionary that lives as long as the plan. Its items must not refer to the plan.
    #[getter]
    fn cache<'py>(&self, py: Python<'py>) -> Bound<'py, PyDict> {
        dictionary(py, &self.0)
    }
}

/// Indices into an axis of length `bound`.
#[pyclass(frozen, extends = PyPlanData, name = "IndexArray", module = "sparsa._core")]
pub struct PyIndexArray(IndexArray);

#[pymethods]
impl PyIndexArray {
    #[getter]
    fn bound(&self) -> usize {
        self.0.bound
    }

    /// The indices, in 32 bits if they fit.
    fn read<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        signed(py, &compute(py, 1, |ctx| (self.0.read)(ctx))?, self.0.bound)
    }

    /// The offsets of the groups of equal indices, and the places of their members unless those are in order.
    fn grouped<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyAny>, Option<Bound<'py, PyAny>>)> {
        let Grouped { offsets, order, .. } = compute(py, 1, |ctx| (self.0.grouped)(ctx))?;
        let bound = offsets.at(offsets.len() - 1);
        Ok((
            signed(py, &offsets, bound)?,
            order.map(|order| signed(py, &order, bound)).transpose()?,
        ))
    }
}

/// Indices of at most `bound` as a NumPy array.
fn signed<'py>(py: Python<'py>, indices: &Indices, bound: usize) -> PyResult<Bound<'py, PyAny>> {
    with_indices!(indices, indices => Ok(if i32::try_from(bound).is_ok() {
        let all = memory::collected(indices.iter().map(|at| at.get() as i32)).raise()?;
        PyArray1::from_vec(py, all).into_any()
    } else {
        let all = memory::collected(indices.iter().map(|at| at.get() as i64)).raise()?;
        PyArray1::from_vec(py, all).into_any()
    }))
}

/// Real numbers of a plan.
#[pyclass(frozen, extends = PyPlanData, name = "NumberArray", module = "sparsa._core")]
pub struct PyNumberArray(NumberArray);

#[pymethods]
impl PyNumberArray {
    fn read<'py>(&self, py: Python<'py>) -> PyResult<Vector<'py, f64>> {
        Ok(PyArray1::from_vec(py, (self.0.read)().raise()?))
    }
}

/// The multiplications of a product of sparse matrices.
#[pyclass(frozen, extends = PyPlanData, name = "TermList", module = "sparsa._core")]
pub struct PyTermList(TermList);

#[pymethods]
impl PyTermList {
    /// About `budget` terms as indices into the values of each operand, and the next `start` or `None`.
    fn read<'py>(
        &self,
        py: Python<'py>,
        start: usize,
        budget: usize,
    ) -> PyResult<([Vector<'py, i64>; 3], Option<usize>)> {
        let TermChunk { slots, next } = py.detach(|| (self.0.read)(start, budget)).raise()?;
        Ok((slots.map(|slots| PyArray1::from_vec(py, slots)), next))
    }
}
