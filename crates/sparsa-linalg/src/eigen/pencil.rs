//! The spectral transformation of the pencil `A v = λ M v`: an operator whose extreme eigenvalues
//! `θ` correspond to the wanted `λ`.
//!
//! It is `M⁻¹ A`, or with a shift `(A − σ M)⁻¹ M`, for which `θ = 1 / (λ − σ)`. That is self-adjoint in the inner
//! product of `M`, and also in that of `A`, which serves in buckling problems, where `M` is indefinite.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, largest};

use super::operator::{Operator, Ritz};
use super::problem::{Accuracy, EigenProblem, End, Which, smaller_side};
use crate::direct::checked::CheckedFactors;
use crate::direct::methods::{Auto, Cholesky, DirectMethod};
use crate::matrix::csr::Csr;
use crate::matrix::error::{is_numerical, is_singular};
use crate::matrix::scaling::scale_for;
use crate::matrix::square::SquarePattern;
use crate::matrix::vectors::{combine, copy, length};
use crate::matrix::view::Matrix;
use crate::solver::interface::{Prepared, SolveTask};

/// The lowest eigenvalues are found by shift-invert if factorising takes at most this many
/// multiplications per entry.
const AFFORDABLE: f64 = 1e5;
/// Rows whose magnitudes differ by less than this factor count as well scaled.
const MILD: f64 = 1e4;

/// A preconditioner: an approximate inverse of `A`, up to a positive factor.
pub(super) type Inverse<W> = Box<dyn Fn(&Context, &[W]) -> Result<Vec<W>> + Send + Sync>;

/// How the pairs of a pencil are found.
pub(super) enum Route<W> {
    /// By the Lanczos method.
    Lanczos,
    /// By that method, in the inner product of `A` times this sign.
    Buckling(f64),
    /// By LOBPCG.
    Preconditioned(Inverse<W>),
    /// The least singular values of `B`, from the factors of `[c I, B; Bᴴ, −d I]`, with `c` on the longer side.
    Augmented([f64; 2]),
}

/// The `[c, d]` of [`Route::Augmented`] that are tried in turn. The last suits a `B` without full rank.
const DIAGONALS: [[f64; 2]; 3] = [[1e-2, 0.0], [1e-6, 0.0], [1e-6, 1e-6]];

/// `A` and `M`, each scaled to entries near 1, with the chosen shift and its factors.
pub(super) struct Pencil<W: Field> {
    pub a: Csr<W>,
    pub m: Option<Csr<W>>,
    pub route: Route<W>,
    /// The inverse square root of each diagonal entry of `M`, which gives a residual the units of
    /// an eigenvalue.
    weights: Vec<f64>,
    pub sizes: Sizes,
    /// The search cannot distinguish eigenvalues far below this from zero. It is the shift, or
    /// without factors the magnitude of a typical row.
    pub resolution: f64,
    /// The values and the factors of `A − σ M`, or without a shift of `M`.
    factors: Option<(Vec<W>, CheckedFactors<W>)>,
    pub shift: Option<f64>,
    /// How far the shift was moved off an eigenvalue, if the values nearest to the shift are
    /// wanted.
    pub moved: f64,
    pub end: End,
    /// The factors by which `A` and `M` were multiplied.
    pub scales: [f64; 2],
    /// The machine epsilon of the user's dtype.
    pub precision: f64,
}

/// The magnitudes of the nonzero entries and rows of `A`, in the units of an eigenvalue.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Sizes {
    pub least_entry: f64,
    /// The least, the median and the greatest 1-norm of a row.
    pub rows: [f64; 3],
}

/// A pencil as a Lanczos [`Operator`], with the pattern that its factors need.
pub(super) struct PencilOperator<'a, W: Field> {
    pub pencil: &'a Pencil<W>,
    pub square: &'a SquarePattern,
}

