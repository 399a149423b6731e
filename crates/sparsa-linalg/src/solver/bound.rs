//! A linear solver bound to one sparsity pattern, and the primitives that run it over a batch.

use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::{Error, Result, named};
use sparsa_base::executor::Context;
use sparsa_base::pattern::Pattern;
use sparsa_base::{cache, memory, shape};
use sparsa_core::field::{Field, with_field};
use sparsa_core::program::{Builder, Inputs, Primitive, Residuals, State, Type, Var, filling};
use sparsa_factor::LANES;

use super::batch::{BatchOperand, PreparedBatch};
use super::interface::{AnySolver, ApproximateSolve, LinearSolver, Prepared};
use super::options::{OnFailure, Stopping};
use crate::matrix::error::keep_numerical;
use crate::matrix::stack::{Extent, MatrixStack};
use crate::matrix::vectors::copy;
use crate::matrix::view::Matrix;

/// A solver, with the options that a planner gives to each of its solves.
#[derive(Debug, Clone)]
pub struct SolverConfig {
    /// The method.
    pub solver: Arc<dyn AnySolver>,
    /// The stopping criteria, if the method is iterative.
    pub stopping: Stopping,
    /// What happens if the method fails on a matrix.
    pub on_failure: OnFailure,
}

impl SolverConfig {
    /// `solver` with the default stopping criteria.
    pub fn new(solver: impl AnySolver, on_failure: OnFailure) -> Self {
        Self { solver: Arc::new(solver), stopping: Stopping::default(), on_failure }
    }
}

/// A linear solver bound to one sparsity pattern.
#[derive(Debug)]
pub struct BoundSolver {
    /// The operation that the user called, for error messages.
    pub(crate) name: &'static str,
    pub(crate) stack: Arc<MatrixStack>,
    pub(crate) config: SolverConfig,
    /// The solvers of the auxiliary matrices, such as one whose factors are the preconditioner.
    pub(crate) operands: Vec<Self>,
    /// The number of elements of the dense vectors that follow the values, or 0 without such an input.
    pub(crate) vectors: usize,
}

impl BoundSolver {
    /// The last two dimensions of `pattern` must be equal.
    pub(crate) fn new(
        ctx: &Context,
        name: &'static str,
        pattern: &Pattern,
        config: SolverConfig,
    ) -> Result<Self> {
        Ok(Self {
            name,
            stack: MatrixStack::of(ctx, pattern)?,
            config,
            operands: Vec::new(),
            vectors: 0,
        })
    }

    /// Adds the step that prepares the matrices with these `values`, and returns its state. The `others` are the
    /// arrays of the auxiliary matrices.
    pub(crate) fn prepare_step(
        self: &Arc<Self>,
        b: &mut Builder,
        values: &Var,
        others: &[Var],
    ) -> Var {
        let padded = |own: &Var| own.reshaped(shape::padded(&own.shape, values.shape.len()));
        let all: Vec<_> = std::iter::once(values).chain(others).map(padded).collect();
        b.call(Arc::new(Prepare(self.clone())), &all, vec![Type::State]).remove(0)
    }

    /// Prepares the matrices with the values `inputs[0]`, and the auxiliary ones with the values
    /// that follow. A state in `given`, or one that is still alive elsewhere, is reused if it
    /// matches.
    pub fn prepare(&self, ctx: &Context, inputs: &[Input], given: &Residuals) -> Result<Residuals> {
        named(self.name, || {
            with_field!(inputs[0].dtype(), T => {
                if self.operands.is_empty() && !LinearSolver::<T>::is_worth_keeping(&*self.config.solver) {
                    return Ok(Residuals::default());
                }
                let batch = self.batch::<T>(ctx, inputs, given)?;
                let all = batch.iter().flat_map(|own| std::iter::once(own).chain(&own.operands));
                Ok(all.map(|state| state.clone() as Arc<dyn State>).collect())
            })
        })
    }

