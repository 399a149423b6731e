//! Row weights for a badly scaled matrix. An iteration's residual must be small in these weighted
//! norms too.
//!
//! The plain norm sees only the largest rows. Next to penalty rows, all other rows could be left
//! unsolved.

use sparsa_base::error::Result;
use sparsa_base::memory;
use sparsa_core::field::{Field, largest};

use crate::matrix::csr::Csr;
use crate::matrix::scaling::{exponent, spread};
use crate::matrix::vectors::weighted_square;
use crate::solver::options::{BADLY_SCALED, SLACK};

/// The iteration for the column scales ends after `SWEEPS` sweeps, or once no scale moves by
/// `SETTLED` bits.
const SWEEPS: usize = 64;
const SETTLED: f64 = 0.25;

/// Up to three sets of row weights. A zero row has weight zero.
///
/// The first set gives all rows the same 1-norm. If that leaves small columns or small diagonal
/// entries, two more follow. The second divides by the diagonal, which gives each row the units of
/// its unknown. The third equalises the rows after scaling the columns.
#[derive(Default)]
pub(super) struct Equilibration(Vec<Vec<f64>>);

/// The reciprocals of `sizes`, normalised so that the largest is 1.
fn weights(mut sizes: Vec<f64>) -> Vec<f64> {
    let least = largest(&sizes) / spread(&sizes);
    sizes.iter_mut().filter(|size| **size > 0.0).for_each(|size| *size = least / *size);
    sizes
}

/// Column scales that, together with row scales, bring the geometric mean of every row and column
/// near 1 (Curtis and Reid). Unlike scaling by the largest entries, this nearly undoes any scaling
/// that the matrix came with.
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
    let sum = |scale: f64| weighted_square(vector, weights, scale).sqrt() / scale;
    // Rescale if the squares of the terms may have underflowed.
    Some(sum(1.0)).filter(|&norm| norm > 1e-140).unwrap_or_else(|| sum(1e150))
}

impl Equilibration {
    /// The weights for a matrix whose rows have the 1-norms `sizes`.
    pub fn of<W: Field>(matrix: &Csr<W>, sizes: Vec<f64>) -> Result<Self> {
        if spread(&sizes) <= SLACK {
            return Ok(Self::default());
        }
        let mut sets = vec![weights(sizes)];
        if spread(&sets[0]) <= BADLY_SCALED {
            return Ok(Self(sets));
        }
        // The largest entry of each column, and the diagonal, after the rows are equalised.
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

    /// The weights that equalise the rows, or `None` if the rows are already alike.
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

    /// The largest ratio of a weighted norm of `vector` to the matching element of `whole`, which
    /// holds the [`Self::norms`] of a reference vector.
    pub fn relative<W: Field>(&self, vector: &[W], whole: &[f64]) -> f64 {
        let ratios = self
            .norms(vector)
            .into_iter()
            .zip(whole)
            .map(|(own, whole)| own / whole.max(f64::MIN_POSITIVE));
        ratios.fold(0.0, f64::max)
    }
}
