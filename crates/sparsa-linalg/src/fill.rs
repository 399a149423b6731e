//! Exact elimination on the pattern of the fill.

use std::ops::Range;
use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::memory;
use sparsa_base::pattern::{Entries, Layout, Pattern};
use sparsa_base::remap::Remap;
use sparsa_core::dense::over_members;
use sparsa_core::field::with_field;
use sparsa_core::primitive::product::Product;
use sparsa_core::primitive::spgemm::SpgemmPlan;
use sparsa_core::primitive::spmm::SpmmPlan;

use crate::elimination::Triangles;
use crate::solver::{Algorithm, Solver};

/// The pattern of `L + U` for the matrices of a solver, in the order of their analyses. The derivatives
/// of a sample are those of an elimination on it.
#[derive(Debug)]
pub(crate) struct Fill {
    triangles: Triangles,
    /// From the values of the matrix, to their places and to those of their mirror images.
    pub scatters: [Remap; 2],
    /// From the factors, to the entries of `L` below its diagonal, to those of `U`, and to the diagonal.
    pub parts: [Remap; 3],
    /// Multiplies the first two of those.
    pub product: Product,
    /// From the rows of the matrix to their places.
    pub order: Remap,
    /// Solves with `U`.
    pub upper: Arc<Solver>,
}

impl Fill {
    pub fn of(ctx: &Context, solver: &Solver) -> Result<Arc<Self>> {
        let (stack, order) = (&solver.stack, solver.stack.order);
        let size = stack.whole.shape()[0];
        let (mut rows, mut pairs) = (memory::reserved(size)?, Vec::new());
        for (square, start) in stack.squares.iter().zip((0..size).step_by(order.max(1))) {
            let analysis = square.symmetric(ctx)?;
            rows.extend(analysis.order().iter().map(|row| start + row));
            memory::reserve(&mut pairs, analysis.factor_len())?;
            pairs.extend(analysis.fill().map(|(row, column)| [start + row, start + column]));
        }
        let mut places = memory::zeroed(size)?;
        rows.iter().enumerate().for_each(|(place, &row)| places[row] = place);
        let pattern = |len: usize, at: &(dyn Fn(usize, usize) -> usize + Sync)| {
            Result::<_>::Ok(
                Pattern::from_entries(
                    ctx,
                    &Entries::from_fn(ctx, &[size; 2], len, at)?,
                    Layout::Csr.into(),
                )?
                .0,
            )
        };
        let upper = pattern(pairs.len(), &|dim, k| pairs[k][1 - dim])?;
        // As a batch, so that a matrix that fails leaves the others their solves.
        let at = |dim: usize, k: usize| {
            if dim == 0 { pairs[k][0] / order } else { pairs[k][2 - dim] % order }
        };
        let batch = match stack.squares.len() {
            1 => upper.clone(),
            count => {
                let entries = Entries::from_fn(ctx, &[count, order, order], pairs.len(), at)?;
                Pattern::from_entries(ctx, &entries, Layout::Coo.into())?.0
            }
        };
        let whole = pattern(2 * pairs.len(), &|dim, k| pairs[k / 2][dim ^ (k % 2)])?;
        pairs.retain(|[row, column]| row != column);
        let lower = pattern(pairs.len(), &|dim, k| pairs[k][dim])?;
        let triangles =
            Triangles::new(whole.compressed(false)?)?.expect("the fill has all of the diagonal");
        let (lanes, pivots, len) = (&triangles.rows, &triangles.pivots, whole.nnz());
        let gather = |entries: Vec<usize>| {
            Indices::from_slice(&entries, len).map(|entries| Remap::gather(len, entries))
        };
        let coordinates = stack.whole.coordinates()?;
        let scatter = |side: usize| {
            let entry = |slot: usize| {
                let [row, column] =
                    [side, 1 - side].map(|axis| places[coordinates[axis][slot] as usize]);
                lanes.indices().lower_bound(lanes.range(row), column)
            };
            gather(memory::collected((0..stack.whole.nnz()).map(entry))?)
                .map(|plan| plan.transposed())
        };
        let part = |entries: &dyn Fn(usize) -> Range<usize>| {
            let mut all = memory::reserved((0..size).map(|row| entries(row).len()).sum())?;
            all.extend((0..size).flat_map(entries));
            gather(all)
        };
        let parts = [
            part(&|row| lanes.range(row).start..pivots[row])?,
            part(&|row| pivots[row]..lanes.range(row).end)?,
            part(&|row| pivots[row]..pivots[row] + 1)?,
        ];
        let [left, right, both] =
            [&lower, &upper, &whole].map(|pattern| SpmmPlan::of_matrix(ctx, pattern));
        Ok(Arc::new(Self {
            scatters: [scatter(0)?, scatter(1)?],
            parts,
            product: Product::Spgemm(Arc::new(SpgemmPlan::masked(ctx, [left?, right?, both?])?)),
            order: Remap::gather(size, Indices::from_slice(&rows, size)?),
            upper: Solver::new(
                ctx,
                solver.name,
                &batch,
                Algorithm::triangular(true, false),
                solver.on_failure,
            )?,
            triangles,
        }))
    }

    /// With one input, the factors of those values. With the factors and a change, the derivative of the
    /// factors along that, or the `transposed` derivative.
    pub fn run(
        &self,
        ctx: &Context,
        transposed: bool,
        inputs: &[Input],
        out: Output,
    ) -> Result<()> {
        let batches: Vec<_> =
            inputs.iter().map(|input| &input.shape()[..input.shape().len() - 1]).collect();
        let (batch, len) = (&out.shape()[..out.shape().len() - 1], self.triangles.rows.len());
        with_field!(out.dtype(), T => {
            let arrays = inputs.iter().map(Input::as_slice::<T>).collect::<Result<Vec<_>>>()?;
            over_members(ctx, &batches, batch, 16 * len, out.into_slice::<T>()?, |ctx, numbers, out| {
                let member = |k: usize| &arrays[k][numbers[k] * len..][..len];
                out.copy_from_slice(member(arrays.len() - 1));
                match arrays.len() {
                    1 => self.triangles.eliminate(ctx, out),
                    _ => self.triangles.differentiate(ctx, transposed, member(0), out),
                }
            })
        })
    }
}

impl Weigh for Fill {
    fn weigh(&self, scale: &mut Scale) {
        self.scatters.iter().chain(&self.parts).for_each(|plan| plan.weigh(scale));
        self.product.weigh(scale);
        self.upper.weigh(scale);
    }
}
