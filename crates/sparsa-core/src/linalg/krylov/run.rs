//! The iteration on one right-hand side: its products, its restarts and its end.

use super::super::error::SolverError;
use super::super::field::Field;
use super::super::method::Krylov;
use super::super::vectors::{combine, copy, inner, length, sweep};
use super::multigrid::Room;
use super::{Approximation, Constants, Older, Request, Side};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::memory;

/// Restarts in a row that may fail to halve the residual.
const PATIENCE: usize = 4;
/// A relative residual above this has diverged, however few the iterations.
const DIVERGED: f64 = 1e5;

pub(super) struct Run<'a, T: Field> {
    pub ctx: &'a Context<'a>,
    krylov: Krylov,
    side: &'a Side<T>,
    /// The null space of the adjoint, in which no residual has a part.
    pub left: &'a Constants,
    request: Request,
    room: Room<T::Double>,
    maxiter: usize,
    iterations: usize,
    /// The norm that the residual has to reach.
    pub target: f64,
}

impl<'a, T: Field> Run<'a, T> {
    pub fn new(
        ctx: &'a Context,
        krylov: Krylov,
        (side, left): (&'a Side<T>, &'a Constants),
        request: Request,
    ) -> Result<Self> {
        let room = if let Approximation::Multigrid(levels) = &side.approximation {
            levels.room()?
        } else {
            Vec::new()
        };
        let maxiter =
            request.stopping.maxiter.unwrap_or(side.matrix.shape()[0].saturating_mul(10).max(100));
        Ok(Self { ctx, krylov, side, left, request, room, maxiter, iterations: 0, target: 0.0 })
    }

    pub fn order(&self) -> usize {
        self.side.matrix.shape()[0]
    }

    pub fn vectors<const N: usize>(&self) -> Result<[Vec<T::Double>; N]> {
        let mut vectors = [const { Vec::new() }; N];
        vectors
            .iter_mut()
            .try_for_each(|own| memory::zeroed(self.order()).map(|zeros| *own = zeros))?;
        Ok(vectors)
    }

    pub fn apply(&self, vector: &[T::Double], out: &mut [T::Double]) -> Result<()> {
        self.side.matrix.apply(self.ctx, vector, out)?;
        self.left.remove(out);
        Ok(())
    }

    /// The same, and then the inner product of `vector` with `out`.
    pub fn quadratic_form(&self, vector: &[T::Double], out: &mut [T::Double]) -> Result<f64> {
        if self.left.is_empty() {
            return Ok(self.side.matrix.quadratic_form(self.ctx, vector, out)?.real());
        }
        self.apply(vector, out)?;
        Ok(inner(self.ctx, vector, out)?.real())
    }

