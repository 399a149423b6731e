//! Solves with `A − λ M` in the complement of the computed eigenvectors, as their derivatives need.

use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite, largest};

use super::clusters::Status;
use super::operator::Operator;
use super::pairs::Pairs;
use super::pencil::{PencilOperator, Route};
use super::problem::{no_derivative, smaller_side};
use super::singular::InverseGram;
use crate::matrix::square::SquarePattern;
use crate::matrix::vectors::{combine, copy, inner, length, orthogonalize, slices};

/// A solution is accepted at the relative residual `ENOUGH[0]`, or else once its relative
/// correction is below `ENOUGH[1]`.
const ENOUGH: [f64; 2] = [1e-7, 1e-4];

type Map<'a, W> = dyn Fn(&[W]) -> Result<Vec<W>> + 'a;

impl<W: Field> Pairs<W> {
    /// For each column `j` of the row-major `b`, solves `(A − λⱼ M) y = b` in the complement of the
    /// vectors.
    pub fn solve_in_complement<T: Field>(
        &self,
        ctx: &Context,
        square: &SquarePattern,
        b: &[T],
        y: &mut [T],
    ) -> Result<()> {
        let k = self.k();
        let (outside, inside) = ctx.nest(k, self.pencil.a.values.len().saturating_mul(64));
        let solutions = outside.map(0..k, |j| {
            let mut column =
                memory::collected(b[j..].iter().step_by(k).map(|value| value.cast::<W>()))?;
            let size = largest(&column);
            if !all_finite(&column) {
                column.fill(W::nan());
            } else if size > 0.0 && self.clusters.statuses[j] == Status::Cut {
                return Err(no_derivative(true));
            } else if size > 0.0 {
                column.iter_mut().for_each(|value| *value = value.scaled(1.0 / size));
                column = self.checked(
                    &inside,
                    &PencilOperator { pencil: &self.pencil, square },
                    j,
                    column,
                )?;
            }
            Ok((column, size * self.pencil.scales[0]))
        })?;
        for (j, (column, scale)) in solutions.into_iter().enumerate() {
            y[j..]
                .iter_mut()
                .step_by(k)
                .zip(column)
                .for_each(|(y, value)| *y = value.scaled(scale).cast());
        }
        Ok(())
    }

    /// Solves for one column, and refines until the residual against `A` and `M` themselves is
    /// small.
    fn checked(
        &self,
        ctx: &Context,
        operator: &PencilOperator<W>,
        j: usize,
        b: Vec<W>,
    ) -> Result<Vec<W>> {
        let (k, pencil) = (self.k(), &self.pencil);
        let basis = [&slices(&self.basis.duals()[..k])[..], &slices(&self.basis.vectors[..k])];
        let mut wanted = copy(&b)?;
        orthogonalize(ctx, basis, &mut wanted, 0.5)?;
        let allowed = ENOUGH[0] * pencil.weighted_norm(&wanted)
            + 16.0 * f64::EPSILON * pencil.weighted_norm(&b);
        let mut y = self.iterate(ctx, operator, j, b)?;
        for _ in 0..3 {
            self.basis.project(ctx, k, &mut y)?;
            let mut residual = pencil.shifted(ctx, self.values[j], &y)?;
            combine(ctx, &mut residual, -W::one(), &[(W::one(), &wanted)])?;
            orthogonalize(ctx, basis, &mut residual, 0.5)?;
            if pencil.weighted_norm(&residual) <= allowed {
                return Ok(y);
            }
            let change = self.iterate(ctx, operator, j, residual)?;
            if length(ctx, &change)?
                <= ENOUGH[1] * combine(ctx, &mut y, W::one(), &[(W::one(), &change)])?
            {
                return Ok(y);
            }
        }
        let advice =
            "the matrix is badly scaled; give a sigma near the wanted values, or a smaller k";
        Err(SolverError::Unresolved {
            member: self.member,
            subject: "the derivative of a vector",
            advice,
        }
        .into())
    }

