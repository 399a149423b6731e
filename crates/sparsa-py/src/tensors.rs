//! The fast path: planning and running a call directly on a framework's tensors, in one native call.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple, PyType};
use sparsa_base::memory::Buffer;
use sparsa_base::{DType, Operand, shape};
use sparsa_call::{Call, find_operation};
use sparsa_core::ops::Storage;
use sparsa_core::program::{Array, Mode, Residuals, Transform};

use crate::call::{PyCall, Ran, residuals_handle};
use crate::dlpack::{Exchange, Unfilled};
use crate::errors::Raise;
use crate::handle::Handle;
use crate::operands::{Form, Named, sizes};
use crate::threads::compute;
use crate::{arrays, pattern};

pub type Tensor<'py> = Bound<'py, PyAny>;

/// The fast path for one framework. Each method returns `None` unless its tensors are ordinary ones in
/// host memory.
#[pyclass(frozen, module = "sparsa._core")]
pub struct Tensors {
    /// Access to the framework's tensors, or `None` for NumPy's floating-point and complex arrays.
    exchange: Option<Exchange>,
    /// Predicates for tensors whose storage cannot be read directly.
    unreadable_tests: Vec<Py<PyAny>>,
    /// The Python function that gives the outputs of a call that moves no element.
    viewed: Py<PyAny>,
}

/// Has `record` attach the `outputs` of a call to PyTorch's autograd, if an input requires a gradient.
/// Its first argument has the fields of `Recording` in `_backends/torch/autograd.py`.
fn recorded<'py>(
    record: &Bound<'py, PyAny>,
    call: &Call,
    tensors: Vec<Tensor<'py>>,
    (mut outputs, left): Ran<'py>,
) -> PyResult<Tensor<'py>> {
    let (py, mut wanted) = (record.py(), Vec::with_capacity(tensors.len()));
    for tensor in &tensors {
        wanted.push(tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()?);
    }
    if !wanted.contains(&true) {
        return Ok(outputs.swap_remove(0));
    }
    let mode = Mode::Vjp { wanted, given: vec![true; outputs.len()] };
    let vjp = call.transformed(Transform::Derivative(mode, None)).raise()?;
    let mut saved = vec![match left {
        Some(left) => py.import("torch")?.call_method1("from_numpy", (left,))?,
        None => py.None().into_bound(py),
    }];
    for &place in vjp.signature().iter().flat_map(|signature| &signature.reads) {
        saved.push(tensors.get(place).unwrap_or_else(|| &outputs[place - tensors.len()]).clone());
    }
    let (saved, outputs) = (PyTuple::new(py, saved)?, PyTuple::new(py, outputs)?);
    let recording = (PyCall(call.clone()), PyCall(vjp), false, saved, py.None(), outputs);
    let mut arguments = tensors;
    arguments.insert(0, recording.into_pyobject(py)?.into_any());
    record.call1(PyTuple::new(py, arguments)?)?.get_item(0)
}

/// The dtype, shape and storage of a PyTorch tensor by its attributes, which the wrapper of a transform
/// and a tensor on a device have too.
fn outline(exchange: &Exchange, tensor: &Tensor) -> Option<(DType, Vec<usize>, Storage)> {
    let py = tensor.py();
    let dtype = exchange.dtype_of(tensor)?;
    let is_contiguous = tensor.call_method0(intern!(py, "is_contiguous")).ok()?.is_truthy().ok()?;
    let strides = sizes(&tensor.call_method0(intern!(py, "stride")).ok()?)?;
    let shape = sizes(&tensor.getattr(intern!(py, "shape")).ok()?)?;
    let storage = Storage::of(&shape, (!is_contiguous).then_some(&strides));
    Some((dtype, shape, storage))
}

impl Tensors {
    pub fn takes(&self, object: &Tensor) -> bool {
        self.exchange.as_ref().map_or_else(|| arrays::is_plain(object), |own| own.takes(object))
    }

    pub fn exchange(&self) -> Option<&Exchange> {
        self.exchange.as_ref()
    }

