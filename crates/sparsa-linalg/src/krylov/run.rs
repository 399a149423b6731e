//! The iteration on one right-hand side: its products, its preconditioner and its count of steps.

use sparsa_base::error::{Error, Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::Field;

use super::equilibration::weighted_norm;
use super::multigrid::Room;
use super::{Approximation, Constants, Older, Request, Side};
use crate::method::Krylov;
use crate::vectors::{combine, inner, sweep};

pub(super) struct Run<'a, T: Field> {
    pub ctx: &'a Context<'a>,
    pub krylov: Krylov,
    pub side: &'a Side<T>,
    /// The null space of the adjoint, in which no residual has a part.
    pub left: &'a Constants,
    pub request: Request,
    room: Room<T::Double>,
    /// The weights by which a method that needs no symmetry sees the rows, with room for a vector without them.
    weights: Option<(&'a [f64], Vec<T::Double>)>,
    judging_weights: Option<&'a [f64]>,
    pub maxiter: usize,
    pub iterations: usize,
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
        let (weights, judging_weights) = match side.equilibration.for_iterating() {
            Some(weights) if !krylov.is_symmetric() => {
                (Some((weights, memory::zeroed(weights.len())?)), None)
            }
            weights => (None, weights),
        };
        Ok(Self {
            ctx,
            krylov,
            side,
            left,
            request,
            room,
            weights,
            judging_weights,
            maxiter,
            iterations: 0,
            target: 0.0,
        })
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

    /// Multiplies each row of `vector` by the weight that the method gives it.
    pub fn weigh(&self, vector: &mut [T::Double]) {
        let weights = self.weights.iter().flat_map(|weights| weights.0);
        vector.iter_mut().zip(weights).for_each(|(value, &weight)| *value = value.scaled(weight));
    }

    /// The norm by which a symmetric method judges its residual, unless that is the plain one. Weighted rows would
    /// make its matrix unsymmetric, so it has weights only here.
    pub fn weighted_norm(&self, residual: &[T::Double]) -> Option<f64> {
        self.judging_weights.map(|weights| weighted_norm(residual, weights))
    }

    /// `out = A vector`, as the method sees it.
    pub fn apply(&self, vector: &[T::Double], out: &mut [T::Double]) -> Result<()> {
        self.side.matrix.apply(self.ctx, vector, out)?;
        self.left.remove(out);
        self.weigh(out);
        Ok(())
    }

    /// [`Self::apply`], and then the inner product of `vector` with `out`.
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
        let vector = self.weights.as_mut().map_or(vector, |(weights, plain)| {
            for ((plain, value), &weight) in plain.iter_mut().zip(vector).zip(*weights) {
                *plain = value.scaled(if weight > 0.0 { weight.recip() } else { 0.0 });
            }
            plain
        });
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

    /// Overwrites `product` with `b` less that, and gives the norm.
    pub fn subtract_from(&self, b: &[T::Double], product: &mut [T::Double]) -> Result<f64> {
        let one = 1.0.cast::<T::Double>();
        combine(self.ctx, product, -one, &[(one, b)])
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
