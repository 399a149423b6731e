//! Chooses the kernel, and the orientation of the matrix, for each product of an [`SpmmPlan`].

use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::simd::Vectorised;

use super::SpmmPlan;
use super::kernel::sddmm::sddmm;
use super::kernel::{Fused, Sddmm, Spmm, fusing_pays, spmm, sweep, transposed};
use crate::primitive::product::{BothGradients, Role, Wanted};

impl SpmmPlan {
    /// Computes one operand of `Σ a · x · y`, for dense rows of `width` features.
    pub(crate) fn compute<T: Vectorised>(
        &self,
        ctx: &Context,
        width: usize,
        wanted: Wanted<T>,
        out: &mut [T],
    ) -> Result<()> {
        match (wanted, self.native()) {
            (Wanted::Y { a, x: dense }, (stored, false))
            | (Wanted::X { a, y: dense }, (stored, true))
                if transposed::applies(stored, width) =>
            {
                transposed::spmv(ctx, stored.lanes, a, dense, out)
            }
            (Wanted::Y { a, x }, _) => spmm(ctx, self.by_row(ctx)?, width, a, x, out),
            (Wanted::X { a, y }, _) => spmm(ctx, self.by_column(ctx)?, width, a, y, out),
            (Wanted::A { x, y }, (rows, true)) => sddmm(ctx, rows, width, y, x, out),
            (Wanted::A { x, y }, (columns, false)) => sddmm(ctx, columns, width, x, y, out),
        }
    }

    /// Whether [`Self::compute_halves`] can compute the operand `omit`. That kernel rounds each result
    /// once, so it takes neither blocks nor rows that are summed in pieces.
    pub(crate) fn takes_halves(&self, ctx: &Context, omit: Role, width: usize) -> Result<bool> {
        Ok(width > 1
            && self.native().0.block.len() == 1
            && self.reading(ctx, omit)?.lanes.pieces()?.is_none())
    }

    /// [`Self::compute`] on 16-bit floats, which are converted in registers. The matrix has no blocks.
    pub(crate) fn compute_halves<X: Element<Accumulator = f32>>(
        &self,
        ctx: &Context,
        width: usize,
        wanted: Wanted<X>,
        out: &mut [X],
    ) -> Result<()> {
        let lanes = self.reading(ctx, wanted.role())?.lanes;
        match (wanted, self.native().1) {
            (Wanted::A { x, y }, true) | (Wanted::A { x: y, y: x }, false) => {
                sweep(ctx, lanes, width, x, Sddmm { y, out })
            }
            (Wanted::Y { a, x } | Wanted::X { a, y: x }, _) => {
                sweep(ctx, lanes, width, x, Spmm { values: a, out })
            }
        }
    }

    /// Whether [`Self::gradients`] is faster than two products, for elements of `size` bytes.
    pub(crate) fn fuses_gradients(&self, ctx: &Context, width: usize, size: usize) -> Result<bool> {
        Ok(width > 1 && fusing_pays(ctx.isa, self.by_column(ctx)?, width * size))
    }

    /// Both gradients of `A @ x` in one sweep over the columns. The matrix has no blocks.
    pub(crate) fn gradients<T: Vectorised>(
        &self,
        ctx: &Context,
        width: usize,
        BothGradients { a, x, dy, da, dx }: BothGradients<&[T], &mut [T]>,
    ) -> Result<()> {
        let columns = self.by_column(ctx)?;
        assert_eq!(columns.block.len(), 1);
        // In the transposed matrix, `dy` has a row for each index and `x` one for each lane.
        let both = Fused { spmm: Spmm { values: a, out: dx }, sddmm: Sddmm { y: x, out: da } };
        sweep(ctx, columns.lanes, width, dy, both)
    }
}
