//! Sparsa's kernels for another framework, on that framework's memory and under its autodiff.
//!
//! A [`Plan`] is made from the [`Form`]s of an operation's operands, and reads no value. It
//! [runs](Plan::run) on borrowed arrays. Its [derivatives](Plan::vjp) are plans too, to any order.
//! Planning again for the same pattern is cheap, since the pattern caches what follows from it.
//!
//! ```
//! use sparsa::plan::{Form, Plan, Residuals, View};
//! use sparsa::{DType, Layout, Reduce, SparseTensor};
//!
//! let pattern = SparseTensor::eye(2, 2, DType::F32, Layout::Csr)?.pattern();
//! let plan = Plan::matmul(&Form::sparse(&pattern, &[2], 0)?, &Form::dense(&[2]), Reduce::Sum)?;
//!
//! let (values, x, mut y) = ([2f32, 3.0], [5f32, 7.0], [0f32; 2]);
//! let mut arrays = vec![View::new(&values, &[2])?, View::new(&x, &[2])?];
//! let residuals = plan.run(&arrays, &Residuals::default(), [&mut y[..]])?;
//! assert_eq!(y, [10.0, 21.0]);
//!
//! // The gradient for the stored values takes some inputs and outputs, and then the cotangent.
//! arrays.push(View::new(&y, &[2])?);
//! let (vjp, mut gradient) = (plan.vjp(&[true, false])?, [0f32; 2]);
//! let mut inputs: Vec<_> = vjp.reads.iter().map(|&place| arrays[place].clone()).collect();
//! inputs.push(View::new(&[1f32, 1.0], &[2])?);
//! vjp.plan.run(&inputs, &residuals, [&mut gradient[..]])?;
//! assert_eq!((vjp.yields, gradient), (vec![0], [5.0, 7.0]));
//! # Ok::<(), sparsa::Error>(())
//! ```

mod operands;
mod operations;

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
pub use operands::{Form, View};
use sparsa_base::error::named;
use sparsa_base::typing::Conventions;
use sparsa_base::{Context, Output};
use sparsa_core::ops::Planned;
use sparsa_core::program::{self, Mode, Program, Transform};

use crate::{DType, Element, Error, Result};

/// An operation for operands of given forms. Its inputs are the operands' values in order, followed
/// by the indices if it works on an edge list. Cloning is cheap.
#[derive(Clone)]
pub struct Plan {
    program: Arc<Program>,
    /// The operation that this is, or is a derivative of.
    origin: Arc<Planned>,
    results: Vec<Form>,
}

/// What a run leaves to save its derivatives some work, such as a factorisation.
#[derive(Clone, Default)]
pub struct Residuals(program::Residuals);

impl fmt::Debug for Residuals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Residuals").finish_non_exhaustive()
    }
}

/// The derivative of a [`Plan`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Derivative {
    /// It takes the arrays that `reads` lists, and then the tangents or cotangents.
    pub plan: Plan,
    /// Positions among the inputs of the original plan, followed by its outputs.
    pub reads: Vec<usize>,
    /// The inputs whose cotangents it gives, or the outputs whose tangents. The others are zero.
    pub yields: Vec<usize>,
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("name", &self.name()).field("results", &self.results).finish()
    }
}

impl Plan {
    pub(crate) fn of(planned: Result<Planned>) -> Result<Self> {
        let planned = planned?;
        let (program, results) = (planned.program.clone(), vec![Form(planned.result.clone())]);
        Ok(Self { program, origin: Arc::new(planned), results })
    }

    /// The name of the operation.
    pub fn name(&self) -> &'static str {
        self.program.name()
    }

    /// The form of each output. An operation has one, and those of a derivative are dense.
    pub fn results(&self) -> &[Form] {
        &self.results
    }

    /// The type to which values of type `dtype` must be converted for [`Self::run`].
    pub fn working_type(&self, dtype: DType) -> Result<DType> {
        Ok(self.origin.types(dtype, false, Conventions::TORCH)?[0].unwrap_or(dtype))
    }

    /// Overwrites `outputs` with the values of the [results](Self::results), in row-major order.
    ///
    /// Indices are `i32` or `i64`, and all other inputs have the type `T`. For a derivative,
    /// `residuals` are what the original plan left on the same inputs, or else the default.
    pub fn run<'a, T: Element + Pod>(
        &self,
        inputs: &[View],
        residuals: &Residuals,
        outputs: impl IntoIterator<Item = &'a mut [T]>,
    ) -> Result<Residuals> {
        named(self.name(), || {
            let needed = self.working_type(T::DTYPE)?;
            if needed != T::DTYPE {
                return Err(Error::dtype("the values", T::DTYPE, format!("{needed} is needed")));
            }
            let shapes: Vec<_> = self.results.iter().map(Form::values_shape).collect();
            let outputs: Vec<_> = outputs.into_iter().collect();
            if outputs.len() != shapes.len() {
                let expected = format!("the plan has {}", shapes.len());
                return Err(Error::value("the number of outputs", outputs.len(), expected));
            }
            let outputs = outputs.into_iter().zip(&shapes).map(|(out, shape)| {
                Output::from_bytes(T::DTYPE, shape, bytemuck::cast_slice_mut(out))
            });
            let inputs = inputs.iter().map(|view| view.0.clone()).collect();
            let outputs = outputs.collect::<Result<_>>()?;
            self.program.run_into(&Context::default(), inputs, &residuals.0, outputs).map(Residuals)
        })
    }

    /// Reverse mode: the cotangents of the `wanted` inputs from one for each output. `wanted` has a
    /// flag for each input. Nothing is conjugated; for PyTorch's convention, conjugate what goes in and
    /// what comes out.
    pub fn vjp(&self, wanted: &[bool]) -> Result<Derivative> {
        self.derivative(Mode::Vjp {
            wanted: wanted.to_vec(),
            given: vec![true; self.results.len()],
        })
    }

    /// Forward mode: the tangents of the outputs from one for each `moving` input.
    pub fn jvp(&self, moving: &[bool]) -> Result<Derivative> {
        self.derivative(Mode::Jvp { moving: moving.to_vec() })
    }

    fn derivative(&self, mode: Mode) -> Result<Derivative> {
        let made = self.program.transformed(&Transform::Derivative(mode, None))?;
        let (program, signature) = (made.program, made.signature);
        let form = |&output: &usize| Form::dense(program.types()[output].shape());
        let results = program.outputs().iter().map(form).collect();
        Ok(Derivative {
            plan: Self { program, origin: self.origin.clone(), results },
            reads: signature.reads.clone(),
            yields: signature.yields.clone(),
        })
    }
}
