//! Runs a [`Product`]: checks the shapes, chooses the kernel for the dtype, and loops over the batch.

use sparsa_base::array::{Input, Output};
use sparsa_base::element::{Complex32, Complex64, DType, Element, bf16, f16};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::memory::Buffer;
use sparsa_base::simd::{Vectorised, half};
use sparsa_base::{shape, with_element};

use super::{Product, Role, Wanted};
use crate::dense::{convert, over_members};
use crate::primitive::argmax::Selectors;
use crate::primitive::spmm::Order;

/// An operand as the members of a batch.
pub(super) struct BatchedOperand<'a, T> {
    batch: &'a [usize],
    /// The number of elements in one member.
    pub len: usize,
    data: &'a [T],
}

impl<'a, T> BatchedOperand<'a, T> {
    pub fn get(&self, member: usize) -> &'a [T] {
        &self.data[member * self.len..][..self.len]
    }
}

/// The number of features in a row of the dense operands, of which the second input is always one.
fn width_of(inputs: &[Input]) -> usize {
    inputs[1].shape().last().copied().unwrap_or(0)
}

impl Product {
    /// [`Self::run`] for every dtype. One that has no kernel is computed on converted copies: 16-bit
    /// floats in some cases, and 32-bit integers, which are the widest that JAX has by default.
    pub(crate) fn compute(
        &self,
        ctx: &Context,
        omit: Role,
        inputs: &[Input],
        out: Output,
    ) -> Result<()> {
        if half::is_supported(out.dtype()) && self.takes_halves(ctx, omit, inputs, out.shape())? {
            return self.run(ctx, omit, inputs, out);
        }
        with_element!(out.dtype(), X => self.run_widened::<X>(ctx, omit, inputs, out),
            [I32: i32, F16: f16, BF16: bf16], else self.run(ctx, omit, inputs, out))
    }

    /// Whether there is a kernel for 16-bit floats of these shapes. It rounds each result, so it must
    /// not be followed by a sum over the batch.
    fn takes_halves(
        &self,
        ctx: &Context,
        omit: Role,
        inputs: &[Input],
        out: &[usize],
    ) -> Result<bool> {
        let (Self::Spmm(plan), width) = (self, width_of(inputs)) else { return Ok(false) };
        let batch = |role: Role, shape| self.batch_of(role, width, shape);
        let [first, second] =
            [0, 1].map(|input| batch(omit.others()[input], inputs[input].shape()));
        let is_summed =
            shape::count(&shape::broadcast(first?, second?)?)? > shape::count(batch(omit, out)?)?;
        Ok(!is_summed && plan.takes_halves(ctx, omit, width)?)
    }

    fn run_widened<X: Element<Accumulator: Vectorised>>(
        &self,
        ctx: &Context,
        omit: Role,
        inputs: &[Input],
        out: Output,
    ) -> Result<()> {
        let widened = |input: &Input| {
            let mut wide = Buffer::new(shape::count(input.shape())?, size_of::<X::Accumulator>())?;
            convert(ctx, input.as_slice::<X>()?, wide.as_mut_slice::<X::Accumulator>())?;
            Ok(wide)
        };
        let numbers = inputs.iter().map(widened).collect::<Result<Vec<_>>>()?;
        let wide = numbers.iter().zip(inputs);
        let wide = wide.map(|(numbers, input)| {
            Input::new(numbers.as_slice::<X::Accumulator>(), input.shape())
        });
        let (wide, shape) = (wide.collect::<Result<Vec<_>>>()?, out.shape());
        let mut result = Buffer::new(shape::count(shape)?, size_of::<X::Accumulator>())?;
        self.run(ctx, omit, &wide, Output::new(result.as_mut_slice::<X::Accumulator>(), shape)?)?;
        convert(ctx, result.as_slice::<X::Accumulator>(), out.into_slice::<X>()?)
    }

