//! Scattering and summing along one axis: `out[dst[k]] += in[k]`, into zeros, on items of `inner`
//! elements.
#![allow(unsafe_code)]

use std::ops::Range;

use crate::cache::{Scale, Weigh};
use crate::element::{DType, Element, Scalar};
use crate::error::Result;
use crate::executor::{Context, Disjoint, parts};
use crate::indices::{Index, Indices, Positions, offsets};
use crate::{memory, with_indices};

/// The targets `dst` of a scatter, classified so that the quickest loop can be used.
#[derive(Debug, Clone)]
pub enum Scatter {
    /// The targets increase, so values are copied bit for bit, in runs.
    Increasing(Positions),
    /// No target repeats, so values are copied bit for bit.
    Distinct(Distinct),
    /// The targets are sorted, so each is the sum of one segment. These are the segments' offsets.
    Segments(Indices),
    /// The targets are in any order, so values are added on one thread.
    Any(Indices),
}

/// A list in which no position repeats.
#[derive(Debug, Clone)]
pub struct Distinct(pub(crate) Indices);

impl Scatter {
    /// Classifies `targets`, which are all below `size`.
    pub fn new(ctx: &Context, targets: &Positions, size: usize) -> Result<Self> {
        if let Positions::Repeats(offsets) = targets {
            return Ok(Self::Segments(offsets.clone()));
        }
        if targets.are_increasing() {
            return Ok(Self::Increasing(targets.clone()));
        }
        let (list, mut seen) =
            (targets.listed(ctx, size)?, memory::zeroed::<u64>(size.div_ceil(64))?);
        let is_distinct = with_indices!(&list, list => list.iter().all(|index| {
            let (word, bit) = (&mut seen[index.get() / 64], 1 << (index.get() % 64));
            std::mem::replace(word, *word | bit) & bit == 0
        }));
        Ok(match is_distinct {
            true => Self::Distinct(Distinct(list)),
            false if list.is_sorted(ctx) => Self::Segments(offsets::compress(ctx, size, &list)?),
            false => Self::Any(list),
        })
    }

    /// Overwrites `out` with the scattered sums of `input`, whose items have `inner` elements.
    pub fn run<T: Element>(
        &self,
        ctx: &Context,
        inner: usize,
        input: &[T],
        out: &mut [T],
    ) -> Result<()> {
        match self {
            Self::Increasing(targets) => {
                let (input, out) = (bytemuck::cast_slice(input), bytemuck::cast_slice_mut(out));
                targets.scatter(ctx, input, inner * size_of::<T>(), out)
            }
            Self::Distinct(targets) => targets.place(ctx, inner, input, out),
            Self::Segments(offsets) => sum_segments(ctx, offsets, inner, input, out),
            Self::Any(targets) => accumulate(targets, inner, input, out),
        }
    }
}

impl Distinct {
    fn place<T: Element>(
        &self,
        ctx: &Context,
        inner: usize,
        input: &[T],
        out: &mut [T],
    ) -> Result<()> {
        let (len, size) = (self.0.len(), out.len() / inner);
        if len < size {
            ctx.map(parts(out, ctx.split(size, size * inner / 8), inner), |(_, out)| {
                out.fill(T::zeroed());
                Ok(())
            })?;
        }
        let out = Disjoint::new(out);
        ctx.map(ctx.split(len, len * inner.div_ceil(8)), |share| {
            let (out, items) = (out.start(), input[share.start * inner..].chunks_exact(inner));
            with_indices!(&self.0, targets => for (to, item) in targets[share].iter().zip(items) {
                assert!(to.get() < size);
                // SAFETY: the item lies in `out`, and no other has the same target.
                unsafe {
                    match *item {
                        [value] => out.add(to.get()).write(value),
                        _ => out.add(to.get() * inner).copy_from_nonoverlapping(item.as_ptr(), inner),
                    }
                }
            });
            Ok(())
        })
        .map(drop)
    }
}

fn accumulate<T: Element>(
    targets: &Indices,
    inner: usize,
    input: &[T],
    out: &mut [T],
) -> Result<()> {
    let add = |sums: &mut [T::Accumulator]| {
        with_indices!(targets, targets => match inner {
            1 => for (to, value) in targets.iter().zip(input) {
                sums[to.get()] = sums[to.get()].plus(value.widen());
            },
            _ => for (to, item) in targets.iter().zip(input.chunks_exact(inner)) {
                add_to(&mut sums[to.get() * inner..][..inner], item);
            },
        });
    };
    if T::DTYPE == T::Accumulator::DTYPE {
        out.fill(T::zeroed());
        add(bytemuck::cast_slice_mut(out));
    } else {
        let mut sums = memory::zeroed(out.len())?;
        add(&mut sums);
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out = T::narrow(sum));
    }
    Ok(())
}

