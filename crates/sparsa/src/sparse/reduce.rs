//! Reductions of sparse tensors, and softmax.

use sparsa_base::Context;
use sparsa_base::error::named;
use sparsa_base::typing::Typing;
use sparsa_core::ops;
use sparsa_core::ops::{Over, Planned, Reduction};
use sparsa_core::primitive::product::Extreme;

use crate::dims::Axes;
use crate::norm::power_off_zero;
use crate::operand::sealed::Outcome;
use crate::planned::run;
use crate::{AnyTensor, Dims, Error, KeepDim, Result, SparseTensor, dtype};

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
        let over =
            Over { dims: Some(&axes.dims), keepdim: axes.keepdim, stays_sparse: axes.stays_sparse };
        run(plan(&Context::default(), over)?, &[&self.values])
    }

    fn variance(&self, axes: &Axes, settings: (f64, bool)) -> Result<AnyTensor> {
        if !self.dtype().is_complex() {
            return self.reduced(axes, |ctx, over| ops::var(ctx, &self.structure, over, settings));
        }
        let (real, imag) =
            (self.real()?.variance(axes, settings)?, self.imag()?.variance(axes, settings)?);
        Ok(real.replaced(real.values().add(imag.values())?))
    }

    fn deviation(&self, axes: &Axes, settings: (f64, bool)) -> Result<AnyTensor> {
        named("std", || {
            let [working, result] = dtype::typed(Typing::Fraction, self.dtype());
            let variance = self.to_dtype(working)?.variance(axes, settings)?;
            Ok(variance
                .replaced(power_off_zero(variance.values(), 0.5)?.to_dtype(dtype::real(result))?))
        })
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
    pub fn prod_stored(&self, dims: impl Dims) -> Result<crate::Tensor> {
        self.reduced(&dims.axes(), |ctx, over| ops::prod(ctx, &self.structure, over, true))?.dense()
    }

    /// The variance over `dims`, with unstored positions as zeros. The divisor is their number less
    /// `correction`: 1 for a sample, and 0 for a population.
    pub fn var<D: Dims>(&self, dims: D, correction: f64) -> Result<D::Reduced> {
        Outcome::from_any(self.variance(&dims.axes(), (correction, false))?)
    }

    /// The [variance](Self::var) of the stored entries over `dims`, or 0 where there are none.
    pub fn var_stored<D: Dims>(&self, dims: D, correction: f64) -> Result<D::Reduced> {
        Outcome::from_any(self.variance(&dims.axes(), (correction, true))?)
    }

    /// The square root of [`var`](Self::var). Its derivative at zero is zero.
    pub fn std<D: Dims>(&self, dims: D, correction: f64) -> Result<D::Reduced> {
        Outcome::from_any(self.deviation(&dims.axes(), (correction, false))?)
    }

    /// The square root of [`var_stored`](Self::var_stored).
    pub fn std_stored<D: Dims>(&self, dims: D, correction: f64) -> Result<D::Reduced> {
        Outcome::from_any(self.deviation(&dims.axes(), (correction, true))?)
    }

    /// Divides by the [`norm`](Self::norm) over `dims`, or by `eps` if that is greater.
    pub fn normalize(&self, p: f64, dims: impl Dims, eps: f64) -> Result<Self> {
        named("normalize", || {
            let [working, result] = dtype::typed(Typing::Fraction, self.dtype());
            let terms = self.to_dtype(working)?;
            let norms = terms.line_norms(p, KeepDim(dims))?.sparse_mask(&self.structure)?.values;
            self.replaced(terms.values.div(norms.lt(eps)?.if_else(eps, &norms)?)?).to_dtype(result)
        })
    }

    /// `log(sum(exp(x)))` of the stored entries over `dims`, or −∞ where there are none.
    pub fn logsumexp(&self, dims: impl Dims) -> Result<crate::Tensor> {
        self.reduce(Reduction::LogSumExp, &dims.axes())?.dense()
    }

    /// The vector `p`-norm over `dims`, for `p` from 0 to infinity; see
    /// [`Tensor::norm`](crate::Tensor::norm). A negative `p` is refused, since one unstored position
    /// would make the result 0.
    pub fn norm<D: Dims>(&self, p: f64, dims: D) -> Result<D::Reduced> {
        Outcome::from_any(self.norm_over(p, &dims.axes())?)
    }

    /// [`norm`](Self::norm) as a step of another operation. It is sparse if a dense result would hold
    /// mostly the norms of empty lines.
    pub(crate) fn line_norms(&self, p: f64, dims: impl Dims) -> Result<AnyTensor> {
        let longest = self.structure.pattern.shape().iter().copied().max().unwrap_or(0);
        let stays_sparse = longest > self.nnz().saturating_mul(16).max(1 << 16);
        self.norm_over(p, &Axes { stays_sparse, ..dims.axes() })
    }

    fn norm_over(&self, p: f64, axes: &Axes) -> Result<AnyTensor> {
        if p < 0.0 {
            return Err(Error::value("p", p, "it must not be negative").during("norm"));
        }
        AnyTensor::from(self.clone()).norm(p, axes)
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
