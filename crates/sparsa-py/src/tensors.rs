//! Running calls directly on a framework's tensors, with no NumPy array between.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};
use sparsa_core::call::{Call, Request};
use sparsa_core::program::{Array, Residuals};
use sparsa_core::typing::Conventions;
use sparsa_core::{ErrorKind, Operand};

use crate::call::{PyCall, Ran, run};
use crate::dlpack::Exchange;
use crate::handle::Handle;
use crate::threads::compute;
use crate::{arguments, arrays};

type Tensor<'py> = Bound<'py, PyAny>;
type Applied<'py> = (PyCall, Vec<Tensor<'py>>, Option<Ran<'py>>);

/// Each method gives `None` unless its tensors are plain ones in the host's memory.
#[pyclass(frozen, module = "sparsa._core")]
pub struct Tensors {
    exchange: Exchange,
    /// Each says of a tensor whether its memory does not hold its numbers.
    disguises: Vec<Py<PyAny>>,
}

impl Tensors {
    fn view<'a>(&self, tensor: &'a Tensor) -> Option<Array<'a>> {
        let is_plain = |test: &Py<PyAny>| {
            test.bind(tensor.py()).call1((tensor,)).is_ok_and(|is| !is.is_truthy().unwrap_or(true))
        };
        (self.exchange.takes(tensor) && self.disguises.iter().all(is_plain))
            .then(|| self.exchange.view(tensor))?
    }

    fn finish<'py>(
        &self,
        py: Python<'py>,
        call: &Call,
        inputs: Vec<Array>,
        given: &Residuals,
        threads: usize,
    ) -> PyResult<Ran<'py>> {
        let (outputs, left) = compute(py, threads, |ctx| run(ctx, call, inputs, given))?;
        let outputs = outputs.into_iter().map(|output| self.exchange.adopt(py, output));
        Ok((
            outputs.collect::<PyResult<_>>()?,
            left.map(|handle| arrays::reference(py, handle)).transpose()?,
        ))
    }

    /// The array of an operand, and its structure if it is a `SparseTensor`.
    fn operand<'py>(&self, operand: Tensor<'py>) -> Option<(Tensor<'py>, Option<Operand>)> {
        if self.exchange.takes(&operand) {
            return Some((operand, None));
        }
        let (py, attribute) = (operand.py(), |name| operand.getattr(name).ok());
        let native = attribute(intern!(py, "_pattern"))?.getattr(intern!(py, "_native")).ok()?;
        let [batch, dense] = [intern!(py, "_batch"), intern!(py, "_dense")]
            .map(|name| attribute(name)?.extract().ok());
        let structure = arguments::operand((Some(native.cast_into().ok()?), batch?, dense?));
        Some((attribute(intern!(py, "_values"))?, Some(structure)))
    }

    /// The request, if the arguments are plain and the arrays have one type and their proper shapes.
    fn request(
        name: &str,
        structures: Vec<Option<Operand>>,
        inputs: &[Array],
        args: &Bound<PyTuple>,
        mask: Option<Operand>,
    ) -> Option<Request> {
        let operands = structures.into_iter().zip(inputs).map(|(structure, input)| {
            let operand = structure.unwrap_or_else(|| Operand::Dense(input.shape().to_vec()));
            (operand.values_shape() == input.shape() && input.dtype() == inputs[0].dtype())
                .then_some(operand)
        });
        let operands = operands.chain(mask.map(Some)).collect::<Option<_>>()?;
        Request::new(
            name,
            operands,
            args.iter().map(|arg| arguments::plain(&arg, 0)).collect::<Option<_>>()?,
        )
        .ok()
    }
}

#[pymethods]
impl Tensors {
    /// For tensors of exactly these types, if their framework offers DLPack's table.
    #[staticmethod]
    fn of(types: Vec<Bound<PyType>>, disguises: Vec<Py<PyAny>>) -> Option<Self> {
        Some(Self { exchange: Exchange::of(types)?, disguises })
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

    /// Finds or plans the operation `name` and runs it, unless its operands need converting or it is
    /// refused. It gives the call, the operands' arrays, and what they gave. A view is not run.
    fn apply<'py>(
        &self,
        name: &str,
        operands: Vec<Tensor<'py>>,
        args: &Bound<'py, PyTuple>,
        mask: Option<arguments::Described>,
        threads: usize,
    ) -> PyResult<Option<Applied<'py>>> {
        let Some(split) =
            operands.into_iter().map(|operand| self.operand(operand)).collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        let (py, (tensors, structures)): (_, (Vec<_>, _)) = (args.py(), split.into_iter().unzip());
        let inputs: Option<Vec<_>> = tensors.iter().map(|tensor| self.view(tensor)).collect();
        let Some(inputs) = inputs.filter(|inputs| !inputs.is_empty()) else { return Ok(None) };
        let Some(request) =
            Self::request(name, structures, &inputs, args, mask.map(arguments::operand))
        else {
            return Ok(None);
        };
        let call = match request.cached() {
            Ok(call) => Some(call),
            Err(request) => compute(py, threads, |ctx| match request.plan(ctx) {
                Err(error) if *error.kind() != ErrorKind::Interrupted => Ok(None),
                planned => planned.map(Some),
            })?,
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
