//! Bilinear primitives: the dense matrix product, and the core's sparse products.

use sparsa_core::Context;
use sparsa_core::plan::{Product, Role};

use crate::array::Array;
use crate::engine::{Call, Cotangent, Primitive, Reverse, apply, sum_of_terms};
use crate::{Result, Tensor};

fn bilinear_tangent(op: &dyn Primitive, call: Call, tangents: &[Option<Tensor>]) -> Result<Tensor> {
    sum_of_terms(call, tangents, |input, tangent| {
        let mut operands = call.inputs.to_vec();
        operands[input] = tangent.clone();
        apply(op, &operands)
    })
}

/// For each input, the conjugate of the other if it is wanted: all that a reverse rule reads.
struct Partners([Option<Tensor>; 2]);

impl Partners {
    fn new(call: Call, wanted: &[bool]) -> Self {
        Self([0, 1].map(|input| wanted[input].then(|| call.inputs[1 - input].clone())))
    }

    fn of(&self, input: usize) -> Result<Option<Tensor>> {
        self.0[input].as_ref().map(Tensor::conj).transpose()
    }

    /// The cotangents, from a rule that gets an input's number and its partner.
    fn each(
        &self,
        rule: impl Fn(usize, Tensor) -> Result<Tensor>,
    ) -> Result<Vec<Option<Cotangent>>> {
        let term = |input| self.of(input)?.map(|partner| rule(input, partner)).transpose();
        (0..2).map(|input| Ok(term(input)?.map(Cotangent::Whole))).collect()
    }
}

/// The product of two dense tensors of one rank, each transposed if its flag is set.
pub(crate) struct Matmul(pub [bool; 2]);

impl Primitive for Matmul {
    fn run(&self, inputs: &[Tensor]) -> Result<Array> {
        inputs[0].array.matmul(&inputs[1].array, self.0)
    }

    fn tangent(&self, call: Call, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        bilinear_tangent(self, call, tangents)
    }

    fn reverse(&self, call: Call, wanted: Vec<bool>) -> Reverse {
        let (flags, partners) = (self.0, Partners::new(call, &wanted));
        let shapes = [0, 1].map(|input| call.inputs[input].shape().to_vec());
        Box::new(move |cotangent| {
            partners.each(|input, partner| {
                let (cotangent, other) = (cotangent.clone(), flags[1 - input]);
                let term = match (input, flags[input]) {
                    (0, false) => apply(&Self([false, !other]), &[cotangent, partner]),
                    (0, true) => apply(&Self([other, true]), &[partner, cotangent]),
                    (_, false) => apply(&Self([!other, false]), &[partner, cotangent]),
                    (_, true) => apply(&Self([true, other]), &[cotangent, partner]),
                };
                term?.sum_to(&shapes[input])
            })
        })
    }
}

/// One operand of a [`Product`], computed from the other two.
#[derive(Clone)]
pub(crate) struct Trilinear {
    product: Product,
    omit: Role,
    shape: Vec<usize>,
    /// The constants that decide the winners, for a product that has them.
    selectors: Vec<Array>,
}

impl Trilinear {
    /// `inputs` are those of a program's step.
    pub fn new(product: &Product, omit: Role, shape: &[usize], inputs: &[Tensor]) -> Self {
        let selecting = if matches!(product, Product::Argmax(_)) { inputs } else { &[] };
        let selectors = selecting.iter().map(|input| input.array.clone()).collect();
        Self { product: product.clone(), omit, shape: shape.to_vec(), selectors }
    }

    /// Both cotangents of `y = a @ x` in one pass, if nothing traces them.
    fn fused(&self, partners: &Partners, dy: &Tensor) -> Result<Option<[Array; 2]>> {
        let [Some(x), Some(a)] = &partners.0 else { return Ok(None) };
        let constant = [a, x, dy].iter().all(|tensor| tensor.is_constant());
        if !constant || self.omit != Role::Y || !self.selectors.is_empty() {
            return Ok(None);
        }
        let (a, x, mut dx) = (a.array.conj()?, x.array.conj()?, None);
        let inputs = [a.input()?, x.input()?, dy.array.input()?];
        let da = Array::compute(a.dtype(), a.shape(), |da| {
            dx = Some(Array::compute(x.dtype(), x.shape(), |dx| {
                self.product.gradients(&Context::default(), inputs, [da, dx])
            })?);
            Ok(())
        })?;
        Ok(dx.map(|dx| [da, dx]))
    }
}

impl Primitive for Trilinear {
    fn run(&self, inputs: &[Tensor]) -> Result<Array> {
        let arrays = inputs.iter().map(|input| &input.array).chain(&self.selectors);
        let arrays = arrays.map(Array::input).collect::<Result<Vec<_>>>()?;
        Array::compute(inputs[0].dtype(), &self.shape, |out| {
            self.product.run(&Context::default(), self.omit, &arrays, out)
        })
    }

    fn tangent(&self, call: Call, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        bilinear_tangent(self, call, tangents)
    }

    fn reverse(&self, call: Call, wanted: Vec<bool>) -> Reverse {
        let (this, partners) = (self.clone(), Partners::new(call, &wanted));
        let shapes = [0, 1].map(|input| call.inputs[input].shape().to_vec());
        Box::new(move |cotangent| {
            if let Some(both) = this.fused(&partners, cotangent)? {
                return Ok(both.map(|term| Some(Cotangent::Whole(Tensor::constant(term)))).into());
            }
            partners.each(|input, partner| {
                let (omit, shape) = (this.omit.others()[input], shapes[input].clone());
                let mut operands = [cotangent.clone(), partner];
                if omit.others()[0] != this.omit {
                    operands.reverse();
                }
                apply(&Self { omit, shape, ..this.clone() }, &operands)
            })
        })
    }
}
