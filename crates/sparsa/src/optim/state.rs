//! The state of an optimiser between steps.

use crate::{Result, Tensor};

/// An optimiser's state for one parameter.
#[derive(Debug, Clone, Default)]
pub(super) struct ParameterState {
    pub steps: i32,
    pub sums: Vec<Tensor>,
}

impl ParameterState {
    /// The running sums, which start as zeros in the shape of `gradient`.
    pub fn running<const N: usize>(&mut self, gradient: &Tensor) -> Result<&mut [Tensor; N]> {
        while self.sums.len() < N {
            self.sums.push(Tensor::zeros(gradient.shape(), gradient.dtype())?);
        }
        Ok(self.sums.first_chunk_mut().expect("there are enough"))
    }
}