    pub fn view<'a>(&self, tensor: &'a Tensor) -> Option<Array<'a>> {
        let Some(exchange) = &self.exchange else { return arrays::view(tensor, b"fc") };
        let is_plain = |test: &Py<PyAny>| {
            test.bind(tensor.py()).call1((tensor,)).is_ok_and(|is| !is.is_truthy().unwrap_or(true))
        };
        let is_readable = exchange.takes(tensor) && self.unreadable_tests.iter().all(is_plain);
        let is_conjugate = || {
            let flag = tensor.call_method0(intern!(tensor.py(), "is_conj"));
            flag.and_then(|flag| flag.is_truthy()).unwrap_or(true)
        };
        let array = is_readable.then(|| exchange.view(tensor))??;
        (!(array.dtype().is_complex() && is_conjugate())).then_some(array)
    }

    fn views<'a>(&self, tensors: &'a [Tensor]) -> Option<Vec<Array<'a>>> {
        let mut views = Vec::with_capacity(tensors.len());
        for tensor in tensors {
            views.push(self.view(tensor)?);
        }
        Some(views)
    }

    /// [`Self::views`] for NumPy's arrays, if the operation `name` takes the last as indices.
    fn views_with_index<'a>(&self, name: &str, tensors: &'a [Tensor]) -> Option<Vec<Array<'a>>> {
        let takes_indices = find_operation(name).ok()?.properties.takes_indices;
        let (index, others) =
            tensors.split_last().filter(|_| takes_indices && self.exchange.is_none())?;
        let mut views = self.views(others)?;
        views.push(self.index_array(index)?);
        Some(views)
    }

    fn finish<'py>(
        &self,
        py: Python<'py>,
        call: &Call,
        inputs: Vec<Array>,
        given: &Residuals,
        threads: usize,
    ) -> PyResult<Ran<'py>> {
        let program = call.program();
        let (working, placements) = (program.working_type(&inputs).raise()?, program.placements());
        let forms = program.outputs().iter().zip(&placements).map(|(&register, placement)| {
            let kind = &program.types()[register];
            (kind.dtype(working), kind.shape(), placement.strides.as_deref())
        });
        let run = |places: Vec<&mut [u8]>| {
            let places = placements.iter().cloned().zip(places).collect();
            compute(py, threads, |ctx| program.run_placed(ctx, inputs, given, places))
        };
        let mut outputs = Vec::with_capacity(placements.len());
        let left;
        if let Some(exchange) = &self.exchange {
            let mut fresh = Vec::with_capacity(placements.len());
            for (dtype, shape, strides) in forms {
                fresh.push(exchange.fresh(py, program.name(), dtype, (shape, strides))?);
            }
            left = run(fresh.iter_mut().map(Unfilled::bytes).collect())?;
            outputs.extend(fresh.into_iter().map(Unfilled::into_tensor));
        } else {
            let mut fresh = Vec::with_capacity(placements.len());
            for (dtype, shape, _) in forms.clone() {
                let buffer = shape::count(shape).and_then(|len| Buffer::new(len, dtype.size()));
                fresh.push(buffer.raise_in(program.name())?);
            }
            left = run(fresh.iter_mut().map(Buffer::as_mut_slice).collect())?;
            for (buffer, (dtype, shape, strides)) in fresh.into_iter().zip(forms) {
                outputs.push(arrays::owned(buffer, arrays::descr(py, dtype)?, shape, strides)?);
            }
        }
        let left = residuals_handle(program, left).map(|handle| arrays::reference(py, handle));
        Ok((outputs, left.transpose()?))
    }
}

#[pymethods]
impl Tensors {
    /// The fast path for tensors of exactly these types, if their framework has DLPack's C table. `results`
    /// is the module that allocates them.
    #[staticmethod]
    fn of(
        types: Vec<Bound<PyType>>,
        unreadable_tests: Vec<Py<PyAny>>,
        results: &Bound<PyAny>,
        viewed: Py<PyAny>,
    ) -> Option<Self> {
        Some(Self { exchange: Some(Exchange::of(types, results)?), unreadable_tests, viewed })
    }

    /// The fast path for NumPy arrays.
    #[staticmethod]
    fn of_numpy(viewed: Py<PyAny>) -> Self {
        Self { exchange: None, unreadable_tests: Vec::new(), viewed }
    }

