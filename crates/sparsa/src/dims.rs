//! The dimensions that a reduction ranges over.

use std::ops::RangeFull;

pub(crate) use sealed::Axes;
use sparsa_base::shape;
use sparsa_core::ops::Over;

use crate::operand::sealed::Outcome;
use crate::{AnyTensor, Result, Tensor};

/// The dimensions to reduce: `..` for all, one number, or several in an array or slice. Negative
/// numbers count from the end, and reducing an empty list reduces all. Wrap any of these in
/// [`KeepDim`].
pub trait Dims: sealed::Dims {
    /// What reducing a sparse tensor gives: a [`Tensor`] for `..`, and otherwise an [`AnyTensor`],
    /// which is dense when at most one sparse dimension remains.
    type Reduced: Outcome;
}

/// Keeps the reduced dimensions, with size 1: `x.sum(KeepDim(1))`.
#[derive(Debug, Clone, Copy)]
pub struct KeepDim<D>(pub D);

mod sealed {
    #[derive(Clone)]
    pub struct Axes {
        /// Empty for all.
        pub dims: Vec<i64>,
        /// Whether they were listed, and not given as `..`.
        pub listed: bool,
        pub keepdim: bool,
    }

    pub trait Dims {
        #[doc(hidden)]
        fn axes(&self) -> Axes;
    }
}

impl Axes {
    pub(crate) fn list(dims: &[i64]) -> Self {
        Self { dims: dims.to_vec(), listed: true, keepdim: false }
    }

    /// The form that the planners take.
    pub(crate) fn over(&self) -> Over<'_> {
        Over { dims: Some(&self.dims), keepdim: self.keepdim, stays_sparse: false }
    }

    /// The shape after reducing `sizes` with the dimensions kept, and as it was asked for.
    pub(crate) fn shapes(&self, sizes: &[usize]) -> Result<[Vec<usize>; 2]> {
        let dims = shape::dims(&self.dims, sizes.len())?;
        let size = |dim: usize| (!dims.is_empty() && !dims.contains(&dim)).then_some(sizes[dim]);
        let kept: Vec<_> = (0..sizes.len()).map(|dim| size(dim).unwrap_or(1)).collect();
        let dropped = (0..sizes.len()).filter_map(size).collect();
        Ok([kept.clone(), if self.keepdim { kept } else { dropped }])
    }
}

macro_rules! dims {
    ($([$($generics:tt)*] $type:ty => $reduced:ty, |$this:pat_param| $axes:expr;)+) => {$(
        impl<$($generics)*> Dims for $type {
            type Reduced = $reduced;
        }
        impl<$($generics)*> sealed::Dims for $type {
            fn axes(&self) -> Axes {
                let $this = self;
                $axes
            }
        }
    )+};
}

dims! {
    [] RangeFull => Tensor, |_| Axes { listed: false, ..Axes::list(&[]) };
    [] i64 => AnyTensor, |dim| Axes::list(&[*dim]);
    [const N: usize] [i64; N] => AnyTensor, |dims| Axes::list(dims);
    [] &[i64] => AnyTensor, |dims| Axes::list(dims);
    [D: Dims] KeepDim<D> => D::Reduced, |KeepDim(dims)| Axes { keepdim: true, ..dims.axes() };
}
