//! The core's solves and determinants. Their rules are stated on [`Quantity`].
//!
//! Each is holomorphic, so a reverse rule transposes between two conjugations. That leaves the
//! matrix's values as they were, and the plan finds their factors again.

use sparsa_core::linalg::{Linalg, Quantity};
use sparsa_core::plan::{Remap, Role};
use sparsa_core::{Context, shape};

use super::{Linear, Movement, Trilinear};
use crate::array::Array;
use crate::engine::{Call, Cotangent, Primitive, Reverse, apply, sum_of_terms};
use crate::{Error, Result, Tensor};

/// A function of a matrix, whose values are the first input. All inputs have one batch shape.
#[derive(Clone)]
pub(crate) struct Solver(pub Linalg);

impl Solver {
    pub fn apply(&self, inputs: &[Tensor]) -> Result<Tensor> {
        match self.0.quantity() {
            Quantity::Sign => apply(self, &[inputs[0].detach()]),
            _ => apply(self, inputs),
        }
    }

    fn product(&self, omit: Role, inputs: [Tensor; 2], like: &Tensor) -> Result<Tensor> {
        apply(&Trilinear::new(&self.0.product(), omit, like.shape(), &inputs), &inputs)
    }

    fn inverse(&self, a: &Tensor, directions: &[Tensor]) -> Result<Tensor> {
        Self(self.0.inverse()).apply(&[std::slice::from_ref(a), directions].concat())
    }

    /// The transposed Jacobian times `g`, for the inputs that are wanted.
    fn transpose(&self, call: Call, g: Tensor, wanted: &[bool]) -> Result<Vec<Option<Tensor>>> {
        let a = &call.inputs[0];
        match self.0.quantity() {
            Quantity::Solve => {
                let db = Self(self.0.transposed()).apply(&[a.clone(), g])?;
                let da = || self.product(Role::A, [call.output.clone(), db.neg()?], a);
                Ok(vec![wanted[0].then(da).transpose()?, wanted[1].then_some(db)])
            }
            Quantity::LogDet => {
                let spread = along_last_axis(self.0.owners().clone(), &g, a)?;
                Ok(vec![Some(self.inverse(a, &[])?.mul(spread)?)])
            }
            Quantity::Inverse => {
                let cycle = [&[g], &call.inputs[1..]].concat();
                let rotation = |k: usize| [&cycle[k..], &cycle[..k]].concat();
                let each = |input: usize| match input {
                    0 => negated_sum((0..cycle.len()).map(|k| self.inverse(a, &rotation(k))), a),
                    _ => self.inverse(a, &rotation(input)[1..]),
                };
                (0..cycle.len()).map(|k| wanted[k].then(|| each(k)).transpose()).collect()
            }
            Quantity::Sign => Err(Error::no_derivative("the sign of a determinant is a constant")),
        }
    }
}

/// Remaps the last axis of `input` into an array shaped like `like`.
fn along_last_axis(plan: Remap, input: &Tensor, like: &Tensor) -> Result<Tensor> {
    let outer = shape::count(&like.shape()[..like.ndim() - 1])?;
    Linear::Move(Movement { plan, around: [outer, 1], shape: like.shape().to_vec() }).apply(input)
}

fn negated_sum(mut terms: impl Iterator<Item = Result<Tensor>>, like: &Tensor) -> Result<Tensor> {
    terms.try_fold(like.zeros_like()?, |total, term| total.sub(term?))
}

impl Primitive for Solver {
    fn run(&self, inputs: &[Tensor]) -> Result<Array> {
        let arrays = inputs.iter().map(|input| input.array.input()).collect::<Result<Vec<_>>>()?;
        let shape = self.0.output_shape(&inputs.iter().map(Tensor::shape).collect::<Vec<_>>())?;
        Array::compute(inputs[0].dtype(), &shape, |out| {
            self.0.run(&Context::default(), &arrays, out)
        })
    }

    fn tangent(&self, call: Call, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        let (a, others) = (&call.inputs[0], &call.inputs[1..]);
        let terms = sum_of_terms(call, tangents, |input, tangent| match self.0.quantity() {
            Quantity::Solve if input == 0 => {
                self.product(Role::Y, [tangent.clone(), call.output.clone()], call.output)?.neg()
            }
            Quantity::Solve => Ok(tangent.clone()),
            Quantity::LogDet => {
                let terms = self.inverse(a, &[])?.mul(tangent)?;
                along_last_axis(self.0.owners().transposed(), &terms, call.output)
            }
            Quantity::Inverse => {
                let spliced = |start: usize, end: usize| {
                    let middle = std::slice::from_ref(tangent);
                    self.inverse(a, &[&others[..start], middle, &others[end..]].concat())
                };
                match input {
                    0 => negated_sum((0..=others.len()).map(|k| spliced(k, k)), a),
                    _ => spliced(input - 1, input),
                }
            }
            Quantity::Sign => Err(Error::no_derivative("the sign of a determinant is a constant")),
        })?;
        // The terms of a solve make one right-hand side.
        if self.0.quantity() == Quantity::Solve {
            self.apply(&[a.clone(), terms])
        } else {
            Ok(terms)
        }
    }

    fn reverse(&self, call: Call, wanted: Vec<bool>) -> Reverse {
        let (this, inputs, output) = (self.clone(), call.inputs.to_vec(), call.output.clone());
        Box::new(move |cotangent| {
            let call = Call { inputs: &inputs, output: &output };
            let terms = this.transpose(call, cotangent.conj()?, &wanted)?.into_iter();
            terms
                .map(|term| term.map(|term| term.conj().map(Cotangent::Whole)).transpose())
                .collect()
        })
    }
}
