//! LU on a fixed pattern, row by row and without pivoting, and its derivative.
//!
//! One array holds `L` below the diagonal, without its ones, and `U`. What falls outside the pattern is
//! dropped, so on a matrix's own pattern this is incomplete, and on that of its fill exact.

use std::ops::Range;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::pattern::Lanes;
use sparsa_base::{memory, with_indices};
use sparsa_core::field::Field;

const ABSENT: usize = usize::MAX;

/// Sorted rows without slots, each of which has its diagonal.
#[derive(Debug)]
pub(super) struct Triangles {
    pub(super) rows: Lanes,
    /// The entry on the diagonal of each row.
    pub(super) pivots: Vec<usize>,
}

/// One multiple of an earlier row that is taken from a row.
struct Step<'a> {
    /// The entry of `L`, and the pivot of the earlier row.
    multiplier: usize,
    pivot: usize,
    /// Each entry in the rest of the earlier row, with the one that it changes.
    pairs: &'a [(usize, usize)],
}

/// Whether looking up each of `short` columns beats walking a row of `long` ones, as it does beside a hub.
pub(super) fn is_hub(long: usize, short: usize) -> bool {
    long / 64 > short
}

impl Triangles {
    /// None if a row lacks its diagonal.
    pub(super) fn new(rows: &Lanes) -> Result<Option<Self>> {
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
                if is_hub(end - pivot, own.end - multiplier) {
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

    /// Turns a matrix into its factors.
    pub(super) fn eliminate<T: Field>(&self, ctx: &Context, values: &mut [T]) -> Result<()> {
        self.steps(ctx, false, |step| {
            let factor = values[step.multiplier].over(values[step.pivot]);
            values[step.multiplier] = factor;
            step.pairs
                .iter()
                .for_each(|&(source, target)| values[target] -= factor * values[source]);
        })
    }

    /// Turns a change of the matrix into that of its `factors`, or is the transpose of that.
    pub(super) fn differentiate<T: Field>(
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
