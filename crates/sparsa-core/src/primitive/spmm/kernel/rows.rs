//! The inner loops of SpMM and SDDMM, a lane at a time.
//!
//! For an entry `(i, j)`, one load of the row `x[j]` serves both `spmm_out[i] += A(i, j) · x[j]`
//! and `sddmm_out(i, j) = y[i] · x[j]`.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use pulp::{Simd, WithSimd};
use sparsa_base::element::{Element, Scalar};
use sparsa_base::indices::Index;
use sparsa_base::simd::tile::{Tile, for_each_tile};
use sparsa_base::simd::{Vectorised, lanes};

use super::operands::Products;
use super::run::Checked;

/// Computes the products of a run that `P` names.
pub struct Rows<'a, X, T, O, I, P>(pub Checked<'a, X, T, O, I>, pub PhantomData<P>);

impl<X: Element<Accumulator = T>, T: Vectorised, O: Index, I: Index, P: Products<X>> WithSimd
    for Rows<'_, X, T, O, I, P>
{
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        if self.0.width == 1 {
            return self.single();
        }
        // SpMM keeps a tile of sums in registers, and SDDMM a tile of `y[i]`. One alone may take
        // all registers but a few; fused, each takes a quarter.
        for_each_tile!(
            simd,
            self.0.width,
            at most if P::SPMM && P::SDDMM { S::REGISTER_COUNT / 4 } else { S::REGISTER_COUNT - 3 },
            |W, features| self.tile::<S, W>(simd, features)
        );
    }
}

impl<X: Element<Accumulator = T>, T: Vectorised, O: Index, I: Index, P: Products<X>>
    Rows<'_, X, T, O, I, P>
{
    /// One pass over the run, for `features` that need `W` vectors. Each tile after the first adds
    /// its part of the dot products to what is in `sddmm_out`.
    #[inline(always)]
    fn tile<S: Simd, const W: usize>(&self, simd: S, features: Range<usize>) {
        let (run, start) = (self.0, features.start);
        let Checked { width, ahead, values, sddmm_out, .. } = run;
        let tile = Tile::<T, S, W>::new(simd, features.len());
        let (indices, last) = (run.indices.as_ptr(), run.indices.len().saturating_sub(1));
        let [x, ys] = [run.x, run.y].map(|rows| rows.wrapping_add(start));
        let out = run.spmm_out.wrapping_add(start);
        for nth in 0..run.count {
            // SAFETY: each array in use has an item for every entry or a row for every lane of the
            // run; indices are below the extent, and the tile is inside a row.
            unsafe {
                let (lane, Range { start: mut entry, end }) = run.lane(nth);
                let y =
                    if P::SDDMM { tile.load(ys.wrapping_add(lane * width)) } else { tile.zeros() };
                macro_rules! fetch_ahead {
                    ($count:expr) => {
                        if ahead != 0 {
                            for later in (0..$count).map(|k| last.min(entry + ahead + k)) {
                                tile.prefetch(x.add((*indices.add(later)).get() * width));
                            }
                        }
                    };
                }
                let mut sums = tile.zeros();
                // Loads `x[j]`, adds its multiple to the sums, and gives the vector whose elements
                // add up to `y[i] · x[j]`.
                macro_rules! visit {
                    ($entry:expr) => {{
                        let other = tile.load(x.add((*indices.add($entry)).get() * width));
                        if P::SPMM {
                            tile.add_scaled(&mut sums, *values.wrapping_add($entry), &other);
                        }
                        if P::SDDMM { tile.products(&y, &other) } else { other[0] }
                    }};
                }
                // Unrolled by four, so that the dot products share one horizontal reduction.
                if const { T::WIDEST_TILE > 4 && size_of::<O>() == 4 && P::SDDMM } {
                    while entry + 4 <= end {
                        fetch_ahead!(4);
                        let products = [
                            visit!(entry),
                            visit!(entry + 1),
                            visit!(entry + 2),
                            visit!(entry + 3),
                        ];
                        let mut four = T::sum_four(simd, products);
                        let to = sddmm_out.wrapping_add(entry).cast::<[T; 4]>();
                        if start != 0 {
                            four = std::array::from_fn(|k| four[k].plus((*to)[k]));
                        }
                        *to = four;
                        entry += 4;
                    }
                }
                while entry < end {
                    fetch_ahead!(1);
                    let products = visit!(entry);
                    if P::SDDMM {
                        let dot = T::sum(simd, products);
                        *sddmm_out.wrapping_add(entry) =
                            if start == 0 { dot } else { dot.plus(*sddmm_out.wrapping_add(entry)) };
                    }
                    entry += 1;
                }
                if P::SPMM {
                    tile.finish(out.wrapping_add(lane * width), sums, run.streams);
                }
            }
        }
    }

    /// Width 1, as in SpMV. With no features to vectorise over, four entries make a vector.
    #[inline(always)]
    fn single(&self) {
        let run @ Checked { x, values, sddmm_out, .. } = self.0;
        let indices = run.indices.as_ptr();
        for nth in 0..run.count {
            // SAFETY: as in `tile`.
            unsafe {
                let (lane, Range { start: mut entry, end }) = run.lane(nth);
                let y = if P::SDDMM { (*run.y.wrapping_add(lane)).widen() } else { T::ZERO };
                let mut sum = T::ZERO;
                if entry + 4 <= end {
                    let mut sums = [T::ZERO; 4];
                    while entry + 4 <= end {
                        let others = gather(x, indices.add(entry)).map(X::widen);
                        if P::SPMM {
                            add_products(&mut sums, *values.wrapping_add(entry).cast(), others);
                        }
                        if P::SDDMM {
                            *sddmm_out.wrapping_add(entry).cast() =
                                others.map(|other| y.times(other));
                        }
                        entry += 4;
                    }
                    sum = total(sums);
                }
                for k in 0..3 {
                    if entry + k == end {
                        break;
                    }
                    let other = (*x.add((*indices.add(entry + k)).get())).widen();
                    if P::SPMM {
                        sum = sum.plus(other.times(*values.wrapping_add(entry + k)));
                    }
                    if P::SDDMM {
                        *sddmm_out.wrapping_add(entry + k) = y.times(other);
                    }
                }
                if P::SPMM {
                    *run.spmm_out.wrapping_add(lane) = X::narrow(sum);
                }
            }
        }
    }
}

