//! The checked eigenpairs of one matrix.
//!
//! A small residual does not make the eigenvalue of an unsymmetric matrix accurate. So its error is estimated
//! too, as the residual's component along the left eigenvector.

use std::sync::OnceLock;

use sparsa_base::element::Complex64 as C;
use sparsa_base::error::{Error, ErrorKind, Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite, largest, norm};

use super::operator::{Operator, balancing, operator};
use super::plan::{EigsOptions, WhichComplex};
use super::search::{Found, Search};
use crate::eigen::lanczos::FINEST;
use crate::eigen::problem::{most_steps, phase_weights, unresolved};
use crate::eigen::residual::{RANGE, ROUNDING, TOLERANCES};
use crate::matrix::error::is_singular;
use crate::matrix::scaling::{extremes, scale_for};
use crate::matrix::square::{SquarePattern, entries, get_or_try_init};
use crate::matrix::view::Matrix;

/// A shift is moved away from an eigenvalue whose `θ` exceeds a wanted one by this factor.
const DOMINANT: f64 = 1e3;
/// The error of a value near zero may be this fraction of a row's magnitude.
const ABSOLUTE: f64 = 1e-7;
/// A rough left vector, with a residual of this fraction of the gap, shows a condition number up to the
/// square root of its inverse.
const ROUGH: f64 = 1e-4;

/// The wanted eigenpairs of the balanced and scaled matrix.
pub(super) struct Pairs {
    pub operator: Box<dyn Operator>,
    pub shift: Option<C>,
    sigma: C,
    options: EigsOptions,
    tolerance: f64,
    /// The factor by which the matrix was multiplied.
    pub scale: f64,
    /// The diagonal of `D`. Times that, each vector has norm 1 and a positive weighted sum.
    pub balance: Vec<f64>,
    pub found: Found,
    /// Whether each wanted value is distinct from all others.
    pub are_simple: Vec<bool>,
    left: OnceLock<Vec<Vec<C>>>,
    pub member: Option<usize>,
}

