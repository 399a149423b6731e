//! Register tiling: a tile is a few SIMD vectors of consecutive features of one dense row, which
//! stay in registers while a lane's entries pass by.
#![allow(unsafe_code)]

use std::mem::transmute_copy;

use pulp::Simd;

use super::{Vectorised, half, lanes};
use crate::element::Element;

/// Cuts `$width` features into tiles of at most `$most` vectors, and evaluates `$body` for each,
/// with its number of vectors as the constant `$W`. Each tile costs a pass over the entries, so
/// they are as wide as can be. `among` lists the sizes to compile, falling to 1.
///
/// It uses the caller's `T` and `S`, and without `among` its stored type `X` and offset type `O`. To
/// limit the size of the code, rare types get fewer sizes.
#[macro_export]
macro_rules! for_each_tile {
    ($simd:ident, $width:expr, at most $most:expr, |$W:ident, $features:ident| $body:expr) => {
        for_each_tile!(
            $simd,
            $width,
            among [16 13 12 11 10 9 8 7 6 5 4 3 2 1],
            at most if size_of::<O>() == 4 { $most } else { 1 },
            all sizes if T::WIDEST_TILE > 4 && size_of::<X>() == size_of::<T>(),
            |$W, $features| $body
        )
    };
    ($simd:ident, $width:expr, among [$($w:literal)+], at most $most:expr, |$W:ident, $features:ident| $body:expr) => {
        for_each_tile!($simd, $width, among [$($w)+], at most $most, all sizes if true, |$W, $features| $body)
    };
    ($simd:ident, $width:expr, among [$($w:literal)+], at most $most:expr, all sizes if $all:expr, |$W:ident, $features:ident| $body:expr) => {{
        let mut start = 0;
        while start < $width {
            let left = ($width - start).div_ceil(lanes::<T, S>());
            $(if const { $w == 1 || (!S::IS_SCALAR && $w <= T::WIDEST_TILE && $w <= $most && ($all || usize::is_power_of_two($w))) } {
                // A tile that leaves features over ends on a cache line.
                if left == $w || (left > $w && usize::is_power_of_two($w)) {
                    const $W: usize = $w;
                    let $features = start..$width.min(start + $w * lanes::<T, S>());
                    start = $features.end;
                    // Each size is a function of its own, or an unoptimised build would need stack
                    // space for all of them at once.
                    $crate::simd::enabled($simd, #[inline(always)] || $body);
                    continue;
                }
            })+
        }
    }};
}

pub use for_each_tile;

/// Consecutive features that need `W` vectors. If they do not fill them, a single vector is masked,
/// and the last of several is moved back to overlap the one before, which needs no branch in a
/// loop.
pub struct Tile<T: Vectorised, S: Simd, const W: usize> {
    /// The token of the instruction set.
    pub simd: S,
    len: usize,
    /// Which elements exist, if `W` is 1.
    mask: T::Mask<S>,
    /// A bit mask that clears the elements of the last vector that overlap the one before, so that
    /// a dot product counts them once.
    unshared: T::Vector<S>,
}

impl<T: Vectorised, S: Simd, const W: usize> Tile<T, S, W> {
    /// The tile of `len` features, which must need exactly `W` vectors.
    #[inline(always)]
    pub fn new(simd: S, len: usize) -> Self {
        const STEP: [[u8; 64]; 2] = [[0; 64], [u8::MAX; 64]];
        assert_eq!(len.div_ceil(lanes::<T, S>()), W);
        let shared = (W * lanes::<T, S>() - len) * size_of::<T>();
        let bits = &STEP.as_flattened()[64 - shared..][..size_of::<T::Vector<S>>()];
        // SAFETY: the bytes are as many as a vector has, and any bits are a vector.
        let unshared = unsafe { bits.as_ptr().cast::<T::Vector<S>>().read_unaligned() };
        Self { simd, len, mask: T::mask(simd, len.min(lanes::<T, S>())), unshared }
    }

    #[inline(always)]
    fn is_masked(&self) -> bool {
        W == 1 && lanes::<T, S>() > 1 && self.len < lanes::<T, S>()
    }

    /// How many features each vector holds.
    #[inline(always)]
    fn held(&self) -> usize {
        if self.is_masked() { self.len } else { lanes::<T, S>() }
    }

    /// The first feature of vector `v`.
    #[inline(always)]
    fn start(&self, v: usize) -> usize {
        if W > 1 && v + 1 == W { self.len - lanes::<T, S>() } else { v * lanes::<T, S>() }
    }

    /// A tile of zeros.
    #[inline(always)]
    pub fn zeros(&self) -> [T::Vector<S>; W] {
        [T::splat(self.simd, T::ZERO); W]
    }

    /// Vector `v` of the tile that starts at `from`.
    ///
    /// # Safety
    /// The tile's features must be readable at `from`, and `v` below `W`.
    #[inline(always)]
    pub unsafe fn vector<X: Element<Accumulator = T>>(
        &self,
        from: *const X,
        v: usize,
    ) -> T::Vector<S> {
        // SAFETY: a vector lies wholly inside the tile, or its mask keeps it there.
        unsafe {
            let from = from.add(self.start(v));
            if const { half::is_half::<X>() } {
                half::load(self.simd, from, self.held())
            } else if self.is_masked() {
                T::load_masked(self.simd, self.mask, from.cast())
            } else {
                from.cast::<T::Vector<S>>().read_unaligned()
            }
        }
    }

    /// # Safety
    /// The tile's features must be readable at `from`.
    #[inline(always)]
    pub unsafe fn load<X: Element<Accumulator = T>>(&self, from: *const X) -> [T::Vector<S>; W] {
        let mut vectors = self.zeros();
        for (v, vector) in vectors.iter_mut().enumerate() {
            // SAFETY: the caller vouches for the tile.
            *vector = unsafe { self.vector(from, v) };
        }
        vectors
    }

    /// # Safety
    /// The tile's features must be writable at `to`.
    #[inline(always)]
    pub unsafe fn store<X: Element<Accumulator = T>>(
        &self,
        to: *mut X,
        vectors: [T::Vector<S>; W],
    ) {
        for (v, vector) in vectors.into_iter().enumerate() {
            // SAFETY: as in `vector`.
            unsafe {
                let to = to.add(self.start(v));
                if const { half::is_half::<X>() } {
                    half::store(self.simd, to, self.held(), vector);
                } else if !self.is_masked() {
                    to.cast::<T::Vector<S>>().write_unaligned(vector);
                } else if size_of_val(&vector) > 32 {
                    T::store_masked(self.simd, self.mask, to.cast(), vector);
                } else {
                    copy_short((&raw const vector).cast(), to.cast(), self.len * size_of::<T>());
                }
            }
        }
    }

    /// [`Self::store`], but with non-temporal stores if `streams` is set and the tile fills whole
    /// cache lines.
    ///
    /// # Safety
    /// As for [`Self::store`], and [`super::prefetch::finish_streaming`] must follow.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    pub unsafe fn finish<X: Element<Accumulator = T>>(
        &self,
        to: *mut X,
        vectors: [T::Vector<S>; W],
        streams: bool,
    ) {
        #[cfg(target_arch = "x86_64")]
        if const { !half::is_half::<X>() && size_of::<T::Vector<S>>() >= 32 }
            && streams
            && (to.addr() | (self.len * size_of::<T>())).is_multiple_of(64)
        {
            use std::arch::x86_64::{_mm256_stream_ps, _mm512_stream_ps};
            for (v, vector) in vectors.iter().enumerate() {
                // SAFETY: the vectors are whole and aligned, and their size shows the instruction set.
                unsafe {
                    let to = to.add(v * lanes::<T, S>()).cast();
                    if const { size_of::<T::Vector<S>>() == 64 } {
                        _mm512_stream_ps(to, transmute_copy(vector));
                    } else {
                        _mm256_stream_ps(to, transmute_copy(vector));
                    }
                }
            }
            return;
        }
        // SAFETY: the caller vouches for the tile.
        unsafe { self.store(to, vectors) }
    }

    /// Starts to bring the tile at `from` into the cache.
    #[inline(always)]
    pub fn prefetch<X>(&self, from: *const X) {
        for line in 0..(W * lanes::<T, S>() * size_of::<X>()).div_ceil(64) {
            super::prefetch::prefetch(from.wrapping_byte_add(64 * line));
        }
    }

    /// `left + right`.
    #[inline(always)]
    pub fn add(&self, mut left: [T::Vector<S>; W], right: [T::Vector<S>; W]) -> [T::Vector<S>; W] {
        for v in 0..W {
            left[v] = T::add(self.simd, left[v], right[v]);
        }
        left
    }

    /// `sums += scale * row`.
    #[inline(always)]
    pub fn add_scaled(&self, sums: &mut [T::Vector<S>; W], scale: T, row: &[T::Vector<S>; W]) {
        let scale = T::splat(self.simd, scale);
        for v in 0..W {
            sums[v] = T::mul_add(self.simd, scale, row[v], sums[v]);
        }
    }

    /// The elementwise products of two rows, added into one vector whose sum is their dot product.
    #[inline(always)]
    pub fn products(&self, left: &[T::Vector<S>; W], right: &[T::Vector<S>; W]) -> T::Vector<S> {
        let mut sum = T::mul(self.simd, left[W - 1], right[W - 1]);
        if const { W > 1 && lanes::<T, S>() > 1 } {
            // SAFETY: vectors of several numbers are one register, whatever their type.
            sum = unsafe {
                let [sum, kept] = [transmute_copy(&sum), transmute_copy(&self.unshared)];
                transmute_copy(&self.simd.and_u32s(sum, kept))
            };
        }
        for v in 0..W - 1 {
            sum = T::mul_add(self.simd, left[v], right[v], sum);
        }
        sum
    }
}

/// Copies 4 to 32 bytes in two pieces that may overlap. Below AVX-512 a masked store can cost as
/// much as a short lane.
///
/// # Safety
/// `len` bytes must be readable at `from` and writable at `to`.
#[inline(always)]
unsafe fn copy_short(from: *const u8, to: *mut u8, len: usize) {
    macro_rules! ends {
        ($size:literal) => {
            // SAFETY: both pieces lie within `len` bytes.
            unsafe {
                to.copy_from_nonoverlapping(from, $size);
                to.add(len - $size).copy_from_nonoverlapping(from.add(len - $size), $size);
            }
        };
    }
    match len {
        16.. => ends!(16),
        8.. => ends!(8),
        _ => ends!(4),
    }
}
