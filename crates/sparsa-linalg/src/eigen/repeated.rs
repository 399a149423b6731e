//! Derivatives at repeated and close eigenvalues: the kernels of those that exist, and the checks
//! that refuse the others.
//!
//! Two values are *close* if they are in one [cluster](super::clusters) but not in one tie. They
//! have the first derivatives of simple eigenvalues, as far as the rounding of a tangent or
//! cotangent determines those. A tangent *splits* a group of values if it moves them at different
//! rates.

use std::ops::Range;

use sparsa_base::array::{Input, Output};
use sparsa_base::element::Complex64;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::dense::over_members;
use sparsa_core::field::{Field, largest, with_field};
use sparsa_factor::symmetric_eigen;

use super::clusters::Status;
use super::problem::no_derivative;
use crate::matrix::error::out_of_memory;

/// The primitives that convert between individual eigenpairs and the smooth `Λ` and `V` of
/// `A V = M V Λ`, where `Λ` has a block for each cluster.
///
/// The inputs are `[…, _, k]`: the main input, the three arrays that describe the clusters, and for
/// some variants extra inputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Repeated {
    /// The diagonal of `Λ`.
    Values,
    /// The tangents of the eigenvalues, from the tangent of `Λ`: the eigenvalues of its block for
    /// each tie.
    Rates,
    /// [`Self::Rates`], but it fails if the tangent splits a cluster.
    EqualRates,
    /// The cotangent of `Λ`, from the cotangents of the eigenvalues, called *weights*. They must be
    /// equal within a tie, and zero in a cut tie. The extra input is `Λ`.
    Weights,
    /// [`Self::Weights`], but it fails unless the weights are equal within each cluster.
    EqualWeights,
    /// `V` unchanged. The extra input is `Λ`, whose tangent the forward rule needs.
    Vectors,
    /// The tangent of `V`, with NaN where a tie splits, since the vectors then jump. The extra
    /// input is the tangent of `Λ`.
    Turns,
    /// From the tangent of `Λ`, the matrix `C` for which `V C` is the rotation among the vectors of
    /// close values.
    Rotation,
    /// The tangent of [`Self::Rotation`], which is NaN for the vectors of close values.
    UnknownRotation,
    /// The transpose of [`Self::Rotation`], from the cotangent of `V`. That cotangent must be
    /// invariant under rotations within a tie. The extra inputs are `V` and optionally the weights.
    Twist,
    /// A check that gives a row of zeros: the weights of close values must be exactly equal.
    Even,
    /// A check that gives a row of zeros: the tangent of `Λ` must split no close values.
    Unsplit,
    /// A check that gives a row of zeros: the columns of close values must be zero.
    Unused,
}

/// Runs `body` on each batch member of the inputs and the output, whose last two axes are not batch
/// axes.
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

/// Solves `C Λ − Λ C = H` for `C`, given `H` and the gaps of `Λ`. `C` is zero where the gap is
/// zero.
pub(super) fn solve_between_clusters(ctx: &Context, inputs: &[Input], out: Output) -> Result<()> {
    with_field!(out.dtype(), T => on_matrices::<T>(ctx, inputs, out, |inputs, out| {
        for ((out, given), gap) in out.iter_mut().zip(inputs[0]).zip(inputs[1]) {
            *out = given.scaled(if gap.real() == 0.0 { 0.0 } else { gap.real().recip() });
        }
        Ok(())
    }))
}

/// The eigenvalues of a small Hermitian matrix, through the real symmetric matrix of twice the
/// order, which has each of them twice.
fn eigenvalues(order: usize, at: impl Fn(usize, usize) -> Complex64) -> Result<Vec<f64>> {
    if order == 1 {
        return Ok(vec![at(0, 0).re]);
    }
    let element = |k: usize| {
        let (row, column) = (k % (2 * order), k / (2 * order));
        let value = at(row % order, column % order);
        if row / order == column / order { value.re } else { value.im }
    };
    let mut real = memory::collected((0..4 * order * order).map(element))?;
    if !real.iter().all(|value| value.is_finite()) {
        return Ok(vec![f64::NAN; order]);
    }
    Ok(symmetric_eigen(2 * order, &mut real)
        .map_err(out_of_memory(order))?
        .into_iter()
        .step_by(2)
        .collect())
}

/// The clusters of one matrix.
struct Runs<'a, T> {
    k: usize,
    same: &'a [T],
    statuses: &'a [T],
    gaps: &'a [T],
}

/// Fails unless a derivative `exists`.
fn require(exists: bool) -> Result<()> {
    if exists { Ok(()) } else { Err(no_derivative(false)) }
}

