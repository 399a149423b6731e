//! The plans for an exact elimination, entry by entry, on the filled pattern.

use std::ops::Range;
use std::sync::Arc;

use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Indices;
use sparsa_base::memory;
use sparsa_base::pattern::{Entries, Layout, Pattern};
use sparsa_base::remap::Remap;
use sparsa_core::primitive::product::Product;
use sparsa_core::primitive::spgemm::SpgemmPlan;
use sparsa_core::primitive::spmm::SpmmPlan;

use super::triangular::Triangular;
use crate::matrix::elimination::FixedPatternLu;
use crate::solver::bound::{BoundSolver, SolverConfig};

/// The pattern of `L + U` for a solver's matrices, in their fill-reducing order. A sample is
/// differentiated through an explicit elimination on this pattern.
#[derive(Debug)]
pub(super) struct Fill {
    pub triangles: FixedPatternLu,
    /// Scatter the values of the matrix to their positions in `L + U`, and to the transposed
    /// positions.
    pub scatters: [Remap; 2],
    /// Gather from `L + U`: the strictly lower triangle, the upper triangle, and the diagonal.
    pub parts: [Remap; 3],
    /// Multiplies the strictly lower triangle by the upper triangle, on the filled pattern.
    pub product: Product,
    /// Permutes rows into the fill-reducing order.
    pub order: Remap,
    /// Solves with `U`.
    pub upper: Arc<BoundSolver>,
}

impl Fill {
    pub fn of(ctx: &Context, solver: &BoundSolver) -> Result<Arc<Self>> {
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
        // `U` is kept as a batch, so that one failing matrix does not spoil the solves of the
        // others.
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
        let triangles = FixedPatternLu::new(whole.compressed(false)?)?
            .expect("the fill has all of the diagonal");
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
            upper: Arc::new(BoundSolver::new(
                ctx,
                solver.name,
                &batch,
                SolverConfig::new(
                    Triangular { upper: true, unit: false },
                    solver.config.on_failure,
                ),
            )?),
            triangles,
        }))
    }
}

impl Weigh for Fill {
    fn weigh(&self, scale: &mut Scale) {
        self.scatters.iter().chain(&self.parts).for_each(|plan| plan.weigh(scale));
        self.product.weigh(scale);
        self.upper.weigh(scale);
    }
}
