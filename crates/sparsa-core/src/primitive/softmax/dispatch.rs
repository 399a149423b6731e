//! Runs the softmax kernels on arrays of shape `[…, entries, inner]`, one column at a time.
#![allow(unsafe_code)]

use std::ops::Range;

use sparsa_base::array::{Input, Output};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::{Context, Disjoint, parts};
use sparsa_base::indices::{Index, offsets};
use sparsa_base::simd::exponential::Exponential;
use sparsa_base::{memory, with_indices};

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
        let members = ctx.split(out.len() / (size * inner), 2 * inputs[0].len());
        let inside = if members.len() > 1 { ctx.serial() } else { *ctx };
        let tasks = offsets::split(&inside, offsets, 2 * inner);
        ctx.map(parts(out, members, size * inner), |(members, out)| {
            for (member, out) in members.zip(out.chunks_exact_mut(size * inner)) {
                let inputs = inputs.map(|input| &input[member * len * inner..][..len * inner]);
                if order.is_some() || inner > 1 {
                    let out = Disjoint::new(out);
                    let copies = Copies { segments: self, inner, per, inputs, out: &out };
                    inside.map(&tasks, |task| copies.compute(task.clone(), &kernel))?;
                    continue;
                }
                let entries = |task| offsets::span(offsets, task);
                let shares =
                    if reduces { tasks.clone() } else { tasks.iter().map(entries).collect() };
                inside.map(tasks.iter().zip(parts(out, shares, 1)), |(task, (_, out))| {
                    let inputs = inputs.map(|input| &input[entries(task)]);
                    kernel(SegmentRange { offsets, segments: task.clone() }, inputs, out)
                })?;
            }
            Ok(())
        })
        .map(drop)
    }
}

/// One member whose columns must be copied into segment order. The copies are of a few segments at
/// a time, whose rows stay in the cache from one column to the next.
struct Copies<'a, T, const N: usize> {
    segments: &'a Segments,
    inner: usize,
    per: Per,
    inputs: [&'a [T]; N],
    /// `inner` numbers for each entry or segment, as `per` says.
    out: &'a Disjoint<'a, T>,
}

impl<T: Exponential, const N: usize> Copies<'_, T, N> {
    /// About how many entries are copied at a time.
    const ENTRIES: usize = 512;

    /// Runs `kernel` on the segments of `task`, which no other task has.
    fn compute(
        &self,
        task: Range<usize>,
        kernel: &impl Fn(SegmentRange, [&[T]; N], &mut [T]) -> Result<()>,
    ) -> Result<()> {
        let (inner, per, (offsets, order)) = (self.inner, self.per, self.segments.members());
        let (mut places, mut result, mut copies) =
            (Vec::new(), Vec::new(), [const { Vec::new() }; N]);
        let mut start = task.start;
        while start < task.end {
            let end = offsets.lower_bound(start + 1..task.end, offsets.at(start) + Self::ENTRIES);
            let segments = std::mem::replace(&mut start, end)..end;
            let entries = offsets::span(offsets, &segments);
            let len = entries.len();
            memory::resize(&mut places, len, 0)?;
            match order {
                Some(order) => with_indices!(order, order => {
                    places.iter_mut().zip(&order[entries]).for_each(|(place, at)| *place = at.get() * inner);
                }),
                None => places.iter_mut().zip(entries).for_each(|(place, at)| *place = at * inner),
            }
            let size = if per == Per::Segment { segments.len() } else { len };
            memory::resize(&mut result, size, T::ZERO)?;
            for column in 0..inner {
                for (copy, input) in copies.iter_mut().zip(self.inputs) {
                    memory::resize(copy, len, T::ZERO)?;
                    copy.iter_mut()
                        .zip(&places)
                        .for_each(|(copy, place)| *copy = input[place + column]);
                }
                let span = SegmentRange { offsets, segments: segments.clone() };
                kernel(span, copies.each_ref().map(Vec::as_slice), &mut result)?;
                let out = self.out.start();
                // SAFETY: the segments, and so their entries, are in bounds and this task's alone.
                let write =
                    |(place, &value): (usize, &T)| unsafe { out.add(place + column).write(value) };
                match per {
                    Per::Entry => places.iter().copied().zip(&result).for_each(write),
                    Per::Segment => {
                        segments.clone().map(|at| at * inner).zip(&result).for_each(write)
                    }
                }
            }
        }
        Ok(())
    }
}
