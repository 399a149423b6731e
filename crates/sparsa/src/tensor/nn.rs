//! Dropout, normalisation and losses.

use sparsa_base::error::named;
use sparsa_base::typing::Typing;

use crate::setting::need_below;
use crate::{Dims, Error, KeepDim, Result, Rng, Tensor, dtype};

/// Each loss is a mean, and takes `self` as the prediction.
impl Tensor {
    /// Zeroes each element with probability `p`, and divides the others by `1 - p`.
    pub fn dropout(&self, p: f64, rng: &mut Rng) -> Result<Self> {
        self.typed("dropout", Typing::Fraction, |x| {
            if !(0.0..=1.0).contains(&p) {
                return Err(Error::value("p", p, "a probability lies between 0 and 1"));
            } else if p == 0.0 {
                return Ok(x);
            }
            let scale = (1.0 - p).recip();
            x.mul(rng.draw(x.shape(), dtype::real(x.dtype()), |rng| {
                if rng.fraction() < p { 0.0 } else { scale }
            })?)
        })
    }

    /// Real numbers shifted and scaled to mean 0 and variance 1 over `dims`, with `eps` added to the
    /// variance. A layer multiplies the result by its weight and adds its bias.
    pub fn layer_norm(&self, dims: impl Dims, eps: f64) -> Result<Self> {
        self.typed("layer_norm", Typing::Fraction, |x| {
            dtype::need_real(x.dtype())?;
            need_below("eps", eps, f64::INFINITY)?;
            let dims = dims.axes().dims;
            let centred = x.sub(x.mean(KeepDim(&dims[..]))?)?;
            centred.div(centred.square()?.mean(KeepDim(&dims[..]))?.add(eps)?.sqrt()?)
        })
    }

    /// The cross entropy of logits, with the classes along their last dimension, against `labels`,
    /// which holds a class number for each position of the other dimensions.
    pub fn cross_entropy(&self, labels: &Self) -> Result<Self> {
        self.typed("cross_entropy", Typing::Fraction, |x| x.log_softmax(-1)?.nll_loss(labels))
    }

    /// Like [`cross_entropy`](Self::cross_entropy), for logarithms of probabilities.
    pub fn nll_loss(&self, labels: &Self) -> Result<Self> {
        named("nll_loss", || {
            if self.shape().split_last().is_none_or(|(_, items)| items != labels.shape()) {
                let rule = "the labels must have the prediction's shape without its last size";
                return Err(Error::mismatch(self.shape(), labels.shape(), rule));
            }
            self.gather(-1, &labels.unsqueeze(-1)?)?.mean(..)?.neg()
        })
    }

    /// The mean squared magnitude of the difference from `target`.
    pub fn mse_loss(&self, target: &Self) -> Result<Self> {
        self.mean_loss("mse_loss", target, |x, target| {
            let difference = x.sub(target)?;
            difference.mul(difference.conj()?)?.real()
        })
    }

    /// The mean magnitude of the difference from `target`.
    pub fn l1_loss(&self, target: &Self) -> Result<Self> {
        self.mean_loss("l1_loss", target, |x, target| x.sub(target)?.abs())
    }

    /// The cross entropy of `sigmoid(self)` against the probabilities `target`.
    pub fn binary_cross_entropy_with_logits(&self, target: &Self) -> Result<Self> {
        self.mean_loss("binary_cross_entropy_with_logits", target, |x, target| {
            x.softplus()?.sub(x.mul(target)?)
        })
    }

    /// Shapes must be equal: broadcasting a column against a row would give a plausible wrong loss.
    fn mean_loss(
        &self,
        name: &'static str,
        target: &Self,
        loss: fn(Self, Self) -> Result<Self>,
    ) -> Result<Self> {
        named(name, || {
            if self.shape() != target.shape() {
                return Err(Error::mismatch(self.shape(), target.shape(), "they must be equal"));
            }
            let common = dtype::promote(self.dtype(), target.dtype());
            let [working, result] = dtype::typed(Typing::Fraction, common);
            let each = loss(self.to_dtype(working)?, target.to_dtype(working)?)?;
            each.mean(..)?.to_dtype(dtype::real(result))
        })
    }
}
