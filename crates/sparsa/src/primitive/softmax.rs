//! The softmax family over segments of stored entries.

use sparsa_core::Context;
use sparsa_core::plan::{Remap, Segments, Softmax};

use super::{Linear, Movement};
use crate::array::Array;
use crate::engine::{Call, Primitive, Reverse, apply, per_input, sum_of_terms};
use crate::{Result, Tensor};

/// Runs over the middle axis of `[outer, entries, inner]`.
#[derive(Clone)]
pub(crate) struct SegmentSoftmax(pub Segments, pub Softmax);

fn along_middle(plan: Remap, tensor: &Tensor) -> Result<Tensor> {
    let [outer, inner] = [tensor.shape()[0], tensor.shape()[2]];
    let shape = vec![outer, plan.targets(), inner];
    Linear::Move(Movement { plan, around: [outer, inner], shape }).apply(tensor)
}

impl SegmentSoftmax {
    /// The input or the output: whichever [`Self::probabilities`] reads.
    fn point<'a>(&self, call: Call<'a>) -> &'a Tensor {
        if self.1 == Softmax::LogSumExp { &call.inputs[0] } else { call.output }
    }

    fn probabilities(&self, at: &Tensor) -> Result<Tensor> {
        match self.1 {
            Softmax::Plain => Ok(at.clone()),
            Softmax::Log => at.exp(),
            Softmax::LogSumExp => {
                apply(&Self(self.0.clone(), Softmax::Plain), std::slice::from_ref(at))
            }
        }
    }

    fn sums(&self, tensor: &Tensor) -> Result<Tensor> {
        along_middle(self.0.sums()?, tensor)
    }

    /// Gives each entry the number of its segment.
    fn spread(&self, tensor: &Tensor) -> Result<Tensor> {
        along_middle(self.0.sums()?.transposed(), tensor)
    }

    /// `t` less its mean under `p` in each segment.
    fn centred(&self, p: &Tensor, t: &Tensor) -> Result<Tensor> {
        t.sub(self.spread(&self.sums(&p.mul(t)?)?)?)
    }

    /// The Jacobian of the plain softmax, which is symmetric, times `t`.
    fn plain(&self, p: &Tensor, t: &Tensor) -> Result<Tensor> {
        if !(p.is_constant() && t.is_constant()) {
            return p.mul(self.centred(p, t)?);
        }
        let fused = Array::compute(p.dtype(), p.shape(), |out| {
            self.0.softmax_gradient(&Context::default(), p.array.input()?, t.array.input()?, out)
        });
        fused.map(Tensor::constant)
    }
}

impl Primitive for SegmentSoftmax {
    fn run(&self, inputs: &[Tensor]) -> Result<Array> {
        let (input, mut shape) = (&inputs[0].array, inputs[0].shape().to_vec());
        if self.1 == Softmax::LogSumExp {
            shape[1] = self.0.count();
        }
        Array::compute(input.dtype(), &shape, |out| {
            self.0.softmax(&Context::default(), self.1, input.input()?, out)
        })
    }

    fn tangent(&self, call: Call, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        let p = self.probabilities(self.point(call))?;
        sum_of_terms(call, tangents, |_, t| match self.1 {
            Softmax::Plain => self.plain(&p, t),
            Softmax::Log => self.centred(&p, t),
            Softmax::LogSumExp => self.sums(&p.mul(t)?),
        })
    }

    fn reverse(&self, call: Call, wanted: Vec<bool>) -> Reverse {
        let (this, at) = (self.clone(), self.point(call).clone());
        per_input(wanted, move |_, t| {
            let p = this.probabilities(&at)?;
            match this.1 {
                Softmax::Plain => this.plain(&p, t),
                Softmax::Log => t.sub(p.mul(this.spread(&this.sums(t)?)?)?),
                Softmax::LogSumExp => p.mul(this.spread(t)?),
            }
        })
    }
}
