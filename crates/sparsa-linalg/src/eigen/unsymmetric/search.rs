//! The searches for right and for left eigenvectors.
//!
//! One starting vector reveals only one eigenvector of a repeated eigenvalue. So once `k` values are known, a
//! new iteration in the complement of their vectors must either rule out a copy of each, or find it.

use sparsa_base::element::Complex64 as C;
use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, scramble};

use super::arnoldi::{Arnoldi, Map, combination};
use super::schur::Schur;
use crate::eigen::problem::unresolved;
use crate::matrix::vectors::{add, coefficients, slices};

/// The settings of a search among the eigenvalues `θ` of an operator.
#[derive(Clone, Copy)]
pub(super) struct Search<'a> {
    pub ctx: &'a Context<'a>,
    pub order: usize,
    /// A sort key that is greater for a better value.
    pub key: &'a dyn Fn(C) -> f64,
    /// On a residual, relative to its eigenvalue.
    pub tolerance: f64,
    pub maxiter: usize,
    pub member: Option<usize>,
}

/// The values that a search has found, best first.
pub(super) struct Found {
    pub thetas: Vec<C>,
    /// The unit vectors of the wanted values.
    pub vectors: Vec<Vec<C>>,
    /// An estimate of the best value among the rest.
    pub next: Option<C>,
    pub steps: usize,
}

/// Decides from the ordered Schur form, and the ends of its conjugate pairs, whether a round is over.
type Judge<'a, W> = dyn FnMut(&Arnoldi<W>, &Schur, &[usize]) -> bool + 'a;

/// The least of the `ends` that includes `count` values.
fn end_after(ends: &[usize], count: usize) -> usize {
    ends.iter().copied().find(|&end| end >= count).unwrap_or(ends[ends.len() - 1])
}

