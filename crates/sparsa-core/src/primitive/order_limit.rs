//! A limit on the order to which a result may be differentiated.

use sparsa_base::array::Output;
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;

use super::pointwise::scaled_by;
use crate::dense::Arithmetic;
use crate::program::{Builder, DeviceForm, Inputs, Primitive, Residuals, Site, Var, filling};

/// Zeros in the shape of its input, with derivatives that are zero up to the order `most`. A higher
/// derivative fails when it runs and not when it is planned, since a framework may plan derivatives
/// that it never uses.
#[derive(Debug, Clone)]
struct OrderLimit {
    order: usize,
    most: usize,
    reason: String,
}

impl Primitive for OrderLimit {
    fn name(&self) -> &'static str {
        "order_limit"
    }

    fn device_form(&self) -> Option<DeviceForm> {
        (self.order <= self.most).then_some(DeviceForm::Filled { value: 0.0, limit: None })
    }

    fn run(&self, _: &Context, _: Inputs, outputs: Vec<Output>) -> Result<Residuals> {
        if self.order > self.most {
            return Err(Error::no_derivative(&self.reason));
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
        scaled_by(b, Self { order: self.order + 1, ..self.clone() }, site, tangents)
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
    /// `input`, whose derivatives beyond the order `most` are errors for this `reason`.
    pub fn order_limited(&mut self, input: &Var, most: usize, reason: String) -> Result<Var> {
        let limit = OrderLimit { order: 0, most, reason };
        let zeros = self.step(limit, &[input], input.shape.clone());
        self.arithmetic(Arithmetic::Add, input, &zeros)
    }
}