impl<W: Field> Pencil<W> {
    pub fn new<T: Field>(
        ctx: &Context,
        [a, m]: [Matrix<T>; 2],
        problem: &EigenProblem,
        mut route: Route<W>,
    ) -> Result<Self> {
        let (square, member) = (a.square, a.member);
        let m = match problem.generalized {
            true => m.symmetrized::<W>(ctx),
            false => memory::collected(m.values.iter().map(|value| value.cast())),
        };
        let (a, m) = (a.symmetrized::<W>(ctx)?, m?);
        // An even power of two keeps the square root of the scale of `M` exact.
        let scales = [&a, &m].map(|values| scale_for(largest(values).sqrt().max(1e-150)).powi(2));
        let of = |values: &[W], scale: f64| {
            Csr::new(ctx, square.rows(false)?, |slot| values[slot].scaled(scale))?.sliced(ctx)
        };
        let mass = problem.generalized.then(|| of(&m, scales[1])).transpose()?;
        let stiffness = of(&a, scales[0])?;
        let mut masses = mass.as_ref().map(Csr::diagonal).transpose()?.unwrap_or_default();
        if let Route::Buckling(sign) = &mut route {
            masses = stiffness.diagonal()?;
            *sign = masses[0].real().signum();
            masses.iter_mut().for_each(|own| *own = own.scaled(*sign));
        }
        let heaviest = largest(&masses);
        if masses.iter().any(|value| value.real() < 0.0) || (problem.generalized && heaviest == 0.0)
        {
            return Err(Matrix { square, values: &m, member }.not_positive_definite());
        }
        let weight =
            |mass: &W| if *mass == W::ZERO { heaviest } else { mass.real() }.sqrt().recip();
        let mut pencil = Self {
            a: stiffness,
            m: mass,
            route,
            weights: memory::collected(masses.iter().map(weight))?,
            sizes: Sizes::default(),
            resolution: 0.0,
            factors: None,
            shift: None,
            moved: 0.0,
            end: End::Magnitude(0.0),
            scales,
            precision: T::EPSILON,
        };
        let combined = |parts: [f64; 2]| {
            let both = a.iter().zip(&m);
            memory::collected(
                both.map(|(a, m)| a.scaled(parts[0] * scales[0]) + m.scaled(parts[1] * scales[1])),
            )
        };
        let factors_of = |values: Vec<W>, is_definite: bool| {
            let matrix = Matrix { square, values: &values, member };
            let factors = if is_definite {
                Cholesky.factorize(ctx, matrix)?
            } else {
                Auto { needs_pivots: false }.factorize(ctx, matrix)?
            };
            factors.verify(ctx, matrix)?;
            Result::<_>::Ok(Some((values, factors)))
        };
        let factorized = |parts, is_definite| factors_of(combined(parts)?, is_definite);
        let sigma = problem.sigma.map(|sigma| sigma * scales[0] / scales[1]);
        pencil.sizes = pencil.measured(sigma)?;
        let is_preconditioned = matches!(pencil.route, Route::Preconditioned(_));
        if let Route::Buckling(sign) = pencil.route {
            factorized([sign, 0.0], true)?;
        }
        if let (Some(rows), Which::SmallestMagnitude) = (problem.singular, problem.which) {
            let (mut made, small) = (Ok(None), smaller_side(rows, square.order()));
            for [c, d] in DIAGONALS {
                let mut values = combined([1.0, 0.0])?;
                for (row, slot) in square.mirror()?.diagonal().enumerate() {
                    values[slot as usize] = if small.contains(&row) { -d } else { c }.cast();
                }
                (made, pencil.route) = (factors_of(values, false), Route::Augmented([c, d]));
                if !made.as_ref().is_err_and(is_numerical) {
                    break;
                }
            }
            return Ok(Self {
                factors: made?,
                end: End::Largest,
                resolution: pencil.sizes.rows[0],
                ..pencil
            });
        }
        let (end, shift, is_definite) = match (problem.which, sigma) {
            _ if is_preconditioned => (End::Smallest, None, true),
            (Which::SmallestMagnitude, Some(sigma)) => (End::Magnitude(sigma), None, false),
            (Which::SmallestMagnitude, None) => (End::Magnitude(0.0), Some(0.0), false),
            (Which::LargestMagnitude, _) => (End::Magnitude(0.0), sigma, false),
            (Which::Largest, _) => (End::Largest, sigma, false),
            (Which::Smallest, Some(_)) => (End::Smallest, sigma, false),
            (Which::Smallest, None) => (End::Smallest, pencil.lower_bound(ctx, square)?, true),
        };
        pencil.end = end;
        // A shift that equals an eigenvalue is moved down, as little as the factorisation allows.
        let Sizes { least_entry, rows: [least, usual, greatest] } = pencil.sizes;
        let is_mild = greatest <= MILD * least;
        // Only in a graph Laplacian are entries far below the typical ones known to add nothing but
        // eigenvalues near zero.
        let is_laplacian = (shift.is_some() || is_definite) && pencil.is_laplacian();
        let negligible = if is_laplacian { usual } else { usual.min(MILD * least_entry) };
        let trusted = if is_mild { usual } else { negligible };
        let shifts = shift.into_iter().flat_map(|shift| {
            let sizes = [
                least_entry,
                least,
                if is_definite && usual > MILD * least { trusted } else { usual },
            ];
            let [nearest, near, far] = sizes.map(|size| 1e-10 * size.max(shift.abs()));
            let gaps = [nearest, near].into_iter().filter(move |&gap| !is_mild && gap < far);
            [0.0].into_iter().chain(gaps).chain([far, 1e4 * far]).map(move |gap| (shift - gap, gap))
        });
        for (shift, gap) in shifts {
            match factorized([1.0, -shift], is_definite) {
                Ok(factors) => {
                    let end = if is_definite { End::Largest } else { end };
                    let resolution =
                        shift.abs().min(negligible).max(sigma.map_or(0.0, f64::abs).min(usual));
                    let moved = if matches!(end, End::Magnitude(_)) { gap } else { 0.0 };
                    return Ok(Self {
                        factors,
                        shift: Some(shift),
                        moved,
                        end,
                        resolution,
                        ..pencil
                    });
                }
                Err(error) if is_singular(&error) || (is_definite && is_numerical(&error)) => {}
                Err(error) => return Err(error),
            }
        }
        if let (Some(shift), false) = (shift, is_definite) {
            factorized([1.0, -shift], false)?;
        }
        if is_definite && shift.is_none() {
            pencil.resolution = trusted;
        }
        pencil.factors = if problem.generalized && !is_preconditioned {
            factorized([0.0, 1.0], true)?
        } else {
            None
        };
        Ok(pencil)
    }

