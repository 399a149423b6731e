//! Krylov methods with their preconditioners.
//!
//! They iterate in double precision whatever the input's: in single precision the true residual
//! stalls near the condition number times 1e-7, which is above any useful tolerance.

mod constants;
mod convergence;
mod equilibration;
mod incomplete;
mod methods;
mod multigrid;
mod run;

use std::sync::{Arc, OnceLock};

use constants::Constants;
use equilibration::Equilibration;
use incomplete::Incomplete;
use multigrid::Multigrid;
use run::Run;
use sparsa_base::element::Scalar;
use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite, largest};

use crate::csr::Csr;
use crate::error::is_numerical;
use crate::matrix::Matrix;
use crate::method::{Krylov, Preconditioner, Stopping};
use crate::square::once;

/// The inverse of the diagonal, with ones in place of its zeros.
fn inverse_diagonal<W: Field>(matrix: &Csr<W>) -> Result<Vec<W>> {
    let mut diagonal = matrix.diagonal()?;
    diagonal.iter_mut().for_each(|value| {
        *value = if *value == W::ZERO { W::one() } else { W::one().over(*value) }
    });
    Ok(diagonal)
}

/// Solves by the factors of another matrix, or if the flag is set with its transpose.
pub(super) type Older<T> = Arc<dyn Fn(&Context, bool, &[T], &mut [T]) -> Result<()> + Send + Sync>;

enum Approximation<T: Field> {
    Diagonal(Vec<T::Double>),
    Incomplete(Incomplete<T::Double>),
    Multigrid(Multigrid<T::Double>),
    /// With whether its adjoint is meant.
    Older(Older<T>, bool),
}

/// A matrix, or its adjoint, with what stands for its inverse.
struct Side<T: Field> {
    matrix: Csr<T::Double>,
    approximation: Approximation<T>,
    /// Its null space, as far as that is known.
    constants: Constants,
    equilibration: Equilibration,
}

/// A matrix that is ready for iterations.
pub(super) struct Prepared<T: Field> {
    krylov: Krylov,
    /// By what its entries were divided. Near 1, no inner product overflows or vanishes.
    size: f64,
    own: Side<T>,
    /// The null space of the adjoint.
    left: Constants,
    /// Made for the first transposed solve, unless the matrix is Hermitian.
    adjoint: OnceLock<Side<T>>,
}

/// One solve.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub stopping: Stopping,
    pub transposed: bool,
    /// Whether it is a derivative's, so that the part of `b` that has no solution does not count.
    pub is_derivative: bool,
    /// Whether a column that fails becomes NaN.
    pub lenient: bool,
    pub member: Option<usize>,
}

impl<T: Field> Prepared<T> {
    pub fn new(
        ctx: &Context,
        given: Matrix<T>,
        krylov: Krylov,
        preconditioner: Preconditioner,
        older: Option<Older<T>>,
    ) -> Result<Self> {
        let needs_definite = match preconditioner {
            Preconditioner::Ic => true,
            Preconditioner::Ilu | Preconditioner::Amg => krylov.is_symmetric(),
            Preconditioner::Jacobi => krylov == Krylov::Cg,
        };
        // Under any method but CG, it is the preconditioner that asks for definiteness.
        let not_definite = || match krylov {
            Krylov::Cg => given.not_positive_definite(),
            _ => SolverError::UnfitPreconditioner { member: given.member, method: krylov.name() }
                .into(),
        };
        if krylov.is_symmetric() || needs_definite {
            given.hermitian::<T>(ctx).map_err(|error| {
                if krylov.is_symmetric() || !is_numerical(&error) { error } else { not_definite() }
            })?;
        }
        let size = largest(given.values).max(f64::MIN_POSITIVE);
        let matrix = Csr::new(ctx, given.square.rows(false)?, |slot| {
            T::Double::from_complex(given.values[slot].to_complex() / size)
        })?
        .sliced(ctx)?;
        let mut diagonal = inverse_diagonal(&matrix)?;
        // A row of zeros, as of a vertex without edges, belongs to the null space.
        let is_unfit = |(row, value): (usize, T::Double)| {
            value.real() <= 0.0 && matrix.row(row).any(|entry| entry.1 != T::Double::ZERO)
        };
        if needs_definite && matrix.diagonal()?.into_iter().enumerate().any(is_unfit) {
            return Err(not_definite());
        }
        let approximation = match (older, preconditioner) {
            (Some(older), _) => {
                // Factors that are of no use fail here, and not in the middle of an iteration.
                older(ctx, false, &[], &mut [])?;
                let scaled = move |ctx: &Context, transposed: bool, b: &[T], x: &mut [T]| {
                    older(ctx, transposed, b, x)?;
                    x.iter_mut().for_each(|value| *value = value.scaled(size));
                    Ok(())
                };
                Approximation::Older(Arc::new(scaled), false)
            }
            (_, Preconditioner::Jacobi) => {
                if krylov.is_symmetric() {
                    diagonal.iter_mut().for_each(|value| *value = value.modulus().cast());
                }
                Approximation::Diagonal(diagonal)
            }
            (_, Preconditioner::Amg) => {
                Approximation::Multigrid(Multigrid::new(ctx, &matrix, T::EPSILON)?)
            }
            _ if needs_definite => {
                let found = Incomplete::cholesky(ctx, &matrix)?;
                Approximation::Incomplete(found.ok_or_else(not_definite)?)
            }
            _ => Approximation::Incomplete(Incomplete::lu(ctx, &matrix)?),
        };
        let sizes = matrix.row_sizes()?;
        let constants = Constants::of(ctx, &matrix, &sizes, T::EPSILON)?;
        let equilibration = Equilibration::of(&matrix, sizes)?;
        let left = match krylov.is_symmetric() {
            true => constants.clone(),
            false => {
                let transpose = Csr::<T::Double>::new(ctx, given.square.rows(true)?, |slot| {
                    given.values[slot].cast()
                })?;
                Constants::of(ctx, &transpose, &transpose.row_sizes()?, T::EPSILON)?
            }
        };
        Ok(Self {
            krylov,
            size,
            own: Side { matrix, approximation, constants, equilibration },
            left,
            adjoint: OnceLock::new(),
        })
    }

