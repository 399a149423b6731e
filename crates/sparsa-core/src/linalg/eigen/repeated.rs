//! Derivatives at repeated eigenvalues: those that exist, and the checks that refuse the others.

use sparsa_factor::symmetric_eigen;

use super::super::error::exhausted;
use super::super::field::{Field, largest, with_field};
use super::no_derivative;
use crate::array::{Input, Output};
use crate::element::Complex64;
use crate::error::Result;
use crate::executor::Context;
use crate::plan::over_members;

/// A step between the smooth `Λ` and `V` of `A V = M V Λ`, where `Λ` has a block for each cluster, and single
/// pairs. Its inputs are `[…, _, k]`: the array that it is about, the `[k, k]` flags of equal eigenvalues, the
/// `[1, k]` flags of cut ones, and perhaps another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Repeated {
    /// The diagonal of `Λ`.
    Values,
    /// The rates of the eigenvalues, from the tangent of `Λ`: the eigenvalues of its blocks.
    Rates,
    /// The same, if no cluster splits.
    EqualRates,
    /// The cotangent of `Λ`, from weights of the eigenvalues. They must be equal in a cluster, and zero if
    /// it is cut.
    Weights,
    /// `V`, beside `Λ`.
    Vectors,
    /// The tangent of `V`, beside that of `Λ`. It is NaN where a cluster splits, for then the vectors jump.
    Turns,
    /// The cotangent of `V`, beside `V`. It must not notice a rotation in a cluster.
    Invariant,
}

