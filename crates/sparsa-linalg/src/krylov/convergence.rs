//! When an iteration has converged, and how it goes on until then.
//!
//! The residual that a method updates drifts from the true one, and is measured in one norm. So only the true
//! residual ends an iteration, in the plain norm and in each [equilibrated](super::equilibration) one. Otherwise the
//! method starts again from it.

use sparsa_base::element::Scalar;
use sparsa_base::error::{Error, Result, SolverError};
use sparsa_core::field::{Field, largest};

use super::Request;
use super::equilibration::SLACK;
use super::run::Run;
use crate::method::Krylov;
use crate::scales::scale_for;
use crate::vectors::{combine, copy, length};

/// Restarts in a row that may fail to halve the residual.
const PATIENCE: usize = 4;
/// A relative residual above this has diverged, however few the iterations.
const DIVERGED: f64 = 1e5;
/// The most by which a method is asked to reduce the residual between two restarts, after the first.
const DEEPEST: f64 = 1e-10;

/// The norms of a right-hand side, and the part of each that its residual may reach.
struct Goal {
    plain: f64,
    weighted: Vec<f64>,
    rtol: f64,
}

impl<T: Field> Run<'_, T> {
    /// Takes from `b` the part that has no solution. For a value, that must be negligible in each connected part
    /// of the matrix by itself, or else in every norm.
    fn make_consistent(&self, b: &mut [T::Double], goal: &Goal) -> Result<()> {
        if self.left.is_empty() {
            return Ok(());
        }
        let allowed = goal.rtol.max(4.0 * T::EPSILON);
        let taken = self.left.means(b, allowed)?;
        let plain = length(self.ctx, &taken)? / goal.plain;
        let outside = plain.max(self.side.equilibration.relative(&taken, &goal.weighted) / SLACK);
        if !self.request.is_derivative && outside > allowed {
            let reason = format!(
                "its columns sum to zero, but a part {outside:.1e} of b does not; subtract the mean of b"
            );
            return Err(SolverError::Singular { member: self.request.member, reason }.into());
        }
        self.left.remove(b);
        Ok(())
    }

    /// Writes what is left to solve of `b − A x`, and gives the relative residual that `rtol` bounds.
    fn judge(
        &self,
        goal: &Goal,
        b: &[T::Double],
        x: &[T::Double],
        residual: &mut [T::Double],
    ) -> Result<f64> {
        let (matrix, equilibration) = (&self.side.matrix, &self.side.equilibration);
        let Some(weights) = equilibration.of_rows() else {
            self.apply(x, residual)?;
            return Ok(self.subtract_from(b, residual)? / goal.plain);
        };
        matrix.apply(self.ctx, x, residual)?;
        self.subtract_from(b, residual)?;
        self.left.remove_unevenly(residual, weights);
        let plain = length(self.ctx, residual)? / goal.plain;
        let weighted =
            |residual: &[T::Double]| equilibration.relative(residual, &goal.weighted) / SLACK;
        if plain.is_nan() || plain.max(weighted(residual)) <= goal.rtol {
            return Ok(plain);
        }
        // A row that is down to rounding cannot improve, and would hide those that can.
        for (row, own) in residual.iter_mut().enumerate() {
            let (terms, count) =
                matrix.row(row).fold((b[row].size(), 4.0f64), |(terms, count), (column, value)| {
                    (terms + value.size() * x[column].size(), count + 1.0)
                });
            if own.size() <= f64::EPSILON * count.sqrt() * terms {
                *own = T::Double::ZERO;
            }
        }
        let found = plain.max(weighted(residual));
        self.left.remove_unevenly(residual, weights);
        Ok(found)
    }

    /// Adds to `x` a correction that reduces the `residual` by this `factor`, or as far as the method gets. Gives
    /// the norm that it has started from.
    fn correct(
        &mut self,
        x: &mut [T::Double],
        residual: &mut [T::Double],
        factor: f64,
    ) -> Result<f64> {
        self.weigh(residual);
        let ([mut change], scale) = (self.vectors()?, scale_for(largest(residual)));
        let left = combine(self.ctx, residual, scale.cast(), &[])?;
        let left = self.weighted_norm(residual).unwrap_or(left);
        self.target = factor * left;
        match self.krylov {
            _ if left == 0.0 => {}
            Krylov::Cg => self.cg(&mut change, residual, left)?,
            Krylov::Bicgstab => self.bicgstab(&mut change, residual, left)?,
            Krylov::Minres => self.minres(&mut change, residual, left)?,
            Krylov::Gmres => self.gmres(&mut change, residual, left)?,
        }
        combine(self.ctx, x, 1.0.cast(), &[(scale.recip().cast(), &change)])?;
        self.side.constants.remove(x);
        Ok(left / scale)
    }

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
        let equilibration = &self.side.equilibration;
        let goal = Goal {
            plain: length(self.ctx, &b)?.max(f64::MIN_POSITIVE),
            weighted: equilibration.norms(&b),
            rtol,
        };
        self.make_consistent(&mut b, &goal)?;
        let ([mut x], mut residual) = (self.vectors()?, copy(&b)?);
        let mut left = (length(self.ctx, &b)? / goal.plain)
            .max(equilibration.relative(&b, &goal.weighted) / SLACK);
        if let Some(mut guess) = guess.filter(|_| left > rtol) {
            self.side.constants.remove(&mut guess);
            (left, x) = (self.judge(&goal, &b, &guess, &mut residual)?, guess);
        }
        // The least relative residual so far, and the least norm that the method has started from.
        let (mut best, mut failures) = ([left, f64::INFINITY], 0);
        while left.is_nan() || left > rtol {
            if failures > PATIENCE || self.iterations >= self.maxiter {
                return Err(self.not_converged(left, rtol));
            }
            let factor =
                if self.iterations == 0 { rtol / left } else { (0.5 * rtol / left).max(DEEPEST) };
            let start = self.correct(&mut x, &mut residual, factor)?;
            left = self.judge(&goal, &b, &x, &mut residual)?;
            failures += 1;
            for (best, found) in best.iter_mut().zip([left, start]) {
                if found < *best / 2.0 {
                    (*best, failures) = (found, 0);
                }
            }
        }
        Ok(x)
    }

    /// The error of an iteration that has ended with this relative `residual`, with what to do about it.
    fn not_converged(&self, residual: f64, rtol: f64) -> Error {
        let (Request { member, transposed, .. }, iterations) = (self.request, self.iterations);
        let stalled = iterations < self.maxiter;
        // Residuals rise and fall on the way, but exact arithmetic needs one iteration for each row.
        let most = if stalled || iterations >= self.order() { 1.0 } else { DIVERGED };
        let advice = if residual.is_nan() || residual > most {
            "it diverged, so more iterations will not help: use a direct method, or another preconditioner"
        } else if stalled {
            "it has stalled, so more iterations will not help: raise rtol, or use a direct method or another preconditioner"
        } else {
            "raise maxiter or rtol, or use a direct method or another preconditioner"
        };
        let method = self.krylov.name();
        SolverError::NotConverged { member, method, transposed, iterations, residual, rtol, advice }
            .into()
    }
}
