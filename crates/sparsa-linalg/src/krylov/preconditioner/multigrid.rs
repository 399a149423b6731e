//! Algebraic multigrid by smoothed aggregation (Vaněk, Mandel and Brezina): one V-cycle with
//! Chebyshev smoothing.
//!
//! The near-null space is assumed to be the constant vectors, which suits scalar elliptic
//! equations.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, scramble};
use sparsa_factor::Dense;

use super::jacobi::inverse_diagonal;
use super::{ApproximateInverse, Precondition, Setup};
use crate::matrix::csr::{Csr, CsrBuilder};
use crate::matrix::error::out_of_memory;
use crate::matrix::vectors::{add, combine, copy, sweep};

/// A level of at most this order is inverted densely.
const COARSEST: usize = 120;
/// A connection is strong if it exceeds this fraction of the strongest in its row.
const STRENGTH: f64 = 0.25;
/// A connection is weak below this fraction of the geometric mean of its two diagonal entries. That
/// makes all connections of a penalty row weak.
const NEGLIGIBLE: f64 = 1e-4;
/// The smoother damps the eigenvalues above this fraction of the largest.
const SMOOTHED: f64 = 1.0 / 8.0;
/// A prolongation is left unsmoothed if the Galerkin product would need more than this many terms
/// per entry of the finest matrix.
const MOST_TERMS: usize = 60;
const FREE: usize = usize::MAX;

struct Level<W> {
    /// The matrix of this level. `None` on the finest level, whose matrix the iteration holds.
    matrix: Option<Csr<W>>,
    /// `D⁻¹` divided by a bound on the eigenvalues of `D⁻¹ A`, where `D` is the diagonal.
    scales: Vec<W>,
    /// The prolongation from the next coarser level, and its adjoint, the restriction.
    transfer: Option<[Csr<W>; 2]>,
    /// The dense, row-major inverse, on the coarsest level if that is small.
    inverse: Option<Vec<W>>,
}

/// The levels, from the finest to the coarsest.
struct Multigrid<W>(Vec<Level<W>>);

/// One V-cycle of smoothed-aggregation multigrid.
#[derive(Debug, PartialEq)]
pub(crate) struct SmoothedAggregation;

impl<T: Field> Precondition<T> for SmoothedAggregation {
    fn set_up(&self, setup: Setup<T>) -> Result<Box<dyn ApproximateInverse<T::Double>>> {
        Ok(Box::new(Multigrid::new(setup.ctx, setup.matrix, T::EPSILON)?))
    }

    fn needs_definite(&self, is_hermitian: bool) -> bool {
        is_hermitian
    }
}

/// A bound on the eigenvalues of `scales · matrix`: Gershgorin's, or a few steps of the power
/// method with a margin.
fn spectral_bound<W: Field>(ctx: &Context, matrix: &Csr<W>, scales: &[W]) -> Result<f64> {
    let sure = matrix
        .row_sizes()?
        .iter()
        .zip(scales)
        .fold(0.0, |most, (size, scale)| (size * scale.modulus()).max(most));
    if sure <= 2.0 + 1e-9 && matrix.values.len() < 8 * scales.len() {
        return Ok(sure.max(1.0));
    }
    let (mut x, mut y, mut ratio) =
        (memory::zeroed::<W>(scales.len())?, memory::zeroed(scales.len())?, 1.0);
    scramble(&mut x);
    for _ in 0..12 {
        matrix.apply(ctx, &x, &mut y)?;
        let [before, after] = sweep(ctx, y.len(), [&mut x], |block, [x]| {
            x.iter_mut().zip(&y[block.clone()]).zip(&scales[block]).fold(
                [W::ZERO; 2],
                |[before, after], ((x, &y), &scale)| {
                    let (old, weight) =
                        (std::mem::replace(x, (scale * y).scaled(1.0 / ratio)), 1.0 / scale.size());
                    [
                        before + (old * old.conjugate()).scaled(weight),
                        after + (*x * x.conjugate()).scaled(weight),
                    ]
                },
            )
        })?;
        ratio *= (after.real() / before.real()).sqrt();
    }
    Ok((1.15 * ratio).min(sure).max(1.0))
}

