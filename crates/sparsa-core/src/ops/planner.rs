//! Recording the steps of an operation on sparse tensors.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sparsa_base::error::{Result, named};
use sparsa_base::executor::Context;
use sparsa_base::float_mode::DefaultFloatMode;
use sparsa_base::pattern::{Derived, Pattern};
use sparsa_base::remap::Remap;
use sparsa_base::shape;
use sparsa_base::structure::{Operand, Structure};
use sparsa_base::typing::Typing;

use super::Planned;
use crate::program;
use crate::program::{Type, Var};

/// A sparse tensor during planning: its structure, and the register of its values in any shape.
#[derive(Debug, Clone)]
pub struct Sparse {
    /// The pattern, with the batch and dense shapes.
    pub structure: Structure,
    values: Var,
}

impl Sparse {
    /// A tensor from its parts.
    pub fn new(pattern: Pattern, batch: &[usize], dense: &[usize], values: Var) -> Self {
        Self {
            structure: Structure { pattern, batch: batch.to_vec(), dense: dense.to_vec() },
            values,
        }
    }

    /// The stored positions.
    pub fn pattern(&self) -> &Pattern {
        &self.structure.pattern
    }

    /// The shape of the tensor.
    pub fn shape(&self) -> Vec<usize> {
        self.structure.shape()
    }

    /// The values as `[batch…, nnz, dense…]`.
    pub fn flat(&self) -> Var {
        self.values.reshaped(self.structure.flat_shape())
    }

    /// A tensor with these batch and dense dimensions on another pattern.
    pub fn with(&self, pattern: Pattern, values: Var) -> Self {
        Self::new(pattern, &self.structure.batch, &self.structure.dense, values)
    }

    /// This tensor with leading batch dimensions of size 1, up to `ndim` dimensions.
    pub fn padded(mut self, ndim: usize) -> Self {
        self.structure = self.structure.padded(ndim);
        self
    }
}

/// An operand, an intermediate or a result during planning.
#[derive(Debug, Clone)]
pub enum Value {
    /// A dense array.
    Dense(Var),
    /// A sparse tensor.
    Sparse(Sparse),
}

impl Value {
    /// The shape of the tensor.
    pub fn shape(&self) -> Vec<usize> {
        match self {
            Self::Dense(array) => array.shape.clone(),
            Self::Sparse(sparse) => sparse.shape(),
        }
    }
}

impl From<Var> for Value {
    fn from(array: Var) -> Self {
        Self::Dense(array)
    }
}

impl From<Sparse> for Value {
    fn from(sparse: Sparse) -> Self {
        Self::Sparse(sparse)
    }
}

/// A [program builder](program::Builder) that also knows sparse tensors and the operation's dtype
/// rules.
pub struct Planner<'a> {
    steps: program::Builder,
    /// The threads on which patterns are built.
    pub ctx: &'a Context<'a>,
    /// See [`Planned::typing`].
    pub typing: Typing,
    /// See [`Planned::real_only`].
    pub real_only: bool,
    /// See [`Planned::subtracts`].
    pub subtracts: bool,
    /// See [`Planned::is_product`].
    pub is_product: bool,
    /// Whether an operand's pattern stands for any other, so that no plan is known to move nothing.
    surrogate: bool,
}

impl Deref for Planner<'_> {
    type Target = program::Builder;

    fn deref(&self) -> &Self::Target {
        &self.steps
    }
}

impl DerefMut for Planner<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.steps
    }
}

/// Plans the operation `name`. `body` declares the operands, in order, before any step.
pub fn plan<V: Into<Value>>(
    ctx: &Context,
    name: &'static str,
    body: impl FnOnce(&mut Planner) -> Result<V>,
) -> Result<Planned> {
    let _mode = DefaultFloatMode::enter();
    named(name, || {
        let steps = program::Builder::default();
        let mut b = Planner {
            steps,
            ctx,
            typing: Typing::Same,
            real_only: false,
            subtracts: false,
            is_product: false,
            surrogate: false,
        };
        let (result, values) = match body(&mut b)?.into() {
            Value::Dense(array) => (Operand::Dense(array.shape.clone()), array),
            Value::Sparse(sparse) => (Operand::Sparse(sparse.structure), sparse.values),
        };
        let program = b.steps.finish(name, &[values.reshaped(result.values_shape())]);
        let program = Arc::new(program.widening(b.typing == Typing::Widening));
        Ok(Planned {
            program,
            result,
            typing: b.typing,
            real_only: b.real_only,
            subtracts: b.subtracts,
            is_product: b.is_product,
        })
    })
}

