//! The plan of a product of two sparse matrices.

use std::ops::Range;

use super::{DensePlan, Memo, Role};
use crate::element::Scalar;
use crate::error::Result;
use crate::executor::Context;
use crate::indices::{Index, Indices};
use crate::kernel::sparse::{contract, expand};
use crate::pattern::Lanes;
use crate::{memory, with_indices, with_width};

/// `Σ a(i, k) · x(k, j) · y(i, j)` over the positions that all three matrices store.
#[derive(Debug, Clone)]
pub struct SparsePlan {
    /// By role, without blocks.
    matrices: [DensePlan; 3],
    /// Whether `y` may leave out positions that the product of `a` and `x` reaches.
    masked: bool,
    terms: usize,
    pub(super) memo: Memo,
}

/// How many multiplications the product of `left` and `right` has.
fn count_terms(left: &Lanes, right: &Lanes) -> usize {
    left.indices().iter().fold(0, |terms, k| terms.saturating_add(right.range(k).len()))
}

impl SparsePlan {
    pub(crate) fn new(matrices: [DensePlan; 3], masked: bool) -> Result<Self> {
        let terms = count_terms(matrices[0].by_row()?.lanes, matrices[1].by_row()?.lanes);
        Ok(Self { matrices, masked, terms, memo: Memo::default() })
    }

    /// The sorted rows of the product's pattern.
    pub(crate) fn reach(ctx: &Context, left: &DensePlan, right: &DensePlan) -> Result<Lanes> {
        let (left, right) = (left.by_row()?.lanes, right.by_row()?.lanes);
        // Each row of the result holds the longest row that it reaches, so this much is certain.
        let longest = |row| left.range(row).map(|e| right.range(left.indices().at(e)).len()).max();
        memory::check((0..left.count()).filter_map(longest).map(|len| len as f64).sum(), 8)?;
        let runs = left.split(ctx, 1 + count_terms(left, right) / left.len().max(1));
        with_width!(right.extent(), I => {
            let share = runs.len();
            let parts = ctx.map(runs, |run| reach_rows::<I>(left, right, run, share))?;
            let total = parts.iter().map(|part| part.1.len()).sum();
            let (mut lengths, mut end) = (std::iter::once(&0).chain(parts.iter().flat_map(|part| &part.0)), 0);
            let offsets = Indices::from_fn(left.count() + 1, total, |_| {
                end += lengths.next().unwrap_or(&0);
                end
            })?;
            let mut indices = memory::reserved(total)?;
            parts.into_iter().for_each(|part| indices.extend(part.1));
            Ok(Lanes::new(offsets, I::share(indices), right.extent()))
        })
    }

    /// The number of values of the operand with this role.
    pub fn nnz(&self, role: Role) -> usize {
        self.matrices[role as usize].nnz()
    }

    /// The number of pairs of an entry of `a` and an entry of `x` that meet.
    pub fn term_count(&self) -> usize {
        self.terms
    }

    /// The slots of `a`, `x` and `y` in about `budget` multiplications, from the `start`-th entry
    /// of `a` on, and the entry at which to go on. For back ends that cannot run our kernels.
    pub fn terms(&self, start: usize, budget: usize) -> Result<([Vec<i64>; 3], usize)> {
        let rows = |role: usize| self.matrices[role].by_row().map(|walk| walk.lanes);
        let (a, x, y) = (rows(0)?, rows(1)?, rows(2)?);
        let (mut slots, mut entry) = ([const { Vec::new() }; 3], start.min(a.len()));
        let mut row = a.offsets().lower_bound(0..a.count(), entry + 1).saturating_sub(1);
        while entry < a.len() && slots[0].len() < budget.max(1) {
            let mut targets: Vec<_> =
                y.range(row).map(|e| (y.indices().at(e), y.slot(e))).collect();
            targets.sort_unstable();
            while entry < a.range(row).end && slots[0].len() < budget.max(1) {
                for other in x.range(a.indices().at(entry)) {
                    let j = x.indices().at(other);
                    let from = targets.partition_point(|target| target.0 < j);
                    for target in targets[from..].iter().take_while(|target| target.0 == j) {
                        let term = [a.slot(entry), x.slot(other), target.1];
                        slots
                            .iter_mut()
                            .zip(term)
                            .for_each(|(slots, slot)| slots.push(slot as i64));
                    }
                }
                entry += 1;
            }
            row += 1;
        }
        Ok((slots, entry))
    }

    pub(super) fn run<T: Scalar>(
        &self,
        ctx: &Context,
        omit: Role,
        [first, second]: [&[T]; 2],
        out: &mut [T],
    ) -> Result<()> {
        let lanes = |role: Role| {
            let matrix = &self.matrices[role as usize];
            if omit == Role::X { matrix.by_column() } else { matrix.by_row() }
                .map(|walk| walk.lanes)
        };
        let [first_role, second_role] = omit.others();
        let (first, second) = ((lanes(first_role)?, first), (lanes(second_role)?, second));
        match omit {
            Role::Y => expand(ctx, self.terms, first, second, lanes(omit)?, out),
            _ if self.masked => {
                contract::<T, true>(ctx, self.terms, second, first, lanes(omit)?, out)
            }
            _ => contract::<T, false>(ctx, self.terms, second, first, lanes(omit)?, out),
        }
    }
}

/// The length of each row in `run`, and their sorted indices. The run is one of `share`.
fn reach_rows<I: Index>(
    left: &Lanes,
    right: &Lanes,
    run: Range<usize>,
    share: usize,
) -> Result<(Vec<usize>, Vec<I>)> {
    // A bit for each column, and the list of words that are in use: only that list needs sorting.
    let mut seen = memory::zeroed::<u64>(right.extent().div_ceil(64))?;
    let mut words = memory::zeroed::<I>(seen.len() + 1)?;
    let (mut lengths, mut indices) = (memory::reserved(run.len())?, Vec::new());
    for row in run {
        let mut used = 0;
        for entry in left.range(row) {
            with_indices!(right.indices(), at => for j in &at[right.range(left.indices().at(entry))] {
                let word = &mut seen[j.get() / 64];
                words[used] = I::new(j.get() / 64);
                used += usize::from(*word == 0);
                *word |= 1 << (j.get() % 64);
            });
        }
        words[..used].sort_unstable();
        let len = words[..used].iter().map(|word| seen[word.get()].count_ones() as usize).sum();
        memory::check((indices.len() + len) as f64, share.min(4) * size_of::<I>())?;
        memory::reserve(&mut indices, len)?;
        for word in &words[..used] {
            let mut bits = std::mem::take(&mut seen[word.get()]);
            while bits != 0 {
                indices.push(I::new(word.get() * 64 + bits.trailing_zeros() as usize));
                bits &= bits - 1;
            }
        }
        lengths.push(len);
    }
    Ok((lengths, indices))
}
