//! The fast path: planning and running a call directly on a framework's tensors, in one native call.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyType};
use sparsa_base::typing::Conventions;
use sparsa_base::{Context, DType, ErrorKind, Input, Layout, Operand, Output};
use sparsa_call::{Argument, Call, CallRequest, find_operation};
use sparsa_core::dense::{CHEAP, map};
use sparsa_core::program::{Array, Residuals};

use crate::assembly::CONSTRUCTORS;
use crate::call::{PyCall, Ran, residuals_handle, run};
use crate::dlpack::{Exchange, Unfilled};
use crate::errors::Raise;
use crate::handle::Handle;
use crate::threads::compute;
use crate::{arguments, arrays, assembly, pattern};

pub type Tensor<'py> = Bound<'py, PyAny>;
type Applied<'py> = (PyCall, Vec<Tensor<'py>>, Option<Ran<'py>>);

/// The fast path for one framework. Each method returns `None` unless its tensors are ordinary ones in
/// host memory.
#[pyclass(frozen, module = "sparsa._core")]
pub struct Tensors {
    /// Access to the framework's tensors, or `None` for NumPy's floating-point and complex arrays.
    exchange: Option<Exchange>,
    /// Predicates for tensors whose storage cannot be read directly.
    unreadable_tests: Vec<Py<PyAny>>,
}

/// Runs `plan`, or returns `None` if it fails. The general route then plans again and raises the error.
fn try_plan(
    py: Python,
    threads: usize,
    plan: impl FnOnce(&Context) -> sparsa_base::Result<Call> + Send,
) -> PyResult<Option<Call>> {
    compute(py, threads, |ctx| match plan(ctx) {
        Err(error) if *error.kind() != ErrorKind::Interrupted => Ok(None),
        planned => planned.map(Some),
    })
}

/// Copies `float32` or `float64` numbers into `out` as `dtype`, which is also one of those two.
fn round(ctx: &Context, input: Input, dtype: DType, out: &mut [u8]) -> sparsa_base::Result<()> {
    let out = Output::from_bytes(dtype, input.shape(), out)?;
    match (input.dtype(), dtype) {
        (DType::F32, DType::F32) => {
            map(ctx, input.as_slice()?, out.into_slice()?, CHEAP, |x: f32| x)
        }
        (DType::F32, _) => {
            map(ctx, input.as_slice()?, out.into_slice()?, CHEAP, |x: f32| f64::from(x))
        }
        (_, DType::F32) => map(ctx, input.as_slice()?, out.into_slice()?, CHEAP, |x: f64| x as f32),
        _ => map(ctx, input.as_slice()?, out.into_slice()?, CHEAP, |x: f64| x),
    }
}

