//! SpMV of a nearly dense matrix, such as a weight pruned by half, as a dense product on x86-64.
//!
//! The values of a vector's worth of columns are expanded in a register, with zeros at the unstored
//! positions. So no index is read, and no element of the vector is gathered.
#![allow(unsafe_code)]

use std::ops::Range;

use pulp::Simd;
use sparsa_base::DType;
use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::memory::{self, Buffer};
use sparsa_base::pattern::{Bitmap, Lanes};
use sparsa_base::simd::expand::expand;
use sparsa_base::simd::prefetch::prefetch;
use sparsa_base::simd::{Isa, Vectorised, half, lanes, with_simd};

use super::transposed::by_strips;

/// How many bytes of values are prefetched ahead of their use.
const AHEAD: usize = 2048;
/// The columns that a word of flags covers.
const WORD: usize = 64;

/// Whether `lanes` are dense enough, and values of the type `X` can be expanded.
pub fn pays<X: Element>(isa: Isa, lanes: &Lanes, is_transposed: bool) -> bool {
    let least_density = match (X::DTYPE == DType::F32, isa.vector_bytes()) {
        (false, _) if !half::is_supported(X::DTYPE) => return false,
        (true, 32) => 0.35,
        (false, 32) => 0.25,
        (true, 64) => 0.24,
        (false, 64) => 0.19,
        _ => return false,
    };
    // The alternative for a transpose is a scatter, which costs twice as much as a gather.
    let cost = lanes.len() as f64 * if is_transposed { 2.0 } else { 1.0 };
    lanes.extent() >= WORD
        && lanes.slots().is_none()
        && cost > least_density * lanes.count() as f64 * lanes.extent() as f64
}

/// A matrix whose values are of the type `X`, by lanes.
pub struct Expanded<'a, X> {
    lanes: &'a Lanes,
    bitmap: &'a Bitmap,
    values: &'a [X],
}

impl<'a, X: Element<Accumulator: Vectorised>> Expanded<'a, X> {
    /// The matrix, for which [`pays`] holds, if it can multiply `vector`. That must be finite, since it
    /// meets the zeros too.
    pub fn new(
        ctx: &Context,
        lanes: &'a Lanes,
        values: &'a [X],
        vector: &[f32],
    ) -> Result<Option<Self>> {
        if !ctx.isa.run(
            #[inline(always)]
            || vector.iter().fold(true, |all, x| all & x.is_finite()),
        ) {
            return Ok(None);
        }
        assert!(values.len() == lanes.len() && ctx.isa.has_vectors());
        Ok(lanes.bitmap(ctx)?.map(|bitmap| Self { lanes, bitmap, values }))
    }

    /// Aligned zeros for the columns of all words of a lane.
    fn padded(&self) -> Result<Buffer> {
        let mut zeros = Buffer::new(self.lanes.extent().div_ceil(WORD), size_of::<[f32; WORD]>())?;
        zeros.as_mut_slice().fill(0f32);
        Ok(zeros)
    }

    /// Calls `visit` for each of `lanes`, with its flags and its values. A whole vector can be read
    /// after those.
    #[inline(always)]
    fn each_lane(
        &self,
        lanes: Range<usize>,
        mut visit: impl FnMut(usize, &[u64], *const X),
    ) -> Result<()> {
        let mut padded;
        for lane in lanes {
            let entries = self.lanes.range(lane);
            let mut values = &self.values[entries.start..];
            if values.len() < entries.len() + 16 {
                padded = memory::zeroed(entries.len() + 16)?;
                padded[..values.len()].copy_from_slice(values);
                values = &padded;
            }
            visit(lane, self.bitmap.lane(lane), values.as_ptr());
        }
        Ok(())
    }

