//! A Krylov method and a preconditioner as a [`LinearSolver`].

use std::any::Any;
use std::sync::{Arc, OnceLock};

use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite, largest};

use super::equilibration::Equilibration;
use super::iteration::{Iteration, KrylovMethod, MatrixClass, MethodTable, PreconditionedMatrix};
use super::null_space::ConstantNullSpace;
use super::packed::{Packing, Workspaces, check_hermitian};
use super::preconditioner::jacobi::Jacobi;
use super::preconditioner::operand::OperandInverse;
use super::preconditioner::{AnyPreconditioner, Precondition, Setup};
use crate::matrix::error::is_numerical;
use crate::matrix::square::get_or_try_init;
use crate::matrix::view::Matrix;
use crate::solver::interface::{
    ApproximateSolve, LinearSolver, OnDevice, Prepared, Report, SolveTask,
};
use crate::solver::options::OnFailure;

/// The iterative solver with the Krylov method `M`.
#[derive(Debug)]
pub(crate) struct Iterative<M> {
    pub method: M,
    pub preconditioner: Arc<dyn AnyPreconditioner>,
}

impl<M: KrylovMethod> PartialEq for Iterative<M> {
    fn eq(&self, other: &Self) -> bool {
        self.method.dyn_eq(&other.method)
            && (*self.preconditioner).dyn_eq(&*other.preconditioner as &dyn Any)
    }
}

impl<T: Field, M: KrylovMethod> LinearSolver<T> for Iterative<M>
where
    dyn AnyPreconditioner: Precondition<T>,
{
    fn prepare(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        operands: &[Arc<dyn ApproximateSolve<T>>],
    ) -> Result<Box<dyn Prepared<T>>> {
        let is_hermitian = M::ACCEPTS != MatrixClass::General;
        let method = MethodTable { name: M::NAME, is_hermitian, iterate: M::iterate };
        let preconditioner = &*self.preconditioner;
        Ok(Box::new(PreparedIteration::new(
            ctx,
            matrix,
            (method, M::ACCEPTS),
            preconditioner,
            operands,
        )?))
    }

    fn on_device(&self) -> Option<OnDevice> {
        let preconditioner = &*self.preconditioner as &dyn Any;
        (preconditioner.is::<Jacobi>() || preconditioner.is::<OperandInverse>())
            .then_some(OnDevice::Iteration(M::NAME))
    }
}

/// A matrix that is set up for iterations.
struct PreparedIteration<W: Field> {
    method: MethodTable<W>,
    packing: Packing,
    workspaces: Workspaces<W>,
    system: PreconditionedMatrix<W>,
    /// Built for the first transposed solve, unless the matrix is Hermitian.
    adjoint: OnceLock<PreconditionedMatrix<W>>,
}

impl<W: Field> PreparedIteration<W> {
    fn new<T: Field<Double = W>>(
        ctx: &Context,
        given: Matrix<T>,
        (method, accepts): (MethodTable<W>, MatrixClass),
        preconditioner: &(impl Precondition<T> + ?Sized),
        operands: &[Arc<dyn ApproximateSolve<T>>],
    ) -> Result<Self> {
        let (is_hermitian, member, precision) = (method.is_hermitian, given.member, T::EPSILON);
        let needs_definite =
            accepts == MatrixClass::PositiveDefinite || preconditioner.needs_definite(is_hermitian);
        let not_definite = || match accepts {
            MatrixClass::PositiveDefinite => given.not_positive_definite(),
            _ => SolverError::UnfitPreconditioner { member, method: method.name }.into(),
        };
        let (packing, matrix) = Packing::of(ctx, given, preconditioner.renumbers())?;
        let (scale, diagonal) =
            (packing.scale, matrix.per_row(ctx, |row| matrix.on_diagonal(row))?);
        if is_hermitian || needs_definite {
            check_hermitian(ctx, given, &matrix, &diagonal).map_err(|error| {
                if is_hermitian || !is_numerical(&error) { error } else { not_definite() }
            })?;
        }
        // A zero row, such as an isolated vertex of a graph, is allowed: it is in the null space.
        let is_unfit = |(row, value): (usize, W)| {
            value.real() <= 0.0 && matrix.row(row).any(|entry| entry.1 != W::ZERO)
        };
        if needs_definite && diagonal.into_iter().enumerate().any(is_unfit) {
            return Err(not_definite());
        }
        let not_definite = &not_definite;
        let setup = Setup { ctx, matrix: &matrix, scale, is_hermitian, operands, not_definite };
        let preconditioner = preconditioner.set_up(setup)?;
        let sizes = matrix.per_row(ctx, |row| matrix.row_size(row))?;
        let null_space = ConstantNullSpace::of(ctx, &matrix, &sizes, precision)?;
        let equilibration = Equilibration::of(&matrix, sizes)?;
        let left_null_space = if is_hermitian {
            null_space.clone()
        } else {
            let transpose = matrix.adjoint(ctx)?;
            ConstantNullSpace::of(ctx, &transpose, &transpose.row_sizes()?, precision)?
        };
        let system = PreconditionedMatrix {
            matrix,
            preconditioner,
            null_space,
            left_null_space,
            equilibration,
            precision,
            member,
        };
        Ok(Self {
            method,
            packing,
            workspaces: Workspaces(Default::default()),
            system,
            adjoint: OnceLock::new(),
        })
    }