    /// Conjugate gradients on `θⱼ I − Op`, where `Op` is the Lanczos operator. The wanted
    /// eigenvalues are the extreme ones of `Op`, so that matrix is definite in the complement of
    /// their vectors, and no new factorisation is needed.
    fn iterate(
        &self,
        ctx: &Context,
        operator: &PencilOperator<W>,
        j: usize,
        mut b: Vec<W>,
    ) -> Result<Vec<W>> {
        let (theta, k, real) = (self.thetas[j], self.basis.len(), |number: f64| number.cast::<W>());
        let (mut residual, mut image, mut y) =
            (memory::zeroed(b.len())?, memory::zeroed(b.len())?, memory::zeroed(b.len())?);
        if let Route::Preconditioned(inverse) = &self.pencil.route {
            let shifted = |x: &[W]| self.pencil.shifted(ctx, self.values[j], x);
            return self.preconditioned(ctx, self.k(), [&shifted, &|x| inverse(ctx, x)], b);
        }
        let whole = length(ctx, &b)?;
        let (parts, left) = orthogonalize(
            ctx,
            [&slices(self.basis.duals()), &slices(&self.basis.vectors)],
            &mut b,
            0.5,
        )?;
        let known = parts.iter().zip(&self.basis.vectors).zip(&self.values).skip(self.k());
        let mut known: Vec<_> = known
            .map(|((part, vector), value)| {
                (
                    part.scaled(((value - self.values[j]) * self.pencil.mass_of(*value)).recip()),
                    &vector[..],
                )
            })
            .collect();
        if k == b.len() || left <= f64::EPSILON * whole {
            return combine(ctx, &mut y, W::ZERO, &known).map(|_| y);
        }
        if let (Some(rows), &Route::Augmented(diagonal)) =
            (self.problem.singular, &self.pencil.route)
        {
            let gram =
                InverseGram { whole: operator, small: smaller_side(rows, b.len()), diagonal };
            y = self.by_elimination(ctx, &gram, self.values[j], &b)?;
            return combine(ctx, &mut y, W::one(), &known).map(|_| y);
        }
        operator.solve(ctx, &b, &mut residual)?;
        self.basis.purge(ctx, k, &mut residual)?;
        let energy_of = |residual: &[W]| {
            Result::<_>::Ok(
                inner(ctx, operator.dual(ctx, residual)?.as_deref().unwrap_or(residual), residual)?
                    .real(),
            )
        };
        let (mut direction, start) = (copy(&residual)?, energy_of(&residual)?);
        let (mut energy, rtol, mut iterations) = (start, self.rtol(), 0);
        while energy > rtol * rtol * start {
            self.may_go_on(ctx, iterations, (energy / start).sqrt())?;
            let dual = operator.dual(ctx, &direction)?;
            let dual = dual.as_deref().unwrap_or(&direction);
            operator.apply(ctx, [&direction, dual], &mut image)?;
            combine(ctx, &mut image, -W::one(), &[(real(theta), &direction)])?;
            self.basis.project(ctx, k, &mut image)?;
            let step = energy / inner(ctx, dual, &image)?.real();
            combine(ctx, &mut y, W::one(), &[(real(step), &direction)])?;
            combine(ctx, &mut residual, W::one(), &[(real(-step), &image)])?;
            self.basis.project(ctx, k, &mut residual)?;
            let before = std::mem::replace(&mut energy, energy_of(&residual)?);
            combine(ctx, &mut direction, real(energy / before), &[(W::one(), &residual)])?;
            iterations += 1;
        }
        // The component in the null space of a singular `M` is still in the residual, since the
        // operator maps it to zero.
        known.extend(self.pencil.shift.map(|_| (W::one(), &residual[..])));
        combine(ctx, &mut y, real(if self.pencil.shift.is_some() { theta } else { -1.0 }), &known)?;
        Ok(y)
    }

    fn rtol(&self) -> f64 {
        (self.pencil.precision / 1024.0).max(1e-13)
    }

    /// Fails if an iteration has run out of steps, or is interrupted.
    fn may_go_on(&self, ctx: &Context, iterations: usize, residual: f64) -> Result<()> {
        if iterations < self.problem.most_steps(self.pencil.a.shape()[0]) {
            return ctx.check_interrupt();
        }
        let (method, advice) = (
            "the derivative of an eigenvector",
            "raise maxiter, or k, since the next eigenvalue is near",
        );
        let (member, rtol) = (self.member, self.rtol());
        Err(SolverError::NotConverged {
            member,
            method,
            transposed: false,
            iterations,
            residual,
            rtol,
            advice,
        }
        .into())
    }

    /// Conjugate gradients with a preconditioner, for a map that is definite in the complement of the first
    /// `count` vectors.
    fn preconditioned(
        &self,
        ctx: &Context,
        count: usize,
        [apply, inverse]: [&Map<W>; 2],
        mut residual: Vec<W>,
    ) -> Result<Vec<W>> {
        let duals =
            [&slices(&self.basis.duals()[..count])[..], &slices(&self.basis.vectors[..count])];
        let (mut y, mut direction) =
            (memory::zeroed(residual.len())?, memory::zeroed(residual.len())?);
        let (whole, mut energy) = (length(ctx, &residual)?, f64::INFINITY);
        for iterations in 0.. {
            let left = orthogonalize(ctx, duals, &mut residual, 0.5)?.1;
            if left <= self.rtol() * whole {
                break;
            }
            self.may_go_on(ctx, iterations, left / whole)?;
            let mut change = inverse(&residual)?;
            self.basis.project(ctx, count, &mut change)?;
            let before = std::mem::replace(&mut energy, inner(ctx, &residual, &change)?.real());
            combine(ctx, &mut direction, (energy / before).cast(), &[(W::one(), &change)])?;
            let image = apply(&direction)?;
            let step = energy / inner(ctx, &direction, &image)?.real();
            if !step.is_normal() {
                break;
            }
            combine(ctx, &mut y, W::one(), &[(step.cast(), &direction)])?;
            combine(ctx, &mut residual, W::one(), &[((-step).cast(), &image)])?;
        }
        Ok(y)
    }

    /// Solves with `[−σ I, B; Bᴴ, −σ I]`, which is indefinite. Eliminating the longer side leaves the Gram matrix
    /// minus `σ² I`, which is definite in the complement of the least singular vectors.
    fn by_elimination(
        &self,
        ctx: &Context,
        gram: &InverseGram<W>,
        value: f64,
        b: &[W],
    ) -> Result<Vec<W>> {
        let (pencil, small) = (&self.pencil, gram.small.clone());
        let restricted = |mut x: Vec<W>| {
            x[..small.start].fill(W::ZERO);
            x[small.end..].fill(W::ZERO);
            x
        };
        let apply =
            |x: &[W]| pencil.shifted(ctx, -value, &pencil.shifted(ctx, value, x)?).map(restricted);
        let inverse = |x: &[W]| {
            let mut out = memory::zeroed(x.len())?;
            gram.apply(ctx, [&x[small.clone()]; 2], &mut out[small.clone()]).map(|()| out)
        };
        let rhs = restricted(pencil.shifted(ctx, -value, b)?);
        let short = self.preconditioned(ctx, self.basis.len(), [&apply, &inverse], rhs)?;
        let mut y = pencil.shifted(ctx, 0.0, &short)?;
        combine(ctx, &mut y, value.recip().cast(), &[((-1.0 / value).cast(), b)])?;
        y[small.clone()].copy_from_slice(&short[small]);
        Ok(y)
    }
}
