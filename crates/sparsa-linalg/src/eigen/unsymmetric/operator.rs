//! A balanced matrix `B = D⁻¹ A D`, and the operator whose extreme eigenvalues `θ` belong to the wanted ones. That
//! is `B` itself, or with a shift `(B − s I)⁻¹`.

use sparsa_base::element::Complex64 as C;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory;
use sparsa_core::field::Field;

use super::search::{Found, Search};
use crate::direct::checked::CheckedFactors;
use crate::direct::methods::{Auto, DirectMethod};
use crate::matrix::csr::Csr;
use crate::matrix::scaling::scale_for;
use crate::matrix::square::{SquarePattern, entries};
use crate::matrix::view::Matrix;
use crate::solver::interface::{Prepared, SolveTask};

/// A row and its column are rescaled if their norms differ by more than this factor.
const IMBALANCE: f64 = 8.0;

/// The diagonal of `D`, by Osborne's iteration. The diagonal of `A` counts in the norms, so that a nearly
/// triangular matrix is left alone.
pub(super) fn balancing(matrix: Matrix<C>) -> Result<Vec<f64>> {
    let sides = [matrix.square.rows(false)?, matrix.square.rows(true)?];
    let mut scales = memory::collected(std::iter::repeat_n(1.0, matrix.order()))?;
    for _ in 0..64 {
        let mut has_changed = false;
        for k in 0..scales.len() {
            let terms = |side| {
                entries(sides[side], k).map(|(at, slot)| (matrix.values[slot].size(), scales[at]))
            };
            let row = terms(0).map(|(size, scale)| size * scale).sum::<f64>() / scales[k];
            let ratio = row / (terms(1).map(|(size, scale)| size / scale).sum::<f64>() * scales[k]);
            if ratio.is_normal() && !(1.0 / IMBALANCE..=IMBALANCE).contains(&ratio) {
                scales[k] = (scales[k] / scale_for(ratio.sqrt() * 1.4))
                    .clamp(2f64.powi(-200), 2f64.powi(200));
                has_changed = true;
            }
        }
        if !has_changed {
            break;
        }
    }
    Ok(scales)
}

/// The operator in real or in complex arithmetic, on complex vectors.
pub(super) trait Operator: Send + Sync {
    /// `B x`, or `Bᵀ x`.
    fn product(&self, ctx: &Context, transposed: bool, x: &[C]) -> Result<Vec<C>>;
    /// The operator, or its transpose, times `x`.
    fn apply(
        &self,
        ctx: &Context,
        square: &SquarePattern,
        transposed: bool,
        x: &[C],
    ) -> Result<Vec<C>>;
    /// `|B| |x|`.
    fn terms(&self, ctx: &Context, x: &[C]) -> Result<Vec<f64>>;
    /// See [`Search::right`].
    fn right(&self, search: Search, square: &SquarePattern, k: usize) -> Result<Found>;
    /// See [`Search::left`].
    fn left(
        &self,
        search: Search,
        square: &SquarePattern,
        found: &Found,
        residuals: &[f64],
    ) -> Result<Vec<Vec<C>>>;
}

struct Typed<W: Field> {
    /// `B` and `Bᵀ`.
    sides: [Csr<W>; 2],
    /// The values and the factors of `B − s I`.
    factors: Option<(Vec<W>, CheckedFactors<W>)>,
}

/// The operator of a `balanced` matrix, which must store its diagonal, in the arithmetic of `W`.
pub(super) fn operator<W: Field>(
    ctx: &Context,
    balanced: Matrix<C>,
    shift: Option<C>,
) -> Result<Box<dyn Operator>> {
    let Matrix { square, values, member } = balanced;
    let side =
        |transposed| Csr::new(ctx, square.rows(transposed)?, |slot| values[slot].cast::<W>());
    let Some(shift) = shift else {
        let sides = [side(false)?.sliced(ctx)?, side(true)?.sliced(ctx)?];
        return Ok(Box::new(Typed { sides, factors: None }));
    };
    let mut shifted = memory::collected(values.iter().map(|value| value.cast::<W>()))?;
    square.mirror()?.diagonal().for_each(|slot| shifted[slot as usize] -= shift.cast());
    let matrix = Matrix { square, values: &shifted, member };
    let factors = Auto { needs_pivots: false }.factorize(ctx, matrix)?;
    factors.verify(ctx, matrix)?;
    Ok(Box::new(Typed { sides: [side(false)?, side(true)?], factors: Some((shifted, factors)) }))
}

impl<W: Field> Typed<W> {
    fn image(
        &self,
        ctx: &Context,
        square: &SquarePattern,
        transposed: bool,
        x: &[W],
        out: &mut [W],
    ) -> Result<()> {
        let Some((values, factors)) = &self.factors else {
            return self.sides[usize::from(transposed)].apply(ctx, x, out);
        };
        let mut task = SolveTask::new(Matrix { square, values, member: None }, x);
        task.options.transposed = transposed;
        factors.solve(ctx, task, out).map(drop)
    }
}

/// Applies a `map` to a complex vector. A real map takes its parts as two columns.
fn on_complex<W: Field>(x: &[C], map: impl FnOnce(&[W], &mut [W]) -> Result<()>) -> Result<Vec<C>> {
    let mut out = memory::zeroed(x.len())?;
    map(bytemuck::cast_slice(x), bytemuck::cast_slice_mut(&mut out)).map(|()| out)
}

impl<W: Field> Operator for Typed<W> {
    fn product(&self, ctx: &Context, transposed: bool, x: &[C]) -> Result<Vec<C>> {
        on_complex(x, |x, out| self.sides[usize::from(transposed)].apply(ctx, x, out))
    }

    fn apply(
        &self,
        ctx: &Context,
        square: &SquarePattern,
        transposed: bool,
        x: &[C],
    ) -> Result<Vec<C>> {
        on_complex(x, |x, out| self.image(ctx, square, transposed, x, out))
    }

    fn terms(&self, ctx: &Context, x: &[C]) -> Result<Vec<f64>> {
        let own = &self.sides[0];
        own.per_row(ctx, |row| own.row(row).map(|(at, value)| value.size() * x[at].size()).sum())
    }

    fn right(&self, search: Search, square: &SquarePattern, k: usize) -> Result<Found> {
        search.right(
            &|x, out| self.image(search.ctx, square, false, x, out),
            k,
            self.factors.is_some(),
        )
    }

    fn left(
        &self,
        search: Search,
        square: &SquarePattern,
        found: &Found,
        residuals: &[f64],
    ) -> Result<Vec<Vec<C>>> {
        search.left(&|x, out| self.image(search.ctx, square, true, x, out), found, residuals)
    }
}
