//! Programs as device forms, for devices that cannot run our kernels. No form is named here.

use numpy::PyArray1;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyTuple};
use sparsa_base::cache::Memo;
use sparsa_core::program::device::{
    DeviceProgram, DeviceStep, FormField, IndexArray, NumberArray, TermChunk, TermList,
};
use sparsa_core::program::{DeviceForm, Program, Type};

use crate::errors::Raise;

type Vector<'py, T> = Bound<'py, PyArray1<T>>;

/// The names of the fields of each device form, by the name of the form.
pub fn declared_forms(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    DeviceForm::DECLARED.iter().copied().into_py_dict(py)
}

/// `program` in the forms that are keys of `forms`, or `None` if a step needs the host.
pub fn lowered(program: &Program, forms: &Bound<PyDict>) -> PyResult<Option<PyDeviceProgram>> {
    let py = forms.py();
    let found = program.lowered(|name| matches!(forms.contains(name), Ok(true))).raise()?;
    let Some(DeviceProgram { types, steps, outputs, widens }) = found else { return Ok(None) };
    let steps = steps.into_iter().map(|step| PyDeviceStep::new(py, step, &types));
    let steps = PyList::new(py, steps.collect::<PyResult<Vec<_>>>()?)?.unbind();
    Ok(Some(PyDeviceProgram { steps, outputs, widens, types }))
}

/// The first of the registers of these `types` that has the working dtype.
pub fn lead(types: &[Type]) -> usize {
    types.iter().position(|kind| matches!(kind, Type::Values(_))).unwrap_or(0)
}

/// A program whose steps are all device forms. Its inputs fill the first registers.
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
    types: Vec<Type>,
}

#[pymethods]
impl PyDeviceProgram {
    /// The first input that has the working dtype.
    #[getter]
    fn lead(&self) -> usize {
        lead(&self.types)
    }

    /// The shape of the array in a register.
    fn shape(&self, register: usize) -> PyResult<&[usize]> {
        self.types.get(register).map(Type::shape).ok_or_else(|| PyIndexError::new_err(register))
    }
}

/// One step of a `DeviceProgram`.
#[pyclass(frozen, get_all, name = "DeviceStep", module = "sparsa._core")]
pub struct PyDeviceStep {
    /// The name of the form.
    form: &'static str,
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
        let DeviceStep { form, inputs, outputs, freed } = step;
        let (name, fields, first_output) = (form.name(), PyDict::new(py), outputs.start);
        for (key, value) in form.into_fields() {
            fields.set_item(key, converted(py, value)?)?;
        }
        let shapes = types[outputs].iter().map(|kind| Ok(PyTuple::new(py, kind.shape())?.unbind()));
        let shapes = shapes.collect::<PyResult<_>>()?;
        Ok(Self { form: name, fields: fields.unbind(), inputs, first_output, shapes, freed })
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
        // Made first, since allocating may run Python code, which must not happen inside the lock.
        let fresh = PyDict::new(py).unbind();
        let kept = self.0.content.get_or_init(|| Box::new(fresh)).downcast_ref::<Py<PyDict>>();
        kept.expect("only this method fills a memo").bind(py).clone()
    }

    /// Counts bytes that have been put in the cache against the budget of all caches.
    fn grew(&self, bytes: usize) {
        self.0.grew(bytes);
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

    fn read<'py>(&self, py: Python<'py>) -> PyResult<Vector<'py, i64>> {
        Ok(PyArray1::from_vec(py, (self.0.read)().raise()?))
    }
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
