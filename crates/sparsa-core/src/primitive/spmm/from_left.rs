//! A dense matrix times a sparse one, `x @ Aᵀ`, as in a pruned linear layer, with `x` and the
//! result in row-major order.
//!
//! The kernels need the transposes of both. Those of a fairly dense matrix transpose as they copy
//! their operands. For a thinner one the transposes are made for one *panel* of rows at a time, which
//! stays in the cache from the first transposition to the second.

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::element::{bf16, f16};
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::memory::Buffer;
use sparsa_base::{shape, with_element};

use super::{Order, SpmmPlan};
use crate::dense;
use crate::primitive::product::{Product, Role, Wanted};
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
pub(crate) fn from_left_pays(plan: &SpmmPlan, count: usize) -> bool {
    let sides = plan.shape()[0].saturating_add(plan.shape()[1]);
    count > 1 && sides <= 1 << 16 && plan.nnz() > 4 * sides
}

/// The operand `omit` of `Σ A(i, j) · x(f, j) · y(f, i)`, from the other two in the order of their
/// roles. That is `x @ Aᵀ` for `y`, and its gradient for the values of `A`. The operand `x` is the
/// `y` of the transposed plan.
#[derive(Debug, Clone)]
struct FromLeft {
    plan: SpmmPlan,
    omit: Role,
}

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
        Product::Spmm(self.plan.clone())
    }

    /// The number of rows in a panel, for elements of `size` bytes. It must not depend on the
    /// threads, since it changes the order of sums.
    fn panel(&self, size: usize) -> usize {
        let fitting = PANELS.into_iter().find(|row| self.plan.shape()[1] * row <= PACKED);
        fitting.unwrap_or(PANELS[PANELS.len() - 1]) / size
    }

    /// Transposes the dense operands whole. They may have leading axes.
    fn at_once(&self, ctx: &Context, inputs: [Input; 2], out: Output) -> Result<()> {
        let dtype = out.dtype();
        let buffer = |shape: &[usize]| Buffer::new(shape::count(shape)?, dtype.size());
        let turned = |input: Input| {
            let (shape, mut memory) = (transposed(input.shape()), buffer(input.shape())?);
            transpose(ctx, input, Output::from_bytes(dtype, &shape, memory.as_mut_slice())?)?;
            Ok::<_, sparsa_base::Error>((shape, memory))
        };
        let second = turned(inputs[1])?;
        let second = Input::from_bytes(dtype, &second.0, second.1.as_slice())?;
        if self.omit == Role::A {
            let first = turned(inputs[0])?;
            let first = Input::from_bytes(dtype, &first.0, first.1.as_slice())?;
            return self.product().compute(ctx, Role::A, &[first, second], out);
        }
        let (shape, mut result) = (transposed(out.shape()), buffer(out.shape())?);
        let into = Output::from_bytes(dtype, &shape, result.as_mut_slice())?;
        self.product().compute(ctx, Role::Y, &[inputs[0], second], into)?;
        transpose(ctx, Input::from_bytes(dtype, &shape, result.as_slice())?, out)
    }

    fn compute(&self, ctx: &Context, inputs: [Input; 2], out: Output) -> Result<()> {
        let (Self { plan, omit }, dtype) = (self, out.dtype());
        let &[count, _] = inputs[1].shape() else { return self.at_once(ctx, inputs, out) };
        if plan.takes_cells(ctx, *omit, count, dtype)? {
            return with_element!(dtype, X => {
                let wanted = Wanted::<X>::new(*omit, inputs[0].as_slice()?, inputs[1].as_slice()?);
                plan.compute_by_cells(ctx, (count, Order::ColumnMajor), wanted, out.into_slice()?)
            }, [F16: f16, BF16: bf16, F32: f32, F64: f64], else unreachable!("cells take no other"));
        }
        match omit {
            Role::A => self.at_once(ctx, inputs, out),
            _ => self.by_panels(ctx, inputs, out),
        }
    }

    fn by_panels(&self, ctx: &Context, [values, x]: [Input; 2], out: Output) -> Result<()> {
        let (dtype, [rows, cols]) = (out.dtype(), self.plan.shape());
        let (panel, count) = (self.panel(dtype.size()), out.shape()[0]);
        // Every panel needs the matrix by rows, so transpose it now, on all threads, if it is
        // stored by columns.
        self.plan.by_row(ctx)?;
        let panels: Vec<_> = (0..count).step_by(panel).map(|k| k..count.min(k + panel)).collect();
        let (across, inside) = ctx.nest(panels.len(), (self.plan.nnz() + rows + cols) * 4);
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
        if self.omit == Role::A { "sddmm_from_left" } else { "spmm_from_left" }
    }

    fn accumulates_halves(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| self.compute(ctx, [inputs.arrays[0], inputs.arrays[1]], out))
    }

    fn definition(&self, b: &mut Builder, site: Site) -> Result<Option<Vec<Var>>> {
        let (x, shape) = (b.permute(&site.inputs[1], &[1, 0]), &site.outputs[0].shape);
        if self.omit == Role::A {
            let pair = [&b.permute(&site.inputs[0], &[1, 0]), &x];
            return Ok(Some(vec![b.product(self.product(), Role::A, pair, shape.clone())]));
        }
        let y = b.product(self.product(), Role::Y, [&site.inputs[0], &x], transposed(shape));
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
            Ok(b.step(self.clone(), &pair, site.outputs[0].shape.clone()))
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
            let (other, shape) = (&site.inputs[1 - input], site.inputs[input].shape.clone());
            let (plan, omit, pair) = match (self.omit, input) {
                (Role::A, 0) => (self.plan.transposed(), Role::Y, [given, other]),
                (Role::A, _) => (self.plan.clone(), Role::Y, [given, other]),
                (_, 0) => (self.plan.clone(), Role::A, [other, given]),
                _ => (self.plan.transposed(), Role::Y, [other, given]),
            };
            Ok(b.step(Self { plan, omit }, &pair, shape))
        })
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.plan.weigh(scale);
    }
}

impl Builder {
    /// `x @ Aᵀ` for the matrix `A` of `plan`, from its values and `x`.
    pub fn spmm_from_left(&mut self, plan: SpmmPlan, pair: [&Var; 2], shape: Vec<usize>) -> Var {
        self.step(FromLeft { plan, omit: Role::Y }, &pair, shape)
    }
}
