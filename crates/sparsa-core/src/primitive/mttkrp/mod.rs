//! MTTKRP (the matricised tensor times Khatri–Rao product) and the matching sampled product.
//!
//! Each computes one operand of the multilinear form of an [`MttkrpPlan`] from the others. So a
//! cotangent is another operand of the same form.

mod kernel;
mod plan;

use std::sync::Arc;

pub(crate) use plan::MttkrpPlan;
use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;

use crate::dense::Arithmetic;
use crate::program::{
    Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, filling, per_input, sum_of_terms,
};

#[derive(Debug, Clone)]
struct Mttkrp {
    plan: Arc<MttkrpPlan>,
    /// The operand that is computed: 0 for the sparse values, and `k + 1` for the factor `k`.
    omit: usize,
}

impl Primitive for Mttkrp {
    fn name(&self) -> &'static str {
        "mttkrp"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Mttkrp { rows: self.plan.device_rows(), omit: self.omit })
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| self.plan.run(ctx, self.omit.checked_sub(1), inputs.arrays, out))
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let sum = sum_of_terms(b, tangents, |b, input, tangent| {
            let mut inputs: Vec<_> = site.inputs.iter().collect();
            inputs[input] = tangent;
            Ok(b.step(self.clone(), &inputs, site.outputs[0].shape.clone()))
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
            let (mut operands, omit): (Vec<_>, _) =
                (site.inputs.iter().collect(), input + usize::from(input >= self.omit));
            operands.insert(self.omit, given);
            let shape = operands.remove(omit).shape.clone();
            Ok(b.step(Self { omit, ..self.clone() }, &operands, shape))
        })
    }

    /// Gathers and elementwise products. Their intermediates have a row of features for every
    /// entry.
    fn definition(&self, b: &mut Builder, site: Site) -> Result<Option<Vec<Var>>> {
        let column = |var: &Var| var.reshaped([&var.shape[..], &[1]].concat());
        let mut gathers: Vec<_> =
            std::iter::once(None).chain(self.plan.gathers().map(Some)).collect();
        let (own, output) = (gathers.remove(self.omit), &site.outputs[0]);
        let rows: Vec<_> = gathers
            .iter()
            .zip(site.inputs)
            .map(|(plan, input)| {
                plan.as_ref().map_or(column(input), |plan| b.remapped(plan, input))
            })
            .collect();
        let product = rows[1..].iter().try_fold(rows[0].clone(), |product, rows| {
            b.arithmetic(Arithmetic::Mul, &product, rows)
        })?;
        let (terms, like) = own.map_or((product.clone(), column(output)), |plan| {
            (b.remapped(&plan.transposed(), &product), output.clone())
        });
        let terms = b.expand(&terms, &sparsa_base::shape::broadcast(&terms.shape, &like.shape)?);
        Ok(Some(vec![b.sum_to(&terms, &like.shape).reshaped(&output.shape[..])]))
    }

    fn has_rules(&self) -> bool {
        true
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.plan.weigh(scale);
    }
}

impl Builder {
    /// The factor `omit` from the sparse values and the other factors, or with `None` the values
    /// from all factors.
    pub(crate) fn mttkrp(
        &mut self,
        plan: Arc<MttkrpPlan>,
        omit: Option<usize>,
        inputs: &[Var],
        shape: Vec<usize>,
    ) -> Var {
        self.step(
            Mttkrp { plan, omit: omit.map_or(0, |factor| factor + 1) },
            &inputs.iter().collect::<Vec<_>>(),
            shape,
        )
    }
}
