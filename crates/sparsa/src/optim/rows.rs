//! Steps that touch some rows of a parameter, and of its running sums.

use sparsa_base::{Context, shape};

use super::state::ParameterState;
use crate::dense_ops::Rows;
use crate::{AnyTensor, DType, Pattern, Result, SparseTensor, Tensor};

/// The rows that a row-sparse gradient holds.
pub(super) struct Touched {
    pattern: Pattern,
    rows: Rows,
}

impl Touched {
    pub fn by(gradient: &AnyTensor) -> Result<Option<Self>> {
        let Some(structure) = gradient.structure() else { return Ok(None) };
        let rows = Rows(structure.pattern.entries(&Context::default())?.coords()[0].clone());
        Ok(Some(Self { pattern: Pattern(structure.pattern.clone()), rows }))
    }

    /// These rows of a parameter and of its state.
    pub fn read(&self, x: &Tensor, state: &ParameterState) -> Result<(Tensor, ParameterState)> {
        let sums = state.sums.iter().map(|sum| self.rows.of(sum)).collect::<Result<_>>()?;
        Ok((self.rows.of(x)?, ParameterState { steps: state.steps, sums }))
    }
}

/// New rows for a parameter and its state.
pub(super) struct Patch {
    touched: Touched,
    rows: Tensor,
    state: ParameterState,
    /// Zeros for the running sums that begin with this step.
    begun: Vec<Tensor>,
}

impl Patch {
    pub fn new(
        touched: Touched,
        rows: Tensor,
        state: ParameterState,
        before: &ParameterState,
    ) -> Result<Self> {
        let zeros = |sum: &Tensor| {
            Tensor::zeros(&[touched.pattern.shape(), &sum.shape()[1..]].concat(), sum.dtype())
        };
        let begun = state.sums[before.sums.len()..].iter().map(zeros).collect::<Result<_>>()?;
        Ok(Self { touched, rows, state, begun })
    }

    /// Whether no transform needs to see the step.
    pub fn is_constant(&self) -> bool {
        !self.rows.is_tracked() && !self.state.sums.iter().any(Tensor::is_tracked)
    }

    /// Writes in place, into tensors that share no memory.
    pub fn write(self, x: &mut Tensor, state: &mut ParameterState) {
        state.steps = self.state.steps;
        state.sums.extend(self.begun);
        let pairs = state.sums.iter_mut().zip(&self.state.sums).chain([(&mut *x, &self.rows)]);
        pairs.for_each(|(table, rows)| table.array.put_rows(&self.touched.rows.0, &rows.array));
        // Under `no_grad` these may still carry the history of their old numbers.
        state.sums.iter_mut().for_each(|sum| *sum = sum.detach());
        *x = if x.is_leaf() { x.new_leaf() } else { x.detach() };
    }

    /// The updated parameter and state as new tensors, computed by differentiable operations.
    pub fn applied(self, x: &Tensor, before: &ParameterState) -> Result<(Tensor, ParameterState)> {
        let pattern = &self.touched.pattern;
        let spread = |rows: &Tensor| SparseTensor::new(pattern, rows)?.to_dense();
        let is_touched = spread(&Tensor::ones(&[pattern.nnz()], DType::Bool)?)?;
        let put = |(table, rows): (&Tensor, &Tensor)| {
            let mut column = shape::padded(pattern.shape(), table.ndim());
            column.reverse();
            is_touched.reshaped(&column)?.if_else(spread(rows)?, table)
        };
        let sums = before.sums.iter().chain(&self.begun).zip(&self.state.sums).map(put);
        let state = ParameterState { steps: self.state.steps, sums: sums.collect::<Result<_>>()? };
        Ok((put((x, &self.rows))?, state))
    }
}