    /// Whether `flags` is a row-major boolean tensor that can be read directly, and has no `False`.
    fn is_all_true(&self, flags: Tensor) -> bool {
        let array = self.view(&flags).filter(|array| array.dtype() == sparsa_base::DType::Bool);
        array.as_ref().and_then(Array::contiguous).is_some_and(|flags| !flags.bytes().contains(&0))
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        call: &PyCall,
        tensors: Vec<Tensor<'py>>,
        residuals: Vec<i64>,
        threads: usize,
    ) -> PyResult<Option<Ran<'py>>> {
        let Some(inputs) = self.views(&tensors) else { return Ok(None) };
        self.finish(py, &call.0, inputs, &Handle::residuals_of(&residuals), threads).map(Some)
    }

    /// The result of a backward pass on real tensors: `count` gradients, of which the first is None.
    /// `saved` holds the residuals, and then the tensors that `vjp` reads.
    fn backward<'py>(
        &self,
        vjp: &PyCall,
        saved: &Bound<'py, PyTuple>,
        grads: &Bound<'py, PyTuple>,
        count: usize,
        threads: usize,
    ) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let (py, residuals) = (saved.py(), saved.get_item(0)?);
        let tensors: Vec<_> = saved.iter().skip(1).chain(grads).collect();
        let is_real = |inputs: &Vec<Array>| !inputs.iter().any(|input| input.dtype().is_complex());
        let places = vjp.0.signature().map(|own| &own.yields).filter(|places| !places.is_empty());
        let Some((inputs, places)) = self.views(&tensors).filter(is_real).zip(places) else {
            return Ok(None);
        };
        let given = match residuals.is_none() {
            true => Residuals::default(),
            false => Handle::residuals_of(&residuals.call_method0("tolist")?.extract::<Vec<_>>()?),
        };
        let mut all = vec![None; count];
        for (place, found) in places.iter().zip(self.finish(py, &vjp.0, inputs, &given, threads)?.0)
        {
            all[1 + place] = Some(found);
        }
        PyTuple::new(py, all).map(Some)
    }

    /// Finds or plans the operation `name`, or without a name a [constructor](Self::construct), runs it,
    /// and has it [`recorded`]. Returns a dense result, or the structure and values of a sparse one as a
    /// pair. Returns `None` if the operands need converting or planning fails.
    fn apply<'py>(
        &self,
        name: Option<&str>,
        operands: &Bound<'py, PyAny>,
        arguments: &Bound<'py, PyDict>,
        mask: Option<pattern::Described<'py>>,
        threads: usize,
        record: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Option<Tensor<'py>>> {
        let py = arguments.py();
        let Some((mut tensors, structures)) = self.split(name.unwrap_or_default(), operands)?
        else {
            return Ok(None);
        };
        self.convert_constants(&mut tensors, threads)?;
        let Some(inputs) = self.views(&tensors).or_else(|| self.views_with_index(name?, &tensors))
        else {
            return Ok(None);
        };
        let call = match (name, &structures[..]) {
            (Some(name), _) => {
                let forms: Vec<_> = inputs.iter().map(Form::of).collect();
                self.call(Named { name, arguments, mask }, structures, &forms, threads)?
            }
            (None, [None]) => self.construct(Form::of(&inputs[0]), arguments, threads)?,
            (None, _) => None,
        };
        let Some(call) = call else { return Ok(None) };
        let program = call.program();
        let output = if !program.is_view() {
            let mut ran = self.finish(py, &call, inputs, &Residuals::default(), threads)?;
            match record {
                Some(record) => recorded(record, &call, tensors, ran)?,
                None => ran.0.swap_remove(0),
            }
        } else if program.steps().is_empty() && call.operation().properties.may_alias {
            tensors[program.outputs()[0]].clone()
        } else {
            self.viewed.bind(py).call1((PyCall(call.clone()), &tensors))?.get_item(0)?
        };
        if let Operand::Dense(_) = call.planned().result {
            return Ok(Some(output));
        }
        Ok(Some((PyCall(call).result(py)?, output).into_pyobject(py)?.into_any()))
    }

    /// The call and the operands' arrays that [`Self::apply`] would run, for PyTorch tensors on one device
    /// whose memory it cannot read.
    fn plan<'py>(
        &self,
        name: &str,
        operands: &Bound<'py, PyAny>,
        arguments: &Bound<'py, PyDict>,
        mask: Option<pattern::Described<'py>>,
        threads: usize,
    ) -> PyResult<Option<(PyCall, Vec<Tensor<'py>>)>> {
        let Some((exchange, (tensors, structures))) =
            self.exchange().zip(self.split(name, operands)?)
        else {
            return Ok(None);
        };
        let outlines = tensors.iter().map(|tensor| outline(exchange, tensor));
        let Some(outlines) = outlines.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let device = |tensor: &Tensor<'py>| tensor.getattr(intern!(tensor.py(), "device"));
        for other in &tensors[1..] {
            if device(other)?.ne(device(&tensors[0])?)? {
                return Ok(None);
            }
        }
        let forms =
            outlines.iter().map(|&(dtype, ref shape, storage)| Form { dtype, shape, storage });
        let forms: Vec<_> = forms.collect();
        let call = self.call(Named { name, arguments, mask }, structures, &forms, threads)?;
        Ok(call.map(|call| (PyCall(call), tensors)))
    }
}
