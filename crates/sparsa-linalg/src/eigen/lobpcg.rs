//! The lowest eigenpairs without a factorisation, by Knyazev's LOBPCG on an orthonormal basis.
//!
//! The block has a few more vectors than are wanted. These *guards* always start at random, and the first must
//! settle above the wanted values, so that starting vectors cannot hide a lower one.

use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, dot, largest, norm};
use sparsa_factor::hermitian_eigen;

use super::basis::{Basis, random_vector};
use super::operator::Operator;
use super::pencil::{Inverse, PencilOperator};
use super::problem::{Accuracy, EigenProblem, unresolved};
use crate::matrix::error::out_of_memory;
use crate::matrix::vectors::{add, combine, copy, gram, length, slices};

/// The default tolerance on a residual, relative to its eigenvalue.
const TOLERANCE: f64 = 1e-11;
/// The residual of the first guard may be this fraction of its distance from the wanted values.
const SETTLED: f64 = 1e-2;

pub(super) struct Lobpcg<'a, W: Field> {
    pub ctx: &'a Context<'a>,
    pub operator: &'a PencilOperator<'a, W>,
    pub inverse: &'a Inverse<W>,
    pub problem: &'a EigenProblem,
    pub member: Option<usize>,
}

impl<W: Field> Lobpcg<'_, W> {
    /// Appends what is new in `vector`, if anything is.
    fn append(&self, basis: &mut Basis<W>, mut vector: Vec<W>) -> Result<()> {
        let size = largest(&vector);
        if basis.len() == vector.len() || !size.is_normal() {
            return Ok(());
        }
        let before = combine(self.ctx, &mut vector, size.recip().cast(), &[])?;
        let left = basis.project(self.ctx, basis.len(), &mut vector)?.1;
        if left > 64.0 * f64::EPSILON * before {
            basis.push(self.ctx, self.operator, (vector, left), self.member)?;
        }
        Ok(())
    }

    /// The Ritz values of the basis, and the coefficients of their vectors.
    fn ritz(&self, basis: &Basis<W>, width: usize) -> Result<(Vec<f64>, Vec<W>)> {
        let (len, all) = (basis.len(), slices(&basis.vectors));
        let mut projected = memory::zeroed(len * len)?;
        let mut images =
            (0..width).map(|_| memory::zeroed(all[0].len())).collect::<Result<Vec<_>>>()?;
        for first in (0..len).step_by(width) {
            let own = &all[first..len.min(first + width)];
            own.iter()
                .zip(&mut images)
                .try_for_each(|(own, image)| self.operator.pencil.a.apply(self.ctx, own, image))?;
            let parts = gram(self.ctx, &all[first..], &slices(&images[..own.len()]))?;
            for (at, part) in parts.into_iter().enumerate() {
                projected[(first + at % own.len()) * len + first + at / own.len()] =
                    part.to_complex();
            }
        }
        let values = hermitian_eigen(len, &mut projected).map_err(out_of_memory(len * len))?;
        Ok((values, memory::collected(projected.into_iter().map(W::from_complex))?))
    }

    /// The `k` lowest pairs and the first guard, from the vectors of `start`.
    pub fn run(&self, start: &[Vec<W>]) -> Result<(Vec<f64>, Vec<Accuracy>, Basis<W>)> {
        let (ctx, pencil, k, order) =
            (self.ctx, self.operator.pencil, self.problem.k, self.operator.order());
        let (width, mut basis) = ((k + 2 + k / 8).min(order), Basis::new(false));
        memory::check(7.0 * width as f64 * order as f64, size_of::<W>())?;
        start.iter().take(k).try_for_each(|own| self.append(&mut basis, copy(own)?))?;
        for seed in 0..2 * width {
            if basis.len() < width {
                let vector = random_vector(order, seed)?;
                self.append(
                    &mut basis,
                    if seed < width { (self.inverse)(ctx, &vector)? } else { vector },
                )?;
            }
        }
        let (mut active, mut steps, mut best, mut progress) =
            (Vec::new(), 0, [f64::INFINITY; 2], 0);
        for round in 0.. {
            ctx.check_interrupt()?;
            if basis.len() < width {
                break;
            }
            let (len, (mut values, vectors)) = (basis.len(), self.ritz(&basis, width)?);
            basis.recombine(ctx, 0, &with_directions(&vectors, [len, width], &active))?;
            let residuals = (0..width).map(|j| pencil.shifted(ctx, values[j], &basis.vectors[j]));
            let residuals = residuals.collect::<Result<Vec<_>>>()?;
            let norm_of = |own: &Vec<W>| {
                if pencil.m.is_some() { Ok(pencil.weighted_norm(own)) } else { length(ctx, own) }
            };
            let norms = residuals.iter().map(norm_of).collect::<Result<Vec<_>>>()?;
            let (watched, outer) = (width.min(k + 1), values[width - 1]);
            let errors = Vec::from_iter((0..watched).map(|j| {
                let asked = self.problem.tol.map_or(TOLERANCE * values[j].abs(), |tol| {
                    pencil.allowed_by(tol, values[j], &values[..k], outer - values[j]) / 2.0
                });
                let settled = if j == k { SETTLED * (values[k] - values[k - 1]) } else { 0.0 };
                norms[j] / asked.max(settled).max(16.0 * f64::EPSILON * pencil.sizes.rows[1])
            }));
            let (worst, sum) = (
                errors.iter().fold(0.0, |most, &own| own.max(most)),
                values[..watched].iter().sum::<f64>(),
            );
            if worst < 0.9 * best[0] || sum < best[1] - 1e-13 * sum.abs() {
                (best, progress) = ([worst.min(best[0]), sum.min(best[1])], round);
            }
            // Where rounding stops all progress, the check of the residuals decides.
            if worst <= 1.0 || round > progress + 30.max(progress / 4) {
                let accuracy = |j: usize| {
                    let residual =
                        norms[j].min(norms[j].powi(2) / (outer - values[j].min(values[k - 1])));
                    Accuracy { residual, size: pencil.size_along(&basis.vectors[j]) }
                };
                let accuracies = (0..watched).map(accuracy).collect();
                values.truncate(watched);
                basis.split_off(watched);
                return Ok((values, accuracies, basis));
            }
            active = (0..width).filter(|&j| errors[j.min(watched - 1)] > 1.0).collect();
            steps += active.len();
            if steps > self.problem.most_steps(order) {
                let (member, converged) =
                    (self.member, errors[..k].iter().filter(|&&own| own <= 1.0).count());
                let residual = norms[active[0]] / values[active[0]].abs();
                return Err(SolverError::NoEigenpairs {
                    member,
                    iterations: steps,
                    converged,
                    residual,
                }
                .into());
            }
            let (outside, inside) = ctx.nest(active.len(), 64 * pencil.a.values.len());
            let inverse = self.inverse;
            let chosen = residuals.into_iter().enumerate().filter(|own| active.contains(&own.0));
            for vector in
                outside.map(Vec::from_iter(chosen), |(_, residual)| inverse(&inside, &residual))?
            {
                self.append(&mut basis, vector)?;
            }
        }
        Err(unresolved(self.member))
    }
}

/// The first `width` of the `len` columns of `vectors`, and then an orthonormal basis of the directions in
/// which the `active` ones have moved from the previous block.
fn with_directions<W: Field>(vectors: &[W], [len, width]: [usize; 2], active: &[usize]) -> Vec<W> {
    let mut columns = vectors[..width * len].to_vec();
    for &j in active {
        let mut direction = vectors[j * len..][..len].to_vec();
        direction[..width].fill(W::ZERO);
        let before = norm(&direction);
        for earlier in columns.chunks_exact(len).cycle().take(2 * columns.len() / len) {
            let part = dot(earlier, &direction);
            add(&mut direction, -part, earlier);
        }
        let left = norm(&direction);
        if left > 1e-8 * before && columns.len() < len * len {
            columns.extend(direction.into_iter().map(|own| own.scaled(left.recip())));
        }
    }
    columns
}
