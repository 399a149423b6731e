//! The product with `AᴴA`, in one pass over the rows of `A`.
//!
//! The order of the rows does not matter, so neighbouring rows are sorted by length. The loops over
//! a short row are then unrolled, and the branch at the end of a row is never mispredicted.

use std::ops::Range;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::{Index, Indices};
use sparsa_base::{memory, with_indices};
use sparsa_core::field::Field;

use crate::matrix::csr::Csr;
use crate::matrix::vectors::add;

/// The number of rows that are sorted together: few enough that their columns stay in cache.
const WINDOW: usize = 2048;
/// The rows are split into at most `SHARES` ranges, each with about `LEAST` entries or more.
const SHARES: usize = 8;
const LEAST: usize = 1 << 15;

/// A range of rows, which one thread multiplies.
struct Share<W> {
    /// The range of columns that these rows touch. `columns` counts from its start.
    span: Range<usize>,
    /// For each group of equally long rows, that length and the range of its entries.
    groups: Vec<(usize, Range<usize>)>,
    columns: Indices,
    values: Vec<W>,
    /// The contribution of these rows to the latest product.
    term: Vec<W>,
}

pub(super) struct Normal<W>(Vec<Share<W>>);

impl<W: Field> Normal<W> {
    /// The split depends on the matrix alone, so results do not depend on the threads.
    pub fn new(ctx: &Context, matrix: &Csr<W>) -> Result<Self> {
        let lanes = matrix.lanes();
        let bound = |share: usize| {
            lanes.offsets().lower_bound(0..lanes.count(), lanes.len() * share / SHARES)
        };
        let mut cuts = ctx.map(0..SHARES, |share| {
            let rows = bound(share)..bound(share + 1);
            let entries = lanes.offsets().at(rows.start)..lanes.offsets().at(rows.end);
            let ends = with_indices!(lanes.indices(), all => {
                all[entries].iter().fold([usize::MAX, 0], |[low, high], at| [low.min(at.get()), high.max(at.get() + 1)])
            });
            Ok((rows, ends))
        })?;
        // Each share clears and then adds its whole span, which must stay cheap relative to its
        // entries.
        let most = (lanes.len() / 4).max(2 * matrix.shape()[1]);
        while cuts.len() > 1
            && (lanes.len() < LEAST * cuts.len()
                || cuts.iter().map(|(_, [low, high])| high.saturating_sub(*low)).sum::<usize>()
                    > most)
        {
            let pairs = cuts.as_chunks::<2>().0.iter();
            cuts = pairs
                .map(|[(first, a), (last, b)]| {
                    (first.start..last.end, [a[0].min(b[0]), a[1].max(b[1])])
                })
                .collect();
        }
        ctx.map(cuts, |(rows, [low, high])| Share::new(matrix, rows, low.min(high)..high)).map(Self)
    }

    /// Computes `AᴴA x`, which [`Self::read`] then returns.
    pub fn multiply(&mut self, ctx: &Context, x: &[W]) -> Result<()> {
        let done = ctx.map(&mut self.0, |Share { span, groups, columns, values, term }| {
            let x = &x[span.clone()];
            term.fill(W::ZERO);
            with_indices!(&*columns, columns => for (len, entries) in groups.iter().cloned() {
                let (columns, values) = (&columns[entries.clone()], &values[entries]);
                let kernel = [rows::<W, _, 0>, rows::<W, _, 1>, rows::<W, _, 2>, rows::<W, _, 3>, rows::<W, _, 4>, rows::<W, _, 5>, rows::<W, _, 6>, rows::<W, _, 7>];
                kernel.get(len).unwrap_or(&kernel[0])(len, columns, values, x, term);
            });
            Ok(())
        });
        done.map(drop)
    }

    /// Adds this `block` of the latest product to `out`.
    #[inline(always)]
    pub fn read(&self, block: Range<usize>, out: &mut [W]) {
        for Share { span, term, .. } in &self.0 {
            let (start, end) = (block.start.max(span.start), block.end.min(span.end));
            if start < end {
                let own = &term[start - span.start..end - span.start];
                add(&mut out[start - block.start..], W::one(), own);
            }
        }
    }
}

