//! Inverses and determinants of many small real matrices, such as the Jacobians of finite elements.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;

use super::runs::in_pieces;

/// The greatest order that [`eliminate`] takes.
pub const SMALL_ORDER: usize = 8;
/// Beyond this condition number a matrix needs a solver that scales it and checks its answer.
const MOST_CONDITION: f64 = 1e8;

/// What [`eliminate`] writes for each matrix.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Eliminated {
    /// Its inverse.
    Inverse,
    /// Its determinant.
    Determinant,
}

/// Gauss–Jordan elimination of row-major `matrices`, whose `order` is from 1 to [`SMALL_ORDER`]. The
/// result is NaN for a matrix that is not well conditioned.
pub fn eliminate(
    ctx: &Context,
    (matrices, order): (&[f64], usize),
    wanted: Eliminated,
    out: &mut [f64],
) -> Result<()> {
    type Kernel = fn(&[f64], Eliminated, &mut [f64]);
    let kernels: [Kernel; SMALL_ORDER] =
        [one::<1>, one::<2>, one::<3>, one::<4>, one::<5>, one::<6>, one::<7>, one::<8>];
    let (kernel, area) = (kernels[order - 1], order * order);
    let len = if wanted == Eliminated::Inverse { area } else { 1 };
    in_pieces(ctx, out, len, 8 * order * area / len, &|first, out| {
        let own = matrices[first * area..].chunks_exact(area);
        own.zip(out.chunks_exact_mut(len)).for_each(|(matrix, out)| kernel(matrix, wanted, out));
    })
}

fn one<const N: usize>(matrix: &[f64], wanted: Eliminated, out: &mut [f64]) {
    use std::array::from_fn;
    // Each row of the matrix, beside that of the identity.
    let mut rows: [[[f64; N]; 2]; N] =
        from_fn(|i| [from_fn(|j| matrix[i * N + j]), from_fn(|j| f64::from(i == j))]);
    let mut determinant = 1.0;
    for k in 0..N {
        let size = |i: usize| rows[i][0][k].abs();
        let best = (k..N).fold(k, |best, i| if size(i) > size(best) { i } else { best });
        rows.swap(k, best);
        let pivot = rows[k][0][k];
        determinant *= if best == k { pivot } else { -pivot };
        let scaled = rows[k].map(|half| half.map(|x| x / pivot));
        for row in &mut rows {
            let factor = row[0][k];
            let pairs = row.as_flattened_mut().iter_mut().zip(scaled.as_flattened());
            pairs.for_each(|(x, y)| *x -= factor * y);
        }
        rows[k] = scaled;
    }
    let inverse = rows.map(|row| row[1]);
    let norm = |all: &[f64]| all.iter().map(|x| x.abs()).sum::<f64>();
    match (norm(matrix) * norm(inverse.as_flattened()) < MOST_CONDITION, wanted) {
        (false, _) => out.fill(f64::NAN),
        (true, Eliminated::Inverse) => out.copy_from_slice(inverse.as_flattened()),
        (true, Eliminated::Determinant) => out[0] = determinant,
    }
}
