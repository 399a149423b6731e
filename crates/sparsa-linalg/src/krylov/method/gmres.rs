//! Restarted GMRES.

use sparsa_base::element::Complex64;
use sparsa_base::error::Result;
use sparsa_core::field::Field;

use crate::krylov::iteration::{Iteration, KrylovMethod, MatrixClass};
use crate::matrix::vectors::{combine, copy, orthogonalize, slices};

/// GMRES restarts after `RESTART[0]` steps. A cycle that does not halve the residual doubles that,
/// up to `RESTART[1]`, as long as the basis has fewer than `RESTART[2]` elements.
const RESTART: [usize; 3] = [30, 480, 1 << 27];

/// GMRES, preconditioned from the right, so that it minimises the true residual.
#[derive(Debug, PartialEq)]
pub(crate) struct Gmres;

impl KrylovMethod for Gmres {
    const NAME: &'static str = "gmres";
    const ACCEPTS: MatrixClass = MatrixClass::General;

    fn iterate<W: Field>(
        it: &mut Iteration<W>,
        x: &mut [W],
        residual: &mut [W],
        mut left: f64,
    ) -> Result<()> {
        let (b, mut restart, mut basis) = (copy(residual)?, RESTART[0], Vec::new());
        let most = (RESTART[2] / x.len()).clamp(RESTART[0], RESTART[1]);
        loop {
            cycle(it, x, (residual, left), restart, &mut basis)?;
            it.apply(x, residual)?;
            let before = std::mem::replace(&mut left, it.subtract_from(&b, residual)?);
            let is_stuck = left > 0.999 * before && (restart == most || restart >= x.len());
            if left <= it.target || left.is_nan() || is_stuck {
                return Ok(());
            }
            restart = if left > before / 2.0 { most.min(2 * restart) } else { restart };
        }
    }
}

/// One cycle of at most `restart` steps. `basis` keeps its memory from one cycle to the next.
fn cycle<W: Field>(
    it: &mut Iteration<W>,
    x: &mut [W],
    (residual, left): (&[W], f64),
    restart: usize,
    basis: &mut Vec<Vec<W>>,
) -> Result<()> {
    let ([mut work], ctx, zero) = (it.vectors()?, it.ctx, W::ZERO);
    // The columns of the Hessenberg matrix after the rotations that make it triangular.
    let (mut columns, mut rotations) = (Vec::<Vec<Complex64>>::new(), Vec::<[Complex64; 2]>::new());
    let mut rest = vec![Complex64::from(left)];
    if basis.is_empty() {
        basis.extend(it.vectors::<1>()?);
    }
    combine(ctx, &mut basis[0], zero, &[((1.0 / left).cast(), residual)])?;
    while columns.len() < restart && it.proceeds(rest[columns.len()].norm())? {
        let k = columns.len();
        if basis.len() < k + 2 {
            basis.extend(it.vectors::<1>()?);
        }
        let (known, next) = basis.split_at_mut(k + 1);
        it.precondition(&known[k], &mut work)?;
        it.apply(&work, &mut next[0])?;
        let (parts, below) = orthogonalize(ctx, [&slices(known); 2], &mut next[0], 0.05)?;
        let mut column: Vec<_> = parts.iter().map(|part| part.to_complex()).collect();
        for (j, [cosine, sine]) in rotations.iter().enumerate() {
            (column[j], column[j + 1]) = (
                cosine.conj() * column[j] + sine * column[j + 1],
                cosine * column[j + 1] - sine * column[j],
            );
        }
        let pivot = column[k].norm().hypot(below);
        if !pivot.is_normal() {
            break;
        }
        let (cosine, sine) = (column[k] / pivot, Complex64::from(below / pivot));
        column[k] = pivot.into();
        rest.push(-sine * rest[k]);
        rest[k] *= cosine.conj();
        columns.push(column);
        rotations.push([cosine, sine]);
        combine(ctx, &mut next[0], (1.0 / below.max(f64::MIN_POSITIVE)).cast(), &[])?;
    }
    for (k, column) in columns.iter().enumerate().rev() {
        rest[k] /= column[k].re;
        (0..k).for_each(|j| rest[j] = rest[j] - column[j] * rest[k]);
    }
    let terms: Vec<_> = rest
        .iter()
        .zip(&*basis)
        .take(columns.len())
        .map(|(&y, own)| (y.cast(), &own[..]))
        .collect();
    combine(ctx, &mut work, zero, &terms)?;
    it.precondition(&work, &mut basis[0])?;
    combine(ctx, x, W::one(), &[(W::one(), &basis[0])]).map(drop)
}