/// The matrix with its weak connections lumped into the diagonal.
fn filtered<W: Field>(ctx: &Context, matrix: &Csr<W>, inverses: &[W]) -> Result<Csr<W>> {
    let roots = memory::collected(inverses.iter().map(|inverse| inverse.size().sqrt()))?;
    let mut rows = CsrBuilder::new(matrix.values.len() + roots.len())?;
    for row in 0..roots.len() {
        let strength = |&(column, value): &(usize, W)| {
            if column == row { 0.0 } else { value.size() * roots[column] }
        };
        let least = STRENGTH * matrix.row(row).fold(0.0, |most, entry| strength(&entry).max(most));
        let least = least.max(NEGLIGIBLE / roots[row]);
        let is_strong = |entry: &(usize, W)| strength(entry) > least;
        let lumped = matrix
            .row(row)
            .filter(|entry| !is_strong(entry))
            .fold(W::ZERO, |sum, entry| sum + entry.1);
        let kept = matrix.row(row).filter(|entry| entry.0 == row || is_strong(entry));
        rows.push(
            kept.map(|(column, value)| (column, if column == row { lumped } else { value })),
        )?;
    }
    rows.finish(ctx, roots.len())
}

/// The aggregate of each row that has a strong connection, and the number of aggregates.
fn aggregates<W: Field>(strong: &Csr<W>) -> Result<(Vec<usize>, usize)> {
    let order = strong.shape()[0];
    let (mut owners, mut count) = (memory::collected(std::iter::repeat_n(FREE, order))?, 0);
    let links = |row: usize| strong.row(row).filter(move |entry| entry.0 != row);
    for row in 0..order {
        if owners[row] == FREE
            && links(row).next().is_some()
            && links(row).all(|link| owners[link.0] == FREE)
        {
            owners[row] = count;
            links(row).for_each(|link| owners[link.0] = count);
            count += 1;
        }
    }
    let first = copy(&owners)?;
    for row in (0..order).filter(|&row| first[row] == FREE) {
        let taken = links(row).filter(|link| first[link.0] != FREE);
        owners[row] = taken
            .max_by(|a, b| a.1.size().total_cmp(&b.1.size()))
            .map_or(FREE, |link| first[link.0]);
    }
    Ok((owners, count))
}

/// The piecewise constant prolongation, smoothed by a Jacobi step with these `scales` if they are
/// given.
fn prolongation<W: Field>(
    ctx: &Context,
    strong: &Csr<W>,
    (owners, count): (&[usize], usize),
    scales: Option<&[W]>,
) -> Result<Csr<W>> {
    let (mut rows, mut terms) = (CsrBuilder::new(3 * owners.len())?, Vec::<(usize, W)>::new());
    for (row, &owner) in owners.iter().enumerate() {
        memory::reserve(&mut terms, strong.lanes().range(row).len() + 1)?;
        terms.extend((owner != FREE).then_some((owner, W::one())));
        if let Some(scales) = scales {
            let factor = scales[row].scaled(-4.0 / 3.0);
            terms.extend(
                strong
                    .row(row)
                    .map(|(column, value)| (owners[column], factor * value))
                    .filter(|term| term.0 != FREE),
            );
        }
        terms.sort_by_key(|term| term.0);
        rows.push(
            terms
                .chunk_by(|a, b| a.0 == b.0)
                .map(|same| (same[0].0, same.iter().fold(W::ZERO, |sum, term| sum + term.1))),
        )?;
        terms.clear();
    }
    rows.finish(ctx, count)
}

/// Zeroes each row whose 1-norm is at most its `noise`. An aggregate that covers a whole component
/// of a Neumann problem gives such a row, and its inverse would swamp the rest.
fn clear_noise<W: Field>(matrix: &mut Csr<W>, noise: &[f64]) -> Result<()> {
    for (row, size) in matrix.row_sizes()?.into_iter().enumerate() {
        if size <= noise[row] {
            let entries = matrix.lanes().range(row);
            matrix.values[entries].fill(W::ZERO);
        }
    }
    Ok(())
}

