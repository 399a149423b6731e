//! The Lanczos method with thick restarts (Wu and Simon), and a search for the eigenvalues that it
//! missed.
//!
//! One starting vector reveals only one eigenvector of a repeated eigenvalue. So once `k` pairs are
//! known, a new iteration orthogonal to them must either prove that no better eigenvalue is left,
//! or find it.
//!
//! The rounding errors of a round are proportional to the largest eigenvalue that it sees. A
//! *graded* search therefore finds the values in order of magnitude, and deflates each from the
//! next round to many more digits.

use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, largest};
use sparsa_factor::symmetric_eigen;

use super::basis::{Basis, random_vector};
use super::operator::{Operator, Ritz};
use super::problem::{End, unresolved};
use super::schedule::Schedule;
use crate::matrix::error::out_of_memory;
use crate::matrix::scaling::scale_for;
use crate::matrix::vectors::{combine, copy, inner};

/// The tightest tolerance on a residual, relative to its eigenvalue.
pub(super) const FINEST: f64 = 1e-14;
/// An eigenvalue more than this many times smaller than the largest is left to the next round.
const RANGE: f64 = 1e4;
/// Replaces [`RANGE`] once the operator has proved noisy.
const NOISY_RANGE: f64 = 10.0;
/// The search ends once a missed eigenvector would need less than this fraction of its expected
/// share of the starting vector.
const DOUBT: f64 = 1e-4;
/// The error of a vector, its residual over the gap to the next value, may be this many times the
/// tolerance.
const CROWDING: f64 = 1e3;
/// The maximum number of unwanted pairs that a graded search deflates.
const MAX_DEFLATED: usize = 256;
/// From this order on, orthogonalising takes most of the time.
const LARGE: usize = 1 << 12;

/// The pairs that a search has found, with the best first.
pub(super) struct Found<W> {
    pub values: Vec<Ritz>,
    pub basis: Basis<W>,
    /// An estimate of the best eigenvalue among the rest.
    pub next: Option<f64>,
}

/// The settings of one search for eigenpairs.
pub(super) struct Search<'a, W> {
    pub ctx: &'a Context<'a>,
    pub operator: &'a dyn Operator<W>,
    pub end: End,
    /// The first starting vector, which must not be zero.
    pub start: Option<&'a [W]>,
    pub tolerance: f64,
    /// Values that differ by more than this fraction are never taken for copies, unless rounding explains it.
    pub widest_tie: f64,
    pub is_graded: bool,
    pub maxiter: usize,
    pub member: Option<usize>,
}

/// The state of a search. The basis holds the converged vectors, followed by those of the current
/// round.
struct Progress<W> {
    basis: Basis<W>,
    values: Vec<Ritz>,
    next: Option<f64>,
    /// The largest magnitude of an eigenvalue so far. A graded search resets it in each round.
    overall: f64,
    steps: usize,
    /// The largest component in this round that an exactly self-adjoint operator would not have
    /// produced.
    asymmetry: f64,
    schedule: Schedule,
    /// Vectors whose memory can be used again.
    spare: Vec<Vec<W>>,
}

impl<W> Progress<W> {
    /// The indices of the converged pairs, best first.
    fn ranked(&self, end: End) -> Vec<usize> {
        end.ranked(&self.values.iter().map(|ritz| ritz.value).collect::<Vec<_>>())
    }
}

