//! Restarted GMRES.

use sparsa_base::element::Complex64;
use sparsa_base::error::Result;
use sparsa_core::field::Field;

use crate::krylov::iteration::{Iteration, KrylovMethod, MatrixClass};
use crate::matrix::vectors::{combine, copy, orthogonalize, slices};

/// GMRES restarts after `RESTART[0]` steps. A cycle that does not halve the residual doubles that,
/// up to `RESTART[1]`, as long as the basis has fewer than `RESTART[2]` elements.
pub(crate) const RESTART: [usize; 3] = [30, 480, 1 << 27];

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
    let mut rotations = Rotations::new(left);
    if basis.is_empty() {
        basis.extend(it.vectors::<1>()?);
    }
    combine(ctx, &mut basis[0], zero, &[((1.0 / left).cast(), residual)])?;
    while rotations.columns.len() < restart && it.proceeds(rotations.residual())? {
        let k = rotations.columns.len();
        if basis.len() < k + 2 {
            basis.extend(it.vectors::<1>()?);
        }
        let (known, next) = basis.split_at_mut(k + 1);
        it.precondition(&known[k], &mut work)?;
        it.apply(&work, &mut next[0])?;
        let (parts, below) = orthogonalize(ctx, [&slices(known); 2], &mut next[0], 0.05)?;
        if !rotations.push(parts.iter().map(|part| part.to_complex()).collect(), below) {
            break;
        }
        combine(ctx, &mut next[0], (1.0 / below.max(f64::MIN_POSITIVE)).cast(), &[])?;
    }
    let terms =
        Vec::from_iter(rotations.solution().into_iter().map(Field::cast).zip(slices(basis)));
    combine(ctx, &mut work, zero, &terms)?;
    it.precondition(&work, &mut basis[0])?;
    combine(ctx, x, W::one(), &[(W::one(), &basis[0])]).map(drop)
}

/// The small least-squares problem of GMRES, which rotations keep triangular.
pub(crate) struct Rotations {
    /// The columns of the Hessenberg matrix, after the rotations.
    columns: Vec<Vec<Complex64>>,
    rotations: Vec<[Complex64; 2]>,
    /// The right-hand side, after the rotations.
    rest: Vec<Complex64>,
}

impl Rotations {
    /// For a first residual of this `norm`.
    pub fn new(norm: f64) -> Self {
        Self { columns: Vec::new(), rotations: Vec::new(), rest: vec![norm.into()] }
    }

    /// The norm of the least residual.
    pub fn residual(&self) -> f64 {
        self.rest[self.columns.len()].norm()
    }

    /// Adds a `column` with the element `below` its diagonal, unless it depends on the others.
    pub fn push(&mut self, mut column: Vec<Complex64>, below: f64) -> bool {
        for (j, [cosine, sine]) in self.rotations.iter().enumerate() {
            (column[j], column[j + 1]) = (
                cosine.conj() * column[j] + sine * column[j + 1],
                cosine * column[j + 1] - sine * column[j],
            );
        }
        let k = self.columns.len();
        let pivot = column[k].norm().hypot(below);
        if pivot.is_normal() {
            let (cosine, sine) = (column[k] / pivot, Complex64::from(below / pivot));
            column[k] = pivot.into();
            self.rest.push(-sine * self.rest[k]);
            self.rest[k] *= cosine.conj();
            self.columns.push(column);
            self.rotations.push([cosine, sine]);
        }
        pivot.is_normal()
    }

    /// The coefficients of the basis vectors.
    pub fn solution(self) -> Vec<Complex64> {
        let Self { columns, mut rest, .. } = self;
        rest.truncate(columns.len());
        for (k, column) in columns.iter().enumerate().rev() {
            rest[k] /= column[k].re;
            (0..k).for_each(|j| rest[j] = rest[j] - column[j] * rest[k]);
        }
        rest
    }
}