    /// `out[i] = Σⱼ A(i, j) · x[j]`.
    pub fn spmv(&self, ctx: &Context, x: &[f32], out: &mut [f32]) -> Result<()> {
        let mut padded = self.padded()?;
        padded.as_mut_slice()[..x.len()].copy_from_slice(x);
        let x = padded.as_slice::<f32>();
        ctx.map(
            parts(out, self.lanes.split(ctx, 1), 1),
            |(task, out)| with_simd!(ctx.isa, simd => self.dots(simd, task, x, out)),
        )
        .map(drop)
    }

    #[inline(always)]
    fn dots<S: Simd>(&self, simd: S, task: Range<usize>, x: &[f32], out: &mut [f32]) -> Result<()> {
        let (first, x) = (task.start, S::as_simd_f32s(x).0);
        self.each_lane(
            task,
            #[inline(always)]
            |lane, words, mut values| {
                let mut sums = [simd.splat_f32s(0.0); 4];
                for (&word, x) in words.iter().zip(x.chunks_exact(WORD / lanes::<f32, S>())) {
                    // SAFETY: the word is the lane's next, and `new` has checked the rest.
                    unsafe {
                        each_vector(
                            simd,
                            word,
                            &mut values,
                            #[inline(always)]
                            |k, a| {
                                sums[k % 4] = simd.mul_add_e_f32s(a, x[k], sums[k % 4]);
                            },
                        );
                    }
                }
                let halves = [simd.add_f32s(sums[0], sums[1]), simd.add_f32s(sums[2], sums[3])];
                out[lane - first] = simd.reduce_sum_f32s(simd.add_f32s(halves[0], halves[1]));
            },
        )
    }

    /// `out[j] = Σᵢ A(i, j) · y[i]`.
    pub fn transposed_spmv(&self, ctx: &Context, y: &[f32], out: &mut [f32]) -> Result<()> {
        by_strips(ctx, self.lanes, out, |strip, sums| {
            let mut padded = self.padded()?;
            let all = padded.as_mut_slice::<f32>();
            with_simd!(ctx.isa, simd => self.add_scaled(simd, strip.lanes.clone(), y, all))?;
            sums.copy_from_slice(&all[strip.indices.clone()]);
            Ok(())
        })
    }

    #[inline(always)]
    fn add_scaled<S: Simd>(
        &self,
        simd: S,
        strip: Range<usize>,
        y: &[f32],
        sums: &mut [f32],
    ) -> Result<()> {
        let sums = S::as_mut_simd_f32s(sums).0;
        self.each_lane(
            strip,
            #[inline(always)]
            |lane, words, mut values| {
                let (scale, step) = (simd.splat_f32s(y[lane]), WORD / lanes::<f32, S>());
                for (&word, sums) in words.iter().zip(sums.chunks_exact_mut(step)) {
                    // SAFETY: the word is the lane's next, and `new` has checked the rest.
                    unsafe {
                        each_vector(
                            simd,
                            word,
                            &mut values,
                            #[inline(always)]
                            |k, a| {
                                sums[k] = simd.mul_add_e_f32s(a, scale, sums[k]);
                            },
                        );
                    }
                }
            },
        )
    }
}

/// Expands the values that `word` stands for, gives `visit` each vector with its number, and moves
/// `values` past them.
///
/// # Safety
/// As for [`expand`], after any of those values.
#[inline(always)]
unsafe fn each_vector<X: Element<Accumulator: Vectorised>, S: Simd>(
    simd: S,
    word: u64,
    values: &mut *const X,
    mut visit: impl FnMut(usize, S::f32s),
) {
    if const { S::IS_SCALAR } {
        unreachable!("expanding needs vectors");
    }
    for line in 0..size_of::<X>() / 2 {
        prefetch(values.wrapping_byte_add(AHEAD + 64 * line));
    }
    for k in 0..WORD / lanes::<f32, S>() {
        let flags = word >> (k * lanes::<f32, S>()) & ((1 << lanes::<f32, S>()) - 1);
        // SAFETY: the caller vouches for the values.
        unsafe {
            visit(k, expand(simd, flags as u16, *values));
            *values = values.add(flags.count_ones() as usize);
        }
    }
}
