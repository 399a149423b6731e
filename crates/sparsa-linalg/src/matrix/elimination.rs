//! LU on a fixed pattern, row by row and without pivoting, and its derivative.
//!
//! One array holds `U` and the part of `L` below its unit diagonal. Updates outside the pattern are
//! dropped. So the factorisation is ILU(0) on a matrix's own pattern, and exact on a pattern that
//! includes all fill.

use std::ops::Range;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::pattern::Lanes;
use sparsa_base::{memory, with_indices};
use sparsa_core::field::Field;
use sparsa_core::primitive::spgemm::is_worth_searching;

const ABSENT: usize = usize::MAX;

/// The CSR pattern of `L + U`: sorted, with values in CSR order, and with the whole diagonal.
#[derive(Debug)]
pub(crate) struct FixedPatternLu {
    pub(crate) rows: Lanes,
    /// The position of each row's diagonal entry.
    pub(crate) pivots: Vec<usize>,
}

/// One elimination step: a multiple of an earlier row is subtracted from the current row.
struct Step<'a> {
    /// The position of the multiplier in `L`. `pivot` is that of the earlier row's diagonal entry.
    multiplier: usize,
    pivot: usize,
    /// For each update, the positions of its source in the earlier row and its target in the
    /// current row.
    pairs: &'a [(usize, usize)],
}

impl FixedPatternLu {
    /// `None` if a diagonal entry is not stored.
    pub(crate) fn new(rows: &Lanes) -> Result<Option<Self>> {
        let pivots = memory::collected(
            (0..rows.count()).map(|row| rows.indices().lower_bound(rows.range(row), row)),
        )?;
        let is_whole = pivots
            .iter()
            .enumerate()
            .all(|(row, &at)| at < rows.range(row).end && rows.indices().at(at) == row);
        Ok(is_whole.then(|| Self { rows: rows.clone(), pivots }))
    }

    /// Visits every step in order, or `backwards`.
    fn steps(&self, ctx: &Context, backwards: bool, mut visit: impl FnMut(Step)) -> Result<()> {
        let (order, mut pairs) = (self.pivots.len(), memory::reserved(self.pivots.len())?);
        let mut places = memory::collected(std::iter::repeat_n(ABSENT, order))?;
        let ordered = |range: Range<usize>, k: usize| {
            if backwards { range.end - 1 - k } else { range.start + k }
        };
        with_indices!(self.rows.indices(), columns => for row in (0..order).map(|k| ordered(0..order, k)) {
            if row % 1024 == 0 {
                ctx.check_interrupt()?;
            }
            let (own, lower) = (self.rows.range(row), self.rows.range(row).start..self.pivots[row]);
            own.clone().for_each(|entry| places[columns[entry].get()] = entry);
            for multiplier in (0..lower.len()).map(|k| ordered(lower.clone(), k)) {
                let earlier = columns[multiplier].get();
                let (pivot, end) = (self.pivots[earlier], self.rows.range(earlier).end);
                pairs.clear();
                if is_worth_searching(own.end - multiplier, end - pivot) {
                    pairs.extend((multiplier + 1..own.end).filter_map(|target| {
                        let found = columns[pivot + 1..end].binary_search_by_key(&columns[target].get(), |column| column.get());
                        Some((pivot + 1 + found.ok()?, target))
                    }));
                } else {
                    let targets = columns[pivot + 1..end].iter().map(|column| places[column.get()]);
                    pairs.extend((pivot + 1..).zip(targets).filter(|pair| pair.1 != ABSENT));
                }
                visit(Step { multiplier, pivot, pairs: &pairs });
            }
            own.for_each(|entry| places[columns[entry].get()] = ABSENT);
        });
        Ok(())
    }

    /// Overwrites the `values` of a matrix with its factors.
    pub(crate) fn eliminate<T: Field>(&self, ctx: &Context, values: &mut [T]) -> Result<()> {
        self.steps(ctx, false, |step| {
            let factor = values[step.multiplier].over(values[step.pivot]);
            values[step.multiplier] = factor;
            step.pairs
                .iter()
                .for_each(|&(source, target)| values[target] -= factor * values[source]);
        })
    }

    /// Overwrites `change`, a tangent of the matrix, with the tangent of its `factors`. With
    /// `transposed`, applies the transpose of that linear map.
    pub(crate) fn differentiate<T: Field>(
        &self,
        ctx: &Context,
        transposed: bool,
        factors: &[T],
        change: &mut [T],
    ) -> Result<()> {
        self.steps(ctx, transposed, |step| {
            let (own, pivot) = (factors[step.multiplier], factors[step.pivot]);
            if !transposed {
                let moved = (change[step.multiplier] - own * change[step.pivot]).over(pivot);
                change[step.multiplier] = moved;
                return step.pairs.iter().for_each(|&(source, target)| {
                    change[target] -= moved * factors[source] + own * change[source]
                });
            }
            let mut moved = change[step.multiplier];
            for &(source, target) in step.pairs {
                let given = change[target];
                moved -= given * factors[source];
                change[source] -= given * own;
            }
            change[step.multiplier] = moved.over(pivot);
            change[step.pivot] -= own * moved.over(pivot);
        })
    }
}
