//! Conjugate gradients and BiCGSTAB, with a Jacobi preconditioner.
//!
//! They iterate in double precision whatever the input's: in single precision the true residual
//! stalls near the condition number times 1e-7, which is above any useful tolerance.

use super::error::SolverError;
use super::field::{Field, all_finite, dot, largest, norm, scramble};
use super::matrix::Matrix;
use super::method::Stopping;
use crate::element::Complex64;
use crate::error::Result;
use crate::executor::Context;
use crate::kernel::spmm;
use crate::memory;
use crate::plan::CsrView;

/// Restarts in a row that may fail to halve the residual.
const PATIENCE: usize = 4;
/// A relative residual above this has diverged, however few the iterations.
const DIVERGED: f64 = 1e5;
/// BiCGSTAB's minimising step acts as if the cosine between a residual and its image were at least
/// this, which keeps its other coefficients accurate (Sleijpen and van der Vorst).
const LEAST_COSINE: f64 = 0.7;

/// A Krylov method.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Krylov {
    Cg,
    Bicgstab,
}

struct System<'a, W> {
    krylov: Krylov,
    /// Without slots: `values` are in its order.
    view: CsrView<'a>,
    values: Vec<W>,
    /// The preconditioner: the inverse of the diagonal, with ones in place of its zeros.
    jacobi: Vec<W>,
    rtol: f64,
    maxiter: usize,
    member: Option<usize>,
    transposed: bool,
}

/// The progress on one right-hand side.
struct State<W> {
    x: Vec<W>,
    residual: Vec<W>,
    /// The norm that the residual has to reach.
    target: f64,
    iterations: usize,
}

/// Solves for each column of the row-major `b`, with the matrix or its transpose.
pub(super) fn solve<T: Field>(
    ctx: &Context,
    (matrix, krylov, stopping): (Matrix<T>, Krylov, Stopping),
    transposed: bool,
    b: &[T],
    x: &mut [T],
) -> Result<()> {
    if krylov == Krylov::Cg {
        matrix.hermitian()?;
    }
    let (rows, order) = (matrix.square.rows(transposed)?, matrix.square.order());
    // With the entries and each right-hand side near 1, no inner product overflows or vanishes.
    let size = largest(matrix.values).max(f64::MIN_POSITIVE);
    let shrunk = |value: T, size: f64| T::Double::from_complex(value.to_complex() / size);
    let mut values = memory::reserved(rows.len())?;
    values.extend((0..rows.len()).map(|entry| shrunk(matrix.values[rows.slot(entry)], size)));
    let (one, lanes) = (1.0.cast::<T::Double>(), rows.clone().without_slots());
    let inverse = |value: T| if value == T::ZERO { one } else { one.over(shrunk(value, size)) };
    let system = System {
        krylov,
        view: CsrView { lanes: &lanes, ..matrix.square.plan.native().0 },
        values,
        jacobi: memory::collected(matrix.diagonal()?.into_iter().map(inverse))?,
        rtol: stopping.rtol.unwrap_or(if T::EPSILON > f64::EPSILON { 1e-6 } else { 1e-10 }),
        maxiter: stopping.maxiter.unwrap_or(order.saturating_mul(10).max(100)),
        member: matrix.member,
        transposed,
    };
    let width = b.len() / order;
    let (outside, inside) = ctx.nest(width, rows.len().saturating_mul(order));
    let solutions = outside.map(0..width, |k| {
        let column = memory::collected(b[k..].iter().step_by(width).copied())?;
        if !all_finite(&column) {
            let nan = T::from_complex(Complex64::new(f64::NAN, f64::NAN));
            return memory::collected(std::iter::repeat_n(nan, order));
        }
        let length = largest(&column).max(f64::MIN_POSITIVE);
        let column = memory::collected(column.into_iter().map(|b| shrunk(b, length)))?;
        let solution = system.solve(&inside, &column)?;
        memory::collected(solution.into_iter().map(|x| x.scaled(length / size).cast::<T>()))
    })?;
    for (k, solution) in solutions.into_iter().enumerate() {
        x[k..].iter_mut().step_by(width).zip(solution).for_each(|(x, value)| *x = value);
    }
    Ok(())
}

/// `out += factor · vector`.
fn add<W: Field>(out: &mut [W], factor: W, vector: &[W]) {
    out.iter_mut().zip(vector).for_each(|(out, &value)| *out += factor * value);
}

