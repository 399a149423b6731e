//! Dense arrays and their kernels. Nothing here knows about derivatives.
//!
//! Functions are compiled for the accumulator types only. The loops are those of the core.

mod cast;
mod elements;
mod mark;
mod math;
mod movement;

use std::sync::Arc;

use bytemuck::Pod;
pub(crate) use mark::Detection;
pub(crate) use math::{Binary, Comparison, Function, Rounding};
use sparsa_base::float_mode::DefaultFloatMode;
use sparsa_base::indices::Indices;
use sparsa_base::memory::Buffer;
use sparsa_base::{Context, DType, Input, Output, shape};
use sparsa_core::program;

use crate::{Element, Error, Result};

/// Evaluates `$body` with `$T` naming an accumulator type.
macro_rules! with_accumulator {
    ($dtype:expr, $T:ident => $body:expr) => {
        sparsa_base::with_element!($dtype, $T => $body,
            [I64: i64, F32: f32, F64: f64, C64: crate::Complex32, C128: crate::Complex64],
            else Err(crate::array::no_kernel($dtype)))
    };
}
use with_accumulator;

/// Evaluates `$body` with `$T` naming an accumulator type that has an order.
macro_rules! with_ordered {
    ($dtype:expr, $T:ident => $body:expr) => {
        sparsa_base::with_element!($dtype, $T => $body, [I64: i64, F32: f32, F64: f64],
            else Err(crate::dtype::not_real($dtype)))
    };
}
use with_ordered;

fn no_kernel(dtype: DType) -> Error {
    Error::dtype("the input", dtype, "this operation is not defined for it")
}

/// Immutable, contiguous, row-major elements. Cloning shares them.
#[derive(Clone)]
pub(crate) struct Array {
    dtype: DType,
    shape: Arc<[usize]>,
    data: Arc<Buffer>,
    mark: Option<Arc<mark::Mark>>,
}

impl Array {
    /// A new array, all of whose memory `write` overwrites.
    pub fn build<T: Pod>(
        dtype: DType,
        shape: &[usize],
        write: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<Self> {
        let mut data = Buffer::new(shape::count(shape)?, dtype.size())?;
        // An empty array takes no memory, whatever its other sizes.
        shape::check(shape)?;
        let _mode = DefaultFloatMode::enter();
        write(data.as_mut_slice())?;
        Ok(Self::new(dtype, shape, data))
    }

    /// `data` holds exactly the elements of this type and shape.
    pub fn new(dtype: DType, shape: &[usize], data: Buffer) -> Self {
        Self { dtype, shape: shape.into(), data: Arc::new(data), mark: None }
    }

    /// A new array that a kernel of the core overwrites.
    pub fn compute(
        dtype: DType,
        shape: &[usize],
        kernel: impl FnOnce(Output) -> Result<()>,
    ) -> Result<Self> {
        Self::build(dtype, shape, |bytes| kernel(Output::from_bytes(dtype, shape, bytes)?))
    }

    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::build(dtype, shape, |bytes: &mut [u8]| {
            bytes.fill(0);
            Ok(())
        })
    }

    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        let given = bytes.len() / dtype.size();
        if shape::count(shape) != Ok(given) {
            return Err(Error::shape("the tensor", shape, format!("{given} elements were given")));
        }
        Self::build(dtype, shape, |out| {
            out.copy_from_slice(bytes);
            Ok(())
        })
    }

    pub fn from_slice<T: Element>(elements: &[T], shape: &[usize]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(elements))
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn len(&self) -> usize {
        self.slice::<u8>().len() / self.dtype.size()
    }

    /// The memory as items of `T`, whatever the element type.
    pub fn slice<T: Pod>(&self) -> &[T] {
        self.data.as_slice()
    }

    pub fn input(&self) -> Result<Input<'_>> {
        Input::from_bytes(self.dtype, &self.shape, self.slice())
    }

    pub fn for_program(&self) -> program::Array<'static> {
        program::Array::shared(self.dtype, &self.shape, self.data.clone())
    }

    pub fn from_program(ctx: &Context, array: program::Array) -> Result<Self> {
        let (dtype, shape) = (array.dtype(), array.shape().into());
        Ok(Self { dtype, shape, data: array.into_shared(ctx)?, mark: None })
    }

    /// Copies the memory if another array shares it.
    pub fn unshare(&mut self) -> Result<()> {
        if Arc::get_mut(&mut self.data).is_none() {
            *self = Self::from_bytes(self.dtype, &self.shape, self.slice())?;
        }
        Ok(())
    }

    /// Overwrites the rows at `positions`. Nothing may [share](Self::unshare) the memory.
    pub fn put_rows(&mut self, positions: &Indices, rows: &Self) {
        let data = Arc::get_mut(&mut self.data).expect("the memory is not shared");
        positions.write_rows(data.as_mut_slice(), rows.slice());
    }

    /// A view of this memory with another dtype and shape, which must cover it exactly.
    pub fn viewed(&self, dtype: DType, shape: &[usize]) -> Result<Self> {
        if shape::count(shape)?.checked_mul(dtype.size()) != Some(self.slice::<u8>().len()) {
            return Err(Error::mismatch(&self.shape, shape, "they must hold the same elements"));
        }
        Ok(Self { dtype, shape: shape.into(), data: self.data.clone(), mark: None })
    }
}
