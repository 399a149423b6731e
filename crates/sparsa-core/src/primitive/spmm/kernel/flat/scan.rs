//! SpMV in one pass under AVX-512, for sums in `f32`: sixteen products at a time are added to their
//! lanes by masks ([`Ends`]), so no branch depends on the length of a lane.
//!
//! Blocks are counted from the first entry of the matrix. So the order of a sum is the same however the
//! lanes are shared among threads, and a run also computes parts of its neighbours, which it drops.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute_copy as cast;
use std::ops::Range;

use bytemuck::Pod;
use pulp::x86::V4;
use sparsa_base::element::Element;
use sparsa_base::error::Result;
use sparsa_base::executor::{Context, parts};
use sparsa_base::indices::{Index, offsets};
use sparsa_base::memory::Buffer;
use sparsa_base::pattern::{Ends, Lanes};
use sparsa_base::simd::avx512::{compress, expand, gather};
use sparsa_base::simd::{Isa, Vectorised, half};

use super::terms::{Terms, each_piece};
use crate::primitive::spmm::kernel::sweep::{RUN, runs};

const GROUP: usize = Ends::GROUP;

/// The instruction set, if this kernel is possible and fastest for [plain](super::is_plain) lanes.
pub fn applies<X: Element>(isa: Isa, lanes: &Lanes) -> Option<V4> {
    let pulp::Arch::V4(simd) = isa.0 else { return None };
    // A tiny product does not repay the masks.
    (X::Accumulator::DTYPE == sparsa_base::DType::F32 && lanes.len() >= 8 * GROUP).then_some(simd)
}

/// `out[i] = Σⱼ A(i, j) · x[j]`. A 16-bit `X` must be supported.
pub fn spmv<X: Element<Accumulator: Vectorised>>(
    (ctx, simd): (&Context, V4),
    lanes: &Lanes,
    values: &[X],
    x: &[f32],
    out: &mut [f32],
) -> Result<()> {
    assert!(values.len() == lanes.len() && size_of::<X::Accumulator>() == 4);
    let (ends, starts) = (lanes.ends()?, u32::view(lanes.offsets()));
    let scan = Scan { simd, terms: Terms::new(lanes, x), values, ends };
    let step = (4 * RUN).div_ceil(lanes.len() / lanes.count() + 1);
    // A short lane leaves its sum, and a long one a vector that is still to be added up.
    let size = if ends.steps().is_some() { 4 } else { 64 };
    ctx.map(parts(out, lanes.split(ctx, 1), 1), |(task, out)| {
        let mut sums = Buffer::new(step.min(task.len()) + 3 * GROUP, size)?;
        for (run, out) in runs(task, step).zip(out.chunks_mut(step)) {
            let entries = offsets::span(lanes.offsets(), &run);
            // SAFETY: `simd` shows the instructions. Besides the lanes of the run, fewer than a group's
            // worth end on each side of it, which leaves a vector of room.
            unsafe {
                let own = scan.sums(entries, sums.as_mut_slice::<f32>().as_mut_ptr());
                spread(own, &starts[run.start..=run.end], out);
            }
        }
        Ok(())
    })
    .map(drop)
}

struct Scan<'a, X> {
    simd: V4,
    terms: Terms<'a, f32>,
    values: &'a [X],
    ends: &'a Ends,
}

/// What passes from one block to the next.
#[derive(Clone, Copy)]
struct State {
    /// The terms so far of the lane that goes on: their sum in every place, or partial sums.
    open: __m512,
    /// Where the next lane that ends is written.
    to: *mut f32,
}