impl<W: Field> System<'_, W> {
    fn vector(&self) -> Result<Vec<W>> {
        memory::zeroed(self.jacobi.len())
    }

    fn apply(&self, ctx: &Context, vector: &[W], out: &mut [W]) -> Result<()> {
        spmm::spmm(ctx, self.view, 1, &self.values, vector, out)
    }

    fn precondition(&self, vector: &[W], out: &mut [W]) {
        for ((out, &value), &factor) in out.iter_mut().zip(vector).zip(&self.jacobi) {
            *out = value * factor;
        }
    }

    /// Counts one more iteration, unless the updated residual is small enough or none is left.
    fn proceeds(&self, ctx: &Context, state: &mut State<W>) -> Result<bool> {
        if state.iterations.is_multiple_of(16) {
            ctx.check_interrupt()?;
        }
        let proceeds = state.iterations < self.maxiter && norm(&state.residual) > state.target;
        state.iterations += usize::from(proceeds);
        Ok(proceeds)
    }

    /// The updated residual drifts from the true one, so only the true one ends the iteration,
    /// which restarts from it otherwise.
    fn solve(&self, ctx: &Context, b: &[W]) -> Result<Vec<W>> {
        let (length, residual) = (norm(b), memory::collected(b.iter().copied())?);
        let mut state =
            State { x: self.vector()?, residual, target: self.rtol * length, iterations: 0 };
        let (mut best, mut failures) = (length, 0);
        loop {
            match self.krylov {
                Krylov::Cg => self.cg(ctx, &mut state)?,
                Krylov::Bicgstab => self.bicgstab(ctx, &mut state)?,
            }
            self.apply(ctx, &state.x, &mut state.residual)?;
            state.residual.iter_mut().zip(b).for_each(|(product, &b)| *product = b - *product);
            let left = norm(&state.residual);
            if left <= state.target {
                return Ok(state.x);
            }
            (best, failures) = if left < best / 2.0 { (left, 0) } else { (best, failures + 1) };
            if failures > PATIENCE || state.iterations >= self.maxiter {
                return Err(SolverError::NotConverged {
                    member: self.member,
                    method: if self.krylov == Krylov::Cg { "cg" } else { "bicgstab" },
                    transposed: self.transposed,
                    iterations: state.iterations,
                    residual: left / length,
                    rtol: self.rtol,
                    advice: self.advice(left / length, state.iterations),
                }
                .into());
            }
        }
    }

    /// What to do about an iteration that ended with this relative residual.
    fn advice(&self, residual: f64, iterations: usize) -> &'static str {
        let stalled = iterations < self.maxiter;
        // Residuals rise and fall on the way, but exact arithmetic needs one iteration for each row.
        let most = if stalled || iterations >= self.jacobi.len() { 1.0 } else { DIVERGED };
        if residual.is_nan() || residual > most {
            "it diverged, so more iterations will not help: use a direct method"
        } else if stalled {
            "it has stalled, so more iterations will not help: raise rtol, or use a direct method"
        } else {
            "raise maxiter or rtol, or use a direct method"
        }
    }

    fn cg(&self, ctx: &Context, state: &mut State<W>) -> Result<()> {
        let (mut direction, mut work) = (self.vector()?, self.vector()?);
        let mut previous = f64::INFINITY;
        while self.proceeds(ctx, state)? {
            self.precondition(&state.residual, &mut work);
            let energy = dot(&state.residual, &work).to_complex().re;
            let kept = energy / previous;
            direction.iter_mut().zip(&work).for_each(|(old, &new)| *old = new + old.scaled(kept));
            self.apply(ctx, &direction, &mut work)?;
            let curvature = dot(&direction, &work).to_complex().re;
            if curvature <= 0.0 {
                return Err(SolverError::NotPositiveDefinite { member: self.member }.into());
            }
            let step: W = (energy / curvature).cast();
            add(&mut state.x, step, &direction);
            add(&mut state.residual, -step, &work);
            previous = energy;
        }
        Ok(())
    }

    /// Returns early if it breaks down.
    fn bicgstab(&self, ctx: &Context, state: &mut State<W>) -> Result<()> {
        let (mut direction, mut image) = (self.vector()?, self.vector()?);
        let (mut update, mut smoothed, mut shadow) =
            (self.vector()?, self.vector()?, self.vector()?);
        // The usual choice, the first residual, breaks down on sparse right-hand sides.
        scramble(&mut shadow);
        let (mut previous, mut step, mut omega) = (W::one(), W::one(), W::one());
        while self.proceeds(ctx, state)? {
            let rho = dot(&shadow, &state.residual);
            let kept = rho.over(previous) * step.over(omega);
            for ((old, &new), &image) in direction.iter_mut().zip(&state.residual).zip(&image) {
                *old = new + kept * (*old - omega * image);
            }
            self.precondition(&direction, &mut update);
            self.apply(ctx, &update, &mut image)?;
            (previous, step) = (rho, rho.over(dot(&shadow, &image)));
            if !all_finite(&[step]) {
                break;
            }
            add(&mut state.x, step, &update);
            add(&mut state.residual, -step, &image);
            let left = norm(&state.residual);
            if left <= state.target {
                break;
            }
            self.precondition(&state.residual, &mut update);
            self.apply(ctx, &update, &mut smoothed)?;
            let length = norm(&smoothed);
            let cosine = dot(&smoothed, &state.residual).to_complex() / (length * left);
            let cosine = match cosine.norm() {
                0.0 => LEAST_COSINE.into(),
                modulus => cosine * (LEAST_COSINE / modulus).max(1.0),
            };
            omega = W::from_complex(cosine * (left / length));
            if !all_finite(&[omega]) {
                break;
            }
            add(&mut state.x, omega, &update);
            add(&mut state.residual, -omega, &smoothed);
        }
        Ok(())
    }
}
