//! Index expressions.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use sparsa_base::Context;
use sparsa_base::error::named;
use sparsa_core::ops;
use sparsa_core::ops::Subscript;

use crate::dtype::Kind;
use crate::planned::plan_and_run;
use crate::{AnyTensor, Error, Integer, Result, SparseTensor, Tensor, dtype};

/// One item of an index expression, with NumPy's meaning. Most convert from plain Rust.
///
/// | NumPy | Sparsa |
/// |---|---|
/// | `a[1]`, `a[-1, 2]` | `a.index(1)`, `a.index((-1, 2))` |
/// | `a[:, 1:3]` | `a.index((.., 1..3))` |
/// | `a[::-2]` | `a.index(Index::step(-2))` |
/// | `a[..., None]` | `a.index((Index::Ellipsis, Index::NewAxis))` |
/// | `a[[0, 2, 2]]`, `a[rows]` | `a.index([0, 2, 2])`, `a.index(&rows[..])` |
/// | `a[mask]` | `a.index(&mask)`, for a boolean [`Tensor`] or [`SparseTensor`] |
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Index {
    /// One position, which drops the dimension. Negative ones count from the end.
    At(i64),
    /// Python's `start:stop:step`.
    Slice {
        /// The first position; by default the first in the direction of `step`.
        start: Option<i64>,
        /// The position to stop before; by default past the last in the direction of `step`.
        stop: Option<i64>,
        /// The distance between positions, which may be negative but not 0.
        step: i64,
    },
    /// As many whole dimensions as the other items leave.
    Ellipsis,
    /// A new dimension of size 1.
    NewAxis,
    /// A list of positions, which may repeat. All lists and tensors broadcast together.
    List(Vec<i64>),
    /// Positions in a tensor of integers, or a boolean mask over as many dimensions as it has.
    Tensor(Tensor),
    /// A sparse boolean mask over as many dimensions as it has.
    Sparse(SparseTensor),
}

impl Index {
    /// Every `step`-th position of a dimension, from its end if `step` is negative.
    pub fn step(step: i64) -> Self {
        Self::Slice { start: None, stop: None, step }
    }

    fn subscript(self) -> Result<Subscript> {
        Ok(match self {
            Self::At(position) => Subscript::At(position),
            Self::Slice { start, stop, step } => Subscript::Slice { start, stop, step },
            Self::Ellipsis => Subscript::Ellipsis,
            Self::NewAxis => Subscript::NewAxis,
            Self::List(indices) => {
                Subscript::Array { shape: vec![indices.len()], indices: indices.into() }
            }
            Self::Sparse(mask) => mask.subscript()?,
            Self::Tensor(tensor) => match (dtype::kind(tensor.dtype()), tensor.shape().to_vec()) {
                (Kind::Boolean, shape) => Subscript::Mask { shape, flags: tensor.to_vec()?.into() },
                (_, shape) => Subscript::Array { shape, indices: tensor.positions()?.into() },
            },
        })
    }
}

pub(crate) fn subscripts(items: Vec<Index>) -> Result<Vec<Subscript>> {
    items.into_iter().map(Index::subscript).collect()
}

impl Tensor {
    /// The elements of a tensor that serves as an index.
    pub(crate) fn positions(&self) -> Result<Vec<i64>> {
        if dtype::kind(self.dtype()) != Kind::Integer {
            return Err(Error::dtype("an index", self.dtype(), "an integer type is needed"));
        }
        self.to_vec()
    }
}

impl AnyTensor {
    pub(crate) fn index(self, items: Vec<Index>) -> Result<Self> {
        named("index", || {
            let subscripts = subscripts(items)?;
            plan_and_run(&[self], |operands| {
                ops::index(&Context::default(), &operands[0], &subscripts)
            })
        })
    }

    pub(crate) fn narrow(self, dim: i64, start: usize, len: usize) -> Result<Self> {
        let start = i64::try_from(start).unwrap_or(i64::MAX);
        plan_and_run(&[self], |operands| {
            ops::narrow(&Context::default(), &operands[0], dim, start, len)
        })
    }

    pub(crate) fn index_select(self, dim: i64, indices: Vec<i64>) -> Result<Self> {
        plan_and_run(&[self], |operands| {
            ops::index_select(&Context::default(), &operands[0], dim, indices.into())
        })
    }
}

fn range<I: Integer>(start: Option<I>, stop: Option<I>) -> Index {
    Index::Slice { start: start.map(I::signed), stop: stop.map(I::signed), step: 1 }
}

macro_rules! conversions {
    ($([$($generics:tt)*] $type:ty, |$value:pat_param| $index:expr;)+) => {$(
        impl<$($generics)*> From<$type> for Index {
            fn from($value: $type) -> Self {
                $index
            }
        }
    )+};
}

conversions! {
    [I: Integer] I, |position| Self::At(position.signed());
    [] RangeFull, |_| Self::step(1);
    [I: Integer] Range<I>, |span| range(Some(span.start), Some(span.end));
    [I: Integer] RangeFrom<I>, |span| range(Some(span.start), None);
    [I: Integer] RangeTo<I>, |span| range(None, Some(span.end));
    [I: Integer, const N: usize] [I; N], |list| Self::List(dtype::signed(&list));
    [I: Integer] &[I], |list| Self::List(dtype::signed(list));
    [I: Integer] Vec<I>, |list| Self::List(dtype::signed(&list));
    [] Tensor, |tensor| Self::Tensor(tensor);
    [] &Tensor, |tensor| Self::Tensor(tensor.clone());
    [] SparseTensor, |mask| Self::Sparse(mask);
    [] &SparseTensor, |mask| Self::Sparse(mask.clone());
}

/// An index expression: anything that converts to an [`Index`], a tuple of up to six such items,
/// or a `Vec<Index>`.
pub trait Indices: sealed::Indices {}

impl<T: sealed::Indices> Indices for T {}

mod sealed {
    pub trait Indices {
        /// The items, one for each place between NumPy's brackets.
        #[doc(hidden)]
        fn into_items(self) -> Vec<super::Index>;
    }
}

impl<T: Into<Index>> sealed::Indices for T {
    fn into_items(self) -> Vec<Index> {
        vec![self.into()]
    }
}

impl sealed::Indices for Vec<Index> {
    fn into_items(self) -> Vec<Index> {
        self
    }
}

macro_rules! tuple {
    ($($item:ident $place:tt),+) => {
        impl<$($item: Into<Index>),+> sealed::Indices for ($($item,)+) {
            fn into_items(self) -> Vec<Index> {
                vec![$(self.$place.into()),+]
            }
        }
    };
}

for_each_tuple!(tuple);