    fn adjoint(&self, ctx: &Context) -> Result<&PreconditionedMatrix<W>> {
        get_or_try_init(&self.adjoint, || {
            let matrix = self.system.matrix.adjoint(ctx)?.sliced(ctx)?;
            Ok(PreconditionedMatrix {
                preconditioner: self.system.preconditioner.adjoint(ctx)?,
                null_space: self.system.left_null_space.clone(),
                left_null_space: self.system.null_space.clone(),
                equilibration: Equilibration::of(&matrix, matrix.row_sizes()?)?,
                matrix,
                ..self.system
            })
        })
    }
}

impl<T: Field> Prepared<T> for PreparedIteration<T::Double> {
    fn solve(&self, ctx: &Context, task: SolveTask<T>, x: &mut [T]) -> Result<Report> {
        let SolveTask { matrix, b, guess, options } = task;
        // `Aᵀ x = b` is `Aᴴ conj(x) = conj(b)`.
        let is_adjoint = options.transposed && !self.method.is_hermitian;
        let system = if is_adjoint { self.adjoint(ctx)? } else { &self.system };
        let conjugated =
            |value: T::Double| if options.transposed { value.conjugate() } else { value };
        let (order, width) = (matrix.order(), b.len() / matrix.order());
        let (outside, inside) = ctx.nest(width, system.matrix.values.len().saturating_mul(order));
        let solutions = outside.map(0..width, |k| {
            let column = |array: &[T]| {
                let each = |place| conjugated(array[self.packing.row(place) * width + k].cast());
                memory::collected((0..order).map(each))
            };
            let mut b = column(b)?;
            if !all_finite(&b) {
                return Ok(None);
            }
            let size = largest(&b).max(f64::MIN_POSITIVE);
            b.iter_mut()
                .for_each(|value| *value = T::Double::from_complex(value.to_complex() / size));
            let mut guess = guess.map(column).transpose()?;
            guess
                .iter_mut()
                .flatten()
                .for_each(|value| *value = value.scaled(self.packing.scale / size));
            let iteration = Iteration::new(&inside, self.method, system, options)?;
            match iteration.solve(b, guess.filter(|guess| all_finite(guess))) {
                Err(error) if options.on_failure.forgives(&error) => Ok(None),
                found => {
                    let scaled =
                        |value| conjugated(value).scaled(size / self.packing.scale).cast::<T>();
                    let (found, steps) = found?;
                    let found = memory::collected(found.into_iter().map(scaled))?;
                    Ok(Some((found, steps)).filter(|found| {
                        options.on_failure != OnFailure::Nan || all_finite(&found.0)
                    }))
                }
            }
        })?;
        let failed_columns = solutions.iter().filter(|solution| solution.is_none()).count();
        let iterations = memory::collected(
            solutions.iter().map(|own| own.as_ref().map_or((0, false), |own| own.1)),
        )?;
        for (k, solution) in solutions.into_iter().enumerate() {
            let values =
                solution.into_iter().flat_map(|own| own.0).chain(std::iter::repeat(T::nan()));
            (0..order)
                .zip(values)
                .for_each(|(place, value)| x[self.packing.row(place) * width + k] = value);
        }
        Ok(Report { failed_columns, iterations })
    }

    /// Applies the preconditioner once.
    fn approximate(&self, ctx: &Context, task: SolveTask<T>, x: &mut [T]) -> Result<()> {
        let transposed = task.options.transposed;
        let system =
            if transposed && !self.method.is_hermitian { self.adjoint(ctx)? } else { &self.system };
        let packed = (&self.packing, &system.matrix, &*system.preconditioner);
        if x.is_empty() {
            Ok(())
        } else {
            self.workspaces.apply(ctx, packed, transposed, task.b, x)
        }
    }

    fn bytes(&self, _: usize) -> usize {
        let values =
            self.system.matrix.stored_values() + self.system.preconditioner.stored_values();
        2 * values * size_of::<T::Double>()
    }
}
