//! Shared index arrays, 32-bit where the values fit and 64-bit otherwise, and the threaded
//! algorithms on them from which planners build patterns.

mod bits;
mod flagged;
mod gather;
mod group;
mod merge;
pub mod offsets;
mod positions;
mod sort;
#[cfg(test)]
mod tests;
pub mod window;

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::ops::{Add, Range};
use std::sync::Arc;

pub use bits::Bits;
use bytemuck::Pod;
pub(crate) use group::transpose;
pub use group::{Grouped, group};
pub use merge::{intersect, unite};
pub use positions::Positions;
pub use sort::sort_lanes;

use crate::cache::{Scale, Weigh};
use crate::error::Result;
use crate::executor::{Context, parts};
use crate::memory;

/// An integer type that indices are stored in.
pub trait Index: Pod + Ord + Send + Sync + Add<Output = Self> {
    /// Converts from a value that is known to fit.
    fn new(value: usize) -> Self;
    /// The index as a `usize`.
    fn get(self) -> usize;
    /// Wraps a vector as [`Indices`].
    fn share(values: Vec<Self>) -> Indices;
    /// The values at this width, at which they are known to fit.
    fn view(indices: &Indices) -> Cow<'_, [Self]>;
}

/// An immutable index array; cloning shares it. Arrays are equal when their values are.
#[derive(Debug, Clone)]
pub enum Indices {
    /// Values that fit 32 bits.
    Narrow(Arc<Vec<u32>>),
    /// Values that may not.
    Wide(Arc<Vec<u64>>),
}

macro_rules! index_types {
    ($($type:ty, $variant:ident;)+) => {$(
        impl Index for $type {
            #[inline(always)]
            fn new(value: usize) -> Self {
                value as Self
            }
            #[inline(always)]
            fn get(self) -> usize {
                self as usize
            }
            fn share(values: Vec<Self>) -> Indices {
                Indices::$variant(Arc::new(values))
            }
            #[inline]
            fn view(indices: &Indices) -> Cow<'_, [Self]> {
                match indices {
                    Indices::$variant(values) => Cow::Borrowed(values),
                    _ => indices.iter().map(Self::new).collect(),
                }
            }
        }
    )+};
}

index_types! { u32, Narrow; u64, Wide; }

/// Evaluates `$body` with `$slice` bound to the values of an [`Indices`], at their own width.
#[macro_export]
macro_rules! with_indices {
    ($indices:expr, $slice:ident => $body:expr) => {
        match $indices {
            $crate::indices::Indices::Narrow(values) => {
                let $slice = values.as_slice();
                $body
            }
            $crate::indices::Indices::Wide(values) => {
                let $slice = values.as_slice();
                $body
            }
        }
    };
}

/// Evaluates `$body` with `$I` naming the narrowest [`Index`] that holds values up to `$most`.
#[macro_export]
macro_rules! with_width {
    ($most:expr, $I:ident => $body:expr) => {
        if u32::try_from($most).is_ok() {
            type $I = u32;
            $body
        } else {
            type $I = u64;
            $body
        }
    };
}

impl Indices {
    /// The array of `value(k)` for `k` below `len`. No value may exceed `most`.
    #[inline]
    pub fn from_fn(len: usize, most: usize, mut value: impl FnMut(usize) -> usize) -> Result<Self> {
        with_width!(most, I => {
            let mut values = memory::reserved(len)?;
            values.extend((0..len).map(|k| I::new(value(k))));
            Ok(I::share(values))
        })
    }

    /// [`Self::from_fn`] in parallel.
    #[inline]
    pub fn tabulate(
        ctx: &Context,
        len: usize,
        most: usize,
        value: impl Fn(usize) -> usize + Sync,
    ) -> Result<Self> {
        with_width!(most, I => memory::filled(ctx, ctx.split(len, len), &|_, share, out| {
            out.iter_mut().zip(share).for_each(|(out, k)| *out = I::new(value(k)));
        }).map(I::share))
    }

    /// The starts and the ends of `range(k)` for `k` below `len`, each at this `cost`. None
    /// may exceed `most`.
    pub(crate) fn tabulate_ranges(
        ctx: &Context,
        [len, cost]: [usize; 2],
        most: usize,
        range: impl Fn(usize) -> Range<usize> + Sync,
    ) -> Result<[Self; 2]> {
        let shares = ctx.split(len, len.saturating_mul(cost));
        with_width!(most, I => {
            let (mut starts, mut ends) = (memory::cleared::<I>(ctx, len)?, memory::cleared::<I>(ctx, len)?);
            let both = parts(&mut starts, shares.clone(), 1).zip(parts(&mut ends, shares, 1));
            ctx.map(both, |((share, starts), (_, ends))| {
                for ((k, start), end) in share.zip(starts).zip(ends) {
                    let range = range(k);
                    (*start, *end) = (I::new(range.start), I::new(range.end));
                }
                Ok(())
            })?;
            Ok([I::share(starts), I::share(ends)])
        })
    }

    /// The array of `f` of each value. No result may exceed `most`.
    pub fn map(
        &self,
        ctx: &Context,
        most: usize,
        f: impl Fn(usize) -> usize + Sync,
    ) -> Result<Self> {
        let shares = ctx.split(self.len(), self.len() / 2);
        with_width!(most, I => memory::filled(ctx, shares, &|_, share, out| {
            with_indices!(self, values => for (out, value) in out.iter_mut().zip(&values[share]) {
                *out = I::new(f(value.get()));
            });
        }).map(I::share))
    }

