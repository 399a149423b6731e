//! Reading rows of a table, with a cotangent that holds those rows alone.

use sparsa_base::Context;
use sparsa_base::indices::Indices;

use crate::array::Array;
use crate::engine::{Application, Cotangent, DenseOp, Dependence, Reverse, apply, sum_of_terms};
use crate::{Result, Tensor};

/// The rows at these positions, which the table has.
pub(crate) struct Rows(pub Indices);

impl Rows {
    pub fn of(&self, table: &Tensor) -> Result<Tensor> {
        apply(self, std::slice::from_ref(table))
    }
}

impl DenseOp for Rows {
    fn dependence(&self) -> Dependence<'_> {
        Dependence::Moved
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Array> {
        let table = &inputs[0].array;
        let shape = [&[self.0.len()], &table.shape()[1..]].concat();
        Array::build(table.dtype(), &shape, |out| {
            self.0.read_rows(&Context::default(), table.slice(), out)
        })
    }

    fn tangent(&self, call: Application, tangents: &[Option<Tensor>]) -> Result<Tensor> {
        sum_of_terms(call, tangents, |_, tangent| self.of(tangent))
    }

    fn reverse(&self, call: Application, _: Vec<bool>) -> Reverse {
        let (rows, height) = (self.0.clone(), call.inputs[0].shape()[0]);
        Box::new(move |values| {
            Ok(vec![Some(Cotangent::Rows { rows: rows.clone(), height, values: values.clone() })])
        })
    }
}
