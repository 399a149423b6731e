//! What a register holds.

use std::any::Any;
use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::element::DType;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::memory::Buffer;
use sparsa_base::shape;

use crate::dense;

/// The type of a register.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Type {
    /// An array of this shape in the working type. Only these have derivatives.
    Values(Vec<usize>),
    /// An array with an element type of its own, such as indices or a mask.
    Fixed(DType, Vec<usize>),
    /// An array of indices. An input may have 32 or 64 bits, and a step gives 64.
    Indices(Vec<usize>),
    /// A [`State`].
    State,
}

impl Type {
    /// The shape of an array. That of a state is empty.
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Values(shape) | Self::Fixed(_, shape) | Self::Indices(shape) => shape,
            Self::State => &[],
        }
    }

    /// The element type of an array, in a run whose working type is `working`.
    pub fn dtype(&self, working: DType) -> DType {
        match self {
            Self::Fixed(dtype, _) => *dtype,
            Self::Indices(_) => DType::I64,
            _ => working,
        }
    }

    /// Whether an input may have this `dtype`, in a run whose working type is `working`.
    pub(super) fn admits(&self, dtype: DType, working: DType) -> bool {
        dtype == self.dtype(working) || (dtype == DType::I32 && matches!(self, Self::Indices(_)))
    }

    pub(super) fn with_shape(&self, shape: Vec<usize>) -> Self {
        match self {
            Self::Values(_) => Self::Values(shape),
            Self::Fixed(dtype, _) => Self::Fixed(*dtype, shape),
            Self::Indices(_) => Self::Indices(shape),
            Self::State => Self::State,
        }
    }
}

/// An output of a primitive that is not an array, such as the factors of a matrix.
pub trait State: Any + Weigh + Send + Sync {}

/// The states of one run, which a front end hands on to the runs of its derivatives.
///
/// They only save work. A primitive checks that a state belongs to its inputs, and otherwise
/// computes it again.
#[derive(Clone, Default)]
pub struct Residuals(pub(super) Vec<Arc<dyn State>>);

impl Residuals {
    /// The states of type `S`.
    pub fn of_type<S: State>(&self) -> impl Iterator<Item = Arc<S>> {
        self.0
            .iter()
            .filter_map(|state| (state.clone() as Arc<dyn Any + Send + Sync>).downcast().ok())
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Arc<dyn State>> for Residuals {
    fn from_iter<I: IntoIterator<Item = Arc<dyn State>>>(states: I) -> Self {
        Self(states.into_iter().collect())
    }
}

impl Weigh for Residuals {
    fn weigh(&self, scale: &mut Scale) {
        self.0.weigh(scale);
    }
}

#[derive(Debug, Clone)]
enum Memory<'a> {
    Borrowed(&'a [u8]),
    Shared(Arc<Buffer>),
}

/// An input or output of a program. Its elements may lie at any strides, so that a transposed input
/// is copied only if a kernel needs that, and a transposed output not at all.
#[derive(Debug, Clone)]
pub struct Array<'a> {
    dtype: DType,
    shape: Vec<usize>,
    /// The strides in elements, or `None` for row-major order.
    strides: Option<Vec<usize>>,
    memory: Memory<'a>,
}

impl<'a> From<Input<'a>> for Array<'a> {
    fn from(input: Input<'a>) -> Self {
        let memory = Memory::Borrowed(input.bytes());
        Self { dtype: input.dtype(), shape: input.shape().to_vec(), strides: None, memory }
    }
}

impl<'a> Array<'a> {
    /// How many elements lie from the first to the last of an array with these strides.
    pub fn span(shape: &[usize], strides: &[usize]) -> usize {
        let last = shape.iter().zip(strides).map(|(size, stride)| (size - 1) * stride);
        if shape.contains(&0) { 0 } else { 1 + last.sum::<usize>() }
    }

    /// The elements at `strides` in `bytes`, which end with the last of them.
    pub fn strided(dtype: DType, shape: Vec<usize>, strides: Vec<usize>, bytes: &'a [u8]) -> Self {
        assert_eq!(bytes.len(), Self::span(&shape, &strides) * dtype.size());
        Self { dtype, shape, strides: Some(strides), memory: Memory::Borrowed(bytes) }.simplified()
    }

