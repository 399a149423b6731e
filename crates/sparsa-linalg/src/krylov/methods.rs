//! CG, MINRES, BiCGSTAB and GMRES. Each starts from an `x` of zeros, whose residual has the norm `left`, until it
//! takes that for small enough, or breaks down.

use num_traits::One;
use sparsa_base::element::{Complex64, Scalar};
use sparsa_base::error::{Error, Result};
use sparsa_core::field::{Field, all_finite, dot, scramble};

use super::run::Run;
use crate::vectors::{
    add, coefficients, combine, copy, inner, length, orthogonalize, slices, sweep,
};

/// BiCGSTAB's minimising step acts as if the cosine between a residual and its image were at least
/// this, which keeps its other coefficients accurate (Sleijpen and van der Vorst).
const LEAST_COSINE: f64 = 0.7;
/// GMRES restarts after the first number of steps. A cycle that does not halve the residual doubles that,
/// up to the second, as long as the basis has fewer numbers than the third.
const RESTART: [usize; 3] = [30, 480, 1 << 27];

type Vector<T> = [<T as Field>::Double];

impl<T: Field> Run<'_, T> {
    pub fn cg(&mut self, x: &mut Vector<T>, residual: &mut Vector<T>, mut left: f64) -> Result<()> {
        let ([mut direction, mut work], ctx, len) = (self.vectors()?, self.ctx, x.len());
        self.precondition(residual, &mut direction)?;
        let mut energy = inner(ctx, residual, &direction)?.real();
        while self.proceeds(left)? {
            let curvature = self.quadratic_form(&direction, &mut work)?;
            if curvature <= 0.0 || energy <= 0.0 {
                return Err(self.not_definite());
            }
            let (step, diagonal) = ((energy / curvature).cast::<T::Double>(), self.diagonal());
            let [square, mut next] =
                sweep(ctx, len, [&mut *residual, &mut work], |block, [residual, work]| {
                    ctx.isa.run(
                        #[inline(always)]
                        || {
                            add(residual, -step, work);
                            let Some(diagonal) = diagonal else {
                                return [dot(residual, residual); 2];
                            };
                            work.iter_mut()
                                .zip(&*residual)
                                .zip(&diagonal[block])
                                .for_each(|((out, &r), &scale)| *out = r * scale);
                            [dot(residual, residual), dot(residual, work)]
                        },
                    )
                })?;
            left = self.weighted_norm(residual).unwrap_or(square.real().sqrt());
            if diagonal.is_none() && left > self.target {
                self.precondition(residual, &mut work)?;
                next = inner(ctx, residual, &work)?;
            }
            let kept = next.real() / std::mem::replace(&mut energy, next.real());
            sweep(ctx, len, [&mut *x, &mut direction], |block, [x, direction]| {
                ctx.isa.run(
                    #[inline(always)]
                    || {
                        for ((x, old), &new) in x.iter_mut().zip(direction).zip(&work[block]) {
                            (*x, *old) = (*x + step * *old, new + old.scaled(kept));
                        }
                        []
                    },
                )
            })?;
        }
        Ok(())
    }

    /// Paige and Saunders's. It sees the residual in the norm of the preconditioner.
    pub fn minres(&mut self, x: &mut Vector<T>, residual: &Vector<T>, left: f64) -> Result<()> {
        let ([mut before, mut next, mut own, mut older, mut newer], ctx) =
            (self.vectors()?, self.ctx);
        let (mut latest, real) = (copy(residual)?, |number: f64| number.cast::<T::Double>());
        let normed = |run: &mut Self, vector: &mut Vector<T>, out: &mut Vector<T>| {
            run.left.remove(vector);
            run.precondition(vector, out)?;
            match inner(ctx, vector, out)?.real() {
                // Once the space is exhausted, only rounding is left.
                square
                    if square < 0.0
                        && -square <= 1e-8 * length(ctx, vector)? * length(ctx, out)? =>
                {
                    Ok(0.0)
                }
                square if square < 0.0 => Err(Error::value(
                    "the preconditioner",
                    "indefinite",
                    "minres needs a positive definite one",
                )),
                square => Ok(square.sqrt()),
            }
        };
        let start = normed(self, &mut latest, &mut own)?;
        let (mut beta, mut previous, mut rest) = (start, f64::INFINITY, start);
        let (mut cosine, mut sine, mut lower, mut far) = (-1.0, 0.0, 0.0, 0.0);
        // The two norms differ, so it aims a little lower than it must.
        while beta > 0.0 && self.proceeds(4.0 * left * rest / start)? {
            let alpha = self.quadratic_form(&own, &mut next)? / (beta * beta);
            combine(
                ctx,
                &mut next,
                real(1.0 / beta),
                &[(real(-alpha / beta), &latest), (real(-beta / previous), &before)],
            )?;
            let (near, diagonal) = (cosine * lower + sine * alpha, sine * lower - cosine * alpha);
            combine(
                ctx,
                &mut older,
                real(-far),
                &[(real(1.0 / beta), &own), (real(-near), &newer)],
            )?;
            (before, latest, next) = (latest, next, before);
            (previous, beta) = (beta, normed(self, &mut latest, &mut own)?);
            let pivot = diagonal.hypot(beta);
            if pivot == 0.0 {
                break;
            }
            (far, lower) = (sine * beta, -cosine * beta);
            (cosine, sine) = (diagonal / pivot, beta / pivot);
            sweep(ctx, x.len(), [&mut *x, &mut older], |_, [x, direction]| {
                direction.iter_mut().for_each(|value| *value = value.scaled(1.0 / pivot));
                add(x, real(cosine * rest), direction);
                []
            })?;
            (older, newer, rest) = (newer, older, rest * sine);
        }
        Ok(())
    }

    pub fn bicgstab(
        &mut self,
        x: &mut Vector<T>,
        residual: &mut Vector<T>,
        mut left: f64,
    ) -> Result<()> {
        let ([mut direction, mut image, mut update, mut smoothed, mut shadow], ctx) =
            (self.vectors()?, self.ctx);
        // The usual choice, the first residual, breaks down on sparse right-hand sides.
        scramble(&mut shadow);
        let one = T::Double::one();
        let (mut previous, mut step, mut omega) = (one, one, one);
        while self.proceeds(left)? {
            let rho = inner(ctx, &shadow, residual)?;
            let kept = rho.over(previous) * step.over(omega);
            combine(ctx, &mut direction, kept, &[(one, residual), (-kept * omega, &image)])?;
            self.precondition(&direction, &mut update)?;
            self.apply(&update, &mut image)?;
            (previous, step) = (rho, rho.over(inner(ctx, &shadow, &image)?));
            if !all_finite(&[step]) {
                break;
            }
            combine(ctx, x, one, &[(step, &update)])?;
            left = combine(ctx, residual, one, &[(-step, &image)])?;
            if left <= self.target {
                break;
            }
            self.precondition(residual, &mut update)?;
            self.apply(&update, &mut smoothed)?;
            let products = coefficients(ctx, &[&smoothed, residual], &smoothed)?;
            let length = products[0].real().sqrt();
            let cosine = products[1].to_complex().conj() / (length * left);
            let cosine = match cosine.norm() {
                0.0 => LEAST_COSINE.into(),
                modulus => cosine * (LEAST_COSINE / modulus).max(1.0),
            };
            omega = T::Double::from_complex(cosine * (left / length));
            if !all_finite(&[omega]) {
                break;
            }
            combine(ctx, x, one, &[(omega, &update)])?;
            left = combine(ctx, residual, one, &[(-omega, &smoothed)])?;
        }
        Ok(())
    }

    /// Restarted, and preconditioned from the right, so it sees the true residual.
    pub fn gmres(
        &mut self,
        x: &mut Vector<T>,
        residual: &mut Vector<T>,
        mut left: f64,
    ) -> Result<()> {
        let (b, mut restart, mut basis) = (copy(residual)?, RESTART[0], Vec::new());
        let most = (RESTART[2] / x.len()).clamp(RESTART[0], RESTART[1]);
        loop {
            self.cycle(x, (residual, left), restart, &mut basis)?;
            self.apply(x, residual)?;
            let before = std::mem::replace(&mut left, self.subtract_from(&b, residual)?);
            let is_stuck = left > 0.999 * before && (restart == most || restart >= x.len());
            if left <= self.target || left.is_nan() || is_stuck {
                return Ok(());
            }
            restart = if left > before / 2.0 { most.min(2 * restart) } else { restart };
        }
    }

    fn cycle(
        &mut self,
        x: &mut Vector<T>,
        (residual, left): (&Vector<T>, f64),
        restart: usize,
        basis: &mut Vec<Vec<T::Double>>,
    ) -> Result<()> {
        let ([mut work], ctx, zero) = (self.vectors()?, self.ctx, T::Double::ZERO);
        // The columns of the Hessenberg matrix after the rotations that make it triangular.
        let (mut columns, mut rotations) =
            (Vec::<Vec<Complex64>>::new(), Vec::<[Complex64; 2]>::new());
        let mut rest = vec![Complex64::from(left)];
        if basis.is_empty() {
            basis.extend(self.vectors::<1>()?);
        }
        combine(ctx, &mut basis[0], zero, &[((1.0 / left).cast(), residual)])?;
        while columns.len() < restart && self.proceeds(rest[columns.len()].norm())? {
            let k = columns.len();
            if basis.len() < k + 2 {
                basis.extend(self.vectors::<1>()?);
            }
            let (known, next) = basis.split_at_mut(k + 1);
            self.precondition(&known[k], &mut work)?;
            self.apply(&work, &mut next[0])?;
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
        self.precondition(&work, &mut basis[0])?;
        combine(ctx, x, T::Double::one(), &[(T::Double::one(), &basis[0])]).map(drop)
    }
}
