//! Lanczos's method with thick restarts (Wu and Simon), and a search for what it has missed.
//!
//! One starting vector shows only one direction of a repeated eigenvalue. So once `k` pairs are known, a
//! new iteration beside them must prove that nothing better is left, or else find it.
//!
//! Rounding errors are as large as the largest eigenvalue that a round sees. A *graded* search therefore finds
//! the values in order of their magnitude, and takes each out of the next round to many more digits.

use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, largest, scramble_from};
use sparsa_factor::symmetric_eigen;

use super::{End, unresolved};
use crate::error::exhausted;
use crate::scales::scale_for;
use crate::vectors::{combinations, combine, inner, orthogonalize, slices};

/// The least tolerance: a residual relative to its eigenvalue.
pub(super) const FINEST: f64 = 1e-14;
/// Beside an eigenvalue that is more than this many times larger, one is left to the next round.
const RANGE: f64 = 1e4;
/// The same where the operator has proved noisy.
const NOISY_RANGE: f64 = 10.0;
/// A hidden eigenvector would have to have less than this part of its usual share of the start.
const DOUBT: f64 = 1e-4;
/// A vector's error is its residual over the gap to the next value. It may be this many times the tolerance.
const CROWDING: f64 = 1e3;
/// The most unwanted pairs that a graded search takes out of the way.
const HIDING: usize = 256;

/// A linear map that is self-adjoint in the inner product of some `M`.
pub(super) trait Operator<W> {
    fn order(&self) -> usize;
    /// From a vector and its image under `M`.
    fn apply(&self, ctx: &Context, vector: [&[W]; 2], out: &mut [W]) -> Result<()>;
    /// The image under `M`, unless that is the identity.
    fn dual(&self, ctx: &Context, vector: &[W]) -> Result<Option<Vec<W>>>;
    /// Scales random numbers so that each unknown has about the same share of their norm under `M`.
    fn balance(&self, _vector: &mut [W]) -> Result<()> {
        Ok(())
    }
    /// Whether it solves a system. Near a singular one, its errors far exceed [`Self::noise`].
    fn is_inverse(&self) -> bool {
        false
    }
    /// The rounding error of an image, where the largest eigenvalue is `here`, and that of all is `overall`.
    fn noise(&self, here: f64, overall: f64) -> f64;
    /// The size of the terms that make up the image of `vector`, without their cancellation.
    fn reach(&self, vector: &[W]) -> f64;
    /// The eigenvalues that cannot be told from the `ritz` value, which belongs to `vector`.
    fn tie(&self, ritz: Ritz, vector: &[W]) -> [f64; 2];
}

/// An eigenvalue of an operator.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ritz {
    pub value: f64,
    /// The norm of its residual, apart from rounding.
    pub residual: f64,
    /// The magnitude to which that rounding is relative.
    pub scale: f64,
}

/// The pairs that a search has found, with the best first.
pub(super) struct Found<W> {
    pub values: Vec<Ritz>,
    pub basis: Basis<W>,
    /// An estimate of the best eigenvalue among the rest.
    pub next: Option<f64>,
}

/// Vectors that are orthonormal under `M`, with their images if those differ.
pub(super) struct Basis<W> {
    pub vectors: Vec<Vec<W>>,
    pub duals: Vec<Vec<W>>,
    /// Whether a projection is always repeated, which makes what it leaves along them far smaller than rounding.
    pub is_graded: bool,
}

impl<W: Field> Basis<W> {
    pub fn new(is_graded: bool) -> Self {
        Self { vectors: Vec::new(), duals: Vec::new(), is_graded }
    }

    pub fn len(&self) -> usize {
        self.vectors.len()
    }

    pub fn duals(&self) -> &[Vec<W>] {
        if self.duals.is_empty() { &self.vectors } else { &self.duals }
    }

    pub fn pair(&self, k: usize) -> [&[W]; 2] {
        [&self.vectors[k], &self.duals()[k]]
    }

    fn split_off(&mut self, at: usize) -> Self {
        Self {
            vectors: self.vectors.split_off(at),
            duals: self.duals.split_off(at.min(self.duals.len())),
            is_graded: self.is_graded,
        }
    }

