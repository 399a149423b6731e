//! Chooses the kernel for a product of stored lanes, or of their transpose, with a vector.

use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::pattern::Lanes;
use sparsa_base::simd::{Isa, Vectorised};

#[cfg(target_arch = "x86_64")]
use super::expanded::{self, Expanded};
use super::{flat, transposed};

/// The kernel for a product with a vector, where `lanes` are the rows of `A`.
#[derive(Clone, Copy)]
pub struct Spmv<'a> {
    lanes: &'a Lanes,
    is_transposed: bool,
    /// Whether the matrix is dense enough to be expanded.
    #[cfg(target_arch = "x86_64")]
    expands: bool,
}

impl<'a> Spmv<'a> {
    /// The kernel for values of the type `X`, if one of these is possible and fastest.
    pub fn choose<X: Element<Accumulator: Vectorised>>(
        isa: Isa,
        lanes: &'a Lanes,
        is_transposed: bool,
    ) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        let expands = expanded::pays::<X>(isa, lanes, is_transposed);
        let applies = match () {
            () if is_transposed => lanes.slots().is_none(),
            // A vector that is not finite cannot be multiplied by expanded values, and takes the flat loop.
            #[cfg(target_arch = "x86_64")]
            () if expands => flat::is_plain(isa, lanes),
            () => X::Accumulator::WIDEST_TILE > 4 && flat::takes_spmv::<X>(isa, lanes),
        };
        applies.then_some(Self {
            lanes,
            is_transposed,
            #[cfg(target_arch = "x86_64")]
            expands,
        })
    }

    /// `out = A x`, or `out = Aᵀ x`.
    pub fn run<X: Element<Accumulator = T>, T: Vectorised>(
        self,
        ctx: &Context,
        values: &[X],
        x: &[T],
        out: &mut [T],
    ) -> Result<()> {
        let Self { lanes, is_transposed, .. } = self;
        #[cfg(target_arch = "x86_64")]
        if const { matches!(T::DTYPE, sparsa_base::DType::F32) }
            && self.expands
            && let x = bytemuck::cast_slice(x)
            && let Some(matrix) = Expanded::new(ctx, lanes, values, x)?
        {
            let product = if is_transposed { Expanded::transposed_spmv } else { Expanded::spmv };
            return product(&matrix, ctx, x, bytemuck::cast_slice_mut(out));
        }
        if const { T::WIDEST_TILE > 4 } && !is_transposed {
            return flat::spmv(ctx, lanes, values, x, out);
        }
        assert!(is_transposed);
        transposed::spmv(ctx, lanes, values, x, out)
    }
}