    /// Whether the vectors are orthonormal in the inner product of `A`.
    pub fn buckles(&self) -> bool {
        matches!(self.route, Route::Buckling(_))
    }

    /// `vᴴ M v` for the vector of `value`, if that has norm 1 in the inner product of the search.
    pub fn mass_of(&self, value: f64) -> f64 {
        if let Route::Buckling(sign) = self.route { sign / value } else { 1.0 }
    }

    /// The magnitude of the terms of `vᴴ A v`.
    pub fn size_along(&self, vector: &[W]) -> f64 {
        (0..vector.len()).map(|row| vector[row].size() * self.a.abs_product(row, vector)).sum()
    }

    /// The weight of a row of a residual.
    #[inline]
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.get(row).copied().unwrap_or(1.0)
    }

    /// Measures `A`. A zero matrix takes its magnitudes from `sigma`.
    fn measured(&self, sigma: Option<f64>) -> Result<Sizes> {
        let mut least_entry = f64::INFINITY;
        let size = |row: usize| {
            let sizes =
                self.a.row(row).map(|(at, a)| a.size() * self.weight(row) * self.weight(at));
            sizes
                .filter(|&size| size > 0.0)
                .inspect(|&size| least_entry = least_entry.min(size))
                .sum::<f64>()
        };
        let mut rows = memory::collected((0..self.a.shape()[0]).map(size))?;
        rows.retain(|&size| size > 0.0);
        let Some(last) = rows.len().checked_sub(1) else {
            let size = sigma.map_or(1.0, |sigma| sigma.abs().max(1.0));
            return Ok(Sizes { least_entry: size, rows: [size; 3] });
        };
        let at = |place: usize| *rows.select_nth_unstable_by(place, f64::total_cmp).1;
        Ok(Sizes { least_entry, rows: [0, last.div_ceil(2), last].map(at) })
    }

    /// Whether `A` is diagonally dominant with a nonnegative diagonal, up to rounding.
    fn is_laplacian(&self) -> bool {
        (0..self.a.shape()[0]).all(|row| {
            let term = |(at, a): (usize, W)| {
                if at == row { a.real() * (1.0 + 1e-5) } else { -a.modulus() }
            };
            self.a.row(row).map(term).sum::<f64>() >= 0.0
        })
    }

    /// A candidate shift below all eigenvalues: Gershgorin's bound if that is positive, and
    /// otherwise 0. `None` if factorising would cost too much.
    fn lower_bound(&self, ctx: &Context, square: &SquarePattern) -> Result<Option<f64>> {
        if square.symmetric(ctx)?.work() > AFFORDABLE * self.a.values.len() as f64 {
            return Ok(None);
        }
        let discs = self.a.diagonal()?.into_iter().zip(self.a.row_sizes()?);
        let bound = discs.fold(f64::INFINITY, |least, (centre, size)| {
            (centre.real() + centre.size() - size).min(least)
        });
        Ok(Some(if self.m.is_none() { bound.max(0.0) } else { 0.0 }))
    }

    /// Whether `vector`, with `dual = M · vector`, is an eigenvector for `value`. A singular `M`
    /// can make the search return false pairs.
    pub fn has_pair(&self, ctx: &Context, value: f64, [vector, dual]: [&[W]; 2]) -> Result<bool> {
        let mut image = memory::zeroed(vector.len())?;
        self.a.apply(ctx, vector, &mut image)?;
        let shift = self.shift.unwrap_or(0.0).abs();
        let unit = shift.max(1.0);
        let size = (length(ctx, vector)? + length(ctx, &image)?) / unit
            + shift / unit * length(ctx, dual)?;
        let terms = [((-value / unit).cast(), dual)];
        Ok(combine(ctx, &mut image, unit.recip().cast(), &terms)? <= 1e-5 * size)
    }

    /// The eigenvalue `λ` of the pencil that corresponds to the eigenvalue `theta` of the operator.
    pub fn value(&self, theta: f64) -> f64 {
        self.shift.map_or(theta, |shift| shift + 1.0 / theta)
    }

    /// The accuracy of the eigenvalue `λ` that corresponds to the `ritz` value and its `vector`.
    pub fn accuracy(&self, ritz: Ritz, vector: &[W]) -> Accuracy {
        let Some(shift) = self.shift else {
            return Accuracy { residual: ritz.residual, size: ritz.scale };
        };
        let size =
            self.size_along(vector) / self.mass_of(self.value(ritz.value)).abs() + shift.abs();
        Accuracy { residual: ritz.residual / ritz.value / ritz.value, size }
    }
}