/// Runs `body` on each member of inputs and an output that have two axes of their own.
fn on_matrices<T: Field>(
    ctx: &Context,
    inputs: &[Input],
    out: Output,
    body: impl Fn(&[&[T]], &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    let (batches, members): (Vec<_>, Vec<_>) =
        inputs.iter().map(|input| input.shape().split_at(input.shape().len() - 2)).unzip();
    let (arrays, batch) = (
        inputs.iter().map(Input::as_slice::<T>).collect::<Result<Vec<_>>>()?,
        &out.shape()[..out.shape().len() - 2],
    );
    over_members(ctx, &batches, batch, 1, out.into_slice::<T>()?, |_, numbers, out| {
        let lens = members.iter().map(|shape| shape[0] * shape[1]);
        body(
            &arrays
                .iter()
                .zip(numbers)
                .zip(lens)
                .map(|((array, number), len)| &array[number * len..][..len])
                .collect::<Vec<_>>(),
            out,
        )
    })
}

/// The `C` with `C Λ − Λ C = H` between the clusters, and zero within them, from `H`, `Λ` and the flags.
pub(crate) fn separated(ctx: &Context, inputs: &[Input], out: Output) -> Result<()> {
    let k = out.shape()[out.shape().len() - 1];
    with_field!(out.dtype(), T => on_matrices::<T>(ctx, inputs, out, |inputs, out| {
        for (at, out) in out.iter_mut().enumerate() {
            let gap = inputs[1][at % k * (k + 1)].real() - inputs[1][at / k * (k + 1)].real();
            *out = inputs[0][at].scaled(if inputs[2][at].real() == 1.0 { 0.0 } else { gap.recip() });
        }
        Ok(())
    }))
}

/// The eigenvalues of a Hermitian matrix: those of its real form, which has each twice.
fn eigenvalues(order: usize, at: impl Fn(usize, usize) -> Complex64) -> Result<Vec<f64>> {
    let element = |k: usize| {
        let (row, column) = (k % (2 * order), k / (2 * order));
        let value = at(row % order, column % order);
        if row / order == column / order { value.re } else { value.im }
    };
    let mut real: Vec<_> = (0..4 * order * order).map(element).collect();
    if !real.iter().all(|value| value.is_finite()) {
        return Ok(vec![f64::NAN; order]);
    }
    Ok(symmetric_eigen(2 * order, &mut real)
        .map_err(exhausted(order))?
        .into_iter()
        .step_by(2)
        .collect())
}

impl Repeated {
    pub fn run(self, ctx: &Context, inputs: &[Input], out: Output) -> Result<()> {
        with_field!(out.dtype(), T => on_matrices::<T>(ctx, inputs, out, |inputs, out| self.member(inputs, out)))
    }

    fn member<T: Field>(self, inputs: &[&[T]], out: &mut [T]) -> Result<()> {
        let (x, k, other) = (inputs[0], inputs[2].len(), inputs[inputs.len() - 1]);
        let tolerance = 8.0 * T::EPSILON.sqrt();
        let column = |array: &[T], j: usize| {
            array[j..].iter().step_by(k).map(|value| value.to_complex()).collect::<Vec<_>>()
        };
        match self {
            Self::Values => {
                out.iter_mut().zip(x.iter().step_by(k + 1)).for_each(|(out, &value)| *out = value)
            }
            Self::Weights => {
                out.fill(T::ZERO);
                out.iter_mut()
                    .step_by(k + 1)
                    .zip(x)
                    .for_each(|(out, weight)| *out = weight.real().cast());
            }
            Self::Rates | Self::EqualRates => {}
            Self::Vectors | Self::Turns | Self::Invariant => out.copy_from_slice(x),
        }
        let mut start = 0;
        while start < k {
            let len = 1 + inputs[1][start * k..][start + 1..k]
                .iter()
                .filter(|flag| flag.real() == 1.0)
                .count();
            let (cluster, is_cut) = (start..start + len, inputs[2][start].real() == 1.0);
            let is_used = || cluster.clone().any(|j| largest(&column(x, j)) > 0.0);
            let is_uneven = |values: &[f64], all: &[T]| {
                values.iter().any(|value| (value - values[0]).abs() > tolerance * largest(all))
            };
            let rates = |array: &[T]| {
                eigenvalues(len, |i, j| array[(start + i) * k + start + j].to_complex())
            };
            let fails = match self {
                Self::Values | Self::Vectors => false,
                Self::Rates | Self::EqualRates => {
                    let rates = rates(x)?;
                    let (splits, mean) =
                        (is_uneven(&rates, x), rates.iter().sum::<f64>() / len as f64);
                    out[cluster.clone()]
                        .iter_mut()
                        .zip(rates)
                        .for_each(|(out, rate)| *out = if splits { rate } else { mean }.cast());
                    (is_cut && largest(x) > 0.0) || (splits && self == Self::EqualRates)
                }
                Self::Weights => {
                    (is_cut && is_used())
                        || is_uneven(
                            &x[cluster.clone()]
                                .iter()
                                .map(|weight| weight.real())
                                .collect::<Vec<_>>(),
                            x,
                        )
                }
                Self::Turns => {
                    if len > 1 && is_uneven(&rates(other)?, other) {
                        out.chunks_exact_mut(k).for_each(|row| row[cluster.clone()].fill(T::nan()));
                    }
                    false
                }
                Self::Invariant if len == 1 => is_cut && is_used(),
                Self::Invariant => {
                    let [given, vectors] = [x, other]
                        .map(|array| cluster.clone().map(|j| column(array, j)).collect::<Vec<_>>());
                    let product = |i: usize, j: usize| {
                        vectors[i].iter().zip(&given[j]).map(|(v, g)| v * g).sum::<Complex64>()
                    };
                    let norm = |columns: &[Vec<Complex64>]| {
                        columns.iter().flatten().map(Complex64::norm_sqr).sum::<f64>().sqrt()
                    };
                    let limit = tolerance * norm(&given) * norm(&vectors);
                    let turns = |i: usize| {
                        (0..i).any(|j| (product(i, j) - product(j, i).conj()).norm() > limit)
                    };
                    (is_cut && is_used()) || (0..len).any(turns)
                }
            };
            if fails {
                return Err(no_derivative(is_cut));
            }
            start += len;
        }
        Ok(())
    }
}
