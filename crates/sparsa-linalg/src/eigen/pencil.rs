//! The operator whose extreme eigenvalues `θ` are those wanted of `A v = λ M v`: `M⁻¹ A`, or for a shift
//! `(A − σ M)⁻¹ M`, whose `θ` is `1 / (λ − σ)`.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, largest};

use super::lanczos::{Operator, Ritz};
use super::residual::terms;
use super::{Accuracy, End, Request, Which};
use crate::csr::Csr;
use crate::error::{is_numerical, is_singular};
use crate::factored::Factored;
use crate::matrix::Matrix;
use crate::scales::scale_for;
use crate::square::Square;
use crate::vectors::{combine, copy, length};

/// The lowest eigenvalues come from a factorisation if it takes at most this many multiplications for
/// each entry.
const AFFORDABLE: f64 = 1e5;
/// Rows that differ by less than this factor are of like size.
const MILD: f64 = 1e4;

/// Both matrices are scaled to entries near 1.
pub(super) struct Pencil<W: Field> {
    pub a: Csr<W>,
    pub m: Option<Csr<W>>,
    /// The inverse root of each diagonal entry of `M`, which gives a residual the units of an eigenvalue.
    weights: Vec<f64>,
    pub sizes: Sizes,
    /// Eigenvalues far below this are zero to the search: its shift, or without factors a usual row.
    pub resolution: f64,
    /// The values and the factors of `A − σ M`, or without a shift of `M`.
    factors: Option<(Vec<W>, Factored<W>)>,
    pub shift: Option<f64>,
    /// How far the shift has moved away from an eigenvalue, if the values nearest to it are wanted.
    pub moved: f64,
    pub end: End,
    /// By what `A` and `M` were multiplied.
    pub scales: [f64; 2],
    /// That of the type of the input.
    pub precision: f64,
}

/// The sizes in `A`, apart from zeros, and in the units of an eigenvalue.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Sizes {
    pub least_entry: f64,
    /// The least, the median and the greatest sum of the moduli of a row.
    pub rows: [f64; 3],
}

/// A pencil with the pattern that its factors need.
pub(super) struct Bound<'a, W: Field>(pub &'a Pencil<W>, pub &'a Square);

impl<W: Field> Pencil<W> {
    pub fn new<T: Field>(ctx: &Context, [a, m]: [Matrix<T>; 2], request: &Request) -> Result<Self> {
        let (square, member) = (a.square, a.member);
        let (a, m) = (a.symmetrized::<W>(ctx)?, m.symmetrized::<W>(ctx)?);
        // An even power keeps the root of the second exact.
        let scales = [&a, &m].map(|values| scale_for(largest(values).sqrt().max(1e-150)).powi(2));
        let of = |values: &[W], scale: f64| {
            Csr::new(ctx, square.rows(false)?, |slot| values[slot].scaled(scale))?.sliced(ctx)
        };
        let mass = request.generalized.then(|| of(&m, scales[1])).transpose()?;
        let masses = mass.as_ref().map(Csr::diagonal).transpose()?.unwrap_or_default();
        if masses.iter().any(|value| value.real() < 0.0) {
            return Err(Matrix { square, values: &m, member }.not_positive_definite());
        }
        let heaviest = largest(&masses);
        let weight =
            |mass: &W| if *mass == W::ZERO { heaviest } else { mass.real() }.sqrt().recip();
        let mut pencil = Self {
            a: of(&a, scales[0])?,
            m: mass,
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
        let factorized = |parts: [f64; 2], is_definite: bool| {
            let both = a
                .iter()
                .zip(&m)
                .map(|(a, m)| a.scaled(parts[0] * scales[0]) + m.scaled(parts[1] * scales[1]));
            let values = memory::collected(both)?;
            let matrix = Matrix { square, values: &values, member };
            let factored = if is_definite {
                Factored::cholesky(ctx, matrix)?
            } else {
                Factored::auto(ctx, matrix, false)?
            };
            factored.verify(ctx, matrix)?;
            Result::<_>::Ok(Some((values, factored)))
        };
        let sigma = request.sigma.map(|sigma| sigma * scales[0] / scales[1]);
        pencil.sizes = pencil.measured(sigma)?;
        let (end, shift, is_definite) = match (request.which, sigma) {
            (Which::SmallestMagnitude, Some(sigma)) => (End::Magnitude(sigma), None, false),
            (Which::SmallestMagnitude, None) => (End::Magnitude(0.0), Some(0.0), false),
            (Which::LargestMagnitude, _) => (End::Magnitude(0.0), sigma, false),
            (Which::Largest, _) => (End::Largest, sigma, false),
            (Which::Smallest, Some(_)) => (End::Smallest, sigma, false),
            (Which::Smallest, None) => (End::Smallest, pencil.lower_bound(ctx, square)?, true),
        };
        pencil.end = end;
        // A shift that is an eigenvalue moves down, as little as the factors allow.
        let Sizes { least_entry, rows: [least, usual, greatest] } = pencil.sizes;
        let is_mild = greatest <= MILD * least;
        // Only in a graph Laplacian are entries far below the usual ones known to add nothing but values near zero.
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
        pencil.factors = if request.generalized { factorized([0.0, 1.0], true)? } else { None };
        Ok(pencil)
    }

    /// The weight of a row of a residual.
    #[inline]
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.get(row).copied().unwrap_or(1.0)
    }