impl<W: Field> PencilOperator<'_, W> {
    /// `(A − σ M)⁻¹ b`, or without a shift `M⁻¹ b`.
    pub fn solve(&self, ctx: &Context, b: &[W], x: &mut [W]) -> Result<()> {
        match &self.pencil.factors {
            Some((values, factors)) => {
                let matrix = Matrix { square: self.square, values, member: None };
                factors.solve(ctx, SolveTask::new(matrix, b), x)?;
            }
            None => x.copy_from_slice(b),
        }
        Ok(())
    }
}

impl<W: Field> Operator<W> for PencilOperator<'_, W> {
    fn order(&self) -> usize {
        self.square.order()
    }

    fn apply(&self, ctx: &Context, [vector, dual]: [&[W]; 2], out: &mut [W]) -> Result<()> {
        if let Some(m) = self.pencil.m.as_ref().filter(|_| self.pencil.buckles()) {
            m.apply(ctx, vector, out)?;
            return self.solve(ctx, &copy(out)?, out);
        }
        if self.pencil.shift.is_some() {
            return self.solve(ctx, dual, out);
        }
        self.pencil.a.apply(ctx, vector, out)?;
        if self.pencil.factors.is_some() { self.solve(ctx, &copy(out)?, out) } else { Ok(()) }
    }

    fn dual(&self, ctx: &Context, vector: &[W]) -> Result<Option<Vec<W>>> {
        let Some(m) = &self.pencil.m else { return Ok(None) };
        let mut dual = memory::zeroed(vector.len())?;
        let Route::Buckling(sign) = self.pencil.route else {
            return m.apply(ctx, vector, &mut dual).map(|()| Some(dual));
        };
        self.pencil.a.apply(ctx, vector, &mut dual)?;
        combine(ctx, &mut dual, sign.cast(), &[]).map(|_| Some(dual))
    }

    fn balance(&self, vector: &mut [W]) -> Result<()> {
        if self.pencil.buckles() {
            vector
                .iter_mut()
                .zip(&self.pencil.weights)
                .for_each(|(own, &weight)| *own = own.scaled(weight));
            return Ok(());
        }
        let masses = self.pencil.m.as_ref().map(Csr::diagonal).transpose()?;
        for (value, mass) in vector.iter_mut().zip(masses.iter().flatten()) {
            *value = value.scaled(if mass.real() > 0.0 { mass.real().sqrt().recip() } else { 0.0 });
        }
        Ok(())
    }

    fn is_inverse(&self) -> bool {
        self.pencil.shift.is_some()
    }

    fn noise(&self, here: f64, overall: f64) -> f64 {
        4.0 * f64::EPSILON * if self.pencil.shift.is_some() { here } else { overall }
    }

    fn reach(&self, vector: &[W]) -> f64 {
        let square =
            |row: usize| (self.pencil.a.abs_product(row, vector) * self.pencil.weight(row)).powi(2);
        (0..vector.len()).map(square).sum::<f64>().sqrt()
    }

    fn tie(&self, ritz: Ritz, vector: &[W]) -> [f64; 2] {
        let margin = self.pencil.accuracy(ritz, vector).unresolved();
        [-margin, margin].map(|step| match self.pencil.shift {
            Some(_) => (ritz.value.recip() + step).recip(),
            None => ritz.value + step,
        })
    }
}
