//! Groups of entries, and the softmax primitive over them.

use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Memo, Scale, Weigh};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::{Grouped, Indices, Positions, group, offsets};
use sparsa_base::pattern::Lanes;
use sparsa_base::remap::Remap;
use sparsa_base::simd::exponential::Exponential;
use sparsa_base::{memory, with_element};

use super::kernel as softmax;
use super::kernel::Span;
use crate::primitive::spmm::SpmmPlan;
use crate::program::device::IndexArray;

/// The members of the softmax family.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Softmax {
    /// Softmax.
    Plain,
    /// Its logarithm.
    Log,
    /// The logarithm of each segment's sum of exponentials; −∞ for an empty one.
    LogSumExp,
    /// Softmax, except that a segment of nothing but −∞ gives zeros.
    Masked,
}

impl Softmax {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Plain => "softmax",
            Self::Log => "log_softmax",
            Self::LogSumExp => "logsumexp",
            Self::Masked => "masked_softmax",
        }
    }
}

/// A partition of entries into segments, some of which may be empty.
#[derive(Debug, Clone)]
pub struct Segments(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    offsets: Indices,
    /// The entries, segment by segment, unless that is their order already.
    order: Option<Indices>,
    sums: Remap,
    memo: Memo,
}

impl Segments {
    /// `count` segments, given the segment of each entry.
    pub fn new(ctx: &Context, count: usize, of_entry: Indices) -> Result<Self> {
        let Grouped { offsets, order, .. } = group(ctx, count, &of_entry, None)?;
        let sums = Remap::gather(count, of_entry).transposed();
        Ok(Self(Arc::new(Inner { offsets, order, sums, memo: Memo::default() })))
    }

    /// Segments of consecutive entries.
    pub(crate) fn from_offsets(offsets: Indices) -> Self {
        let sums =
            Remap::gather(offsets.len() - 1, Positions::Repeats(offsets.clone())).transposed();
        Self(Arc::new(Inner { offsets, order: None, sums, memo: Memo::default() }))
    }

    /// The slots of each lane.
    pub(crate) fn of_lanes(lanes: &Lanes) -> Self {
        let (offsets, order, len) = (lanes.offsets().clone(), lanes.slots().cloned(), lanes.len());
        let slots = Positions::listed_or_all(order.clone(), len);
        let sums = Remap::between(len, slots, lanes.count(), Positions::Repeats(offsets.clone()));
        Self(Arc::new(Inner { offsets, order, sums, memo: Memo::default() }))
    }

    /// The number of segments.
    pub fn count(&self) -> usize {
        self.0.offsets.len() - 1
    }

    /// The number of entries.
    pub fn entries(&self) -> usize {
        self.0.offsets.at(self.count())
    }

    /// The segment of each entry, for a device form.
    pub(super) fn device_indices(&self) -> IndexArray {
        let segments = self.clone();
        IndexArray::of(self.count(), self.0.memo.clone(), move |ctx| segments.of_entries(ctx))
    }

    /// The number of entries in one segment.
    pub(crate) fn size(&self, segment: usize) -> usize {
        self.0.offsets.at(segment + 1) - self.0.offsets.at(segment)
    }

    /// Where each segment starts, and the entries segment by segment unless that is their order.
    pub(crate) fn members(&self) -> (&Indices, Option<&Indices>) {
        (&self.0.offsets, self.0.order.as_ref())
    }

    /// The remap that sums each segment.
    pub fn sums(&self) -> &Remap {
        &self.0.sums
    }

    /// The segment of each entry.
    pub fn of_entries(&self, ctx: &Context) -> Result<Indices> {
        self.0.sums.target_of_each(ctx)
    }

    /// The matrix with a row for each segment and a column for each entry.
    pub(crate) fn incidence(&self, ctx: &Context) -> Result<SpmmPlan> {
        let len = self.entries();
        let members =
            self.0.order.clone().map_or_else(|| Indices::tabulate(ctx, len, len, |k| k), Ok)?;
        Ok(SpmmPlan::from_rows(Lanes::new(ctx, [self.0.offsets.clone(), members], len)?))
    }

    /// Runs on an input of shape `[…, entries, inner]`. The output has the same shape, or
    /// `[…, count, inner]` for `LogSumExp`.
    pub fn softmax(&self, ctx: &Context, kind: Softmax, input: Input, out: Output) -> Result<()> {
        let reduces = kind == Softmax::LogSumExp;
        let inner = self.check(&[input], &out, reduces)?;
        with_element!(input.dtype(), T => {
            self.over_columns(ctx, inner, reduces, [input.as_slice::<T>()?], out.into_slice()?, |span, [input], out| {
                let mut spare = memory::zeroed(if reduces { input.len() } else { span.segments.len() })?;
                let (each, totals) = if reduces { (&mut spare[..], out) } else { (out, &mut spare[..]) };
                softmax::forward(ctx.isa, kind, span, input, each, totals);
                Ok(())
            })
        }, [F32: f32, F64: f64], else Err(not_real(input)))
    }

    /// The gradient of a plain softmax with the result `probs`, in one pass.
    pub fn softmax_gradient(
        &self,
        ctx: &Context,
        probs: Input,
        grad: Input,
        out: Output,
    ) -> Result<()> {
        let inner = self.check(&[probs, grad], &out, false)?;
        with_element!(probs.dtype(), T => {
            let inputs = [probs.as_slice::<T>()?, grad.as_slice()?];
            self.over_columns(ctx, inner, false, inputs, out.into_slice()?, |span, [probs, grad], out| {
                softmax::backward(span, probs, grad, out);
                Ok(())
            })
        }, [F32: f32, F64: f64], else Err(not_real(probs)))
    }

    fn check(&self, inputs: &[Input], out: &Output, reduces: bool) -> Result<usize> {
        let size = if reduces { self.count() } else { self.entries() };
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
        reduces: bool,
        inputs: [&[T]; N],
        out: &mut [T],
        kernel: impl Fn(Span, [&[T]; N], &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (offsets, len) = (&self.0.offsets, self.entries());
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
                kernel(Span { offsets, segments }, inputs, out)
            })
        };
        let members = ctx.split(out.len() / (size * inner), 2 * inputs[0].len());
        let inside = if members.len() > 1 { ctx.serial() } else { *ctx };
        let order = self.0.order.as_ref();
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

fn not_real(input: Input) -> Error {
    Error::dtype("the input", input.dtype(), "float32 or float64 is needed")
}

impl Weigh for Inner {
    fn weigh(&self, scale: &mut Scale) {
        self.offsets.weigh(scale);
        self.order.weigh(scale);
        self.sums.weigh(scale);
        self.memo.weigh(scale);
    }
}

impl Weigh for Segments {
    fn weigh(&self, scale: &mut Scale) {
        self.0.weigh(scale);
    }
}
