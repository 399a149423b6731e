//! Fused sparse attention. Its gradient is a fused kernel too. All other derivatives come from its
//! definition in simpler primitives, which also runs on devices that lack the fused form.

mod dispatch;
mod dropout;
mod kernel;
mod plan;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use dropout::DropoutFactors;
pub use dropout::SEED;
pub use plan::{AttentionPlan, MaskPlan, Score};
use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;

use super::product::{Product, Role};
use super::softmax::Softmax;
use crate::dense::Arithmetic;
use crate::program::{
    Builder, DeviceForm, Inputs, LazyArray, LazyKernel, Mode, Primitive, Residuals, Site, Type, Var,
};

/// The index of the bias among the inputs, after the queries, keys and values.
const BIAS: usize = 3;

/// The shape `[…, members, heads, slots]` of the scores of these inputs.
fn scores_shape(plan: &AttentionPlan, inputs: &[Var]) -> Vec<usize> {
    let (lead, last) = inputs[0].shape.split_at(inputs[0].shape.len() - 3);
    [lead, &[last[1], plan.mask.matrix.nnz()]].concat()
}

fn result_shape(inputs: &[Var]) -> Vec<usize> {
    let last = inputs[0].shape.len() - 1;
    [&inputs[0].shape[..last], &inputs[2].shape[last..]].concat()
}

/// The definition of attention: an SDDMM or a sum for the scores, a softmax, and an SpMM.
fn unfused(b: &mut Builder, plan: &AttentionPlan, inputs: &[Var]) -> Result<Var> {
    let [q, k, v] = [0, 1, 2].map(|input| b.permute(&inputs[input], &[1, 0, 2]));
    let (shape, spmm) = (scores_shape(plan, inputs), Product::Spmm(plan.mask.matrix.clone()));
    let (column, rows) = ([&shape[..], &[1]].concat(), plan.mask.segments(0)?);
    let (raw, slopes) = match plan.score {
        Score::Product { scale } => {
            (b.product(spmm.clone(), Role::A, [&k, &q], shape.clone()), b.full(scale, &[]))
        }
        Score::Sum { slope } => {
            let own = b.remapped(&rows.sums().transposed(), &q);
            let other = b.remapped(&plan.mask.segments(1)?.sums().transposed(), &k);
            let sums = b.arithmetic(Arithmetic::Add, &own, &other)?.reshaped(&shape[..]);
            let slopes = b.by_sign(&sums, [1.0, slope]);
            (sums, slopes)
        }
    };
    let mut scores = b.arithmetic(Arithmetic::Mul, &raw, &slopes)?;
    if plan.has_bias {
        scores = b.arithmetic(Arithmetic::Add, &scores, &inputs[BIAS])?;
    }
    let mut weights =
        b.softmax(rows, Softmax::Masked, &scores.reshaped(column)).reshaped(&shape[..]);
    if let Some(p) = plan.dropout {
        let factors = b.step(DropoutFactors(p), &[&inputs[plan.arity() - 1]], shape);
        weights = b.arithmetic(Arithmetic::Mul, &weights, &factors)?;
    }
    let last = q.shape.len() - 1;
    let result =
        b.product(spmm, Role::Y, [&weights, &v], [&q.shape[..last], &v.shape[last..]].concat());
    Ok(b.permute(&result, &[1, 0, 2]))
}

/// Which of its two kernels a step of attention runs.
#[derive(PartialEq)]
enum Stage {
    Forward,
    Backward,
}

impl AttentionPlan {
    fn form_for(&self, stage: Stage) -> DeviceForm {
        let [rows, columns] = self.mask.matrix.device_coordinates();
        DeviceForm::Attention {
            rows,
            columns,
            additive: matches!(self.score, Score::Sum { .. }),
            slopes: self.score.slopes().to_vec(),
            has_bias: self.has_bias,
            dropout: self.dropout,
            backward: stage == Stage::Backward,
        }
    }
}