fn sum_segments<T: Element>(
    ctx: &Context,
    offsets: &Indices,
    inner: usize,
    input: &[T],
    out: &mut [T],
) -> Result<()> {
    let tasks = offsets::split(ctx, offsets, inner.div_ceil(8));
    ctx.map(parts(out, tasks, inner), |(segments, out)| {
        if const { matches!(T::DTYPE, DType::I32 | DType::I64) } && inner == 1 {
            return by_running_totals(offsets, segments.start, input, out);
        }
        let mut sums = memory::zeroed::<T::Accumulator>(inner)?;
        for (segment, out) in segments.zip(out.chunks_exact_mut(inner)) {
            let entries = offsets::span(offsets, &(segment..segment + 1));
            let items = &input[entries.start * inner..entries.end * inner];
            if let [out] = out {
                *out = T::narrow(pairwise(0..items.len(), &|k| items[k].widen()));
                continue;
            }
            sums.fill(Scalar::ZERO);
            items.chunks_exact(inner).for_each(|item| add_to(&mut sums, item));
            out.iter_mut().zip(&sums).for_each(|(out, &sum)| *out = T::narrow(sum));
        }
        Ok(())
    })
    .map(drop)
}

/// Sums the segments of integers from `first` on, as differences of running totals. Those are exact, since
/// integers wrap, and no branch depends on the length of a segment.
fn by_running_totals<T: Element>(
    offsets: &Indices,
    first: usize,
    input: &[T],
    out: &mut [T],
) -> Result<()> {
    const SEGMENTS: usize = 256;
    const MOST: usize = 32 * SEGMENTS;
    let (mut totals, minus_one) = (Vec::new(), T::Accumulator::from_real(-1.0));
    for (first, out) in (first..).step_by(SEGMENTS).zip(out.chunks_mut(SEGMENTS)) {
        let entries = offsets::span(offsets, &(first..first + out.len()));
        let spans = (first..).map(|segment| offsets::span(offsets, &(segment..segment + 1)));
        if entries.len() > MOST {
            out.iter_mut().zip(spans).for_each(|(out, own)| {
                *out = T::narrow(
                    input[own].iter().fold(Scalar::ZERO, |sum, item| item.widen().plus(sum)),
                );
            });
            continue;
        }
        memory::resize(&mut totals, entries.len() + 1, Scalar::ZERO)?;
        totals[1..].iter_mut().zip(&input[entries.clone()]).fold(
            Scalar::ZERO,
            |sum, (total, item)| {
                *total = item.widen().plus(sum);
                *total
            },
        );
        for (out, own) in out.iter_mut().zip(spans) {
            let [before, after] = [own.start, own.end].map(|entry| totals[entry - entries.start]);
            *out = T::narrow(after.plus(before.times(minus_one)));
        }
    }
    Ok(())
}

#[inline]
fn add_to<T: Element>(sums: &mut [T::Accumulator], item: &[T]) {
    sums.iter_mut().zip(item).for_each(|(sum, value)| *sum = sum.plus(value.widen()));
}

/// Pairwise summation, whose rounding error grows only with the logarithm of the number of terms.
#[inline(always)]
pub fn pairwise<T: Scalar>(range: Range<usize>, term: &impl Fn(usize) -> T) -> T {
    fn halves<T: Scalar>(range: Range<usize>, term: &impl Fn(usize) -> T) -> T {
        let middle = range.start.midpoint(range.end);
        pairwise(range.start..middle, term).plus(pairwise(middle..range.end, term))
    }
    if range.len() > 256 {
        return halves(range, term);
    }
    range.fold(T::ZERO, |sum, k| sum.plus(term(k)))
}

impl Weigh for Scatter {
    fn weigh(&self, scale: &mut Scale) {
        match self {
            Self::Increasing(targets) => targets.weigh(scale),
            Self::Distinct(Distinct(list)) | Self::Segments(list) | Self::Any(list) => {
                list.weigh(scale)
            }
        }
    }
}
