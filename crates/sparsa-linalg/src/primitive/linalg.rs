//! Factorisations, solves, determinants, selected inverses and samples.
//!
//! The inputs of each [`Linalg`] are the factors, the values `a` of the matrix, and then the others
//! of its [`Quantity`]. The factors are a state, which has no derivative: the rules are implicit,
//! from `A x = b`, and hand the same factors to every solve that they add.

use std::sync::Arc;

use sparsa_base::array::Output;
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::remap::Remap;
use sparsa_core::dense::Arithmetic;
use sparsa_core::dependence::{Ids, Relation, Sets};
use sparsa_core::primitive::product::{Product, Role};
use sparsa_core::program::{
    Builder, Inputs, Mode, Primitive, Residuals, Site, Type, Var, filling, per_input, sum_of_terms,
};

use super::elimination::sample_on;
use crate::{Fill, Linalg, Quantity, Solver};

/// The factors of the matrices whose values are its first input, or what an iteration prepares. A second
/// input has the values of a preconditioner.
#[derive(Debug)]
struct Factorize(Arc<Solver>);

impl Primitive for Factorize {
    fn name(&self) -> &'static str {
        "factorize"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, _: Vec<Output>) -> Result<Residuals> {
        self.0.factorize(ctx, inputs.arrays, inputs.residuals)
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.0.weigh(scale);
    }
}

/// Remaps the last axis.
pub(super) fn along_last(b: &mut Builder, plan: &Remap, input: &Var) -> Var {
    let moved = b.remapped(plan, &input.reshaped([&input.shape[..], &[1]].concat()));
    moved.reshaped(&moved.shape[..input.shape.len()])
}

impl Linalg {
    /// This quantity of the matrix at `site`, and of `others`.
    fn at(&self, b: &mut Builder, site: Site, others: &[Var]) -> Result<Var> {
        linalg_step(b, self.clone(), &[&site.inputs[..2], others].concat())
    }

    /// The derivative of a sample in its matrix, which only an explicit elimination has.
    fn through_elimination(
        &self,
        b: &mut Builder,
        site: Site,
        mode: &Mode,
        seed: &Var,
    ) -> Result<Var> {
        let fill = Fill::of(&Context::alone(), self.solver())?;
        Ok(b.derivative_of(
            |b, own| sample_on(b, &fill, &own[0], &own[1]),
            &site.inputs[1..],
            mode,
            [seed],
        )?
        .remove(0))
    }

    /// `−Σ I(a, v…)` over the lists of `directions`.
    fn negated_inverses(
        &self,
        b: &mut Builder,
        site: Site,
        mut directions: impl Iterator<Item = Vec<Var>>,
    ) -> Result<Var> {
        let first = self.at(b, site, &directions.next().unwrap_or_default())?;
        let sum = directions.try_fold(first, |sum, directions| {
            let term = self.at(b, site, &directions)?;
            b.arithmetic(Arithmetic::Add, &sum, &term)
        });
        Ok(b.negate(&sum?))
    }
}