    /// Takes out those at these `places`.
    pub fn taken(&mut self, places: &[usize]) -> Self {
        let [vectors, duals] = [&mut self.vectors, &mut self.duals]
            .map(|all| places.iter().filter_map(|&j| all.get_mut(j).map(std::mem::take)).collect());
        Self { vectors, duals, is_graded: self.is_graded }
    }

    fn append(&mut self, other: Self) {
        self.vectors.extend(other.vectors);
        self.duals.extend(other.duals);
    }

    /// Takes from `vector` its parts along the first `count`, and gives them with the norm that is left.
    pub fn project(&self, ctx: &Context, count: usize, vector: &mut [W]) -> Result<(Vec<W>, f64)> {
        let both = [&slices(&self.vectors[..count])[..], &slices(&self.duals()[..count])];
        let (parts, left) = orthogonalize(ctx, both, vector, 0.5)?;
        Ok((parts, if self.is_graded { self.purge(ctx, count, vector)? } else { left }))
    }

    /// Projects several times over, for parts that may exceed the rest by far more than the precision.
    pub fn purge(&self, ctx: &Context, count: usize, vector: &mut [W]) -> Result<f64> {
        let both = [&slices(&self.vectors[..count])[..], &slices(&self.duals()[..count])];
        (0..2).try_fold(0.0, |_, _| Ok(orthogonalize(ctx, both, vector, f64::INFINITY)?.1))
    }

    /// Replaces those from `first` on by their combinations with these `columns`.
    fn recombine(&mut self, ctx: &Context, first: usize, columns: &[f64]) -> Result<()> {
        let old = self.split_off(first);
        self.vectors.extend(combinations(ctx, &slices(&old.vectors), columns)?);
        if !old.duals.is_empty() {
            self.duals.extend(combinations(ctx, &slices(&old.duals), columns)?);
        }
        Ok(())
    }
}

pub(super) struct Search<'a, W> {
    pub ctx: &'a Context<'a>,
    pub operator: &'a dyn Operator<W>,
    pub end: End,
    pub tolerance: f64,
    pub is_graded: bool,
    pub maxiter: usize,
    pub member: Option<usize>,
}

/// The pairs that are known, and then the vectors of the present round.
struct Progress<W> {
    basis: Basis<W>,
    values: Vec<Ritz>,
    next: Option<f64>,
    /// The largest magnitude that has been seen; in a graded search, in this round.
    overall: f64,
    steps: usize,
    /// The largest part of an image, in this round, that a self-adjoint operator would not have given it.
    asymmetry: f64,
}

impl<W> Progress<W> {
    /// The places of the known pairs, with the best first.
    fn ranked(&self, end: End) -> Vec<usize> {
        end.ranked(&self.values.iter().map(|ritz| ritz.value).collect::<Vec<_>>())
    }
}

