//! Chooses the element type of a kernel on edges, and runs it for each member of a batch.

use sparsa_base::array::{Input, Output};
use sparsa_base::element::{Complex32, Complex64, Element, bf16, f16};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::memory::Buffer;
use sparsa_base::with_element;

use super::kernel::Number;
use super::list::EdgeList;
use super::{Edges, split_inputs};
use crate::dense::{self, CHEAP};
use crate::primitive::spmm::kernel::cost;
use crate::program::{Inputs, Residuals, filling};

/// The kernel of a primitive, for one member.
pub(super) trait Kernel: Sync {
    fn compute<T: Number>(
        &self,
        ctx: &Context,
        list: &EdgeList,
        arrays: &[&[T]],
        out: &mut [T],
    ) -> Result<()>;
}

/// The leading axes of an array.
pub(super) fn lead(shape: &[usize]) -> &[usize] {
    &shape[..shape.len() - 2]
}

/// The member `number` of an array, with its last two axes.
pub(super) fn member<'a>(array: &Input<'a>, number: usize) -> Result<Input<'a>> {
    let shape = &array.shape()[array.shape().len() - 2..];
    let size = shape[0] * shape[1] * array.dtype().size();
    Input::from_bytes(array.dtype(), shape, &array.bytes()[number * size..][..size])
}

impl Edges {
    /// [`Primitive::run`](crate::program::Primitive::run) for a `kernel`.
    pub(super) fn run(
        &self,
        ctx: &Context,
        kernel: &impl Kernel,
        inputs: Inputs,
        outputs: Vec<Output>,
    ) -> Result<Residuals> {
        filling(outputs, |out| {
            let (arrays, dtype) = (inputs.arrays, out.dtype());
            let typed = |arrays: &[Input], out: Output| {
                with_element!(out.dtype(), T => self.over_members::<T>(ctx, kernel, arrays, out),
                    [F32: f32, F64: f64, C64: Complex32, C128: Complex64, I64: i64],
                    else Err(Error::dtype("an operand", dtype, "edge lists have no kernel for it")))
            };
            with_element!(dtype, X => widened::<X>(ctx, arrays, out, &typed),
                [F16: f16, BF16: bf16, I32: i32], else typed(arrays, out))
        })
    }

    fn over_members<T: Number>(
        &self,
        ctx: &Context,
        kernel: &impl Kernel,
        inputs: &[Input],
        out: Output,
    ) -> Result<()> {
        let (arrays, index) = split_inputs(inputs);
        let list = |ctx: &Context, number| EdgeList::of(ctx, self, member(index, number)?);
        let is_shared = lead(index.shape()).iter().all(|&size| size == 1);
        let shared = is_shared.then(|| list(ctx, 0)).transpose()?;
        let leads: Vec<_> = inputs.iter().map(|input| lead(input.shape())).collect();
        let (own, work) = (lead(out.shape()), self.count.saturating_mul(cost(self.width)));
        dense::over_members(ctx, &leads, own, work, out.into_slice()?, |ctx, numbers, out| {
            let list = shared.clone().map_or_else(|| list(ctx, numbers[arrays.len()]), Ok)?;
            if self.width == 0 || list.listed.len() == 0 {
                out.fill(T::ZERO);
                return Ok(());
            }
            let each = arrays.iter().zip(numbers).map(|(array, &k)| member(array, k)?.as_slice());
            kernel.compute(ctx, &list, &each.collect::<Result<Vec<_>>>()?, out)
        })
    }
}

/// Runs `body` on copies of the arrays in their accumulator, and converts its result back.
fn widened<X: Element>(
    ctx: &Context,
    inputs: &[Input],
    out: Output,
    body: &dyn Fn(&[Input], Output) -> Result<()>,
) -> Result<()> {
    let ((arrays, index), size) = (split_inputs(inputs), size_of::<X::Accumulator>());
    let copy = |array: &Input| {
        let mut copy = Buffer::new(array.as_slice::<X>()?.len(), size)?;
        dense::map(ctx, array.as_slice()?, copy.as_mut_slice(), CHEAP, X::widen).map(|()| copy)
    };
    let copies = arrays.iter().map(copy).collect::<Result<Vec<_>>>()?;
    let wide = copies.iter().zip(arrays);
    let wide =
        wide.map(|(copy, array)| Input::new::<X::Accumulator>(copy.as_slice(), array.shape()));
    let wide = wide.chain([Ok(*index)]).collect::<Result<Vec<_>>>()?;
    let (shape, out) = (out.shape(), out.into_slice::<X>()?);
    let mut result = Buffer::new(out.len(), size)?;
    body(&wide, Output::new::<X::Accumulator>(result.as_mut_slice(), shape)?)?;
    dense::map(ctx, result.as_slice(), out, CHEAP, X::narrow)
}
