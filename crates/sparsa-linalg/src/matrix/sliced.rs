//! A sliced diagonal format, eight rows to a slice, for many matrix-vector products.
//!
//! With short rows, a CSR product waits on each column index and each row's end. The rows of a grid
//! lie on a few diagonals, so a slice needs only one index and one vector instruction per diagonal.
//! Gaps are filled with zeros, so an infinity or NaN in the vector may reach more rows than it
//! would in CSR.

use std::ops::Range;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::pattern::Lanes;
use sparsa_base::{memory, with_indices};
use sparsa_core::field::Field;

use super::vectors::BLOCK;

/// The number of rows in a slice.
const HEIGHT: usize = 8;
/// The fraction of the entries that must lie in slices. The other entries are slower than in plain
/// CSR.
const COVERED: f64 = 0.8;

/// The slices of [`BLOCK`] rows.
struct Block<W> {
    /// The number of diagonals of each slice, or 0 for a slice that stays in CSR.
    widths: Vec<usize>,
    /// The first column of each diagonal. `values` has the diagonal's values.
    starts: Vec<usize>,
    values: Vec<[W; HEIGHT]>,
    /// How many of the matrix's entries these slices hold.
    entries: usize,
}

pub(crate) struct Sliced<W>(Vec<Block<W>>);

impl<W: Field> Sliced<W> {
    /// Converts a CSR matrix. `None` if too few entries lie on diagonals, or for complex values,
    /// which gain nothing.
    pub fn new(ctx: &Context, lanes: &Lanes, values: &[W]) -> Result<Option<Self>> {
        if W::DTYPE.is_complex() {
            return Ok(None);
        }
        let block = |number: usize| {
            let rows = number * BLOCK..lanes.count().min((number + 1) * BLOCK);
            with_indices!(lanes.indices(), columns => Block::new(lanes, (columns, values), rows))
        };
        let shares = ctx.split(lanes.count().div_ceil(BLOCK), lanes.len());
        let blocks = ctx.map(shares, |share| share.map(block).collect::<Result<Vec<_>>>())?;
        let blocks: Vec<_> = blocks.into_iter().flatten().collect();
        let entries: usize = blocks.iter().map(|block| block.entries).sum();
        Ok((entries as f64 > COVERED * lanes.len() as f64).then_some(Self(blocks)))
    }

    /// The number of stored values, including the zeros in gaps.
    pub fn len(&self) -> usize {
        self.0.iter().map(|block| HEIGHT * block.values.len()).sum()
    }

    /// Computes one `block` of the rows of `A x`. `lanes` and `values` are the CSR matrix that was
    /// converted.
    pub fn multiply(
        &self,
        ctx: &Context,
        (lanes, values): (&Lanes, &[W]),
        block: Range<usize>,
        x: &[W],
        out: &mut [W],
    ) {
        let own = &self.0[block.start / BLOCK];
        let by_rows = |first: usize, out: &mut [W]| {
            with_indices!(lanes.indices(), columns => for (row, out) in (first..).zip(out) {
                let terms = columns[lanes.range(row)].iter().zip(&values[lanes.range(row)]);
                *out = terms.fold(W::ZERO, |sum, (column, &value)| sum + value * x[column.get()]);
            });
        };
        ctx.isa.run(
            #[inline(always)]
            || {
                let mut diagonals = own.starts.iter().zip(&own.values);
                for (slice, (&width, out)) in
                    own.widths.iter().zip(out.chunks_mut(HEIGHT)).enumerate()
                {
                    if width == 0 {
                        by_rows(block.start + slice * HEIGHT, out);
                        continue;
                    }
                    let mut sums = [W::ZERO; HEIGHT];
                    for (&start, values) in diagonals.by_ref().take(width) {
                        let x = &x[start..start + HEIGHT];
                        (0..HEIGHT).for_each(|k| sums[k] += values[k] * x[k]);
                    }
                    out.copy_from_slice(&sums);
                }
            },
        );
    }
}

