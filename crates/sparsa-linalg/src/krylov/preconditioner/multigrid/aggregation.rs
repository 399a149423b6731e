//! Which connections are strong, and the aggregates of nodes that follow from them.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::{memory, with_indices};
use sparsa_core::field::Field;

use crate::matrix::csr::Csr;
use crate::matrix::vectors::copy;

/// A connection is weak below this fraction of the geometric mean of its two diagonal entries. That
/// makes all connections of a penalty row weak.
const NEGLIGIBLE: f64 = 1e-4;
/// The aggregate of a node that has none.
pub(super) const FREE: usize = usize::MAX;

/// The matrix with its weak connections lumped into the diagonal. A strong one exceeds this `fraction`
/// of the strongest in its row.
pub(super) fn filtered<W: Field>(
    ctx: &Context,
    matrix: &Csr<W>,
    inverses: &[W],
    fraction: f64,
) -> Result<Csr<W>> {
    let (roots, lanes) =
        (memory::collected(inverses.iter().map(|inverse| inverse.size().sqrt()))?, matrix.lanes());
    Csr::by_rows(ctx, matrix.shape(), lanes.len(), &|share, rows| {
        with_indices!(lanes.indices(), columns => share.into_iter().try_for_each(|row| {
            let entries = columns[lanes.range(row)].iter().map(|own| own.get()).zip(matrix.values[lanes.range(row)].iter().copied());
            let strength = |&(column, value): &(usize, W)| f64::from(column != row) * value.size() * roots[column];
            let greatest = entries.clone().fold(0.0, |most, entry| strength(&entry).max(most));
            let least = (fraction * greatest).max(NEGLIGIBLE / roots[row]);
            let weak = entries.clone().map(|entry| entry.1.scaled(f64::from(strength(&entry) <= least)));
            let lumped = weak.fold(W::ZERO, |sum, value| sum + value);
            let kept = entries.filter(|entry| entry.0 == row || strength(entry) > least);
            rows.push(kept.map(|(column, value)| (column, if column == row { lumped } else { value })))
        }))
    })
}

/// The matrix on the nodes, whose rows start at `starts`. An entry is the norm of a block.
pub(super) fn condensed<W: Field>(
    ctx: &Context,
    matrix: &Csr<W>,
    starts: &[usize],
) -> Result<Csr<f64>> {
    let (count, lanes, mut nodes) =
        (starts.len() - 1, matrix.lanes(), memory::reserved(matrix.shape()[0])?);
    starts[1..].iter().enumerate().for_each(|(node, &end)| nodes.resize(end, node));
    Csr::by_rows(ctx, [count; 2], lanes.len(), &|share, rows| {
        let (mut sums, mut met) = (memory::zeroed::<f64>(count)?, Vec::new());
        with_indices!(lanes.indices(), columns => for node in share {
            let entries = lanes.offsets().at(starts[node])..lanes.offsets().at(starts[node + 1]);
            memory::reserve(&mut met, entries.len())?;
            for (column, value) in columns[entries.clone()].iter().zip(&matrix.values[entries]) {
                let other = nodes[column.get()];
                met.extend((sums[other] == 0.0).then_some(other));
                sums[other] += value.size().powi(2).max(f64::MIN_POSITIVE);
            }
            met.sort_unstable();
            rows.push(met.drain(..).map(|other| (other, std::mem::take(&mut sums[other]).sqrt())))?;
        });
        Ok(())
    })
}

/// The aggregate of each row that has a strong connection, and the number of aggregates.
pub(super) fn aggregates<W: Field>(strong: &Csr<W>) -> Result<(Vec<usize>, usize)> {
    let (lanes, order) = (strong.lanes(), strong.shape()[0]);
    let (mut owners, mut count) = (memory::collected(std::iter::repeat_n(FREE, order))?, 0);
    with_indices!(lanes.indices(), columns => {
        let links = |row: usize| lanes.range(row).map(|entry| (columns[entry].get(), entry)).filter(move |link| link.0 != row);
        for row in 0..order {
            if owners[row] == FREE && links(row).next().is_some() && links(row).all(|link| owners[link.0] == FREE) {
                owners[row] = count;
                links(row).for_each(|link| owners[link.0] = count);
                count += 1;
            }
        }
        let first = copy(&owners)?;
        for row in (0..order).filter(|&row| first[row] == FREE) {
            let taken = links(row).filter(|link| first[link.0] != FREE);
            let strongest = taken.max_by_key(|link| strong.values[link.1].size().to_bits());
            owners[row] = strongest.map_or(FREE, |link| first[link.0]);
        }
    });
    Ok((owners, count))
}
