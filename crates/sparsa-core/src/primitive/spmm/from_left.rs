//! A dense matrix times a sparse one, `x @ Aᵀ`, as in a pruned linear layer, with `x` and the
//! result in row-major order.
//!
//! The SpMM kernel needs the transposes of both. They are made for one *panel* of rows at a time,
//! which stays in the cache from the first transposition to the second.

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::memory::Buffer;
use sparsa_base::shape;

use super::SpmmPlan;
use crate::dense;
use crate::primitive::product::{Product, Role};
use crate::program::{
    Builder, Inputs, Primitive, Residuals, Site, Var, filling, per_input, sum_of_terms,
};

/// The candidates for the size in bytes of a row of the transposed panel. The first one at which
/// the panel fits in [`PACKED`] is used.
const PANELS: [usize; 3] = [256, 128, 64];
/// A part of a core's L2 cache, in bytes.
const PACKED: usize = 256 << 10;

/// Whether `x @ Aᵀ`, for `count` rows of `x`, is faster by panels. They must fit the caches, and
/// the product must cost more than the transpositions, which a column-major `x` would not need.
pub(crate) fn panels_pay(plan: &SpmmPlan, count: usize) -> bool {
    let sides = plan.shape()[0].saturating_add(plan.shape()[1]);
    count > 1 && sides <= 1 << 16 && plan.nnz() > 4 * sides
}

/// `x @ Aᵀ`, from the values of `A` and `x`.
#[derive(Debug)]
struct FromLeft(SpmmPlan);

/// `shape` with its last two sizes swapped.
fn transposed(shape: &[usize]) -> Vec<usize> {
    let mut shape = shape.to_vec();
    let last = shape.len() - 1;
    shape.swap(last - 1, last);
    shape
}

fn transpose(ctx: &Context, input: Input, out: Output) -> Result<()> {
    dense::copy(ctx, input.bytes(), transposed(&shape::strides(input.shape())), out)
}

impl FromLeft {
    fn product(&self) -> Product {
        Product::Spmm(self.0.clone())
    }

    /// The number of rows in a panel, for elements of `size` bytes. It must not depend on the
    /// threads, since it changes the order of sums.
    fn panel(&self, size: usize) -> usize {
        let fitting = PANELS.into_iter().find(|row| self.0.shape()[1] * row <= PACKED);
        fitting.unwrap_or(PANELS[PANELS.len() - 1]) / size
    }

    fn at_once(&self, ctx: &Context, [values, x]: [Input; 2], out: Output) -> Result<()> {
        let (dtype, shapes) = (out.dtype(), [x.shape(), out.shape()].map(transposed));
        let buffer = |shape| Buffer::new(shape::count(shape)?, dtype.size());
        let (mut packed, mut result) = (buffer(&shapes[0])?, buffer(&shapes[1])?);
        transpose(ctx, x, Output::from_bytes(dtype, &shapes[0], packed.as_mut_slice())?)?;
        self.product().compute(
            ctx,
            Role::Y,
            &[values, Input::from_bytes(dtype, &shapes[0], packed.as_slice())?],
            Output::from_bytes(dtype, &shapes[1], result.as_mut_slice())?,
        )?;
        transpose(ctx, Input::from_bytes(dtype, &shapes[1], result.as_slice())?, out)
    }

    fn by_panels(&self, ctx: &Context, [values, x]: [Input; 2], out: Output) -> Result<()> {
        let (dtype, [rows, cols]) = (out.dtype(), self.0.shape());
        let (panel, &[count, _]) = (self.panel(dtype.size()), out.shape()) else {
            return self.at_once(ctx, [values, x], out);
        };
        // Every panel needs the matrix by rows, so transpose it now, on all threads, if it is
        // stored by columns.
        self.0.by_row(ctx)?;
        let panels: Vec<_> = (0..count).step_by(panel).map(|k| k..count.min(k + panel)).collect();
        let (across, inside) = ctx.nest(panels.len(), (self.0.nnz() + rows + cols) * 4);
        let tasks = parts(out.into_bytes(), panels, rows * dtype.size());
        let run = |(range, out): (std::ops::Range<usize>, &mut [u8])| {
            let (shapes, row) = ([[range.len(), cols], [range.len(), rows]], cols * dtype.size());
            let x = &x.bytes()[range.start * row..range.end * row];
            let x = Input::from_bytes(dtype, &shapes[0], x)?;
            self.at_once(&inside, [values, x], Output::from_bytes(dtype, &shapes[1], out)?)
        };
        across.map(tasks, run).map(drop)
    }
}

impl Primitive for FromLeft {
    fn name(&self) -> &'static str {
        "spmm_from_left"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| self.by_panels(ctx, [inputs.arrays[0], inputs.arrays[1]], out))
    }

    fn definition(&self, b: &mut Builder, site: Site) -> Result<Option<Vec<Var>>> {
        let (x, shape) = (b.permute(&site.inputs[1], &[1, 0]), transposed(&site.outputs[0].shape));
        let y = b.product(self.product(), Role::Y, [&site.inputs[0], &x], shape);
        Ok(Some(vec![b.permute(&y, &[1, 0])]))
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
        let sum = sum_of_terms(b, tangents, |b, input, tangent| {
            let mut pair = [&site.inputs[0], &site.inputs[1]];
            pair[input] = tangent;
            Ok(b.spmm_from_left(self.0.clone(), pair, site.outputs[0].shape.clone()))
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
            let (values, shape) = (&site.inputs[0], site.inputs[input].shape.clone());
            if input == 1 {
                return Ok(b.spmm_from_left(self.0.transposed(), [values, given], shape));
            }
            let [x, y] = [&site.inputs[1], given].map(|array| b.permute(array, &[1, 0]));
            Ok(b.product(self.product(), Role::A, [&x, &y], shape))
        })
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.0.weigh(scale);
    }
}

impl Builder {
    /// `x @ Aᵀ` for the matrix `A` of `plan`, from its values and `x`.
    pub fn spmm_from_left(&mut self, plan: SpmmPlan, pair: [&Var; 2], shape: Vec<usize>) -> Var {
        self.step(FromLeft(plan), &pair, shape)
    }
}