impl LazyKernel for AttentionPlan {
    fn is_lazy(&self, input: usize) -> bool {
        input < BIAS
    }

    fn run(&self, ctx: &Context, inputs: Vec<LazyArray>, outputs: Vec<Output>) -> Result<()> {
        self.compute(ctx, inputs, None, outputs)
    }
}

impl Primitive for AttentionPlan {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(self.form_for(Stage::Forward))
    }

    fn run(&self, _: &Context, _: Inputs, _: Vec<Output>) -> Result<Residuals> {
        unreachable!("the kernel is lazy")
    }

    fn as_lazy_kernel(&self) -> Option<&dyn LazyKernel> {
        Some(self)
    }

    fn definition(&self, b: &mut Builder, site: Site) -> Result<Option<Vec<Var>>> {
        Ok(Some(vec![unfused(b, self, site.inputs)?]))
    }

    fn has_rules(&self) -> bool {
        true
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let (moving, seeds) =
            (tangents.iter().map(Option::is_some).collect(), tangents.iter().flatten());
        let function = |b: &mut Builder, inputs: &[Var]| unfused(b, self, inputs);
        Ok(b.derivative_of(function, site.inputs, &Mode::Jvp { moving }, seeds)?
            .into_iter()
            .map(Some)
            .collect())
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        let mut types: Vec<_> = site.inputs[..BIAS].iter().map(|input| b.type_of(input)).collect();
        if self.has_bias && wanted[BIAS] {
            types.push(Type::Values(scores_shape(self, site.inputs)));
        }
        let inputs: Vec<_> = site.inputs.iter().chain(&given[0]).cloned().collect();
        Ok(b.call(Arc::new(AttentionGradients(self.clone())), &inputs, types)
            .into_iter()
            .map(Some)
            .collect())
    }

    fn weigh(&self, scale: &mut Scale) {
        self.mask.weigh(scale);
    }
}

/// The gradients of attention, from its inputs and then the cotangent of its result.
#[derive(Debug)]
struct AttentionGradients(AttentionPlan);

impl LazyKernel for AttentionGradients {
    fn is_lazy(&self, input: usize) -> bool {
        input < BIAS || input == self.0.arity()
    }

    fn run(&self, ctx: &Context, mut inputs: Vec<LazyArray>, outputs: Vec<Output>) -> Result<()> {
        let cotangent = inputs.pop();
        self.0.compute(ctx, inputs, cotangent, outputs)
    }
}

impl Primitive for AttentionGradients {
    fn name(&self) -> &'static str {
        "attention_gradients"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(self.0.form_for(Stage::Backward))
    }

    fn run(&self, _: &Context, _: Inputs, _: Vec<Output>) -> Result<Residuals> {
        unreachable!("the kernel is lazy")
    }

    fn as_lazy_kernel(&self) -> Option<&dyn LazyKernel> {
        Some(self)
    }

    fn definition(&self, b: &mut Builder, site: Site) -> Result<Option<Vec<Var>>> {
        let (mut inputs, cotangent) = (site.inputs[..self.0.arity()].to_vec(), site.inputs.last());
        if let Some(gradient) = site.outputs.get(BIAS) {
            inputs[BIAS] = b.expand(&inputs[BIAS], &gradient.shape);
        }
        let wanted = (0..inputs.len()).map(|input| input < site.outputs.len()).collect();
        let function = |b: &mut Builder, inputs: &[Var]| unfused(b, &self.0, inputs);
        b.derivative_of(function, &inputs, &Mode::Vjp { wanted, given: vec![true] }, cotangent)
            .map(Some)
    }

    fn weigh(&self, scale: &mut Scale) {
        self.0.mask.weigh(scale);
    }
}

impl Builder {
    /// Attention, on the inputs that the plan describes.
    pub fn attention(&mut self, plan: AttentionPlan, inputs: &[Var]) -> Var {
        self.call(Arc::new(plan), inputs, vec![Type::Values(result_shape(inputs))]).remove(0)
    }
}
