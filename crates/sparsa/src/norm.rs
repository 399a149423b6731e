//! Vector norms, of dense and sparse tensors alike.

use sparsa_base::error::named;
use sparsa_base::typing::Typing;
use sparsa_core::ops::Reduction;
use sparsa_core::primitive::product::Extreme;

use crate::dims::Axes;
use crate::{AnyTensor, Error, Result, Tensor, dtype};

/// `x` to the power `p`, but 0 with no slope where `x` is 0.
pub(crate) fn power_off_zero(x: &Tensor, p: f64) -> Result<Tensor> {
    let zero = x.eq(0)?;
    let safe = zero.if_else(1, x)?;
    zero.if_else(0, if p == 0.5 { safe.sqrt()? } else { safe.pow(p)? })
}

impl AnyTensor {
    fn mapped(&self, f: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(self.replaced(f(self.values())?))
    }

    pub(crate) fn reduce(&self, reduction: Reduction, axes: &Axes) -> Result<Self> {
        match self {
            Self::Dense(dense) => dense.reduce(reduction, axes).map(Self::Dense),
            Self::Sparse(sparse) => sparse.reduce(reduction, axes),
        }
    }

    pub(crate) fn norm(&self, p: f64, axes: &Axes) -> Result<Self> {
        named("norm", || {
            if p.is_nan() {
                return Err(Error::value("p", p, "a number is needed"));
            }
            let [working, result] = dtype::typed(Typing::Fraction, self.values().dtype());
            let x = self.mapped(|values| values.to_dtype(working))?;
            x.wide_norm(p, axes)?.mapped(|norm| norm.to_dtype(dtype::real(result)))
        })
    }

    fn wide_norm(&self, p: f64, axes: &Axes) -> Result<Self> {
        let total = |term: &dyn Fn(&Tensor) -> Result<Tensor>| {
            self.mapped(term)?.reduce(Reduction::Sum, axes)
        };
        let extreme = |extreme| {
            self.mapped(Tensor::abs)?.reduce(Reduction::Extreme { extreme, stored: false }, axes)
        };
        let powers = match p {
            0.0 => return total(&|x| x.ne(0)),
            1.0 => return total(&Tensor::abs),
            f64::INFINITY => return extreme(Extreme::Max),
            f64::NEG_INFINITY => return extreme(Extreme::Min),
            // Without `abs`, whose slope at zero would lose the curvature there.
            2.0 => total(&|x| x.mul(x.conj()?)?.real())?,
            _ => total(&|x| power_off_zero(&x.abs()?, p))?,
        };
        let norm = powers.mapped(|powers| power_off_zero(powers, p.recip()))?;
        if p > 0.0 {
            return Ok(norm);
        }
        // One zero makes the sum of negative powers infinite.
        let vanishes = extreme(Extreme::Min)?.values().eq(0)?;
        norm.mapped(|norm| vanishes.if_else(0, norm))
    }
}
