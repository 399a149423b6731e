//! Singular triplets of `B`, as the greatest eigenpairs of `[0 B; Bᴴ 0]`. They are found from
//! `Bᴴ B` or `B Bᴴ`.

use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::{Field, scramble_from};

use super::lanczos::{Basis, Found, Operator, Ritz};
use super::problem::Accuracy;
use crate::matrix::csr::Csr;
use crate::matrix::vectors::{combine, length};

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
                scramble_from(k + 1, &mut other);
                // Vary the magnitudes, so that the elements cannot cancel by chance.
                other.iter_mut().for_each(|value| *value = value.scaled(value.size() - 1.0));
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