    /// The prepared batch for [`Self::prepare`]. `None` if the matrices are empty.
    fn batch<T: Field>(
        &self,
        ctx: &Context,
        inputs: &[Input],
        given: &Residuals,
    ) -> Result<Option<Arc<PreparedBatch<T>>>>
    where
        dyn AnySolver: LinearSolver<T>,
    {
        let (stack, solver) = (&self.stack, &self.config.solver);
        let (values, count) = (inputs[0].as_slice::<T>()?, stack.count_in(inputs[0])?);
        if count == 0 || stack.order == 0 {
            return Ok(None);
        }
        let (mut operands, mut members, mut rest) = (Vec::new(), Vec::new(), &inputs[1..]);
        let vectors = if self.vectors > 0 { rest[0].as_slice::<T>()? } else { &[] };
        if vectors.len() != self.vectors {
            return Err(Error::value("B", "batched", "all matrices share their near-null vectors"));
        }
        for operand in &self.operands {
            let own = rest.split_off(..1 + usize::from(operand.vectors > 0)).unwrap_or_default();
            let empty = || Error::value("the order of a preconditioner", 0, "it must be positive");
            operands.push(operand.batch::<T>(ctx, own, given)?.ok_or_else(empty)?);
            members.push(own[0]);
        }
        let matches = |batch: &Arc<PreparedBatch<T>>| {
            (batch.pattern, batch.matrices.len()) == (stack.pattern, count)
                && batch.matches(&**solver, [values, vectors], &operands)
        };
        let alive = || stack.registry.candidates(values).into_iter().find(matches);
        if let Some(batch) = given.of_type().find(matches).or_else(alive) {
            return Ok(Some(batch));
        }
        memory::check(count as f64, PREPARED_BYTES)?;
        let (values, (outside, inside)) =
            (copy(values)?, ctx.nest(count, 64 * values.len() / count));
        let is_many = stack.squares.len() == 1 && stack.order <= SMALL_ORDER && count >= 2 * LANES;
        let group = if is_many && operands.is_empty() { LANES } else { 1 };
        let groups = outside.map((0..count).step_by(group), |first| {
            let numbers = first..count.min(first + group);
            let own: Vec<_> =
                numbers.clone().map(|number| stack.matrix(&values, number, count)).collect();
            let mut together =
                if group > 1 { solver.prepare_together(&inside, &own)? } else { Vec::new() };
            together.resize_with(own.len(), || None);
            let each = numbers.zip(own).zip(together).map(|((number, matrix), made)| match made {
                Some(prepared) => Ok(Ok(prepared)),
                None if self.vectors > 0 => keep_numerical(
                    solver
                        .check(matrix)
                        .and_then(|()| solver.prepare_with(&inside, matrix, vectors)),
                ),
                None => {
                    let own = self.operands_of(number, &operands, (inputs[0], &members));
                    keep_numerical(checked_prepare(&inside, &**solver, matrix, &own))
                }
            });
            each.collect::<Result<Vec<_>>>()
        })?;
        let matrices = memory::gathered(groups.into_iter().flatten())?;
        let (pattern, solver, vectors) = (stack.pattern, solver.clone(), copy(vectors)?);
        let batch =
            Arc::new(PreparedBatch { pattern, solver, operands, values, vectors, matrices });
        stack.registry.add(&batch.values, &batch);
        // The first factorisation has also added a symbolic analysis to the pattern's cache.
        cache::grew(48 * stack.whole.nnz());
        Ok(Some(batch))
    }

    /// The auxiliary matrices of the matrix with this `number`. Their batches broadcast to its own.
    fn operands_of<T: Field>(
        &self,
        number: usize,
        batches: &[Arc<PreparedBatch<T>>],
        (own, others): (Input, &[Input]),
    ) -> Vec<Arc<dyn ApproximateSolve<T>>> {
        let members = Extent::PerEntry.split(own.shape()).0;
        let each = self.operands.iter().zip(batches).enumerate().map(|(k, (operand, batch))| {
            let strides = shape::strides(Extent::PerEntry.split(others[k].shape()).0);
            let member = shape::offset(number / self.stack.squares.len(), members, &strides);
            let (stack, squares) = (operand.stack.clone(), operand.stack.squares.len());
            let number = member * squares + number % squares;
            Arc::new(BatchOperand { stack, batch: batch.clone(), number }) as _
        });
        each.collect()
    }

    /// Runs `compute` on each matrix with what was prepared for it, and applies `on_failure`.
    fn for_each_prepared<T: Field>(
        &self,
        ctx: &Context,
        solver: &dyn LinearSolver<T>,
        inputs: Inputs,
        [operands, output]: [Extent; 2],
        out: Output,
        compute: &Compute<T>,
    ) -> Result<()> {
        let (stack, values) = (&self.stack, inputs.arrays[0]);
        let batch = inputs.states.of_type::<PreparedBatch<T>>().next();
        let body = |ctx: &Context, number, matrix: Matrix<T>, operands: &[&[T]], out: &mut [T]| {
            ctx.check_interrupt()?;
            let done = match &batch {
                Some(batch) => compute(ctx, matrix, batch.get(number), operands, out),
                None => checked_prepare(ctx, solver, matrix, &[])
                    .and_then(|prepared| compute(ctx, matrix, Ok(&*prepared), operands, out)),
            };
            let forgives = |error: &Error| self.config.on_failure.forgives(error);
            done.or_else(|error| forgives(&error).then(|| out.fill(T::nan())).ok_or(error))
        };
        if !out.shape().contains(&0) {
            let operands: Vec<_> = inputs.arrays[1..].iter().map(|&own| (own, operands)).collect();
            return stack.for_each_matrix(ctx, values, &operands, (out, output), 16, &body);
        }
        // Each matrix is validated even if the output is empty. Members without values are all
        // alike.
        let (count, values) = (stack.count_in(values)?, values.as_slice::<T>()?);
        let distinct = if values.is_empty() { count.min(stack.squares.len()) } else { count };
        (0..distinct)
            .try_for_each(|k| body(ctx, k, stack.matrix(values, k, count), &[&[]], &mut []))
    }
}

