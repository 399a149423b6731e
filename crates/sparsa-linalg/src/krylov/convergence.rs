//! The convergence test of an iteration, and the restarts until it passes.
//!
//! The residual that a method updates drifts from the true one, and is measured in only one norm.
//! So only the true residual ends an iteration: it must be small in the plain norm and in each
//! [equilibrated](super::equilibration) one. Otherwise the method restarts from the true residual.

use sparsa_base::error::{Error, Result, SolverError};
use sparsa_core::field::{Field, largest};

use super::iteration::Iteration;
use crate::matrix::scaling::scale_for;
use crate::matrix::vectors::{combine, copy, length};
use crate::solver::options::{Purpose, SLACK};

/// How many consecutive restarts may fail to halve the residual.
const PATIENCE: usize = 4;
/// A relative residual above this counts as divergence, however few the iterations.
const DIVERGED: f64 = 1e5;
/// After the first pass, a method is asked to reduce the residual by at most this factor per
/// restart.
const DEEPEST: f64 = 1e-10;

/// The plain and weighted norms of a right-hand side, and the fraction of each that the residual
/// must reach.
struct Target {
    plain: f64,
    weighted: Vec<f64>,
    rtol: f64,
}

impl<W: Field> Iteration<'_, W> {
    /// Projects `b` onto the range of the matrix. Outside a derivative, the removed part must be
    /// negligible, either in each connected component or in every norm.
    fn make_consistent(&self, b: &mut [W], goal: &Target) -> Result<()> {
        if self.system.left_null_space.is_empty() {
            return Ok(());
        }
        let allowed = goal.rtol.max(4.0 * self.system.precision);
        let taken = self.system.left_null_space.means(b, allowed)?;
        let plain = length(self.ctx, &taken)? / goal.plain;
        let outside = plain.max(self.system.equilibration.relative(&taken, &goal.weighted) / SLACK);
        if self.options.purpose == Purpose::Value && outside > allowed {
            let reason = format!(
                "its columns sum to zero, but a part {outside:.1e} of b does not; subtract the mean of b"
            );
            return Err(SolverError::Singular { member: self.system.member, reason }.into());
        }
        self.system.left_null_space.remove(b);
        Ok(())
    }

    /// Writes the part of `b − A x` that remains to be solved, and returns the relative residual
    /// that `rtol` bounds.
    fn true_residual(&self, goal: &Target, b: &[W], x: &[W], residual: &mut [W]) -> Result<f64> {
        let (matrix, equilibration) = (&self.system.matrix, &self.system.equilibration);
        let Some(weights) = equilibration.of_rows() else {
            self.apply(x, residual)?;
            return Ok(self.subtract_from(b, residual)? / goal.plain);
        };
        matrix.apply(self.ctx, x, residual)?;
        self.subtract_from(b, residual)?;
        self.system.left_null_space.remove_unevenly(residual, weights);
        let plain = length(self.ctx, residual)? / goal.plain;
        let weighted = |residual: &[W]| equilibration.relative(residual, &goal.weighted) / SLACK;
        if plain.is_nan() || plain.max(weighted(residual)) <= goal.rtol {
            return Ok(plain);
        }
        // A row whose residual is at rounding level cannot improve, and would hide the rows that
        // can.
        for (row, own) in residual.iter_mut().enumerate() {
            let (terms, count) =
                matrix.row(row).fold((b[row].size(), 4.0f64), |(terms, count), (column, value)| {
                    (terms + value.size() * x[column].size(), count + 1.0)
                });
            if own.size() <= f64::EPSILON * count.sqrt() * terms {
                *own = W::ZERO;
            }
        }
        let found = plain.max(weighted(residual));
        self.system.left_null_space.remove_unevenly(residual, weights);
        Ok(found)
    }

    /// Adds to `x` a correction that reduces the `residual` by this `factor`, or as far as the
    /// method gets. Returns the norm of the residual that the method started from.
    fn correct(&mut self, x: &mut [W], residual: &mut [W], factor: f64) -> Result<f64> {
        self.apply_weights(residual);
        let ([mut change], scale) = (self.vectors()?, scale_for(largest(residual)));
        let left = combine(self.ctx, residual, scale.cast(), &[])?;
        let left = self.weighted_norm(residual).unwrap_or(left);
        self.target = factor * left;
        if left != 0.0 {
            (self.method.iterate)(self, &mut change, residual, left)?;
        }
        combine(self.ctx, x, 1.0.cast(), &[(scale.recip().cast(), &change)])?;
        self.system.null_space.remove(x);
        Ok(left / scale)
    }

    /// Iterates from `guess`, or from zero, until the true residual passes the test. Also returns the
    /// steps, and whether it has passed.
    pub(super) fn solve(
        mut self,
        mut b: Vec<W>,
        guess: Option<Vec<W>>,
    ) -> Result<(Vec<W>, (usize, bool))> {
        let rtol = self.options.stopping.rtol_for(self.system.precision);
        let equilibration = &self.system.equilibration;
        let goal = Target {
            plain: length(self.ctx, &b)?.max(f64::MIN_POSITIVE),
            weighted: equilibration.norms(&b),
            rtol,
        };
        self.make_consistent(&mut b, &goal)?;
        let ([mut x], mut residual) = (self.vectors()?, copy(&b)?);
        let mut left = (length(self.ctx, &b)? / goal.plain)
            .max(equilibration.relative(&b, &goal.weighted) / SLACK);
        if let Some(mut guess) = guess.filter(|_| left > rtol) {
            self.system.null_space.remove(&mut guess);
            (left, x) = (self.true_residual(&goal, &b, &guess, &mut residual)?, guess);
        }
        // The least relative residual so far, and the least norm that the method has started from.
        let (mut best, mut failures) = ([left, f64::INFINITY], 0);
        while left.is_nan() || left > rtol {
            if failures > PATIENCE || self.iterations >= self.maxiter {
                return match self.options.may_fall_short {
                    true => Ok((x, (self.iterations, false))),
                    false => Err(self.not_converged(left, rtol)),
                };
            }
            let factor =
                if self.iterations == 0 { rtol / left } else { (0.5 * rtol / left).max(DEEPEST) };
            let start = self.correct(&mut x, &mut residual, factor)?;
            left = self.true_residual(&goal, &b, &x, &mut residual)?;
            failures += 1;
            for (best, found) in best.iter_mut().zip([left, start]) {
                if found < *best / 2.0 {
                    (*best, failures) = (found, 0);
                }
            }
        }
        Ok((x, (self.iterations, true)))
    }

    /// The error for an iteration that stopped at this relative `residual`, with advice.
    fn not_converged(&self, residual: f64, rtol: f64) -> Error {
        let (member, transposed) = (self.system.member, self.options.transposed);
        let iterations = self.iterations;
        let stalled = iterations < self.maxiter;
        // Residuals may rise on the way, but exact arithmetic would finish within one iteration per
        // row.
        let most = if stalled || iterations >= self.order() { 1.0 } else { DIVERGED };
        let advice = if residual.is_nan() || residual > most {
            "it diverged, so more iterations will not help: use a direct method, or another preconditioner"
        } else if stalled {
            "it has stalled, so more iterations will not help: raise rtol, or use a direct method or another preconditioner"
        } else {
            "raise maxiter or rtol, or use a direct method or another preconditioner"
        };
        let method = self.method.name;
        SolverError::NotConverged { member, method, transposed, iterations, residual, rtol, advice }
            .into()
    }
}
