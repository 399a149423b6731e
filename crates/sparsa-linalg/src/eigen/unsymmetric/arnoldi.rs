//! The Arnoldi iteration with Stewart's Krylov–Schur restarts.

use sparsa_base::element::Complex64 as C;
use sparsa_base::error::{Result, SolverError};
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, dot, norm};

use super::schur::Schur;
use crate::eigen::basis::random_vector;
use crate::eigen::problem::unresolved;
use crate::matrix::vectors::{combine, orthogonalize, recombine, slices};

/// A linear map, which writes the image of its first argument.
pub(super) type Map<'a, W> = dyn Fn(&[W], &mut [W]) -> Result<()> + 'a;

/// The relation `Op V = V H + v bᵀ`, in the complement of some locked vectors.
pub(super) struct Arnoldi<'a, W> {
    ctx: &'a Context<'a>,
    apply: &'a Map<'a, W>,
    order: usize,
    /// The locked vectors, `V`, and `v` unless the subspace is invariant.
    pub basis: Vec<Vec<W>>,
    pub locked: usize,
    /// The columns of `H`, each followed by its element of `b`. Missing elements are zero.
    columns: Vec<Vec<C>>,
    /// Values of which a copy is not yet ruled out. If it had a left eigenvector `y`, the numbers would be
    /// those of `yᵀ V`, relative to the starting vector's.
    pub suspects: Vec<(C, Vec<C>)>,
    /// The largest norm of an image.
    pub size: f64,
    pub steps: usize,
    /// Vectors whose memory can be used again.
    spare: Vec<Vec<W>>,
}

/// A copy counts as ruled out once it would need less than this fraction of its expected share of the
/// starting vector.
const DOUBT: f64 = 1e-4;

impl<'a, W: Field> Arnoldi<'a, W> {
    pub fn new(ctx: &'a Context<'a>, order: usize, apply: &'a Map<'a, W>) -> Self {
        let (basis, columns, suspects, spare) = Default::default();
        Self { ctx, apply, order, basis, locked: 0, columns, suspects, size: 0.0, steps: 0, spare }
    }

    /// The number of vectors in `V`.
    pub fn len(&self) -> usize {
        self.columns.len()
    }

    /// Whether `V` spans an invariant subspace.
    pub fn is_invariant(&self) -> bool {
        self.basis.len() == self.locked + self.len()
    }

    /// The rounding error of an image.
    pub fn noise(&self) -> f64 {
        4.0 * f64::EPSILON * self.size
    }

    /// Goes on from `vector`, after the start or an invariant subspace.
    pub fn start(&mut self, mut vector: Vec<W>) -> Result<()> {
        let left = orthogonalize(self.ctx, [&slices(&self.basis); 2], &mut vector, 0.7)?.1;
        combine(self.ctx, &mut vector, left.recip().cast(), &[])?;
        self.basis.push(vector);
        Ok(())
    }

    /// Adds one vector to `V`.
    pub fn step(&mut self, member: Option<usize>) -> Result<()> {
        self.ctx.check_interrupt()?;
        if self.is_invariant() {
            self.start(random_vector(self.order, self.steps + self.basis.len())?)?;
        }
        let mut image = self.spare.pop().map_or_else(|| memory::zeroed(self.order), Ok)?;
        let (all, ctx) = (slices(&self.basis), self.ctx);
        (self.apply)(all[all.len() - 1], &mut image)?;
        // The latest vectors take most of an image, so one pass over all is usually enough after them.
        let recent = &all[all.len().saturating_sub(2)..];
        let near = orthogonalize(ctx, [recent; 2], &mut image, 0.0)?.0;
        let (mut parts, left) = orthogonalize(ctx, [&all; 2], &mut image, 0.6)?;
        parts.iter_mut().rev().zip(near.into_iter().rev()).for_each(|(part, near)| *part += near);
        (self.steps, self.size) = (self.steps + 1, self.size.max(norm(&parts).hypot(left)));
        if !(left + norm(&parts)).is_finite() {
            return Err(SolverError::Overflow { member }.into());
        }
        let mut column: Vec<_> =
            parts[self.locked..].iter().map(|part| part.to_complex()).collect();
        if left > self.noise().max(1e-150) && self.basis.len() < self.order {
            combine(ctx, &mut image, left.recip().cast(), &[])?;
            self.basis.push(image);
            let enough = (self.order as f64).sqrt() / DOUBT;
            self.suspects.retain_mut(|(value, shares)| {
                let known: C = shares.iter().zip(&column).map(|(share, part)| share * part).sum();
                shares.push((*value * shares[column.len() - 1] - known) / left);
                norm(shares) < enough
            });
            column.push(left.into());
        } else {
            self.suspects.clear();
        }
        self.columns.push(column);
        Ok(())
    }