    /// Computes the operand `omit`. `inputs` are the other two in the order of their roles, and
    /// then the selectors of [`Product::Argmax`]. All have one dtype, for which there must be a kernel.
    pub fn run(&self, ctx: &Context, omit: Role, inputs: &[Input], out: Output) -> Result<()> {
        let needed = if matches!(self, Self::Argmax(_)) { 4 } else { 2 };
        if inputs.len() != needed {
            let expected = format!("{needed} are needed");
            return Err(Error::value("the number of operands", inputs.len(), expected));
        }
        let (dtype, width) = (out.dtype(), width_of(inputs));
        let refused =
            || Err(Error::dtype("an operand", dtype, "this product has no kernel for it"));
        match self {
            Self::Argmax(plan) if dtype == DType::I64 && omit == Role::Y => {
                // Integers have no derivatives, so the operands are always the selectors themselves.
                self.over_batch(ctx, omit, inputs, out, |ctx, [values, x], out: &mut [i64]| {
                    Selectors { plan, width, values, x }.extremes_one_by_one(ctx, out)
                })
            }
            Self::Argmax(plan) => with_element!(dtype, T => {
                self.over_batch(ctx, omit, inputs, out, |ctx, [first, second, values, x], out: &mut [T]| {
                    let selectors = Selectors { plan, width, values, x };
                    selectors.compute(ctx, Wanted::new(omit, first, second), out)
                })
            }, [F32: f32, F64: f64], else refused()),
            Self::Spmm(plan) if plan.takes_cells(ctx, omit, width, dtype)? => {
                with_element!(dtype, X => {
                self.over_batch(ctx, omit, inputs, out, |ctx, [first, second], out: &mut [X]| {
                    let wanted = Wanted::new(omit, first, second);
                    plan.compute_by_cells(ctx, (width, Order::RowMajor), wanted, out)
                })
            }, [F16: f16, BF16: bf16, F32: f32, F64: f64], else refused())
            }
            Self::Spmm(plan) if half::is_supported(dtype) => with_element!(dtype, X => {
                self.over_batch(ctx, omit, inputs, out, |ctx, [first, second], out: &mut [X]| {
                    plan.compute_halves(ctx, width, Wanted::new(omit, first, second), out)
                })
            }, [F16: f16, BF16: bf16], else refused()),
            _ => with_element!(dtype, T => {
                self.over_batch(ctx, omit, inputs, out, |ctx, [first, second], out: &mut [T]| {
                    let wanted = Wanted::new(omit, first, second);
                    match self {
                        Self::Spmm(plan) => plan.compute(ctx, width, wanted, out),
                        Self::Spgemm(plan) => plan.compute(ctx, wanted, out),
                        Self::Argmax(_) => unreachable!("an arm above takes it"),
                    }
                })
            }, [F32: f32, F64: f64, C64: Complex32, C128: Complex64, I64: i64], else refused()),
        }
    }

    /// Calls `kernel` with one member of each of the first `N` inputs, for every member of the batch.
    fn over_batch<T: Element, const N: usize>(
        &self,
        ctx: &Context,
        omit: Role,
        inputs: &[Input],
        out: Output,
        kernel: impl Fn(&Context, [&[T]; N], &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (roles, width) =
            (omit.others().into_iter().chain([Role::A, Role::X]), width_of(inputs));
        let operands = roles.zip(inputs).map(|(role, input)| self.members::<T>(role, width, input));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let batches: Vec<_> = operands.iter().map(|operand| operand.batch).collect();
        let (batch, out) = (self.batch_of(omit, width, out.shape())?, out.into_slice()?);
        // Empty operands take no memory, so their batch may be too long to loop over.
        if operands.iter().any(|operand| operand.data.is_empty()) {
            out.fill(T::zeroed());
            return Ok(());
        }
        over_members(ctx, &batches, batch, self.work(width), out, |ctx, numbers, out| {
            kernel(ctx, std::array::from_fn(|k| operands[k].get(numbers[k])), out)
        })
    }

    /// The batch axes of an operand of the shape `found`, or an error if its other axes do not fit.
    pub(super) fn batch_of<'a>(
        &self,
        role: Role,
        width: usize,
        found: &'a [usize],
    ) -> Result<&'a [usize]> {
        let member = self.member_shape(role, width);
        let refused =
            || Error::shape("an operand", found, format!("the plan needs {member:?} last"));
        found.strip_suffix(&member[..]).ok_or_else(refused)
    }

    pub(super) fn members<'a, T: Element>(
        &self,
        role: Role,
        width: usize,
        input: &Input<'a>,
    ) -> Result<BatchedOperand<'a, T>> {
        let batch = self.batch_of(role, width, input.shape())?;
        let len = shape::count(&input.shape()[batch.len()..])?;
        Ok(BatchedOperand { batch, len, data: input.as_slice()? })
    }
}
