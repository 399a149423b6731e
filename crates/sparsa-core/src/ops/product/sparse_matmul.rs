//! The symbolic phase of a product of two sparse tensors.

use std::sync::Arc;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::pattern::{Entries, Layout, Pattern};
use sparsa_base::shape;
use sparsa_base::structure::Structure;

use crate::ops::planner::{Planner, Sparse};
use crate::ops::regroup::hull;
use crate::primitive::product::{Product, Role};
use crate::primitive::spgemm::SpgemmPlan;
use crate::primitive::spmm::SpmmPlan;

impl Planner<'_> {
    /// The product of two sparse matrices or batches, on its full pattern or on `mask`. The sparse
    /// dimensions of a mask include those of both operands.
    pub fn multiply(&mut self, operands: [Sparse; 2], mask: Option<&Structure>) -> Result<Sparse> {
        let ndim = operands[0].structure.ndim().max(operands[1].structure.ndim());
        let [left, right] = operands.map(|operand| operand.padded(ndim));
        let all = [&left.structure, &right.structure].into_iter().chain(mask);
        let dims = all.map(Structure::sparse_dims).fold(ndim - 2..ndim, hull);
        let (mut left, right) =
            (self.absorb(left, dims.clone())?, self.absorb(right, dims.clone())?);
        if mask.is_none() && left.pattern().layout() == Layout::Csc {
            // The kernels make rows, and the rows of `rightᵀ · leftᵀ` are the result's columns.
            let order: Vec<_> = (0..ndim - 2).chain([ndim - 1, ndim - 2]).collect();
            let (right, left) = (self.reorder(&right, &order)?, self.reorder(&left, &order)?);
            let operands = [self.convert(right, Layout::Csr.into())?, left];
            let transposed = self.multiply(operands, None)?;
            return self.reorder(&transposed, &order);
        }
        let (pattern, plan) = if let Some(Structure { pattern: mask, .. }) = mask {
            // Where only the mask has a batch dimension, its members repeat the left operand.
            let mut wide = left.pattern().shape().to_vec();
            for dim in (0..dims.len() - 2).filter(|&dim| right.pattern().shape()[dim] == 1) {
                wide[dim] = mask.shape()[dim];
            }
            left = self.spread(left, &wide)?;
            let patterns = [left.pattern(), right.pattern(), mask];
            (
                mask.clone(),
                patterns[0].cached("masked product", &[], &patterns[1..], || {
                    let dims = Dims::new(patterns[0].shape(), patterns[1].shape());
                    masked(self.ctx, patterns, &dims, [&dims.i, &dims.j])
                })?,
            )
        } else {
            let derived =
                left.pattern().derive("sparse product", &[], &[right.pattern()], || {
                    let dims = Dims::new(left.pattern().shape(), right.pattern().shape());
                    full(
                        self.ctx,
                        [left.pattern(), right.pattern()],
                        &dims,
                        &shape::inverse(&[&dims.i[..], &dims.j].concat()),
                    )
                })?;
            (derived.pattern, derived.plan)
        };
        let batch = shape::broadcast(&left.structure.batch, &right.structure.batch)?;
        let shape = [&batch[..], &[pattern.nnz()]].concat();
        let values =
            self.product(Product::Spgemm(plan), Role::Y, [&left.flat(), &right.flat()], shape);
        Ok(Sparse::new(pattern, &batch, &[], values))
    }
}

/// The tensor dimensions that make up each index of `a(i, k) · x(k, j)`. Leading dimensions make
/// the matrices block-diagonal: each joins the rows, or the columns if only the right operand has
/// it.
pub(crate) struct Dims {
    pub i: Vec<usize>,
    /// In the left operand and in the right.
    pub k: [Vec<usize>; 2],
    pub j: Vec<usize>,
}

impl Dims {
    fn new(left: &[usize], right: &[usize]) -> Self {
        let (row, col) = (left.len() - 2, left.len() - 1);
        let shared = || (0..row).filter(|&dim| left[dim] == right[dim]);
        let (mut j, mut i): (Vec<_>, Vec<_>) =
            (0..row).partition(|&dim| left[dim] == 1 && right[dim] != 1);
        i.push(row);
        j.push(col);
        Self { i, k: [shared().chain([col]).collect(), shared().chain([row]).collect()], j }
    }
}

