//! The eigenpairs of one matrix, and the solves beside them that the derivative of a vector needs.

use super::super::error::SolverError;
use super::super::field::{Field, all_finite, largest};
use super::super::matrix::Matrix;
use super::super::square::Square;
use super::super::vectors::{combine, copy, inner, length, orthogonalize, slices};
use super::lanczos::{Basis, Operator, Search};
use super::pencil::{Bound, Pencil};
use super::singular::Gram;
use super::{End, Request, gauge, no_derivative};
use crate::error::{ErrorKind, Result};
use crate::executor::Context;
use crate::memory;

/// In ascending order, and of the scaled pencil.
pub(super) struct Pairs<W: Field> {
    pencil: Pencil<W>,
    values: Vec<f64>,
    /// The values that a shifted search has found beside those. One of them may dwarf the rest of its operator.
    others: Vec<f64>,
    /// The vectors of both.
    basis: Basis<W>,
    /// The first pair that has the same eigenvalue as each.
    pub clusters: Vec<usize>,
    /// Whether an eigenvalue is repeated among those that were not asked for.
    pub is_cut: Vec<bool>,
    maxiter: usize,
    member: Option<usize>,
}

impl<W: Field> Pairs<W> {
    pub fn new<T: Field>(
        ctx: &Context,
        matrices: [Matrix<T>; 2],
        request: &Request,
    ) -> Result<Self> {
        Self::found(ctx, matrices, request).map_err(|error| match error.kind() {
            &ErrorKind::Solver(SolverError::NotPositiveDefinite { member }) => {
                SolverError::IndefiniteMass { member }.into()
            }
            _ => error,
        })
    }

    fn found<T: Field>(ctx: &Context, matrices: [Matrix<T>; 2], request: &Request) -> Result<Self> {
        match request.singular {
            Some(rows) => matrices[0].check_finite_augmented(rows, false)?,
            None => matrices.iter().try_for_each(Matrix::check_finite)?,
        }
        let (Matrix { square, member, .. }, k) = (matrices[0], request.k);
        let (pencil, tolerance) =
            (Pencil::<W>::new(ctx, matrices, request)?, (T::EPSILON / 16.0).max(1e-14));
        let maxiter = request.maxiter.unwrap_or(square.order().saturating_mul(20).max(10_000));
        let search = |operator: &dyn Operator<W>| {
            Search { ctx, operator, end: pencil.end, tolerance, maxiter, member }.run(k)
        };
        // The best come first.
        let (values, mut found, overall) = if let Some(rows) = request.singular {
            let gram = Gram::new(ctx, &pencil.a, rows, T::EPSILON)?;
            let (squares, basis, overall) = search(&gram)?;
            let vectors: Vec<_> =
                pencil.end.ranked(&squares).into_iter().map(|j| &basis.vectors[j][..]).collect();
            let (values, both) = gram.completed(ctx, &vectors, overall)?;
            (values, both, overall.sqrt())
        } else {
            let (thetas, mut basis, overall) = search(&Bound(&pencil, square))?;
            let ranked = pencil.end.ranked(&thetas);
            let values = ranked
                .iter()
                .map(|&j| pencil.shift.map_or(thetas[j], |shift| shift + 1.0 / thetas[j]));
            (values.collect(), basis.taken(&ranked), overall)
        };
        for ((&value, vector), dual) in values[..k].iter().zip(&found.vectors).zip(&found.duals) {
            if !pencil.has_pair(ctx, value, [vector, dual])? {
                return Err(SolverError::IndefiniteMass { member }.into());
            }
        }
        let margins: Vec<_> =
            (0..k).map(|j| pencil.margin(values[j], &found.vectors[j], overall)).collect();
        let mut order: Vec<_> = (0..k).collect();
        order.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
        // A singular value of zero is also that of its mirror image, and nothing is nearer to a centre.
        let implied = match pencil.end {
            End::Magnitude(centre) if pencil.shift.is_none() && k < square.order() => Some(centre),
            _ => request.singular.map(|_| 0.0),
        };
        let (mut sorted, mut clusters, mut is_cut) = (Vec::new(), Vec::new(), Vec::new());
        for same in order.chunk_by(|&a, &b| values[b] - values[a] <= margins[a].max(margins[b])) {
            let outside = values[k..].iter().copied().chain(implied);
            let is_near =
                |other: f64| same.iter().any(|&j| (values[j] - other).abs() <= margins[j]);
            is_cut.extend(std::iter::repeat_n(outside.clone().any(is_near), same.len()));
            clusters.extend(std::iter::repeat_n(sorted.len(), same.len()));
            // A long run of near neighbours is one cluster, but its ends are different numbers.
            let mean = same.iter().map(|&j| values[j]).sum::<f64>() / same.len() as f64;
            let is_narrow = same.iter().all(|&j| (values[j] - mean).abs() <= margins[j]);
            sorted.extend(same.iter().map(|&j| if is_narrow { mean } else { values[j] }));
        }
        let others = if pencil.shift.is_some() { values[k..].to_vec() } else { Vec::new() };
        order.extend(k..k + others.len());
        let (mut basis, weights) = (found.taken(&order), gauge(square.order())?);
        for j in 0..k {
            let sum = basis.vectors[j]
                .iter()
                .zip(&weights)
                .fold(W::ZERO, |sum, (value, &weight)| sum + value.scaled(weight));
            let phase =
                if sum == W::ZERO { W::one() } else { sum.conjugate().scaled(1.0 / sum.modulus()) };
            basis.vectors[j]
                .iter_mut()
                .chain(basis.duals.get_mut(j).into_iter().flatten())
                .for_each(|value| *value *= phase);
        }
        Ok(Self { pencil, values: sorted, others, basis, clusters, is_cut, maxiter, member })
    }

