//! Gathering, scattering and summing along one axis: `out[dst[k]] += in[src[k]]`, into zeros.

use std::ops::Range;

use crate::element::{Element, Scalar};
use crate::error::Result;
use crate::executor::{Context, parts};
use crate::indices::{Index, Indices, at_or_identity};
use crate::{memory, with_indices};

/// What is known about the targets `dst`, which decides the loop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spread {
    /// No target repeats, so values are copied bit for bit.
    Distinct,
    /// Targets are sorted, so each is the sum of one segment.
    Runs,
    /// Nothing is known.
    Any,
}

/// `out[dst[k]] += in[src[k]]` for `k` below `len`, on items of `inner` elements.
#[derive(Clone, Copy)]
pub struct Move<'a> {
    pub src: Option<&'a Indices>,
    pub dst: Option<&'a Indices>,
    pub spread: Spread,
    pub len: usize,
    pub inner: usize,
}

/// Applies `plan` to each of `outer` equal parts of `input` and `out`.
pub fn run<T: Element>(
    ctx: &Context,
    plan: Move,
    outer: usize,
    input: &[T],
    out: &mut [T],
) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let (each_in, each_out) = (input.len() / outer, out.len() / outer);
    let work = (plan.len * plan.inner.div_ceil(8) + each_out / 16) / 2 + 1;
    let ranges = ctx.split(outer, outer.saturating_mul(work));
    let inside = if ranges.len() > 1 { ctx.serial() } else { *ctx };
    ctx.map(parts(out, ranges, each_out), |(members, out)| {
        members.zip(out.chunks_exact_mut(each_out)).try_for_each(|(member, out)| {
            plan.member(&inside, work, &input[member * each_in..][..each_in], out)
        })
    })
    .map(drop)
}

impl Move<'_> {
    /// One of the `outer` parts. Scatters to unsorted targets run on one thread.
    fn member<T: Element>(
        &self,
        ctx: &Context,
        work: usize,
        input: &[T],
        out: &mut [T],
    ) -> Result<()> {
        let dst = match (self.dst, self.spread) {
            (Some(dst), Spread::Distinct) => {
                self.place(dst, input, out);
                return Ok(());
            }
            (Some(dst), Spread::Any) => return self.accumulate(dst, input, out),
            (dst, _) => dst,
        };
        let ranges = ctx.split(out.len() / self.inner, work);
        ctx.map(parts(out, ranges, self.inner), |(targets, out)| {
            match dst {
                None => self.gather(targets, input, out),
                Some(dst) => self.sum_runs(dst, targets, input, out),
            }
            Ok(())
        })
        .map(drop)
    }

    fn item<'a, T>(&self, input: &'a [T], k: usize) -> &'a [T] {
        &input[at_or_identity(self.src, k) * self.inner..][..self.inner]
    }

    fn gather<T: Copy>(&self, targets: Range<usize>, input: &[T], out: &mut [T]) {
        match (self.src, self.inner) {
            (None, inner) => {
                out.copy_from_slice(&input[targets.start * inner..targets.end * inner])
            }
            (Some(src), 1) => {
                with_indices!(src, src => for (out, from) in out.iter_mut().zip(&src[targets]) {
                    *out = input[from.get()];
                })
            }
            (_, inner) => {
                for (out, k) in out.chunks_exact_mut(inner).zip(targets) {
                    out.copy_from_slice(self.item(input, k));
                }
            }
        }
    }

    fn place<T: Element>(&self, dst: &Indices, input: &[T], out: &mut [T]) {
        if self.len * self.inner < out.len() {
            out.fill(T::zeroed());
        }
        with_indices!(dst, dst => match (self.src, self.inner) {
            (None, 1) => dst.iter().zip(input).for_each(|(to, &item)| out[to.get()] = item),
            (Some(src), 1) => dst.iter().zip(src.iter()).for_each(|(to, k)| out[to.get()] = input[k]),
            (_, inner) => for (k, to) in dst.iter().enumerate() {
                out[to.get() * inner..][..inner].copy_from_slice(self.item(input, k));
            },
        });
    }

    fn accumulate<T: Element>(&self, dst: &Indices, input: &[T], out: &mut [T]) -> Result<()> {
        let add = |sums: &mut [T::Accumulator]| {
            with_indices!(dst, dst => for (k, to) in dst.iter().enumerate() {
                match self.inner {
                    1 => sums[to.get()] = sums[to.get()].plus(input[at_or_identity(self.src, k)].widen()),
                    inner => add_to(&mut sums[to.get() * inner..][..inner], self.item(input, k)),
                }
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

    fn sum_runs<T: Element>(
        &self,
        dst: &Indices,
        targets: Range<usize>,
        input: &[T],
        out: &mut [T],
    ) {
        let mut end = dst.lower_bound(0..self.len, targets.start);
        let mut sums = vec![T::Accumulator::ZERO; self.inner];
        for (target, out) in targets.zip(out.chunks_exact_mut(self.inner)) {
            let start = end;
            end += with_indices!(dst, dst => dst[start..].iter().take_while(|to| to.get() == target).count());
            if let [out] = out {
                *out = T::narrow(pairwise(start..end, &|k| {
                    input[at_or_identity(self.src, k)].widen()
                }));
                continue;
            }
            sums.fill(Scalar::ZERO);
            (start..end).for_each(|k| add_to(&mut sums, self.item(input, k)));
            out.iter_mut().zip(&sums).for_each(|(out, &sum)| *out = T::narrow(sum));
        }
    }
}

#[inline]
fn add_to<T: Element>(sums: &mut [T::Accumulator], item: &[T]) {
    sums.iter_mut().zip(item).for_each(|(sum, value)| *sum = sum.plus(value.widen()));
}

/// Sums by halves, so that rounding errors grow with the logarithm of a very long run.
pub fn pairwise<T: Scalar>(range: Range<usize>, term: &impl Fn(usize) -> T) -> T {
    if range.len() <= 256 {
        return range.fold(T::ZERO, |sum, k| sum.plus(term(k)));
    }
    let middle = range.start.midpoint(range.end);
    pairwise(range.start..middle, term).plus(pairwise(middle..range.end, term))
}
