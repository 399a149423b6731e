//! Runs the softmax kernels on arrays of shape `[…, entries, inner]`, one column at a time.

use sparsa_base::array::{Input, Output};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::offsets;
use sparsa_base::memory;
use sparsa_base::simd::exponential::Exponential;

use super::kernel::{self, SegmentRange};
use super::{Segments, Softmax};
use crate::field::with_real;

/// What the output has a number for.
#[derive(Clone, Copy, PartialEq)]
enum Per {
    Entry,
    Segment,
}

impl Segments {
    /// Computes `kind` of an input of shape `[…, entries, inner]`. The output has the same shape,
    /// or `[…, count, inner]` for `LogSumExp`.
    pub fn softmax(&self, ctx: &Context, kind: Softmax, input: Input, out: Output) -> Result<()> {
        let per = if kind == Softmax::LogSumExp { Per::Segment } else { Per::Entry };
        let inner = self.check(&[input], &out, per)?;
        with_real!(input.dtype(), T => {
            self.over_columns(ctx, inner, per, [input.as_slice::<T>()?], out.into_slice()?, |span, [input], out| {
                kernel::forward(ctx.isa, kind, span, input, out)
            })
        })
    }

    /// The gradient of a plain softmax with the result `probs`, in one pass.
    pub fn softmax_gradient(
        &self,
        ctx: &Context,
        probs: Input,
        grad: Input,
        out: Output,
    ) -> Result<()> {
        let inner = self.check(&[probs, grad], &out, Per::Entry)?;
        with_real!(probs.dtype(), T => {
            let inputs = [probs.as_slice::<T>()?, grad.as_slice()?];
            self.over_columns(ctx, inner, Per::Entry, inputs, out.into_slice()?, |span, [probs, grad], out| {
                kernel::backward(span, probs, grad, out);
                Ok(())
            })
        })
    }

    /// Checks the shapes, and returns the length of the last axis.
    fn check(&self, inputs: &[Input], out: &Output, per: Per) -> Result<usize> {
        let size = if per == Per::Segment { self.count() } else { self.entries() };
        match *inputs[0].shape() {
            [ref outer @ .., entries, inner]
                if entries == self.entries()
                    && out.shape().strip_prefix(outer) == Some(&[size, inner])
                    && inputs.iter().all(|input| input.shape() == inputs[0].shape()) =>
            {
                Ok(inner)
            }
            _ => Err(Error::mismatch(inputs[0].shape(), out.shape(), "they must fit the segments")),
        }
    }

    /// Runs `kernel` on every column of every member, with the entries brought into segment order.
    fn over_columns<T: Exponential, const N: usize>(
        &self,
        ctx: &Context,
        inner: usize,
        per: Per,
        inputs: [&[T]; N],
        out: &mut [T],
        kernel: impl Fn(SegmentRange, [&[T]; N], &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        let ((offsets, order), len, reduces) =
            (self.members(), self.entries(), per == Per::Segment);
        let size = if reduces { self.count() } else { len };
        if out.is_empty() {
            return Ok(());
        }
        let column = |ctx: &Context, inputs: [&[T]; N], out: &mut [T]| {
            let runs = offsets::split(ctx, offsets, 2);
            let entries = |run: &std::ops::Range<usize>| offsets.at(run.start)..offsets.at(run.end);
            let shares = if reduces { runs.clone() } else { runs.iter().map(entries).collect() };
            ctx.map(runs.into_iter().zip(parts(out, shares, 1)), |(segments, (_, out))| {
                let inputs = inputs.map(|input| &input[entries(&segments)]);
                kernel(SegmentRange { offsets, segments }, inputs, out)
            })
        };
        let members = ctx.split(out.len() / (size * inner), 2 * inputs[0].len());
        let inside = if members.len() > 1 { ctx.serial() } else { *ctx };
        ctx.map(parts(out, members, size * inner), |(members, out)| {
            for (member, out) in members.zip(out.chunks_exact_mut(size * inner)) {
                let inputs = inputs.map(|input| &input[member * len * inner..][..len * inner]);
                if order.is_none() && inner == 1 {
                    column(&inside, inputs, out)?;
                    continue;
                }
                let place = |k: usize| sparsa_base::indices::at_or_identity(order, k) * inner;
                let (mut result, mut ordered) = (memory::zeroed(size)?, [const { Vec::new() }; N]);
                for c in 0..inner {
                    for (ordered, input) in ordered.iter_mut().zip(inputs) {
                        ordered.clear();
                        memory::reserve(ordered, len)?;
                        ordered.extend((0..len).map(|k| input[place(k) + c]));
                    }
                    column(&inside, ordered.each_ref().map(Vec::as_slice), &mut result)?;
                    for (k, &value) in result.iter().enumerate() {
                        out[if reduces { k * inner } else { place(k) } + c] = value;
                    }
                }
            }
            Ok(())
        })
        .map(drop)
    }
}