impl<W: Field> Share<W> {
    fn new(matrix: &Csr<W>, rows: Range<usize>, span: Range<usize>) -> Result<Self> {
        let lanes = matrix.lanes();
        let count = lanes.offsets().at(rows.end) - lanes.offsets().at(rows.start);
        let (mut values, mut groups) = (memory::reserved(count)?, Vec::new());
        let mut columns = memory::reserved(count)?;
        for first in rows.clone().step_by(WINDOW) {
            let mut window: Vec<_> =
                (first..rows.end.min(first + WINDOW)).map(|row| lanes.range(row)).collect();
            window.retain(|row| !row.is_empty());
            window.sort_by_key(Range::len);
            for group in window.chunk_by(|a, b| a.len() == b.len()) {
                let start = values.len();
                for row in group {
                    values.extend_from_slice(&matrix.values[row.clone()]);
                    with_indices!(lanes.indices(), all => columns.extend(all[row.clone()].iter().map(|at| at.get() - span.start)));
                }
                memory::reserve(&mut groups, 1)?;
                groups.push((group[0].len(), start..values.len()));
            }
        }
        let columns = Indices::from_slice(&columns, span.len())?;
        Ok(Self { term: memory::zeroed(span.len())?, span, groups, columns, values })
    }
}

/// Adds the contributions of rows with `len` entries each. `LEN` equals `len`, or is 0 if the
/// length is known only at run time.
fn rows<W: Field, I: Index, const LEN: usize>(
    len: usize,
    columns: &[I],
    values: &[W],
    x: &[W],
    out: &mut [W],
) {
    let (len, out) = (if LEN == 0 { len } else { LEN }, &mut out[..x.len()]);
    // A batch of rows is read before any is added, so that no load waits for a store.
    let mut images = [W::ZERO; 64];
    let run = images.len() * len;
    for (columns, values) in columns.chunks(run).zip(values.chunks(run)) {
        let rows = || columns.chunks_exact(len).zip(values.chunks_exact(len));
        for (image, (columns, values)) in images.iter_mut().zip(rows()) {
            let terms = columns.iter().zip(values);
            *image = terms.fold(W::ZERO, |sum, (column, &value)| sum + value * x[column.get()]);
        }
        for (&image, (columns, values)) in images.iter().zip(rows()) {
            for (column, value) in columns.iter().zip(values) {
                out[column.get()] += value.conjugate() * image;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use sparsa_base::element::Complex64;

    use super::*;
    use crate::matrix::csr::CsrBuilder;

    /// Small integers make every sum exact. The rows have up to 12 entries, in a band or all over.
    #[test]
    fn it_is_the_two_products_in_any_number_of_shares() -> Result<()> {
        let (ctx, width) = (Context::default(), 30_000);
        let number = |k: usize| Complex64::new((k % 7) as f64 - 3.0, (k % 5) as f64);
        for (height, gap, shares) in [(0, 1, 1), (9, 1, 1), (50_000, 1, 8), (50_000, 2400, 2)] {
            let mut rows = CsrBuilder::new(0)?;
            for row in 0..height {
                let first = row / 2 % (width - 12 * gap);
                rows.push((0..row * 5 % 13).map(|k| (first + k * gap, number(row + k))))?;
            }
            let (matrix, x): (_, Vec<_>) =
                (rows.finish(&ctx, width)?, (0..width).map(number).collect());
            let (mut image, mut expected) = (memory::zeroed(height)?, memory::zeroed(width)?);
            matrix.apply(&ctx, &x, &mut image)?;
            matrix.adjoint(&ctx)?.apply(&ctx, &image, &mut expected)?;

            let (mut normal, mut found) = (Normal::new(&ctx, &matrix)?, memory::zeroed(width)?);
            normal.multiply(&ctx, &expected)?;
            normal.multiply(&ctx, &x)?;
            for (start, out) in (0..).step_by(1000).zip(found.chunks_mut(1000)) {
                normal.read(start..start + 1000, out);
            }
            assert_eq!((normal.0.len(), found == expected), (shares, true));
        }
        Ok(())
    }
}
