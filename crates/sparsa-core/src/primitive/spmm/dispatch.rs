//! Chooses the kernel, and the orientation of the matrix, for each product of an [`SpmmPlan`].

use sparsa_base::element::{DType, Element, bf16};
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::memory::Buffer;
use sparsa_base::pattern::Cells;
use sparsa_base::simd::{Vectorised, half};

use super::SpmmPlan;
#[cfg(target_arch = "x86_64")]
use super::kernel::cells::arithmetic::Bfloat16Pairs;
use super::kernel::cells::arithmetic::{Arithmetic, Plain};
use super::kernel::cells::{self, Order};
use super::kernel::sddmm::sddmm;
use super::kernel::{Fused, Sddmm, Spmm, fusing_pays, spmm, sweep, vector};
use crate::dense::convert;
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
                if width == 1
                    && stored.block.len() == 1
                    && vector::applies::<T>(ctx.isa, stored.lanes, true) =>
            {
                vector::spmv(ctx, (stored.lanes, true), a, dense, out)
            }
            (Wanted::Y { a, x }, _) => spmm(ctx, self.by_row(ctx)?, width, a, x, out),
            (Wanted::X { a, y }, _) => spmm(ctx, self.by_column(ctx)?, width, a, y, out),
            (Wanted::A { x, y }, (rows, true)) => sddmm(ctx, rows, width, y, x, out),
            (Wanted::A { x, y }, (columns, false)) => sddmm(ctx, columns, width, x, y, out),
        }
    }

    /// Whether [`Self::compute_halves`] can compute the operand `omit`, and is faster than
    /// converting all operands first. Its kernels round each result once, so they take neither blocks
    /// nor rows that are summed in pieces.
    pub(crate) fn takes_halves(&self, ctx: &Context, omit: Role, width: usize) -> Result<bool> {
        if self.native().0.block.len() > 1 {
            return Ok(false);
        }
        if self.widens_vector(ctx, omit, width) {
            return Ok(self.native().0.lanes.pieces()?.is_none());
        }
        // A part of a vector is slow to load, so narrow operands are converted unless they are large.
        let [rows, cols] = self.shape();
        let is_large = rows.saturating_add(cols).saturating_mul(width) > self.nnz();
        Ok((width >= 8 || is_large) && self.reading(ctx, omit)?.lanes.pieces()?.is_none())
    }

    /// Whether a product of 16-bit floats is an SpMV that converts its vector first, and its values in
    /// registers.
    fn widens_vector(&self, ctx: &Context, omit: Role, width: usize) -> bool {
        let (stored, by_row) = self.native();
        let is_transposed = (omit == Role::Y) != by_row;
        width == 1
            && omit != Role::A
            && (is_transposed || stored.lanes.extent() <= self.nnz())
            && vector::applies::<bf16>(ctx.isa, stored.lanes, is_transposed)
    }

    /// [`Self::compute`] on 16-bit floats, which are converted in registers. The matrix has no blocks.
    pub(crate) fn compute_halves<X: Element<Accumulator = f32>>(
        &self,
        ctx: &Context,
        width: usize,
        wanted: Wanted<X>,
        out: &mut [X],
    ) -> Result<()> {
        let (stored, by_row) = self.native();
        let is_transposed = (wanted.role() == Role::Y) != by_row;
        if let Wanted::Y { a, x } | Wanted::X { a, y: x } = wanted
            && self.widens_vector(ctx, wanted.role(), width)
        {
            let mut vectors = Buffer::new(x.len() + out.len(), size_of::<f32>())?;
            let (wide, sums) = vectors.as_mut_slice::<f32>().split_at_mut(x.len());
            convert(ctx, x, wide)?;
            vector::spmv(ctx, (stored.lanes, is_transposed), a, wide, sums)?;
            return convert(ctx, sums, out);
        }
        let lanes = self.reading(ctx, wanted.role())?.lanes;
        match (wanted, by_row) {
            (Wanted::A { x, y }, true) | (Wanted::A { x: y, y: x }, false) => {
                sweep(ctx, lanes, width, x, Sddmm { y, out })
            }
            (Wanted::Y { a, x } | Wanted::X { a, y: x }, _) => {
                sweep(ctx, lanes, width, x, Spmm { values: a, out })
            }
        }
    }

    /// Whether [`Self::compute_by_cells`] can compute the operand `omit`, and is the fastest way.
    pub(crate) fn takes_cells(
        &self,
        ctx: &Context,
        omit: Role,
        width: usize,
        dtype: DType,
    ) -> Result<bool> {
        Ok((matches!(dtype, DType::F32 | DType::F64) || half::is_supported(dtype))
            && cells::applies(ctx.isa, width.saturating_mul(dtype.accumulator().size()))
            && self.native().0.block.len() == 1
            && Cells::pay(self.reading(ctx, omit)?.lanes))
    }

    /// [`Self::compute`] for a fairly dense matrix, with dense operands that are stored in `order`.
    pub(crate) fn compute_by_cells<X: Element<Accumulator: Vectorised>>(
        &self,
        ctx: &Context,
        dense: (usize, Order),
        wanted: Wanted<X>,
        out: &mut [X],
    ) -> Result<()> {
        #[cfg(target_arch = "x86_64")]
        if const { matches!(X::DTYPE, DType::BF16) } && Bfloat16Pairs::pay(ctx.isa) {
            let inputs = wanted.inputs().map(bytemuck::cast_slice);
            if inputs.iter().all(|input| Bfloat16Pairs::meet_no_subnormal(ctx, input)) {
                let wanted = Wanted::new(wanted.role(), inputs[0], inputs[1]);
                let out = bytemuck::cast_slice_mut(out);
                return self.cells_with::<bf16, Bfloat16Pairs>(ctx, dense, wanted, out);
            }
        }
        self.cells_with::<X, Plain<X::Accumulator>>(ctx, dense, wanted, out)
    }

    /// [`Self::compute_by_cells`] with the instructions of `A`.
    pub(super) fn cells_with<X: Element<Accumulator = A::Sum>, A: Arithmetic>(
        &self,
        ctx: &Context,
        dense: (usize, Order),
        wanted: Wanted<X>,
        out: &mut [X],
    ) -> Result<()> {
        let lanes = self.reading(ctx, wanted.role())?.lanes;
        match (wanted, self.native().1) {
            (Wanted::A { x, y }, true) | (Wanted::A { x: y, y: x }, false) => {
                cells::sddmm::<X, A>(ctx, lanes, dense, x, Sddmm { y, out })
            }
            (Wanted::Y { a, x } | Wanted::X { a, y: x }, _) => {
                cells::spmm::<X, A>(ctx, lanes, dense, x, Spmm { values: a, out })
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