impl<W: Field> Search<'_, W> {
    /// The `k` best pairs, and perhaps more.
    pub fn run(&self, k: usize) -> Result<Found<W>> {
        let is_exact = !(self.is_graded || self.operator.is_inverse());
        match self.attempt(k, is_exact && self.operator.order() >= LARGE)? {
            (_, true) => Ok(self.attempt(k, false)?.0),
            (found, false) => Ok(found),
        }
    }

    /// [`Self::run`], which `may_skip` reorthogonalisations. It also tells whether that has spoilt the pairs.
    fn attempt(&self, k: usize, may_skip: bool) -> Result<(Found<W>, bool)> {
        let mut state = Progress {
            basis: Basis::new(self.is_graded),
            values: Vec::new(),
            next: None,
            overall: 0.0,
            steps: 0,
            asymmetry: 0.0,
            schedule: Schedule::new(may_skip),
            spare: Vec::new(),
        };
        self.find(&mut state, k)?;
        while state.values.len() < self.operator.order() {
            let ranked = state.ranked(self.end);
            let last = ranked[k - 1];
            let [low, high] = self.operator.tie(state.values[last], &state.basis.vectors[last]);
            let own = state.values[last].value;
            let reach = (self.widest_tie * own.abs())
                .max(1e3 * self.operator.noise(own.abs(), state.overall));
            let is_limited = self.widest_tie.is_finite();
            let limited =
                |value: f64| if is_limited { value.clamp(own - reach, own + reach) } else { value };
            let keys = [low, own, high].map(|value| self.end.key(limited(value)));
            // Look for another copy of the k-th value only until one is known.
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
        Ok((
            Found { values, basis: state.basis.taken(&ranked), next: state.next },
            state.schedule.is_spoilt,
        ))
    }

    /// Finds the `count` best remaining pairs that one starting vector reveals, and any larger
    /// pairs that hide them.
    fn find(&self, state: &mut Progress<W>, mut count: usize) -> Result<()> {
        let most = state.values.len() + count + MAX_DEFLATED;
        while let wanted @ 1.. = count.min(self.operator.order() - state.values.len()) {
            if self.is_graded && state.values.len() > most {
                return Err(unresolved(self.member));
            }
            count -= self.round(state, wanted)?;
        }
        Ok(())
    }

    fn push(&self, basis: &mut Basis<W>, vector: Vec<W>, plain: f64) -> Result<f64> {
        basis.push(self.ctx, self.operator, (vector, plain), self.member)
    }

    fn push_random(&self, state: &mut Progress<W>) -> Result<()> {
        let mut vector = random_vector(self.operator.order(), state.steps + state.basis.len())?;
        self.operator.balance(&mut vector)?;
        if let (Some(start), 0) = (self.start, state.steps) {
            vector = copy(start)?;
        }
        let left = state.basis.project(self.ctx, state.basis.len(), &mut vector)?.1;
        self.push(&mut state.basis, vector, left)?;
        if self.is_graded && state.basis.len() == state.values.len() + 1 {
            state.overall = self.operator.reach(&state.basis.vectors[state.values.len()]);
        }
        Ok(())
    }

    /// One Lanczos step, where `coupled` is the previous `β`. Returns `[α, β]`, with `β = 0` if the
    /// basis was not extended.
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
        let mut image =
            state.spare.pop().map_or_else(|| memory::zeroed(self.operator.order()), Ok)?;
        self.operator.apply(self.ctx, basis.pair(last), &mut image)?;
        let alpha = inner(self.ctx, basis.pair(last)[1], &image)?.real();
        let near = [
            ((-alpha).cast(), &basis.vectors[last][..]),
            ((-coupled).cast(), &basis.vectors[last.saturating_sub(1)][..]),
        ];
        let mut left = combine(self.ctx, &mut image, W::one(), &near)?;
        let mut parts = vec![W::ZERO; last + 1];
        // A small remainder has magnified all earlier losses.
        let is_due = state.schedule.is_full(coupled == 0.0 || left < 0.05 * *size);
        if is_due {
            (parts, left) = basis.project(self.ctx, last + 1, &mut image)?;
        }
        if is_due && coupled != 0.0 {
            state.schedule.measured(largest(&parts) / size.max(alpha.abs()));
        }
        let alpha = alpha + parts[last].real();
        // Only the first step after a restart should have components along the earlier vectors of
        // its round.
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

    /// The least magnitude of the `wanted` Ritz values that a round can resolve next to its
    /// `largest`.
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

    /// Applies the operator once more to the vectors of a round. This power step removes the
    /// eigenvectors of far smaller values that noise has mixed in, and any component in the null
    /// space of `M`.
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

    /// Finds up to `wanted` more pairs from a new starting vector, and returns their number. If a
    /// far larger value at the other end of the spectrum hides them, it finds that one instead, and
    /// returns 0.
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
            if len + 3 == most {
                state.schedule.hasten();
            }
            (projected[len * (most + 2)], projected[len * (most + 2) + 1], beta) =
                (alpha, next, next);
            len += 1;
            // Solve the projected eigenproblem only as often as its cost stays small relative to
            // the steps.
            let every = (len * len * 40 / self.operator.order()).clamp(2, most.max(2));
            if len < wanted || (len < most && len % every != 0 && beta > 0.0) {
                continue;
            }
            let mut ritz = memory::collected(
                (0..len * len).map(|at| projected[at / len * (most + 1) + at % len]),
            )?;
            let values = symmetric_eigen(len, &mut ritz).map_err(out_of_memory(len * len))?;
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
            state.spare = state.basis.recombine(self.ctx, first, &columns)?;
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

    /// Whether an eigenvalue other than the converged ones is better than `bar`.
    ///
    /// If one is, the Lanczos polynomials change sign at `bar`. Otherwise they grow there while the
    /// vectors keep norm 1, which bounds the share of any such eigenvector in the starting vector
    /// ever more tightly.
    fn is_exceeded(&self, state: &mut Progress<W>, bar: f64) -> Result<bool> {
        let first = state.values.len();
        let enough = ((self.operator.order() as f64).sqrt() / DOUBT).ln();
        // For each edge of the range: its side, the ratio of the last two polynomials, and the
        // logarithm of the last.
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
