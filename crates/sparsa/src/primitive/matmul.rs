//! The dense matrix product.

use crate::array::Array;
use crate::engine::{Call, Dependence, Primitive, Reverse, apply, per_input, sum_of_terms};
use crate::{Result, Tensor};

/// The product of two dense tensors of one rank, each transposed if its flag is set.
pub(crate) struct Matmul(pub [bool; 2]);

impl Primitive for Matmul {
    fn dependence(&self) -> Dependence<'_> {
        Dependence::Matmul(self.0)
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Array> {
        inputs[0].array.matmul(&inputs[1].array, self.0)
    }

    fn tangent(&self, call: Call, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        sum_of_terms(call, tangents, |input, tangent| {
            let mut operands = call.inputs.to_vec();
            operands[input] = tangent.clone();
            apply(self, &operands)
        })
    }

    fn reverse(&self, call: Call, wanted: Vec<bool>) -> Reverse {
        // The cotangent of each input reads only the other.
        let partners = [0, 1].map(|input| wanted[input].then(|| call.inputs[1 - input].clone()));
        let flags = self.0;
        let shapes = [0, 1].map(|input| call.inputs[input].shape().to_vec());
        per_input(wanted, move |input, cotangent| {
            let partner = partners[input].as_ref().expect("it is wanted").conj()?;
            let (cotangent, other) = (cotangent.clone(), flags[1 - input]);
            let term = match (input, flags[input]) {
                (0, false) => apply(&Self([false, !other]), &[cotangent, partner]),
                (0, true) => apply(&Self([other, true]), &[partner, cotangent]),
                (_, false) => apply(&Self([!other, false]), &[partner, cotangent]),
                (_, true) => apply(&Self([true, other]), &[cotangent, partner]),
            };
            term?.sum_to(&shapes[input])
        })
    }
}