/// The product on the third pattern, which has `i` and `j` in the dimensions `sides`.
pub fn masked(
    ctx: &Context,
    patterns: [&Pattern; 3],
    dims: &Dims,
    sides: [&[usize]; 2],
) -> Result<Arc<SpgemmPlan>> {
    let [a, x, y] =
        [patterns[0].entries(ctx)?, patterns[1].entries(ctx)?, patterns[2].entries(ctx)?];
    let (i, i_of) = Entries::number_jointly(ctx, &[a.project(&dims.i), y.project(sides[0])])?;
    let (k, k_of) = Entries::number_jointly(ctx, &[a.project(&dims.k[0]), x.project(&dims.k[1])])?;
    let (j, j_of) = Entries::number_jointly(ctx, &[x.project(&dims.j), y.project(sides[1])])?;
    let matrices = [
        SpmmPlan::from_coordinates(ctx, [i.count, k.count], &i_of[0], &k_of[0])?,
        SpmmPlan::from_coordinates(ctx, [k.count, j.count], &k_of[1], &j_of[0])?,
        SpmmPlan::from_coordinates(ctx, [i.count, j.count], &i_of[1], &j_of[1])?,
    ];
    SpgemmPlan::masked(ctx, matrices).map(Arc::new)
}

/// The product on its whole pattern, whose dimensions are those of `i` and then `j`, in this `order`.
pub(crate) fn full(
    ctx: &Context,
    [left, right]: [&Pattern; 2],
    dims: &Dims,
    order: &[usize],
) -> Result<(Pattern, Arc<SpgemmPlan>)> {
    let format = left.format().inherited(order.len());
    let sizes = [left.shape(), right.shape()].concat();
    if format.layout() == Layout::Csr
        && right.ndim() == 2
        && (&dims.i[..], &dims.k[1][..], &dims.j[..]) == (&[0][..], &[0][..], &[1][..])
        && sizes.iter().all(|&size| Entries::is_crowded(&[size], left.nnz() + right.nnz()))
    {
        let (a, x) = (SpmmPlan::of_matrix(ctx, left)?, SpmmPlan::of_matrix(ctx, right)?);
        let (lanes, terms) = SpgemmPlan::symbolic(ctx, &a, &x)?;
        let pattern = Pattern::from_lanes(&[sizes[0], sizes[3]], format, lanes)?;
        let plan = SpgemmPlan::new([a, x, SpmmPlan::of_matrix(ctx, &pattern)?], terms);
        return Ok((pattern, Arc::new(plan)));
    }
    let (a, x) = (left.entries(ctx)?, right.entries(ctx)?);
    let (i, j) = (a.project(&dims.i).number(ctx)?, x.project(&dims.j).number(ctx)?);
    let (k, k_of) = Entries::number_jointly(ctx, &[a.project(&dims.k[0]), x.project(&dims.k[1])])?;
    let a = SpmmPlan::from_coordinates(ctx, [i.count, k.count], &i.of_entry, &k_of[0])?;
    let x = SpmmPlan::from_coordinates(ctx, [k.count, j.count], &k_of[1], &j.of_entry)?;
    let (lanes, terms) = SpgemmPlan::symbolic(ctx, &a, &x)?;
    let (rows, cols) =
        (i.positions(ctx, &lanes.lane_of_each(ctx)?)?, j.positions(ctx, lanes.indices())?);
    let both = Entries::new(
        [rows.shape(), cols.shape()].concat(),
        [rows.coords(), cols.coords()].concat(),
        lanes.len(),
    );
    let positions = both.project(order);
    let (pattern, lanes) = lanes.placed_at(ctx, &positions, format)?;
    let y = SpmmPlan::from_rows(lanes);
    Ok((pattern, Arc::new(SpgemmPlan::new([a, x, y], terms))))
}
