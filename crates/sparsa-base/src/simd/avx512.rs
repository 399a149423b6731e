//! AVX-512 steps that are written in assembly, because the compiler's choice of instructions is slow.
//!
//! On AMD's processors an expansion or a compression waits for the old value of its destination, even
//! when it zeroes the other places. That triples the time of a loop, so the destination is cleared first.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;

macro_rules! masked_move {
    ($(#[$doc:meta])* $name:ident, $instruction:literal) => {
        $(#[$doc])*
        #[target_feature(enable = "avx512f")]
        #[inline]
        pub fn $name(flags: u16, numbers: __m512) -> __m512 {
            let mut moved = _mm512_setzero_ps();
            // SAFETY: the instruction is enabled, and touches only its operands.
            unsafe {
                asm!(
                    concat!($instruction, " {moved} {{{flags}}}, {numbers}"),
                    moved = inout(zmm_reg) moved,
                    flags = in(kreg) flags,
                    numbers = in(zmm_reg) numbers,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            moved
        }
    };
}

masked_move! {
    /// The first of `numbers` at the places of the set bits of `flags`, and zeros elsewhere.
    ///
    /// # Safety
    /// The machine must have AVX-512.
    expand, "vexpandps"
}

masked_move! {
    /// The `numbers` at the places of the set bits of `flags`, and zeros after them.
    ///
    /// # Safety
    /// The machine must have AVX-512.
    compress, "vcompressps"
}

/// `x[indices[k]]` for sixteen indices of 16 or 32 bits. Single loads take half the time of the gather
/// instruction on AMD's processors.
///
/// # Safety
/// The machine must have AVX-512, and those numbers must be readable.
#[target_feature(enable = "avx512f,avx512dq")]
#[inline]
pub unsafe fn gather<I>(x: *const f32, indices: &[I; 16]) -> __m512 {
    // SAFETY: a pair lies within the indices, and the caller vouches for the numbers.
    let four = |first: usize| unsafe {
        // Loads are the bottleneck, so indices are read in pairs.
        let pair = |at: usize| -> [u64; 2] {
            let pair = indices.as_ptr().add(at);
            if const { size_of::<I>() == 2 } {
                let pair = pair.cast::<u32>().read_unaligned();
                [pair & 0xffff, pair >> 16].map(u64::from)
            } else {
                let pair = pair.cast::<u64>().read_unaligned();
                [pair & 0xffff_ffff, pair >> 32]
            }
        };
        let ([a, b], [c, d]) = (pair(first), pair(first + 2));
        let four: __m128;
        asm!(
            "vmovss {four}, dword ptr [{x} + 4*{a}]",
            "vinsertps {four}, {four}, dword ptr [{x} + 4*{b}], 0x10",
            "vinsertps {four}, {four}, dword ptr [{x} + 4*{c}], 0x20",
            "vinsertps {four}, {four}, dword ptr [{x} + 4*{d}], 0x30",
            four = out(xmm_reg) four,
            x = in(reg) x,
            a = in(reg) a,
            b = in(reg) b,
            c = in(reg) c,
            d = in(reg) d,
            options(pure, readonly, nostack, preserves_flags),
        );
        four
    };
    let (low, high) = (_mm256_set_m128(four(4), four(0)), _mm256_set_m128(four(12), four(8)));
    _mm512_insertf32x8::<1>(_mm512_castps256_ps512(low), high)
}
