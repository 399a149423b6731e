//! The planner of `expm_multiply`.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::structure::{Operand, Structure};
use sparsa_core::ops::Planned;
use sparsa_core::ops::planner::plan;

use super::form::Exponential;
use crate::matrix::stack::MatrixStack;
use crate::planning::{apply_to_columns, as_columns, square_matrices};

/// `exp(a) rhs`, with the shapes of [`solve`](crate::ops::solve).
pub fn expm_multiply(ctx: &Context, a: &Structure, rhs: &Operand) -> Result<Planned> {
    plan(ctx, "expm_multiply", |b| {
        let (a, rhs) = (b.sparse(a), b.operand(rhs));
        let a = square_matrices(b, a)?;
        let columns = as_columns(b, &a, rhs)?;
        let form =
            Exponential { stack: MatrixStack::of(ctx, a.pattern())?, directions: 0, omit: 0 };
        let x =
            apply_to_columns(b, &a, std::slice::from_ref(&columns.array), |b, values, arrays| {
                Ok(b.step(form, &[&values, &arrays[0]], arrays[0].shape.clone()))
            })?;
        Ok(columns.result(&x))
    })
}
