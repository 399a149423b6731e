//! The plan of SpGEMM, `y = a · x` for sparse matrices, and of its gradients `y · xᵀ` on the
//! pattern of `a` and `aᵀ · y` on that of `x`.

use std::sync::Arc;

use sparsa_base::cache::{Memo, Scale, Weigh};
use sparsa_base::element::Scalar;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::pattern::Lanes;

use super::kernel::bound_masked_terms;
use super::kernel::numeric::{Numeric, SparseMatrix, gustavson, inner_products};
use super::kernel::symbolic::symbolic;
use crate::primitive::product::{Role, Wanted};
use crate::primitive::spmm::SpmmPlan;
use crate::program::device::{TermChunk, TermList};

/// `Σ a(i, k) · x(k, j) · y(i, j)` over the positions that all three matrices store.
#[derive(Debug, Clone)]
pub struct SpgemmPlan {
    /// The patterns of `a`, `x` and `y`, without blocks and sorted within each lane.
    matrices: [SpmmPlan; 3],
    /// Whether `y` is a mask, which may lack positions of the product's pattern.
    masked: bool,
    terms: usize,
    /// Where a front end caches the plan's indices on a device.
    pub memo: Memo,
}

fn is_sorted(lanes: &Lanes) -> bool {
    let indices = |lane| lanes.range(lane).map(|entry| lanes.indices().at(entry));
    (0..lanes.count()).all(|lane| indices(lane).is_sorted_by(|left, right| left < right))
}

impl SpgemmPlan {
    /// The plan of a product whose `y` has the whole pattern that [`Self::symbolic`] found, with
    /// its number of `terms`.
    pub fn new(matrices: [SpmmPlan; 3], terms: usize) -> Self {
        debug_assert!(matrices.iter().all(|matrix| is_sorted(matrix.native().0.lanes)));
        Self { matrices, masked: false, terms, memo: Memo::default() }
    }

    /// The plan of a product on a mask, which may be any pattern of `y`. It needs no symbolic
    /// phase.
    pub fn masked(ctx: &Context, matrices: [SpmmPlan; 3]) -> Result<Self> {
        let [a, x, y] = matrices.each_ref().map(|matrix| matrix.by_row(ctx).map(|view| view.lanes));
        let terms = bound_masked_terms(a?, x?, y?);
        Ok(Self { masked: true, ..Self::new(matrices, terms) })
    }

    /// The symbolic phase: the sorted rows of the product's pattern, and its number of terms.
    pub fn symbolic(ctx: &Context, left: &SpmmPlan, right: &SpmmPlan) -> Result<(Lanes, usize)> {
        symbolic(ctx, left.by_row(ctx)?.lanes, right.by_row(ctx)?.lanes)
    }

    /// The number of values of the operand with this role.
    pub fn nnz(&self, role: Role) -> usize {
        self.matrices[role as usize].nnz()
    }

    /// The number of multiplications `a(i, k) · x(k, j)`, or under a mask a bound on it.
    pub fn term_count(&self) -> usize {
        self.terms
    }

    /// Lists about `budget` terms as their slots in `a`, `x` and `y`, from the `start`-th entry of
    /// `a` on, and returns the entry at which to resume.
    pub fn terms(
        &self,
        ctx: &Context,
        start: usize,
        budget: usize,
    ) -> Result<([Vec<i64>; 3], usize)> {
        let rows = |role: usize| self.matrices[role].by_row(ctx).map(|view| view.lanes);
        let (a, x, y) = (rows(0)?, rows(1)?, rows(2)?);
        let (mut slots, mut entry) = ([const { Vec::new() }; 3], start.min(a.len()));
        let mut row = a.offsets().lower_bound(0..a.count(), entry + 1).saturating_sub(1);
        while entry < a.len() && slots[0].len() < budget.max(1) {
            while entry < a.range(row).end && slots[0].len() < budget.max(1) {
                let mut sides = [(x, x.range(a.indices().at(entry))), (y, y.range(row))];
                let swapped = sides[0].1.len() > sides[1].1.len();
                sides.rotate_left(usize::from(swapped));
                let [(short, walked), (long, searched)] = sides;
                for own in walked {
                    let j = short.indices().at(own);
                    let other = long.indices().lower_bound(searched.clone(), j);
                    if other < searched.end && long.indices().at(other) == j {
                        let mut term = [a.slot(entry), short.slot(own), long.slot(other)];
                        term[1..].rotate_left(usize::from(swapped));
                        slots.iter_mut().zip(term).try_for_each(|(slots, slot)| {
                            sparsa_base::memory::push(slots, slot as i64)
                        })?;
                    }
                }
                entry += 1;
            }
            row += 1;
        }
        Ok((slots, entry))
    }

    /// The terms, for a device form.
    pub(crate) fn device_terms(self: Arc<Self>) -> TermList {
        let memo = self.memo.clone();
        let read = move |start, budget| {
            let (slots, next) = self.terms(&Context::alone(), start, budget)?;
            Ok(TermChunk { slots, next: (next < self.nnz(Role::A)).then_some(next) })
        };
        TermList { memo, read: Box::new(read) }
    }

    /// The numeric phase: computes the values of one matrix from those of the other two.
    pub(crate) fn compute<T: Scalar>(
        &self,
        ctx: &Context,
        wanted: Wanted<T>,
        out: &mut [T],
    ) -> Result<()> {
        // The gradient of `x` is computed as its transpose, `yᵀ · a`, so it reads everything by columns.
        let lanes = |role: Role| {
            let matrix = &self.matrices[role as usize];
            if wanted.role() == Role::X { matrix.by_column(ctx) } else { matrix.by_row(ctx) }
                .map(|view| view.lanes)
        };
        let matrix = |role, values| lanes(role).map(|lanes| SparseMatrix { lanes, values });
        let (left, right) = match wanted {
            Wanted::Y { a, x } => (matrix(Role::A, a)?, matrix(Role::X, x)?),
            Wanted::A { x, y } => (matrix(Role::Y, y)?, matrix(Role::X, x)?),
            Wanted::X { a, y } => (matrix(Role::Y, y)?, matrix(Role::A, a)?),
        };
        let (target, masked, terms) = (lanes(wanted.role())?, self.masked, self.terms);
        let operands = Numeric { left, right, target, masked, terms };
        match wanted {
            Wanted::Y { .. } => gustavson(ctx, operands, out),
            _ => inner_products(ctx, operands, out),
        }
    }
}

impl Weigh for SpgemmPlan {
    fn weigh(&self, scale: &mut Scale) {
        self.matrices.weigh(scale);
    }
}
