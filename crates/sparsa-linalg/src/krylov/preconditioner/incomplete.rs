//! Incomplete factorisations as preconditioners: IC(0), and LU with a drop tolerance (Saad's ILUT).

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::indices::Index;
use sparsa_base::{memory, with_indices};
use sparsa_core::field::Field;

use super::{ApproximateInverse, Precondition, Setup};
use crate::matrix::csr::{Csr, CsrBuilder};
use crate::matrix::elimination::FixedPatternLu;
use crate::matrix::vectors::copy;

/// ILUT drops an entry below this fraction of the root mean square of its row.
const DROP: f64 = 1e-3;
/// In each triangle, ILUT keeps at most this many entries per entry of the original row, plus a
/// few.
const FILL: usize = 2;
/// A row of `U` counts as dense if it is this many times longer than what the current row may keep.
const DENSE_RATIO: usize = 64;

/// Incomplete Cholesky without fill.
#[derive(Debug, PartialEq)]
pub(crate) struct IncompleteCholesky;

/// ILUT, or [`IncompleteCholesky`] under a Hermitian method.
#[derive(Debug, PartialEq)]
pub(crate) struct IncompleteLu;

impl<T: Field> Precondition<T> for IncompleteCholesky {
    fn set_up(&self, setup: Setup<T>) -> Result<Box<dyn ApproximateInverse<T::Double>>> {
        Ok(Box::new(
            IncompleteFactors::cholesky(setup.ctx, setup.matrix)?.ok_or_else(setup.not_definite)?,
        ))
    }

    fn needs_definite(&self, _: bool) -> bool {
        true
    }
}

impl<T: Field> Precondition<T> for IncompleteLu {
    fn set_up(&self, setup: Setup<T>) -> Result<Box<dyn ApproximateInverse<T::Double>>> {
        if setup.is_hermitian {
            return IncompleteCholesky.set_up(setup);
        }
        Ok(Box::new(IncompleteFactors::lu(setup.ctx, setup.matrix)?))
    }

    fn needs_definite(&self, is_hermitian: bool) -> bool {
        is_hermitian
    }
}

/// Incomplete factors `L D U`. The unit diagonals are not stored, and `D` is stored inverted.
struct IncompleteFactors<W> {
    lower: Csr<W>,
    upper: Csr<W>,
    inverses: Vec<W>,
}

impl<W: Field> IncompleteFactors<W> {
    /// IC(0) of a Hermitian matrix whose diagonal is positive in every nonzero row. If a pivot is
    /// not positive, it restarts with a larger diagonal shift (Manteuffel). `None` if no shift
    /// helps.
    fn cholesky(ctx: &Context, matrix: &Csr<W>) -> Result<Option<Self>> {
        let is_zero = |row: usize| matrix.row(row).all(|entry| entry.1 == W::ZERO);
        if (0..matrix.shape()[0]).any(is_zero) {
            // A zero row, such as an isolated vertex of a graph, gets a pivot of 1.
            let mut rows = CsrBuilder::new(matrix.values.len())?;
            for row in 0..matrix.shape()[0] {
                if is_zero(row) {
                    rows.push([(row, W::one())])?
                } else {
                    rows.push(matrix.row(row))?
                }
            }
            return Self::cholesky(ctx, &rows.finish(ctx, matrix.shape()[1])?);
        }
        let Some(triangles) = FixedPatternLu::new(matrix.lanes())? else { return Ok(None) };
        for shift in std::iter::once(0.0).chain((0..20).map(|k| 1e-3 * 3f64.powi(k))) {
            let mut values = copy(&matrix.values)?;
            triangles.pivots.iter().for_each(|&at| values[at] = values[at].scaled(1.0 + shift));
            triangles.eliminate(ctx, &mut values)?;
            if !triangles
                .pivots
                .iter()
                .all(|&at| values[at].real() > 1e-8 * matrix.values[at].size())
            {
                continue;
            }
            let (lanes, mut lower) = (matrix.lanes(), CsrBuilder::new(values.len() / 2)?);
            for (row, &at) in triangles.pivots.iter().enumerate() {
                lower.push(
                    (lanes.range(row).start..at)
                        .map(|entry| (lanes.indices().at(entry), values[entry])),
                )?;
            }
            let inverses = memory::collected(
                triangles.pivots.iter().map(|&at| values[at].real().recip().cast()),
            )?;
            let lower = lower.finish(ctx, lanes.extent())?;
            return Ok(Some(Self { upper: lower.adjoint(ctx)?, lower, inverses }));
        }
        Ok(None)
    }

