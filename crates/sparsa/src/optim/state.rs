//! The state of an optimiser between steps.

use crate::{Error, Result, Tensor, dtype};

/// An optimiser's state for one parameter.
#[derive(Debug, Clone, Default)]
pub(super) struct ParameterState {
    pub steps: i32,
    pub sums: Vec<Tensor>,
}

impl ParameterState {
    /// Gives the running sums the precision of their parameter, which may have changed.
    pub fn follow(&mut self, parameter: &Tensor) -> Result<()> {
        let parts: &[usize] = if parameter.dtype().is_complex() { &[2] } else { &[] };
        for sum in &mut self.sums {
            if sum.shape().strip_suffix(parts) != Some(parameter.shape()) {
                let rule = "a parameter must fit its running sums; start a new optimiser";
                return Err(Error::mismatch(parameter.shape(), sum.shape(), rule));
            }
            let needed = dtype::real(parameter.dtype().accumulator());
            if sum.dtype() != needed {
                *sum = sum.to_dtype(needed)?;
            }
        }
        Ok(())
    }

    /// The running sums, which start as zeros in the shape of `gradient`.
    pub fn running<const N: usize>(&mut self, gradient: &Tensor) -> Result<&mut [Tensor; N]> {
        while self.sums.len() < N {
            self.sums.push(Tensor::zeros(gradient.shape(), gradient.dtype())?);
        }
        Ok(self.sums.first_chunk_mut().expect("there are enough"))
    }
}
