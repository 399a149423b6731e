//! Solves with `B − λ I` in the complement of an eigenvector, as its derivatives need.

use sparsa_base::element::Complex64 as C;
use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::norm;

use super::pairs::{Pairs, pairing};
use crate::krylov::method::gmres::{RESTART, Rotations};
use crate::matrix::square::SquarePattern;
use crate::matrix::vectors::{add, combine, copy, orthogonalize, slices};

/// The iteration aims at the first relative residual, and accepts the second.
const RESIDUALS: [f64; 2] = [1e-12, 1e-7];
/// Other pairs are deflated if their condition numbers are below this.
const CONDITION: f64 = 1e4;

impl Pairs {
    /// The `x` with `(B − λ I) x = b − v yᵀ b` and `yᵀ x = 0`, for the pair `j`. If `transposed`, `Bᵀ` takes the
    /// place of `B`, and `v` and `y` swap theirs.
    pub fn resolvent(
        &self,
        ctx: &Context,
        square: &SquarePattern,
        (j, transposed): (usize, bool),
        mut b: Vec<C>,
    ) -> Result<Vec<C>> {
        let mut sides = [&self.found.vectors[..], self.left(ctx, square)?];
        sides.rotate_left(usize::from(transposed));
        let ([right, left], value, theta) = (sides, self.value(j), self.found.thetas[j]);
        let is_known = |&i: &usize| {
            i == j || (self.are_simple[i] && norm(&left[i]) * norm(&right[i]) < CONDITION)
        };
        let known = Vec::from_iter((0..right.len()).filter(is_known));
        let remove = |i: usize, vector: &mut [C]| {
            let part = pairing(&left[i], vector);
            add(vector, -part, &right[i]);
            part
        };
        let image = |vector: &[C]| self.operator.apply(ctx, square, transposed, vector);
        let rounding = 64.0 * f64::EPSILON * norm(&b) * norm(&left[j]) * norm(&right[j]);
        remove(j, &mut b);
        let (mut x, mut residual, whole) = (memory::zeroed::<C>(b.len())?, copy(&b)?, norm(&b));
        let (mut restart, mut iterations, mut remaining) = (2 * RESTART[0], 0, whole);
        let most = (RESTART[2] / b.len()).clamp(restart, RESTART[1]);
        while remaining > RESIDUALS[0] * whole + rounding && iterations < self.maxiter() {
            for &i in known.iter().filter(|&&i| i != j) {
                add(&mut x, remove(i, &mut residual) / (self.value(i) - value), &right[i]);
            }
            // With a shift, `B − λ I` is the inverse of the operator times `I − Op / θ`.
            if self.shift.is_some() {
                residual = image(&residual)?;
                combine(ctx, &mut residual, -theta, &[])?;
                known.iter().for_each(|&i| _ = remove(i, &mut residual));
            }
            let start = norm(&residual);
            let (mut rotations, target) =
                (Rotations::new(start), start * RESIDUALS[0] * whole / remaining / 8.0);
            combine(ctx, &mut residual, start.max(f64::MIN_POSITIVE).recip().into(), &[])?;
            let mut basis = vec![residual];
            while basis.len() <= restart.min(b.len() - known.len()) && rotations.residual() > target
            {
                ctx.check_interrupt()?;
                let mut next = image(&basis[basis.len() - 1])?;
                add(&mut next, -theta, &basis[basis.len() - 1]);
                known.iter().for_each(|&i| _ = remove(i, &mut next));
                let (parts, below) = orthogonalize(ctx, [&slices(&basis); 2], &mut next, 0.05)?;
                if !rotations.push(parts, below) {
                    break;
                }
                combine(ctx, &mut next, below.max(f64::MIN_POSITIVE).recip().into(), &[])?;
                basis.push(next);
            }
            iterations += basis.len();
            combine(
                ctx,
                &mut x,
                1.0.into(),
                &Vec::from_iter(rotations.solution().into_iter().zip(slices(&basis))),
            )?;
            remove(j, &mut x);
            residual = self.operator.product(ctx, transposed, &x)?;
            combine(ctx, &mut residual, (-1.0).into(), &[(value, &x), (1.0.into(), &b)])?;
            remove(j, &mut residual);
            let before = std::mem::replace(&mut remaining, norm(&residual));
            if remaining > before / 2.0 {
                if remaining <= RESIDUALS[1] * whole
                    || (restart == most && remaining > 0.999 * before)
                {
                    break;
                }
                restart = most.min(2 * restart);
            }
        }
        if remaining <= RESIDUALS[1] * whole + rounding {
            return Ok(x);
        }
        let (method, advice) =
            ("the derivative of an eigenvector", "raise k, or give a sigma near the value");
        let (member, residual, rtol) = (self.member, remaining / whole, RESIDUALS[1]);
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
}