    /// The preconditioner, if it is no more than a diagonal.
    pub fn diagonal(&self) -> Option<&'a [T::Double]> {
        match &self.side.approximation {
            Approximation::Diagonal(diagonal) if self.side.constants.is_empty() => Some(diagonal),
            _ => None,
        }
    }

    pub fn precondition(&mut self, vector: &[T::Double], out: &mut [T::Double]) -> Result<()> {
        match &self.side.approximation {
            Approximation::Diagonal(diagonal) => {
                sweep(self.ctx, vector.len(), [&mut *out], |block, [out]| {
                    out.iter_mut()
                        .zip(&vector[block.clone()])
                        .zip(&diagonal[block])
                        .for_each(|((out, &x), &scale)| *out = x * scale);
                    []
                })?;
            }
            Approximation::Incomplete(factors) => factors.solve(vector, out),
            Approximation::Multigrid(levels) => {
                levels.solve(self.ctx, &self.side.matrix, &mut self.room, vector, out)?
            }
            Approximation::Older(older, adjoint) => {
                by_older(older, self.ctx, *adjoint, vector, out)?
            }
        }
        self.side.constants.remove(out);
        Ok(())
    }

    /// Counts one more iteration, unless the `residual` is small enough or none is left.
    pub fn proceeds(&mut self, residual: f64) -> Result<bool> {
        self.ctx.check_interrupt()?;
        let proceeds = self.iterations < self.maxiter && residual > self.target;
        self.iterations += usize::from(proceeds);
        Ok(proceeds)
    }

    pub fn not_definite(&self) -> Error {
        SolverError::NotPositiveDefinite { member: self.request.member }.into()
    }

    /// Writes `b − A x`, and gives its norm.
    pub fn residual(&self, b: &[T::Double], x: &[T::Double], out: &mut [T::Double]) -> Result<f64> {
        let one = 1.0.cast::<T::Double>();
        self.apply(x, out)?;
        combine(self.ctx, out, -one, &[(one, b)])
    }

    /// The updated residual drifts from the true one, so only the true one ends the iteration,
    /// which restarts from it otherwise.
    pub fn solve(
        mut self,
        mut b: Vec<T::Double>,
        guess: Option<Vec<T::Double>>,
    ) -> Result<Vec<T::Double>> {
        let rtol = self.request.stopping.rtol.unwrap_or(if T::EPSILON > f64::EPSILON {
            1e-6
        } else {
            1e-10
        });
        let whole = length(self.ctx, &b)?;
        let outside = self.left.remove(&mut b);
        if !self.request.is_derivative && outside > rtol.max(4.0 * T::EPSILON) * whole {
            let reason = format!(
                "its columns sum to zero, but a part {:.1e} of b does not; subtract the mean of b",
                outside / whole
            );
            return Err(SolverError::Singular { member: self.request.member, reason }.into());
        }
        self.target = rtol * whole;
        let ([mut x], mut residual) = (self.vectors()?, copy(&b)?);
        let mut best = length(self.ctx, &b)?;
        if let Some(mut guess) = guess.filter(|_| best > self.target) {
            self.side.constants.remove(&mut guess);
            (best, x) = (self.residual(&b, &guess, &mut residual)?, guess);
        }
        let (mut left, mut failures) = (best, 0);
        while left.is_nan() || left > self.target {
            if failures > PATIENCE || self.iterations >= self.maxiter {
                let (residual, Request { member, transposed, .. }) = (left / whole, self.request);
                let (method, iterations, advice) =
                    (self.krylov.name(), self.iterations, self.advice(residual));
                return Err(SolverError::NotConverged {
                    member,
                    method,
                    transposed,
                    iterations,
                    residual,
                    rtol,
                    advice,
                }
                .into());
            }
            match self.krylov {
                Krylov::Cg => self.cg(&mut x, &mut residual, left)?,
                Krylov::Bicgstab => self.bicgstab(&mut x, &mut residual, left)?,
                Krylov::Minres => self.minres(&mut x, &residual, left)?,
                Krylov::Gmres => self.gmres(&b, &mut x, &mut residual, left)?,
            }
            self.side.constants.remove(&mut x);
            left = self.residual(&b, &x, &mut residual)?;
            (best, failures) = if left < best / 2.0 { (left, 0) } else { (best, failures + 1) };
        }
        Ok(x)
    }

    /// What to do about an iteration that ended with this relative residual.
    fn advice(&self, residual: f64) -> &'static str {
        let stalled = self.iterations < self.maxiter;
        // Residuals rise and fall on the way, but exact arithmetic needs one iteration for each row.
        let most = if stalled || self.iterations >= self.order() { 1.0 } else { DIVERGED };
        if residual.is_nan() || residual > most {
            "it diverged, so more iterations will not help: use a direct method, or another preconditioner"
        } else if stalled {
            "it has stalled, so more iterations will not help: raise rtol, or use a direct method or another preconditioner"
        } else {
            "raise maxiter or rtol, or use a direct method or another preconditioner"
        }
    }
}

fn by_older<T: Field>(
    older: &Older<T>,
    ctx: &Context,
    adjoint: bool,
    b: &[T::Double],
    x: &mut [T::Double],
) -> Result<()> {
    let turned = |value: T| if adjoint { value.conjugate() } else { value };
    // Single precision could not hold a residual that has become very small.
    let size = super::largest(b).max(f64::MIN_POSITIVE);
    let (b, mut found) = (
        memory::collected(b.iter().map(|b| turned(b.scaled(1.0 / size).cast())))?,
        memory::zeroed(b.len())?,
    );
    older(ctx, adjoint, &b, &mut found)?;
    x.iter_mut()
        .zip(found)
        .for_each(|(x, value)| *x = turned(value).cast::<T::Double>().scaled(size));
    Ok(())
}
