//! Singular triplets of `B`, as eigenpairs of `[0 B; Bᴴ 0]`. The greatest are found from `Bᴴ B` or `B Bᴴ`, and
//! the least from the inverse of that.

use std::ops::Range;

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::Field;

use super::basis::{Basis, random_vector};
use super::lanczos::Found;
use super::operator::{Operator, Ritz};
use super::pencil::PencilOperator;
use super::problem::Accuracy;
use crate::matrix::csr::Csr;
use crate::matrix::vectors::{combine, copy, length};

/// The Gram matrix `Bᴴ B`, or `B Bᴴ`, as a Lanczos [`Operator`].
pub(super) struct Gram<W> {
    /// `[B, Bᴴ]`, or `[Bᴴ, B]` if `is_transposed`.
    sides: [Csr<W>; 2],
    is_transposed: bool,
}

/// The singular value and its accuracy, from an eigenvalue of the Gram matrix.
pub(super) fn singular_value(ritz: Ritz) -> (f64, Accuracy) {
    let (value, size) = (ritz.value.max(0.0).sqrt(), ritz.scale.sqrt());
    let residual = ritz.residual / value.max(f64::EPSILON * size).max(f64::MIN_POSITIVE);
    (value, Accuracy { residual: residual.min(ritz.residual.sqrt()), size })
}

/// The eigenvector of `[0 B; Bᴴ 0]` for `−σ`, from the one for `σ`. `B` has this many `rows`.
pub(super) fn negative_partner<W: Field>(vector: &[W], rows: usize) -> Result<Vec<W>> {
    memory::collected(
        vector.iter().enumerate().map(|(row, &own)| if row < rows { own } else { -own }),
    )
}

impl<W: Field> Gram<W> {
    /// The smaller Gram matrix, or the `larger` one, from `whole = [0 B; Bᴴ 0]`, where `B` has this
    /// many `rows`.
    pub fn new(ctx: &Context, whole: &Csr<W>, rows: usize, larger: bool) -> Result<Self> {
        let order = whole.shape()[0];
        let (mut sides, is_transposed) = (
            [whole.block(ctx, 0..rows, rows..order)?, whole.block(ctx, rows..order, 0..rows)?],
            (2 * rows < order) != larger,
        );
        sides.rotate_left(usize::from(is_transposed));
        Ok(Self { sides, is_transposed })
    }

    /// Converts eigenvectors of the Gram matrix into those of `[0 B; Bᴴ 0]`. The values remain
    /// `σ²`.
    pub fn completed(&self, ctx: &Context, found: Found<W>, is_graded: bool) -> Result<Found<W>> {
        let (mut values, height) = (found.values, self.sides[0].shape()[0]);
        let (mut others, mut both) = (Basis::<W>::new(is_graded), Basis::new(is_graded));
        values.truncate(height);
        for (k, (ritz, vector)) in values.iter_mut().zip(&found.basis.vectors).enumerate() {
            let mut other = memory::zeroed(height)?;
            self.sides[0].apply(ctx, vector, &mut other)?;
            ritz.value = others.project(ctx, k, &mut other)?.1.powi(2);
            if ritz.value <= (f64::EPSILON.powi(2) * self.reach(vector)).max(f64::MIN_POSITIVE) {
                other = random_vector(height, k)?;
                others.project(ctx, k, &mut other)?;
            }
            let scale = length(ctx, &other)?.recip();
            combine(ctx, &mut other, scale.cast(), &[])?;
            let parts =
                if self.is_transposed { [&vector[..], &other] } else { [&other[..], vector] };
            let mut whole = memory::reserved(height + vector.len())?;
            whole.extend(parts.into_iter().flatten().map(|value| value.scaled(0.5f64.sqrt())));
            both.vectors.push(whole);
            others.vectors.push(other);
        }
        Ok(Found { values, basis: both, next: found.next })
    }
}

impl<W: Field> Operator<W> for Gram<W> {
    fn order(&self) -> usize {
        self.sides[0].shape()[1]
    }

    fn apply(&self, ctx: &Context, [vector, _]: [&[W]; 2], out: &mut [W]) -> Result<()> {
        let mut image = memory::zeroed(self.sides[0].shape()[0])?;
        self.sides[0].apply(ctx, vector, &mut image)?;
        self.sides[1].apply(ctx, &image, out)
    }

    fn dual(&self, _: &Context, _: &[W]) -> Result<Option<Vec<W>>> {
        Ok(None)
    }

    fn noise(&self, here: f64, overall: f64) -> f64 {
        4.0 * f64::EPSILON * overall.sqrt() * here.sqrt().max(f64::EPSILON * overall.sqrt())
    }

    fn reach(&self, vector: &[W]) -> f64 {
        (0..self.sides[0].shape()[0])
            .map(|row| self.sides[0].abs_product(row, vector).powi(2))
            .sum()
    }

