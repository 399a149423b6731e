//! Recording the steps of a program.

use std::sync::Arc;

use crate::error::{Result, named};
use crate::executor::Context;
use crate::pattern::{Derived, Pattern};
use crate::plan::Remap;
use crate::program::{Action, Arithmetic, Program, Step, Typing};
use crate::shape;
use crate::structure::{Operand, Structure};

/// An array in a register. Reshaping is free until a step needs the new shape.
#[derive(Debug, Clone)]
pub(super) struct Array {
    register: usize,
    held: Vec<usize>,
    pub shape: Vec<usize>,
}

impl Array {
    pub fn reshaped(&self, shape: impl Into<Vec<usize>>) -> Self {
        Self { register: self.register, held: self.held.clone(), shape: shape.into() }
    }
}

/// A sparse tensor whose values are in a register, in any shape.
#[derive(Debug, Clone)]
pub(super) struct Sparse {
    pub structure: Structure,
    values: Array,
}

impl Sparse {
    pub fn new(pattern: Pattern, batch: &[usize], dense: &[usize], values: Array) -> Self {
        Self {
            structure: Structure { pattern, batch: batch.to_vec(), dense: dense.to_vec() },
            values,
        }
    }

    pub fn pattern(&self) -> &Pattern {
        &self.structure.pattern
    }

    pub fn shape(&self) -> Vec<usize> {
        self.structure.shape()
    }

    /// The values as `[batch…, nnz, dense…]`.
    pub fn flat(&self) -> Array {
        self.values.reshaped(self.structure.flat_shape())
    }

    /// The same batch and dense dimensions around another pattern.
    pub fn with(&self, pattern: Pattern, values: Array) -> Self {
        Self::new(pattern, &self.structure.batch, &self.structure.dense, values)
    }

    /// With leading batch dimensions of size 1, up to `ndim` dimensions.
    pub fn padded(mut self, ndim: usize) -> Self {
        self.structure = self.structure.padded(ndim);
        self
    }
}

impl Structure {
    pub(super) fn padded(&self, ndim: usize) -> Self {
        let batch = shape::padded(&self.batch, self.batch.len() + ndim.saturating_sub(self.ndim()));
        Self { batch, ..self.clone() }
    }
}

#[derive(Debug, Clone)]
pub(super) enum Value {
    Dense(Array),
    Sparse(Sparse),
}

impl Value {
    pub fn shape(&self) -> Vec<usize> {
        match self {
            Self::Dense(array) => array.shape.clone(),
            Self::Sparse(sparse) => sparse.shape(),
        }
    }
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        Self::Dense(array)
    }
}

impl From<Sparse> for Value {
    fn from(sparse: Sparse) -> Self {
        Self::Sparse(sparse)
    }
}

pub(super) struct Builder<'a> {
    pub ctx: &'a Context<'a>,
    operands: usize,
    steps: Vec<Step>,
    pub typing: Typing,
    pub real_only: bool,
}

/// Plans the operation `name`. `body` declares the operands, in order, before any step.
pub(super) fn plan<V: Into<Value>>(
    ctx: &Context,
    name: &'static str,
    body: impl FnOnce(&mut Builder) -> Result<V>,
) -> Result<Program> {
    named(name, || {
        let mut b =
            Builder { ctx, operands: 0, steps: Vec::new(), typing: Typing::Same, real_only: false };
        let (result, array) = match body(&mut b)?.into() {
            Value::Dense(array) => (Operand::Dense(array.shape.clone()), array),
            Value::Sparse(sparse) => (Operand::Sparse(sparse.structure), sparse.values),
        };
        let output = b.settle(&array.reshaped(result.values_shape()));
        Ok(Program {
            name,
            steps: b.steps,
            output,
            result,
            typing: b.typing,
            real_only: b.real_only,
        })
    })
}