impl Search<'_> {
    /// The places of the values, best first, and where each group of them ends. Of a real matrix, conjugate
    /// values form a group, with the positive imaginary part first.
    fn ranked<W: Field>(&self, schur: &Schur) -> (Vec<usize>, Vec<usize>) {
        let mut rest =
            Vec::from_iter((0..schur.order).map(|place| ((self.key)(schur.value(place)), place)));
        rest.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut places, mut ends) = (Vec::new(), Vec::new());
        while let Some((_, place)) = rest.pop() {
            let image = schur.value(place).conj();
            let distance = |k: usize| (schur.value(rest[k].1) - image).norm_sqr();
            let nearest = (0..rest.len()).min_by(|&a, &b| distance(a).total_cmp(&distance(b)));
            let is_pair = |&k: &usize| !W::DTYPE.is_complex() && distance(k) < image.im * image.im;
            places.push(place);
            if let Some(partner) = nearest.filter(is_pair) {
                places.insert(places.len() - usize::from(image.im > 0.0), rest.remove(partner).1);
            }
            ends.push(places.len());
        }
        (places, ends)
    }

    /// Iterates for `wanted` values until the `judge` is content.
    fn round<W: Field>(
        &self,
        it: &mut Arnoldi<W>,
        wanted: usize,
        judge: &mut Judge<W>,
    ) -> Result<(Schur, Vec<usize>)> {
        let room = self.order - it.locked;
        let most = (2 * wanted + 24).min(room);
        memory::check((it.locked + 2 * most) as f64 * self.order as f64, size_of::<W>())?;
        let mut residual = 1.0;
        loop {
            if it.steps >= self.maxiter {
                let (member, iterations, converged) = (self.member, it.steps, it.locked);
                return Err(
                    SolverError::NoEigenpairs { member, iterations, converged, residual }.into()
                );
            }
            it.step(self.member)?;
            // Solve the projected problem only as often as its cost stays small relative to the steps.
            let (len, every) =
                (it.len(), (it.len().pow(2) * 150 / self.order).clamp(2, most.max(2)));
            if !(len >= most
                || it.is_invariant()
                || (len >= wanted && (len - wanted).is_multiple_of(every)))
            {
                continue;
            }
            let mut schur = it.schur(self.member)?;
            let (places, ends) = self.ranked::<W>(&schur);
            let kept = end_after(&ends, wanted + (most.max(wanted) - wanted) * 2 / 5);
            schur.reorder(&places[..kept]);
            if judge(it, &schur, &ends) {
                return Ok((schur, ends));
            }
            if len == room {
                return Err(unresolved(self.member));
            }
            if len >= most {
                residual = it.residual(&schur.vectors[(wanted - 1) * len..][..len]) / it.size;
                // A cut that would split a cluster moves on to its end.
                let mut cut = kept;
                if !it.can_keep(&schur, kept)? {
                    schur = it.schur(self.member)?;
                    schur.reorder(&places);
                    let mut later = ends.iter().filter(|&&end| end > kept && end + 2 < len);
                    let found = later.find(|&&end| it.can_keep(&schur, end).unwrap_or(true));
                    cut = *found.unwrap_or(&kept);
                }
                it.restart(&schur, cut)?;
            }
        }
    }

    /// Whether the first `count` Schur vectors span an invariant subspace, to within the tolerance.
    fn has_converged<W: Field>(&self, it: &Arnoldi<W>, schur: &Schur, count: usize) -> bool {
        schur.vectors.chunks_exact(schur.order).take(count).enumerate().all(|(place, parts)| {
            it.residual(parts) <= (self.tolerance * schur.value(place).norm()).max(it.noise())
        })
    }

    /// The `k` best pairs. An `is_inverse` operator is applied once more to their vectors, which damps the
    /// errors that the matrix itself would magnify.
    pub fn right<W: Field>(&self, apply: &Map<W>, k: usize, is_inverse: bool) -> Result<Found> {
        let (mut it, mut thetas, mut next) =
            (Arnoldi::new(self.ctx, self.order, apply), Vec::<C>::new(), None);
        while it.locked < self.order {
            thetas.sort_by(|&a, &b| (self.key)(b).total_cmp(&(self.key)(a)));
            let (wanted, last) = (k.saturating_sub(it.locked).max(1), thetas.get(k - 1).copied());
            if last.is_some() {
                it.suspects = thetas[..k].iter().map(|&theta| (theta, vec![1.0.into()])).collect();
            }
            let mut count = 0;
            let (schur, _) = self.round(&mut it, wanted, &mut |it, schur, ends| {
                count = end_after(ends, wanted);
                if count >= wanted && self.has_converged(it, schur, count) {
                    return true;
                }
                count = 0;
                let reach = (self.key)(schur.value(0)) + it.residual(&schur.vectors[..schur.order]);
                it.suspects.is_empty() && last.is_some_and(|last| reach < (self.key)(last))
            })?;
            it.lock(&schur, count)?;
            thetas.extend((0..count).map(|place| schur.value(place)));
            let Some(last) = last else { continue };
            let (best, tie) = (schur.value(0), 1e-9 * last.norm() + 256.0 * it.noise());
            if count == 0
                || (self.key)(best) <= (self.key)(last) + tie
                || (best - last).norm() <= tie
            {
                next = (count == 0).then_some(best);
                break;
            }
        }
        let (steps, noise) = (it.steps, (256.0 * it.noise()).max(8.0 * self.tolerance * it.size));
        let mut basis = std::mem::take(&mut it.basis);
        drop(it);
        let (mut images, mut columns) = (Vec::new(), Vec::new());
        for vector in &basis {
            let mut image = memory::zeroed(self.order)?;
            apply(vector, &mut image)?;
            columns.push(coefficients(self.ctx, &slices(&basis), &image)?);
            images.extend(is_inverse.then_some(image));
        }
        if is_inverse {
            basis = images;
        }
        let schur = Schur::new(basis.len(), |row, column| columns[column][row].to_complex())?;
        let schur = schur.ok_or_else(|| unresolved(self.member))?;
        let (places, ends) = self.ranked::<W>(&schur);
        let mut found = Found { thetas: Vec::new(), vectors: Vec::new(), next, steps };
        for (rank, &place) in places.iter().enumerate() {
            let starts = rank == 0 || ends.contains(&rank);
            let (mut theta, mut parts) = (schur.value(place), schur.eigenvector(place, noise));
            if !starts {
                (theta, parts) = (
                    schur.value(places[rank - 1]).conj(),
                    schur.eigenvector(places[rank - 1], noise),
                );
                parts.iter_mut().for_each(|part| *part = part.conj());
            } else if !W::DTYPE.is_complex() && ends.contains(&(rank + 1)) {
                theta.im = 0.0;
            }
            found.thetas.push(theta);
            if rank < k {
                found.vectors.push(combination(self.ctx, &basis, &parts)?);
            }
        }
        Ok(found)
    }

    /// Unit eigenvectors of the transposed operator for the values that are `found`, with these `residuals`.
    pub fn left<W: Field>(
        &self,
        apply: &Map<W>,
        found: &Found,
        residuals: &[f64],
    ) -> Result<Vec<Vec<C>>> {
        let (mut start, mut weights) =
            (memory::zeroed::<C>(self.order)?, vec![0.0; 2 * residuals.len()]);
        scramble(&mut weights);
        for (vector, &[re, im]) in found.vectors.iter().zip(weights.as_chunks::<2>().0) {
            add(&mut start, C::new(re, im), vector);
        }
        let mut it = Arnoldi::new(self.ctx, self.order, apply);
        it.start(memory::collected(start.into_iter().map(|own| own.conj().cast()))?)?;
        let mut chosen = Vec::new();
        self.round(&mut it, residuals.len(), &mut |it, schur, _| {
            let each = found.thetas.iter().zip(residuals).map(|(&theta, &allowed)| {
                let distance = |place: usize| (schur.value(place) - theta).norm();
                let place =
                    (0..schur.order).min_by(|&a, &b| distance(a).total_cmp(&distance(b)))?;
                let (parts, allowed) =
                    (schur.eigenvector(place, 256.0 * it.noise()), allowed.max(it.noise()));
                let is_near =
                    distance(place) <= 100.0 * allowed + 1e-6 * theta.norm() + 1e-7 * it.size;
                (is_near && it.residual(&parts) <= allowed).then_some(parts)
            });
            chosen = each.map_while(|parts| parts).collect();
            chosen.len() == residuals.len()
        })?;
        chosen.iter().map(|parts| combination(self.ctx, &it.basis, parts)).collect()
    }
}
