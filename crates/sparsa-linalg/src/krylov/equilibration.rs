//! Weights for the rows of a badly scaled matrix, under which an iteration's residual must be small too.
//!
//! The plain norm sees only the largest rows. Beside the rows of a penalty, all others could be left unsolved.

use sparsa_base::error::Result;
use sparsa_base::memory;
use sparsa_core::field::{Field, largest};

use crate::csr::Csr;
use crate::scales::{exponent, spread};

/// A weighted residual may exceed the tolerance by this factor. So rows that differ by no more need no weights.
pub(super) const SLACK: f64 = 4.0;
/// Sizes that differ by more than this factor count as bad scaling.
const BADLY_SCALED: f64 = 64.0;
/// The iteration for geometric means ends after so many sweeps, or once no scale moves by this many bits.
const SWEEPS: usize = 64;
const SETTLED: f64 = 0.25;

/// Sets of weights, each with one for every row. A row of zeros has the weight zero.
///
/// The first gives all rows one size. If that leaves small columns or diagonal entries, two more follow. One divides by the diagonal,
/// which gives each row the units of its unknown. The last gives all rows one size after scaling the columns.
#[derive(Default)]
pub(super) struct Equilibration(Vec<Vec<f64>>);

/// The inverses of `sizes`, with 1 as the largest.
fn weights(mut sizes: Vec<f64>) -> Vec<f64> {
    let least = largest(&sizes) / spread(&sizes);
    sizes.iter_mut().filter(|size| **size > 0.0).for_each(|size| *size = least / *size);
    sizes
}

/// Scales for the columns that, with others for the rows, bring the geometric mean of every row and column near 1
/// (Curtis and Reid). Unlike scaling by the largest entries, that nearly undoes any scaling that the matrix came with.
fn column_scales<W: Field>(matrix: &Csr<W>) -> Result<Vec<f64>> {
    let order = matrix.shape()[0];
    let (mut logarithms, mut sums) =
        (memory::zeroed::<f64>(order)?, memory::zeroed::<[f64; 2]>(order)?);
    for _ in 0..SWEEPS {
        for row in 0..order {
            let terms = matrix.row(row).filter(|entry| entry.1 != W::ZERO);
            let terms = terms.map(|(column, value)| (column, exponent(value.size()) as f64));
            let (sum, count) = terms.clone().fold((0.0, 0.0), |(sum, count), (column, own)| {
                (sum + own + logarithms[column], count + 1.0)
            });
            for (column, own) in terms {
                sums[column] = [sums[column][0] + sum / count - own, sums[column][1] + 1.0];
            }
        }
        let mut moved = 0.0f64;
        for (logarithm, sums) in logarithms.iter_mut().zip(&mut sums) {
            let [sum, count] = std::mem::take(sums);
            let before = std::mem::replace(logarithm, sum / count.max(1.0));
            moved = moved.max((*logarithm - before).abs());
        }
        if moved < SETTLED {
            break;
        }
    }
    logarithms.iter_mut().for_each(|own| *own = own.clamp(-500.0, 500.0).exp2());
    Ok(logarithms)
}

/// The Euclidean norm of `vector` with its rows multiplied by their `weights`.
pub(super) fn weighted_norm<W: Field>(vector: &[W], weights: &[f64]) -> f64 {
    let sum = |scale: f64| {
        let mut sums = [0.0; 8];
        for (values, weights) in vector.chunks(8).zip(weights.chunks(8)) {
            for ((sum, value), weight) in sums.iter_mut().zip(values).zip(weights) {
                let term = value.scaled(weight * scale);
                *sum += (term.conjugate() * term).real();
            }
        }
        sums.iter().sum::<f64>().sqrt() / scale
    };
    // The squares of small terms would vanish.
    Some(sum(1.0)).filter(|&norm| norm > 1e-140).unwrap_or_else(|| sum(1e150))
}

impl Equilibration {
    /// For a matrix with these row `sizes`.
    pub fn of<W: Field>(matrix: &Csr<W>, sizes: Vec<f64>) -> Result<Self> {
        if spread(&sizes) <= SLACK {
            return Ok(Self::default());
        }
        let mut sets = vec![weights(sizes)];
        if spread(&sets[0]) <= BADLY_SCALED {
            return Ok(Self(sets));
        }
        // The largest entry of each column, and the diagonal, once all rows have one size.
        let (mut columns, diagonal) = (memory::zeroed::<f64>(sets[0].len())?, matrix.diagonal()?);
        for (row, weight) in sets[0].iter().enumerate() {
            matrix.row(row).for_each(|(column, value)| {
                columns[column] = columns[column].max(value.size() * weight)
            });
        }
        let shares = memory::collected(
            diagonal.iter().zip(&sets[0]).map(|(value, weight)| value.size() * weight),
        )?;
        if spread(&columns).max(spread(&shares)) > BADLY_SCALED {
            sets.push(weights(memory::collected(diagonal.iter().map(|value| value.size()))?));
            let scales = column_scales(matrix)?;
            let size = |row: usize| {
                matrix.row(row).map(|(column, value)| value.size() * scales[column]).sum()
            };
            sets.push(weights(memory::collected((0..scales.len()).map(size))?));
        }
        Ok(Self(sets))
    }

    /// The weights that give all rows one size, unless the rows are alike.
    pub fn of_rows(&self) -> Option<&[f64]> {
        self.0.first().map(Vec::as_slice)
    }

    /// The weights with which to iterate, if the matrix is badly scaled.
    pub fn for_iterating(&self) -> Option<&[f64]> {
        self.0.last().map(Vec::as_slice).filter(|weights| spread(weights) > BADLY_SCALED)
    }

    /// The norm of `vector` under each set of weights.
    pub fn norms<W: Field>(&self, vector: &[W]) -> Vec<f64> {
        self.0.iter().map(|weights| weighted_norm(vector, weights)).collect()
    }

    /// The largest ratio of a weighted norm of `vector` to its `whole`, which holds the [`Self::norms`] of another.
    pub fn relative<W: Field>(&self, vector: &[W], whole: &[f64]) -> f64 {
        let ratios = self
            .norms(vector)
            .into_iter()
            .zip(whole)
            .map(|(own, whole)| own / whole.max(f64::MIN_POSITIVE));
        ratios.fold(0.0, f64::max)
    }
}
