//! The state of an optimiser between steps.

use crate::{Result, Tensor};

/// What an optimiser remembers about one parameter.
#[derive(Debug, Clone, Default)]
pub(super) struct Memory {
    pub steps: i32,
    pub sums: Vec<Tensor>,
}

impl Memory {
    /// Decays the running sum with this number, which starts at zero, and adds `term` to it.
    pub fn accumulate(&mut self, number: usize, decay: f64, term: Tensor) -> Result<Tensor> {
        match self.sums.get_mut(number) {
            Some(sum) => *sum = sum.mul(decay)?.add(term)?,
            None => self.sums.push(term),
        }
        Ok(self.sums[number].clone())
    }
}
