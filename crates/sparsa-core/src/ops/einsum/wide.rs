//! Dropping the values of a summed index at which a wide sparse operand stores nothing.

use sparsa_base::error::Result;

use super::equation::Equation;
use crate::ops::Storage;
use crate::ops::planner::{Planner, Value};
use crate::ops::product::used_slices::DenseOperand;

impl Planner<'_> {
    /// Applies [`Self::used_slices`] to each summed index that only one sparse dimension and one dense
    /// array have. Returns the operands, and the equation with their sizes.
    pub(super) fn on_used_slices(
        &mut self,
        mut values: Vec<Value>,
        equation: &Equation,
        storage: &[Storage],
    ) -> Result<(Vec<Value>, Equation)> {
        let mut narrowed = equation.clone();
        for label in (0..equation.sizes.len()).filter(|label| !equation.output.contains(label)) {
            let places = equation.inputs.iter().enumerate().flat_map(|(operand, labels)| {
                (0..labels.len())
                    .filter(move |&dim| labels[dim] == label)
                    .map(move |dim| (operand, dim))
            });
            let mut places: Vec<_> = places.collect();
            places.sort_by_key(|&(operand, _)| matches!(values[operand], Value::Dense(_)));
            let [(hub, dim), (factor, axis)] = places[..] else { continue };
            let (Value::Sparse(a), Value::Dense(array)) = (&values[hub], &values[factor]) else {
                continue;
            };
            let sparse = a.structure.sparse_dims();
            if !sparse.contains(&dim) || a.shape()[dim] != array.shape[axis] {
                continue;
            }
            // The kernel reads a row of features for each value of the index.
            let mut order: Vec<_> = (0..array.shape.len()).filter(|&other| other != axis).collect();
            order.insert(order.len().saturating_sub(1), axis);
            let storage = storage.get(factor).copied().unwrap_or_default();
            let operand = DenseOperand { array, storage, order: &order, axis };
            let (pattern, used) = self.used_slices(a.pattern(), dim - sparse.start, operand)?;
            narrowed.sizes[label] = used.shape[axis];
            (values[hub], values[factor]) = (a.with(pattern, a.flat()).into(), used.into());
        }
        Ok((values, narrowed))
    }
}
