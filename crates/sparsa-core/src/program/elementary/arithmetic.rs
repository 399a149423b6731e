//! Dense elementwise arithmetic, and constants.

use std::sync::Arc;

use sparsa_base::array::Output;
use sparsa_base::cache::{Memo, Scale, Weigh};
use sparsa_base::element::{Element, Scalar};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::{memory, shape, with_element};

use crate::dense;
use crate::dense::{Arithmetic, CHEAP};
use crate::field::with_real;
use crate::program::device::NumberArray;
use crate::program::{
    Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, filling, per_input, sum_of_terms,
    unary,
};

impl Arithmetic {
    /// `t` times the partial derivative for one input. This is the rule of both modes.
    fn scale(self, b: &mut Builder, site: Site, input: usize, t: &Var) -> Result<Var> {
        let [x, y] = [&site.inputs[0], &site.inputs[1]];
        match (self, input) {
            (Self::Add, _) | (Self::Sub, 0) => Ok(t.clone()),
            (Self::Sub, _) => Ok(b.negate(t)),
            (Self::Mul, _) => b.arithmetic(Self::Mul, t, &site.inputs[1 - input]),
            (Self::Div, 0) => b.arithmetic(Self::Div, t, y),
            (Self::Div, _) => {
                // Two quotients, since the square of the divisor may overflow.
                let quotient = b.arithmetic(Self::Div, x, y)?;
                let slope = b.arithmetic(Self::Div, &quotient, y)?;
                let product = b.arithmetic(Self::Mul, t, &slope)?;
                Ok(b.negate(&product))
            }
        }
    }
}

impl Primitive for Arithmetic {
    fn name(&self) -> &'static str {
        Self::name(*self)
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(match self {
            Self::Add => DeviceForm::Add,
            Self::Sub => DeviceForm::Sub,
            Self::Mul => DeviceForm::Mul,
            Self::Div => DeviceForm::Div,
        })
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            dense::arithmetic(ctx, *self, [inputs.arrays[0], inputs.arrays[1]], out)
        })
    }

    fn jvp(
        &self,
        b: &mut Builder,
        site: Site,
        tangents: &[Option<Var>],
    ) -> Result<Vec<Option<Var>>> {
        Ok(vec![sum_of_terms(b, tangents, |b, input, t| self.scale(b, site, input, t))?])
    }

    fn vjp(
        &self,
        b: &mut Builder,
        site: Site,
        given: &[Option<Var>],
        wanted: &[bool],
    ) -> Result<Vec<Option<Var>>> {
        per_input(given, wanted, |input, t| self.scale(b, site, input, t))
    }

    fn broadcasts(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct Negate;

impl Primitive for Negate {
    fn name(&self) -> &'static str {
        "neg"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::Neg)
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| dense::negate(ctx, inputs.arrays[0], out))
    }

    fn jvp(&self, b: &mut Builder, _: Site, tangents: &[Option<Var>]) -> Result<Vec<Option<Var>>> {
        unary(tangents, |tangent| Ok(b.negate(tangent)))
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

/// A constant array. It has no input.
#[derive(Debug)]
struct Constant {
    numbers: Arc<Vec<f64>>,
    memo: Memo,
}

impl Primitive for Constant {
    fn name(&self) -> &'static str {
        "constant"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        let numbers = self.numbers.clone();
        let read = Box::new(move || memory::collected(numbers.iter().copied()));
        Some(DeviceForm::Constant { numbers: NumberArray { memo: self.memo.clone(), read } })
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, _: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        filling(outputs, |out| {
            with_element!(out.dtype(), T => {
                let convert = |x| <T as Element>::narrow(Scalar::from_real(x));
                dense::map(ctx, &self.numbers, out.into_slice::<T>()?, CHEAP, convert)
            })
        })
    }

    fn weigh(&self, scale: &mut Scale) {
        self.numbers.weigh(scale);
    }
}

/// `where(x > 0, self.0[0], self.0[1])`.
#[derive(Debug)]
struct BySign([f64; 2]);

impl Primitive for BySign {
    fn name(&self) -> &'static str {
        "by_sign"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        Some(DeviceForm::BySign { positive: self.0[0], otherwise: self.0[1] })
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn is_constant(&self) -> bool {
        true
    }

    fn run(&self, ctx: &Context, inputs: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        let input = inputs.arrays[0];
        filling(outputs, |out| {
            with_real!(out.dtype(), T => {
                let [above, other] = self.0.map(T::from_real);
                dense::map(ctx, input.as_slice()?, out.into_slice()?, CHEAP, |x: T| if x > 0.0 { above } else { other })
            })
        })
    }
}

impl Builder {
    /// `where(input > 0, numbers[0], numbers[1])`.
    pub fn by_sign(&mut self, input: &Var, numbers: [f64; 2]) -> Var {
        self.step(BySign(numbers), &[input], input.shape.clone())
    }

    /// `left op right`, with broadcasting.
    pub fn arithmetic(&mut self, op: Arithmetic, left: &Var, right: &Var) -> Result<Var> {
        let shape = shape::broadcast(&left.shape, &right.shape)?;
        let [left, right] =
            [left, right].map(|var| var.reshaped(shape::padded(&var.shape, shape.len())));
        Ok(self.step(op, &[&left, &right], shape))
    }

    /// Adds `term` to `sum`, in which `None` stands for zero.
    pub fn accumulate(&mut self, sum: &mut Option<Var>, term: Var) -> Result<()> {
        *sum = Some(match sum {
            Some(sum) => self.arithmetic(Arithmetic::Add, sum, &term)?,
            None => term,
        });
        Ok(())
    }

    /// `-input`.
    pub fn negate(&mut self, input: &Var) -> Var {
        self.step(Negate, &[input], input.shape.clone())
    }

    /// A constant array with these elements.
    pub fn constant(&mut self, numbers: Arc<Vec<f64>>, shape: Vec<usize>) -> Var {
        self.step(Constant { numbers, memo: Memo::default() }, &[], shape)
    }

    /// An array filled with `value`.
    pub fn full(&mut self, value: f64, shape: &[usize]) -> Var {
        let one = self.constant(Arc::new(vec![value]), Vec::new());
        self.expand(&one, shape)
    }
}
