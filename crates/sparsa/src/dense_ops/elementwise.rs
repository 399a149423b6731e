//! Elementwise operations.
//!
//! Apart from [`Abs`] they are holomorphic and real on the real axis, so one formula serves both
//! modes: the reverse rule evaluates it at the conjugate point.

use std::f64::consts::FRAC_2_SQRT_PI;
use std::slice::from_ref;

use sparsa_core::primitive::product::Extreme;

use crate::array::{Array, Binary, Function};
use crate::engine::{Application, DenseOp, Dependence, Reverse, apply, per_input, sum_of_terms};
use crate::{Result, Tensor};

impl Function {
    /// The input or the output: whichever [`Self::scale`] reads.
    fn point(self, call: Application<'_>) -> &Tensor {
        match self {
            Self::Exp | Self::Sqrt | Self::Tan | Self::Tanh | Self::Sigmoid | Self::Erfinv => {
                call.output
            }
            _ => &call.inputs[0],
        }
    }

    /// `t` times the derivative.
    fn scale(self, t: &Tensor, at: &Tensor) -> Result<Tensor> {
        let complement = || at.neg()?.add(1);
        let one_minus_square = || complement()?.mul(at.add(1)?);
        let one_plus_square = || at.square()?.add(1);
        match self {
            Self::Exp => t.mul(at),
            Self::Expm1 => t.mul(at.exp()?),
            Self::Log => t.div(at),
            Self::Log1p => t.div(at.add(1)?),
            Self::Sqrt => t.div(at.add(at)?),
            Self::Sin => t.mul(at.cos()?),
            Self::Cos => t.mul(at.sin()?)?.neg(),
            Self::Tan => t.mul(one_plus_square()?),
            Self::Asin => t.div(one_minus_square()?.sqrt()?),
            Self::Acos => t.div(one_minus_square()?.sqrt()?)?.neg(),
            Self::Atan => t.div(one_plus_square()?),
            Self::Sinh => t.mul(at.cosh()?),
            Self::Cosh => t.mul(at.sinh()?),
            Self::Tanh => t.mul(one_minus_square()?),
            Self::Asinh => t.div(one_plus_square()?.sqrt()?),
            // One root of the product would take the wrong branch in the left half-plane.
            Self::Acosh => t.div(at.sub(1)?.sqrt()?.mul(at.add(1)?.sqrt()?)?),
            Self::Atanh => t.div(one_minus_square()?),
            Self::Sigmoid => t.mul(complement()?.mul(at)?),
            Self::Softplus => t.mul(at.sigmoid()?),
            Self::Erf => t.mul(at.square()?.neg()?.exp()?.mul(FRAC_2_SQRT_PI)?),
            Self::Erfinv => t.mul(at.square()?.exp()?.div(FRAC_2_SQRT_PI)?),
            Self::Lgamma => t.mul(apply(&Self::Polygamma(0), from_ref(at))?),
            Self::Polygamma(order) => t.mul(apply(&Self::Polygamma(order + 1), from_ref(at))?),
        }
    }
}

impl DenseOp for Function {
    fn dependence(&self) -> Dependence<'_> {
        Dependence::Aligned
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Array> {
        inputs[0].array.function(*self)
    }

    fn tangent(&self, call: Application, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        sum_of_terms(call, tangents, |_, tangent| self.scale(tangent, self.point(call)))
    }

    fn reverse(&self, call: Application, wanted: Vec<bool>) -> Reverse {
        let (function, at) = (*self, self.point(call).clone());
        per_input(wanted, move |_, cotangent| function.scale(cotangent, &at.conj()?))
    }
}

/// The magnitude, whose derivative at zero is taken to be zero.
pub(crate) struct Abs;

impl DenseOp for Abs {
    fn dependence(&self) -> Dependence<'_> {
        Dependence::Aligned
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Array> {
        inputs[0].array.abs()
    }

    fn tangent(&self, call: Application, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        sum_of_terms(call, tangents, |_, t| t.mul(call.inputs[0].sign()?.conj()?)?.real())
    }

