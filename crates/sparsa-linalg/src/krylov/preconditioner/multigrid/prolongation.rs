//! The prolongation, whose columns hold the near-null vectors on one aggregate each.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::{memory, with_indices};
use sparsa_core::field::{Field, dot, largest, norm};

use super::aggregation::FREE;
use crate::matrix::csr::Csr;
use crate::matrix::scaling::scale_for;
use crate::matrix::vectors::add;

/// A vector is dropped on an aggregate if the earlier ones leave less than this fraction of it.
const DEPENDENT: f64 = 1e-7;

/// The near-null vectors of a level, and its nodes.
pub(crate) struct Modes<W> {
    /// The row at which each node starts, and where the last ends.
    pub starts: Vec<usize>,
    /// The vectors, as the columns of a row-major array.
    vectors: Vec<W>,
}

impl<W: Field> Modes<W> {
    /// Without `vectors`, each unknown of a node gets a constant one. `None` stands for a single constant.
    pub fn new(order: usize, blocksize: usize, mut vectors: Vec<W>) -> Result<Option<Self>> {
        if vectors.is_empty() {
            if blocksize == 1 {
                return Ok(None);
            }
            let unit = |at: usize| f64::from(at / blocksize % blocksize == at % blocksize).cast();
            vectors = memory::collected((0..order * blocksize).map(unit))?;
        }
        let scale = scale_for(largest(&vectors));
        vectors.iter_mut().for_each(|value| *value = value.scaled(scale));
        Ok(Some(Self {
            starts: memory::collected((0..order / blocksize + 1).map(|node| node * blocksize))?,
            vectors,
        }))
    }
}

/// The prolongation before smoothing.
pub(super) struct Tentative<W> {
    /// The aggregate of each row.
    owners: Vec<usize>,
    /// The column at which each aggregate starts, and where the last ends.
    starts: Vec<usize>,
    /// The entries of each row, padded to `width`.
    values: Vec<W>,
    width: usize,
}

impl<W: Field> Tentative<W> {
    pub fn constant(owners: Vec<usize>, count: usize) -> Result<Self> {
        let values = memory::collected(std::iter::repeat_n(W::one(), owners.len()))?;
        Ok(Self { owners, starts: memory::collected(0..count + 1)?, values, width: 1 })
    }

    /// Orthonormalises the vectors on each aggregate of nodes. Their coefficients are the coarse vectors.
    pub fn orthonormal(
        modes: &Modes<W>,
        aggregates: &[usize],
        count: usize,
    ) -> Result<(Self, Modes<W>)> {
        let order = modes.starts[aggregates.len()];
        let (width, mut owners) = (modes.vectors.len() / order, memory::reserved(order)?);
        modes.starts[1..]
            .iter()
            .zip(aggregates)
            .for_each(|(&end, &owner)| owners.resize(end, owner));
        let mut rows = memory::gathered((0..order).filter(|&row| owners[row] != FREE))?;
        rows.sort_by_key(|&row| owners[row]);
        let (mut values, mut starts) =
            (memory::zeroed(order * width)?, memory::reserved(count + 1)?);
        let (mut vectors, mut basis) = (Vec::new(), Vec::new());
        starts.push(0);
        for own in rows.chunk_by(|&a, &b| owners[a] == owners[b]) {
            let first = vectors.len();
            memory::reserve(&mut basis, own.len() * width)?;
            memory::resize(&mut vectors, first + width * width, W::ZERO)?;
            for k in 0..width {
                let start = basis.len();
                basis.extend(own.iter().map(|&row| modes.vectors[row * width + k]));
                let (earlier, vector) = basis.split_at_mut(start);
                let (whole, rank) = (norm(vector), start / own.len());
                for (j, unit) in (0..2).flat_map(|_| earlier.chunks_exact(own.len()).enumerate()) {
                    let part = dot(unit, vector);
                    add(vector, -part, unit);
                    vectors[first + j * width + k] += part;
                }
                let left = norm(vector);
                if left > DEPENDENT * whole {
                    vector.iter_mut().for_each(|value| *value = value.scaled(left.recip()));
                    own.iter()
                        .zip(vector)
                        .for_each(|(&row, value)| values[row * width + rank] = *value);
                    vectors[first + rank * width + k] = left.cast();
                } else {
                    basis.truncate(start);
                }
            }
            vectors.truncate(first + basis.len() / own.len() * width);
            starts.push(vectors.len() / width);
            basis.clear();
        }
        let nodes = memory::collected(starts.iter().copied())?;
        Ok((Self { owners, starts, values, width }, Modes { starts: nodes, vectors }))
    }

    pub fn columns(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    /// The prolongation, after a Jacobi step with a matrix and its scales if they are given.
    pub fn smoothed(&self, ctx: &Context, smoother: Option<(&Csr<W>, &[W])>) -> Result<Csr<W>> {
        let Self { owners, starts, values, width } = self;
        let work = smoother.map_or(owners.len(), |own| own.0.values.len());
        Csr::by_rows(ctx, [owners.len(), self.columns()], work, &|share, rows| {
            let (mut sums, mut met) = (memory::zeroed::<W>(starts.len() * width)?, Vec::new());
            let mut latest = memory::collected(std::iter::repeat_n(FREE, starts.len()))?;
            for row in share {
                let mut add_row = |source: usize, factor: W| {
                    let owner = owners[source];
                    if owner != FREE {
                        met.extend(
                            (std::mem::replace(&mut latest[owner], row) != row).then_some(owner),
                        );
                        match width {
                            1 => sums[owner] += factor * values[source],
                            _ => add(
                                &mut sums[owner * width..][..*width],
                                factor,
                                &values[source * width..],
                            ),
                        }
                    }
                };
                add_row(row, W::one());
                if let Some((matrix, scales)) = smoother {
                    let (entries, factor) =
                        (matrix.lanes().range(row), scales[row].scaled(-4.0 / 3.0));
                    with_indices!(matrix.lanes().indices(), columns => {
                        let terms = columns[entries.clone()].iter().zip(&matrix.values[entries]);
                        terms.for_each(|(column, &value)| add_row(column.get(), factor * value));
                    });
                }
                met.sort_unstable();
                let places = met
                    .drain(..)
                    .flat_map(|owner| (starts[owner]..starts[owner + 1]).zip(owner * width..));
                rows.push(
                    places.map(|(column, at)| (column, std::mem::replace(&mut sums[at], W::ZERO))),
                )?;
            }
            Ok(())
        })
    }
}