    pub fn len(&self) -> usize {
        2 * self.basis.len() * self.pencil.a.shape()[0] + 16 * self.pencil.a.values.len()
    }

    /// Writes the values on the diagonal of a matrix, and the vectors as the columns of a row-major matrix.
    pub fn write<T: Field>(&self, values: &mut [T], vectors: &mut [T]) {
        let [a, m] = self.pencil.scales;
        values.fill(T::ZERO);
        values
            .iter_mut()
            .step_by(self.values.len() + 1)
            .zip(&self.values)
            .for_each(|(out, value)| *out = (value * m / a).cast());
        for (row, out) in vectors.chunks_exact_mut(self.values.len()).enumerate() {
            out.iter_mut()
                .zip(&self.basis.vectors)
                .for_each(|(out, vector)| *out = vector[row].scaled(m.sqrt()).cast());
        }
    }

    /// For each column `j` of the row-major `b`, solves `(A − λⱼ M) y = b` in the complement of the vectors.
    pub fn solve_beside<T: Field>(
        &self,
        ctx: &Context,
        square: &Square,
        b: &[T],
        y: &mut [T],
    ) -> Result<()> {
        let k = self.values.len();
        let (outside, inside) = ctx.nest(k, self.pencil.a.values.len().saturating_mul(64));
        let solutions = outside.map(0..k, |j| {
            let mut column =
                memory::collected(b[j..].iter().step_by(k).map(|value| value.cast::<W>()))?;
            let size = largest(&column);
            if !all_finite(&column) {
                column.fill(W::nan());
            } else if size > 0.0 && self.is_cut[j] {
                return Err(no_derivative(true));
            } else if size > 0.0 {
                column.iter_mut().for_each(|value| *value = value.scaled(1.0 / size));
                column = self.iterate(&inside, &Bound(&self.pencil, square), j, column)?;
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

    /// The wanted eigenvalues are the extreme ones of the operator. So beside their vectors, `θⱼ` less the
    /// operator is definite, and conjugate gradients need nothing that finding the pairs did not.
    fn iterate(&self, ctx: &Context, bound: &Bound<W>, j: usize, mut b: Vec<W>) -> Result<Vec<W>> {
        let (theta, k, real) =
            (self.pencil.theta(self.values[j]), self.basis.len(), |number: f64| number.cast::<W>());
        let (mut residual, mut image, mut y) =
            (memory::zeroed(b.len())?, memory::zeroed(b.len())?, memory::zeroed(b.len())?);
        let whole = length(ctx, &b)?;
        let (parts, left) = orthogonalize(
            ctx,
            [&slices(self.basis.duals()), &slices(&self.basis.vectors)],
            &mut b,
            0.5,
        )?;
        let known = parts.iter().zip(&self.basis.vectors).skip(self.values.len()).zip(&self.others);
        let mut known: Vec<_> = known
            .map(|((part, vector), value)| {
                (part.scaled((value - self.values[j]).recip()), &vector[..])
            })
            .collect();
        if k == b.len() || left <= f64::EPSILON * whole {
            return combine(ctx, &mut y, W::ZERO, &known).map(|_| y);
        }
        bound.solve(ctx, &b, &mut residual)?;
        self.basis.project(ctx, k, &mut residual)?;
        let energy_of = |residual: &[W]| {
            Result::<_>::Ok(
                inner(ctx, bound.dual(ctx, residual)?.as_deref().unwrap_or(residual), residual)?
                    .real(),
            )
        };
        let (mut direction, start) = (copy(&residual)?, energy_of(&residual)?);
        let (mut energy, rtol, mut iterations) =
            (start, (self.pencil.precision / 16.0).max(1e-13), 0);
        while energy > rtol * rtol * start {
            ctx.check_interrupt()?;
            if iterations >= self.maxiter {
                let (member, residual, advice) = (
                    self.member,
                    (energy / start).sqrt(),
                    "raise maxiter, or k, since the next eigenvalue is near",
                );
                let method = "the derivative of an eigenvector";
                return Err(SolverError::NotConverged {
                    member,
                    method,
                    transposed: false,
                    iterations,
                    residual,
                    rtol,
                    advice,
                }
                .into());
            }
            let dual = bound.dual(ctx, &direction)?;
            let dual = dual.as_deref().unwrap_or(&direction);
            bound.apply(ctx, [&direction, dual], &mut image)?;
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
        // What a singular `M` does not see is still in the residual, and the operator maps it to zero.
        known.extend(self.pencil.shift.map(|_| (W::one(), &residual[..])));
        combine(ctx, &mut y, real(if self.pencil.shift.is_some() { theta } else { -1.0 }), &known)?;
        Ok(y)
    }
}
