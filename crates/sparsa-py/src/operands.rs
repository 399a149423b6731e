//! The planning half of the fast path: from Python's operands and arguments to a call.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use sparsa_base::typing::Conventions;
use sparsa_base::{Context, DType, ErrorKind, Input, Layout, Operand, Output, Structure};
use sparsa_call::{Argument, Call, CallRequest, find_operation};
use sparsa_core::dense::{CHEAP, map};
use sparsa_core::ops::Storage;
use sparsa_core::program::Array;

use crate::assembly::CONSTRUCTORS;
use crate::errors::Raise;
use crate::pattern::PyPattern;
use crate::tensors::{Tensor, Tensors};
use crate::threads::compute;
use crate::{arguments, arrays, assembly, pattern};

/// What a planner needs to know of an operand's array.
pub struct Form<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    pub storage: Storage,
}

impl<'a> Form<'a> {
    pub fn of(array: &'a Array) -> Self {
        let storage = Storage::of(array.shape(), array.irregular_strides());
        Self { dtype: array.dtype(), shape: array.shape(), storage }
    }
}

/// An operation by its name, with its arguments and its mask, as Python gives them.
pub struct Named<'a, 'py> {
    pub name: &'a str,
    pub arguments: &'a Bound<'py, PyDict>,
    pub mask: Option<pattern::Described<'py>>,
}

/// The arrays of the operands, and the structure of each that is sparse.
type Split<'py> = (Vec<Tensor<'py>>, Vec<Option<Structure>>);

/// The items of a tuple of sizes. A symbolic size gives `None`.
pub fn sizes(tuple: &Bound<PyAny>) -> Option<Vec<usize>> {
    let mut sizes = Vec::new();
    for size in tuple.cast::<PyTuple>().ok()?.iter_borrowed() {
        sizes.push(size.cast_exact::<pyo3::types::PyInt>().ok()?.extract().ok()?);
    }
    Some(sizes)
}

/// The structure of a `SparseTensor`.
fn structure(tensor: &Bound<PyAny>) -> Option<Structure> {
    let py = tensor.py();
    let native = tensor.getattr(intern!(py, "_pattern")).ok()?.getattr(intern!(py, "_native"));
    Some(Structure {
        pattern: native.ok()?.cast::<PyPattern>().ok()?.get().pattern.clone(),
        batch: sizes(&tensor.getattr(intern!(py, "_batch")).ok()?)?,
        dense: sizes(&tensor.getattr(intern!(py, "_dense")).ok()?)?,
    })
}

/// Whether the values of `structure` have this shape.
fn fits(Structure { pattern, batch, dense }: &Structure, shape: &[usize]) -> bool {
    let stored = shape.strip_prefix(&batch[..]).and_then(|rest| rest.strip_suffix(&dense[..]));
    stored.is_some_and(|stored| stored == pattern.values_shape())
}

/// `call`, unless its operands or its result need a conversion from or to `dtype`.
fn unconverted(call: Option<Call>, dtype: DType) -> Option<Call> {
    call.filter(|call| call.planned().types(dtype, false, Conventions::TORCH) == Ok([None; 2]))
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
    pub fn index_array<'a>(&self, value: &'a Tensor) -> Option<Array<'a>> {
        arrays::view(value, b"bi").or_else(|| self.view(value))
    }

    /// Converts an argument that consists of Python constants, or is an index array.
    fn argument(&self, value: &Tensor) -> Option<Argument> {
        let array = || arguments::subscript(self.index_array(value)?.contiguous()?).ok()?;
        arguments::plain(value, 0).or_else(array)
    }

    /// Splits the operands of the operation `name`, unless one is neither an array nor a `SparseTensor`.
    pub fn split<'py>(
        &self,
        name: &str,
        operands: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Split<'py>>> {
        let (py, mut tensors, mut structures) = (operands.py(), Vec::new(), Vec::new());
        for operand in operands.try_iter()? {
            let operand = operand?;
            if self.takes(&operand) || arrays::is_plain(&operand) {
                tensors.push(operand);
                structures.push(None);
                continue;
            }
            let Some(structure) = structure(&operand) else { return Ok(None) };
            tensors.push(match operand.getattr(intern!(py, "_guards"))?.is_truthy()? {
                true => operand.call_method1(intern!(py, "_read"), (name,))?,
                false => operand.getattr(intern!(py, "_array"))?,
            });
            structures.push(Some(structure));
        }
        Ok((!tensors.is_empty()).then_some((tensors, structures)))
    }

    /// Replaces real NumPy arrays among `tensors` by framework tensors, in the dtype of the first such
    /// tensor. The copies are not cached, since a later change to an array would go unnoticed.
    pub fn convert_constants(&self, tensors: &mut [Tensor], threads: usize) -> PyResult<()> {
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
    pub fn construct(
        &self,
        Form { dtype, shape: values, .. }: Form,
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
        let call = try_plan(py, threads, |ctx| {
            let assembly = assembly::of_layout(ctx, layout, &arrays, shape.as_deref(), values)?;
            Call::assembly(ctx, &assembly, CONSTRUCTORS[layout as usize], values, 0)
        })?;
        Ok(unconverted(call, dtype))
    }

    /// The request for an operation, if the arguments need no conversion in Python and the arrays have
    /// one dtype and the shapes that their structures expect.
    fn request(
        &self,
        Named { name, arguments, mask }: Named,
        structures: Vec<Option<Structure>>,
        forms: &[Form],
    ) -> Option<CallRequest> {
        let mut operands = Vec::with_capacity(forms.len() + 1);
        let operation = find_operation(name).ok()?;
        let index = operation.properties.takes_indices.then(|| forms.len() - 1);
        for (place, (structure, form)) in structures.into_iter().zip(forms).enumerate() {
            let is_typed = match index == Some(place) {
                true => matches!(form.dtype, DType::I32 | DType::I64),
                false => form.dtype == forms[0].dtype,
            };
            operands.push(match structure {
                _ if !is_typed => return None,
                Some(structure) if !fits(&structure, form.shape) => return None,
                Some(structure) => Operand::Sparse(structure),
                None => Operand::Dense(form.shape.to_vec()),
            });
        }
        operands.extend(mask.map(pattern::operand));
        let bound = arguments::bound(operation, arguments, |value, _| Ok(self.argument(&value)));
        let mut bound = bound.ok()??;
        if forms.iter().any(|form| form.storage != Storage::Rows)
            && let Some(place) = operation.parameters.iter().position(|p| p.name == "storage")
        {
            let names = forms.iter().map(|form| Argument::Text(form.storage.name().into()));
            bound[place] = Argument::List(names.collect());
        }
        Some(CallRequest::new(operation, operands, bound))
    }

    /// Finds or plans an operation. Returns `None` if anything needs converting, or if planning fails.
    pub fn call(
        &self,
        named: Named,
        structures: Vec<Option<Structure>>,
        forms: &[Form],
        threads: usize,
    ) -> PyResult<Option<Call>> {
        let py = named.arguments.py();
        let call = match self.request(named, structures, forms).map(CallRequest::cached) {
            Some(Err(request)) => try_plan(py, threads, |ctx| request.plan(ctx))?,
            found => found.and_then(Result::ok),
        };
        Ok(unconverted(call, forms[0].dtype))
    }
}