impl Planner<'_> {
    /// Declares the next operand, a dense array.
    pub fn dense(&mut self, shape: &[usize]) -> Var {
        self.input(Type::Values(shape.to_vec()))
    }

    /// Declares the next operand, a sparse tensor.
    pub fn sparse(&mut self, structure: &Structure) -> Sparse {
        self.surrogate |= structure.pattern.is_surrogate();
        Sparse { structure: structure.clone(), values: self.dense(&structure.values_shape()) }
    }

    /// A tensor for steps that need only its `structure`. Nothing may read its values.
    pub fn without_values(&mut self, structure: &Structure) -> Sparse {
        Sparse { structure: structure.clone(), values: self.full(0.0, &structure.flat_shape()) }
    }

    /// Declares the next operand, dense or sparse.
    pub fn operand(&mut self, operand: &Operand) -> Value {
        match operand {
            Operand::Dense(shape) => self.dense(shape).into(),
            Operand::Sparse(structure) => self.sparse(structure).into(),
        }
    }

    /// Adds the steps of another operation, which takes these arrays. The dtype rules stay those of this one.
    pub fn include(&mut self, planned: Planned, arrays: &[Var]) -> Result<Value> {
        let types = planned.program.inputs();
        let inputs = arrays.iter().zip(types).map(|(array, kind)| array.reshaped(kind.shape()));
        let values = self.inline(&planned.program, inputs.collect(), &|_| false)?.remove(0);
        Ok(match planned.result {
            Operand::Dense(_) => values.into(),
            Operand::Sparse(structure) => Sparse { structure, values }.into(),
        })
    }

    /// Sums over `axes`, which stay with size 1.
    pub fn sum(&mut self, array: &Var, axes: &[usize]) -> Var {
        let mut kept = array.shape.clone();
        axes.iter().for_each(|&axis| kept[axis] = 1);
        let sums = self.sum_to(array, &kept);
        // A sum of one term is still a new array.
        if sums == *array && !axes.is_empty() { self.copied(array) } else { sums }
    }

    /// A copy of `array`, which shares no memory with it.
    fn copied(&mut self, array: &Var) -> Var {
        let copy = Remap::identity(1);
        let len = array.shape.iter().fold(1usize, |len, &size| len.saturating_mul(size));
        self.remapped(&copy, &array.reshaped([1, len])).reshaped(&array.shape[..])
    }

    /// Remaps the axis between the shapes `outer` and `inner` into an array of shape `shape`, and
    /// copies even if the plan moves nothing.
    pub fn copy(
        &mut self,
        array: &Var,
        plan: &Remap,
        [outer, inner]: [&[usize]; 2],
        shape: Vec<usize>,
    ) -> Result<Var> {
        let grid = [shape::count(outer)?, plan.sources(), shape::count(inner)?];
        Ok(self.remapped(plan, &array.reshaped(grid)).reshaped(shape))
    }

    /// Remaps the axis between the shapes `outer` and `inner`, giving `[outer…, targets, inner…]`.
    pub fn remap(
        &mut self,
        array: &Var,
        plan: &Remap,
        [outer, inner]: [&[usize]; 2],
    ) -> Result<Var> {
        let shape = [outer, &[plan.targets()], inner].concat();
        if plan.is_identity() && !self.surrogate {
            Ok(array.reshaped(shape))
        } else {
            self.copy(array, plan, [outer, inner], shape)
        }
    }

    /// Remaps the values of `sparse`, giving `[batch…, targets, dense…]`.
    pub fn remap_values(&mut self, sparse: &Sparse, plan: &Remap) -> Result<Var> {
        self.remap(&sparse.values, plan, [&sparse.structure.batch, &sparse.structure.dense])
    }

    /// Remaps the values of `sparse` through several plans, one after another.
    pub fn remap_in_turn(&mut self, sparse: &Sparse, plans: &[Remap]) -> Result<Var> {
        let around = [&sparse.structure.batch[..], &sparse.structure.dense];
        plans.iter().try_fold(sparse.flat(), |values, plan| self.remap(&values, plan, around))
    }

    /// Moves `sparse` onto a pattern derived from its own.
    pub fn moved(&mut self, sparse: &Sparse, derived: Derived<Remap>) -> Result<Sparse> {
        Ok(sparse.with(derived.pattern, self.remap_values(sparse, &derived.plan)?))
    }
}
