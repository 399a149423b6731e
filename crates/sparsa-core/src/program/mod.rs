//! Programs: short lists of [primitives](crate::primitive) over numbered registers.
//!
//! A planner returns a program, and so does every transform of one: its derivative in either mode,
//! and its batched form. A front end therefore only runs programs, and knows no rule.
//!
//! The inputs fill the first registers, and the outputs of each step take the next. A program has
//! no element type of its own: it runs in the *working type*, which is that of its inputs.

mod batch;
mod builder;
mod dependence;
mod derivative;
pub mod device;
mod elementary;
mod lazy;
mod placement;
mod primitive;
mod run;
mod sole_kernel;
mod transform;
mod value;

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use builder::Unfused;
pub use builder::{Builder, Var};
pub use device::DeviceForm;
pub use elementary::View;
pub use lazy::{LazyArray, LazyKernel};
pub use placement::Placement;
pub use primitive::{Fusion, Inputs, Primitive, Site, filling, per_input, sum_of_terms, unary};
use sparsa_base::cache::{Scale, Slot, Weigh};
pub use transform::{Mode, Signature, Transform, Transformed};
pub use value::{Array, Residuals, State, Type};

/// One application of a primitive in a program.
#[derive(Debug, Clone)]
pub struct Step {
    /// The primitive that the step runs.
    pub primitive: Arc<dyn Primitive>,
    /// The registers that the step reads.
    pub inputs: Vec<usize>,
    /// The registers that the step fills.
    pub outputs: Range<usize>,
}

impl Step {
    /// The primitive, if it is a `P`. This is for a primitive to recognise its own type in
    /// [`Primitive::fused`]; other code asks through the trait's methods.
    pub fn as_primitive<P: Primitive>(&self) -> Option<&P> {
        (&*self.primitive as &dyn Any).downcast_ref()
    }
}

/// A function from arrays to arrays. Every step is needed for some output.
#[derive(Debug)]
pub struct Program {
    name: &'static str,
    inputs: usize,
    types: Vec<Type>,
    steps: Vec<Step>,
    outputs: Vec<usize>,
    /// For each register, whether it is a [`LazyArray`]. The list is empty if none is.
    lazy: Vec<bool>,
    widens: bool,
    transformed: transform::Recent,
    /// Where a front end keeps the program in its own form.
    pub memo: Slot,
}

impl Program {
    /// The name of the operation that the program belongs to, for error messages.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The type of each input.
    pub fn inputs(&self) -> &[Type] {
        &self.types[..self.inputs]
    }

    /// The input that holds indices, if there is one.
    pub fn index_input(&self) -> Option<usize> {
        self.inputs().iter().position(|kind| matches!(kind, Type::Indices(_)))
    }

    /// The type of each register.
    pub fn types(&self) -> &[Type] {
        &self.types
    }

    /// The steps in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The register of each output. It may be an input's, and may repeat.
    pub fn outputs(&self) -> &[usize] {
        &self.outputs
    }

    /// Whether the program only reshapes and permutes, so that its outputs can share the memory of
    /// its inputs.
    pub fn is_view(&self) -> bool {
        self.steps.iter().all(|step| step.primitive.view().is_some())
    }

    /// Whether a register is left where it lies, and so takes no memory.
    pub fn is_lazy(&self, register: usize) -> bool {
        self.lazy.get(register) == Some(&true)
    }

    /// Whether the program computes in `float32` when its inputs and outputs are 16-bit floats. Its
    /// transforms then do so too.
    pub fn widens(&self) -> bool {
        self.widens
    }

    /// This program with the given [`Self::widens`].
    #[must_use]
    pub fn widening(self, widens: bool) -> Self {
        Self { widens, ..self }
    }

    /// Whether a run returns [`Residuals`], which save its derivatives some work.
    pub fn has_residuals(&self) -> bool {
        self.types.contains(&Type::State)
    }

    /// The steps, without the reshapes.
    pub fn moving_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| !matches!(step.primitive.view(), Some(View::Reshape)))
    }
}

impl Weigh for Program {
    fn weigh(&self, scale: &mut Scale) {
        scale.add(size_of::<Self>() + 160 * self.types.len());
        self.steps.iter().for_each(|step| step.primitive.weigh(scale));
        self.transformed.weigh(scale);
    }
}