impl<T: Field> Runs<'_, T> {
    /// The maximal runs of neighbouring values for which `joined` holds. It gets the index of the
    /// pair in a `[k, k]` array.
    fn runs(&self, joined: impl Fn(usize) -> bool) -> Vec<Range<usize>> {
        let places: Vec<_> = (0..self.k).collect();
        let runs = places.chunk_by(|&a, &b| joined(a * self.k + b));
        runs.map(|run| run[0]..run[0] + run.len()).collect()
    }

    fn ties(&self) -> Vec<Range<usize>> {
        self.runs(|at| self.gaps[at] == T::ZERO)
    }

    /// The clusters that hold close values.
    fn close(&self) -> Vec<Range<usize>> {
        let mut clusters = self.runs(|at| self.same[at] != T::ZERO);
        clusters.retain(|cluster| self.gap(cluster.start, cluster.end - 1) != 0.0);
        clusters
    }

    fn gap(&self, i: usize, j: usize) -> f64 {
        self.gaps[i * self.k + j].real()
    }

    fn status(&self, tie: &Range<usize>) -> Status {
        Status::of(self.statuses[tie.start])
    }

    /// The largest element in these `columns`.
    fn largest(&self, array: &[T], columns: &Range<usize>) -> f64 {
        array.chunks_exact(self.k).fold(0.0, |most, row| largest(&row[columns.clone()]).max(most))
    }

    /// Fails if the `array` is not zero in the columns of a tie that is cut.
    fn check_cuts(&self, array: &[T]) -> Result<()> {
        let is_used =
            |tie: &Range<usize>| self.status(tie) == Status::Cut && self.largest(array, tie) > 0.0;
        if self.ties().iter().any(is_used) { Err(no_derivative(true)) } else { Ok(()) }
    }

    /// Whether `numbers` differ by more than the rounding error of numbers of magnitude `size`.
    fn is_uneven(numbers: impl IntoIterator<Item = f64>, size: f64) -> bool {
        let mut numbers = numbers.into_iter();
        let first = numbers.next().unwrap_or(0.0);
        numbers.any(|number| (number - first).abs() > 8.0 * T::EPSILON.sqrt() * size)
    }

    /// The eigenvalues of a block of the `tangent` of `Λ`.
    fn rates(&self, tangent: &[T], run: &Range<usize>) -> Result<Vec<f64>> {
        eigenvalues(run.len(), |i, j| {
            tangent[(run.start + i) * self.k + run.start + j].to_complex()
        })
    }

    fn check_unsplit(&self, tangent: &[T]) -> Result<()> {
        self.close().iter().try_for_each(|cluster| {
            require(!Self::is_uneven(self.rates(tangent, cluster)?, self.largest(tangent, cluster)))
        })
    }

    /// For each pair in a `run`, the *torque*: the derivative of the `cotangent`'s function along a
    /// rotation of those two `vectors`. Each comes with the sum of the magnitudes of its terms.
    fn torques(
        &self,
        [cotangent, vectors]: [&[T]; 2],
        run: &Range<usize>,
    ) -> Result<Vec<(Complex64, f64)>> {
        let len = run.len();
        let mut sums = memory::collected(std::iter::repeat_n((Complex64::ZERO, 0.0), len * len))?;
        for (given, own) in cotangent.chunks_exact(self.k).zip(vectors.chunks_exact(self.k)) {
            for (sums, v) in sums.chunks_exact_mut(len).zip(&own[run.clone()]) {
                for (sum, g) in sums.iter_mut().zip(&given[run.clone()]) {
                    *sum = (sum.0 + v.to_complex() * g.to_complex(), sum.1 + v.size() * g.size());
                }
            }
        }
        memory::collected((0..len * len).map(|at| {
            let [own, image] = [sums[at], sums[at % len * len + at / len]];
            (own.0 - image.0.conj(), own.1 + image.1)
        }))
    }

    /// Fails unless a `cotangent` of the `vectors` is invariant under rotations within each tie.
    fn check_invariant(&self, [cotangent, vectors]: [&[T]; 2]) -> Result<()> {
        let tolerance = (256.0 * T::EPSILON).max(8.0 * f64::EPSILON.sqrt());
        for tie in self.ties().iter().filter(|tie| tie.len() > 1) {
            let norm = |array: &[T]| {
                let elements = array.chunks_exact(self.k).flat_map(|row| &row[tie.clone()]);
                elements.map(|own| own.to_complex().norm_sqr()).sum::<f64>().sqrt()
            };
            let (limit, torques) = (
                tolerance * norm(cotangent) * norm(vectors),
                self.torques([cotangent, vectors], tie)?,
            );
            let mut pairs = torques.iter().enumerate().filter(|(at, _)| at % (tie.len() + 1) != 0);
            require(!pairs.any(|(_, torque)| torque.0.norm() > limit))?;
        }
        Ok(())
    }

    /// Writes [`Repeated::Twist`]. A torque at rounding level belongs to a function of the
    /// subspace, and counts as zero. Fails if the rounding error divided by a gap is not small
    /// relative to the result.
    fn twist(&self, arrays: [&[T]; 2], weights: &[T], out: &mut [T]) -> Result<()> {
        let (mut size, mut doubt) = (largest(weights), 0.0);
        for cluster in self.close() {
            for (at, (torque, terms)) in self.torques(arrays, &cluster)?.into_iter().enumerate() {
                let [i, j] =
                    [at / cluster.len(), at % cluster.len()].map(|place| cluster.start + place);
                let (gap, noise) =
                    (2.0 * self.gap(i, j), terms * T::EPSILON.max(16.0 * f64::EPSILON));
                let is_noise = torque.norm() <= 4.0 * noise;
                if gap != 0.0 && !is_noise {
                    out[i * self.k + j] = T::from_complex(torque / gap);
                    size = size.max((torque / gap).norm());
                }
                // A function that weighs the two values differently may also distinguish their
                // vectors.
                let own = [i, j].map(|at| weights.get(at).map_or(0.0, |weight| weight.real()));
                if gap != 0.0 && (!is_noise || Self::is_uneven(own, own[0].abs().max(own[1].abs())))
                {
                    doubt = f64::max(doubt, noise / gap.abs());
                }
            }
        }
        require(doubt <= size / 256.0)
    }
}

