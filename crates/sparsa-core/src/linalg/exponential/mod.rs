//! The action of the matrix exponential and of its derivatives, by Taylor's series in steps (Al-Mohy and
//! Higham).
//!
//! All are the form `gᵀ ∫ exp(t₀ A) V₁ exp(t₁ A) ⋯ Vₘ exp(tₘ A) b`, over the times that add up to 1, with
//! one operand left out. The `Vᵢ` lie on the pattern of `A`.

mod series;

use series::{Chain, KEPT, STEP, finite, measured};

use super::csr::Csr;
use super::error::SolverError;
use super::field::{Field, all_finite, with_field};
use crate::array::{Input, Output};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::memory;
use crate::plan::{SpmmPlan, over_members};

/// The greatest norm that is taken on: it costs about four products for each unit.
const LARGEST: f64 = 1e7;

/// The form with `directions` matrices `Vᵢ`. Its operands are `g`, those, and `b`.
#[derive(Debug, Clone)]
pub(crate) struct Exponential {
    /// Without blocks.
    pub matrix: SpmmPlan,
    pub directions: usize,
    /// The operand that it computes. Its inputs are `a`, and then the others.
    pub omit: usize,
}

impl Exponential {
    /// Whether an operand is one of the two dense ones.
    pub fn is_dense(&self, operand: usize) -> bool {
        operand == 0 || operand == self.directions + 1
    }

    pub fn run(&self, ctx: &Context, inputs: &[Input], out: Output) -> Result<()> {
        let operands = (0..self.directions + 2).filter(|&operand| operand != self.omit);
        let ranks = std::iter::once(1)
            .chain(operands.map(|operand| 1 + usize::from(self.is_dense(operand))));
        let (batches, members): (Vec<_>, Vec<_>) = inputs
            .iter()
            .zip(ranks)
            .map(|(input, rank)| input.shape().split_at(input.shape().len() - rank))
            .unzip();
        let batch = &out.shape()[..out.shape().len() - 1 - usize::from(self.is_dense(self.omit))];
        with_field!(out.dtype(), T => {
            let arrays = inputs.iter().map(Input::as_slice::<T>).collect::<Result<Vec<_>>>()?;
            over_members(ctx, &batches, batch, 64 * self.matrix.nnz(), out.into_slice::<T>()?, |ctx, numbers, out| {
                let lens = members.iter().map(|shape| shape.iter().product::<usize>());
                let own: Vec<_> = arrays.iter().zip(numbers).zip(lens).map(|((array, number), len)| &array[number * len..][..len]).collect();
                self.member(ctx, &own, out)
            })
        })
    }

    fn member<T: Field>(&self, ctx: &Context, inputs: &[&[T]], out: &mut [T]) -> Result<()> {
        if !all_finite(inputs[0]) {
            let [rows, columns] = self.matrix.coordinates()?;
            let slot = inputs[0].iter().position(|value| !all_finite(&[*value])).unwrap_or(0);
            return Err(SolverError::NotFinite {
                member: None,
                row: rows[slot] as usize,
                column: columns[slot] as usize,
            }
            .into());
        }
        let (mut operands, last, order) =
            (inputs[1..].to_vec(), self.directions + 1, self.matrix.shape()[0]);
        operands.insert(self.omit, &[]);
        // A number that is not finite would end the series of all columns, so none enters one.
        let is_mixed = |operand: usize| !(self.is_dense(self.omit) && self.is_dense(operand));
        if (0..=last).any(|operand| is_mixed(operand) && !all_finite(operands[operand])) {
            out.fill(T::nan());
            return Ok(());
        }
        let of = |values: &[T], transposed: bool| {
            let view =
                if transposed { self.matrix.by_column(ctx)? } else { self.matrix.by_row(ctx)? };
            Csr::<T::Double>::new(ctx, view.lanes, |slot| values[slot].cast())
        };
        // From `b` leftwards, and from `g` rightwards.
        let mut chains = Vec::new();
        for (transposed, links) in [
            (false, (self.omit + 1..last).rev().collect::<Vec<_>>()),
            (true, (1..self.omit).collect()),
        ] {
            if self.omit != if transposed { 0 } else { last } {
                let (matrix, links) = (
                    of(inputs[0], transposed)?,
                    links
                        .into_iter()
                        .map(|k| of(operands[k], transposed))
                        .collect::<Result<_>>()?,
                );
                let (shift, norm) = measured(ctx, &matrix)?;
                if norm > LARGEST {
                    return Err(Error::value(
                        "the norm of A",
                        format!("{norm:.1e}"),
                        format!(
                            "at most {LARGEST:.0e} is taken on; for so stiff an equation take implicit steps with `solve`"
                        ),
                    ));
                }
                let is_vector = [operands[0], operands[last]].iter().all(|own| own.len() <= order);
                chains.push(Chain {
                    matrix: if is_vector && norm > STEP { matrix.sliced(ctx)? } else { matrix },
                    links,
                    shift,
                    steps: (norm / STEP).ceil().max(1.0) as usize,
                    tolerance: T::EPSILON / 8.0,
                });
            }
        }
        let steps = chains.iter().map(|chain| chain.steps).max().unwrap_or(1);
        chains.iter_mut().for_each(|chain| chain.steps = steps);
        if let [right, left] = &chains[..] {
            let (width, mut sums) = (operands[last].len() / order, memory::zeroed(out.len())?);
            let most = (KEPT / 64 / order).max(1);
            for first in (0..width).step_by(most) {
                let columns = |array: &[T]| {
                    array
                        .chunks(width)
                        .flat_map(|row| &row[first..width.min(first + most)])
                        .map(|value| value.cast())
                        .collect()
                };
                right.integrate(
                    ctx,
                    left,
                    [columns(operands[0]), columns(operands[last])],
                    &mut sums,
                )?;
            }
            let rows = self.matrix.by_row(ctx)?.lanes;
            sums.iter().enumerate().for_each(|(entry, sum)| out[rows.slot(entry)] = sum.cast());
            finite(out)
        } else {
            chains[0].carry(ctx, operands[last - self.omit], out)
        }
    }
}
