//! The action of the matrix exponential and its derivatives, by a Taylor series in several steps
//! (Al-Mohy and Higham).
//!
//! All of them come from the multilinear form `gᵀ ∫ exp(t₀ A) V₁ exp(t₁ A) ⋯ Vₘ exp(tₘ A) b`,
//! integrated over the times that sum to 1. A primitive computes the gradient of the form in one
//! operand. The *directions* `Vᵢ` lie on the pattern of `A`.

use std::sync::Arc;

use sparsa_base::array::{Input, Output};
use sparsa_base::error::{Error, Result};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite, with_field};

use super::series::{Chain, KEPT, STEP, measured, terms_for};
use crate::matrix::csr::Csr;
use crate::matrix::stack::{Extent, MatrixStack};
use crate::matrix::view::Matrix;

/// The largest norm of `A` that is accepted. Each unit of the norm costs about four products.
const LARGEST: f64 = 1e7;

/// The primitive for the form with this many `directions`. The operands of the form are numbered in
/// the order `g, V₁, …, Vₘ, b`.
#[derive(Debug, Clone)]
pub(super) struct Exponential {
    pub stack: Arc<MatrixStack>,
    pub directions: usize,
    /// The operand whose gradient is the output. The inputs are the values of `A` and then the
    /// other operands.
    pub omit: usize,
}

impl Exponential {
    /// Whether an operand is `g` or `b`.
    pub fn is_dense(&self, operand: usize) -> bool {
        operand == 0 || operand == self.directions + 1
    }

    pub fn run(&self, ctx: &Context, inputs: &[Input], out: Output) -> Result<()> {
        let extent =
            |operand| if self.is_dense(operand) { Extent::PerRow } else { Extent::PerEntry };
        let extents = (0..self.directions + 2).filter(|&operand| operand != self.omit).map(extent);
        let operands: Vec<_> = inputs[1..].iter().copied().zip(extents).collect();
        with_field!(out.dtype(), T => {
            let out = (out, extent(self.omit));
            self.stack.for_each_matrix::<T>(ctx, inputs[0], &operands, out, 64, &|ctx, _, matrix, operands, out| {
                self.member(ctx, matrix, operands, out)
            })
        })
    }

    /// Computes the output for one matrix.
    fn member<T: Field>(
        &self,
        ctx: &Context,
        given: Matrix<T>,
        inputs: &[&[T]],
        out: &mut [T],
    ) -> Result<()> {
        given.check_finite()?;
        let (last, order) = (self.directions + 1, given.square.order());
        let operand = |k: usize| inputs[k - usize::from(k > self.omit)];
        let given_operands = || (0..=last).filter(|&k| k != self.omit);
        // An infinity or NaN would end the series of all columns early, so handle it before the
        // series.
        let is_mixed = |operand: usize| !(self.is_dense(self.omit) && self.is_dense(operand));
        if given_operands().any(|k| is_mixed(k) && !all_finite(operand(k))) {
            out.fill(T::nan());
            return Ok(());
        }
        let of = |values: &[T], transposed: bool| {
            Csr::<T::Double>::new(ctx, given.square.rows(transposed)?, |slot| values[slot].cast())
        };
        // One chain runs leftwards from `b`, and the other rightwards from `g`.
        let mut chains = Vec::new();
        for (transposed, links) in [
            (false, (self.omit + 1..last).rev().collect::<Vec<_>>()),
            (true, (1..self.omit).collect()),
        ] {
            if self.omit != if transposed { 0 } else { last } {
                let (matrix, links) = (
                    of(given.values, transposed)?,
                    links.into_iter().map(|k| of(operand(k), transposed)).collect::<Result<_>>()?,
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
                let is_vector =
                    given_operands().all(|k| !self.is_dense(k) || operand(k).len() <= order);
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
            let (width, mut sums) = (operand(last).len() / order, memory::zeroed(out.len())?);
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
                    [columns(operand(0))?, columns(operand(last))?],
                    &mut sums,
                )?;
            }
            let rows = given.square.rows(false)?;
            sums.iter().enumerate().for_each(|(entry, sum)| out[rows.slot(entry)] = sum.cast());
            given.check_result(&[], out)
        } else {
            chains[0].carry(ctx, (given, operand(last - self.omit)), out)
        }
    }
}