    /// The row-major elements that fill `buffer`.
    pub fn shared(dtype: DType, shape: &[usize], buffer: Arc<Buffer>) -> Self {
        Self { dtype, shape: shape.to_vec(), strides: None, memory: Memory::Shared(buffer) }
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The shape.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(super) fn bytes(&self) -> &[u8] {
        match &self.memory {
            Memory::Borrowed(bytes) => bytes,
            Memory::Shared(buffer) => buffer.as_slice(),
        }
    }

    pub(super) fn strides(&self) -> Vec<usize> {
        self.strides.clone().unwrap_or_else(|| shape::strides(&self.shape))
    }

    /// Drops the strides if they describe row-major order.
    fn simplified(mut self) -> Self {
        let Some(strides) = &self.strides else { return self };
        let mut axes = self.shape.iter().zip(strides).rev().filter(|axis| *axis.0 != 1);
        let whole = axes.try_fold(1, |step, (size, &stride)| {
            (stride == step).then(|| size.saturating_mul(step))
        });
        if whole.is_some() || self.shape.contains(&0) {
            self.strides = None;
        }
        self
    }

    /// This memory in another shape, at strides that reach all of it.
    pub(super) fn with_strides(self, shape: Vec<usize>, strides: Vec<usize>) -> Self {
        Self { shape, strides: Some(strides), ..self }.simplified()
    }

    /// A view with the last axes in the order `order`.
    pub(super) fn permuted(&self, order: &[usize]) -> Self {
        let lead = self.shape.len() - order.len();
        let order: Vec<_> = (0..lead).chain(order.iter().map(|axis| lead + axis)).collect();
        let (shape, strides) = (&self.shape, &self.strides());
        let (shape, strides) = (shape::select(shape, &order), shape::select(strides, &order));
        Self { shape, strides: Some(strides), ..self.clone() }.simplified()
    }

    /// A view in another shape, or `None` if that needs a copy. A strided array can only gain or
    /// lose axes of size 1.
    pub(super) fn viewed_as(&self, shape: &[usize]) -> Option<Self> {
        let (long, mut strides) = (|size: &&usize| **size != 1, None);
        if let Some(own) = &self.strides {
            if !self.shape.iter().filter(long).eq(shape.iter().filter(long)) {
                return None;
            }
            let mut own = self.shape.iter().zip(own).filter(|axis| long(&axis.0));
            let mut next = |size| if size == 1 { 0 } else { own.next().map_or(0, |axis| *axis.1) };
            strides = Some(shape.iter().copied().map(&mut next).collect());
        }
        Some(Self {
            dtype: self.dtype,
            shape: shape.to_vec(),
            strides,
            memory: self.memory.clone(),
        })
    }

    /// This array in another shape, copied if a view is not possible.
    pub(super) fn reshaped(&self, ctx: &Context, shape: &[usize]) -> Result<Self> {
        let copy = || Ok(Self::shared(self.dtype, shape, self.copied(ctx)?.into()));
        self.viewed_as(shape).map_or_else(copy, Ok)
    }

    /// A row-major array without memory, for working out the strides of views.
    pub(super) fn outline(shape: &[usize]) -> Self {
        Self {
            dtype: DType::U8,
            shape: shape.to_vec(),
            strides: None,
            memory: Memory::Borrowed(&[]),
        }
    }

    /// The strides, or `None` for row-major order.
    pub fn irregular_strides(&self) -> Option<&[usize]> {
        self.strides.as_deref()
    }

    /// Gathers the rows `picks` of this array, read as `[outer, sources, inner]`, without copying the rest.
    pub(super) fn pick_to(
        &self,
        ctx: &Context,
        picks: &Indices,
        sources: usize,
        out: Output,
    ) -> Result<()> {
        let (bytes, shape, strides) = (self.bytes(), &self.shape, &self.strides());
        dense::pick(ctx, dense::StridedBytes { bytes, shape, strides }, picks, sources, out)
    }

    pub(super) fn make_row_major(&mut self, ctx: &Context) -> Result<()> {
        if self.strides.is_some() {
            (self.memory, self.strides) = (Memory::Shared(self.copied(ctx)?.into()), None);
        }
        Ok(())
    }

    /// The elements, if they are in row-major order.
    pub fn contiguous(&self) -> Option<Input<'_>> {
        self.strides.is_none().then(|| self.input().ok())?
    }

    /// The view that a kernel takes, once the elements are in row-major order.
    pub(super) fn input(&self) -> Result<Input<'_>> {
        debug_assert!(self.strides.is_none());
        Input::from_bytes(self.dtype, &self.shape, self.bytes())
    }

    fn copied(&self, ctx: &Context) -> Result<Buffer> {
        let mut buffer = Buffer::new(shape::count(&self.shape)?, self.dtype.size())?;
        self.copy_to(ctx, Output::from_bytes(self.dtype, &self.shape, buffer.as_mut_slice())?)?;
        Ok(buffer)
    }

    pub(super) fn copy_to(&self, ctx: &Context, out: Output) -> Result<()> {
        if (out.dtype(), out.shape()) != (self.dtype, &self.shape) {
            let expected = format!("{} {:?} is needed", self.dtype, self.shape);
            return Err(Error::shape("an output", out.shape(), expected));
        }
        dense::copy(ctx, self.bytes(), self.strides(), out)
    }

    /// The elements in row-major order, in memory that an input or another output may share.
    pub fn into_shared(mut self, ctx: &Context) -> Result<Arc<Buffer>> {
        self.make_row_major(ctx)?;
        match self.memory {
            Memory::Shared(buffer) => Ok(buffer),
            Memory::Borrowed(_) => self.copied(ctx).map(Arc::new),
        }
    }

    /// The elements in a buffer that nothing else shares, and their strides unless they are in
    /// row-major order.
    pub fn into_owned(mut self, ctx: &Context) -> Result<(Buffer, Option<Vec<usize>>)> {
        if let Memory::Shared(buffer) = self.memory {
            match Arc::try_unwrap(buffer) {
                Ok(buffer) => return Ok((buffer, self.strides)),
                Err(buffer) => self.memory = Memory::Shared(buffer),
            }
        }
        Ok((self.copied(ctx)?, None))
    }
}