    /// ILUT. A pivot that is too small is enlarged, so the factorisation never breaks down.
    fn lu(ctx: &Context, matrix: &Csr<W>) -> Result<Self> {
        let order = matrix.shape()[0];
        let (mut lower, mut upper) =
            (CsrBuilder::new(matrix.values.len())?, CsrBuilder::<W>::new(matrix.values.len())?);
        let (mut work, mut met, mut inverses) = (
            memory::zeroed::<W>(order)?,
            memory::zeroed::<usize>(order)?,
            memory::reserved::<W>(order)?,
        );
        // Each of these lists holds a column at most once.
        let (mut waiting, mut later, mut kept) = (
            BinaryHeap::from(memory::reserved(order)?),
            memory::reserved(order)?,
            memory::reserved(order)?,
        );
        for row in 0..order {
            if row % 1024 == 0 {
                ctx.check_interrupt()?;
            }
            let len = matrix.lanes().range(row).len();
            let size = (matrix.row(row).map(|entry| entry.1.size().powi(2)).sum::<f64>()
                / len.max(1) as f64)
                .sqrt();
            let (least, most) = (DROP * size, FILL * len + 8);
            (work[row], met[row]) = (W::ZERO, row + 1);
            // As a closure this is not inlined, which costs a third of the time.
            macro_rules! add {
                ($column:expr, $value:expr) => {
                    if std::mem::replace(&mut met[$column], row + 1) == row + 1 {
                        work[$column] += $value;
                    } else {
                        work[$column] = $value;
                        if $column < row {
                            waiting.push(Reverse($column))
                        } else {
                            later.push($column)
                        }
                    }
                };
            }
            for (column, value) in matrix.row(row) {
                add!(column, value);
            }
            while let Some(Reverse(earlier)) = waiting.pop() {
                let value = work[earlier];
                if value.size() > least {
                    kept.push(earlier);
                    let rest = upper.starts[earlier]..upper.starts[earlier + 1];
                    let (columns, values) = (&upper.columns[rest.clone()], &upper.values[rest]);
                    if columns.len() / DENSE_RATIO > most {
                        // A dense row would fill every row that it meets, so it updates only stored
                        // entries.
                        for at in
                            matrix.row(row).filter_map(|entry| columns.binary_search(&entry.0).ok())
                        {
                            work[columns[at]] -= value * values[at];
                        }
                        continue;
                    }
                    for (&column, &own) in columns.iter().zip(values) {
                        add!(column, -value * own);
                    }
                }
            }
            let floor = if size > 0.0 { 1e-3 * least } else { 1.0 };
            let inverse = W::one().over(if work[row].size() > floor {
                work[row]
            } else {
                (1e3 * floor).cast()
            });
            later.retain(|&column| work[column].size() > least);
            for columns in [&mut kept, &mut later] {
                if columns.len() > most {
                    columns.select_nth_unstable_by(most, |&a, &b| {
                        work[b].size().total_cmp(&work[a].size())
                    });
                    columns.truncate(most);
                }
                columns.sort_unstable();
            }
            lower.push(kept.drain(..).map(|column| (column, work[column] * inverses[column])))?;
            upper.push(later.drain(..).map(|column| (column, work[column] * inverse)))?;
            inverses.push(inverse);
        }
        Ok(Self { lower: lower.finish(ctx, order)?, upper: upper.finish(ctx, order)?, inverses })
    }
}

impl<W: Field> ApproximateInverse<W> for IncompleteFactors<W> {
    fn adjoint(&self, ctx: &Context) -> Result<Box<dyn ApproximateInverse<W>>> {
        let inverses = memory::collected(self.inverses.iter().map(|inverse| inverse.conjugate()))?;
        let (lower, upper) = (self.upper.adjoint(ctx)?, self.lower.adjoint(ctx)?);
        Ok(Box::new(Self { lower, upper, inverses }))
    }

    fn stored_values(&self) -> usize {
        self.lower.values.len() + self.upper.values.len() + self.inverses.len()
    }

    fn apply(&self, _: &Context, _: &Csr<W>, _: &mut [Vec<W>], b: &[W], x: &mut [W]) -> Result<()> {
        // Each sum takes the column next to the diagonal last, since its unknown has only just been
        // computed.
        let lanes = self.lower.lanes();
        with_indices!(lanes.indices(), columns => for (row, &b) in b.iter().enumerate() {
            let range = lanes.range(row);
            x[row] = columns[range.clone()].iter().zip(&self.lower.values[range]).fold(b, |rest, (j, &a)| rest - a * x[j.get()]);
        });
        let lanes = self.upper.lanes();
        with_indices!(lanes.indices(), columns => for (row, &inverse) in self.inverses.iter().enumerate().rev() {
            let range = lanes.range(row);
            x[row] = columns[range.clone()].iter().zip(&self.upper.values[range]).rfold(x[row] * inverse, |rest, (j, &a)| rest - a * x[j.get()]);
        });
        Ok(())
    }
}