/// Four indices. Loads are the bottleneck, so 32-bit indices are read in pairs.
///
/// # Safety
/// They must be readable.
#[inline(always)]
pub unsafe fn four_indices<I: Index>(indices: *const I) -> [usize; 4] {
    // SAFETY: the caller vouches for them.
    unsafe {
        if const { size_of::<I>() == 4 && cfg!(target_endian = "little") } {
            let [a, b] = indices.cast::<[u64; 2]>().read_unaligned();
            [a as u32 as usize, (a >> 32) as usize, b as u32 as usize, (b >> 32) as usize]
        } else {
            indices.cast::<[I; 4]>().read().map(I::get)
        }
    }
}

/// `from[indices[k]]` for `k` below 4, by scalar loads. The processor's gather instruction is slower.
///
/// # Safety
/// Four indices must be readable, and the elements of `from` at those indices.
#[inline(always)]
pub unsafe fn gather<T: Copy, I: Index>(from: *const T, indices: *const I) -> [T; 4] {
    // SAFETY: the caller vouches for both.
    unsafe {
        let [a, b, c, d] = four_indices(indices);
        [*from.add(a), *from.add(b), *from.add(c), *from.add(d)]
    }
}

/// `sums[k] += left[k] · right[k]`.
#[inline(always)]
pub fn add_products<T: Scalar>(sums: &mut [T; 4], left: [T; 4], right: [T; 4]) {
    // Left to itself, the compiler makes two vectors of two.
    #[cfg(target_arch = "x86_64")]
    if const { matches!(T::DTYPE, sparsa_base::DType::F32) } {
        use std::arch::x86_64::{_mm_add_ps, _mm_mul_ps};
        use std::mem::transmute_copy as cast;
        // SAFETY: four `f32` are a vector, and every x86-64 has these instructions.
        *sums = unsafe { cast(&_mm_add_ps(cast(sums), _mm_mul_ps(cast(&left), cast(&right)))) };
        return;
    }
    for k in 0..4 {
        sums[k] = sums[k].plus(left[k].times(right[k]));
    }
}

/// Adds four partial sums, in a fixed order.
#[inline(always)]
pub fn total<T: Scalar>([a, b, c, d]: [T; 4]) -> T {
    a.plus(c).plus(b.plus(d))
}
