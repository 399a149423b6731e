//! The action of the matrix exponential and of its derivatives, by Taylor's series in steps (Al-Mohy and
//! Higham).
//!
//! All are the form `gᵀ ∫ exp(t₀ A) V₁ exp(t₁ A) ⋯ Vₘ exp(tₘ A) b`, over the times that add up to 1, with
//! one operand left out. The `Vᵢ` lie on the pattern of `A`.

mod growth;
mod series;

use std::sync::Arc;

use series::{Chain, KEPT, STEP, measured, terms_for};
use sparsa_base::array::{Input, Output};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::{Context, parts};
use sparsa_base::{memory, shape};
use sparsa_core::dense::over_members;
use sparsa_core::field::{Field, all_finite, with_field};

use crate::csr::Csr;
use crate::matrix::Matrix;
use crate::solver::Solver;

/// The greatest norm that is taken on: it costs about four products for each unit.
const LARGEST: f64 = 1e7;

/// The form with `directions` matrices `Vᵢ`. Its operands are `g`, those, and `b`.
#[derive(Debug, Clone)]
pub(crate) struct Exponential {
    pub solver: Arc<Solver>,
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
        let (stack, last) = (&self.solver.stack, self.directions + 1);
        let operands: Vec<_> = (0..=last).filter(|&operand| operand != self.omit).collect();
        let ranks = std::iter::once(1)
            .chain(operands.iter().map(|&operand| 1 + usize::from(self.is_dense(operand))));
        let (batches, members): (Vec<_>, Vec<_>) = inputs
            .iter()
            .zip(ranks)
            .map(|(input, rank)| input.shape().split_at(input.shape().len() - rank))
            .unzip();
        let batch = &out.shape()[..out.shape().len() - 1 - usize::from(self.is_dense(self.omit))];
        let width = members.iter().find_map(|shape| shape.get(1)).copied().unwrap_or(0);
        // The part of an operand that belongs to one of the pattern's matrices.
        let part = |operand: usize, square: usize| match self.is_dense(operand) {
            true => square * stack.order * width..(square + 1) * stack.order * width,
            false => stack.squares[square].slots.clone(),
        };
        let (count, work) = (stack.squares.len(), stack.whole.nnz().saturating_mul(64));
        with_field!(out.dtype(), T => {
            let arrays = inputs.iter().map(Input::as_slice::<T>).collect::<Result<Vec<_>>>()?;
            let values = (arrays[0], shape::count(batches[0])?);
            over_members(ctx, &batches, batch, work, out.into_slice::<T>()?, |ctx, numbers, out| {
                let (outside, inside) = ctx.nest(count, work / count);
                let tasks = parts(out, (0..count).map(|square| part(self.omit, square)).collect(), 1);
                let done = outside.map(tasks.enumerate(), |(square, (_, out))| {
                    let own = (1..arrays.len()).map(|k| {
                        let start = numbers[k] * members[k].iter().product::<usize>();
                        &arrays[k][start..][part(operands[k - 1], square)]
                    });
                    self.member(&inside, self.solver.matrix(values, numbers[0] * count + square), own.collect(), out)
                });
                done.map(drop)
            })
        })
    }

    fn member<T: Field>(
        &self,
        ctx: &Context,
        given: Matrix<T>,
        mut operands: Vec<&[T]>,
        out: &mut [T],
    ) -> Result<()> {
        given.check_finite()?;
        let (last, order) = (self.directions + 1, given.square.order());
        operands.insert(self.omit, &[]);
        // A number that is not finite would end the series of all columns, so none enters one.
        let is_mixed = |operand: usize| !(self.is_dense(self.omit) && self.is_dense(operand));
        if (0..=last).any(|operand| is_mixed(operand) && !all_finite(operands[operand])) {
            out.fill(T::nan());
            return Ok(());
        }
        let of = |values: &[T], transposed: bool| {
            Csr::<T::Double>::new(ctx, given.square.rows(transposed)?, |slot| values[slot].cast())
        };
        // From `b` leftwards, and from `g` rightwards.
        let mut chains = Vec::new();
        for (transposed, links) in [
            (false, (self.omit + 1..last).rev().collect::<Vec<_>>()),
            (true, (1..self.omit).collect()),
        ] {
            if self.omit != if transposed { 0 } else { last } {
                let (matrix, links) = (
                    of(given.values, transposed)?,
                    links
                        .into_iter()
                        .map(|k| of(operands[k], transposed))
                        .collect::<Result<_>>()?,
                );
                let (shift, norm, first) = measured(ctx, &matrix)?;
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
                // The exponential of the shift must not underflow in one step.
                let steps =
                    (norm / STEP).max((shift.real().abs() / 700.0).min(3.0)).ceil().max(1.0);
                let tolerance = T::EPSILON / 8.0;
                chains.push(Chain {
                    matrix: if is_vector && norm > STEP { matrix.sliced(ctx)? } else { matrix },
                    links,
                    shift,
                    steps: steps as usize,
                    terms: terms_for(norm / steps, first, tolerance) + self.directions,
                    tolerance,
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
                    let own = most.min(width - first);
                    memory::collected(
                        (0..order * own)
                            .map(|at| array[at / own * width + first + at % own].cast()),
                    )
                };
                right.integrate(
                    ctx,
                    left,
                    [columns(operands[0])?, columns(operands[last])?],
                    &mut sums,
                )?;
            }
            let rows = given.square.rows(false)?;
            sums.iter().enumerate().for_each(|(entry, sum)| out[rows.slot(entry)] = sum.cast());
            given.check_result(&[], out)
        } else {
            chains[0].carry(ctx, (given, operands[last - self.omit]), out)
        }
    }
}
