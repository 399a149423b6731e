//! The dense matrix product.

use sparsa_base::Context;
use sparsa_core::{dense, primitive};

use crate::array::Array;
use crate::engine::{Application, DenseOp, Dependence, Reverse, apply, per_input, sum_of_terms};
use crate::{Result, Tensor};

/// The product of two dense tensors of one rank, each transposed if its flag is set.
pub(crate) struct Matmul(pub [bool; 2]);

impl DenseOp for Matmul {
    fn dependence(&self) -> Dependence<'_> {
        Dependence::Matmul(self.0)
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Array> {
        let (operands, shapes) = (
            [inputs[0].array.input()?, inputs[1].array.input()?],
            [0, 1].map(|k| inputs[k].shape()),
        );
        Array::compute(inputs[0].dtype(), &dense::matmul_shape(shapes, self.0)?, |out| {
            dense::matmul(&Context::default(), operands, self.0, out)
        })
    }

    fn tangent(&self, call: Application, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        sum_of_terms(call, tangents, |input, tangent| {
            let mut operands = call.inputs.to_vec();
            operands[input] = tangent.clone();
            apply(self, &operands)
        })
    }

    fn reverse(&self, call: Application, wanted: Vec<bool>) -> Reverse {
        // The cotangent of each input reads only the other.
        let partners = [0, 1].map(|input| wanted[input].then(|| call.inputs[1 - input].clone()));
        let flags = self.0;
        let shapes = [0, 1].map(|input| call.inputs[input].shape().to_vec());
        per_input(wanted, move |input, cotangent| {
            let partner = partners[input].as_ref().expect("it is wanted").conj()?;
            let (product, is_first) = primitive::Matmul(flags).transposed(input);
            let mut pair = [partner, cotangent.clone()];
            pair.rotate_left(usize::from(is_first));
            apply(&Self(product.0), &pair)?.sum_to(&shapes[input])
        })
    }
}
