//! Plans as nodes of candle's graph.

use std::sync::Mutex;

use candle_core::{CpuStorage, CustomOp3, DType, Device, Layout, Result, Shape, Tensor, bail};
use sparsa::plan::{Plan, Residuals};

use crate::{ForCandle, arrays};

/// The most differentiable inputs of a custom operation of candle's.
const MOST: usize = 3;

/// The values of the result of `plan`, with a gradient for each of `values`.
pub fn apply(plan: &Plan, values: &[&Tensor], index: Option<&Tensor>) -> Result<Tensor> {
    let dtype = values[0].dtype();
    if let Some(other) = values.iter().find(|other| other.dtype() != dtype) {
        bail!(
            "{}: the operands are {dtype:?} and {:?}, but must agree",
            plan.name(),
            other.dtype()
        );
    }
    let working = arrays::working_type(plan, dtype)?;
    let values = values.iter().map(|own| own.to_dtype(working)).collect::<Result<Vec<_>>>()?;
    let inputs: Vec<_> = values.iter().chain(index).collect();
    let (mut outputs, residuals) = arrays::run(plan, working, &inputs, &Residuals::default())?;
    let rule = Rule { plan: plan.clone(), count: values.len(), index: index.cloned(), residuals };
    attach(outputs.remove(0), &inputs[..values.len()], Some(rule))?.to_dtype(dtype)
}

/// `output` as a tensor that candle knows to depend on `inputs`.
fn attach(output: (CpuStorage, Shape), inputs: &[&Tensor], rule: Option<Rule>) -> Result<Tensor> {
    let filler = Tensor::zeros(0, DType::U8, &Device::Cpu)?;
    let [first, second, third] = std::array::from_fn(|k| inputs.get(k).copied().unwrap_or(&filler));
    first.apply_op3(second, third, Node { output: Mutex::new(Some(output)), rule })
}

/// A result that has been computed already, since a custom operation cannot return residuals.
struct Node {
    output: Mutex<Option<(CpuStorage, Shape)>>,
    /// A gradient has none: differentiating it must fail, and not give zero.
    rule: Option<Rule>,
}

struct Rule {
    plan: Plan,
    /// The number of differentiable inputs.
    count: usize,
    index: Option<Tensor>,
    residuals: Residuals,
}

impl Rule {
    fn gradients(
        &self,
        values: &[&Tensor],
        output: &Tensor,
        cotangent: &Tensor,
    ) -> Result<[Option<Tensor>; MOST]> {
        let mut wanted: Vec<_> = values.iter().map(|own| own.track_op()).collect();
        wanted.extend(self.index.iter().map(|_| false));
        let vjp = self.plan.vjp(&wanted).for_candle()?;
        let ends: Vec<_> = values.iter().copied().chain(&self.index).chain([output]).collect();
        let inputs: Vec<_> = vjp.reads.iter().map(|&k| ends[k]).chain([cotangent]).collect();
        let (found, _) = arrays::run(&vjp.plan, output.dtype(), &inputs, &self.residuals)?;

        let mut gradients = [const { None }; MOST];
        for (&input, gradient) in vjp.yields.iter().zip(found) {
            gradients[input] = Some(attach(gradient, &[output, cotangent], None)?);
        }
        // Candle needs a gradient for every input that it tracks.
        for (gradient, input) in gradients.iter_mut().zip(values) {
            if gradient.is_none() && input.track_op() {
                *gradient = Some(input.zeros_like()?);
            }
        }
        Ok(gradients)
    }
}

impl CustomOp3 for Node {
    fn name(&self) -> &'static str {
        self.rule.as_ref().map_or("the gradient of a Sparsa operation", |rule| rule.plan.name())
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        match self.output.lock().map(|mut output| output.take()) {
            Ok(Some(output)) => Ok(output),
            _ => bail!("{}: a node runs only once", self.name()),
        }
    }

    fn bwd(
        &self,
        first: &Tensor,
        second: &Tensor,
        third: &Tensor,
        output: &Tensor,
        cotangent: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let Some(rule) = &self.rule else {
            return Err(candle_core::Error::BackwardNotSupported { op: self.name() });
        };
        Ok(rule.gradients(&[first, second, third][..rule.count], output, cotangent)?.into())
    }
}
