//! Loading and storing 16-bit floats as vectors of 32-bit ones, so that products of `float16` and
//! `bfloat16` convert their operands in registers.
#![allow(unsafe_code)]

use std::mem::transmute_copy;

use pulp::Simd;

use super::{Isa, Vectorised, lanes, with_simd};
use crate::element::Element;

/// Whether numbers of this type are stored in fewer bits than kernels compute with.
pub const fn is_half<X: Element>() -> bool {
    size_of::<X>() < size_of::<X::Accumulator>()
}

/// The first `len` elements of a vector, with zeros after them.
///
/// # Safety
/// `X` must be [supported](is_supported), and `len` of them, no more than a vector has, readable at `from`.
#[inline(always)]
pub unsafe fn load<X: Element<Accumulator = T>, T: Vectorised, S: Simd>(
    _: S,
    from: *const X,
    len: usize,
) -> T::Vector<S> {
    // SAFETY: the caller vouches for the type and the memory, and `S` for the instructions.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if const { size_of::<T::Vector<S>>() >= 32 } {
            return x86::load::<X, _>(from, len);
        }
        let mut numbers = [T::ZERO; 16];
        (0..len).for_each(|k| numbers[k] = (*from.add(k)).widen());
        transmute_copy(&numbers)
    }
}

/// Rounds the first `len` elements of a vector, and writes them.
///
/// # Safety
/// As for [`load`], with memory that can be written.
#[inline(always)]
pub unsafe fn store<X: Element<Accumulator = T>, T: Vectorised, S: Simd>(
    _: S,
    to: *mut X,
    len: usize,
    vector: T::Vector<S>,
) {
    // SAFETY: as in `load`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if const { size_of::<T::Vector<S>>() >= 32 } {
            return x86::store::<X, _>(to, len, vector);
        }
        (0..len).for_each(|k| *to.add(k) = X::narrow(*(&raw const vector).cast::<T>().add(k)));
    }
}

/// A whole vector of numbers that are stored as `X`, which may be of any width.
///
/// # Safety
/// They must be readable at `from`, and a 16-bit `X` must be [supported](is_supported).
#[inline(always)]
pub unsafe fn read<X: Element<Accumulator = T>, T: Vectorised, S: Simd>(
    simd: S,
    from: *const X,
) -> T::Vector<S> {
    // SAFETY: the caller vouches for both.
    unsafe {
        if const { is_half::<X>() } {
            load(simd, from, lanes::<T, S>())
        } else {
            from.cast::<T::Vector<S>>().read_unaligned()
        }
    }
}

/// Copies `input` to `out`, and widens or rounds it if one of the two is a 16-bit float.
pub fn convert<X, Y, T>(isa: Isa, input: &[X], out: &mut [Y])
where
    X: Element<Accumulator = T>,
    Y: Element<Accumulator = T>,
    T: Vectorised,
{
    assert!([X::DTYPE, Y::DTYPE].into_iter().all(|dtype| dtype == T::DTYPE || is_supported(dtype)));
    // SAFETY: the types have just been checked.
    with_simd!(isa, simd => unsafe { convert_with(simd, input, out) });
}

/// [`convert`] inside a kernel.
///
/// # Safety
/// A 16-bit type must be [supported](is_supported).
#[inline(always)]
pub unsafe fn convert_with<X, Y, T, S>(simd: S, input: &[X], out: &mut [Y])
where
    X: Element<Accumulator = T>,
    Y: Element<Accumulator = T>,
    T: Vectorised,
    S: Simd,
{
    assert_eq!(input.len(), out.len());
    let (input, mut out) =
        (input.chunks_exact(lanes::<T, S>()), out.chunks_exact_mut(lanes::<T, S>()));
    for (from, to) in input.clone().zip(&mut out) {
        // SAFETY: the caller vouches for the types, and both pieces are as long as a vector.
        unsafe {
            let vector = read(simd, from.as_ptr());
            if const { is_half::<Y>() } {
                store(simd, to.as_mut_ptr(), to.len(), vector);
            } else {
                to.as_mut_ptr().cast::<T::Vector<S>>().write_unaligned(vector);
            }
        }
    }
    for (to, from) in out.into_remainder().iter_mut().zip(input.remainder()) {
        *to = Y::narrow(from.widen());
    }
}

/// Whether the functions here may be used for `dtype`: `float16` under AVX2 needs F16C as well.
pub fn is_supported(dtype: crate::DType) -> bool {
    #[cfg(target_arch = "x86_64")]
    if dtype == crate::DType::F16 && is_x86_feature_detected!("avx2") {
        return is_x86_feature_detected!("f16c");
    }
    matches!(dtype, crate::DType::F16 | crate::DType::BF16)
}

