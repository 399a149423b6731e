//! MTTKRP and its sampled twin, for any number of factors. The product of an entry's rows stays in registers.

use std::ops::Range;

use sparsa_base::element::{Element, Scalar};
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::{Indices, offsets};

/// The entries that the sampled product takes through all tiles of features before the next ones.
const RUN: usize = 256;

/// Entries in the order in which a kernel reads them.
#[derive(Debug)]
pub struct Fibres {
    /// Where those of each row of the result start. The sampled product has none.
    pub offsets: Option<Indices>,
    /// For each entry a number for each input: its row in each factor, and then its slot if there are values.
    pub records: Vec<u32>,
}

struct Operands<'a, T> {
    factors: &'a [&'a [T]],
    width: usize,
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

/// Adds the second `HALF` terms to the first, if there are so many.
#[inline(always)]
fn fold<T: Scalar, const W: usize, const HALF: usize>(terms: &mut [T; W]) {
    for r in 0..if HALF < W { HALF } else { 0 } {
        terms[r] = terms[r].plus(terms[r + HALF]);
    }
}

impl<T: Element> Operands<'_, T> {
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

/// With offsets, the `inputs` are the values and then the factors, and `out` has `width` features for each row.
/// Otherwise they are the factors, and `out` has a number for each entry.
pub fn run<T: Element>(
    ctx: &Context,
    fibres: &Fibres,
    width: usize,
    inputs: &[&[T]],
    out: &mut [T],
) -> Result<()> {
    let (each, cost) = (inputs.len(), inputs.len() * width.div_ceil(16));
    let records = |entries: Range<usize>| &fibres.records[entries.start * each..entries.end * each];
    let operands = Operands { factors: &inputs[usize::from(fibres.offsets.is_some())..], width };
    let done = match &fibres.offsets {
        Some(starts) => {
            ctx.map(parts(out, offsets::split(ctx, starts, cost), width), |(rows, out)| {
                ctx.isa.run(
                    #[inline(always)]
                    || {
                        for (row, out) in rows.zip(out.chunks_exact_mut(width)) {
                            by_tiles!(operands.sum(
                                records(starts.at(row)..starts.at(row + 1)),
                                inputs[0],
                                &mut *out
                            ));
                        }
                    },
                );
                ctx.check_interrupt()
            })
        }
        None => ctx.map(
            parts(
                out,
                ctx.split(fibres.records.len() / each, fibres.records.len() / each * cost),
                1,
            ),
            |(entries, out)| {
                ctx.isa.run(
                    #[inline(always)]
                    || {
                        for (records, out) in
                            records(entries).chunks(RUN * each).zip(out.chunks_mut(RUN))
                        {
                            out.fill(T::zeroed());
                            by_tiles!(operands.sample(records, &mut *out));
                        }
                    },
                );
                ctx.check_interrupt()
            },
        ),
    };
    done.map(drop)
}
