//! Scales `R` and `C` that bring the entries of a rectangular `R B C` near 1, so that its rank does
//! not depend on the units of its rows and columns.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::Field;

use super::system::AugmentedSystem;
use crate::matrix::scaling::{exponent, scale_for};
use crate::matrix::vectors::copy;

/// The maximum number of CG steps for the Curtis–Reid scales.
const STEPS: usize = 200;
/// The Curtis–Reid scales may grow along a band, so they are chosen only if they bring this many
/// times more entries near 1.
const ADVANTAGE: f64 = 1.25;

/// The diagonal of `R` and then that of `C`, as powers of two. A row or column of zeros has the
/// scale 0.
pub(super) fn equilibrated<W: Field>(
    ctx: &Context,
    system: AugmentedSystem<W>,
) -> Result<Vec<f64>> {
    let (rows, order) = (system.rows(), system.rows() + system.damping.len());
    let ones = || memory::collected(std::iter::repeat_n(1.0, order));
    let (mut best, mut record) = (Vec::new(), -1.0);
    for (mut scales, sides, advantage) in [
        (ones()?, [rows..order, 0..rows], 1.0),
        (ones()?, [0..rows, rows..order], ADVANTAGE),
        (geometric(ctx, system)?, [0..rows, rows..order], ADVANTAGE),
    ] {
        for line in sides.into_iter().flatten() {
            let sizes = system.row(line).map(|(other, value)| value.size() * scales[other]);
            let size = sizes.fold(0.0, f64::max);
            scales[line] = if size > 0.0 { scale_for(size) } else { 0.0 };
        }
        let sum = |row: usize| {
            let sizes = system.row(row).map(|(column, value)| value.size() * scales[column]);
            sizes.map(|size| (size * scales[row]).min(1.0)).sum::<f64>()
        };
        let score = (0..rows).map(sum).sum::<f64>() / advantage;
        if score > record {
            (best, record) = (scales, score);
        }
    }
    Ok(best)
}

/// The scales that minimise the sum of the squared exponents of the entries (Curtis and Reid), by
/// conjugate gradients. They undo any scaling that the matrix came with.
fn geometric<W: Field>(ctx: &Context, system: AugmentedSystem<W>) -> Result<Vec<f64>> {
    let order = system.rows() + system.damping.len();
    let line = |line: usize| system.row(line).filter(|entry| entry.1 != W::ZERO);
    let counts = memory::collected((0..order).map(|k| line(k).count().max(1) as f64))?;
    let sum = |k: usize| -line(k).map(|entry| exponent(entry.1.size()) as f64).sum::<f64>();
    let mut residual = memory::collected((0..order).map(sum))?;
    let mut exponents = memory::zeroed::<f64>(order)?;
    let (mut direction, mut image, mut energy) = (copy(&exponents)?, copy(&exponents)?, 1.0);
    for _ in 0..STEPS {
        ctx.check_interrupt()?;
        let squares = residual.iter().zip(&counts).map(|(own, count)| own * own / count);
        let before = std::mem::replace(&mut energy, squares.sum());
        if energy < 1e-4 {
            break;
        }
        for k in 0..order {
            direction[k] = residual[k] / counts[k] + energy / before * direction[k];
        }
        for k in 0..order {
            image[k] = line(k).map(|entry| direction[k] + direction[entry.0]).sum();
        }
        let step = energy / direction.iter().zip(&image).map(|(a, b)| a * b).sum::<f64>();
        for k in 0..order {
            exponents[k] += step * direction[k];
            residual[k] -= step * image[k];
        }
    }
    exponents.iter_mut().for_each(|own| *own = own.round().clamp(-400.0, 400.0).exp2());
    Ok(exponents)
}
