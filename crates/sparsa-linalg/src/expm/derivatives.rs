//! The derivative rules of the exponential's form.
//!
//! The form is linear in each operand. Its derivative along `dA` is a sum of forms that have `dA`
//! as one more direction, inserted in each gap between the operands.

use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_core::program::{
    Builder, Inputs, Primitive, Residuals, Site, Var, filling, per_input, sum_of_terms,
};

use super::form::Exponential;

impl Exponential {
    /// Adds the step that computes the operand that is `None` among `operands`, in the shape of
    /// `like`.
    fn missing(&self, b: &mut Builder, a: &Var, operands: &[Option<&Var>], like: &Var) -> Var {
        let omit = operands.iter().position(Option::is_none).expect("one operand is computed");
        let inputs: Vec<_> = std::iter::once(a).chain(operands.iter().flatten().copied()).collect();
        b.step(
            Self { directions: operands.len() - 2, omit, ..self.clone() },
            &inputs,
            like.shape.clone(),
        )
    }

    /// The sum of [`Self::missing`] over each gap between `operands` into which `extra` can be
    /// inserted.
    fn over_gaps(
        &self,
        b: &mut Builder,
        a: &Var,
        operands: &[Option<&Var>],
        extra: Option<&Var>,
        like: &Var,
    ) -> Result<Var> {
        let mut sum = None;
        for gap in 1..operands.len() {
            let term =
                self.missing(b, a, &[&operands[..gap], &[extra], &operands[gap..]].concat(), like);
            b.accumulate(&mut sum, term)?;
        }
        Ok(sum.expect("there is a gap"))
    }

    /// The operands of the form at `site`, with `own` in place of the computed operand and `other`
    /// in place of the input numbered `input`.
    fn operands<'a>(
        &self,
        site: Site<'a>,
        own: Option<&'a Var>,
        (input, other): (usize, Option<&'a Var>),
    ) -> Vec<Option<&'a Var>> {
        let mut operands: Vec<_> = (1..site.inputs.len())
            .map(|k| if k == input { other } else { Some(&site.inputs[k]) })
            .collect();
        operands.insert(self.omit, own);
        operands
    }
}

impl Primitive for Exponential {
    fn name(&self) -> &'static str {
        "expm_multiply"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| Self::run(self, ctx, inputs.arrays, out))
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let (a, like) = (&site.inputs[0], &site.outputs[0]);
        let sum = sum_of_terms(b, tangents, |b, input, tangent| {
            let operands = self.operands(site, None, (input, Some(tangent)));
            if input == 0 {
                self.over_gaps(b, a, &operands, Some(tangent), like)
            } else {
                Ok(self.missing(b, a, &operands, like))
            }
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
            let (a, operands) = (&site.inputs[0], self.operands(site, Some(given), (input, None)));
            if input == 0 {
                self.over_gaps(b, a, &operands, None, a)
            } else {
                Ok(self.missing(b, a, &operands, &site.inputs[input]))
            }
        })
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.stack.weigh(scale);
    }
}
