//! Arrays that are read where they lie. The views, broadcasts and gathers that lead only to such reads
//! are not computed, so a kernel that needs a few rows of a large operand touches no others.

use sparsa_base::array::Output;
use sparsa_base::element::DType;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory::Buffer;
use sparsa_base::shape;

use super::{Array, Primitive, Step, View};
use crate::dense::{self, Addressing};

/// A kernel that reads some of its inputs where they lie.
pub trait LazyKernel {
    /// Whether an input is left where it lies. The others are row-major.
    fn is_lazy(&self, input: usize) -> bool;

    /// Overwrites the `outputs`. Lazy inputs may still be 16-bit floats in a program that
    /// [widens](super::Program::widens) them.
    fn run(&self, ctx: &Context, inputs: Vec<LazyArray>, outputs: Vec<Output>) -> Result<()>;
}

/// The elements of an array in the memory of another.
#[derive(Debug, Clone)]
pub struct LazyArray<'a> {
    source: Array<'a>,
    /// Where the elements lie.
    pub addressing: Addressing,
}

impl<'a> From<Array<'a>> for LazyArray<'a> {
    fn from(source: Array<'a>) -> Self {
        Self { addressing: Addressing::strided(source.shape(), &source.strides()), source }
    }
}

impl LazyArray<'_> {
    /// The dtype in which the elements are stored.
    pub fn dtype(&self) -> DType {
        self.source.dtype()
    }

    /// The memory to which the addressing refers.
    pub fn bytes(&self) -> &[u8] {
        self.source.bytes()
    }

    /// The elements in row-major order. They may be converted from 16-bit floats to `float32`, or back.
    fn copied(&self, ctx: &Context, dtype: DType) -> Result<Array<'static>> {
        let shape = self.addressing.shape();
        let mut buffer = Buffer::new(shape::count(&shape)?, dtype.size())?;
        self.copy_to(ctx, Output::from_bytes(dtype, &shape, buffer.as_mut_slice())?)?;
        Ok(Array::shared(dtype, &shape, buffer.into()))
    }

    /// [`Self::copied`] into memory of the same shape.
    pub(super) fn copy_to(&self, ctx: &Context, out: Output) -> Result<()> {
        dense::collect(ctx, (self.dtype(), self.bytes()), &self.addressing, out)
    }

    /// A row-major copy, which may be converted from 16-bit floats to `float32`, or back. What has been
    /// broadcast stays so, except along the `whole` last axes.
    pub fn compacted(
        &self,
        ctx: &Context,
        dtype: DType,
        whole: usize,
    ) -> Result<LazyArray<'static>> {
        let [distinct, addressing] = self.addressing.distinct(whole);
        let source =
            Self { source: self.source.clone(), addressing: distinct }.copied(ctx, dtype)?;
        Ok(LazyArray { source, addressing })
    }

    /// The output of a step that [only selects](only_selects), of this shape.
    pub(super) fn after(
        mut self,
        ctx: &Context,
        primitive: &dyn Primitive,
        shape: &[usize],
    ) -> Result<Self> {
        if shape.contains(&0) {
            return Ok(
                Array::strided(self.dtype(), shape.to_vec(), shape::strides(shape), &[]).into()
            );
        }
        match (primitive.view(), primitive.as_remap()) {
            (Some(View::Permute(order)), _) => self.addressing.permute(order),
            (Some(View::Reshape), _) => match self.addressing.reshaped(shape) {
                Some(addressing) => self.addressing = addressing,
                None => self = self.copied(ctx, self.dtype())?.reshaped(ctx, shape)?.into(),
            },
            (None, Some(gather)) => {
                self.addressing.gather(shape.len() - 2, gather.origins(ctx)?)?
            }
            (None, None) => self.addressing.expand(shape),
        }
        Ok(self)
    }
}

impl<'a> Array<'a> {
    /// This array converted from 16-bit floats to `float32`, or back. Its axes keep their order in
    /// memory, and broadcast ones stay broadcast.
    pub(super) fn converted(&self, ctx: &Context, dtype: DType) -> Result<Array<'a>> {
        let strides = self.strides();
        let mut order: Vec<_> = (0..strides.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(strides[axis]));
        let copy = LazyArray::from(self.permuted(&order)).compacted(ctx, dtype, 0)?;
        let strides = copy.addressing.axes.iter().map(|axis| axis.innermost().1).collect();
        let copy = copy.source.with_strides(copy.addressing.shape(), strides);
        Ok(copy.permuted(&shape::inverse(&order)))
    }
}

/// Whether each element of a primitive's output is one of its input.
fn only_selects(primitive: &dyn Primitive) -> bool {
    primitive.view().is_some()
        || primitive.is_expansion()
        || primitive.as_remap().is_some_and(|remap| remap.is_gather())
}

/// For each of a program's `registers`, whether it is left where it lies. The list is empty if none is.
pub(super) fn lazy_registers(steps: &[Step], outputs: &[usize], registers: usize) -> Vec<bool> {
    if steps.iter().all(|step| step.primitive.as_lazy_kernel().is_none()) {
        return Vec::new();
    }
    let mut lazy = vec![true; registers];
    outputs.iter().for_each(|&register| lazy[register] = false);
    for step in steps.iter().rev() {
        let (kernel, first) = (step.primitive.as_lazy_kernel(), step.outputs.start);
        let passes_on = lazy[first] && only_selects(&*step.primitive);
        lazy[step.outputs.clone()].fill(passes_on);
        for (input, &register) in step.inputs.iter().enumerate() {
            lazy[register] &= passes_on || kernel.is_some_and(|kernel| kernel.is_lazy(input));
        }
    }
    lazy
}
