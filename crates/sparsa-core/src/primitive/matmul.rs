//! The dense matrix product.

use sparsa_base::array::Output;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;

use crate::dense;
use crate::dependence::{Factor, Ids, Sets};
use crate::program::{
    Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, filling, per_input, sum_of_terms,
};

/// The matrix product over the last two axes of two arrays with equally many axes. Each is
/// transposed first if its flag is set.
#[derive(Debug, Clone, Copy)]
pub struct Matmul(pub [bool; 2]);

impl Matmul {
    /// The product that gives the cotangent of `input`, from the output's cotangent and the other
    /// input. The flag says whether the output's cotangent is its left operand.
    pub fn transposed(self, input: usize) -> (Self, bool) {
        let other = self.0[1 - input];
        match (input, self.0[input]) {
            (0, false) => (Self([false, !other]), true),
            (0, true) => (Self([other, true]), false),
            (_, false) => (Self([!other, false]), false),
            (_, true) => (Self([true, other]), true),
        }
    }
}

impl Primitive for Matmul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Matmul { transposed: self.0.to_vec() })
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            dense::matmul(ctx, [inputs.arrays[0], inputs.arrays[1]], self.0, out)
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let sum = sum_of_terms(b, tangents, |b, input, tangent| {
            let mut pair = [&site.inputs[0], &site.inputs[1]];
            pair[input] = tangent;
            b.matmul(pair, self.0)
        });
        Ok(vec![sum?])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        per_input(given, wanted, |input, given| {
            let ((product, is_first), partner) = (self.transposed(input), &site.inputs[1 - input]);
            b.matmul(if is_first { [given, partner] } else { [partner, given] }, product.0)
        })
    }

    fn dependence(
        &self,
        ctx: &Context,
        sets: &mut Sets,
        inputs: &[Ids],
        _: &[&[usize]],
    ) -> Result<Vec<Ids>> {
        let [left, right] = [0, 1]
            .map(|side| inputs[side].permuted(ctx, if self.0[side] { &[1, 0] } else { &[0, 1] }));
        let (left, right) = (left?, right?);
        Ok(vec![sets.matmul(
            ctx,
            [&left, &right].map(|ids| Factor { shape: ids.shape(), ids: Some(ids), nonzero: None }),
        )?])
    }
}

impl Builder {
    /// The dense matrix product, with each operand transposed first if its flag is set.
    pub fn matmul(&mut self, pair: [&Var; 2], transposed: [bool; 2]) -> Result<Var> {
        let shape = dense::matmul_shape(pair.map(|var| &var.shape[..]), transposed)?;
        Ok(self.step(Matmul(transposed), &pair, shape))
    }
}