impl<W: Field> Search<'_, W> {
    /// The `k` best pairs, and perhaps more.
    pub fn run(&self, k: usize) -> Result<Found<W>> {
        let mut state = Progress {
            basis: Basis::new(self.is_graded),
            values: Vec::new(),
            next: None,
            overall: 0.0,
            steps: 0,
            asymmetry: 0.0,
        };
        self.find(&mut state, k)?;
        while state.values.len() < self.operator.order() {
            let ranked = state.ranked(self.end);
            let last = ranked[k - 1];
            let [low, high] = self.operator.tie(state.values[last], &state.basis.vectors[last]);
            let keys = [low, state.values[last].value, high].map(|value| self.end.key(value));
            // A twin of the last is looked for only until one is known.
            let twin = keys.into_iter().fold(f64::INFINITY, f64::min);
            let has_twin =
                ranked.get(k).is_some_and(|&next| self.end.key(state.values[next].value) >= twin);
            let bar = if has_twin { keys.into_iter().fold(twin, f64::max) } else { twin };
            if !self.is_exceeded(&mut state, bar)? {
                break;
            }
            self.find(&mut state, 1)?;
            if state.values.last().is_some_and(|ritz| self.end.key(ritz.value) < bar) {
                break;
            }
        }
        let ranked = state.ranked(self.end);
        let values = ranked.iter().map(|&j| state.values[j]).collect();
        Ok(Found { values, basis: state.basis.taken(&ranked), next: state.next })
    }

    /// Finds the best `count` of the other pairs, as far as one start shows them, and those in their way.
    fn find(&self, state: &mut Progress<W>, mut count: usize) -> Result<()> {
        let most = state.values.len() + count + HIDING;
        while let wanted @ 1.. = count.min(self.operator.order() - state.values.len()) {
            if self.is_graded && state.values.len() > most {
                return Err(unresolved(self.member));
            }
            count -= self.round(state, wanted)?;
        }
        Ok(())
    }

    /// Adds `vector` to the basis at length 1, and gives the length that it had.
    fn push(&self, basis: &mut Basis<W>, mut vector: Vec<W>, plain: f64) -> Result<f64> {
        let mut dual = self.operator.dual(self.ctx, &vector)?;
        let square = dual
            .as_ref()
            .map_or(Ok(plain * plain), |dual| inner(self.ctx, &vector, dual).map(Field::real))?;
        if square <= 0.0 || !square.is_finite() {
            return Err(SolverError::NotPositiveDefinite { member: self.member }.into());
        }
        for own in std::iter::once(&mut vector).chain(&mut dual) {
            combine(self.ctx, own, square.sqrt().recip().cast(), &[])?;
        }
        basis.vectors.push(vector);
        basis.duals.extend(dual);
        Ok(square.sqrt())
    }

    fn push_random(&self, state: &mut Progress<W>) -> Result<()> {
        let mut vector = memory::zeroed::<W>(self.operator.order())?;
        scramble_from(1 + state.steps + state.basis.len(), &mut vector);
        // Sizes that differ leave no cancellation to chance.
        vector.iter_mut().for_each(|value| *value = value.scaled(value.size() - 1.0));
        self.operator.balance(&mut vector)?;
        let left = state.basis.project(self.ctx, state.basis.len(), &mut vector)?.1;
        self.push(&mut state.basis, vector, left)?;
        if self.is_graded && state.basis.len() == state.values.len() + 1 {
            state.overall = self.operator.reach(&state.basis.vectors[state.values.len()]);
        }
        Ok(())
    }

    /// Extends the basis by the image of its last vector, less `coupled` of the one before. Gives the
    /// diagonal entry and the length of what was new, which is 0 if nothing was added.
    fn step(
        &self,
        state: &mut Progress<W>,
        coupled: f64,
        size: &mut f64,
        residual: f64,
    ) -> Result<[f64; 2]> {
        self.ctx.check_interrupt()?;
        if state.steps >= self.maxiter {
            let (member, iterations, converged) = (self.member, state.steps, state.values.len());
            return Err(
                SolverError::NoEigenpairs { member, iterations, converged, residual }.into()
            );
        }
        state.steps += 1;
        let (last, basis) = (state.basis.len() - 1, &mut state.basis);
        let mut image = memory::zeroed(self.operator.order())?;
        self.operator.apply(self.ctx, basis.pair(last), &mut image)?;
        let alpha = inner(self.ctx, basis.pair(last)[1], &image)?.real();
        let near = [
            ((-alpha).cast(), &basis.vectors[last][..]),
            ((-coupled).cast(), &basis.vectors[last.saturating_sub(1)][..]),
        ];
        combine(self.ctx, &mut image, W::one(), &near)?;
        let (parts, left) = basis.project(self.ctx, last + 1, &mut image)?;
        let alpha = alpha + parts[last].real();
        // Only the first step after a restart has parts along the earlier vectors of its round.
        let stray = parts[..last].iter().skip(state.values.len()).filter(|_| coupled != 0.0);
        state.asymmetry = stray.fold(state.asymmetry, |most, part| part.size().max(most));
        *size = size.max(alpha.abs()).max(coupled);
        if !alpha.is_finite() || !left.is_finite() {
            return Err(SolverError::Overflow { member: self.member }.into());
        }
        if last + 1 == self.operator.order() || left * left < f64::MIN_POSITIVE {
            return Ok([alpha, 0.0]);
        }
        let beta = self.push(basis, image, left)?;
        if beta <= self.operator.noise(*size, state.overall.max(*size)) {
            basis.split_off(last + 1);
            return Ok([alpha, 0.0]);
        }
        Ok([alpha, beta])
    }

    /// The least magnitude of the `wanted` Ritz values that a round can resolve beside its `largest`.
    fn resolution(
        &self,
        state: &Progress<W>,
        wanted: impl Iterator<Item = f64>,
        largest: f64,
    ) -> f64 {
        let noise = |here: f64| self.operator.noise(here, state.overall);
        let is_quieter = self.is_graded || noise(largest / RANGE) < noise(largest);
        let least = if is_quieter { largest / RANGE } else { 0.0 };
        let size = wanted.map(f64::abs).filter(|&size| size >= least).fold(largest, f64::min);
        match self.operator.is_inverse() && state.asymmetry > 100.0 * self.tolerance * size {
            true => (largest / NOISY_RANGE).max(1e3 * state.asymmetry).min(largest),
            false => least,
        }
    }

    /// Replaces the vectors of a round by their images. This step of the power method takes out the
    /// eigenvectors of far smaller values, which noise has mixed in, and what a singular `M` does not see.
    fn purify(&self, state: &mut Progress<W>, found: &[Ritz]) -> Result<()> {
        let old = state.basis.split_off(state.values.len());
        for (k, &ritz) in found.iter().enumerate() {
            let mut image = memory::zeroed(self.operator.order())?;
            self.operator.apply(self.ctx, old.pair(k), &mut image)?;
            let scale = scale_for(largest(&image));
            combine(self.ctx, &mut image, scale.cast(), &[])?;
            let left = state.basis.project(self.ctx, state.basis.len(), &mut image)?.1;
            let value = inner(self.ctx, old.pair(k)[1], &image)?.real() / scale;
            state.values.push(Ritz { value, ..ritz });
            self.push(&mut state.basis, image, left)?;
        }
        Ok(())
    }

    /// Finds up to `wanted` more pairs from a new start, and gives their number. If a far larger value at the
    /// other end hides them, it finds that one instead, and gives 0.
    fn round(&self, state: &mut Progress<W>, wanted: usize) -> Result<usize> {
        let (first, room) = (state.values.len(), self.operator.order() - state.values.len());
        let most = (2 * wanted + 24).min(room);
        memory::check((first + 3 * most) as f64 * self.operator.order() as f64, size_of::<W>())?;
        // The lower triangle of the projected operator, by columns.
        let mut projected = memory::zeroed::<f64>((most + 1) * (most + 1))?;
        let (mut len, mut beta, mut size, mut worst) = (0, 0.0, 0.0, 1.0);
        let mut is_hidden = false;
        state.asymmetry = 0.0;
        loop {
            if state.basis.len() == first + len {
                self.push_random(state)?;
            }
            let [alpha, next] = self.step(state, beta, &mut size, worst)?;
            (projected[len * (most + 2)], projected[len * (most + 2) + 1], beta) =
                (alpha, next, next);
            len += 1;
            // The small eigenproblem is solved only as often as it costs little beside the steps.
            let every = (len * len * 40 / self.operator.order()).clamp(2, most.max(2));
            if len < wanted || (len < most && len % every != 0 && beta > 0.0) {
                continue;
            }
            let mut ritz = memory::collected(
                (0..len * len).map(|at| projected[at / len * (most + 1) + at % len]),
            )?;
            let values = symmetric_eigen(len, &mut ritz).map_err(exhausted(len * len))?;
            let (mut ranked, largest) =
                (self.end.ranked(&values), values[0].abs().max(values[len - 1].abs()));
            state.overall = state.overall.max(largest);
            let noise = self.operator.noise(largest, state.overall);
            let least =
                self.resolution(state, ranked[..wanted].iter().map(|&j| values[j]), largest);
            let deflates = self.is_graded || self.operator.is_inverse();
            is_hidden |= deflates && values[ranked[0]].abs() < least;
            if is_hidden {
                ranked = End::Magnitude(0.0).ranked(&values);
            }
            let is_resolved = |rank: &usize| !is_hidden && values[ranked[*rank]].abs() >= least;
            let count = 1 + (1..wanted).take_while(is_resolved).count();
            let residual_of = |j: usize| (beta * ritz[j * len + len - 1]).abs();
            let errors = ranked[..count].iter().map(|&j| {
                let neighbours =
                    [j.wrapping_sub(1), j + 1].into_iter().filter_map(|j| values.get(j));
                let gap =
                    neighbours.fold(f64::INFINITY, |gap, other| gap.min((other - values[j]).abs()));
                let floor = noise.max(FINEST * values[j].abs()) / self.tolerance;
                residual_of(j)
                    / values[j].abs().min(CROWDING * gap).max(floor).max(f64::MIN_POSITIVE)
            });
            worst = errors.fold(0.0, f64::max);
            let is_done = worst <= self.tolerance;
            if !is_done && len < most {
                continue;
            }
            let kept = &ranked
                [..if is_done { count } else { (wanted + (most - wanted) / 2).min(most - 1) }];
            let columns = memory::collected(
                (0..kept.len() * len).map(|at| ritz[kept[at / len] * len + at % len]),
            )?;
            let residual = state.basis.split_off(first + len);
            state.basis.recombine(self.ctx, first, &columns)?;
            if is_done {
                let of = |&j: &usize| Ritz {
                    value: values[j],
                    residual: residual_of(j),
                    scale: state.overall,
                };
                let found: Vec<_> = kept.iter().map(of).collect();
                let is_signal = |ritz: &Ritz| ritz.value.abs() > least.max(1e3 * noise);
                match self.operator.is_inverse() || (self.is_graded && found.iter().all(is_signal))
                {
                    true => self.purify(state, &found)?,
                    false => state.values.extend(found),
                }
                state.next = ranked.get(count).filter(|_| !is_hidden).map(|&j| values[j]);
                return Ok(if is_hidden { 0 } else { count });
            }
            state.basis.append(residual);
            projected.fill(0.0);
            for (place, &j) in kept.iter().enumerate() {
                (projected[place * (most + 2)], projected[place * (most + 1) + kept.len()]) =
                    (values[j], beta * ritz[j * len + len - 1]);
            }
            (len, beta) = (kept.len(), 0.0);
        }
    }

    /// Whether an eigenvalue beside the known ones is better than `bar`.
    ///
    /// Lanczos's polynomials change sign at `bar` if one is. Otherwise they grow there, while the vectors
    /// keep length 1, so any such eigenvector has an ever smaller share of the start.
    fn is_exceeded(&self, state: &mut Progress<W>, bar: f64) -> Result<bool> {
        let first = state.values.len();
        let enough = ((self.operator.order() as f64).sqrt() / DOUBT).ln();
        // For each edge of the range: its side, the ratio of the last two polynomials, and the logarithm of the last.
        let mut edges: Vec<_> = self
            .end
            .edges(bar)
            .into_iter()
            .map(|(at, side)| (at, side, f64::INFINITY, 0.0))
            .collect();
        let (mut beta, mut size) = (0.0, 0.0);
        self.push_random(state)?;
        let is_exceeded = loop {
            let [alpha, next] = self.step(state, beta, &mut size, 0.0)?;
            for (at, side, ratio, logarithm) in &mut edges {
                *ratio = (*side * (*at - alpha) - beta / *ratio) / next;
                *logarithm += ratio.ln();
            }
            if edges.iter().any(|edge| edge.2 < 0.0) {
                break true;
            }
            if next == 0.0 || edges.iter().all(|edge| edge.3 > enough) {
                break false;
            }
            // Two vectors are enough for the recurrence.
            let recent = state.basis.split_off(state.basis.len() - 2);
            state.basis.split_off(first);
            state.basis.append(recent);
            beta = next;
        };
        state.basis.split_off(first);
        Ok(is_exceeded)
    }
}
