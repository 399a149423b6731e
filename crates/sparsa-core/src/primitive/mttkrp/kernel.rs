//! MTTKRP and the sampled product, for any number of factors. The product of an entry's rows stays
//! in registers.

use sparsa_base::element::{Element, Scalar};
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::{Indices, offsets};

/// The sampled product takes this many entries through all tiles of features before it moves on.
const RUN: usize = 256;

/// The dense factors that a product reads, at least two. Each has rows of `width` features.
pub struct DenseFactors<'a, T> {
    pub factors: &'a [&'a [T]],
    pub width: usize,
}

/// Calls `$tile::<W>(first, …)` on tiles that cover the features.
macro_rules! by_tiles {
    ($operands:ident.$tile:ident($($argument:expr),+)) => {{
        let mut first = 0;
        by_tiles!(@ first, $operands, $tile, ($($argument),+), 32 16 8 4 1);
    }};
    (@ $first:ident, $operands:ident, $tile:ident, $arguments:tt, $($size:literal)+) => {$(
        for _ in 0..($operands.width - $first) / $size {
            $operands.$tile::<$size>($first, $arguments);
            $first += $size;
        }
    )+};
}

/// Adds `terms[HALF..2 * HALF]` to `terms[..HALF]`, unless there are too few terms.
#[inline(always)]
fn fold<T: Scalar, const W: usize, const HALF: usize>(terms: &mut [T; W]) {
    for r in 0..if HALF < W { HALF } else { 0 } {
        terms[r] = terms[r].plus(terms[r + HALF]);
    }
}

impl<T: Element> DenseFactors<'_, T> {
    #[inline(always)]
    fn row<const W: usize>(&self, k: usize, first: usize, record: &[u32]) -> [T; W] {
        *self.factors[k][record[k] as usize * self.width + first..]
            .first_chunk()
            .expect("a tile lies within a row")
    }

    /// `W` features of the product of the rows in `record`.
    #[inline(always)]
    fn product<const W: usize>(&self, first: usize, record: &[u32]) -> [T::Accumulator; W] {
        let (mut product, left, right) = (
            [T::Accumulator::ZERO; W],
            self.row::<W>(0, first, record),
            self.row::<W>(1, first, record),
        );
        for r in 0..W {
            product[r] = left[r].widen().times(right[r].widen());
        }
        for k in 2..self.factors.len() {
            let row = self.row::<W>(k, first, record);
            for r in 0..W {
                product[r] = product[r].times(row[r].widen());
            }
        }
        product
    }

    #[inline(always)]
    fn sum<const W: usize>(&self, first: usize, (records, values, out): (&[u32], &[T], &mut [T])) {
        let mut sums = [T::Accumulator::ZERO; W];
        for record in records.chunks_exact(self.factors.len() + 1) {
            let (product, value) = (
                self.product::<W>(first, record),
                values[record[self.factors.len()] as usize].widen(),
            );
            for r in 0..W {
                sums[r] = sums[r].plus(value.times(product[r]));
            }
        }
        out[first..][..W].copy_from_slice(&sums.map(T::narrow));
    }

    #[inline(always)]
    fn sample<const W: usize>(&self, first: usize, (records, out): (&[u32], &mut [T])) {
        for (record, out) in records.chunks_exact(self.factors.len()).zip(out) {
            let mut terms = self.product::<W>(first, record);
            fold::<_, W, 16>(&mut terms);
            fold::<_, W, 8>(&mut terms);
            fold::<_, W, 4>(&mut terms);
            fold::<_, W, 2>(&mut terms);
            fold::<_, W, 1>(&mut terms);
            *out = T::narrow(out.widen().plus(terms[0]));
        }
    }
}

/// MTTKRP: each row of `out` is the sum, over its entries, of a value times a row of every factor.
///
/// `starts` says where the entries of each row of `out` begin. `records` holds for each entry its row
/// in each factor, and then the index of its value.
pub fn mttkrp<T: Element>(
    ctx: &Context,
    starts: &Indices,
    records: &[u32],
    values: &[T],
    operands: DenseFactors<T>,
    out: &mut [T],
) -> Result<()> {
    let (each, width) = (operands.factors.len() + 1, operands.width);
    let tasks = offsets::split(ctx, starts, each * width.div_ceil(16));
    ctx.map(parts(out, tasks, width), |(rows, out)| {
        ctx.isa.run(
            #[inline(always)]
            || {
                for (row, out) in rows.zip(out.chunks_exact_mut(width)) {
                    let records = &records[starts.at(row) * each..starts.at(row + 1) * each];
                    by_tiles!(operands.sum(records, values, &mut *out));
                }
            },
        );
        ctx.check_interrupt()
    })
    .map(drop)
}

/// The sampled product: for each entry, the sum over the features of a product of a row of every factor.
///
/// `records` holds for each entry its row in each factor.
pub fn sampled<T: Element>(
    ctx: &Context,
    records: &[u32],
    operands: DenseFactors<T>,
    out: &mut [T],
) -> Result<()> {
    let each = operands.factors.len();
    let tasks = ctx.split(records.len() / each, records.len() * operands.width.div_ceil(16));
    ctx.map(parts(out, tasks, 1), |(entries, out)| {
        let records = &records[entries.start * each..entries.end * each];
        ctx.isa.run(
            #[inline(always)]
            || {
                for (records, out) in records.chunks(RUN * each).zip(out.chunks_mut(RUN)) {
                    out.fill(T::zeroed());
                    by_tiles!(operands.sample(records, &mut *out));
                }
            },
        );
        ctx.check_interrupt()
    })
    .map(drop)
}
