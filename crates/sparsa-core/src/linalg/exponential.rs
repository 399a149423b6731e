//! The action of the matrix exponential and of its derivatives, by Taylor's series in steps (Al-Mohy and
//! Higham).
//!
//! All are the form `gᵀ ∫ exp(t₀ A) V₁ exp(t₁ A) ⋯ Vₘ exp(tₘ A) b`, over the times that add up to 1, with
//! one operand left out. The `Vᵢ` lie on the pattern of `A`.

use sparsa_factor::Dense;

use super::csr::Csr;
use super::error::{SolverError, exhausted};
use super::field::{Field, all_finite, largest, sum_of_sizes, with_field};
use super::scales::scale_for;
use super::vectors::{add, copy, sweep};
use crate::array::{Input, Output};
use crate::error::{Error, Result};
use crate::executor::Context;
use crate::kernel::sddmm::sddmm;
use crate::memory;
use crate::plan::{SpmmPlan, over_members};

/// The norm of one step, for which 55 terms reach double precision.
const STEP: f64 = 9.9;
/// The greatest norm that is taken on: it costs about four products for each unit.
const LARGEST: f64 = 1e7;
/// How many numbers the states that a gradient keeps, or the terms of one step, may hold.
const KEPT: usize = 1 << 24;

/// The form with `directions` matrices `Vᵢ`. Its operands are `g`, those, and `b`.
#[derive(Debug, Clone)]
pub(crate) struct Exponential {
    /// Without blocks.
    pub matrix: SpmmPlan,
    pub directions: usize,
    /// The operand that it computes. Its inputs are `a`, and then the others.
    pub omit: usize,
}

/// `y₀′ = A y₀` and `yₖ′ = A yₖ + Vₖ yₖ₋₁`, with `shift` taken out of the diagonal.
struct Chain<W> {
    matrix: Csr<W>,
    links: Vec<Csr<W>>,
    shift: W,
    steps: usize,
    tolerance: f64,
}

type State<W> = Vec<Vec<W>>;

/// The mean of the diagonal, and a bound on how the powers of the rest grow.
fn measured<W: Field>(ctx: &Context, matrix: &Csr<W>) -> Result<(W, f64)> {
    let diagonal = matrix.diagonal()?;
    let shift = diagonal
        .iter()
        .fold(W::ZERO, |sum, &value| sum + value)
        .scaled(1.0 / diagonal.len() as f64);
    let sizes = Csr::new(ctx, matrix.lanes(), |slot| matrix.values[slot].modulus())?;
    let extra = memory::collected(
        diagonal.iter().map(|&value| (value - shift).modulus() - value.modulus()),
    )?;
    let (mut power, mut next) =
        (memory::collected(std::iter::repeat_n(1.0, extra.len()))?, memory::zeroed(extra.len())?);
    let (mut logarithm, mut before, mut best) = (0.0, f64::INFINITY, f64::INFINITY);
    for p in 1..=9 {
        sizes.apply(ctx, &power, &mut next)?;
        next.iter_mut()
            .zip(&power)
            .zip(&extra)
            .for_each(|((next, power), extra)| *next += extra * power);
        let norm = largest(&next);
        logarithm += norm.ln();
        let root = (logarithm / f64::from(p)).exp();
        best = best.min(if p == 1 { root } else { root.max(before) });
        if best <= STEP || !norm.is_normal() || root > 0.99 * std::mem::replace(&mut before, root) {
            break;
        }
        power.iter_mut().zip(&next).for_each(|(power, next)| *power = next / norm);
    }
    Ok((shift, best))
}

impl<W: Field> Chain<W> {
    fn start(&self, first: Vec<W>) -> Result<State<W>> {
        let rest = self.links.iter().map(|_| memory::zeroed(first.len())).collect::<Vec<_>>();
        std::iter::once(Ok(first)).chain(rest).collect()
    }

    fn growth(&self) -> W {
        W::from_complex((self.shift.to_complex() / self.steps as f64).exp())
    }

    /// One step. `kept` gets the terms of the last block's series, without the shift.
    fn step(
        &self,
        ctx: &Context,
        state: &mut State<W>,
        mut kept: Option<&mut Vec<W>>,
    ) -> Result<()> {
        let (len, mut terms) =
            (state[0].len(), state.iter().map(|block| copy(block)).collect::<Result<State<W>>>()?);
        let (mut product, mut linked) =
            (memory::zeroed(len)?, memory::zeroed(if self.links.is_empty() { 0 } else { len })?);
        let mut before = vec![f64::INFINITY; state.len()];
        for order in 1.. {
            ctx.check_interrupt()?;
            if let Some(kept) = &mut kept {
                memory::reserve(kept, len)?;
                kept.extend_from_slice(&terms[terms.len() - 1]);
            }
            let (factor, mut is_done) =
                (1.0 / (order * self.steps) as f64, order > self.links.len());
            for k in (0..state.len()).rev() {
                self.matrix.apply(ctx, &terms[k], &mut product)?;
                if k > 0 {
                    self.links[k - 1].apply(ctx, &terms[k - 1], &mut linked)?;
                    add(&mut product, W::one(), &linked);
                }
                let [term, sum] =
                    sweep(ctx, len, [&mut terms[k], &mut state[k]], |block, [term, sum]| {
                        ctx.isa.run(
                            #[inline(always)]
                            || {
                                for ((term, sum), &product) in
                                    term.iter_mut().zip(&mut *sum).zip(&product[block])
                                {
                                    *term = (product - self.shift * *term).scaled(factor);
                                    *sum += *term;
                                }
                                [&*term, sum].map(|part| sum_of_sizes(part).cast::<W>())
                            },
                        )
                    })?;
                let recent = term.real() + std::mem::replace(&mut before[k], term.real());
                is_done &= !(sum.real().is_finite() && recent > self.tolerance * sum.real());
            }
            if is_done {
                break;
            }
        }
        let growth = self.growth();
        state.iter_mut().flatten().for_each(|value| *value *= growth);
        Ok(())
    }

