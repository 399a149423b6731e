//! The prepared matrices of a batch: the state that a solve passes to its derivatives.

use std::any::Any;
use std::sync::Arc;

use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_core::field::Field;
use sparsa_core::program::State;

use super::interface::{AnySolver, ApproximateSolve, LinearSolver, Prepared, SolveTask};
use crate::matrix::stack::MatrixStack;

/// What a solver has prepared for each matrix in an array of values.
pub(crate) struct PreparedBatch<T: Field> {
    /// The id of the pattern.
    pub pattern: u64,
    pub solver: Arc<dyn AnySolver>,
    /// The prepared auxiliary matrices.
    pub operands: Vec<Arc<Self>>,
    /// A copy of the values, by which a later run recognises this state.
    pub values: Vec<T>,
    /// A copy of the dense vectors that came with the matrices.
    pub vectors: Vec<T>,
    /// Each prepared matrix, or its numerical failure.
    pub matrices: Vec<Result<Box<dyn Prepared<T>>>>,
}

impl<T: Field> PreparedBatch<T> {
    pub fn get(&self, number: usize) -> Result<&dyn Prepared<T>> {
        self.matrices[number].as_deref().map_err(Clone::clone)
    }

    /// Whether this is exactly what `solver` would prepare from these `values`, `vectors` and `operands`.
    pub fn matches(
        &self,
        solver: &(impl LinearSolver<T> + ?Sized),
        [values, vectors]: [&[T]; 2],
        operands: &[Arc<Self>],
    ) -> bool {
        let (origin, bytes) = (&*self.solver as &dyn Any, bytemuck::cast_slice::<T, u8>);
        let is_reusable = |number| self.get(number).is_ok_and(|own| solver.can_reuse(own, origin));
        self.operands.iter().map(Arc::as_ptr).eq(operands.iter().map(Arc::as_ptr))
            && (solver.dyn_eq(origin) || (0..self.matrices.len()).all(is_reusable))
            && bytes(&self.values) == bytes(values)
            && bytes(&self.vectors) == bytes(vectors)
    }
}

impl<T: Field> State for PreparedBatch<T> {}

impl<T: Field> Weigh for PreparedBatch<T> {
    fn weigh(&self, scale: &mut Scale) {
        let entries = self.values.len() / self.matrices.len().max(1);
        let bytes = self.matrices.iter().flatten().map(|prepared| prepared.bytes(entries));
        scale.add(
            size_of_val(&self.values[..]) + size_of_val(&self.vectors[..]) + bytes.sum::<usize>(),
        );
    }
}

/// One matrix of a prepared batch, as the operand of another solver.
pub(crate) struct BatchOperand<T: Field> {
    pub stack: Arc<MatrixStack>,
    pub batch: Arc<PreparedBatch<T>>,
    pub number: usize,
}

impl<T: Field> ApproximateSolve<T> for BatchOperand<T> {
    fn verify(&self, ctx: &Context) -> Result<()> {
        self.apply(ctx, false, &[], &mut [])
    }

    fn apply(&self, ctx: &Context, transposed: bool, b: &[T], x: &mut [T]) -> Result<()> {
        let matrix = self.stack.matrix(&self.batch.values, self.number, self.batch.matrices.len());
        let mut task = SolveTask::new(matrix, b);
        task.options.transposed = transposed;
        self.batch.get(self.number)?.approximate(ctx, task, x)
    }
}