/// `Σ left · right`, with nothing conjugated.
pub(super) fn pairing(left: &[C], right: &[C]) -> C {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

fn too_sensitive(member: Option<usize>) -> Error {
    let advice = "the matrix is so far from normal that rounding errors move them; make it more nearly symmetric by a change of variables, or ask for fewer";
    SolverError::Unresolved { member, subject: "the wanted values", advice }.into()
}

impl Pairs {
    /// `precision` is the machine epsilon of the user's dtype.
    pub fn new(
        ctx: &Context,
        given: Matrix<C>,
        options: EigsOptions,
        precision: f64,
    ) -> Result<Self> {
        given.check_finite()?;
        let is_symmetric_choice = options.is_real
            || !matches!(
                options.which,
                WhichComplex::LargestImaginary | WhichComplex::SmallestImaginary
            );
        let is_real = is_symmetric_choice
            && given.values.iter().chain(&options.sigma).all(|own| own.im == 0.0);
        match Self::checked(ctx, given, options, precision, is_real) {
            // Real arithmetic must tell conjugate pairs from real values, which a cluster can prevent.
            Err(error) if is_real && error == unresolved(given.member) => {
                Self::checked(ctx, given, options, precision, false)
            }
            done => done,
        }
    }

    fn checked(
        ctx: &Context,
        given: Matrix<C>,
        options: EigsOptions,
        precision: f64,
        is_real: bool,
    ) -> Result<Self> {
        let (Matrix { square, member, .. }, balance) = (given, balancing(given)?);
        let (rows, mut values) = (square.rows(false)?, memory::zeroed::<C>(given.values.len())?);
        for (row, own) in balance.iter().enumerate() {
            entries(rows, row)
                .for_each(|(at, slot)| values[slot] = given.values[slot] * (balance[at] / own));
        }
        let scale = scale_for(largest(&values).max(1e-300));
        values.iter_mut().for_each(|value| *value *= scale);
        let sizes = (0..balance.len())
            .map(|row| entries(rows, row).map(|(_, slot)| values[slot].size()).sum());
        let [least, greatest] = extremes(sizes);
        let size = if greatest > 0.0 { greatest.min(RANGE * least) } else { 1.0 };
        let make = |shift| {
            let make = if is_real { operator::<f64> } else { operator::<C> };
            make(ctx, Matrix { square, values: &values, member }, shift)
        };
        let sigma = options.sigma.unwrap_or_default() * scale;
        let is_shifted =
            options.sigma.is_some() != (options.which == WhichComplex::SmallestMagnitude);
        let (mut shift, mut gap) = (is_shifted.then_some(sigma), 1e-9 * size.max(sigma.norm()));
        let operator = loop {
            match make(shift) {
                Err(error) if is_singular(&error) && gap < size.max(sigma.norm()) => {
                    (shift, gap) = (Some(sigma - gap), 1e3 * gap);
                }
                made => break made?,
            }
        };
        let found = Found { thetas: Vec::new(), vectors: Vec::new(), next: None, steps: 0 };
        let (tolerance, are_simple, left) =
            ((precision / 1e3).max(FINEST), Vec::new(), OnceLock::new());
        let mut own = Self {
            operator,
            shift,
            sigma,
            options,
            tolerance,
            scale,
            balance,
            found,
            are_simple,
            left,
            member,
        };
        own.search(ctx, square)?;
        let [weakest, strongest] =
            extremes(own.found.thetas[..options.k].iter().map(|theta| theta.norm()));
        if is_shifted && strongest > DOMINANT * weakest {
            own.shift = Some(sigma - 16.0 / (DOMINANT * weakest));
            own.operator = make(own.shift)?;
            own.search(ctx, square)?;
        }
        own.normalize()?;
        own.check(ctx, square, size).map(|()| own)
    }

    fn key(&self, theta: C) -> f64 {
        let image = match self.shift {
            Some(shift) if shift == self.sigma => theta,
            Some(shift) => theta.over((shift - self.sigma) * theta + 1.0),
            None => theta - self.sigma,
        };
        let height = if self.options.is_real { image.im.abs() } else { image.im };
        match self.options.which {
            _ if !image.is_finite() => f64::MAX,
            WhichComplex::LargestMagnitude | WhichComplex::SmallestMagnitude => image.norm(),
            WhichComplex::LargestReal => image.re,
            WhichComplex::SmallestReal => -image.re,
            WhichComplex::LargestImaginary => height,
            WhichComplex::SmallestImaginary => -height,
        }
    }

    /// The limit on the products of a search.
    pub fn maxiter(&self) -> usize {
        most_steps(self.options.maxiter, self.balance.len())
    }

    fn settings<'a>(&self, ctx: &'a Context<'a>, key: &'a dyn Fn(C) -> f64) -> Search<'a> {
        let (order, maxiter) = (self.balance.len(), self.maxiter());
        Search { ctx, order, key, tolerance: self.tolerance, maxiter, member: self.member }
    }

    fn search(&mut self, ctx: &Context, square: &SquarePattern) -> Result<()> {
        self.found = self.operator.right(
            self.settings(ctx, &|theta| self.key(theta)),
            square,
            self.options.k,
        )?;
        Ok(())
    }

    /// The eigenvalue that belongs to the operator's `theta`.
    fn value_of(&self, theta: C) -> C {
        self.shift.map_or(theta, |shift| shift + C::from(1.0).over(theta))
    }

    /// The eigenvalue with this number.
    pub fn value(&self, number: usize) -> C {
        self.value_of(self.found.thetas[number])
    }

    fn normalize(&mut self) -> Result<()> {
        let (weights, k) = (phase_weights(self.balance.len())?, self.options.k);
        for vector in &mut self.found.vectors {
            let whole = memory::collected(
                vector.iter().zip(&self.balance).map(|(own, scale)| own * scale),
            )?;
            let sum: C = whole.iter().zip(&weights).map(|(own, weight)| own * weight).sum();
            let factor =
                if sum == C::ZERO { 1.0.into() } else { sum.conj() / sum.norm() } / norm(&whole);
            vector.iter_mut().for_each(|own| *own *= factor);
        }
        // Of two values that are equally good, as conjugate ones are, the higher comes first.
        for j in 1..k {
            let keys = [j - 1, j].map(|j| self.key(self.found.thetas[j]));
            if keys[0] - keys[1] <= 1e-10 * keys[0].abs() && self.value(j).im > self.value(j - 1).im
            {
                self.found.thetas.swap(j - 1, j);
                self.found.vectors.swap(j - 1, j);
            }
        }
        Ok(())
    }

    /// Unit left vectors. `rough` ones have residuals that are small only beside their gaps.
    fn search_left(
        &self,
        ctx: &Context,
        square: &SquarePattern,
        rough: bool,
    ) -> Result<Vec<Vec<C>>> {
        let Found { thetas, next, steps, .. } = &self.found;
        let residuals = thetas[..self.options.k].iter().map(|theta| {
            let gaps = thetas.iter().chain(next).map(|other| (other - theta).norm());
            let gap = gaps.filter(|&gap| gap > 1e-6 * theta.norm()).fold(theta.norm(), f64::min);
            (self.tolerance * theta.norm()).max(if rough { ROUGH * gap } else { 0.0 })
        });
        let key = |theta| self.key(theta);
        let search = Search { maxiter: 8 * steps + 500, ..self.settings(ctx, &key) };
        let found = self.operator.left(search, square, &self.found, &Vec::from_iter(residuals));
        found.map_err(|error| {
            if matches!(error.kind(), ErrorKind::Solver(_)) {
                too_sensitive(self.member)
            } else {
                error
            }
        })
    }

    /// The left vectors, with `yᵀ v = 1`, or zeros for a repeated value.
    pub fn left(&self, ctx: &Context, square: &SquarePattern) -> Result<&[Vec<C>]> {
        let make = || {
            let mut all = self.search_left(ctx, square, false)?;
            for ((left, right), &is_simple) in
                all.iter_mut().zip(&self.found.vectors).zip(&self.are_simple)
            {
                let factor = if is_simple { pairing(left, right).inv() } else { C::ZERO };
                left.iter_mut().for_each(|own| *own *= factor);
            }
            Ok(all)
        };
        Ok(get_or_try_init(&self.left, make)?)
    }

    /// Checks each pair, and finds out which values are simple. `size` is the magnitude of a row.
    fn check(&mut self, ctx: &Context, square: &SquarePattern, size: f64) -> Result<()> {
        let (vectors, mut bounds) = (&self.found.vectors, Vec::new());
        for (j, vector) in vectors.iter().enumerate() {
            let (value, image) = (self.value(j), self.operator.product(ctx, false, vector)?);
            let (mut rows, mut excess) = (self.operator.terms(ctx, vector)?, [0.0; 2]);
            for (row, bound) in rows.iter_mut().enumerate() {
                let terms = *bound + value.size() * vector[row].size();
                let residual = (image[row] - value * vector[row]).size();
                let beyond = (residual - ROUNDING * terms).max(0.0);
                excess =
                    [excess[0] + beyond.powi(2), excess[1] + (beyond * self.balance[row]).powi(2)];
                *bound = residual + f64::EPSILON * terms;
            }
            let allowed = TOLERANCES[1] * value.norm() + 32.0 * ROUNDING * size;
            if !all_finite(&rows)
                || excess[0].sqrt() > allowed * norm(vector)
                || excess[1].sqrt() > allowed
            {
                return Err(unresolved(self.member));
            }
            bounds.push(rows);
        }
        let allowed = |j: usize| TOLERANCES[1] * self.value(j).norm() + ABSOLUTE * size;
        // The copies of a repeated value share their left vectors.
        let overlap = |j: usize, left: &[C]| {
            let copies = (0..vectors.len())
                .filter(|&i| (self.value(i) - self.value(j)).norm() <= allowed(j));
            copies
                .map(|i| pairing(left, &vectors[i]).norm() / norm(&vectors[i]))
                .fold(0.0, f64::max)
        };
        let mut left = self.search_left(ctx, square, true)?;
        if left.iter().enumerate().any(|(j, own)| overlap(j, own) < ROUGH.sqrt()) {
            left = self.search_left(ctx, square, false)?;
        }
        let errors =
            Vec::from_iter(left.iter().zip(&bounds).enumerate().map(|(j, (own, bounds))| {
                let along: f64 =
                    own.iter().zip(bounds).map(|(own, bound)| own.size() * bound).sum();
                along / (overlap(j, own) * norm(&vectors[j]))
            }));
        if !errors.iter().enumerate().all(|(j, &error)| error <= allowed(j)) {
            return Err(too_sensitive(self.member));
        }
        let is_simple = |j: usize| {
            let others = self.found.thetas.iter().enumerate().filter(|&(i, _)| i != j);
            others.into_iter().all(|(i, &theta)| {
                let error = errors[j]
                    + errors.get(i).unwrap_or(&0.0)
                    + self.tolerance * self.value(j).norm();
                (self.value_of(theta) - self.value(j)).norm() > 1e3 * error
            })
        };
        self.are_simple = (0..vectors.len()).map(is_simple).collect();
        Ok(())
    }
}
