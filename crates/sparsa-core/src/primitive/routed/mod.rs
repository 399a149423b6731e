//! The routed product, which gathers, multiplies and scatters: one array of
//! `Σ a[p] · x[source[p]] · W[matrix[p]] · y[target[p]]` from the others, over a list of *routes* `p`.
//!
//! A sparse convolution has a route for each pair in its kernel map, and no `a`. The form is linear in each array,
//! so a cotangent is another array of the same form. Each has two axes of its own, and a matrix is one row of `W`.

mod kernel;
mod plan;
#[cfg(test)]
mod tests;
mod tiles;

use std::sync::Arc;

pub(crate) use kernel::Routing;
pub(crate) use plan::{RouteList, Routes};
use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::element::{Complex32, Complex64, DType};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::{memory, shape, with_element};

use crate::dense::{Arithmetic, over_members};
use crate::primitive::number::Number;
use crate::program::{
    Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, filling, per_input, sum_of_terms,
};

/// An array of the form.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    X,
    Weights,
    Y,
    Scales,
}

/// Computes the array `omit`. Its inputs are the others, in the order of their roles.
#[derive(Debug, Clone)]
struct Routed {
    routes: Arc<Routes>,
    /// The shape of a matrix.
    shape: [usize; 2],
    omit: Role,
}

impl Routed {
    fn given(&self) -> impl Iterator<Item = Role> {
        let all = [Role::X, Role::Weights, Role::Y, Role::Scales].into_iter();
        all.take(3 + usize::from(self.routes.are_scaled())).filter(|&role| role != self.omit)
    }

    /// Computes each member of a batch from the `arrays`. The `inputs` give their shapes.
    fn compute<T: Number>(
        &self,
        ctx: &Context,
        (inputs, whole): (&[Input], &[usize]),
        arrays: &[&[T]],
        out: &mut [T],
    ) -> Result<()> {
        let (leads, own): (Vec<_>, Vec<_>) =
            inputs.iter().map(|input| input.shape().split_at(input.shape().len() - 2)).unzip();
        let routing = Routing { list: self.routes.sorted_for(self.omit)?, shape: self.shape };
        over_members(
            ctx,
            &leads,
            &whole[..whole.len() - 2],
            routing.work(),
            out,
            |ctx, numbers, out| {
                let mut all: [&[T]; 4] = [&[]; 4];
                for (k, role) in self.given().enumerate() {
                    let len = own[k][0] * own[k][1];
                    all[role as usize] = &arrays[k][numbers[k] * len..][..len];
                }
                routing.compute(ctx, self.omit, all, out)
            },
        )
    }

    /// A row of the array with this role, as a matrix.
    fn row(&self, role: Role) -> [usize; 2] {
        let [inner, outer] = self.shape;
        [[inner, 1], [inner, outer], [1, outer], [1, 1]][role as usize]
    }
}

impl Primitive for Routed {
    fn name(&self) -> &'static str {
        "routed"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(self.routes.device_form(self.shape, self.omit))
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            let (dtype, shapes) = (out.dtype(), (inputs.arrays, out.shape()));
            if dtype == DType::I32 {
                let widened = |own: &Input| {
                    memory::collected(own.as_slice::<i32>()?.iter().map(|&own| i64::from(own)))
                };
                let (wide, out) = (
                    inputs.arrays.iter().map(widened).collect::<Result<Vec<_>>>()?,
                    out.into_slice::<i32>()?,
                );
                let mut sums = memory::zeroed(out.len())?;
                self.compute(
                    ctx,
                    shapes,
                    &Vec::from_iter(wide.iter().map(Vec::as_slice)),
                    &mut sums,
                )?;
                out.iter_mut().zip(sums).for_each(|(out, sum)| *out = sum as i32);
                return Ok(());
            }
            with_element!(dtype, T => {
                let arrays = inputs.arrays.iter().map(Input::as_slice::<T>).collect::<Result<Vec<_>>>()?;
                self.compute(ctx, shapes, &arrays, out.into_slice()?)
            }, [F32: f32, F64: f64, C64: Complex32, C128: Complex64, I64: i64],
            else Err(Error::dtype("an operand", dtype, "this product has no kernel for it")))
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let sum = sum_of_terms(b, tangents, |b, input, tangent| {
            let mut inputs = Vec::from_iter(site.inputs);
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
            let (mut arrays, omit) = (
                Vec::from_iter(site.inputs),
                self.given().nth(input).expect("each input has a role"),
            );
            arrays.insert(self.omit as usize, given);
            let shape = arrays.remove(omit as usize).shape.clone();
            Ok(b.step(Self { omit, ..self.clone() }, &arrays, shape))
        })
    }

    /// Gathers and elementwise products, with a matrix for each route. So has the Jacobian whose pattern is
    /// detected from them.
    fn definition(&self, b: &mut Builder, site: Site) -> Result<Option<Vec<Var>>> {
        let shaped = |own: &Var, row: &[usize], rank: usize| {
            [&own.shape[..own.shape.len() - rank], row].concat()
        };
        let mut product = None::<Var>;
        for (role, input) in self.given().zip(site.inputs) {
            let rows = b.remapped(&self.routes.gather(role)?, input);
            let rows = rows.reshaped(shaped(&rows, &self.row(role), 1));
            product = Some(product.map_or(Ok(rows.clone()), |product| {
                b.arithmetic(Arithmetic::Mul, &product, &rows)
            })?);
        }
        let (product, output, row) =
            (product.expect("it has inputs"), &site.outputs[0], self.row(self.omit));
        let terms = b.sum_to(&product, &shaped(&product, &row, 2));
        let terms = terms.reshaped(shaped(&terms, &[row[0] * row[1]], 2));
        let sums = b.remapped(&self.routes.gather(self.omit)?.transposed(), &terms);
        let sums = b.expand(&sums, &shape::broadcast(&sums.shape, &output.shape)?);
        Ok(Some(vec![b.sum_to(&sums, &output.shape)]))
    }

    fn has_rules(&self) -> bool {
        true
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.routes.weigh(scale);
    }
}

impl Builder {
    /// `y` from `x`, the weights and any scales, or if `backwards`, `x` from the weights, `y` and any scales. Each
    /// matrix has this `shape`.
    pub(crate) fn routed(
        &mut self,
        routes: Arc<Routes>,
        shape: [usize; 2],
        backwards: bool,
        inputs: &[Var],
    ) -> Var {
        let (omit, rows) = if backwards { (Role::X, &inputs[1]) } else { (Role::Y, &inputs[0]) };
        let own = [routes.sizes[omit as usize], shape[usize::from(!backwards)]];
        let padded = Vec::from_iter(
            inputs.iter().map(|own| own.reshaped(shape::padded(&own.shape, rows.shape.len()))),
        );
        let whole = [&rows.shape[..rows.shape.len() - 2], &own].concat();
        self.step(Routed { routes, shape, omit }, &Vec::from_iter(&padded), whole)
    }
}
