//! Borrowed, contiguous, row-major arrays whose dtype is known at run time.
//!
//! Primitives take these instead of generic slices, so that a front end compiles no kernel itself.

use crate::element::{DType, Element};
use crate::error::{Error, Result};
use crate::shape;

/// Borrowed, aligned `bytes` that hold exactly the elements of one dtype and shape.
#[derive(Debug, Clone, Copy)]
pub struct ArrayView<'a, B> {
    dtype: DType,
    shape: &'a [usize],
    bytes: B,
}

/// An array that a primitive reads.
pub type Input<'a> = ArrayView<'a, &'a [u8]>;

/// An array that a primitive overwrites entirely; what it held before is never read.
pub type Output<'a> = ArrayView<'a, &'a mut [u8]>;

fn check_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<()> {
    if shape::count(shape)?.checked_mul(dtype.size()) != Some(bytes.len()) {
        let expected = format!("its memory holds {} elements", bytes.len() / dtype.size());
        return Err(Error::shape("an array", shape, expected));
    }
    let align = crate::with_element!(dtype, T => align_of::<T>());
    if !bytes.is_empty() && !bytes.as_ptr().addr().is_multiple_of(align) {
        return Err(Error::dtype("an array", dtype, "its memory is not aligned for that type"));
    }
    Ok(())
}

fn check_type<T: Element>(dtype: DType) -> Result<()> {
    if dtype == T::DTYPE {
        return Ok(());
    }
    Err(Error::dtype("an array", dtype, format!("{} is needed", T::DTYPE)))
}

impl<'a, B: AsRef<[u8]>> ArrayView<'a, B> {
    /// Views `bytes` as elements of `dtype`.
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: B) -> Result<Self> {
        check_bytes(dtype, shape, bytes.as_ref())?;
        Ok(Self { dtype, shape, bytes })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The shape.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }
}

impl<'a> Input<'a> {
    /// Views `data` with the given shape.
    pub fn new<T: Element>(data: &'a [T], shape: &'a [usize]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(data))
    }

    /// The raw bytes of the elements.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        check_type::<T>(self.dtype)?;
        Ok(if self.bytes.is_empty() { &[] } else { bytemuck::cast_slice(self.bytes) })
    }
}

impl<'a> Output<'a> {
    /// Views `data` with the given shape.
    pub fn new<T: Element>(data: &'a mut [T], shape: &'a [usize]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice_mut(data))
    }

    /// The raw bytes of the elements.
    pub fn into_bytes(self) -> &'a mut [u8] {
        self.bytes
    }

    /// The elements, if they are of type `T`.
    pub fn into_slice<T: Element>(self) -> Result<&'a mut [T]> {
        check_type::<T>(self.dtype)?;
        Ok(if self.bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(self.bytes) })
    }
}
