//! Singular triplets of `B`, as the greatest eigenpairs of `[0 B; Bᴴ 0]`. They are found from `Bᴴ B` or
//! `B Bᴴ`, whichever is smaller.

use super::super::csr::Csr;
use super::super::field::{Field, scramble_from};
use super::super::vectors::{combine, length};
use super::lanczos::{Basis, Operator};
use crate::error::Result;
use crate::executor::Context;
use crate::memory;

pub(super) struct Gram<W> {
    /// The tall one of `B` and its adjoint, and then the other.
    sides: [Csr<W>; 2],
    is_wide: bool,
    precision: f64,
}

impl<W: Field> Gram<W> {
    /// From the whole matrix, in which `B` has this many `rows`.
    pub fn new(ctx: &Context, whole: &Csr<W>, rows: usize, precision: f64) -> Result<Self> {
        let order = whole.shape()[0];
        let (mut sides, is_wide) = (
            [whole.block(ctx, 0..rows, rows..order)?, whole.block(ctx, rows..order, 0..rows)?],
            2 * rows < order,
        );
        sides.rotate_left(usize::from(is_wide));
        Ok(Self { sides, is_wide, precision })
    }

    /// The eigenpairs of the whole matrix, from eigenvectors of this one with the greatest first.
    pub fn completed(
        &self,
        ctx: &Context,
        vectors: &[&[W]],
        overall: f64,
    ) -> Result<(Vec<f64>, Basis<W>)> {
        let (mut values, mut others, mut both) = (Vec::new(), Basis::<W>::new(), Basis::new());
        for (k, vector) in vectors.iter().enumerate() {
            let mut other = memory::zeroed(self.sides[0].shape()[0])?;
            self.sides[0].apply(ctx, vector, &mut other)?;
            values.push(others.project(ctx, k, &mut other)?.1);
            if values[k] <= f64::EPSILON * overall.sqrt() {
                scramble_from(k + 1, &mut other);
                others.project(ctx, k, &mut other)?;
            }
            let scale = length(ctx, &other)?.recip();
            combine(ctx, &mut other, scale.cast(), &[])?;
            let parts = if self.is_wide { [vector, &other[..]] } else { [&other[..], vector] };
            both.vectors.push(
                parts.into_iter().flatten().map(|value| value.scaled(0.5f64.sqrt())).collect(),
            );
            others.vectors.push(other);
        }
        Ok((values, both))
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

    fn cluster(&self, value: f64, _: &[W], overall: f64) -> [f64; 2] {
        let root = value.max(0.0).sqrt();
        let margin = super::margin(self.precision, root, overall.sqrt());
        [(root - margin).max(0.0).powi(2), (root + margin).powi(2)]
    }
}