/// About the least memory that a prepared matrix takes, however small the matrix is.
const PREPARED_BYTES: usize = 256;
/// Matrices of a higher order are never prepared together.
const SMALL_ORDER: usize = 1 << 11;

fn checked_prepare<T: Field>(
    ctx: &Context,
    solver: &(impl LinearSolver<T> + ?Sized),
    matrix: Matrix<T>,
    operands: &[Arc<dyn ApproximateSolve<T>>],
) -> Result<Box<dyn Prepared<T>>> {
    solver.check(matrix)?;
    solver.prepare(ctx, matrix, operands)
}

impl Weigh for BoundSolver {
    fn weigh(&self, scale: &mut Scale) {
        self.stack.weigh(scale);
        self.operands.iter().for_each(|operand| operand.weigh(scale));
    }
}

/// The primitive for [`BoundSolver::prepare`].
#[derive(Debug)]
struct Prepare(Arc<BoundSolver>);

impl Primitive for Prepare {
    fn name(&self) -> &'static str {
        "factorize"
    }

    fn run(&self, ctx: &Context, inputs: Inputs, _: Vec<Output>) -> Result<Residuals> {
        self.0.prepare(ctx, inputs.arrays, inputs.residuals)
    }

    fn broadcasts(&self) -> bool {
        true
    }

    fn weigh(&self, scale: &mut Scale) {
        self.0.weigh(scale);
    }
}

/// [`MatrixKernel::compute`] for one element type.
type Compute<'a, T> = dyn Fn(&Context, Matrix<T>, Result<&dyn Prepared<T>>, &[&[T]], &mut [T]) -> Result<()>
    + Sync
    + 'a;

/// A primitive that computes one array from each prepared matrix of a batch.
///
/// Its inputs are the prepared state, the values of the matrices, and any further operands. Their
/// batch axes broadcast to those of the output.
pub trait MatrixKernel: Primitive + Clone {
    /// The trailing axes of the operands.
    const OPERANDS: Extent;
    /// The trailing axes of the output.
    const OUTPUT: Extent;
    /// The output for a matrix of order zero.
    const OF_EMPTY: f64 = 0.0;

    /// The solver that prepared the state.
    fn solver(&self) -> &Arc<BoundSolver>;

    /// Computes the output for one matrix. `prepared` is an error if preparing the matrix failed.
    fn compute<T: Field>(
        &self,
        ctx: &Context,
        matrix: Matrix<T>,
        prepared: Result<&dyn Prepared<T>>,
        operands: &[&[T]],
        out: &mut [T],
    ) -> Result<()>;

    /// The shape of the output, from the shapes of the values and the operands.
    fn output_shape(&self, shapes: &[&[usize]]) -> Result<Vec<usize>> {
        let (mut batch, mut width) = (Extent::PerEntry.split(shapes[0]).0.to_vec(), 0);
        for operand in &shapes[1..] {
            let (own, trailing) = Self::OPERANDS.split(operand);
            (batch, width) = (shape::broadcast(&batch, own)?, trailing[trailing.len() - 1]);
        }
        Ok([batch, self.solver().stack.trailing_shape(Self::OUTPUT, width)].concat())
    }

    /// Adds this primitive as a step, after the state and the values in `matrix`.
    fn step(&self, b: &mut Builder, matrix: &[Var], operands: &[Var]) -> Result<Var> {
        let inputs = [&matrix[..2], operands].concat();
        let shapes: Vec<_> = inputs[1..].iter().map(|input| &input.shape[..]).collect();
        let output = Type::Values(self.output_shape(&shapes)?);
        Ok(b.call(Arc::new(self.clone()), &inputs, vec![output]).remove(0))
    }

    /// Adds a step that prepares the matrices with these `values`, and then this primitive.
    fn prepared_step(&self, b: &mut Builder, values: Var, operands: &[Var]) -> Result<Var> {
        let state = self.solver().prepare_step(b, &values, &[]);
        self.step(b, &[state, values], operands)
    }

    /// Implements [`Primitive::run`] by calling [`Self::compute`] on each matrix.
    fn run_batch(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        let (bound, extents) = (self.solver(), [Self::OPERANDS, Self::OUTPUT]);
        let run = |out: Output| {
            with_field!(out.dtype(), T => {
                if bound.stack.order == 0 {
                    out.into_slice::<T>()?.fill(Self::OF_EMPTY.cast());
                    return Ok(());
                }
                bound.for_each_prepared::<T>(ctx, &*bound.config.solver, inputs, extents, out, &|ctx, matrix, prepared, operands, out| {
                    self.compute(ctx, matrix, prepared, operands, out)
                })
            })
        };
        named(bound.name, || filling(outputs, run))
    }
}