    fn tie(&self, ritz: Ritz, _: &[W]) -> [f64; 2] {
        let (value, accuracy) = singular_value(ritz);
        [(value - accuracy.unresolved()).max(0.0).powi(2), (value + accuracy.unresolved()).powi(2)]
    }
}

/// The inverse of the smaller Gram matrix plus `c d I`, by the factors of
/// [`Route::Augmented`](super::pencil::Route::Augmented). The Gram matrix is never formed.
pub(super) struct InverseGram<'a, W: Field> {
    pub whole: &'a PencilOperator<'a, W>,
    /// The rows of the shorter side.
    pub small: Range<usize>,
    /// `[c, d]`.
    pub diagonal: [f64; 2],
}

impl<W: Field> InverseGram<'_, W> {
    /// Solves for a right-hand side that is `vector` from the row `start` on, and zero elsewhere.
    fn solved(&self, ctx: &Context, start: usize, vector: &[W]) -> Result<Vec<W>> {
        let (mut b, mut x) =
            (memory::zeroed(self.whole.order())?, memory::zeroed(self.whole.order())?);
        b[start..][..vector.len()].copy_from_slice(vector);
        self.whole.solve(ctx, &b, &mut x).map(|()| x)
    }

    /// The singular value that belongs to `theta`.
    pub fn value(&self, theta: f64) -> f64 {
        (theta.recip() - self.diagonal[0] * self.diagonal[1]).max(0.0).sqrt()
    }

    fn accuracy(&self, ritz: Ritz, value: f64) -> Accuracy {
        let square = ritz.residual / ritz.value / ritz.value;
        Accuracy {
            residual: (square / value).min(square.sqrt()),
            size: self.whole.pencil.sizes.rows[1],
        }
    }

    /// The singular values that were `found`, with the eigenvectors of `[0 B; Bᴴ 0]`.
    pub fn completed(
        &self,
        ctx: &Context,
        found: &Found<W>,
    ) -> Result<(Vec<f64>, Vec<Accuracy>, Basis<W>)> {
        let large = if self.small.start == 0 {
            self.small.end..self.whole.order()
        } else {
            0..self.small.start
        };
        let (mut values, mut accuracies, mut others, mut both) =
            (Vec::new(), Vec::new(), Basis::new(true), Basis::new(true));
        for (k, (&ritz, vector)) in found.values.iter().zip(&found.basis.vectors).enumerate() {
            // The longer side of the solution is `θ σ u`. Unlike `B v`, it damps the errors of `v`.
            let mut whole = self.solved(ctx, self.small.start, vector)?;
            let mut left = others.project(ctx, k, &mut whole[large.clone()])?.1;
            values.push(left / ritz.value);
            if self.diagonal[1] > 0.0 && values[k] <= 64.0 * f64::EPSILON {
                whole = random_vector(whole.len(), k)?;
                for _ in 0..3 {
                    whole = self.solved(ctx, large.start, &whole[large.clone()])?;
                    left = others.project(ctx, k, &mut whole[large.clone()])?.1;
                }
            }
            combine(ctx, &mut whole[large.clone()], left.recip().cast(), &[])?;
            others.vectors.push(copy(&whole[large.clone()])?);
            whole[self.small.clone()].copy_from_slice(vector);
            combine(ctx, &mut whole, 0.5f64.sqrt().cast(), &[])?;
            both.vectors.push(whole);
            accuracies.push(self.accuracy(ritz, values[k]));
        }
        Ok((values, accuracies, both))
    }
}

impl<W: Field> Operator<W> for InverseGram<'_, W> {
    fn order(&self) -> usize {
        self.small.len()
    }

    fn apply(&self, ctx: &Context, [vector, _]: [&[W]; 2], out: &mut [W]) -> Result<()> {
        let whole = self.solved(ctx, self.small.start, vector)?;
        combine(
            ctx,
            out,
            W::ZERO,
            &[((-1.0 / self.diagonal[0]).cast(), &whole[self.small.clone()])],
        )
        .map(drop)
    }

    fn dual(&self, _: &Context, _: &[W]) -> Result<Option<Vec<W>>> {
        Ok(None)
    }

    fn is_inverse(&self) -> bool {
        true
    }

    fn noise(&self, here: f64, _: f64) -> f64 {
        4.0 * f64::EPSILON * here
    }

    fn reach(&self, _: &[W]) -> f64 {
        0.0
    }

    fn tie(&self, ritz: Ritz, _: &[W]) -> [f64; 2] {
        let value = self.value(ritz.value);
        let margin =
            self.accuracy(ritz, value).unresolved() * (2.0 * value).max(f64::EPSILON) * ritz.value
                + 1e-9;
        [1.0 - margin.min(0.5), 1.0 + margin].map(|factor| factor * ritz.value)
    }
}
