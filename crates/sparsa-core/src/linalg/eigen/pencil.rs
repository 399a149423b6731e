//! The operator whose extreme eigenvalues `θ` are those wanted of `A v = λ M v`: `M⁻¹ A`, or for a shift
//! `(A − σ M)⁻¹ M`, whose `θ` is `1 / (λ − σ)`.

use super::super::csr::Csr;
use super::super::error::{is_numerical, is_singular};
use super::super::factored::Factored;
use super::super::field::{Field, largest};
use super::super::matrix::Matrix;
use super::super::scales::scale_for;
use super::super::square::Square;
use super::super::vectors::{combine, copy, length};
use super::lanczos::Operator;
use super::{End, Request, Which};
use crate::error::Result;
use crate::executor::Context;
use crate::memory;

/// The lowest eigenvalues come from a factorisation if it takes at most this many multiplications for
/// each entry.
const AFFORDABLE: f64 = 1e5;

/// Both matrices are scaled to entries near 1.
pub(super) struct Pencil<W: Field> {
    pub a: Csr<W>,
    m: Option<Csr<W>>,
    /// The values and the factors of `A − σ M`, or without a shift of `M`.
    factors: Option<(Vec<W>, Factored<W>)>,
    pub shift: Option<f64>,
    pub end: End,
    /// By what `A` and `M` were multiplied.
    pub scales: [f64; 2],
    /// That of the type of the input.
    pub precision: f64,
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
        let mut pencil = Self {
            a: of(&a, scales[0])?,
            m: request.generalized.then(|| of(&m, scales[1])).transpose()?,
            factors: None,
            shift: None,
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
        if pencil
            .m
            .as_ref()
            .map(Csr::diagonal)
            .transpose()?
            .iter()
            .flatten()
            .any(|value| value.real() < 0.0)
        {
            return Err(Matrix { square, values: &m, member }.not_positive_definite());
        }
        let sigma = request.sigma.map(|sigma| sigma * scales[0] / scales[1]);
        let (end, shift, is_definite) = match (request.which, sigma) {
            (Which::SmallestMagnitude, Some(sigma)) => (End::Magnitude(sigma), None, false),
            (Which::SmallestMagnitude, None) => (End::Magnitude(0.0), Some(0.0), false),
            (Which::LargestMagnitude, _) => (End::Magnitude(0.0), sigma, false),
            (Which::Largest, _) => (End::Largest, sigma, false),
            (Which::Smallest, Some(_)) => (End::Smallest, sigma, false),
            (Which::Smallest, None) => (End::Smallest, pencil.lower_bound(ctx, square)?, true),
        };
        pencil.end = end;
        // A shift that is an eigenvalue moves down a little, by the measure of a usual row.
        let usual = |matrix: &Csr<W>| {
            let mut sizes: Vec<_> =
                matrix.row_sizes()?.into_iter().filter(|&size| size > 0.0).collect();
            let middle = sizes.len() / 2;
            Result::<_>::Ok(if sizes.is_empty() {
                1.0
            } else {
                *sizes.select_nth_unstable_by(middle, f64::total_cmp).1
            })
        };
        let unit = usual(&pencil.a)? / pencil.m.as_ref().map_or(Ok(1.0), usual)?;
        for shift in shift
            .into_iter()
            .flat_map(|shift| [0.0, 1e-10, 1e-6].map(|gap| shift - gap * shift.abs().max(unit)))
        {
            match factorized([1.0, -shift], is_definite) {
                Ok(factors) => {
                    let end = if is_definite { End::Largest } else { end };
                    return Ok(Self { factors, shift: Some(shift), end, ..pencil });
                }
                Err(error) if is_singular(&error) || (is_definite && is_numerical(&error)) => {}
                Err(error) => return Err(error),
            }
        }
        if let (Some(shift), false) = (shift, is_definite) {
            factorized([1.0, -shift], false)?;
        }
        pencil.factors = if request.generalized { factorized([0.0, 1.0], true)? } else { None };
        Ok(pencil)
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

    pub fn theta(&self, value: f64) -> f64 {
        self.shift.map_or(value, |shift| 1.0 / (value - shift))
    }

    /// How far another eigenvalue may be from this one, of `vector`, and still count as equal.
    pub fn margin(&self, value: f64, vector: &[W], overall: f64) -> f64 {
        let of_row = |row: usize| {
            vector[row].size()
                * self.a.row(row).map(|(column, a)| a.size() * vector[column].size()).sum::<f64>()
        };
        // Only a matrix of zeros shows no size near 1.
        let size = self.shift.map_or(overall.max(1e-3), |shift| {
            (0..vector.len()).map(of_row).sum::<f64>() + shift.abs()
        });
        super::margin(self.precision, value, size)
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

    fn cluster(&self, theta: f64, vector: &[W], overall: f64) -> [f64; 2] {
        let value = self.0.shift.map_or(theta, |shift| shift + 1.0 / theta);
        let margin = self.0.margin(value, vector, overall);
        [value - margin, value + margin].map(|value| self.0.theta(value))
    }
}