    /// Adds to `out`, in the order of the rows, `∫ left(1 − t) right(t)ᵀ dt` on the pattern.
    fn integrate(
        &self,
        ctx: &Context,
        left: &Self,
        [g, b]: [Vec<W>; 2],
        out: &mut [W],
    ) -> Result<()> {
        let (len, mut part) = (b.len(), memory::zeroed(out.len())?);
        // The right states are needed backwards. If they are many, most are computed twice.
        let stride = if self.steps * len * (self.links.len() + 1) > KEPT {
            self.steps.isqrt() + 1
        } else {
            self.steps
        };
        let advance = |mut state: State<W>, count: usize, every: usize| {
            let mut states = Vec::new();
            for _ in 1..count {
                states.push(state.iter().map(|block| copy(block)).collect::<Result<_>>()?);
                (0..every).try_for_each(|_| self.step(ctx, &mut state, None))?;
            }
            states.push(state);
            Result::<Vec<State<W>>>::Ok(states)
        };
        let (mut behind, mut series) = (left.start(g)?, [Vec::new(), Vec::new()]);
        for (number, mark) in advance(self.start(b)?, self.steps.div_ceil(stride), stride)?
            .into_iter()
            .enumerate()
            .rev()
        {
            for mut state in
                advance(mark, stride.min(self.steps - number * stride), 1)?.into_iter().rev()
            {
                series.iter_mut().for_each(Vec::clear);
                left.step(ctx, &mut behind, Some(&mut series[0]))?;
                self.step(ctx, &mut state, Some(&mut series[1]))?;
                let [height, width] = series.each_ref().map(|terms| terms.len() / len);
                // `∫ (1 − t)ⁱ tʲ dt` mixes the left terms, and both go side by side.
                let beta = |i: usize, j: usize| {
                    (1..=j)
                        .fold(1.0 / (i + 1) as f64, |beta, k| beta * k as f64 / (i + 1 + k) as f64)
                };
                let mixing: Vec<W> =
                    (0..height * width).map(|k| beta(k / width, k % width).cast()).collect();
                let (mut mixed, mut beside) =
                    (memory::zeroed(len * width)?, memory::zeroed(len * width)?);
                let terms = Dense {
                    values: &series[0],
                    shape: [len, height],
                    stride: len,
                    transposed: true,
                };
                let mixing = Dense {
                    values: &mixing,
                    shape: [height, width],
                    stride: width,
                    transposed: false,
                };
                W::product(terms, mixing, &mut mixed).map_err(exhausted(len))?;
                let shape = [len, width];
                crate::dense::copy(
                    ctx,
                    bytemuck::cast_slice(&series[1]),
                    vec![1, len],
                    Output::new(&mut beside, &shape)?,
                )?;
                sddmm(
                    ctx,
                    self.matrix.view(),
                    len / self.matrix.shape()[0] * width,
                    &mixed,
                    &beside,
                    &mut part,
                )?;
                add(out, self.growth().scaled(1.0 / self.steps as f64), &part);
            }
        }
        Ok(())
    }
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
                chains.push(Chain {
                    matrix,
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
        } else {
            // The series ends by the size of all columns together, so they start at one size.
            let (given, width) = (operands[last - self.omit], out.len() / order);
            let sizes = (0..width).map(|k| {
                given[k..].iter().step_by(width).fold(0.0, |most, value| value.size().max(most))
            });
            let scales: Vec<_> = sizes.map(scale_for).collect();
            let first = given
                .iter()
                .zip(scales.iter().cycle())
                .map(|(value, &scale)| value.cast::<T::Double>().scaled(scale));
            let mut state = chains[0].start(first.collect())?;
            (0..steps).try_for_each(|_| chains[0].step(ctx, &mut state, None))?;
            let found = state[state.len() - 1].iter().zip(scales.iter().cycle());
            out.iter_mut()
                .zip(found)
                .for_each(|(out, (value, scale))| *out = value.scaled(1.0 / scale).cast());
        }
        if all_finite(out) || !inputs.iter().all(|input| all_finite(input)) {
            Ok(())
        } else {
            Err(SolverError::Overflow { member: None }.into())
        }
    }
}
