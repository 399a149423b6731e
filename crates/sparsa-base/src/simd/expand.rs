//! Expanding the stored values of neighbouring columns into one AVX2 or AVX-512 vector of `f32`.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute_copy;

use pulp::Simd;

use super::{Vectorised, avx512, half};
use crate::DType;
use crate::element::Element;

/// The operand of a shuffle, for each byte of flags.
#[repr(align(32))]
struct Shuffles([[i8; 32]; 256]);

/// Byte `b` of column `c` is taken from where `source` says, given how many stored columns come before
/// it. A byte with its sign set gives zero.
macro_rules! shuffles {
    (|$before:ident, $b:ident| $source:expr, $bytes:literal bytes each) => {{
        let (mut table, mut at) = ([[-1; 32]; 256], 0);
        while at < 256 * 8 * $bytes {
            let (flags, c, $b) = (at / (8 * $bytes), at / $bytes % 8, (at % $bytes) as i8);
            let $before = (flags & ((1usize << c) - 1)).count_ones() as i8;
            if flags >> c & 1 == 1 {
                table[flags][at % (8 * $bytes)] = $source;
            }
            at += 1;
        }
        Shuffles(table)
    }};
}

static BF16: Shuffles =
    shuffles!(|before, b| if b < 2 { -1 } else { 2 * before + b - 2 }, 4 bytes each);
static F16: Shuffles = shuffles!(|before, b| 2 * before + b, 2 bytes each);
static F32: Shuffles = shuffles!(|before, b| if b == 0 { before } else { 0 }, 4 bytes each);

/// The first of `values` at the places of the set bits of `flags`, and zeros elsewhere. Bits beyond the
/// length of a vector are ignored.
///
/// # Safety
/// `S` must be AVX2 or AVX-512, and a whole vector of values must be readable. `X` must be `f32` or a
/// [supported](half::is_supported) 16-bit float.
#[inline(always)]
pub unsafe fn expand<X: Element<Accumulator: Vectorised>, S: Simd>(
    simd: S,
    flags: u16,
    values: *const X,
) -> S::f32s {
    // SAFETY: the caller vouches for the values, and the size of a vector tells the instruction set.
    unsafe {
        if const { size_of::<S::f32s>() == 64 } {
            transmute_copy(&avx512::expand(flags, transmute_copy(&half::read(simd, values))))
        } else {
            transmute_copy(&by_table(flags as u8, values))
        }
    }
}

/// [`expand`] under AVX2.
#[inline(always)]
unsafe fn by_table<X: Element>(flags: u8, values: *const X) -> __m256 {
    // SAFETY: the caller vouches for all but the tables, which have an aligned vector for each byte.
    unsafe {
        let shuffle = |table: &Shuffles| table.0[usize::from(flags)].as_ptr().cast::<__m256i>();
        match X::DTYPE {
            DType::BF16 => {
                let twice = _mm256_broadcastsi128_si256(_mm_loadu_si128(values.cast()));
                _mm256_castsi256_ps(_mm256_shuffle_epi8(twice, *shuffle(&BF16)))
            }
            DType::F16 => {
                let spread =
                    _mm_shuffle_epi8(_mm_loadu_si128(values.cast()), *shuffle(&F16).cast());
                half::x86::from_f16(spread)
            }
            _ => {
                let places = *shuffle(&F32);
                let spread = _mm256_permutevar8x32_ps(_mm256_loadu_ps(values.cast()), places);
                _mm256_andnot_ps(_mm256_castsi256_ps(_mm256_srai_epi32::<31>(places)), spread)
            }
        }
    }
}