/// The dense inverse by Gauss–Jordan elimination. The diagonal is scaled to 1 and then increased a
/// little, since the matrix may be singular.
fn inverted<W: Field>(matrix: &Csr<W>, inverse_diagonal: &[W]) -> Result<Vec<W>> {
    let order = matrix.shape()[0];
    let scales: Vec<_> = inverse_diagonal.iter().map(|inverse| inverse.size().sqrt()).collect();
    let mut work = memory::zeroed::<W>(2 * order * order)?;
    for (row, own) in work.chunks_exact_mut(2 * order).enumerate() {
        matrix
            .row(row)
            .for_each(|(column, value)| own[column] = value.scaled(scales[row] * scales[column]));
        let raised: f64 = if own.iter().all(|&value| value == W::ZERO) { 1.0 } else { 2e-10 };
        (own[row], own[order + row]) =
            (own[row] + raised.copysign(own[row].real()).cast(), scales[row].cast());
    }
    let mut rows: Vec<_> = work.chunks_exact_mut(2 * order).collect();
    for k in 0..order {
        let best = (k..order)
            .max_by(|&a, &b| rows[a][k].size().total_cmp(&rows[b][k].size()))
            .unwrap_or(k);
        rows.swap(k, best);
        let pivot: Vec<_> = rows[k].iter().map(|value| value.over(rows[k][k])).collect();
        for row in &mut rows {
            let factor = -row[k];
            add(row, factor, &pivot);
        }
        rows[k].copy_from_slice(&pivot);
    }
    memory::collected(
        (0..order * order).map(|k| rows[k / order][order + k % order].scaled(scales[k / order])),
    )
}

impl<W: Field> Multigrid<W> {
    /// Builds the hierarchy. `precision` is the machine epsilon of the user's dtype.
    fn new(ctx: &Context, finest: &Csr<W>, precision: f64) -> Result<Self> {
        let (mut levels, mut own, mut noise) = (Vec::new(), None, finest.row_sizes()?);
        noise.iter_mut().for_each(|size| *size *= 4.0 * precision);
        loop {
            ctx.check_interrupt()?;
            let matrix = own.as_ref().unwrap_or(finest);
            let (order, mut scales) = (matrix.shape()[0], inverse_diagonal(matrix)?);
            if order <= COARSEST {
                let inverse = Some(inverted(matrix, &scales)?);
                levels.push(Level { matrix: own, scales, transfer: None, inverse });
                return Ok(Self(levels));
            }
            let (strong, bound) =
                (filtered(ctx, matrix, &scales)?, spectral_bound(ctx, matrix, &scales)?);
            scales.iter_mut().for_each(|scale| *scale = scale.scaled(1.0 / bound));
            let (owners, count) = aggregates(&strong)?;
            if count == 0 {
                levels.push(Level { matrix: own, scales, transfer: None, inverse: None });
                return Ok(Self(levels));
            }
            let mut up = prolongation(ctx, &strong, (&owners, count), Some(&scales))?;
            // Around the high-degree vertices of a graph, smoothing would fill the coarse matrix.
            let len = |row: usize| up.lanes().range(row).len();
            let terms = (0..order)
                .map(|row| len(row) * matrix.row(row).map(|entry| len(entry.0)).sum::<usize>());
            if terms.sum::<usize>() > MOST_TERMS * finest.values.len() {
                up = prolongation(ctx, &strong, (&owners, count), None)?;
            }
            let down = up.adjoint(ctx)?;
            let mut coarse = down.times(ctx, &matrix.times(ctx, &up)?)?;
            let restricted =
                |row| down.row(row).map(|(fine, weight)| weight.size().powi(2) * noise[fine]).sum();
            noise = memory::collected((0..count).map(restricted))?;
            clear_noise(&mut coarse, &noise)?;
            levels.push(Level {
                matrix: own.replace(coarse),
                scales,
                transfer: Some([up, down]),
                inverse: None,
            });
        }
    }
}

