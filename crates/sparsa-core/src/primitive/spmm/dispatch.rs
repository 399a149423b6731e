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
use super::kernel::{Fused, Sddmm, Spmm, Spmv, block, fusing_pays, spmm, sweep};
use crate::dense::convert;
use crate::primitive::product::{BothGradients, Role, Wanted};

/// The kernel that computes an operand, with its operands other than the `x` that both kernels read.
enum Kernel<'a, X> {
    Spmm(Spmm<'a, X>),
    Sddmm(Sddmm<'a, X>),
}

impl SpmmPlan {
    /// The kernel for `wanted` on the view that [reads](Self::reading) it, and the dense operand that has
    /// a row for each index of that view.
    fn kernel<'a, X>(&self, wanted: Wanted<'a, X>, out: &'a mut [X]) -> (Kernel<'a, X>, &'a [X]) {
        match (wanted, self.native().1) {
            (Wanted::A { x, y }, true) | (Wanted::A { x: y, y: x }, false) => {
                (Kernel::Sddmm(Sddmm { y, out }), x)
            }
            (Wanted::Y { a, x } | Wanted::X { a, y: x }, _) => {
                (Kernel::Spmm(Spmm { values: a, out }), x)
            }
        }
    }

    /// Whether the product for the operand `omit` is an SpMM with the transpose of the stored lanes.
    fn is_transposed(&self, omit: Role) -> bool {
        omit != Role::A && (omit == Role::Y) != self.native().1
    }

    /// The kernel that computes the operand `omit` as an SpMV on the stored lanes, if there is one.
    fn spmv<X: Element<Accumulator: Vectorised>>(
        &self,
        ctx: &Context,
        omit: Role,
        width: usize,
    ) -> Option<Spmv<'_>> {
        let (stored, is_transposed) = (self.native().0, self.is_transposed(omit));
        // For 16-bit values it converts the vector first, which only as many entries repay.
        let pays = is_transposed || (half::is_half::<X>() && stored.lanes.extent() <= self.nnz());
        (width == 1 && omit != Role::A && stored.block.len() == 1 && pays)
            .then(|| Spmv::choose::<X>(ctx.isa, stored.lanes, is_transposed))?
    }

    /// Computes one operand of `Σ a · x · y`, for dense rows of `width` features.
    pub(crate) fn compute<T: Vectorised>(
        &self,
        ctx: &Context,
        width: usize,
        wanted: Wanted<T>,
        out: &mut [T],
    ) -> Result<()> {
        let omit = wanted.role();
        match self.kernel(wanted, out) {
            (Kernel::Spmm(Spmm { values, out }), x) => match self.spmv::<T>(ctx, omit, width) {
                Some(spmv) => spmv.run(ctx, values, x, out),
                None => spmm(ctx, self.reading(ctx, omit)?, width, values, x, out),
            },
            (Kernel::Sddmm(Sddmm { y, out }), x) => sddmm(ctx, self.native().0, width, y, x, out),
        }
    }

    /// Whether [`Self::compute_halves`] can compute the operand `omit`, and is faster than
    /// converting all operands first. Its kernels round each result once, so they take no rows that are
    /// summed in pieces.
    pub(crate) fn takes_halves(&self, ctx: &Context, omit: Role, width: usize) -> Result<bool> {
        let stored = self.native().0;
        if self.spmv::<bf16>(ctx, omit, width).is_some() {
            return Ok(stored.lanes.pieces()?.is_none());
        }
        // A part of a vector is slow to load, so narrow operands are converted unless they are large.
        let [rows, cols] = self.shape();
        let is_large = rows.saturating_add(cols).saturating_mul(width) > self.nnz();
        Ok((width >= 8 || is_large)
            && (stored.block.len() > 1 || self.reading(ctx, omit)?.lanes.pieces()?.is_none()))
    }

    /// [`Self::compute`] on 16-bit floats, whose larger operands are converted in registers.
    pub(crate) fn compute_halves<X: Element<Accumulator = f32>>(
        &self,
        ctx: &Context,
        width: usize,
        wanted: Wanted<X>,
        out: &mut [X],
    ) -> Result<()> {
        let (omit, has_blocks) = (wanted.role(), self.native().0.block.len() > 1);
        let floats = |len: usize| Buffer::new(len, size_of::<f32>());
        match (self.kernel(wanted, out), self.spmv::<X>(ctx, omit, width)) {
            ((Kernel::Spmm(Spmm { values, out }), x), Some(spmv)) => {
                let mut vectors = floats(x.len() + out.len())?;
                let (wide, sums) = vectors.as_mut_slice::<f32>().split_at_mut(x.len());
                convert(ctx, x, wide)?;
                spmv.run(ctx, values, wide, sums)?;
                convert(ctx, sums, out)
            }
            ((Kernel::Spmm(Spmm { values, out }), x), _) if has_blocks => {
                let mut wide = floats(values.len())?;
                convert(ctx, values, wide.as_mut_slice::<f32>())?;
                let product = Spmm { values: wide.as_slice(), out };
                block::spmm(ctx, self.reading(ctx, omit)?, width, x, product)
            }
            ((Kernel::Sddmm(Sddmm { y, out }), x), _) if has_blocks => {
                let mut dots = floats(out.len())?;
                block::sddmm(
                    ctx,
                    self.native().0,
                    width,
                    x,
                    Sddmm { y, out: dots.as_mut_slice() },
                )?;
                convert(ctx, dots.as_slice::<f32>(), out)
            }
            ((Kernel::Spmm(spmm), x), _) => {
                sweep(ctx, self.reading(ctx, omit)?.lanes, width, x, spmm)
            }
            ((Kernel::Sddmm(sddmm), x), _) => sweep(ctx, self.native().0.lanes, width, x, sddmm),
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
            && ctx.isa.has_vectors()
            && width.saturating_mul(dtype.accumulator().size()) > 64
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
        match self.kernel(wanted, out) {
            (Kernel::Spmm(spmm), x) => cells::spmm::<X, A>(ctx, lanes, dense, x, spmm),
            (Kernel::Sddmm(sddmm), x) => cells::sddmm::<X, A>(ctx, lanes, dense, x, sddmm),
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
