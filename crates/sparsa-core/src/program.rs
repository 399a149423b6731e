//! What a planner returns: a short list of steps over value arrays.
//!
//! Steps read and write numbered registers. The operands' arrays fill the first registers, in
//! order, and each step's result takes the next.

use std::sync::Arc;

use crate::error::Result;
use crate::linalg::Linalg;
use crate::plan::{Product, Remap, Role, Segments, Softmax};
use crate::structure::Operand;
use crate::{memory, shape};

/// Elementwise arithmetic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    /// `x + y`.
    Add,
    /// `x - y`.
    Sub,
    /// `x * y`.
    Mul,
    /// `x / y`.
    Div,
}

/// What a [`Step`] does.
#[derive(Debug, Clone)]
pub enum Action {
    /// Gives the input the step's shape.
    Reshape,
    /// Reorders the axes of the input.
    Permute(Vec<usize>),
    /// Broadcasts the input, which has as many axes already, to the step's shape.
    Expand,
    /// Sums over these axes, at least one, and drops them.
    Sum(Vec<usize>),
    /// Joins the inputs along an axis.
    Concat(usize),
    /// Combines two inputs, with broadcasting.
    Arithmetic(Arithmetic),
    /// An array of these numbers, with no input.
    Constant(Arc<Vec<f64>>),
    /// Runs a remap on the input, read as `[outer, plan.sources(), inner]` whatever its shape.
    Remap {
        /// The plan.
        plan: Remap,
        /// The number of elements before the remapped axis.
        outer: usize,
        /// The number of elements after it.
        inner: usize,
    },
    /// Computes the operand with this role from the other two, which are the inputs, in the order
    /// of their roles.
    Product(Product, Role),
    /// Runs over the segments of an input of shape `[outer, entries, inner]`.
    Softmax(Segments, Softmax),
    /// Solves with, or takes the determinant of, the matrix whose values are the first input.
    Linalg(Linalg),
}

/// One step of a [`Program`].
#[derive(Debug, Clone)]
pub struct Step {
    /// What it does.
    pub action: Action,
    /// The registers that it reads.
    pub inputs: Vec<usize>,
    /// The shape of its result.
    pub shape: Vec<usize>,
}

/// How a program treats element types, once its operands have been promoted to a common one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Typing {
    /// Runs in the operands' type.
    Same,
    /// Runs in the accumulator type, and the result is converted back.
    Accumulate,
    /// Like `Accumulate`, but a result of integers or booleans stays `int64`.
    Count,
    /// Like `Accumulate`, with integers and booleans first converted to the default float.
    Fraction,
}

/// The numeric phase of one operation.
#[derive(Debug, Clone)]
pub struct Program {
    /// The operation, for error messages.
    pub name: &'static str,
    /// The steps in order.
    pub steps: Vec<Step>,
    /// The register that ends up with the result's array. It may be an operand's.
    pub output: usize,
    /// What the result is.
    pub result: Operand,
    /// The type in which the steps run.
    pub typing: Typing,
    /// Whether the operation compares values, and so refuses complex ones.
    pub real_only: bool,
}

impl Program {
    /// Refuses, before anything is allocated, a program that cannot run on `dtype`.
    pub fn check(&self, dtype: crate::DType) -> Result<()> {
        crate::error::named(self.name, || {
            if self.real_only && dtype.is_complex() {
                return Err(crate::Error::dtype("the input", dtype, "a real type is needed"));
            }
            let largest =
                self.steps.iter().map(|step| shape::volume(&step.shape)).fold(0.0, f64::max);
            memory::check(largest, dtype.size())
        })
    }
}
