//! Reductions of sparse tensors, and softmax.

use sparsa_base::{Context, Structure};
use sparsa_core::ops;
use sparsa_core::ops::{Over, Parts, Planned, Reduction, Variance};
use sparsa_core::primitive::product::Extreme;

use crate::dims::Axes;
use crate::operand::sealed::Outcome;
use crate::planned::{run, run_on_parts};
use crate::{AnyTensor, Dims, Result, SparseTensor, Tensor};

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
        self.reduced(axes, |ctx, over| ops::reduce(ctx, &self.structure, reduction, over))
    }

    fn reduced(
        &self,
        axes: &Axes,
        plan: impl FnOnce(&Context, Over) -> Result<Planned>,
    ) -> Result<AnyTensor> {
        run(plan(&Context::default(), axes.over())?, &[&self.values])
    }

    /// Runs an operation with a real result, which takes a complex tensor as its two parts.
    fn on_parts(
        &self,
        plan: impl FnOnce(&Context, &Structure, Parts) -> Result<Planned>,
    ) -> Result<AnyTensor> {
        run_on_parts(&self.values, |parts| plan(&Context::default(), &self.structure, parts))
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

    /// The product over `dims`, with unstored positions as zeros. Integers and booleans give `i64`.
    pub fn prod<D: Dims>(&self, dims: D) -> Result<D::Reduced> {
        Outcome::from_any(
            self.reduced(&dims.axes(), |ctx, over| ops::prod(ctx, &self.structure, over, false))?,
        )
    }

    /// The product of the stored entries over `dims`, or 1 where there are none.
    pub fn prod_stored(&self, dims: impl Dims) -> Result<Tensor> {
        self.reduced(&dims.axes(), |ctx, over| ops::prod(ctx, &self.structure, over, true))?.dense()
    }

    /// The variance over `dims`, with unstored positions as zeros. The divisor is their number less
    /// `correction`: 1 for a sample, and 0 for a population.
    pub fn var<D: Dims>(&self, dims: D, correction: f64) -> Result<D::Reduced> {
        let (axes, kind) = (dims.axes(), Variance { correction, stored: false });
        Outcome::from_any(
            self.on_parts(|ctx, a, parts| ops::var(ctx, a, parts, axes.over(), kind))?,
        )
    }

    /// The [variance](Self::var) of the stored entries over `dims`, or 0 where there are none.
    pub fn var_stored<D: Dims>(&self, dims: D, correction: f64) -> Result<D::Reduced> {
        let (axes, kind) = (dims.axes(), Variance { correction, stored: true });
        Outcome::from_any(
            self.on_parts(|ctx, a, parts| ops::var(ctx, a, parts, axes.over(), kind))?,
        )
    }

    /// The square root of [`var`](Self::var). Its derivative at zero is zero.
    pub fn std<D: Dims>(&self, dims: D, correction: f64) -> Result<D::Reduced> {
        let (axes, kind) = (dims.axes(), Variance { correction, stored: false });
        Outcome::from_any(
            self.on_parts(|ctx, a, parts| ops::std(ctx, a, parts, axes.over(), kind))?,
        )
    }

    /// The square root of [`var_stored`](Self::var_stored).
    pub fn std_stored<D: Dims>(&self, dims: D, correction: f64) -> Result<D::Reduced> {
        let (axes, kind) = (dims.axes(), Variance { correction, stored: true });
        Outcome::from_any(
            self.on_parts(|ctx, a, parts| ops::std(ctx, a, parts, axes.over(), kind))?,
        )
    }

    /// Divides by the [`norm`](Self::norm) over `dims`, or by `eps` if that is greater.
    pub fn normalize(&self, p: f64, dims: impl Dims, eps: f64) -> Result<Self> {
        let (ctx, dims) = (Context::default(), dims.axes().dims);
        let plan = |parts, stacks| {
            ops::normalize(&ctx, &self.structure, parts, p, Some(&dims), eps, stacks)
        };
        if !self.dtype().is_complex() {
            return self.planned(plan(Parts::Real, false));
        }
        let parts =
            run(plan(Parts::Complex, true)?, &[&self.values.real()?, &self.values.imag()?])?;
        let pairs = Tensor::stack(&[parts.values().index(0)?, parts.values().index(1)?], -1)?;
        Ok(self.replaced(pairs.view_as_complex()?))
    }

    /// `log(sum(exp(x)))` of the stored entries over `dims`, or −∞ where there are none.
    pub fn logsumexp(&self, dims: impl Dims) -> Result<Tensor> {
        self.reduce(Reduction::LogSumExp, &dims.axes())?.dense()
    }

    /// The vector `p`-norm over `dims`, for `p` from 0 to infinity; see
    /// [`Tensor::norm`](crate::Tensor::norm). A negative `p` is refused, since one unstored position
    /// would make the result 0.
    pub fn norm<D: Dims>(&self, p: f64, dims: D) -> Result<D::Reduced> {
        Outcome::from_any(
            self.on_parts(|ctx, a, parts| ops::norm(ctx, a, parts, p, dims.axes().over()))?,
        )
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
