//! Reductions of dense tensors, and softmax.

use sparsa_base::error::named;
use sparsa_base::typing::Typing;
use sparsa_base::{Context, shape};
use sparsa_core::ops::{self, Reduction};
use sparsa_core::primitive::product::Extreme;

use crate::dense_ops::Best;
use crate::dims::Axes;
use crate::engine::apply;
use crate::operand::sealed::Outcome;
use crate::planned::run_on_parts;
use crate::{Dims, KeepDim, Result, SparseTensor, Tensor, dtype};

impl Tensor {
    pub(crate) fn reduce(&self, reduction: Reduction, axes: &Axes) -> Result<Self> {
        let (name, typing) = reduction.signature();
        self.typed(name, typing, |x| {
            let [kept, result] = axes.shapes(x.shape())?;
            let reduced = match reduction {
                Reduction::Sum => x.sum_to(&kept),
                Reduction::Mean { .. } => {
                    x.sum_to(&kept)?.div(x.numel() as f64 / shape::volume(&kept))
                }
                Reduction::Extreme { extreme, .. } => apply(&Best { extreme, shape: kept }, &[x]),
                Reduction::LogSumExp => {
                    let top = x.shift(&kept)?;
                    x.sub(&top)?.exp()?.sum_to(&kept)?.log()?.add(top)
                }
            };
            reduced?.reshaped(&result)
        })
    }

    /// The constant to subtract before exponentials that are summed to `kept`.
    fn shift(&self, kept: &[usize]) -> Result<Self> {
        dtype::need_real(self.dtype())?;
        if self.numel() == 0 {
            return Self::zeros(kept, self.dtype());
        }
        let top = self.derived(self.array.extreme_to(Extreme::Max, kept)?);
        top.isinf()?.if_else(0, top)
    }

    /// Where the elements equal the extreme `best`. A NaN is always the extreme.
    pub(crate) fn attains(&self, best: &Self) -> Result<Self> {
        self.eq(best)?.add(self.isnan()?)
    }

    /// The sum over `dims`. Integers and booleans give `i64`.
    pub fn sum(&self, dims: impl Dims) -> Result<Self> {
        self.reduce(Reduction::Sum, &dims.axes())
    }

    /// The mean over `dims`.
    pub fn mean(&self, dims: impl Dims) -> Result<Self> {
        self.reduce(Reduction::Mean { stored: false }, &dims.axes())
    }

    /// The product over `dims`, whose derivatives are right at zeros too. Integers and booleans give
    /// `i64`.
    pub fn prod(&self, dims: impl Dims) -> Result<Self> {
        named("prod", || {
            SparseTensor::storing_all(self.clone().into())?.prod(dims)?.into_any().to_dense()
        })
    }

    /// The variance over `dims`. The divisor is the number of elements less `correction`: 1 for a
    /// sample, and 0 for a population.
    pub fn var(&self, dims: impl Dims, correction: f64) -> Result<Self> {
        named("var", || {
            let whole = SparseTensor::storing_all(self.clone().into())?;
            whole.var(dims, correction)?.into_any().to_dense()
        })
    }

    /// The greatest element over `dims`. Ties share the derivative equally.
    pub fn amax(&self, dims: impl Dims) -> Result<Self> {
        self.reduce(Reduction::Extreme { extreme: Extreme::Max, stored: false }, &dims.axes())
    }

    /// The least element over `dims`. Ties share the derivative equally.
    pub fn amin(&self, dims: impl Dims) -> Result<Self> {
        self.reduce(Reduction::Extreme { extreme: Extreme::Min, stored: false }, &dims.axes())
    }

    /// `log(sum(exp(x)))` over `dims`, without overflow.
    pub fn logsumexp(&self, dims: impl Dims) -> Result<Self> {
        self.reduce(Reduction::LogSumExp, &dims.axes())
    }

    /// The vector `p`-norm over `dims`; `p` may be zero, negative or infinite. The derivative of a
    /// norm that is zero is zero.
    pub fn norm(&self, p: f64, dims: impl Dims) -> Result<Self> {
        named("norm", || {
            let axes = dims.axes();
            if p.is_infinite() {
                let [_, dtype] = dtype::typed(Typing::Fraction, self.dtype());
                let extreme = if p > 0.0 { Extreme::Max } else { Extreme::Min };
                return self
                    .to_dtype(dtype)?
                    .abs()?
                    .reduce(Reduction::Extreme { extreme, stored: false }, &axes);
            }
            let ([kept, result], ctx) = (axes.shapes(self.shape())?, Context::default());
            let norms =
                run_on_parts(self, |parts| ops::dense_norm(&ctx, self.shape(), parts, p, &kept))?;
            norms.dense()?.reshaped(&result)
        })
    }

    /// The first position of the greatest element along `dim`, as `i64`.
    pub fn argmax(&self, dim: i64) -> Result<Self> {
        named("argmax", || self.first_position(dim, self.detach().amax(KeepDim(dim))?))
    }

    /// The first position of the least element along `dim`, as `i64`.
    pub fn argmin(&self, dim: i64) -> Result<Self> {
        named("argmin", || self.first_position(dim, self.detach().amin(KeepDim(dim))?))
    }

    fn first_position(&self, dim: i64, best: Self) -> Result<Self> {
        let positions = self.counting(shape::dim(dim, self.ndim())?)?;
        self.attains(&best)?.if_else(positions, i64::MAX)?.amin(dim)
    }

    /// `exp(x)`, scaled to sum to 1 over `dims`.
    pub fn softmax(&self, dims: impl Dims) -> Result<Self> {
        self.normalised("softmax", &dims.axes(), |_, powers, total| powers.div(total))
    }

    /// The logarithm of [`softmax`](Self::softmax), without underflow.
    pub fn log_softmax(&self, dims: impl Dims) -> Result<Self> {
        self.normalised("log_softmax", &dims.axes(), |shifted, _, total| shifted.sub(total.log()?))
    }

    /// `finish` gets the shifted elements, their exponentials, and the sums of those.
    fn normalised(
        &self,
        name: &'static str,
        axes: &Axes,
        finish: fn(Self, Self, Self) -> Result<Self>,
    ) -> Result<Self> {
        self.typed(name, Typing::Fraction, |x| {
            let [kept, _] = axes.shapes(x.shape())?;
            let shifted = x.sub(x.shift(&kept)?)?;
            let powers = shifted.exp()?;
            let total = powers.sum_to(&kept)?;
            finish(shifted, powers, total)
        })
    }
}
