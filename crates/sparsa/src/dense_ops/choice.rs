//! Operations that choose among elements. What is not chosen gets an exact zero.

use sparsa_core::primitive::product::Extreme;

use crate::array::Array;
use crate::engine::{Application, DenseOp, Dependence, Reverse, per_input, sum_of_terms};
use crate::{Result, Tensor};

/// The first input where a boolean mask is true, and the second elsewhere.
pub(crate) struct Select(pub Tensor);

/// `tensor` where `mask` chooses this input.
fn chosen(mask: &Tensor, input: usize, tensor: &Tensor) -> Result<Tensor> {
    if input == 0 { mask.if_else(tensor, 0) } else { mask.if_else(0, tensor) }
}

impl DenseOp for Select {
    fn dependence(&self) -> Dependence<'_> {
        Dependence::Chosen(&self.0)
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Array> {
        self.0.array.select(&inputs[0].array, &inputs[1].array)
    }

    fn tangent(&self, call: Application, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        sum_of_terms(call, tangents, |input, tangent| chosen(&self.0, input, tangent))
    }

    fn reverse(&self, call: Application, wanted: Vec<bool>) -> Reverse {
        let (mask, shapes) = (self.0.clone(), [0, 1].map(|k| call.inputs[k].shape().to_vec()));
        per_input(wanted, move |input, t| chosen(&mask, input, t)?.sum_to(&shapes[input]))
    }
}

/// The extreme over the axes at which `shape` has size 1. Ties share the derivative equally.
pub(crate) struct Best {
    pub extreme: Extreme,
    pub shape: Vec<usize>,
}

/// Each winner's share of `tensor`.
fn shares(input: &Tensor, best: &Tensor, tensor: &Tensor) -> Result<Tensor> {
    let winners = input.attains(best)?;
    let ties = winners.to_dtype(input.dtype())?.sum_to(best.shape())?;
    winners.if_else(tensor.div(ties)?, 0)
}

impl DenseOp for Best {
    fn dependence(&self) -> Dependence<'_> {
        Dependence::Aligned
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Array> {
        inputs[0].array.extreme_to(self.extreme, &self.shape)
    }

    fn tangent(&self, call: Application, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        sum_of_terms(call, tangents, |_, tangent| {
            shares(&call.inputs[0], call.output, tangent)?.sum_to(&self.shape)
        })
    }

    fn reverse(&self, call: Application, wanted: Vec<bool>) -> Reverse {
        let (input, best) = (call.inputs[0].detach(), call.output.detach());
        per_input(wanted, move |_, cotangent| shares(&input, &best, cotangent))
    }
}
