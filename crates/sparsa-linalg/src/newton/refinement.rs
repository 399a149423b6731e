//! The steps that refine a root and give it its derivatives.
//!
//! At the root, a front end takes [`ROOT_ORDER`] more Newton steps with the last factors, which are
//! constants. Each step makes one more order of derivatives exact, so no framework needs a rule for roots:
//!
//! ```text
//! repeat ROOT_ORDER times:
//!     rhs, witness = root_fork(f(x))
//!     x -= root_join(root_step(stack(solve(J, rhs), witness)))
//! root(x)
//! ```
//!
//! A solve that fails gives NaN here, because a start that is already a root needs no inverse. A
//! derivative does need one, so its solve must raise. The *witness* is a copy of the right-hand side that
//! bypasses the solve. In either mode it reaches the far side together with the solution, where a finite
//! witness beside a solution that is not finite proves a failure.

use sparsa_base::array::Output;
use sparsa_base::error::{Error, Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::typing::Typing;
use sparsa_base::{memory, with_element};
use sparsa_core::dependence::{Ids, Sets};
use sparsa_core::field::{all_finite, with_field};
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::plan;
use sparsa_core::primitive::pointwise::scaled_by;
use sparsa_core::program::{Builder, Inputs, Primitive, Residuals, Site, Var, filling, unary};

use crate::solver::options::OnFailure;

/// The order up to which the derivatives of a root are exact.
pub const ROOT_ORDER: usize = 3;

/// Copies a vector into two rows: a right-hand side and its witness. In reverse mode it acts as [`Join`].
#[derive(Debug, Clone, Copy)]
struct Fork;

/// Takes two rows, a solution and its witness, to the solution. It fails if they prove that the solve did.
/// In reverse mode it acts as [`Fork`].
#[derive(Debug, Clone, Copy)]
struct Join;

fn forked(b: &mut Builder, vector: &Var) -> Var {
    let mut shape = vector.shape.clone();
    shape.insert(shape.len() - 1, 2);
    b.step(Fork, &[vector], shape)
}

fn joined(b: &mut Builder, rows: &Var) -> Var {
    let mut shape = rows.shape.clone();
    shape.remove(shape.len() - 2);
    b.step(Join, &[rows], shape)
}

/// The length of the last axis, or 1 if that is empty, for cutting an array into rows.
fn row_len(shape: &[usize]) -> usize {
    shape.last().map_or(1, |&len| len.max(1))
}

impl Primitive for Fork {
    fn name(&self) -> &'static str {
        "root_fork"
    }

    fn run(&self, _: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            let len = row_len(out.shape());
            with_field!(out.dtype(), T => {
                let rows = inputs.arrays[0].as_slice::<T>()?.chunks(len).flat_map(|row| [row; 2]);
                out.into_slice::<T>()?.chunks_mut(len).zip(rows).for_each(|(out, row)| out.copy_from_slice(row));
                Ok(())
            })
        })
    }

    fn jvp(&self, b: &mut Builder, _: Site, tangents: &[Option<Var>]) -> Result<Vec<Option<Var>>> {
        unary(tangents, |tangent| Ok(forked(b, tangent)))
    }

    fn vjp(
        &self,
        b: &mut Builder,
        _: Site,
        cotangents: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        unary(cotangents, |cotangent| Ok(joined(b, cotangent)))
    }

    fn dependence(
        &self,
        _: &Context,
        sets: &mut Sets,
        ids: &[Ids],
        shapes: &[&[usize]],
    ) -> Result<Vec<Ids>> {
        let rows = ids[0].items().chunks(row_len(shapes[0])).flat_map(|row| [row; 2]);
        Ok(vec![sets.ids(shapes[0], &memory::gathered(rows.flatten().copied())?)?])
    }
}