impl Builder<'_> {
    pub fn dense(&mut self, shape: &[usize]) -> Array {
        debug_assert!(self.steps.is_empty());
        self.operands += 1;
        Array { register: self.operands - 1, held: shape.to_vec(), shape: shape.to_vec() }
    }

    pub fn sparse(&mut self, structure: &Structure) -> Sparse {
        Sparse { structure: structure.clone(), values: self.dense(&structure.values_shape()) }
    }

    pub fn operand(&mut self, operand: &Operand) -> Value {
        match operand {
            Operand::Dense(shape) => self.dense(shape).into(),
            Operand::Sparse(structure) => self.sparse(structure).into(),
        }
    }

    fn push(&mut self, action: Action, inputs: Vec<usize>, shape: Vec<usize>) -> Array {
        self.steps.push(Step { action, inputs, shape: shape.clone() });
        Array { register: self.operands + self.steps.len() - 1, held: shape.clone(), shape }
    }

    /// A register that holds `array` in its present shape.
    fn settle(&mut self, array: &Array) -> usize {
        if array.held == array.shape {
            return array.register;
        }
        self.push(Action::Reshape, vec![array.register], array.shape.clone()).register
    }

    pub fn step(&mut self, action: Action, inputs: &[&Array], shape: Vec<usize>) -> Array {
        let inputs = inputs.iter().map(|input| self.settle(input)).collect();
        self.push(action, inputs, shape)
    }

    pub fn permute(&mut self, array: &Array, order: &[usize]) -> Array {
        let shape = shape::select(&array.shape, order);
        if order.iter().filter(|&&axis| array.shape[axis] != 1).is_sorted() {
            return array.reshaped(shape);
        }
        self.step(Action::Permute(order.to_vec()), &[array], shape)
    }

    pub fn expand(&mut self, array: &Array, shape: &[usize]) -> Array {
        let array = array.reshaped(shape::padded(&array.shape, shape.len()));
        if array.shape == shape {
            array
        } else {
            self.step(Action::Expand, &[&array], shape.to_vec())
        }
    }

    /// Sums over `axes`, which stay with size 1.
    pub fn sum(&mut self, array: &Array, axes: &[usize]) -> Array {
        if axes.is_empty() {
            return array.clone();
        }
        let sizes = || array.shape.iter().enumerate();
        let dropped =
            sizes().filter(|(axis, _)| !axes.contains(axis)).map(|(_, &size)| size).collect();
        let kept: Vec<_> =
            sizes().map(|(axis, &size)| if axes.contains(&axis) { 1 } else { size }).collect();
        self.step(Action::Sum(axes.to_vec()), &[array], dropped).reshaped(kept)
    }

    pub fn concat(&mut self, arrays: &[Array], axis: usize) -> Result<Array> {
        let mut shape = arrays[0].shape.clone();
        shape[axis] = shape::size(arrays.iter().map(|array| array.shape[axis] as u128).sum())?;
        Ok(self.step(Action::Concat(axis), &arrays.iter().collect::<Vec<_>>(), shape))
    }

    pub fn arithmetic(&mut self, op: Arithmetic, left: &Array, right: &Array) -> Result<Array> {
        let shape = shape::broadcast(&left.shape, &right.shape)?;
        Ok(self.step(Action::Arithmetic(op), &[left, right], shape))
    }

    pub fn constant(&mut self, numbers: Arc<Vec<f64>>, shape: Vec<usize>) -> Array {
        self.push(Action::Constant(numbers), Vec::new(), shape)
    }

    /// Remaps the axis between the shapes `outer` and `inner` into an array of shape `shape`, and
    /// copies even if the plan moves nothing.
    pub fn copy(
        &mut self,
        array: &Array,
        plan: &Remap,
        [outer, inner]: [&[usize]; 2],
        shape: Vec<usize>,
    ) -> Result<Array> {
        let (outer, inner) = (shape::count(outer)?, shape::count(inner)?);
        Ok(self.push(
            Action::Remap { plan: plan.clone(), outer, inner },
            vec![array.register],
            shape,
        ))
    }

    /// Remaps the axis between the shapes `outer` and `inner`, giving `[outer…, targets, inner…]`.
    pub fn remap(
        &mut self,
        array: &Array,
        plan: &Remap,
        [outer, inner]: [&[usize]; 2],
    ) -> Result<Array> {
        let shape = [outer, &[plan.targets()], inner].concat();
        if plan.is_identity() {
            Ok(array.reshaped(shape))
        } else {
            self.copy(array, plan, [outer, inner], shape)
        }
    }

    /// Remaps the values of `sparse`, giving `[batch…, targets, dense…]`.
    pub fn remap_values(&mut self, sparse: &Sparse, plan: &Remap) -> Result<Array> {
        self.remap(&sparse.values, plan, [&sparse.structure.batch, &sparse.structure.dense])
    }

    /// Moves `sparse` onto a pattern derived from its own.
    pub fn moved(&mut self, sparse: &Sparse, derived: Derived<Remap>) -> Result<Sparse> {
        Ok(sparse.with(derived.pattern, self.remap_values(sparse, &derived.plan)?))
    }
}