    fn element(&self, row: usize, column: usize) -> C {
        self.columns[column].get(row).copied().unwrap_or_default()
    }

    /// The Schur form of `H`.
    pub fn schur(&self, member: Option<usize>) -> Result<Schur> {
        Schur::new(self.len(), |row, column| self.element(row, column))?
            .ok_or_else(|| unresolved(member))
    }

    /// The norm of the residual of `V` times these `parts`, if they lie in an invariant subspace of `H`.
    pub fn residual(&self, parts: &[C]) -> f64 {
        parts
            .iter()
            .enumerate()
            .map(|(k, part)| part * self.element(self.len(), k))
            .sum::<C>()
            .norm()
    }

    /// Whether the span of the first `count` Schur vectors can be kept. For a real matrix that takes a real
    /// basis, which is not invariant under `H` if they split a cluster of values.
    pub fn can_keep(&self, schur: &Schur, count: usize) -> Result<bool> {
        if W::DTYPE.is_complex() {
            return Ok(true);
        }
        let (len, basis) = (self.len(), schur.real_basis(count)?);
        let residuals = basis.chunks_exact(len).map(|parts| {
            let row = |row| parts.iter().enumerate().map(move |(k, x)| self.element(row, k) * x);
            let mut image: Vec<C> = (0..len).map(|own| row(own).sum()).collect();
            for own in basis.chunks_exact(len) {
                let part = dot(own, &image);
                image.iter_mut().zip(own).for_each(|(image, own)| *image -= part * own);
            }
            image.iter().map(C::norm_sqr).sum::<f64>().sqrt()
        });
        Ok(residuals.fold(0.0, f64::max) <= 1e-11 * self.size)
    }

    /// Keeps the span of the first `count` Schur vectors.
    pub fn restart(&mut self, schur: &Schur, count: usize) -> Result<()> {
        let (len, real) =
            (self.len(), (!W::DTYPE.is_complex()).then(|| schur.real_basis(count)).transpose()?);
        let kept = real.as_deref().unwrap_or(&schur.vectors[..count * len]);
        let last = self.basis.split_off(self.locked + len);
        recombine(self.ctx, &mut self.basis[self.locked..], kept)?;
        self.spare.extend(self.basis.drain(self.locked + count..));
        self.basis.extend(last);
        let times = |row: &dyn Fn(usize) -> C, parts: &[C]| -> C {
            parts.iter().enumerate().map(|(k, part)| row(k) * part).sum()
        };
        let columns = kept.chunks_exact(len).map(|parts| {
            let image =
                Vec::from_iter((0..=len).map(|row| times(&|k| self.element(row, k), parts)));
            kept.chunks_exact(len).map(|own| dot(own, &image[..len])).chain([image[len]]).collect()
        });
        self.columns = columns.collect();
        for (_, shares) in &mut self.suspects {
            let moved = kept.chunks_exact(len).map(|parts| times(&|k| shares[k], parts));
            *shares = moved.chain([shares[len]]).collect();
        }
        Ok(())
    }

    /// Locks the span of the first `count` Schur vectors, and forgets the rest of `V`.
    pub fn lock(&mut self, schur: &Schur, count: usize) -> Result<()> {
        self.suspects.clear();
        if count > 0 {
            self.restart(schur, count)?;
        }
        self.locked += count;
        self.spare.extend(self.basis.drain(self.locked..));
        self.columns.clear();
        Ok(())
    }
}

/// The linear combination of `vectors` with complex coefficients.
pub(super) fn combination<W: Field>(
    ctx: &Context,
    vectors: &[Vec<W>],
    parts: &[C],
) -> Result<Vec<C>> {
    let sum = |factor: C| {
        let terms = parts.iter().zip(vectors).map(|(part, own)| ((part * factor).cast(), &own[..]));
        let mut sum = memory::zeroed::<W>(vectors[0].len())?;
        combine(ctx, &mut sum, W::ZERO, &Vec::from_iter(terms)).map(|_| sum)
    };
    let mut whole = memory::collected(sum(1.0.into())?.into_iter().map(W::to_complex))?;
    if !W::DTYPE.is_complex() {
        whole.iter_mut().zip(sum(-C::I)?).for_each(|(own, part)| own.im = part.real());
    }
    Ok(whole)
}