impl Primitive for Join {
    fn name(&self) -> &'static str {
        "root_join"
    }

    fn run(&self, _: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            let len = row_len(out.shape());
            with_field!(out.dtype(), T => {
                let pairs = inputs.arrays[0].as_slice::<T>()?.chunks(2 * len).map(|pair| pair.split_at(len));
                for (out, (solution, witness)) in out.into_slice::<T>()?.chunks_mut(len).zip(pairs) {
                    if !all_finite(solution) && all_finite(witness) {
                        let reason = "the solve for a derivative of the root overflows or is not accurate; \
                                      scale the equations and the unknowns to similar sizes";
                        return Err(SolverError::Singular { member: None, reason: reason.into() }.into());
                    }
                    out.copy_from_slice(solution);
                }
                Ok(())
            })
        })
    }

    fn jvp(&self, b: &mut Builder, _: Site, tangents: &[Option<Var>]) -> Result<Vec<Option<Var>>> {
        unary(tangents, |tangent| Ok(joined(b, tangent)))
    }

    fn vjp(
        &self,
        b: &mut Builder,
        _: Site,
        cotangents: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        unary(cotangents, |cotangent| Ok(forked(b, cotangent)))
    }

    fn dependence(
        &self,
        _: &Context,
        sets: &mut Sets,
        ids: &[Ids],
        shapes: &[&[usize]],
    ) -> Result<Vec<Ids>> {
        let solutions = ids[0].items().chunks(row_len(shapes[0])).step_by(2);
        Ok(vec![sets.ids(shapes[0], &memory::gathered(solutions.flatten().copied())?)?])
    }
}

/// A Newton step with zeros where it is not finite.
#[derive(Debug, Clone, Copy)]
struct FiniteStep {
    /// Whether it computes its own derivative instead: ones, or an error where the step is not finite.
    is_slope: bool,
    /// Whether that derivative is NaN in place of the error.
    on_failure: OnFailure,
    /// Whether the root is that of a gradient, for the message.
    is_minimum: bool,
}

impl Primitive for FiniteStep {
    fn name(&self) -> &'static str {
        "root_step"
    }

    fn is_constant(&self) -> bool {
        self.is_slope
    }

    fn run(&self, _: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            with_element!(out.dtype(), T => {
                for (out, &step) in out.into_slice::<T>()?.iter_mut().zip(inputs.arrays[0].as_slice::<T>()?) {
                    *out = match (self.is_slope, step.is_finite()) {
                        (false, true) => step,
                        (false, false) => 0.0,
                        (true, true) => 1.0,
                        (true, false) if self.on_failure == OnFailure::Nan => T::NAN,
                        (true, false) if self.is_minimum => return Err(Error::no_derivative(
                            "the minimiser is not isolated, or nearly so: some change of the unknowns leaves the residuals as they are; fix those unknowns, or add a prior on them"
                        )),
                        (true, false) => return Err(Error::no_derivative("the Jacobian at the root has no inverse")),
                    };
                }
                Ok(())
            }, [F32: f32, F64: f64], else Err(Error::dtype("the step", out.dtype(), "a real floating type is needed")))
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        scaled_by(b, Self { is_slope: true, ..*self }, site, tangents)
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        cotangents: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        self.jvp(b, site, cotangents)
    }
}

/// Takes a residual of `len` elements to two rows: the right-hand side, and its witness.
pub fn root_fork(ctx: &Context, len: usize) -> Result<Planned> {
    plan(ctx, "root", |b| {
        b.typing = Typing::Accumulate;
        let residual = b.dense(&[len]);
        Ok(forked(b, &residual))
    })
}

/// Replaces what a failed solve has left in an array of `shape` by zeros, whose derivative is an error.
pub fn root_step(
    ctx: &Context,
    shape: &[usize],
    on_failure: OnFailure,
    is_minimum: bool,
) -> Result<Planned> {
    plan(ctx, "root", |b| {
        b.typing = Typing::Accumulate;
        let step = b.dense(shape);
        Ok(b.step(FiniteStep { is_slope: false, on_failure, is_minimum }, &[&step], shape.to_vec()))
    })
}

/// Takes two rows of `len` elements, a step and its witness, to the step.
pub fn root_join(ctx: &Context, len: usize) -> Result<Planned> {
    plan(ctx, "root", |b| {
        b.typing = Typing::Accumulate;
        let rows = b.dense(&[2, len]);
        Ok(joined(b, &rows))
    })
}

/// The identity on a root. Its derivatives above [`ROOT_ORDER`] are errors, since they would not be exact.
pub fn root(ctx: &Context, shape: &[usize]) -> Result<Planned> {
    plan(ctx, "root", |b| {
        b.typing = Typing::Accumulate;
        let root = b.dense(shape);
        b.order_limited(&root, ROOT_ORDER, format!("it has those up to order {ROOT_ORDER}"))
    })
}
