//! The fusion of the two gradients of `y = A @ x` into one step.

use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::Scale;
use sparsa_base::element::DType;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::shape;
use sparsa_base::simd::real::Real;

use super::{Contraction, Product, Role};
use crate::primitive::argmax::Selectors;
use crate::program::{Builder, Fusion, Inputs, Primitive, Residuals, Site, Step, Var};

/// The inputs and outputs of the backward pass of `y = A @ x`, where `a` is the values of `A`.
pub(crate) struct BothGradients<I, O> {
    pub a: I,
    pub x: I,
    /// The cotangent of `y`.
    pub dy: I,
    pub da: O,
    pub dx: O,
}

impl Contraction {
    /// One step for the steps `own` and `next`, if they are the two gradients of one product.
    pub(super) fn fused_gradients(&self, own: &Step, next: &Step) -> Option<Fusion> {
        let other = next
            .as_primitive::<Self>()
            .filter(|other| Arc::ptr_eq(&self.product, &other.product))?;
        let [da, dx] = match (&*self.product, self.omit, other.omit) {
            (Product::Spgemm(_), ..) => return None,
            (_, Role::A, Role::X) => [own, next],
            (_, Role::X, Role::A) => [next, own],
            _ => return None,
        };
        let operands = [dx.inputs[0], da.inputs[0]];
        let select = |step: &Step| {
            step.inputs[2..].iter().zip(operands).all(|(&selector, own)| selector == own)
        };
        (da.inputs[1] == dx.inputs[1] && select(da) && select(dx)).then(|| Fusion {
            primitive: Arc::new(FusedGradients(self.clone())),
            inputs: vec![dx.inputs[0], da.inputs[0], da.inputs[1]],
            outputs: vec![da.outputs.start, dx.outputs.start],
        })
    }
}

/// Both gradients of an SpMM or of its argmax form, `[da, dx]` from `[a, x, dy]`, in one pass over the entries.
#[derive(Debug)]
struct FusedGradients(Contraction);

impl Primitive for FusedGradients {
    fn name(&self) -> &'static str {
        "spmm_sddmm"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        if let (&[a, x, dy], Ok([da, dx])) = (inputs.arrays, <[Output; 2]>::try_from(outputs)) {
            if a.dtype() == a.dtype().accumulator() {
                self.0.product.gradients(ctx, BothGradients { a, x, dy, da, dx })?;
            } else {
                self.0.product.compute(ctx, Role::A, &[x, dy], da)?;
                self.0.product.compute(ctx, Role::X, &[a, dy], dx)?;
            }
            return Ok(Residuals::default());
        }
        unreachable!("a fusion has three inputs and two outputs")
    }

    fn definition(&self, b: &mut Builder, site: Site) -> Result<Option<Vec<Var>>> {
        let [a, x, dy] = [0, 1, 2].map(|input| &site.inputs[input]);
        let selectors =
            &site.inputs[..if matches!(*self.0.product, Product::Argmax(_)) { 2 } else { 0 }];
        let da = self.0.omitting(Role::A).step(b, [x, dy], selectors, &site.outputs[0]);
        let dx = self.0.omitting(Role::X).step(b, [a, dy], selectors, &site.outputs[1]);
        Ok(Some(vec![da, dx]))
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.0.weigh(scale);
    }
}

impl Product {
    /// Computes both gradients. If nothing broadcasts, a large SpMM takes one pass over the entries
    /// for both, and an argmax product finds its winners once.
    pub(crate) fn gradients(
        &self,
        ctx: &Context,
        arrays: BothGradients<Input, Output>,
    ) -> Result<()> {
        let BothGradients { a, x, dy, ref da, ref dx } = arrays;
        let (dtype, width) = (a.dtype(), x.shape().last().copied().unwrap_or(0));
        let shapes = [a.shape(), x.shape(), dy.shape(), da.shape(), dx.shape()];
        let roles = [Role::A, Role::X, Role::Y, Role::A, Role::X];
        let batches =
            roles.into_iter().zip(shapes).map(|(role, shape)| self.batch_of(role, width, shape));
        let batches = batches.collect::<Result<Vec<_>>>()?;
        let is_fused = batches.iter().all(|batch| *batch == batches[0])
            && [a, x, dy].iter().all(|operand| !operand.shape().contains(&0))
            && matches!(dtype, DType::F32 | DType::F64)
            && match self {
                Self::Spmm(plan) => plan.fuses_gradients(ctx, width, dtype.size())?,
                Self::Argmax(_) => true,
                Self::Spgemm(_) => false,
            };
        if is_fused {
            let members = shape::count(batches[0])?;
            return match dtype {
                DType::F32 => self.fused::<f32>(ctx, members, width, arrays),
                _ => self.fused::<f64>(ctx, members, width, arrays),
            };
        }
        let selectors: &[Input] = if matches!(self, Self::Argmax(_)) { &[a, x] } else { &[] };
        self.run(ctx, Role::A, &[&[x, dy], selectors].concat(), arrays.da)?;
        self.run(ctx, Role::X, &[&[a, dy], selectors].concat(), arrays.dx)
    }

    fn fused<T: Real>(
        &self,
        ctx: &Context,
        members: usize,
        width: usize,
        BothGradients { a, x, dy, da, dx }: BothGradients<Input, Output>,
    ) -> Result<()> {
        let a = self.members::<T>(Role::A, width, &a)?;
        let x = self.members::<T>(Role::X, width, &x)?;
        let dy = self.members::<T>(Role::Y, width, &dy)?;
        let many = members >= 4 * ctx.executor.threads();
        let ranges =
            ctx.split(members, if many { members.saturating_mul(self.work(width)) } else { 0 });
        let inside = if ranges.len() > 1 { ctx.serial() } else { *ctx };
        let da = parts(da.into_slice::<T>()?, ranges.clone(), a.len);
        let dx = parts(dx.into_slice::<T>()?, ranges, x.len);
        ctx.map(da.zip(dx), |((range, da), (_, dx))| {
            range.enumerate().try_for_each(|(k, member)| {
                let (da, dx) = (&mut da[k * a.len..][..a.len], &mut dx[k * x.len..][..x.len]);
                let (a, x, dy) = (a.get(member), x.get(member), dy.get(member));
                let arrays = BothGradients { a, x, dy, da, dx };
                match self {
                    Self::Spmm(plan) => plan.gradients(&inside, width, arrays),
                    Self::Argmax(plan) => {
                        Selectors { plan, width, values: a, x }.gradients(&inside, arrays)
                    }
                    Self::Spgemm(_) => unreachable!("its gradients are not fused"),
                }
            })
        })
        .map(drop)
    }
}
