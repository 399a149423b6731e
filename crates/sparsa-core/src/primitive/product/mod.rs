//! The derivative rules that SpMM, SDDMM, SpGEMM and the argmax products share.
//!
//! Each of them computes one operand of a trilinear form `Σ a · x · y`, a [`Product`], from the
//! other two. The form is linear in each operand. So the cotangent of an input is another operand
//! of the same form, computed with the output's cotangent in the place of the output.

mod dispatch;
mod gradients;
mod plan;
#[cfg(test)]
pub(super) mod testing;

use std::sync::Arc;

pub(crate) use gradients::BothGradients;
pub(crate) use plan::Wanted;
pub use plan::{Extreme, Product, Role};
use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;

use crate::dependence::{Ids, Relation, Sets};
use crate::program::{
    Builder, DeviceForm, Fusion, Inputs, Primitive, Residuals, Site, Step, Type, Var, filling,
    per_input, sum_of_terms,
};

/// The primitive that computes the operand `omit`. Its inputs are the other two operands in the
/// order of their roles. An argmax product also takes its two selectors, which have no derivative.
#[derive(Debug, Clone)]
struct Contraction {
    product: Arc<Product>,
    omit: Role,
}

impl Contraction {
    /// Adds this primitive as a step whose output has the shape of `like`.
    fn step(&self, b: &mut Builder, pair: [&Var; 2], selectors: &[Var], like: &Var) -> Var {
        let inputs: Vec<_> = pair.into_iter().chain(selectors).collect();
        b.step(self.clone(), &inputs, like.shape.clone())
    }

    fn omitting(&self, omit: Role) -> Self {
        Self { product: self.product.clone(), omit }
    }
}

impl Primitive for Contraction {
    fn name(&self) -> &'static str {
        match *self.product {
            Product::Spmm(_) => "spmm",
            Product::Spgemm(_) => "spgemm",
            Product::Argmax(_) => "argmax",
        }
    }

    fn accumulates_halves(&self) -> bool {
        matches!(*self.product, Product::Spmm(_))
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(self.product.device_form(self.omit))
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| self.product.compute(ctx, self.omit, inputs.arrays, out))
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let sum = sum_of_terms(b, &tangents[..2], |b, input, tangent| {
            let mut pair = [&site.inputs[0], &site.inputs[1]];
            pair[input] = tangent;
            Ok(self.step(b, pair, &site.inputs[2..], &site.outputs[0]))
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
        per_input(given, &wanted[..2], |input, given| {
            let (omit, mut pair) = (self.omit.others()[input], [given, &site.inputs[1 - input]]);
            if omit.others()[0] != self.omit {
                pair.reverse();
            }
            Ok(self.omitting(omit).step(b, pair, &site.inputs[2..], &site.inputs[input]))
        })
    }

    fn dependence(
        &self,
        ctx: &Context,
        sets: &mut Sets,
        inputs: &[Ids],
        shapes: &[&[usize]],
    ) -> Result<Vec<Ids>> {
        let (terms, mut found) = (self.product.terms(ctx)?, Vec::new());
        // The values of a sparse matrix have no axis of features, and each multiplies all features.
        let is_flat = |role| role == Role::A || matches!(*self.product, Product::Spgemm(_));
        let with_features =
            |role, shape: &[usize]| [shape, if is_flat(role) { &[1] } else { &[] }].concat();
        let shape = with_features(self.omit, shapes[0]);
        for (role, input) in self.omit.others().into_iter().zip(inputs) {
            if input.items().iter().any(|&id| id != 0) {
                let mut own = with_features(role, input.shape());
                let (input, rank) = (input.reshaped(&own), own.len());
                own[rank - 1] = own[rank - 1].min(shape[shape.len() - 1]);
                let pairs = terms[self.omit as usize].iter().zip(&terms[role as usize]);
                let pairs = pairs.map(|(&target, &source)| (target as usize, source as usize));
                let relation =
                    Relation::of_pairs(ctx, [shape[shape.len() - 2], own[rank - 2]], pairs)?;
                let input = sets.reduced(ctx, &input, &own)?;
                let related = sets.related(ctx, &relation, &input)?;
                found.push(sets.reduced(ctx, &related, &shape)?);
            }
        }
        Ok(vec![sets.union(ctx, &found.iter().collect::<Vec<_>>(), &shape)?.reshaped(shapes[0])])
    }

    fn fused(&self, own: &Step, next: &Step) -> Option<Fusion> {
        self.fused_gradients(own, next)
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.product.weigh(scale);
    }
}

impl Builder {
    /// The operand `omit` of `product`, from the other two. In an argmax product they are also the
    /// selectors.
    pub fn product(
        &mut self,
        product: Product,
        omit: Role,
        pair: [&Var; 2],
        shape: Vec<usize>,
    ) -> Var {
        let count = if matches!(product, Product::Argmax(_)) { 4 } else { 2 };
        let inputs: Vec<_> = pair.into_iter().cycle().take(count).cloned().collect();
        let contraction = Arc::new(Contraction { product: Arc::new(product), omit });
        self.call(contraction, &inputs, vec![Type::Values(shape)]).remove(0)
    }
}