impl Tensors {
    fn takes(&self, object: &Tensor) -> bool {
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

    fn index_array<'a>(&self, value: &'a Tensor) -> Option<Array<'a>> {
        arrays::view(value, b"bi").or_else(|| self.view(value))
    }

    /// Converts an argument that consists of Python constants, or is an index array.
    fn argument(&self, value: &Tensor) -> Option<Argument> {
        let array = || arguments::subscript(self.index_array(value)?.contiguous()?).ok()?;
        arguments::plain(value, 0).or_else(array)
    }

    fn finish<'py>(
        &self,
        py: Python<'py>,
        call: &Call,
        inputs: Vec<Array>,
        given: &Residuals,
        threads: usize,
    ) -> PyResult<Ran<'py>> {
        let reference =
            |left: Option<_>| left.map(|handle| arrays::reference(py, handle)).transpose();
        let Some(exchange) = &self.exchange else {
            let (outputs, left) = compute(py, threads, |ctx| run(ctx, call, inputs, given))?;
            let outputs = outputs.into_iter().map(|output| {
                let descr = arrays::descr(py, output.dtype)?;
                arrays::owned(output.buffer, descr, &output.shape, output.strides.as_deref())
            });
            return Ok((outputs.collect::<PyResult<_>>()?, reference(left)?));
        };
        let program = call.program();
        let (working, placements) = (program.working_type(&inputs).raise()?, program.placements());
        let outputs = program.outputs().iter().zip(&placements).map(|(&register, placement)| {
            let kind = &program.types()[register];
            let form = (kind.shape(), placement.strides.as_deref());
            exchange.fresh(py, program.name(), kind.dtype(working), form)
        });
        let mut outputs = outputs.collect::<PyResult<Vec<_>>>()?;
        let places = placements.into_iter().zip(outputs.iter_mut().map(Unfilled::bytes)).collect();
        let left = compute(py, threads, |ctx| program.run_placed(ctx, inputs, given, places))?;
        let outputs = outputs.into_iter().map(Unfilled::into_tensor).collect();
        Ok((outputs, reference(residuals_handle(call, left))?))
    }

    /// The array of an operand, and its structure if it is a `SparseTensor`.
    fn operand<'py>(&self, operand: Tensor<'py>) -> Option<(Tensor<'py>, Option<Operand>)> {
        if self.takes(&operand) || arrays::is_plain(&operand) {
            return Some((operand, None));
        }
        let (py, attribute) = (operand.py(), |name| operand.getattr(name).ok());
        // A guard must check each read of the values, which only the general route does.
        attribute(intern!(py, "_guards"))
            .filter(|guards| matches!(guards.is_truthy(), Ok(false)))?;
        let native = attribute(intern!(py, "_pattern"))?.getattr(intern!(py, "_native")).ok()?;
        let [batch, dense] = [intern!(py, "_batch"), intern!(py, "_dense")]
            .map(|name| attribute(name)?.extract().ok());
        let structure = pattern::operand((Some(native.cast_into().ok()?), batch?, dense?));
        Some((attribute(intern!(py, "_array"))?, Some(structure)))
    }

    /// Replaces real NumPy arrays among `tensors` by framework tensors, in the dtype of the first such
    /// tensor. The copies are not cached, since a later change to an array would go unnoticed.
    fn convert_constants(&self, tensors: &mut [Tensor], threads: usize) -> PyResult<()> {
        let Some(exchange) = self.exchange().filter(|_| tensors.iter().any(arrays::is_plain))
        else {
            return Ok(());
        };
        let like = tensors.iter().find(|tensor| !arrays::is_plain(tensor));
        let Some(dtype @ (DType::F32 | DType::F64)) =
            like.and_then(|like| Some(self.view(like)?.dtype()))
        else {
            return Ok(());
        };
        for tensor in tensors {
            let Some(array) = arrays::view(tensor, b"f").filter(|array| array.dtype().size() > 2)
            else {
                continue;
            };
            let Some(input) = array.contiguous() else { continue };
            let mut copy =
                exchange.fresh(tensor.py(), "from_numpy", dtype, (input.shape(), None))?;
            let out = copy.bytes();
            compute(tensor.py(), threads, |ctx| round(ctx, input, dtype, out))?;
            drop(array);
            *tensor = copy.into_tensor();
        }
        Ok(())
    }

    /// Plans a constructor, whose `arguments` are the `layout`, its index `arrays` and the `shape`.
    fn construct(
        &self,
        values: &[usize],
        arguments: &Bound<PyDict>,
        threads: usize,
    ) -> PyResult<Option<Call>> {
        let py = arguments.py();
        let get = |name| arguments.as_any().get_item(name);
        let layout: Layout = get(intern!(py, "layout"))?.extract::<&str>()?.parse().raise()?;
        let arrays: Vec<Tensor> = get(intern!(py, "arrays"))?.extract()?;
        let shape = arguments::plain(&get(intern!(py, "shape"))?, 0);
        let shape = shape.and_then(|shape| shape.to::<Option<Vec<usize>>>("shape").ok());
        let arrays: Option<Vec<_>> = arrays.iter().map(|array| self.index_array(array)).collect();
        let arrays: Option<Vec<_>> =
            arrays.as_ref().and_then(|arrays| arrays.iter().map(Array::contiguous).collect());
        let Some((shape, arrays)) = shape.zip(arrays) else { return Ok(None) };
        try_plan(py, threads, |ctx| {
            let assembly = assembly::of_layout(ctx, layout, &arrays, shape.as_deref(), values)?;
            Call::assembly(ctx, &assembly, CONSTRUCTORS[layout as usize], values, 0)
        })
    }

    /// The request for the operation `name`, if the arguments need no conversion in Python and the arrays
    /// have one dtype and the shapes that their structures expect.
    fn request(
        &self,
        name: &str,
        structures: Vec<Option<Operand>>,
        inputs: &[Array],
        arguments: &Bound<PyDict>,
        mask: Option<Operand>,
    ) -> Option<CallRequest> {
        let operands = structures.into_iter().zip(inputs).map(|(structure, input)| {
            let operand = structure.unwrap_or_else(|| Operand::Dense(input.shape().to_vec()));
            (operand.values_shape() == input.shape() && input.dtype() == inputs[0].dtype())
                .then_some(operand)
        });
        let operands = operands.chain(mask.map(Some)).collect::<Option<_>>()?;
        let operation = find_operation(name).ok()?;
        let bound = arguments::bound(operation, arguments, |value, _| Ok(self.argument(&value)));
        Some(CallRequest::new(operation, operands, bound.ok()??))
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
    ) -> Option<Self> {
        Some(Self { exchange: Some(Exchange::of(types, results)?), unreadable_tests })
    }

    /// The fast path for NumPy arrays.
    #[staticmethod]
    fn of_numpy() -> Self {
        Self { exchange: None, unreadable_tests: Vec::new() }
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        call: &PyCall,
        tensors: Vec<Tensor<'py>>,
        residuals: Vec<i64>,
        threads: usize,
    ) -> PyResult<Option<Ran<'py>>> {
        let Some(inputs) = tensors.iter().map(|tensor| self.view(tensor)).collect() else {
            return Ok(None);
        };
        self.finish(py, &call.0, inputs, &Handle::residuals_of(&residuals), threads).map(Some)
    }

    /// Finds or plans the operation `name`, or without a name a [constructor](Self::construct), and runs
    /// it. Returns the call, the operands' arrays and the outputs; a view is left for Python to run.
    /// Returns `None` if the operands need converting or planning fails.
    fn apply<'py>(
        &self,
        name: Option<&str>,
        operands: Vec<Tensor<'py>>,
        arguments: &Bound<'py, PyDict>,
        mask: Option<pattern::Described>,
        threads: usize,
    ) -> PyResult<Option<Applied<'py>>> {
        let Some(split) =
            operands.into_iter().map(|operand| self.operand(operand)).collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        let (py, (mut tensors, structures)): (_, (Vec<_>, Vec<_>)) =
            (arguments.py(), split.into_iter().unzip());
        self.convert_constants(&mut tensors, threads)?;
        let inputs: Option<Vec<_>> = tensors.iter().map(|tensor| self.view(tensor)).collect();
        let Some(inputs) = inputs.filter(|inputs| !inputs.is_empty()) else { return Ok(None) };
        let call = match (name, &structures[..]) {
            (Some(name), _) => {
                let mask = mask.map(pattern::operand);
                let request = self.request(name, structures, &inputs, arguments, mask);
                match request.map(CallRequest::cached) {
                    Some(Err(request)) => try_plan(py, threads, |ctx| request.plan(ctx))?,
                    found => found.and_then(Result::ok),
                }
            }
            (None, [None]) => self.construct(inputs[0].shape(), arguments, threads)?,
            (None, _) => None,
        };
        let is_direct = |call: &Call| {
            call.planned().types(inputs[0].dtype(), false, Conventions::TORCH) == Ok([None; 2])
        };
        let Some(call) = call.filter(is_direct) else { return Ok(None) };
        let ran = (!call.program().is_view())
            .then(|| self.finish(py, &call, inputs, &Residuals::default(), threads))
            .transpose()?;
        Ok(Some((PyCall(call), tensors, ran)))
    }
}