/// `V` is a vector of 8 or 16 `f32`.
#[cfg(target_arch = "x86_64")]
pub(super) mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::*;

    use super::{Element, transmute_copy};
    use crate::DType;

    const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;

    // The kernels for AVX2 do not enable F16C, so its intrinsics would be calls.

    #[inline]
    #[target_feature(enable = "avx2")]
    pub unsafe fn from_f16(bits: __m128i) -> __m256 {
        let floats;
        // SAFETY: the caller vouches for F16C, and the instruction touches only its registers.
        unsafe {
            asm!("vcvtph2ps {}, {}", lateout(ymm_reg) floats, in(xmm_reg) bits, options(pure, nomem, nostack))
        };
        floats
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn to_f16(floats: __m256) -> __m128i {
        let bits;
        // SAFETY: as above.
        unsafe {
            asm!("vcvtps2ph {}, {}, 0", lateout(xmm_reg) bits, in(ymm_reg) floats, options(pure, nomem, nostack))
        };
        bits
    }

    #[inline(always)]
    pub unsafe fn load<X: Element, V>(from: *const X, len: usize) -> V {
        let is_brain = matches!(X::DTYPE, DType::BF16);
        // SAFETY: the caller vouches for `len` numbers, and no other is read.
        unsafe {
            if const { size_of::<V>() == 64 } {
                let bits = match len {
                    16 => _mm256_loadu_si256(from.cast()),
                    _ => _mm256_maskz_loadu_epi16((1 << len) - 1, from.cast()),
                };
                return match is_brain {
                    true => transmute_copy(&_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(bits))),
                    false => transmute_copy(&_mm512_cvtph_ps(bits)),
                };
            }
            let bits = if len == 8 {
                _mm_loadu_si128(from.cast())
            } else {
                let pairs =
                    _mm_cmpgt_epi32(_mm_set1_epi32(len as i32 / 2), _mm_setr_epi32(0, 1, 2, 3));
                let is_last = _mm_cmpeq_epi16(
                    _mm_set1_epi16(len as i16),
                    _mm_setr_epi16(1, 2, 3, 4, 5, 6, 7, 8),
                );
                let last = _mm_and_si128(is_last, _mm_set1_epi16(*from.add(len - 1).cast()));
                _mm_or_si128(_mm_maskload_epi32(from.cast(), pairs), last)
            };
            match is_brain {
                true => transmute_copy(&_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(bits))),
                false => transmute_copy(&from_f16(bits)),
            }
        }
    }

    #[inline(always)]
    pub unsafe fn store<X: Element, V>(to: *mut X, len: usize, vector: V) {
        let is_brain = matches!(X::DTYPE, DType::BF16);
        // SAFETY: the caller vouches for `len` numbers, and no other is written.
        unsafe {
            // `bfloat16` rounds to even by a carry, which a NaN must not have.
            if const { size_of::<V>() == 64 } {
                let (floats, bits) = (transmute_copy(&vector), transmute_copy(&vector));
                let odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1));
                let (half, nan) = (
                    _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff)),
                    _mm512_set1_epi32(0x7fc0_0000),
                );
                let rounded = _mm512_mask_add_epi32(
                    nan,
                    _mm512_cmp_ps_mask::<_CMP_ORD_Q>(floats, floats),
                    bits,
                    half,
                );
                let narrow = match is_brain {
                    true => _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(rounded)),
                    false => _mm512_cvtps_ph::<NEAREST>(floats),
                };
                return match len {
                    16 => _mm256_storeu_si256(to.cast(), narrow),
                    _ => _mm256_mask_storeu_epi16(to.cast(), (1 << len) - 1, narrow),
                };
            }
            let (floats, bits) = (transmute_copy(&vector), transmute_copy(&vector));
            let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
            let rounded = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
            let is_nan = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_UNORD_Q>(floats, floats));
            let high = _mm256_blendv_epi8(
                _mm256_srli_epi32::<16>(rounded),
                _mm256_set1_epi32(0x7fc0),
                is_nan,
            );
            let narrow = match is_brain {
                true => _mm_packus_epi32(
                    _mm256_castsi256_si128(high),
                    _mm256_extracti128_si256::<1>(high),
                ),
                false => to_f16(floats),
            };
            to.copy_from_nonoverlapping((&raw const narrow).cast(), len);
        }
    }
}
