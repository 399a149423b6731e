//! SpMV of a nearly dense matrix, such as a weight pruned by half, as a dense product under AVX2.
//!
//! The values of eight columns at a time are expanded in a register, with zeros at the unstored
//! positions. So no index is read, and no element of the vector is gathered.
#![allow(unsafe_code)]

use std::arch::x86_64::__m256;
use std::ops::Range;

use pulp::Simd;
use pulp::x86::V3;
use sparsa_base::DType;
use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::memory;
use sparsa_base::pattern::{Bitmap, Lanes};
use sparsa_base::simd::expand::expand;
use sparsa_base::simd::prefetch::prefetch;
use sparsa_base::simd::{enabled, half};

use super::transposed::by_strips;

/// How many bytes of values are prefetched ahead of their use.
const AHEAD: usize = 1024;

/// Whether `lanes` are dense enough, and values of the type `X` can be expanded.
pub fn pays<X: Element>(lanes: &Lanes, is_transposed: bool) -> bool {
    let least_density = match X::DTYPE {
        DType::F32 => 0.35,
        dtype if half::is_supported(dtype) => 0.25,
        _ => return false,
    };
    // The alternative for a transpose is a scatter, which costs twice as much as a gather.
    let cost = lanes.len() as f64 * if is_transposed { 2.0 } else { 1.0 };
    lanes.extent() >= 64
        && lanes.slots().is_none()
        && cost > least_density * lanes.count() as f64 * lanes.extent() as f64
}

/// A matrix whose values are of the type `X`, by lanes.
pub struct Expanded<'a, X> {
    simd: V3,
    lanes: &'a Lanes,
    bitmap: &'a Bitmap,
    values: &'a [X],
}

impl<'a, X: Element> Expanded<'a, X> {
    /// The matrix, for which [`pays`] holds, if it can multiply `vector`. That must be finite, since it
    /// meets the zeros too.
    pub fn new(
        ctx: &Context,
        lanes: &'a Lanes,
        values: &'a [X],
        vector: &[f32],
    ) -> Result<Option<Self>> {
        let is_finite = || vector.iter().fold(true, |all, x| all & x.is_finite());
        let (pulp::Arch::V3(simd), true) = (ctx.isa.at_most_32_bytes().0, is_finite()) else {
            return Ok(None);
        };
        assert_eq!(values.len(), lanes.len());
        Ok(lanes.bitmap(ctx)?.map(|bitmap| Self { simd, lanes, bitmap, values }))
    }

    /// Calls `visit` for each of `lanes`, with its flags and its values. Eight more can be read after those.
    #[inline(always)]
    fn each_lane(
        &self,
        lanes: Range<usize>,
        mut visit: impl FnMut(usize, &[u8], *const X),
    ) -> Result<()> {
        let mut padded;
        for lane in lanes {
            let entries = self.lanes.range(lane);
            let mut values = &self.values[entries.start..];
            if values.len() < entries.len() + 8 {
                padded = memory::zeroed(entries.len() + 8)?;
                padded[..values.len()].copy_from_slice(values);
                values = &padded;
            }
            visit(lane, self.bitmap.lane(lane), values.as_ptr());
        }
        Ok(())
    }

    /// `out[i] = Σⱼ A(i, j) · x[j]`.
    pub fn spmv(&self, ctx: &Context, x: &[f32], out: &mut [f32]) -> Result<()> {
        let (simd, mut padded) =
            (self.simd, memory::zeroed::<pulp::f32x8>(self.lanes.extent().div_ceil(8))?);
        bytemuck::cast_slice_mut(&mut padded)[..x.len()].copy_from_slice(x);
        let (fours, rest) = padded.as_chunks::<4>();
        ctx.map(parts(out, self.lanes.split(ctx, 1), 1), |(task, out)| {
            let first = task.start;
            enabled(
                simd,
                #[inline(always)]
                || {
                    self.each_lane(
                        task,
                        #[inline(always)]
                        |lane, flags, mut values| {
                            let (mut sums, (flag_fours, flag_rest)) =
                                ([simd.splat_f32s(0.0); 4], flags.as_chunks::<4>());
                            for (flags, x) in flag_fours.iter().zip(fours) {
                                prefetch(values.wrapping_byte_add(AHEAD));
                                for k in 0..4 {
                                    // SAFETY: the flags are the lane's next, and `new` has checked the rest.
                                    sums[k] = simd.mul_add_e_f32s(
                                        unsafe { take(flags[k], &mut values) },
                                        x[k],
                                        sums[k],
                                    );
                                }
                            }
                            for (&flags, &x) in flag_rest.iter().zip(rest) {
                                // SAFETY: as above.
                                sums[0] = simd.mul_add_e_f32s(
                                    unsafe { take(flags, &mut values) },
                                    x,
                                    sums[0],
                                );
                            }
                            let halves =
                                [simd.add_f32s(sums[0], sums[1]), simd.add_f32s(sums[2], sums[3])];
                            out[lane - first] =
                                simd.reduce_sum_f32s(simd.add_f32s(halves[0], halves[1]));
                        },
                    )
                },
            )
        })
        .map(drop)
    }

    /// `out[j] = Σᵢ A(i, j) · y[i]`.
    pub fn transposed_spmv(&self, ctx: &Context, y: &[f32], out: &mut [f32]) -> Result<()> {
        let simd = self.simd;
        by_strips(ctx, self.lanes, out, |strip, sums| {
            let mut padded = memory::zeroed::<pulp::f32x8>(self.lanes.extent().div_ceil(8))?;
            enabled(
                simd,
                #[inline(always)]
                || {
                    self.each_lane(
                        strip.lanes.clone(),
                        #[inline(always)]
                        |lane, flags, mut values| {
                            let scale = simd.splat_f32s(y[lane]);
                            for (&flags, sums) in flags.iter().zip(&mut padded) {
                                // SAFETY: the flags are the lane's next, and `new` has checked the rest.
                                *sums = simd.mul_add_e_f32s(
                                    unsafe { take(flags, &mut values) },
                                    scale,
                                    *sums,
                                );
                            }
                        },
                    )
                },
            )?;
            sums.copy_from_slice(&bytemuck::cast_slice(&padded)[strip.indices.clone()]);
            Ok(())
        })
    }
}

/// Expands the values that `flags` stand for, and moves `values` past them.
///
/// # Safety
/// As for [`expand`].
#[inline(always)]
unsafe fn take<X: Element>(flags: u8, values: &mut *const X) -> pulp::f32x8 {
    // SAFETY: the caller vouches for eight values.
    unsafe {
        let vector: __m256 = expand(flags, *values);
        *values = values.add(flags.count_ones() as usize);
        pulp::cast(vector)
    }
}