impl<W: Field> ApproximateInverse<W> for Multigrid<W> {
    fn adjoint(&self, ctx: &Context) -> Result<Box<dyn ApproximateInverse<W>>> {
        let levels = self.0.iter().map(|level| {
            let order = level.scales.len();
            let transfer = level
                .transfer
                .as_ref()
                .map(|[up, down]| Result::<_>::Ok([down.adjoint(ctx)?, up.adjoint(ctx)?]));
            Ok(Level {
                matrix: level.matrix.as_ref().map(|matrix| matrix.adjoint(ctx)).transpose()?,
                scales: memory::collected(level.scales.iter().map(|scale| scale.conjugate()))?,
                transfer: transfer.transpose()?,
                inverse: level.inverse.as_ref().map(|own| {
                    (0..own.len()).map(|k| own[k % order * order + k / order].conjugate()).collect()
                }),
            })
        });
        Ok(Box::new(Self(levels.collect::<Result<_>>()?)))
    }

    fn stored_values(&self) -> usize {
        let matrices = self
            .0
            .iter()
            .flat_map(|level| level.matrix.iter().chain(level.transfer.iter().flatten()));
        matrices.map(|matrix| matrix.values.len()).sum()
    }

    /// Four vectors for each level: two of its own order, and two of the next level's.
    fn workspace(&self) -> Result<Vec<Vec<W>>> {
        let sizes = self.0.iter().map(|level| {
            [level.scales.len(), level.transfer.as_ref().map_or(0, |[up, _]| up.shape()[1])]
        });
        sizes.flat_map(|[own, next]| [own, own, next, next]).map(memory::zeroed).collect()
    }

    fn apply(
        &self,
        ctx: &Context,
        finest: &Csr<W>,
        workspace: &mut [Vec<W>],
        b: &[W],
        x: &mut [W],
    ) -> Result<()> {
        cycle(ctx, &self.0, finest, workspace.as_chunks_mut().0, b, x)
    }
}

/// One V-cycle from the first of `levels` down, starting from `x = 0`.
fn cycle<W: Field>(
    ctx: &Context,
    levels: &[Level<W>],
    finest: &Csr<W>,
    workspace: &mut [[Vec<W>; 4]],
    b: &[W],
    x: &mut [W],
) -> Result<()> {
    let (level, len) = (&levels[0], b.len());
    if let Some(inverse) = &level.inverse {
        let dense = |values, shape: [usize; 2]| Dense {
            values,
            shape,
            stride: shape[1],
            transposed: false,
        };
        return W::product(dense(inverse, [len; 2]), dense(b, [len, 1]), x)
            .map_err(out_of_memory(len));
    }
    let Some(([product, change, coarse_b, coarse_x], deeper)) = workspace.split_first_mut() else {
        return Ok(());
    };
    let matrix = level.matrix.as_ref().unwrap_or(finest);
    // Two Jacobi steps, with the Chebyshev weights for the range of eigenvalues that must be
    // damped.
    let weights =
        [1.0, -1.0].map(|sign| 2.0 / (1.0 + SMOOTHED + sign * (1.0 - SMOOTHED) * 0.5f64.sqrt()));
    let smooth = |x: &mut [W], product: &mut [W], weight: f64| {
        matrix.apply(ctx, x, product)?;
        sweep(ctx, len, [x], |block, [x]| {
            let terms =
                b[block.clone()].iter().zip(&product[block.clone()]).zip(&level.scales[block]);
            x.iter_mut().zip(terms).for_each(|(x, ((&b, &product), &scale))| {
                *x += (scale * (b - product)).scaled(weight)
            });
            []
        })
    };
    sweep(ctx, len, [&mut *x], |block, [x]| {
        x.iter_mut()
            .zip(&b[block.clone()])
            .zip(&level.scales[block])
            .for_each(|((x, &b), &scale)| *x = (scale * b).scaled(weights[0]));
        []
    })?;
    smooth(x, product, weights[1])?;
    if let Some([up, down]) = &level.transfer {
        matrix.apply(ctx, x, product)?;
        combine(ctx, product, -W::one(), &[(W::one(), b)])?;
        down.apply(ctx, product, coarse_b)?;
        cycle(ctx, &levels[1..], finest, deeper, coarse_b, coarse_x)?;
        up.apply(ctx, coarse_x, change)?;
        combine(ctx, x, W::one(), &[(W::one(), change)])?;
    }
    weights.into_iter().try_for_each(|weight| smooth(x, product, weight).map(drop))
}
