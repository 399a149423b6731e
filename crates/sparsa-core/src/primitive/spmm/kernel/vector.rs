//! Chooses the kernel for a product of stored lanes, or of their transpose, with a vector.

use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::executor::Context;
use sparsa_base::pattern::Lanes;
use sparsa_base::simd::{Isa, Vectorised};

#[cfg(target_arch = "x86_64")]
use super::expanded::{self, Expanded};
use super::{flat, transposed};

/// Whether [`spmv`] is possible and fastest, for values of the type `X`.
pub fn applies<X: Element<Accumulator: Vectorised>>(
    isa: Isa,
    lanes: &Lanes,
    is_transposed: bool,
) -> bool {
    if is_transposed {
        return lanes.slots().is_none();
    }
    // A vector that is not finite cannot be multiplied by expanded values, and takes the flat loop.
    #[cfg(target_arch = "x86_64")]
    if expanded::pays::<X>(lanes, false) {
        return flat::is_plain(isa, lanes);
    }
    X::Accumulator::WIDEST_TILE > 4 && flat::takes_spmv::<X>(isa, lanes)
}

/// `out = A x`, or `out = Aᵀ x`, where `lanes` are the rows of `A` and [`applies`] holds.
pub fn spmv<X: Element<Accumulator = T>, T: Vectorised>(
    ctx: &Context,
    (lanes, is_transposed): (&Lanes, bool),
    values: &[X],
    x: &[T],
    out: &mut [T],
) -> Result<()> {
    #[cfg(target_arch = "x86_64")]
    if const { matches!(T::DTYPE, sparsa_base::DType::F32) }
        && let x = bytemuck::cast_slice(x)
        && let Some(matrix) = Expanded::new(ctx, (lanes, is_transposed), values, x)?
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
