//! Reductions of sparse tensors, and softmax.

use sparsa_core::Context;
use sparsa_core::ops::{self, Reduction};
use sparsa_core::plan::Extreme;

use crate::dims::Axes;
use crate::operand::sealed::Outcome;
use crate::planned::run;
use crate::{AnyTensor, Dims, Error, Result, SparseTensor};

macro_rules! reductions {
    ($($(#[$doc:meta])+ $name:ident = $reduction:expr;)+) => {$(
        $(#[$doc])+
        pub fn $name<D: Dims>(&self, dims: D) -> Result<D::Reduced> {
            Outcome::from_any(self.reduce($reduction, &dims.axes())?)
        }
    )+};
}

/// A reduction is dense when at most one sparse dimension remains; see [`Dims`].
impl SparseTensor {
    pub(crate) fn reduce(&self, reduction: Reduction, axes: &Axes) -> Result<AnyTensor> {
        run(
            ops::reduce(
                &Context::default(),
                &self.structure,
                reduction,
                Some(&axes.dims),
                axes.keepdim,
            )?,
            &[&self.values],
        )
    }

    reductions! {
        /// The sum over `dims`. Integers and booleans give `i64`.
        sum = Reduction::Sum;
        /// The mean over `dims`, with unstored positions as zeros.
        mean = Reduction::Mean { stored: false };
        /// The mean of the stored entries over `dims`, or 0 where there are none.
        mean_stored = Reduction::Mean { stored: true };
        /// The greatest element over `dims`, with unstored positions as zeros. Ties share the
        /// derivative equally, and the share of an unstored zero is dropped.
        amax = Reduction::Extreme { extreme: Extreme::Max, stored: false };
        /// The greatest stored entry over `dims`, or 0 where there are none.
        amax_stored = Reduction::Extreme { extreme: Extreme::Max, stored: true };
        /// The least element over `dims`; see [`amax`](Self::amax).
        amin = Reduction::Extreme { extreme: Extreme::Min, stored: false };
        /// The least stored entry over `dims`, or 0 where there are none.
        amin_stored = Reduction::Extreme { extreme: Extreme::Min, stored: true };
    }

    /// `log(sum(exp(x)))` of the stored entries over `dims`, or −∞ where there are none.
    pub fn logsumexp(&self, dims: impl Dims) -> Result<crate::Tensor> {
        self.reduce(Reduction::LogSumExp, &dims.axes())?.dense()
    }

    /// The vector `p`-norm over `dims`, for `p` from 0 to infinity; see
    /// [`Tensor::norm`](crate::Tensor::norm). A negative `p` is refused, since one unstored position
    /// would make the result 0.
    pub fn norm<D: Dims>(&self, p: f64, dims: D) -> Result<D::Reduced> {
        if p < 0.0 {
            return Err(Error::value("p", p, "it must not be negative").during("norm"));
        }
        Outcome::from_any(AnyTensor::from(self.clone()).norm(p, &dims.axes())?)
    }

    /// Softmax over the stored entries along `dims`, on the same pattern.
    pub fn softmax(&self, dims: impl Dims) -> Result<Self> {
        self.planned(ops::softmax(&Context::default(), &self.structure, &dims.axes().dims, false))
    }

    /// The logarithm of [`softmax`](Self::softmax) at the stored entries.
    pub fn log_softmax(&self, dims: impl Dims) -> Result<Self> {
        self.planned(ops::softmax(&Context::default(), &self.structure, &dims.axes().dims, true))
    }
}
