//! Shared index arrays, 32-bit where the values fit and 64-bit otherwise.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use crate::cache::{Scale, Weigh};
use crate::error::Result;
use crate::memory;

/// An integer type that indices are stored in.
pub trait Index: Pod + Ord + Send + Sync {
    /// Converts from a value that is known to fit.
    fn new(value: usize) -> Self;
    /// The value.
    fn get(self) -> usize;
    /// Shares a vector.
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
    pub fn take(&self, positions: &Self) -> Result<Self> {
        with_indices!(self, values => with_indices!(positions, positions => {
            let mut taken = memory::reserved(positions.len())?;
            taken.extend(positions.iter().map(|position| values[position.get()]));
            Ok(Index::share(taken))
        }))
    }

    /// Whether no value is below the one before it.
    pub fn is_sorted(&self) -> bool {
        with_indices!(self, values => values.is_sorted())
    }

    /// The first position in the sorted `range` whose value is at least `value`.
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

/// One step of a hash that is the same in every process and on every machine.
#[inline(always)]
pub(crate) fn mix(state: u64, word: usize) -> u64 {
    let state = (state ^ word as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    state ^ (state >> 29)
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
            (Self::Narrow(left), Self::Narrow(right)) => left == right,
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
