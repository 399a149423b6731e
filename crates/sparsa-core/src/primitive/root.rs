//! What finding a root needs beside solves: Newton's decisions, and a limit to its derivatives.

use super::{Inputs, Primitive, Site, filling, unary};
use crate::array::Output;
use crate::dense::Arithmetic;
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::linalg::Newton;
use crate::program::{Builder, Residuals, Var};

impl Primitive for Newton {
    fn name(&self) -> &'static str {
        "newton"
    }

    fn is_constant(&self) -> bool {
        true
    }

    fn run(&self, _: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| Self::run(self, inputs.arrays, out))
    }
}

/// Zeros in the shape of its input, with derivatives that are zero up to the order `most`. One of a
/// higher order fails when it runs: a framework may plan a derivative that nobody asks for.
#[derive(Debug, Clone, Copy)]
struct OrderLimit {
    order: usize,
    most: usize,
}

impl Primitive for OrderLimit {
    fn name(&self) -> &'static str {
        "order_limit"
    }

    fn run(&self, _: &Context, _: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        if self.order > self.most {
            return Err(Error::no_derivative(format!("it has those up to order {}", self.most)));
        }
        filling(outputs, |out| {
            out.into_bytes().fill(0);
            Ok(())
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        let input = &site.inputs[0];
        let slope = b.step(Self { order: self.order + 1, ..*self }, &[input], input.shape.clone());
        unary(tangents, |tangent| b.arithmetic(Arithmetic::Mul, tangent, &slope))
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        _: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        self.jvp(b, site, given)
    }
}

impl Builder {
    /// `input`, whose derivatives beyond the order `most` are errors.
    pub(crate) fn order_limited(&mut self, input: &Var, most: usize) -> Result<Var> {
        let zeros = self.step(OrderLimit { order: 0, most }, &[input], input.shape.clone());
        self.arithmetic(Arithmetic::Add, input, &zeros)
    }
}