impl<X: Element<Accumulator: Vectorised>> Scan<'_, X> {
    /// Writes the sum of each lane that ends in the groups of `entries`, and gives the place of the first
    /// that ends in `entries`.
    ///
    /// # Safety
    /// `sums` needs room for what those lanes leave, and for four vectors more.
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,popcnt")]
    unsafe fn sums(&self, entries: Range<usize>, sums: *mut f32) -> *const f32 {
        let first = entries.start / GROUP * GROUP;
        let groups = first..self.values.len().min(entries.end.next_multiple_of(GROUP));
        let mut state = State { open: _mm512_setzero_ps(), to: sums };
        // SAFETY: the caller vouches for the room, and indices are below the length of `x`.
        unsafe {
            each_piece!(self.terms, groups, |first, indices, x| {
                let values = &self.values[first..][..indices.len()];
                let ((indices, last_indices), (values, last_values)) =
                    (indices.as_chunks(), values.as_chunks());
                self.add(&mut state, first / 16, x, indices, values);
                if !last_indices.is_empty() {
                    let block = first / 16 + 4 * indices.len();
                    self.add(&mut state, block, x, &[padded(last_indices)], &[padded(last_values)]);
                }
            });
            if self.ends.steps().is_none() {
                for nth in (0..state.to.offset_from_unsigned(sums) / 16).step_by(4) {
                    let vectors = sums.add(16 * nth).cast::<[pulp::f32x16; 4]>().read_unaligned();
                    sums.add(nth).cast::<[f32; 4]>().write(f32::sum_four(self.simd, vectors));
                }
            }
            let earlier = (first..entries.start).step_by(16).map(|entry| {
                let before = (1u32 << (entries.start - entry).min(16)) - 1;
                (u32::from(self.ends.last()[entry / 16]) & before).count_ones() as usize
            });
            sums.add(earlier.sum())
        }
    }

    /// Adds the terms of consecutive groups, the first of which starts with `block`.
    ///
    /// # Safety
    /// As for [`Self::sums`], and `x` must have a number for each index.
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,popcnt")]
    #[inline(never)]
    unsafe fn add<I>(
        &self,
        state: &mut State,
        block: usize,
        x: *const f32,
        indices: &[[I; GROUP]],
        values: &[[X; GROUP]],
    ) {
        let (State { mut open, mut to }, zeros) = (*state, _mm512_setzero_ps());
        // SAFETY: the caller vouches for `x` and for the room at `to`. The sums of `X` are `f32`.
        unsafe {
            let product = |indices: &[I; 16], values: &[X; 16]| {
                let values = cast(&half::read(self.simd, values.as_ptr()));
                // Adding zero makes a sum of negative zeros positive, as in the other kernels.
                _mm512_fmadd_ps(values, gather(x, indices), zeros)
            };
            let (indices, values) =
                (indices.as_flattened().as_chunks().0, values.as_flattened().as_chunks().0);
            let last = &self.ends.last()[block..][..indices.len()];
            let Some(steps) = self.ends.steps() else {
                for ((indices, values), &last) in indices.iter().zip(values).zip(last) {
                    let (mut terms, mut last) = (product(indices, values), u32::from(last));
                    let up_to_first = |last: u32| (last ^ last.wrapping_sub(1)) as u16;
                    // Two long lanes rarely end in one block.
                    while last & last.wrapping_sub(1) != 0 {
                        _mm512_storeu_ps(
                            to,
                            _mm512_mask_add_ps(open, up_to_first(last), open, terms),
                        );
                        terms = _mm512_maskz_mov_ps(!up_to_first(last), terms);
                        (open, to, last) = (zeros, to.add(16), last & (last - 1));
                    }
                    let (own, goes_on) = (up_to_first(last), (last.wrapping_sub(1) >> 16) as u16);
                    let sum = _mm512_mask_add_ps(open, own, open, terms);
                    _mm512_storeu_ps(to, sum);
                    to = to.add(usize::from(!goes_on & 16));
                    open = _mm512_mask_mov_ps(_mm512_maskz_mov_ps(!own, terms), goes_on, sum);
                }
                return *state = State { open, to };
            };
            let steps = &steps[block..][..indices.len()];
            let groups = indices.as_chunks::<4>().0.iter().zip(values.as_chunks::<4>().0);
            let masks = last.as_chunks::<4>().0.iter().zip(steps.as_chunks::<4>().0);
            for ((indices, values), (last, steps)) in groups.zip(masks) {
                let mut sums = [zeros; 4];
                for k in 0..4 {
                    sums[k] = product(&indices[k], &values[k]);
                }
                macro_rules! step {
                    ($($nth:literal)+) => {$(
                        for (sums, steps) in sums.iter_mut().zip(steps) {
                            let bits = _mm512_castps_si512(*sums);
                            let before = _mm512_alignr_epi32::<{ 16 - (1 << $nth) }>(bits, bits);
                            let before = _mm512_castsi512_ps(before);
                            *sums = _mm512_mask_add_ps(*sums, steps[$nth], *sums, before);
                        }
                    )+};
                }
                step!(0 1 2 3);
                for k in 0..4 {
                    let sums = _mm512_mask_add_ps(sums[k], steps[k][4], sums[k], open);
                    open = _mm512_permutexvar_ps(_mm512_set1_epi32(15), sums);
                    _mm512_storeu_ps(to, compress(last[k], sums));
                    to = to.add(last[k].count_ones() as usize);
                }
            }
            *state = State { open, to };
        }
    }
}

/// The entries after the last whole group of the matrix, with zeros after them.
fn padded<T: Pod>(items: &[T]) -> [T; GROUP] {
    std::array::from_fn(|k| items.get(k).copied().unwrap_or_else(T::zeroed))
}

/// Gives the next of `sums` to each lane that has entries, and zero to the others.
///
/// # Safety
/// Those sums must be readable, and a vector after them.
#[target_feature(enable = "avx512f,popcnt")]
unsafe fn spread(mut sums: *const f32, starts: &[u32], out: &mut [f32]) {
    assert_eq!(starts.len(), out.len() + 1);
    for (nth, out) in out.chunks_mut(16).enumerate() {
        let (lanes, starts) =
            (((1u32 << out.len()) - 1) as u16, starts[16 * nth..].as_ptr().cast::<i32>());
        // SAFETY: the mask keeps to the lanes of `out`, each of which has a start and an end.
        unsafe {
            let start = _mm512_maskz_loadu_epi32(lanes, starts);
            let end = _mm512_maskz_loadu_epi32(lanes, starts.add(1));
            let filled = _mm512_cmpneq_epi32_mask(start, end);
            _mm512_mask_storeu_ps(out.as_mut_ptr(), lanes, expand(filled, _mm512_loadu_ps(sums)));
            sums = sums.add(filled.count_ones() as usize);
        }
    }
}
