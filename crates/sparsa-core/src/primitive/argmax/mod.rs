//! SpMM with a maximum or minimum in place of the sum. Its derivative rules are those of
//! [`product`](super::product).

mod kernel;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(super) use kernel::Selectors;
use sparsa_base::memory;

use super::product::Extreme;
use super::spmm::SpmmPlan;
use crate::program::device::NumberArray;

/// The plan of an SpMM in which, for each row and feature, only the greatest or least terms count,
/// and ties count in equal shares. Two constant *selectors*, shaped like `a` and `x`, decide which
/// terms those are.
#[derive(Debug, Clone)]
pub struct ArgmaxPlan {
    /// The matrix, without blocks.
    pub(crate) plan: SpmmPlan,
    pub(crate) extreme: Extreme,
    /// How many unstored zeros compete in each row, if any do.
    pub(crate) zeros: Option<Arc<Vec<f64>>>,
}

impl ArgmaxPlan {
    /// How many unstored zeros compete in each row, for a device form.
    pub(crate) fn device_zeros(&self) -> NumberArray {
        let (memo, own) = (self.plan.memo(Some(self.extreme), self.zeros.as_ref()), self.clone());
        let read = move || memory::collected((0..own.plan.shape()[0]).map(|row| own.zeros(row)));
        NumberArray { memo, read: Box::new(read) }
    }

    /// How many unstored zeros compete in `row`.
    pub fn zeros(&self, row: usize) -> f64 {
        self.zeros.as_ref().map_or(0.0, |zeros| zeros[row])
    }
}
