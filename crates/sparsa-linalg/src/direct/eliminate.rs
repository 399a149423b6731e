//! Explicit elimination on the filled pattern, as primitives. A sample is differentiated through
//! it.
//!
//! The factors `f` satisfy `product(f) = A`, so their tangent is a solve with the Jacobian of that
//! product.

use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_core::dense::{Arithmetic, over_members};
use sparsa_core::field::{Field, with_field};
use sparsa_core::primitive::product::Role;
use sparsa_core::program::{
    Builder, Inputs, Mode, Primitive, Residuals, Site, Var, filling, sum_of_terms, unary,
};

use super::fill::Fill;
use crate::matrix::stack::Extent;
use crate::planning::remap_last_axis;
use crate::solver::bound::MatrixKernel;
use crate::solver::solve::Solve;

/// The LU factors of its input, on the filled pattern.
#[derive(Debug, Clone)]
struct Eliminate(Arc<Fill>);

/// The derivative of [`Eliminate`], or its transpose. The inputs are the factors, and a tangent of
/// the matrix or a cotangent of the factors.
#[derive(Debug, Clone)]
struct EliminateTangent {
    fill: Arc<Fill>,
    transposed: bool,
}

/// Copies each batch member of the last input to `out`, and runs `body` on that and on the
/// matching member of the first input.
fn in_place<T: Field>(
    ctx: &Context,
    inputs: &[Input],
    out: Output,
    body: impl Fn(&Context, &[T], &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    let batches: Vec<_> =
        inputs.iter().map(|input| Extent::PerEntry.split(input.shape()).0).collect();
    let (batch, trailing) = Extent::PerEntry.split(out.shape());
    let (arrays, len) =
        (inputs.iter().map(Input::as_slice::<T>).collect::<Result<Vec<_>>>()?, trailing[0]);
    over_members(ctx, &batches, batch, 16 * len, out.into_slice::<T>()?, |ctx, numbers, out| {
        let member = |k: usize| &arrays[k][numbers[k] * len..][..len];
        out.copy_from_slice(member(arrays.len() - 1));
        body(ctx, member(0), out)
    })
}

fn tangent_step(
    b: &mut Builder,
    fill: &Arc<Fill>,
    transposed: bool,
    factors: &Var,
    rhs: &Var,
) -> Var {
    b.step(EliminateTangent { fill: fill.clone(), transposed }, &[factors, rhs], rhs.shape.clone())
}

impl Primitive for Eliminate {
    fn name(&self) -> &'static str {
        "eliminate"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            with_field!(out.dtype(), T => in_place::<T>(ctx, inputs.arrays, out, |ctx, _, values| {
                self.0.triangles.eliminate(ctx, values)
            }))
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        unary(tangents, |tangent| Ok(tangent_step(b, &self.0, false, &site.outputs[0], tangent)))
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        unary(given, |given| Ok(tangent_step(b, &self.0, true, &site.outputs[0], given)))
    }

    fn weigh(&self, scale: &mut Scale) {
        self.0.weigh(scale);
    }
}

impl EliminateTangent {
    /// The derivative of `(I + L) U` at the factors `own[0]` along `own[1]`, or the transposed
    /// derivative.
    fn jacobian(&self, b: &mut Builder, own: &[Var]) -> Result<Var> {
        let product = |b: &mut Builder, factors: &[Var]| {
            let [lower, upper] =
                [0, 1].map(|k| remap_last_axis(b, &self.fill.parts[k], &factors[0]));
            let product = b.product(
                self.fill.product.clone(),
                Role::Y,
                [&lower, &upper],
                factors[0].shape.clone(),
            );
            let upper = remap_last_axis(b, &self.fill.parts[1].transposed(), &upper);
            b.arithmetic(Arithmetic::Add, &product, &upper)
        };
        let mode = if self.transposed {
            Mode::Vjp { wanted: vec![true], given: vec![true] }
        } else {
            Mode::Jvp { moving: vec![true] }
        };
        Ok(b.derivative_of(product, &own[..1], &mode, &own[1..])?.remove(0))
    }

    /// Minus the derivative of [`Self::jacobian`] in the factors, at the solution of `site`.
    fn drift(&self, b: &mut Builder, site: Site, mode: &Mode, seed: &Var) -> Result<Var> {
        let at = [site.inputs[0].clone(), site.outputs[0].clone()];
        let change = b.derivative_of(|b, own| self.jacobian(b, own), &at, mode, [seed])?.remove(0);
        Ok(b.negate(&change))
    }
}

impl Primitive for EliminateTangent {
    fn name(&self) -> &'static str {
        "eliminate_tangent"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            with_field!(out.dtype(), T => in_place::<T>(ctx, inputs.arrays, out, |ctx, factors, change| {
                self.fill.triangles.differentiate(ctx, self.transposed, factors, change)
            }))
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let rhs = sum_of_terms(b, tangents, |b, input, tangent| match input {
            0 => self.drift(b, site, &Mode::Jvp { moving: vec![true, false] }, tangent),
            _ => Ok(tangent.clone()),
        })?;
        unary(&[rhs], |rhs| Ok(tangent_step(b, &self.fill, self.transposed, &site.inputs[0], rhs)))
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        let (factors, Some(given)) = (&site.inputs[0], &given[0]) else { return Ok(Vec::new()) };
        let (solved, mode) = (
            tangent_step(b, &self.fill, !self.transposed, factors, given),
            Mode::Vjp { wanted: vec![true, false], given: vec![true] },
        );
        Ok(vec![wanted[0].then(|| self.drift(b, site, &mode, &solved)).transpose()?, Some(solved)])
    }

    fn weigh(&self, scale: &mut Scale) {
        self.fill.weigh(scale);
    }
}

/// The sample for the values `a` and the noise `z`, as `U⁻¹ √D z` from differentiable steps.
pub(super) fn sample_by_elimination(
    b: &mut Builder,
    fill: &Arc<Fill>,
    a: &Var,
    z: &Var,
) -> Result<Var> {
    let conjugated = b.conj(a);
    let (own, image) = (
        remap_last_axis(b, &fill.scatters[0], a),
        remap_last_axis(b, &fill.scatters[1], &conjugated),
    );
    let twice = b.arithmetic(Arithmetic::Add, &own, &image)?;
    let hermitian = b.scaled(&twice, 0.5)?;
    let factors = b.step(Eliminate(fill.clone()), &[&hermitian], hermitian.shape.clone());
    let [upper, diagonal] = [1, 2].map(|k| remap_last_axis(b, &fill.parts[k], &factors));
    let (roots, ordered) = (b.sqrt(&diagonal), b.remapped(&fill.order, z));
    let rhs = b.arithmetic(
        Arithmetic::Mul,
        &ordered,
        &roots.reshaped([&roots.shape[..], &[1]].concat()),
    )?;
    let x = Solve::new(fill.upper.clone()).prepared_step(b, upper, &[rhs])?;
    Ok(b.remapped(&fill.order.transposed(), &x))
}
