//! Vector forms of compressing an array by flags and of expanding it, for items of 4 and 8 bytes.
#![allow(unsafe_code)]
#![cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]

use crate::simd::Isa;

impl Isa {
    /// Fills `out` with the items of `input` whose flags are set in `words`. Returns false, and
    /// does nothing, if this instruction set has no kernel for it.
    pub(crate) fn compress(self, words: &[u64], input: &[u8], item: usize, out: &mut [u8]) -> bool {
        self.move_flagged::<true>(words, input, item, out)
    }

    /// Copies the items of `input` to where flags are set in `words`, and leaves the rest of `out`.
    /// Returns false, and does nothing, if this instruction set has no kernel for it.
    pub fn expand(self, words: &[u64], input: &[u8], item: usize, out: &mut [u8]) -> bool {
        self.move_flagged::<false>(words, input, item, out)
    }

    fn move_flagged<const COMPRESS: bool>(
        self,
        words: &[u64],
        input: &[u8],
        item: usize,
        out: &mut [u8],
    ) -> bool {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: an `Isa` is one that this machine has.
        unsafe {
            match (self.name(), item) {
                ("avx512", 4) => x86::avx512::<4, COMPRESS>(words, input, out),
                ("avx512", 8) => x86::avx512::<8, COMPRESS>(words, input, out),
                ("avx2", 4) => x86::avx2::<4, COMPRESS>(words, input, out),
                ("avx2", 8) => x86::avx2::<8, COMPRESS>(words, input, out),
                _ => return false,
            }
            true
        }
        #[cfg(not(target_arch = "x86_64"))]
        false
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    /// Calls `step` with the flags of each vector of `BYTES`, and with the memory to read and to
    /// write. Items are taken one by one where a whole vector might pass the end of an array.
    #[inline(always)]
    fn by_vectors<const BYTES: usize, const ITEM: usize, const COMPRESS: bool>(
        words: &[u64],
        input: &[u8],
        out: &mut [u8],
        step: impl Fn(usize, &[u8; BYTES], &mut [u8; BYTES]),
    ) {
        let (each, mut packed) = (BYTES / ITEM, 0);
        for (nth, &word) in words.iter().enumerate().filter(|(_, word)| **word != 0) {
            let places =
                |spread, packed| if COMPRESS { (spread, packed) } else { (packed, spread) };
            let (from, to) = places(nth * 64 * ITEM, packed);
            if from + 64 * ITEM <= input.len() && to + 64 * ITEM <= out.len() {
                for first in (0..64 / each).map(|vector| vector * each) {
                    let flags = (word >> first) as usize % (1 << each);
                    let (from, to) = places((nth * 64 + first) * ITEM, packed);
                    // SAFETY: neither place has advanced by more than `first` items since the check.
                    unsafe {
                        step(
                            flags,
                            &*input.as_ptr().add(from).cast(),
                            &mut *out.as_mut_ptr().add(to).cast(),
                        )
                    };
                    packed += flags.count_ones() as usize * ITEM;
                }
                continue;
            }
            for bit in crate::indices::bits::ones(word) {
                let (from, to) = places((nth * 64 + bit) * ITEM, packed);
                out[to..][..ITEM].copy_from_slice(&input[from..][..ITEM]);
                packed += ITEM;
            }
        }
    }

    #[target_feature(enable = "avx512f,popcnt")]
    pub fn avx512<const ITEM: usize, const COMPRESS: bool>(
        words: &[u64],
        input: &[u8],
        out: &mut [u8],
    ) {
        by_vectors::<64, ITEM, COMPRESS>(words, input, out, |flags, from, to| {
            // SAFETY: both arrays have the size of a vector.
            unsafe {
                let (from, to) = (_mm512_loadu_si512(from.as_ptr().cast()), to.as_mut_ptr().cast());
                let moved = match (COMPRESS, ITEM) {
                    (true, 4) => _mm512_mask_compress_epi32(from, flags as u16, from),
                    (true, _) => _mm512_mask_compress_epi64(from, flags as u8, from),
                    (false, 4) => {
                        _mm512_mask_expand_epi32(_mm512_loadu_si512(to), flags as u16, from)
                    }
                    (false, _) => {
                        _mm512_mask_expand_epi64(_mm512_loadu_si512(to), flags as u8, from)
                    }
                };
                _mm512_storeu_si512(to, moved);
            }
        });
    }

    /// For each set of flags, the 4-byte element that each element of the result is taken from, or
    /// −1 for one that stays.
    const fn shuffles(item: usize, compress: bool) -> [[i8; 8]; 256] {
        let (mut table, mut flags) = ([[-1; 8]; 256], 0);
        while flags < 256 {
            let (mut spread, mut packed) = (0, 0);
            while spread < 8 {
                if flags >> (spread * 4 / item) & 1 == 1 {
                    let (from, to) = if compress { (spread, packed) } else { (packed, spread) };
                    table[flags][to] = from as i8;
                    packed += 1;
                }
                spread += 1;
            }
            flags += 1;
        }
        table
    }

    #[target_feature(enable = "avx2,popcnt")]
    pub fn avx2<const ITEM: usize, const COMPRESS: bool>(
        words: &[u64],
        input: &[u8],
        out: &mut [u8],
    ) {
        let table = &const { shuffles(ITEM, COMPRESS) };
        by_vectors::<32, ITEM, COMPRESS>(words, input, out, |flags, from, to| {
            // SAFETY: both arrays have the size of a vector, and a shuffle has eight bytes.
            unsafe {
                let shuffle = _mm256_cvtepi8_epi32(_mm_loadl_epi64(table[flags].as_ptr().cast()));
                let (from, to) = (_mm256_loadu_si256(from.as_ptr().cast()), to.as_mut_ptr().cast());
                let mut moved = _mm256_permutevar8x32_epi32(from, shuffle);
                if !COMPRESS {
                    let stays = _mm256_srai_epi32::<31>(shuffle);
                    moved = _mm256_blendv_epi8(moved, _mm256_loadu_si256(to), stays);
                }
                _mm256_storeu_si256(to, moved);
            }
        });
    }
}