    /// About how many numbers of double precision it holds.
    pub fn len(&self) -> usize {
        2 * (self.own.matrix.len()
            + match &self.own.approximation {
                Approximation::Incomplete(factors) => factors.len(),
                Approximation::Multigrid(levels) => levels.len(),
                _ => 0,
            })
    }

    fn adjoint(&self, ctx: &Context) -> Result<&Side<T>> {
        once(&self.adjoint, || {
            let approximation = match &self.own.approximation {
                Approximation::Diagonal(own) => Approximation::Diagonal(memory::collected(
                    own.iter().map(|value| value.conjugate()),
                )?),
                Approximation::Incomplete(own) => Approximation::Incomplete(own.adjoint(ctx)?),
                Approximation::Multigrid(own) => Approximation::Multigrid(own.adjoint(ctx)?),
                Approximation::Older(older, _) => Approximation::Older(older.clone(), true),
            };
            let matrix = self.own.matrix.adjoint(ctx)?.sliced(ctx)?;
            let equilibration = Equilibration::of(&matrix, matrix.row_sizes()?)?;
            Ok(Side { matrix, approximation, constants: self.left.clone(), equilibration })
        })
    }

    /// Solves for each column of the row-major `b`, from a `guess` if there is one.
    pub fn solve(
        &self,
        ctx: &Context,
        request: Request,
        (b, guess): (&[T], Option<&[T]>),
        x: &mut [T],
    ) -> Result<()> {
        // `Aᵀ x = b` is `Aᴴ conj(x) = conj(b)`.
        let (side, left) = match request.transposed && !self.krylov.is_symmetric() {
            true => (self.adjoint(ctx)?, &self.own.constants),
            false => (&self.own, &self.left),
        };
        let turned = |value: T::Double| if request.transposed { value.conjugate() } else { value };
        let order = side.matrix.shape()[0];
        let width = b.len() / order;
        let (outside, inside) = ctx.nest(width, side.matrix.values.len().saturating_mul(order));
        let solutions = outside.map(0..width, |k| {
            let column = |array: &[T]| {
                memory::collected(
                    array[k..].iter().step_by(width).map(|value| turned(value.cast())),
                )
            };
            let mut b = column(b)?;
            if !all_finite(&b) {
                return Ok(None);
            }
            let length = largest(&b).max(f64::MIN_POSITIVE);
            b.iter_mut()
                .for_each(|value| *value = T::Double::from_complex(value.to_complex() / length));
            let mut guess = guess.map(column).transpose()?;
            guess.iter_mut().flatten().for_each(|value| *value = value.scaled(self.size / length));
            match Run::new(&inside, self.krylov, (side, left), request)?
                .solve(b, guess.filter(|guess| all_finite(guess)))
            {
                Err(error) if request.lenient && is_numerical(&error) => Ok(None),
                found => {
                    let scaled = |value| turned(value).scaled(length / self.size).cast::<T>();
                    let found = memory::collected(found?.into_iter().map(scaled))?;
                    Ok(Some(found).filter(|found| !request.lenient || all_finite(found)))
                }
            }
        })?;
        for (k, solution) in solutions.into_iter().enumerate() {
            let values = solution.into_iter().flatten().chain(std::iter::repeat(T::nan()));
            x[k..].iter_mut().step_by(width).zip(values).for_each(|(x, value)| *x = value);
        }
        Ok(())
    }
}