    /// These values at the narrowest width that holds `most`, which no value exceeds.
    pub fn fitted(self, ctx: &Context, most: usize) -> Result<Self> {
        if matches!(self, Self::Narrow(_)) == u32::try_from(most).is_ok() {
            return Ok(self);
        }
        self.map(ctx, most, |value| value)
    }

    /// Concatenates ranges of arrays, and adds a number to each range with wrapping. No result may
    /// exceed `most`.
    pub fn concat(
        ctx: &Context,
        parts: &[(&Self, Range<usize>, usize)],
        most: usize,
    ) -> Result<Self> {
        let mut len = 0;
        let ends = parts.iter().map(|part| {
            len += part.1.len();
            len
        });
        let ends: Vec<_> = ends.collect();
        with_width!(most, I => memory::filled(ctx, ctx.split(len, len / 8), &|_, share, mut out: &mut [I]| {
            let mut part = ends.partition_point(|&end| end <= share.start);
            while !out.is_empty() {
                let ((values, range, shift), left) = (&parts[part], ends[part] + out.len() - share.end);
                let piece = out.split_off_mut(..left.min(out.len())).unwrap_or_default();
                with_indices!(values, values => for (out, value) in piece.iter_mut().zip(&values[range.end - left..]) {
                    *out = I::new(value.get().wrapping_add(*shift));
                });
                part += 1;
            }
        }).map(I::share))
    }

    /// A copy of `values`, none of which may exceed `most`.
    pub fn from_slice(values: &[usize], most: usize) -> Result<Self> {
        Self::from_fn(values.len(), most, |k| values[k])
    }

    /// The number of values.
    #[inline]
    pub fn len(&self) -> usize {
        with_indices!(self, values => values.len())
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The value at `position`.
    #[inline(always)]
    pub fn at(&self, position: usize) -> usize {
        with_indices!(self, values => values[position].get())
    }

    /// The values in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> + DoubleEndedIterator + '_ {
        (0..self.len()).map(|position| self.at(position))
    }

    /// The values at `positions`.
    pub fn take(&self, ctx: &Context, positions: &Self) -> Result<Self> {
        Positions::Listed(positions.clone()).take(ctx, self)
    }

    /// Whether no value is below the one before it.
    pub fn is_sorted(&self, ctx: &Context) -> bool {
        ctx.all(self.len().saturating_sub(1), self.len() / 8, &|piece| {
            // With no early exit, the loop vectorises.
            with_indices!(self, values => {
                let pairs = values[piece.start + 1..].iter().zip(&values[piece]);
                pairs.fold(true, |sorted, (next, value)| sorted & (value <= next))
            })
        })
    }

    /// Whether every value is below `bound`.
    pub(crate) fn are_below(&self, ctx: &Context, bound: usize) -> bool {
        ctx.all(self.len(), self.len() / 8, &|piece| {
            with_indices!(self, values => bound.try_into().ok().is_none_or(|bound| {
                values[piece].iter().fold(true, |below, value| below & value.lt(&bound))
            }))
        })
    }

    /// A quick hash, for a cache that goes on to compare the values.
    pub fn digest(&self) -> usize {
        let weighted =
            |sum: u32, (k, value): (u32, u32)| sum.wrapping_add((value ^ k).wrapping_mul(k | 1));
        with_indices!(self, values => {
            let counts = (0..values.len()).map(|k| (k as u32).wrapping_mul(0x9e37_79b9));
            counts.zip(values.iter().map(|value| value.get() as u32)).fold(0, weighted) as usize
        })
    }

    /// The first position in the sorted `range` whose value is at least `value`.
    #[inline]
    pub fn lower_bound(&self, range: Range<usize>, value: usize) -> usize {
        range.start
            + with_indices!(self, values => values[range].partition_point(|v| v.get() < value))
    }
}

/// The value at `position` of an array for which `None` stands for `0, 1, 2, …`.
#[inline(always)]
pub fn at_or_identity(indices: Option<&Indices>, position: usize) -> usize {
    indices.map_or(position, |indices| indices.at(position))
}

/// Whether `indices` have little locality. It simulates a small direct-mapped cache, with four indices
/// to a line, on a sample of them, and says whether most miss.
pub(crate) fn are_scattered<I: Index>(indices: &[I]) -> bool {
    let sample = &indices[indices.len() / 2..indices.len().min(indices.len() / 2 + 2048)];
    let mut recent = [usize::MAX; 128];
    let groups = sample.iter().map(|index| index.get() / 4);
    let misses =
        groups.filter(|&group| std::mem::replace(&mut recent[group % 128], group) != group);
    misses.count() > sample.len() / 2
}

impl Weigh for Indices {
    fn weigh(&self, scale: &mut Scale) {
        match self {
            Self::Narrow(values) => values.weigh(scale),
            Self::Wide(values) => values.weigh(scale),
        }
    }
}

impl PartialEq for Indices {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Narrow(left), Self::Narrow(right)) => Arc::ptr_eq(left, right) || left == right,
            _ => self.iter().eq(other.iter()),
        }
    }
}

impl Eq for Indices {}

impl Hash for Indices {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.iter().for_each(|value| state.write_usize(value));
    }
}
