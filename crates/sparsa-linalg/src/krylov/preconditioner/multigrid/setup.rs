//! Builds the levels, from the finest down.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, largest, scramble};

use super::Level;
use super::aggregation::{aggregates, condensed, filtered};
use super::cycle::Smoother;
use super::prolongation::{Modes, Tentative};
use crate::krylov::preconditioner::jacobi::inverse_diagonal;
use crate::matrix::csr::Csr;
use crate::matrix::vectors::{add, sweep};

/// A level of at most this order is inverted densely.
const COARSEST: usize = 120;
/// A connection is strong if it exceeds this fraction of the strongest in its row: between scalars, and
/// between nodes.
const STRENGTHS: [f64; 2] = [0.2, 0.03];
/// A prolongation is left unsmoothed if the Galerkin product would need more than this many terms
/// per entry of the finest matrix and square of a node's unknowns.
const MOST_TERMS: usize = 60;

/// Turns the `inverses` of the diagonal into the scales of a smoother.
///
/// A row that is not diagonally dominant is damped until Gershgorin's bound is 2, so that a few bad elements
/// do not weaken the smoothing of all. With `has_units`, that is judged at a unit diagonal.
fn damp<W: Field>(
    ctx: &Context,
    matrix: &Csr<W>,
    inverses: &mut [W],
    has_units: bool,
) -> Result<()> {
    let discs = if has_units {
        let roots = memory::collected(inverses.iter().map(|inverse| inverse.modulus().sqrt()))?;
        matrix.per_row(ctx, |row| {
            roots[row] * matrix.row(row).map(|own| own.1.modulus() * roots[own.0]).sum::<f64>()
        })?
    } else {
        matrix.per_row(ctx, |row| inverses[row].modulus() * matrix.row_size(row))?
    };
    inverses
        .iter_mut()
        .zip(&discs)
        .for_each(|(scale, disc)| *scale = scale.scaled(2.0 / disc.max(2.0)));
    let sure = largest(&discs).clamp(1.0, 2.0);
    // For the short rows of a scalar equation, the bound is nearly attained.
    let is_sharp = !has_units && matrix.values.len() < 20 * inverses.len();
    let bound =
        if is_sharp { sure } else { estimated_radius(ctx, matrix, inverses)?.clamp(1.0, sure) };
    inverses.iter_mut().for_each(|scale| *scale = scale.scaled(bound.recip()));
    Ok(())
}

/// The spectral radius of `scales · matrix`, by a few steps of the power method with a margin.
fn estimated_radius<W: Field>(ctx: &Context, matrix: &Csr<W>, scales: &[W]) -> Result<f64> {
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
    Ok(if ratio.is_nan() { f64::INFINITY } else { 1.15 * ratio })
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

/// The levels. `precision` is the machine epsilon of the user's dtype.
pub(super) fn levels<W: Field>(
    ctx: &Context,
    finest: &Csr<W>,
    mut modes: Option<Modes<W>>,
    precision: f64,
) -> Result<Vec<Level<W>>> {
    let (mut levels, mut own, mut noise) =
        (Vec::new(), None, finest.per_row(ctx, |row| finest.row_size(row))?);
    noise.iter_mut().for_each(|size| *size *= 4.0 * precision);
    loop {
        ctx.check_interrupt()?;
        let matrix = own.as_ref().unwrap_or(finest);
        let (order, mut scales) = (matrix.shape()[0], inverse_diagonal(ctx, matrix)?);
        if order <= COARSEST {
            let inverse = Some(inverted(matrix, &scales)?);
            levels.push(Level {
                matrix: own,
                smoother: Smoother { scales, transfer: None },
                inverse,
            });
            return Ok(levels);
        }
        // Lumping would spoil any near-null vector but the constant one.
        let (mut strong, mut width) = (None, 1);
        let tentative = match &modes {
            Some(given) => {
                let nodes = condensed(ctx, matrix, &given.starts)?;
                let (owners, count) = aggregates(&filtered(
                    ctx,
                    &nodes,
                    &inverse_diagonal(ctx, &nodes)?,
                    STRENGTHS[1],
                )?)?;
                let (tentative, coarse) = Tentative::orthonormal(given, &owners, count)?;
                width = coarse.starts.windows(2).map(|node| node[1] - node[0]).fold(1, usize::max);
                modes = Some(coarse);
                tentative
            }
            None => {
                let (owners, count) =
                    aggregates(strong.insert(filtered(ctx, matrix, &scales, STRENGTHS[0])?))?;
                Tentative::constant(owners, count)?
            }
        };
        let count = tentative.columns();
        damp(ctx, matrix, &mut scales, modes.is_some())?;
        if count == 0 || 10 * count > 9 * order {
            levels.push(Level {
                matrix: own,
                smoother: Smoother { scales, transfer: None },
                inverse: None,
            });
            return Ok(levels);
        }
        let mut up = tentative.smoothed(ctx, Some((strong.as_ref().unwrap_or(matrix), &scales)))?;
        drop(strong);
        // Around the high-degree vertices of a graph, smoothing would fill the coarse matrix.
        let lanes = up.lanes();
        let len = |row: usize| lanes.range(row).len();
        let terms = ctx.map(matrix.lanes().split(ctx, 1), |share| {
            Ok(share
                .map(|row| len(row) * matrix.row(row).map(|entry| len(entry.0)).sum::<usize>())
                .sum::<usize>())
        })?;
        if terms.iter().sum::<usize>() > MOST_TERMS * width * width * finest.values.len() {
            up = tentative.smoothed(ctx, None)?;
        }
        let down = up.adjoint(ctx)?;
        let mut coarse = down.times(ctx, &matrix.times(ctx, &up)?)?;
        let restricted =
            |row| down.row(row).map(|(fine, weight)| weight.size().powi(2) * noise[fine]).sum();
        noise = down.per_row(ctx, restricted)?;
        clear_noise(&mut coarse, &noise)?;
        let smoother = Smoother { scales, transfer: Some([up, down]) };
        levels.push(Level { matrix: own.replace(coarse), smoother, inverse: None });
    }
}
