//! The augmented system `[I B; Bᴴ −D] [r; x] = [f; g]`: its residuals in twice the precision, and
//! the iterative refinement that estimates the error of a solution.

use sparsa_base::element::Complex64;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, all_finite, norm, scramble};

use crate::matrix::csr::Csr;
use crate::matrix::scaling::extremes;
use crate::matrix::vectors::copy;

/// The maximum number of refinement steps for one solution.
const ROUNDS: usize = 40;

/// A borrowed augmented system. A solution vector holds `r` and then `x`; a right-hand side holds
/// `f` and then `g`.
#[derive(Clone, Copy)]
pub(super) struct AugmentedSystem<'a, W> {
    /// `B` and its adjoint.
    pub sides: [&'a Csr<W>; 2],
    /// The diagonal of `D`.
    pub damping: &'a [f64],
    /// The norm of each column including its damping, or 0 for an unknown that appears in no
    /// equation.
    pub lengths: &'a [f64],
    /// The machine epsilon of the user's dtype.
    pub precision: f64,
}

/// A solution with its estimated relative error.
pub(super) struct Estimate<W> {
    pub solution: Vec<W>,
    pub error: f64,
}

/// Applies an approximate inverse of the system, or returns `None` if that fails.
pub(super) type Correction<'a, W> = dyn Fn(&[W]) -> Result<Option<Vec<W>>> + 'a;

/// A sum with its rounding error, which together have twice the precision.
#[derive(Clone, Copy)]
struct Compensated([f64; 2]);

impl Compensated {
    #[inline(always)]
    fn add(&mut self, term: f64, error: f64) {
        let [before, low] = self.0;
        let sum = before + term;
        let added = sum - before;
        self.0 = [sum, low + (error + ((before - (sum - added)) + (term - added)))];
    }

    #[inline(always)]
    fn add_product(&mut self, factor: f64, [high, low]: [f64; 2]) {
        let product = factor * high;
        self.add(product, factor.mul_add(high, -product) + factor * low);
    }
}

/// `start − Σ factor · (high + low)`, as the rounded result and its rounding error.
#[inline(always)]
fn subtracted<W: Field>(start: W, terms: impl Iterator<Item = (W, [W; 2])>) -> [W; 2] {
    let start = start.to_complex();
    let [mut re, mut im] = [start.re, start.im].map(|part| Compensated([part, 0.0]));
    for (factor, parts) in terms {
        let (factor, parts) = (factor.to_complex(), parts.map(W::to_complex));
        re.add_product(-factor.re, parts.map(|part| part.re));
        if W::DTYPE.is_complex() {
            re.add_product(factor.im, parts.map(|part| part.im));
            im.add_product(-factor.re, parts.map(|part| part.im));
            im.add_product(-factor.im, parts.map(|part| part.re));
        }
    }
    for sum in [&mut re, &mut im] {
        let low = std::mem::take(&mut sum.0[1]);
        sum.add(low, 0.0);
    }
    [0, 1].map(|k| W::from_complex(Complex64::new(re.0[k], im.0[k])))
}

/// The norm of each column of a matrix with this `adjoint` and this `damping`.
pub(super) fn column_lengths<W: Field>(adjoint: &Csr<W>, damping: &[f64]) -> Result<Vec<f64>> {
    let length = |column: usize| {
        let entries = &adjoint.values[adjoint.lanes().range(column)];
        let length = (norm(entries).powi(2) + damping[column]).sqrt();
        let is_lost = length < 1e-150 && entries.iter().any(|&value| value != W::ZERO);
        if is_lost { 1e-150 } else { length }
    };
    memory::collected((0..damping.len()).map(length))
}