impl Primitive for Linalg {
    fn name(&self) -> &'static str {
        ["solve", "logdet", "sign", "selected_inverse", "sample"][self.quantity() as usize]
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| Self::run(self, ctx, inputs.states, inputs.arrays, out))
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let (others, output) = (&site.inputs[2..], &site.outputs[0]);
        if self.quantity() == Quantity::Sign {
            return Ok(vec![None]);
        }
        // A solution does not depend on its guess.
        let tangents =
            &tangents[1..if self.quantity() == Quantity::Solve { 3 } else { tangents.len() }];
        let sum = sum_of_terms(b, tangents, |b, input, t| match (self.quantity(), input) {
            // dx = A⁻¹ (db − dA x)
            (Quantity::Solve, 0) => {
                let change = b.product(self.product(), Role::Y, [t, output], output.shape.clone());
                Ok(b.negate(&change))
            }
            (Quantity::Solve, _) => Ok(t.clone()),
            (Quantity::Sample, 0) => {
                self.through_elimination(b, site, &Mode::Jvp { moving: vec![true, false] }, t)
            }
            (Quantity::Sample, _) => self.at(b, site, std::slice::from_ref(t)),
            // d log det A = tr(A⁻¹ dA)
            (Quantity::LogDet | Quantity::Sign, _) => {
                let inverse = self.inverse().at(b, site, &[])?;
                let terms = b.arithmetic(Arithmetic::Mul, &inverse, t)?;
                Ok(along_last(b, &self.owners().transposed(), &terms))
            }
            // It is linear in each V, and each A⁻¹ changes by −A⁻¹ dA A⁻¹.
            (Quantity::Inverse, _) => {
                let spliced = |start, end| {
                    [&others[..start], std::slice::from_ref(t), &others[end..]].concat()
                };
                match input {
                    0 => self.negated_inverses(b, site, (0..=others.len()).map(|k| spliced(k, k))),
                    _ => self.at(b, site, &spliced(input - 1, input)),
                }
            }
        })?;
        match (self.quantity(), sum) {
            (Quantity::Solve, Some(rhs)) => {
                Ok(vec![Some(self.clone().serving(tangents[0].is_some()).at(b, site, &[rhs])?)])
            }
            (_, sum) => Ok(vec![sum]),
        }
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        let (a, output) = (&site.inputs[1], &site.outputs[0]);
        let Some(g) = &given[0] else { return Ok(Vec::new()) };
        match self.quantity() {
            // db = A⁻ᵀ g and dA = −db xᵀ, on the pattern.
            Quantity::Solve => {
                let db =
                    self.transposed().serving(wanted[1]).at(b, site, std::slice::from_ref(g))?;
                let negated = b.negate(&db);
                let da = b.product(self.product(), Role::A, [output, &negated], a.shape.clone());
                Ok(vec![None, Some(da), Some(db)])
            }
            Quantity::LogDet => {
                let (inverse, spread) =
                    (self.inverse().at(b, site, &[])?, along_last(b, self.owners(), g));
                Ok(vec![None, Some(b.arithmetic(Arithmetic::Mul, &inverse, &spread)?)])
            }
            Quantity::Sign => Ok(Vec::new()),
            Quantity::Sample => per_input(given, wanted, |input, g| {
                self.through_elimination(
                    b,
                    site,
                    &Mode::Vjp { wanted: vec![input == 1, input == 2], given: vec![true] },
                    g,
                )
            }),
            // Its inner product with G is tr(A⁻¹ G A⁻¹ V₁ ⋯ A⁻¹ Vₘ), which any rotation keeps.
            Quantity::Inverse => {
                let cycle = [std::slice::from_ref(g), &site.inputs[2..]].concat();
                let rotation = |k: usize| [&cycle[k..], &cycle[..k]].concat();
                per_input(given, wanted, |input, _| match input {
                    ..=1 => self.negated_inverses(b, site, (0..cycle.len()).map(rotation)),
                    _ => self.at(b, site, &rotation(input - 1)[1..]),
                })
            }
        }
    }

    fn dependence(
        &self,
        ctx: &Context,
        sets: &mut Sets,
        inputs: &[Ids],
        shapes: &[&[usize]],
    ) -> Result<Vec<Ids>> {
        let Product::Spmm(matrix) = self.product() else { unreachable!("a solver has a matrix") };
        if self.quantity() != Quantity::Solve {
            return Ok(vec![sets.dense(ctx, &inputs.iter().collect::<Vec<_>>(), shapes[0])?]);
        }
        let [rows, columns] = matrix.coordinates()?;
        let edges =
            rows.into_iter().zip(columns).map(|(row, column)| (row as usize, column as usize));
        let components = Relation::of_components(ctx, matrix.shape()[0], edges)?;
        Ok(vec![sets.mixed(ctx, &components, &inputs[2])?.expanded(ctx, shapes[0])?])
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.solver().weigh(scale);
    }
}

/// The factors of the matrices with the first of these `values`.
pub(crate) fn factorize_step(b: &mut Builder, solver: &Arc<Solver>, values: &[Var]) -> Var {
    b.call(Arc::new(Factorize(solver.clone())), values, vec![Type::State]).remove(0)
}

/// A quantity from its `inputs`, of which the first is the factors.
pub(crate) fn linalg_step(b: &mut Builder, linalg: Linalg, inputs: &[Var]) -> Result<Var> {
    let shapes: Vec<_> = inputs[1..].iter().map(|input| &input.shape[..]).collect();
    let shape = linalg.output_shape(&shapes)?;
    Ok(b.call(Arc::new(linalg), inputs, vec![Type::Values(shape)]).remove(0))
}
