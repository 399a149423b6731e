//! The description of an eigenproblem, and what its solvers share.

use std::ops::Range;
use std::str::FromStr;

use sparsa_base::error::{Error, Result, SolverError};
use sparsa_base::memory;
use sparsa_core::field::scramble;

/// Which eigenvalues are wanted. With a shift `σ`, this refers to `1 / (λ − σ)`, as in SciPy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Which {
    /// The largest in magnitude; with a shift, the nearest to it.
    #[default]
    LargestMagnitude,
    /// The algebraically largest.
    Largest,
    /// The algebraically smallest.
    Smallest,
    /// The smallest in magnitude.
    SmallestMagnitude,
}

impl FromStr for Which {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "LM" => Ok(Self::LargestMagnitude),
            "LA" => Ok(Self::Largest),
            "SA" => Ok(Self::Smallest),
            "SM" => Ok(Self::SmallestMagnitude),
            _ => Err(Error::value("which", format!("{name:?}"), "it must be LM, LA, SA or SM")),
        }
    }
}

/// The end of an operator's spectrum that a search looks for. Eigenvalues nearer to it are
/// *better*.
#[derive(Debug, Clone, Copy)]
pub(super) enum End {
    Largest,
    Smallest,
    /// The farthest from this number.
    Magnitude(f64),
}

impl End {
    /// A sort key that is greater for a better eigenvalue.
    pub fn key(self, value: f64) -> f64 {
        match self {
            Self::Largest => value,
            Self::Smallest => -value,
            Self::Magnitude(centre) => (value - centre).abs(),
        }
    }

    /// The indices of the values, best first.
    pub fn ranked(self, values: &[f64]) -> Vec<usize> {
        let mut order: Vec<_> = (0..values.len()).collect();
        order.sort_by(|&a, &b| self.key(values[b]).total_cmp(&self.key(values[a])));
        order
    }

    /// The values at which the key equals `bar`, each with the sign of the direction in which the
    /// key rises.
    pub fn edges(self, bar: f64) -> Vec<(f64, f64)> {
        match self {
            Self::Largest => vec![(bar, 1.0)],
            Self::Smallest => vec![(-bar, -1.0)],
            Self::Magnitude(centre) => vec![(centre + bar, 1.0), (centre - bar, -1.0)],
        }
    }
}

/// How well an eigenvalue and its vector are known.
#[derive(Debug, Clone, Copy)]
pub(super) struct Accuracy {
    /// The norm of the residual, not counting rounding errors.
    pub residual: f64,
    /// The magnitude of the terms that are summed to give the eigenvalue.
    pub size: f64,
}

impl Accuracy {
    /// How far the computed copies of a repeated eigenvalue may differ.
    pub fn rounding(self) -> f64 {
        128.0 * f64::EPSILON * self.size
    }

    /// The gap to another eigenvalue below which fewer than three digits of the vector are known.
    pub fn unresolved(self) -> f64 {
        1e3 * (self.residual + f64::EPSILON * self.size)
    }
}

/// The error for eigenpairs that fail their residual check.
pub(super) fn unresolved(member: Option<usize>) -> Error {
    let advice = "some are lost in the rounding of far larger entries; ask for fewer, scale the matrix, or give a sigma near them";
    SolverError::Unresolved { member, subject: "the wanted values", advice }.into()
}

/// Fixed pseudo-random positive weights. The phase of each eigenvector is chosen to make its
/// weighted sum positive. Unlike the sign of its largest element, that does not jump in a problem
/// with symmetries.
pub(super) fn phase_weights(order: usize) -> Result<Vec<f64>> {
    let mut weights = memory::zeroed::<f64>(order)?;
    scramble(&mut weights);
    weights.iter_mut().for_each(|weight| *weight = weight.abs());
    Ok(weights)
}

/// The error for a derivative that does not exist at repeated values. `is_cut` says that only some
/// of them are among the `k`.
pub(super) fn no_derivative(is_cut: bool) -> Error {
    Error::no_derivative(match is_cut {
        true => {
            "an eigenvalue is repeated beyond the k that were asked for, or a singular value is zero; choose k so that it takes all or none of equal values"
        }
        false => {
            "a value is repeated, or nearly so for this dtype, and the function or this order of its derivative tells the equal ones apart; use their sum, the subspace of their vectors, or float64"
        }
    })
}

/// The eigenproblem that is solved for each matrix.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct EigenProblem {
    /// The number of eigenpairs.
    pub k: usize,
    /// The wanted end of the spectrum.
    pub which: Which,
    /// The shift.
    pub sigma: Option<f64>,
    /// The maximum number of products or solves.
    pub maxiter: Option<usize>,
    /// The relative accuracy of the values, if less than full precision is enough.
    pub tol: Option<f64>,
    /// Whether `M` is not the identity.
    pub generalized: bool,
    /// For singular values, where the matrix is `[0 B; Bᴴ 0]`: the number of rows of `B`.
    pub singular: Option<usize>,
}

impl EigenProblem {
    pub fn most_steps(&self, order: usize) -> usize {
        most_steps(self.maxiter, order)
    }
}

/// The rows of `[0 B; Bᴴ 0]` that belong to the shorter side of `B`, which has this many `rows`.
pub(super) fn smaller_side(rows: usize, order: usize) -> Range<usize> {
    if 2 * rows < order { 0..rows } else { rows..order }
}

/// `maxiter`, or its default for a matrix of this `order`.
pub(super) fn most_steps(maxiter: Option<usize>, order: usize) -> usize {
    maxiter.unwrap_or(order.saturating_mul(20).max(10_000))
}

/// Refuses a `k` that is not between 1 and `most`.
pub(super) fn check_count(k: usize, most: usize) -> Result<()> {
    match (1..=most).contains(&k) {
        true => Ok(()),
        false => Err(Error::value("k", k, format!("it must lie between 1 and {most}"))),
    }
}