impl<W: Field> Block<W> {
    fn new<I: Index>(
        lanes: &Lanes,
        (columns, values): (&[I], &[W]),
        rows: Range<usize>,
    ) -> Result<Self> {
        let widths = vec![0; rows.len().div_ceil(HEIGHT)];
        let mut block = Self { widths, starts: Vec::new(), values: Vec::new(), entries: 0 };
        let mut starts = Vec::new();
        for slice in 0..rows.len() / HEIGHT {
            let rows: [_; HEIGHT] =
                std::array::from_fn(|k| lanes.range(rows.start + slice * HEIGHT + k));
            if !list_diagonals(rows.clone().map(|row| &columns[row]), lanes.extent(), &mut starts) {
                continue;
            }
            let end = block.values.len();
            memory::reserve(&mut block.starts, starts.len())?;
            memory::reserve(&mut block.values, starts.len())?;
            block.values.resize(end + starts.len(), [W::ZERO; HEIGHT]);
            for (k, row) in rows.into_iter().enumerate() {
                let mut place = 0;
                block.entries += row.len();
                for entry in row {
                    while starts[place] + k < columns[entry].get() {
                        place += 1;
                    }
                    block.values[end + place][k] = values[entry];
                }
            }
            block.widths[slice] = starts.len();
            block.starts.append(&mut starts);
        }
        block.values.shrink_to_fit();
        Ok(block)
    }
}

/// Writes the first column of each diagonal of these rows to `starts`. Returns false if over a
/// third of the slice would be gaps, if a diagonal would pass the last column (`extent`), or if a
/// row is not sorted.
fn list_diagonals<I: Index>(rows: [&[I]; HEIGHT], extent: usize, starts: &mut Vec<usize>) -> bool {
    let mean = rows.iter().map(|row| row.len()).sum::<usize>().div_ceil(HEIGHT);
    // The bound for long rows keeps the insertions from taking quadratic time.
    let most = mean + (mean / 2).min(32);
    starts.clear();
    rows.iter().enumerate().all(|(k, columns)| {
        let mut place = 0;
        columns.is_sorted_by(|a, b| a.get() < b.get())
            && columns.iter().all(|column| {
                let Some(start) = column.get().checked_sub(k) else { return false };
                place += starts[place..].iter().take_while(|&&known| known < start).count();
                if starts.get(place) != Some(&start) {
                    starts.insert(place, start);
                }
                starts.len() <= most && start + HEIGHT <= extent
            })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matrix::csr::CsrBuilder;

    /// Small integers make every sum exact. The bands have gaps, empty rows and rows with a stray
    /// entry.
    #[test]
    fn it_gives_the_plain_product_and_takes_only_what_lies_on_diagonals() -> Result<()> {
        let (ctx, number) =
            (Context { grain: 64, ..Context::default() }, |k: usize| (k % 7) as f64 - 3.0);
        for (order, stride, is_sliced) in
            [(0, 1, false), (7, 1, false), (1024, 1, true), (3003, 1, true), (3003, 5, false)]
        {
            let mut rows = CsrBuilder::new(0)?;
            for row in 0..order {
                let band = [0usize, 29, 30, 31, 60]
                    .map(|offset| (row * stride % order + offset).wrapping_sub(30));
                let mut columns: Vec<_> =
                    band.into_iter().filter(|&j| j < order && (j + 2 * row) % 11 != 0).collect();
                columns.extend((row % 97 == 0).then_some(row / 2));
                columns.sort_unstable();
                columns.dedup();
                rows.push(
                    columns.into_iter().filter(|_| row % 300 > 9).map(|j| (j, number(row + 3 * j))),
                )?;
            }
            let (plain, x): (_, Vec<_>) =
                (rows.finish(&ctx, order)?, (0..order).map(number).collect());
            let (mut expected, mut found) = (vec![0.0; order], vec![f64::NAN; order]);
            let form = plain.quadratic_form(&ctx, &x, &mut expected)?;

            let sliced = plain.sliced(&ctx)?;
            assert_eq!(sliced.stored_values() > sliced.values.len(), is_sliced);
            assert_eq!((sliced.quadratic_form(&ctx, &x, &mut found)?, &found), (form, &expected));
            found.fill(f64::NAN);
            sliced.apply(&ctx, &x, &mut found)?;
            assert_eq!(found, expected);
        }
        Ok(())
    }
}