impl<W: Field> AugmentedSystem<'_, W> {
    /// The number of rows of `B`.
    pub fn rows(&self) -> usize {
        self.sides[0].shape()[0]
    }

    /// The relative error that a solution may have.
    pub fn target(&self) -> f64 {
        (64.0 * self.precision).max(1e-8)
    }

    /// The relative change of the entries that counts as the rounding of the input.
    pub fn rounding(&self) -> f64 {
        (4.0 * self.precision).max(16.0 * f64::EPSILON)
    }

    /// The norm of `x` after the columns of `B` are normalised.
    pub fn scaled_norm(&self, x: &[W]) -> f64 {
        let squares = x.iter().zip(self.lengths).map(|(x, length)| (x.modulus() * length).powi(2));
        squares.sum::<f64>().sqrt()
    }

    /// The norm of `r`, the [`Self::scaled_norm`] of `x`, and the plain norm of `x`.
    fn norms(&self, vector: &[W]) -> [f64; 3] {
        let (r, x) = vector.split_at(self.rows());
        [norm(r), self.scaled_norm(x), norm(x)]
    }

    /// The largest ratio of the `errors`, which are [`Self::norms`], to those of a `solution`.
    pub fn relative(&self, errors: [f64; 3], solution: &[W], given: &[W]) -> f64 {
        // Either part of a solution may be zero.
        let (f, longest) = (norm(&given[..self.rows()]), extremes(self.lengths.iter().copied())[1]);
        let floors = [f, f64::EPSILON * f, f64::EPSILON * f / longest];
        let sizes = self.norms(solution);
        let ratio = |k: usize| match errors[k] / (sizes[k] + floors[k]) {
            _ if errors[k] == 0.0 => 0.0,
            ratio if ratio.is_nan() || sizes[k].is_infinite() => f64::INFINITY,
            ratio => ratio,
        };
        (0..3).map(ratio).fold(0.0, f64::max)
    }

    /// The index and the value of each entry in a row of the system, apart from its diagonal.
    #[inline(always)]
    pub fn row(&self, row: usize) -> impl Iterator<Item = (usize, W)> {
        let (side, row, offset) = match row.checked_sub(self.rows()) {
            Some(column) => (1, column, 0),
            None => (0, row, self.rows()),
        };
        self.sides[side].row(row).map(move |(index, value)| (index + offset, value))
    }

    /// The diagonal entry of a row of the system.
    #[inline(always)]
    pub fn diagonal(&self, row: usize) -> f64 {
        row.checked_sub(self.rows()).map_or(1.0, |column| -self.damping[column])
    }

    /// The residual of the solution `high + low`. The damping acts on `damped` if that is given.
    fn residual(
        &self,
        ctx: &Context,
        given: &[W],
        [high, low]: [&[W]; 2],
        damped: Option<&[W]>,
    ) -> Result<Vec<W>> {
        let work = 8 * self.sides[0].values.len();
        memory::filled(ctx, ctx.split(given.len(), work), &|_, rows, out| {
            ctx.isa.run(
                #[inline(always)]
                || {
                    for (out, row) in out.iter_mut().zip(rows) {
                        let own = match (damped, row.checked_sub(self.rows())) {
                            (Some(damped), Some(column)) => [damped[column], W::ZERO],
                            _ => [high[row], low[row]],
                        };
                        let terms = self.row(row).map(|(at, value)| (value, [high[at], low[at]]));
                        let diagonal = (self.diagonal(row).cast(), own);
                        *out = subtracted(given[row], terms.chain([diagonal]))[0];
                    }
                },
            )
        })
    }

    /// Refines a `first` solution until the relative corrections are below `enough` or stop
    /// shrinking. The last correction estimates the error.
    ///
    /// `shortest`, if given, projects the null vectors out of `x`. The damping then acts on the
    /// projected `x`.
    pub fn refined(
        &self,
        ctx: &Context,
        (given, first): (&[W], Vec<W>),
        inverse: &Correction<W>,
        shortest: Option<&Correction<W>>,
        enough: f64,
    ) -> Result<Estimate<W>> {
        let (mut high, mut low) = (first, memory::zeroed::<W>(given.len())?);
        let (mut least, mut error, mut is_immediate) = ([f64::INFINITY; 3], f64::INFINITY, false);
        for round in 0..ROUNDS {
            ctx.check_interrupt()?;
            let damped = shortest.map(|shortest| shortest(&high[self.rows()..])).transpose()?;
            let residual = self.residual(ctx, given, [&high, &low], damped.flatten().as_deref())?;
            let Some(change) = inverse(&residual)?.filter(|change| all_finite(change)) else {
                return Ok(Estimate { solution: high, error: f64::INFINITY });
            };
            for ((high, low), &change) in high.iter_mut().zip(&mut low).zip(&change) {
                let terms = [*low, change].map(|term| (-W::one(), [term, W::ZERO]));
                [*high, *low] = subtracted(*high, terms.into_iter());
            }
            let moved = self.norms(&change);
            let before = std::mem::replace(&mut error, self.relative(moved, &high, given));
            is_immediate = round == 0 && error <= enough;
            // An error in `r` reaches `x` one round later, so one small correction is not enough.
            let is_shrinking = (0..3).any(|k| moved[k] < least[k] / 2.0);
            if is_immediate || error.max(before) <= enough || !is_shrinking {
                error = if is_immediate { error } else { error.max(before) };
                break;
            }
            least = [0, 1, 2].map(|k| least[k].min(moved[k]));
        }
        if !is_immediate && error <= self.target() {
            error = error.max(self.unseen(given, &high, inverse)?);
        }
        Ok(Estimate { solution: high, error })
    }

    /// The relative error that rounding in the residuals themselves may hide.
    fn unseen(&self, given: &[W], solution: &[W], inverse: &Correction<W>) -> Result<f64> {
        let mut noise = copy(solution)?;
        scramble(&mut noise);
        for (row, noise) in noise.iter_mut().enumerate() {
            let terms = self.row(row).map(|(at, value)| value.size() * solution[at].size());
            *noise = noise.scaled(terms.sum::<f64>() * (f64::EPSILON / 4.0).powi(2));
        }
        // CGLS fails on noise along a null vector, but does not amplify it either.
        let moved = inverse(&noise)?.map_or([0.0; 3], |moved| self.norms(&moved));
        Ok(self.relative(moved, solution, given))
    }
}
