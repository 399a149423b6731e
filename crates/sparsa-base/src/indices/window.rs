//! Comparing a key with a few others at once, in vectors. Searching, merging and sorting short lanes
//! then has no branch to mispredict, and no step that waits for the one before.
#![allow(unsafe_code)]

use pulp::Simd;

use super::Index;

/// The length of the windows that are searched.
pub const WINDOW: usize = 32;

/// At most `N` keys, where `N` is a multiple of 8 up to 64.
#[derive(Clone, Copy)]
pub struct Window<K, const N: usize = WINDOW> {
    keys: [K; N],
    /// A bit for each key that it holds.
    held: u64,
}

impl<K: Index, const N: usize> Window<K, N> {
    /// A window on the first `len` of `keys`, or on as many as fit. The keys after them are read
    /// too, and ignored.
    #[inline(always)]
    pub fn new(keys: &[K], len: usize) -> Self {
        #[cold]
        fn padded<K: Index, const N: usize>(keys: &[K]) -> [K; N] {
            std::array::from_fn(|k| keys.get(k).copied().unwrap_or(K::new(0)))
        }
        let keys = keys.first_chunk().copied().unwrap_or_else(|| padded(keys));
        Self { keys, held: u64::MAX.unbounded_shr((64 - len.min(N)) as u32) }
    }

    /// The `nth` key.
    #[inline(always)]
    pub fn key(&self, nth: usize) -> K {
        self.keys[nth]
    }

    /// Two bit masks: of the keys that are below `key`, and of those that equal it.
    #[inline(always)]
    pub fn compare<S: Simd>(&self, _: S, key: K) -> [u64; 2] {
        #[cfg(target_arch = "x86_64")]
        if const { size_of::<S::u32s>() >= 32 } {
            // SAFETY: a value of `S` shows that the machine has vectors of its size.
            let [below, equal] = unsafe { x86::compare::<S, K, N>(&self.keys, key) };
            return [below & self.held, equal & self.held];
        }
        let keys = self.keys.iter().take(self.held.count_ones() as usize).enumerate();
        keys.fold([0; 2], |[below, equal], (k, &own)| {
            [below | u64::from(own < key) << k, equal | u64::from(own == key) << k]
        })
    }

    /// For increasing keys: how many are below `key`, and whether one equals it.
    #[inline(always)]
    pub fn search<S: Simd>(&self, simd: S, key: K) -> (usize, bool) {
        if const { size_of::<S::u32s>() < 32 } {
            return bisect(&self.keys[..self.held.count_ones() as usize], key);
        }
        let [below, equal] = self.compare(simd, key);
        (below.count_ones() as usize, equal != 0)
    }
}

fn bisect<K: Index>(keys: &[K], key: K) -> (usize, bool) {
    keys.binary_search(&key).map_or_else(|place| (place, false), |place| (place, true))
}

/// As [`Window::search`], among any number `len` of the first `keys`.
#[inline(always)]
pub fn search<S: Simd, K: Index>(simd: S, keys: &[K], len: usize, key: K) -> (usize, bool) {
    if len <= WINDOW {
        Window::<K>::new(keys, len).search(simd, key)
    } else {
        bisect(&keys[..len], key)
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Index, Simd};

    /// # Safety
    /// The machine must have AVX2, and AVX-512 if the vectors of `S` are that wide.
    #[inline(always)]
    pub unsafe fn compare<S: Simd, K: Index, const N: usize>(keys: &[K; N], key: K) -> [u64; 2] {
        let bytes = const { if size_of::<[K; N]>() < 64 { 32 } else { size_of::<S::u32s>() } };
        let (each, key, mut bits) = (bytes / size_of::<K>(), key.get(), [0; 2]);
        for first in (0..N / each).map(|vector| vector * each) {
            // SAFETY: the keys are a whole number of vectors, and the caller vouches for the rest.
            // Indices are below 2⁶³, so a signed comparison of 64 bits serves.
            let [below, equal]: [u32; 2] = unsafe {
                let from = keys.as_ptr().add(first);
                match (bytes, size_of::<K>()) {
                    (64, 4) => {
                        let (own, key) =
                            (_mm512_loadu_si512(from.cast()), _mm512_set1_epi32(key as i32));
                        [
                            _mm512_cmplt_epu32_mask(own, key).into(),
                            _mm512_cmpeq_epi32_mask(own, key).into(),
                        ]
                    }
                    (64, _) => {
                        let (own, key) =
                            (_mm512_loadu_si512(from.cast()), _mm512_set1_epi64(key as i64));
                        [
                            _mm512_cmplt_epu64_mask(own, key).into(),
                            _mm512_cmpeq_epi64_mask(own, key).into(),
                        ]
                    }
                    (_, 4) => {
                        let (own, key) =
                            (_mm256_loadu_si256(from.cast()), _mm256_set1_epi32(key as i32));
                        let at_least = _mm256_cmpeq_epi32(_mm256_max_epu32(own, key), own);
                        let equal = _mm256_castsi256_ps(_mm256_cmpeq_epi32(own, key));
                        [
                            _mm256_movemask_ps(_mm256_castsi256_ps(at_least)) as u32 ^ 0xff,
                            _mm256_movemask_ps(equal) as u32,
                        ]
                    }
                    _ => {
                        let (own, key) =
                            (_mm256_loadu_si256(from.cast()), _mm256_set1_epi64x(key as i64));
                        let below = _mm256_castsi256_pd(_mm256_cmpgt_epi64(key, own));
                        let equal = _mm256_castsi256_pd(_mm256_cmpeq_epi64(own, key));
                        [_mm256_movemask_pd(below) as u32, _mm256_movemask_pd(equal) as u32]
                    }
                }
            };
            bits = [bits[0] | u64::from(below) << first, bits[1] | u64::from(equal) << first];
        }
        bits
    }
}
