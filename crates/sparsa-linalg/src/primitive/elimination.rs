//! Elimination on the pattern of the fill, through which a sample is differentiated.
//!
//! The factors `f` solve `product(f) = A`, so their tangent solves with the Jacobian of that product.

use std::sync::Arc;

use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_core::dense::Arithmetic;
use sparsa_core::primitive::product::Role;
use sparsa_core::program::{
    Builder, Inputs, Mode, Primitive, Residuals, Site, Var, filling, sum_of_terms, unary,
};

use super::linalg::{along_last, factorize_step, linalg_step};
use crate::{Fill, Linalg, Quantity};

/// With one input, its factors. With the factors and another, that solve, or the `transposed` one.
#[derive(Debug, Clone)]
struct Eliminate {
    fill: Arc<Fill>,
    transposed: bool,
}

impl Eliminate {
    fn solve(&self, b: &mut Builder, transposed: bool, factors: &Var, rhs: &Var) -> Var {
        b.step(Self { transposed, ..self.clone() }, &[factors, rhs], rhs.shape.clone())
    }

    /// The derivative of `(I + L) U` at the factors `own[0]` along `own[1]`, or the transposed one.
    fn jacobian(&self, b: &mut Builder, own: &[Var]) -> Result<Var> {
        let product = |b: &mut Builder, factors: &[Var]| {
            let [lower, upper] = [0, 1].map(|k| along_last(b, &self.fill.parts[k], &factors[0]));
            let product = b.product(
                self.fill.product.clone(),
                Role::Y,
                [&lower, &upper],
                factors[0].shape.clone(),
            );
            let upper = along_last(b, &self.fill.parts[1].transposed(), &upper);
            b.arithmetic(Arithmetic::Add, &product, &upper)
        };
        let mode = if self.transposed {
            Mode::Vjp { wanted: vec![true], given: vec![true] }
        } else {
            Mode::Jvp { moving: vec![true] }
        };
        Ok(b.derivative_of(product, &own[..1], &mode, &own[1..])?.remove(0))
    }

    /// The negated derivative of that in the factors, at the solution of `site`.
    fn drift(&self, b: &mut Builder, site: Site, mode: &Mode, seed: &Var) -> Result<Var> {
        let at = [site.inputs[0].clone(), site.outputs[0].clone()];
        let change = b.derivative_of(|b, own| self.jacobian(b, own), &at, mode, [seed])?.remove(0);
        Ok(b.negate(&change))
    }
}

impl Primitive for Eliminate {
    fn name(&self) -> &'static str {
        "eliminate"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| self.fill.run(ctx, self.transposed, inputs.arrays, out))
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        if tangents.len() == 1 {
            return unary(tangents, |tangent| Ok(self.solve(b, false, &site.outputs[0], tangent)));
        }
        let rhs = sum_of_terms(b, tangents, |b, input, tangent| match input {
            0 => self.drift(b, site, &Mode::Jvp { moving: vec![true, false] }, tangent),
            _ => Ok(tangent.clone()),
        })?;
        unary(&[rhs], |rhs| Ok(self.solve(b, self.transposed, &site.inputs[0], rhs)))
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        let (Some(given), [factors, _]) = (&given[0], site.inputs) else {
            return unary(given, |given| Ok(self.solve(b, true, &site.outputs[0], given)));
        };
        let (solved, mode) = (
            self.solve(b, !self.transposed, factors, given),
            Mode::Vjp { wanted: vec![true, false], given: vec![true] },
        );
        Ok(vec![wanted[0].then(|| self.drift(b, site, &mode, &solved)).transpose()?, Some(solved)])
    }

    fn weigh(&self, scale: &mut Scale) {
        self.fill.weigh(scale);
    }
}

/// What [`Quantity::Sample`] gives for the values `a` and for `z`, as `U⁻¹ √D z`.
pub(super) fn sample_on(b: &mut Builder, fill: &Arc<Fill>, a: &Var, z: &Var) -> Result<Var> {
    let conjugated = b.conj(a);
    let (own, image) =
        (along_last(b, &fill.scatters[0], a), along_last(b, &fill.scatters[1], &conjugated));
    let twice = b.arithmetic(Arithmetic::Add, &own, &image)?;
    let hermitian = b.scaled(&twice, 0.5)?;
    let factors = b.step(
        Eliminate { fill: fill.clone(), transposed: false },
        &[&hermitian],
        hermitian.shape.clone(),
    );
    let [upper, diagonal] = [1, 2].map(|k| along_last(b, &fill.parts[k], &factors));
    let (roots, ordered) = (b.sqrt(&diagonal), b.remapped(&fill.order, z));
    let rhs = b.arithmetic(
        Arithmetic::Mul,
        &ordered,
        &roots.reshaped([&roots.shape[..], &[1]].concat()),
    )?;
    let inputs = [factorize_step(b, &fill.upper, std::slice::from_ref(&upper)), upper, rhs];
    let x = linalg_step(b, Linalg::new(&fill.upper, Quantity::Solve, false), &inputs)?;
    Ok(b.remapped(&fill.order.transposed(), &x))
}