    /// A matrix of zeros takes its sizes from `sigma`.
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

    /// Whether each diagonal entry of `A` is at least the sum of the moduli beside it, up to rounding.
    fn is_laplacian(&self) -> bool {
        (0..self.a.shape()[0]).all(|row| {
            let term = |(at, a): (usize, W)| {
                if at == row { a.real() * (1.0 + 1e-5) } else { -a.modulus() }
            };
            self.a.row(row).map(term).sum::<f64>() >= 0.0
        })
    }

    /// A shift that may lie below all eigenvalues, unless factors would cost too much: Gershgorin's bound if
    /// that is positive, and otherwise 0.
    fn lower_bound(&self, ctx: &Context, square: &Square) -> Result<Option<f64>> {
        if square.symmetric(ctx)?.work() > AFFORDABLE * self.a.values.len() as f64 {
            return Ok(None);
        }
        let discs = self.a.diagonal()?.into_iter().zip(self.a.row_sizes()?);
        let bound = discs.fold(f64::INFINITY, |least, (centre, size)| {
            (centre.real() + centre.size() - size).min(least)
        });
        Ok(Some(if self.m.is_none() { bound.max(0.0) } else { 0.0 }))
    }

    /// Whether `vector`, with its image under `M`, belongs to `value`. A singular `M` can deceive a search.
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

    /// The eigenvalue of the pencil for one of the operator.
    pub fn value(&self, theta: f64) -> f64 {
        self.shift.map_or(theta, |shift| shift + 1.0 / theta)
    }

    /// That of the eigenvalue which belongs to the `ritz` value and its `vector`.
    pub fn accuracy(&self, ritz: Ritz, vector: &[W]) -> Accuracy {
        let Some(shift) = self.shift else {
            return Accuracy { residual: ritz.residual, size: ritz.scale };
        };
        let of_row = |row: usize| vector[row].size() * terms(&self.a, row, vector);
        let size = (0..vector.len()).map(of_row).sum::<f64>() + shift.abs();
        Accuracy { residual: ritz.residual / ritz.value / ritz.value, size }
    }
}

impl<W: Field> Bound<'_, W> {
    /// `(A − σ M)⁻¹ b`, or without a shift `M⁻¹ b`.
    pub fn solve(&self, ctx: &Context, b: &[W], x: &mut [W]) -> Result<()> {
        match &self.0.factors {
            Some((values, factored)) => factored.solve(
                ctx,
                (Matrix { square: self.1, values, member: None }, false),
                b,
                x,
            )?,
            None => x.copy_from_slice(b),
        }
        Ok(())
    }
}

impl<W: Field> Operator<W> for Bound<'_, W> {
    fn order(&self) -> usize {
        self.1.order()
    }

    fn apply(&self, ctx: &Context, [vector, dual]: [&[W]; 2], out: &mut [W]) -> Result<()> {
        if self.0.shift.is_some() {
            return self.solve(ctx, dual, out);
        }
        self.0.a.apply(ctx, vector, out)?;
        if self.0.factors.is_some() { self.solve(ctx, &copy(out)?, out) } else { Ok(()) }
    }

    fn dual(&self, ctx: &Context, vector: &[W]) -> Result<Option<Vec<W>>> {
        let Some(m) = &self.0.m else { return Ok(None) };
        let mut dual = memory::zeroed(vector.len())?;
        m.apply(ctx, vector, &mut dual).map(|()| Some(dual))
    }

    fn balance(&self, vector: &mut [W]) -> Result<()> {
        let masses = self.0.m.as_ref().map(Csr::diagonal).transpose()?;
        for (value, mass) in vector.iter_mut().zip(masses.iter().flatten()) {
            *value = value.scaled(if mass.real() > 0.0 { mass.real().sqrt().recip() } else { 0.0 });
        }
        Ok(())
    }

    fn is_inverse(&self) -> bool {
        self.0.shift.is_some()
    }

    fn noise(&self, here: f64, overall: f64) -> f64 {
        4.0 * f64::EPSILON * if self.0.shift.is_some() { here } else { overall }
    }

    fn reach(&self, vector: &[W]) -> f64 {
        let square = |row: usize| (terms(&self.0.a, row, vector) * self.0.weight(row)).powi(2);
        (0..vector.len()).map(square).sum::<f64>().sqrt()
    }

    fn tie(&self, ritz: Ritz, vector: &[W]) -> [f64; 2] {
        let margin = self.0.accuracy(ritz, vector).unresolved();
        [-margin, margin].map(|step| match self.0.shift {
            Some(_) => (ritz.value.recip() + step).recip(),
            None => ritz.value + step,
        })
    }
}
