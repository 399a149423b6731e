//! New tensors with some elements replaced. The pattern grows where it must.

use sparsa_base::Context;
use sparsa_base::error::named;
use sparsa_core::ops;
use sparsa_core::ops::Planned;

use crate::index::subscripts;
use crate::operand::sealed::{Operand as Sealed, Value};
use crate::planned::plan_and_run;
use crate::{AnyTensor, Indices, Operand, Result, SparseTensor, dtype};

impl SparseTensor {
    /// What is put among these elements: in their type, if its kind is no wider or it is a number
    /// that this type holds.
    pub(super) fn assigned(&self, given: &Value) -> Result<AnyTensor> {
        let values = given.tensor.values();
        let is_held = given.number && values.to_dtype(self.dtype())?.eq(values)?.item()?;
        let dtype = match is_held || dtype::kind(values.dtype()) <= dtype::kind(self.dtype()) {
            true => self.dtype(),
            false => self.value()?.promoted(given),
        };
        Ok(given.tensor.replaced(values.to_dtype(dtype)?))
    }

    fn updated(
        &self,
        values: &dyn Sealed,
        plan: impl FnOnce(&sparsa_base::Operand) -> Result<Planned>,
    ) -> Result<Self> {
        plan_and_run(&[self.clone().into(), self.assigned(&values.value()?)?], |x| plan(&x[1]))?
            .sparse()
    }

    /// This tensor with `values`, which broadcast, stored at every position that
    /// [`index`](Self::index) would read. Of repeated positions the last wins; with `accumulate` all are
    /// added to what is there.
    ///
    /// ```
    /// # use sparsa::{DType, Layout, SparseTensor};
    /// let a = SparseTensor::eye(2, 2, DType::F64, Layout::Csr)?;
    /// let b = a.index_put(([0, 0], [0, 1]), 5, true)?;
    /// assert_eq!(b.to_dense()?.to_vec::<f64>()?, [6.0, 5.0, 0.0, 1.0]);
    /// # Ok::<(), sparsa::Error>(())
    /// ```
    pub fn index_put(
        &self,
        indices: impl Indices,
        values: impl Operand,
        accumulate: bool,
    ) -> Result<Self> {
        named("index_put", || {
            let subscripts = subscripts(indices.into_items())?;
            self.updated(&values, |values| {
                ops::index_put(
                    &Context::default(),
                    (&self.structure, values),
                    &subscripts,
                    accumulate,
                )
            })
        })
    }

    /// This tensor with `values`, which broadcast, stored all along a [`diagonal`](Self::diagonal).
    pub fn diagonal_scatter(
        &self,
        values: impl Operand,
        offset: i64,
        first: i64,
        second: i64,
    ) -> Result<Self> {
        named("diagonal_scatter", || {
            self.updated(&values, |values| {
                ops::diagonal_scatter(
                    &Context::default(),
                    (&self.structure, values),
                    offset,
                    [first, second],
                )
            })
        })
    }
}