    fn reverse(&self, call: Application, wanted: Vec<bool>) -> Reverse {
        let input = call.inputs[0].clone();
        per_input(wanted, move |_, cotangent| cotangent.mul(input.sign()?))
    }
}

impl Binary {
    /// What [`Self::scale`] reads of the two inputs and the output, in that order.
    fn points(self, call: Application) -> Vec<Tensor> {
        let count = match self {
            Self::Add | Self::Sub => 0,
            Self::Mul | Self::Atan2 | Self::Extreme(_) => 2,
            Self::Div | Self::Pow => 3,
        };
        call.inputs.iter().chain([call.output]).take(count).cloned().collect()
    }

    /// `t` times the derivative for one input.
    fn scale(
        self,
        input: usize,
        t: &Tensor,
        at: impl Fn(usize) -> Result<Tensor>,
    ) -> Result<Tensor> {
        match (self, input) {
            (Self::Add, _) | (Self::Sub, 0) => Ok(t.unchanged()),
            (Self::Sub, _) => t.neg(),
            (Self::Mul, _) => t.mul(at(1 - input)?),
            (Self::Div, 0) => t.div(at(1)?),
            (Self::Div, _) => t.mul(at(2)?.div(at(1)?)?)?.neg(),
            (Self::Pow, 0) => {
                // Only 0⁰ is set aside: elsewhere the exponent must stay differentiable.
                let (base, exponent) = (at(0)?, at(1)?);
                let mut lowered = exponent.sub(1)?;
                if exponent.array.is_varying() || exponent.eq(0)?.to_vec::<bool>()?.contains(&true)
                {
                    lowered = base.eq(0)?.mul(exponent.eq(0)?)?.if_else(0, lowered)?;
                }
                t.mul(base.pow(lowered)?.mul(exponent)?)
            }
            (Self::Pow, _) => {
                let base = at(0)?;
                t.mul(base.eq(0)?.if_else(1, base)?.log()?.mul(at(2)?)?)
            }
            (Self::Atan2, _) => {
                // A constant scale keeps the squares in range. At 0 and infinity the slope is 0.
                let (y, x) = (at(0)?, at(1)?);
                let scale = y.detach().abs()?.maximum(x.detach().abs()?)?;
                let is_flat = scale.eq(0)?.add(scale.isinf()?)?;
                let scale = is_flat.if_else(1, scale)?;
                let [y, x] = [y, x].map(|part| is_flat.if_else(1, part)?.div(&scale));
                let (y, x) = (y?, x?);
                let squared = y.square()?.add(x.square()?)?;
                let slope = if input == 0 { x } else { y.neg()? }.div(squared)?.div(scale)?;
                t.mul(is_flat.if_else(0, slope)?)
            }
            (Self::Extreme(extreme), _) => {
                let (own, other) = (at(input)?, at(1 - input)?);
                let lost = if extreme == Extreme::Max { own.lt(&other) } else { own.gt(&other) };
                lost?.if_else(0, own.eq(other)?.if_else(t.div(2)?, t)?)
            }
        }
    }
}

impl DenseOp for Binary {
    fn dependence(&self) -> Dependence<'_> {
        if *self == Self::Mul { Dependence::Product } else { Dependence::Aligned }
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Array> {
        inputs[0].array.binary(*self, &inputs[1].array)
    }

    fn tangent(&self, call: Application, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        let points = self.points(call);
        sum_of_terms(call, tangents, |input, t| self.scale(input, t, |k| Ok(points[k].clone())))
    }

    fn reverse(&self, call: Application, wanted: Vec<bool>) -> Reverse {
        let (op, points) = (*self, self.points(call));
        let shapes = [0, 1].map(|input| call.inputs[input].shape().to_vec());
        per_input(wanted, move |input, cotangent| {
            op.scale(input, cotangent, |k| points[k].conj())?.sum_to(&shapes[input])
        })
    }
}