impl Repeated {
    pub fn run(self, ctx: &Context, inputs: &[Input], out: Output) -> Result<()> {
        with_field!(out.dtype(), T => on_matrices::<T>(ctx, inputs, out, |inputs, out| self.member(inputs, out)))
    }

    fn member<T: Field>(self, inputs: &[&[T]], out: &mut [T]) -> Result<()> {
        let [x, same, statuses, gaps, ref others @ ..] = *inputs else {
            unreachable!("it has the arrays of the clusters")
        };
        let (k, runs) = (statuses.len(), Runs { k: statuses.len(), same, statuses, gaps });
        let reals = |run: &Range<usize>| x[run.clone()].iter().map(|weight| weight.real());
        match self {
            Self::Vectors | Self::Turns => out.copy_from_slice(x),
            _ => out.fill(T::ZERO),
        }
        match self {
            Self::Values => {
                out.iter_mut().zip(x.iter().step_by(k + 1)).for_each(|(out, &value)| *out = value)
            }
            Self::Rates | Self::EqualRates => {
                for tie in runs.ties() {
                    let (rates, status) = (runs.rates(x, &tie)?, runs.status(&tie));
                    if status == Status::Cut && largest(x) > 0.0 {
                        return Err(no_derivative(true));
                    }
                    let may_split = self == Self::Rates && status == Status::Equal;
                    require(
                        may_split
                            || tie.len() == 1
                            || !Runs::<T>::is_uneven(rates.iter().copied(), largest(x)),
                    )?;
                    out[tie].iter_mut().zip(rates).for_each(|(out, rate)| *out = rate.cast());
                }
                if self == Self::EqualRates {
                    runs.check_unsplit(x)?;
                }
            }
            Self::Weights | Self::EqualWeights => {
                runs.check_cuts(x)?;
                require(
                    !runs.ties().iter().any(|tie| Runs::<T>::is_uneven(reals(tie), largest(x))),
                )?;
                let is_uneven =
                    |run: &Range<usize>| Runs::<T>::is_uneven(reals(run), runs.largest(x, run));
                require(self == Self::Weights || !runs.close().iter().any(is_uneven))?;
                out.iter_mut()
                    .step_by(k + 1)
                    .zip(reals(&(0..k)))
                    .for_each(|(out, weight)| *out = weight.cast());
            }
            Self::Vectors => {}
            Self::Turns => {
                for tie in runs.ties().into_iter().filter(|tie| tie.len() > 1) {
                    if Runs::<T>::is_uneven(runs.rates(others[0], &tie)?, largest(others[0])) {
                        out.chunks_exact_mut(k).for_each(|row| row[tie.clone()].fill(T::nan()));
                    }
                }
            }
            Self::Rotation => {
                for (at, out) in out.iter_mut().enumerate() {
                    let rate = [at / k, at % k].map(|j| x[j * (k + 1)].size());
                    let is_noise = x[at].size() <= 16.0 * T::EPSILON * rate[0].max(rate[1]);
                    if same[at] != T::ZERO && gaps[at] != T::ZERO && !is_noise {
                        *out = x[at].scaled(gaps[at].real().recip());
                    }
                }
            }
            Self::UnknownRotation => {
                runs.close().into_iter().flatten().for_each(|j| out[j * (k + 1)] = T::nan())
            }
            Self::Twist => {
                runs.check_cuts(x)?;
                runs.check_invariant([x, others[0]])?;
                runs.twist([x, others[0]], others.get(1).copied().unwrap_or_default(), out)?;
            }
            Self::Even => require(
                !runs
                    .close()
                    .iter()
                    .any(|run| reals(run).any(|own| (own - x[run.start].real()).abs() > 0.0)),
            )?,
            Self::Unsplit => runs.check_unsplit(x)?,
            Self::Unused => require(!runs.close().iter().any(|run| runs.largest(x, run) > 0.0))?,
        }
        Ok(())
    }
}
