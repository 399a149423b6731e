//! SpMM, SDDMM, SpGEMM and their argmax forms: one operand of a [`Product`] from the other two.
//!
//! The form `Σ a · x · y` is linear in each operand. So the cotangent of an input is the same form
//! with that input left out, and with the given cotangent in the role of the output.

mod plan;

use std::sync::Arc;

pub use plan::{ArgmaxPlan, Extreme, Product, Role};
use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::element::{Element, bf16, f16};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory::Buffer;
use sparsa_base::simd::half;
use sparsa_base::{shape, with_element};

use crate::dense;
use crate::dense::CHEAP;
use crate::dependence::{Ids, Relation, Sets};
use crate::program::{
    Builder, DeviceForm, Fusion, Inputs, Primitive, Residuals, Site, Step, Type, Var, filling,
    per_input, sum_of_terms,
};

/// Computes the operand `omit`. Its inputs are the other two in the order of their roles, and then
/// the selectors of an argmax product, which are constants.
#[derive(Debug, Clone)]
pub struct Contraction {
    /// The form.
    pub product: Arc<Product>,
    /// The operand that it computes.
    pub omit: Role,
}

impl Contraction {
    fn of(&self, b: &mut Builder, pair: [&Var; 2], selectors: &[Var], like: &Var) -> Var {
        let inputs: Vec<_> = pair.into_iter().chain(selectors).collect();
        b.step(self.clone(), &inputs, like.shape.clone())
    }

    fn omitting(&self, omit: Role) -> Self {
        Self { product: self.product.clone(), omit }
    }

    /// Runs on converted copies: for 16-bit floats where they have no kernel, and for 32-bit integers,
    /// since by default JAX has no array that is wider.
    fn run_widened<X: Element>(&self, ctx: &Context, inputs: &[Input], out: Output) -> Result<()> {
        let widened = |input: &Input| {
            let mut wide = Buffer::new(shape::count(input.shape())?, size_of::<X::Accumulator>())?;
            dense::map(ctx, input.as_slice::<X>()?, wide.as_mut_slice(), 2 * CHEAP, X::widen)?;
            Ok(wide)
        };
        let numbers = inputs.iter().map(widened).collect::<Result<Vec<_>>>()?;
        let wide = numbers.iter().zip(inputs);
        let wide = wide.map(|(numbers, input)| {
            Input::new(numbers.as_slice::<X::Accumulator>(), input.shape())
        });
        let (wide, shape) = (wide.collect::<Result<Vec<_>>>()?, out.shape());
        let mut result = Buffer::new(shape::count(shape)?, size_of::<X::Accumulator>())?;
        self.product.run(
            ctx,
            self.omit,
            &wide,
            Output::new(result.as_mut_slice::<X::Accumulator>(), shape)?,
        )?;
        dense::map(ctx, result.as_slice(), out.into_slice()?, 4 * CHEAP, X::narrow)
    }

    pub(super) fn compute(&self, ctx: &Context, inputs: &[Input], out: Output) -> Result<()> {
        if half::is_supported(out.dtype())
            && self.product.takes_halves(ctx, self.omit, inputs, out.shape())?
        {
            return self.product.run(ctx, self.omit, inputs, out);
        }
        with_element!(out.dtype(), X => self.run_widened::<X>(ctx, inputs, out),
            [I32: i32, F16: f16, BF16: bf16], else self.product.run(ctx, self.omit, inputs, out))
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
        filling(outputs, |out| self.compute(ctx, inputs.arrays, out))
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
            Ok(self.of(b, pair, &site.inputs[2..], &site.outputs[0]))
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
            Ok(self.omitting(omit).of(b, pair, &site.inputs[2..], &site.inputs[input]))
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
        // The values of a sparse matrix have no axis of features, and meet all of them.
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
            primitive: Arc::new(Gradients(self.clone())),
            inputs: vec![dx.inputs[0], da.inputs[0], da.inputs[1]],
            outputs: vec![da.outputs.start, dx.outputs.start],
        })
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.product.weigh(scale);
    }
}

/// Both gradients of an SpMM or of its argmax form, `[da, dx]` from `[a, x, dy]`, in one pass over the entries.
#[derive(Debug)]
struct Gradients(Contraction);

impl Primitive for Gradients {
    fn name(&self) -> &'static str {
        "spmm_sddmm"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        if let (&[a, x, dy], Ok([da, dx])) = (inputs.arrays, <[Output; 2]>::try_from(outputs)) {
            if a.dtype() == a.dtype().accumulator() {
                self.0.product.gradients(ctx, [a, x, dy], [da, dx])?;
            } else {
                self.0.omitting(Role::A).compute(ctx, &[x, dy], da)?;
                self.0.omitting(Role::X).compute(ctx, &[a, dy], dx)?;
            }
            return Ok(Residuals::default());
        }
        unreachable!("a fusion has three inputs and two outputs")
    }

    fn definition(&self, b: &mut Builder, site: Site) -> Result<Option<Vec<Var>>> {
        let [a, x, dy] = [0, 1, 2].map(|input| &site.inputs[input]);
        let selectors =
            &site.inputs[..if matches!(*self.0.product, Product::Argmax(_)) { 2 } else { 0 }];
        let da = self.0.omitting(Role::A).of(b, [x, dy], selectors, &site.outputs[0]);
        let dx = self.0.omitting(Role::X).of(b, [a, dy], selectors, &site.outputs[1]);
        Ok(Some(vec![da, dx]))
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.0.weigh(scale);
    }
}

impl Builder {
    /// The operand `omit` of `product`, from the other two. They also select an argmax's terms.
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
